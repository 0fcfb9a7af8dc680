"""Skip-gram and CBOW on one sentence."""

import numpy as np

from .losses import run_output_step


def train_on_sentence(kind, loss, matrices, word_features, word_ids, radii, lr):
    """Return the stacked input and output matrices after training on one sentence.

    `word_features`, `word_ids` and `radii` have an element per position. Every word must have the
    count 1. Under ns there must be two words, so that each is the other's only negative.
    """
    inputs, outputs = (matrix.copy() for matrix in matrices)
    counts = [1] * len(word_ids)
    for centre, radius in enumerate(radii):
        context = [i for i in range(len(word_ids)) if 0 < abs(i - centre) <= radius]
        if kind == "cbow":
            steps = [(context, [centre])]
        elif loss == "hs":
            steps = [([centre], context)]  # One step predicts up to four context words.
        else:
            steps = [([centre], [position]) for position in context]
        for input_positions, target_positions in steps:
            rows = [row for i in input_positions for row in word_features[i]]
            targets, hidden = [word_ids[i] for i in target_positions], inputs[rows].mean(axis=0)
            gradient = run_output_step(loss, outputs, hidden, targets, lr, counts, [1 - targets[0]])
            np.add.at(inputs, rows, gradient)
    return np.vstack([inputs, outputs])
