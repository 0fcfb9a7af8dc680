"""Counts of predictions by label and probability."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]


class Histogram(NamedTuple):
    """One row for each non-empty bin, ordered by label id and then by decreasing threshold."""

    label_ids: Array
    # The lower edge of the bin.
    thresholds: Array
    predicted_counts: Array
    correct_counts: Array

    def select(self, mask: Array) -> Histogram:
        return Histogram._make(column[mask] for column in self)

    def merge_bins(self) -> Histogram:
        """Sort the rows, and sum those that have the same label and threshold."""
        rows = self.select(np.lexsort((-self.thresholds, self.label_ids)))
        is_start = np.ones(len(rows.label_ids), bool)
        is_start[1:] = (np.diff(rows.label_ids) != 0) | (np.diff(rows.thresholds) != 0)
        starts = np.flatnonzero(is_start)
        counts = (np.add.reduceat(column, starts) for column in rows[2:])
        return Histogram(rows.label_ids[starts], rows.thresholds[starts], *counts)

    def pool_labels(self) -> Histogram:
        """Return the sum over all labels, under the label id 0."""
        return self._replace(label_ids=np.zeros_like(self.label_ids)).merge_bins()

    def accumulate_counts(self) -> tuple[Array, Array]:
        """Return the predicted and the correct counts of each row's label at its threshold."""
        first_rows = np.searchsorted(self.label_ids, self.label_ids)
        predicted, correct = (np.append(0, column.cumsum()) for column in self[2:])
        return predicted[1:] - predicted[first_rows], correct[1:] - correct[first_rows]

    def count_predictions(self, thresholds: Array) -> tuple[Array, Array]:
        """Return each label's predicted and correct counts, given a threshold for each label."""
        rows = self.select(self.thresholds >= thresholds[self.label_ids])
        predicted, correct = (np.bincount(rows.label_ids, x, len(thresholds)) for x in rows[2:])
        return predicted, correct

    def compute_reliability(self) -> list[tuple[float, float, int]]:
        """Return the mean probability, observed frequency and size of each tenth of probability."""
        deciles = np.searchsorted(np.arange(1, 10) / 10, self.thresholds, "right")
        # A bin's lower edge is within 0.01 of its probabilities.
        columns = (
            self.thresholds * self.predicted_counts,
            self.correct_counts,
            self.predicted_counts,
        )
        rows = zip(*(np.bincount(deciles, x, 10).tolist() for x in columns), strict=True)
        return [(total / size, correct / size, int(size)) for total, correct, size in rows if size]
