"""The forward and backward pass of each loss."""

import numpy as np

from .tree import compute_huffman_paths


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(logits):
    exponentials = np.exp(logits - logits.max())
    return exponentials / exponentials.sum()


def compute_probabilities(loss, output, hidden, counts):
    """Return the exact probability of every target."""
    logits = output.astype(np.float64) @ hidden
    if loss == "softmax":
        return softmax(logits)
    if loss == "hs":
        branch_logits = [
            [logits[row] if is_right else -logits[row] for row, is_right in path]
            for path in compute_huffman_paths(counts)
        ]
        return np.array([sigmoid(np.array(path)).prod() for path in branch_logits])
    return sigmoid(logits)


def compute_residuals(loss, logits, targets, counts, negatives=()):
    """Return each output row's target probability minus its predicted probability."""
    if loss == "softmax":
        return np.isin(range(len(logits)), targets) / len(targets) - softmax(logits)
    if loss == "hs":
        row_targets = [pair for target in targets for pair in compute_huffman_paths(counts)[target]]
    elif loss == "ns":
        row_targets = [(target, 1) for target in targets] + [(row, 0) for row in negatives]
    else:
        row_targets = [(row, row in targets) for row in range(len(logits))]
    residuals = np.zeros(len(logits))
    for row, target in row_targets:
        residuals[row] += target - sigmoid(logits[row])
    return residuals


def run_output_step(loss, output, hidden, targets, lr, counts, negatives=()):
    """Update `output` in place, and return the update of the hidden vector."""
    residuals = lr * compute_residuals(loss, output @ hidden, targets, counts, negatives)
    gradient = residuals @ output
    output += np.outer(residuals, hidden)
    return gradient
