"""The weighted update rule of the automatic recipe.

An example is a tuple of its feature ids, its labels and its weight.
"""

import numpy as np

from .losses import compute_residuals
from .tree import compute_huffman_paths


def compute_bias(loss, counts, label_weights, total_weight):
    """Return the logits that predict the label prior `label_weights / total_weight`."""
    smoothing = 0.5 * total_weight / (counts.sum() + 1)
    log_weights = np.log(label_weights + smoothing)
    if loss == "softmax":
        return log_weights - log_weights.mean()
    if loss == "ova":
        return log_weights - np.log(total_weight - label_weights + smoothing)
    subtree_weights = np.full((len(counts), 2), smoothing)
    for weight, path in zip(label_weights, compute_huffman_paths(counts), strict=True):
        for row, is_right in path:
            subtree_weights[row, int(is_right)] += weight
    return np.log(subtree_weights[:, 1] / subtree_weights[:, 0])


def compute_feature_weights(examples, counts, feature_count):
    """Return each feature's weight, which grows with its IDF and its label purity."""
    label_vectors = np.eye(len(counts)) - np.asarray(counts) / sum(counts)
    document_frequency, occurrence_count = np.zeros(feature_count), np.zeros(feature_count)
    label_sums = np.zeros((feature_count, len(counts)))
    for feature_ids, labels, _ in examples:
        document_frequency[np.unique(feature_ids)] += 1
        label_sums[np.unique(feature_ids)] += label_vectors[labels].sum(axis=0)
        np.add.at(occurrence_count, feature_ids, 1)
    document_frequency = np.maximum(document_frequency, 1)
    idf = np.log((len(examples) + 2) / (document_frequency + 1)) + 2
    label_purity = np.linalg.norm(label_sums, axis=1) / (document_frequency + 2.5) + 0.02
    mean_term_frequency = np.maximum(occurrence_count, 1) / document_frequency
    return idf**3 * label_purity**0.9 / np.sqrt(mean_term_frequency)


def train_weighted_epoch(loss, matrices, bias, examples, counts, weight_factors, initial_lr):
    """Return the input and output matrices after one pass over `examples`, in order.

    `weight_factors` scales the feature weights: by 0.5 for character n-grams, and 0 for `</s>`.
    """
    inputs, outputs = (matrix.copy() for matrix in matrices)
    weights = weight_factors * compute_feature_weights(examples, counts, len(inputs))
    id_lists = [feature_ids for feature_ids, _, _ in examples]
    mean_feature_count = np.exp(np.mean([np.log(len(ids)) for ids in id_lists]))
    typical_sum = mean_feature_count * weights[np.concatenate(id_lists)].mean()
    output_squared_norm = (outputs**2).sum(axis=1).mean()
    output_rate = min(len(counts) / 1800, 0.5)
    for index, (feature_ids, labels, example_weight) in enumerate(examples):
        lr = initial_lr * (1 - index / len(examples))
        weight_sum = weights[feature_ids].sum() + 0.01 * typical_sum
        hidden_scale = (typical_sum / weight_sum) ** 0.5 / mean_feature_count / example_weight**0.7
        hidden = hidden_scale * inputs[feature_ids].sum(axis=0)
        residuals = compute_residuals(loss, outputs @ hidden + bias, labels, counts)
        gradient = residuals @ outputs
        output_lr = lr * output_rate / (1 / output_squared_norm + hidden @ hidden)
        outputs += output_lr * np.outer(residuals, hidden)
        input_lr = lr * 0.5 / (output_squared_norm * hidden_scale * weight_sum)
        np.add.at(inputs, feature_ids, input_lr * np.outer(weights[feature_ids], gradient))
    return inputs, outputs
