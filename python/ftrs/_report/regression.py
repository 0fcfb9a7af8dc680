"""Metrics for labels that are numbers."""

import math
from typing import NamedTuple

import numpy as np

from .histogram import Array

_BIN_COUNT = 10


class Numbers(NamedTuple):
    """Regression metrics, for labels that are numbers."""

    mean_absolute_error: float
    root_mean_squared_error: float
    spearman: float


def _compute_ranks(values: Array) -> Array:
    """Return centered ranks, averaged over ties."""
    _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[indices] - len(values) / 2)


def compute_regression_metrics(predicted: Array, actual: Array) -> Numbers:
    errors, first, second = predicted - actual, _compute_ranks(predicted), _compute_ranks(actual)
    spearman = first @ second / (math.sqrt((first @ first) * (second @ second)) or 1)
    return Numbers(float(abs(errors).mean()), math.sqrt((errors**2).mean()), float(spearman))


def compute_value_bins(predicted: Array, actual: Array) -> list[tuple[float, float, int]]:
    """Return the mean prediction, the mean label and the size of each decile of predictions."""
    bins = np.array_split(np.argsort(predicted), min(_BIN_COUNT, len(predicted)))
    return [(float(predicted[x].mean()), float(actual[x].mean()), len(x)) for x in bins]
