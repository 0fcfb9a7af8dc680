"""Estimates the quantiles of a stream of numbers in bounded memory."""

from typing import Any, NamedTuple

import numpy as np

from .predictors import Array

# Merging this many samples into one moves a rank by at most 1 / (2 * _MERGED_SIZE) of their rows.
_MERGED_SAMPLE_COUNT, _MERGED_SIZE = 16, 4096
# The size of a sample in a checkpoint, which moves a rank by at most 0.05%.
_STORED_SIZE = 1000


class Sample(NamedTuple):
    """Values that each represent an equal part of `row_count` rows."""

    values: Array
    row_count: int


def _compute_quantiles(samples: list[Sample], fractions: Array) -> Array:
    values = np.concatenate([x.values for x in samples])
    sizes = [len(x.values) for x in samples]
    weights = np.repeat([x.row_count / len(x.values) for x in samples], sizes)
    ranks = np.cumsum(weights[order := np.argsort(values)])
    indexes = np.searchsorted(ranks, fractions * ranks[-1])
    return np.asarray(values[order[indexes]])


def _merge_samples(samples: list[Sample], max_size: int) -> Sample:
    row_count = sum(x.row_count for x in samples)
    size = min(row_count, max_size)
    return Sample(_compute_quantiles(samples, (np.arange(size) + 0.5) / size), row_count)


class QuantileSketch:
    """Samples in levels. A value is merged once per level, so the error grows logarithmically."""

    def __init__(self) -> None:
        self._levels: list[list[Sample]] = []

    def get_samples(self) -> list[Sample]:
        return [sample for level in self._levels for sample in level]

    def add(self, sample: Sample) -> None:
        if not sample.row_count:
            return
        for level in self._levels:
            level.append(sample)
            if len(level) < _MERGED_SAMPLE_COUNT:
                return
            sample = _merge_samples(level, _MERGED_SIZE)
            level.clear()
        self._levels.append([sample])

    def compute_quantiles(self, fractions: tuple[float, ...]) -> dict[float, float]:
        if not (samples := self.get_samples()):
            return {}
        values = _compute_quantiles(samples, np.array(fractions))
        return dict(zip(fractions, values.tolist(), strict=True))

    def to_record(self) -> list[Any]:
        """Return the values and the row count of one sample, for JSON."""
        if not (samples := self.get_samples()):
            return [[], 0]
        values, row_count = _merge_samples(samples, _STORED_SIZE)
        return [values.tolist(), row_count]
