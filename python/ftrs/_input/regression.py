"""Regression: labels that are numbers, encoded as soft labels on a few bins."""

import math
from bisect import bisect_left
from collections import Counter
from itertools import accumulate

from .. import _core
from .._messages import warn
from ..errors import DataError
from .label_validation import LabelLocator
from .labels import LabelTokens, decode_label, encode_label

# The bins are evenly spaced quantiles, and one outer bin on each side. On yelp's stars, with added
# noise and skew, three were worse and nine no better.
_BIN_COUNT = 5
# The error in a bin's probability is multiplied by its value, so a distant bin that few examples
# support would distort every prediction. Values beyond the outer bins are clipped. An outer bin is
# near its quartile, within this many median absolute deviations, like Tukey's outer fence...
_FENCE_FACTOR = 6
# ... or its probabilities sum to this factor times the square root of the example count. On five
# heavy-tailed targets, 2 had a lower error than 0 or 1, and 4 underestimated the mean.
_MIN_MASS_FACTOR = 2


def infer_regression(corpus: _core.Corpus, prefix: str, encoders: list[LabelTokens]) -> bool:
    """Return whether the labels are numbers to predict, for a caller who has not said."""
    decimal_encoders = [encoder for encoder in encoders if encoder.has_fractions]
    if not all(encoder.is_untyped for encoder in decimal_encoders) or not decimal_encoders:
        return bool(decimal_encoders)
    counts = corpus.get_label_counts()
    values = [(_core.parse_label_value(token, prefix), count) for token, count in counts.items()]
    numbers = [pair for pair in values if pair[0] is not None]
    row_count = sum(counts.values())
    # Codes such as 1.1 and 1.10 would become one number.
    if len(dict(numbers)) < len(numbers) or 2 * sum(count for _, count in numbers) <= row_count:
        return False
    # In a text cell, a decimal that repeats may be a code, such as the diagnosis 250.01.
    if 2 * sum(count for _, count in numbers if count > 1) <= row_count:
        return True
    warn(
        f"read {len(counts):,} repeating decimal labels as classes; regression=True (-regression) "
        "reads them as numbers to predict, and regression=False silences this"
    )
    return False


def encode_regression_labels(
    corpus: _core.Corpus, prefix: str, initial_bins: list[float], locate: LabelLocator
) -> None:
    """Replace each label by soft labels on the two nearest bins, extending `initial_bins`."""
    counts, values = Counter[float](), dict[bytes, float]()
    for token, count in corpus.get_label_counts().items():
        if (value := _core.parse_label_value(token, prefix)) is None:
            name = decode_label(token.decode(errors="replace"), prefix)
            raise DataError(
                f"the label {name!r} at {locate(token)} is not a number, and the others are. Leave "
                "it empty, or pass regression=False (-no-regression) if they are all classes"
            )
        counts[value] += count
        values[token] = value
    if counts.total() != corpus.get_size()["example_count"]:
        raise DataError("the labels are numbers to predict, so every row must have one number")
    bins = _choose_bins(counts)
    if initial_bins:
        low, high = min(initial_bins), max(initial_bins)
        bins = sorted({x for x in bins if not low <= x <= high} | {*initial_bins})
    _warn_of_outliers(values, bins[0], bins[-1], locate)
    corpus.encode_regression_labels(
        {"prefix": prefix, "tokens": [encode_label(value, prefix) for value in bins]}
    )


def copy_regression_bins(source: _core.Corpus, corpus: _core.Corpus, prefix: str) -> None:
    """Encode the labels of `corpus` with the bins of `source`, which has been encoded."""
    bins = sorted(source.get_label_counts(), key=lambda x: _core.parse_label_value(x, prefix) or 0)
    corpus.encode_regression_labels({"prefix": prefix, "tokens": [x.decode() for x in bins]})


def _choose_bins(counts: Counter[float]) -> list[float]:
    """Return the bins for values with these `counts`, in ascending order."""
    inner = _compute_quantiles(counts, [i / (_BIN_COUNT - 1) for i in range(1, _BIN_COUNT - 1)])
    (median,), deviations = _compute_quantiles(counts, [0.5]), Counter[float]()
    # Without the zeros, the deviation is positive even if most values are equal.
    for value in counts.keys() - {median}:
        deviations[abs(value - median)] += counts[value]
    fence = _FENCE_FACTOR * _compute_quantiles(deviations, [0.5])[0] if deviations else 0
    min_mass, pairs = _MIN_MASS_FACTOR * math.sqrt(counts.total()), sorted(counts.items())
    lower_tail = [pair for pair in pairs if pair[0] < inner[0]]
    upper_tail = [pair for pair in reversed(pairs) if pair[0] > inner[-1]]
    lowest = _find_outer_bin(lower_tail, inner[0], fence, min_mass)
    return sorted({lowest, *inner, _find_outer_bin(upper_tail, inner[-1], fence, min_mass)})


def _compute_quantiles(counts: Counter[float], fractions: list[float]) -> list[float]:
    values = sorted(counts)
    ranks = list(accumulate(counts[value] for value in values))
    return [values[bisect_left(ranks, ranks[-1] * fraction)] for fraction in fractions]


def _find_outer_bin(
    tail: list[tuple[float, int]], inner_bin: float, fence: float, min_mass: float
) -> float:
    """Return the outermost value that is near `inner_bin`, or that enough examples support.

    `tail` has the values beyond `inner_bin` with their counts, from the outermost one.
    """
    # Summed from the inside, so that an extreme value does not absorb the others' precision.
    inner_sums = list(accumulate((x - inner_bin) * count for x, count in reversed(tail)))
    clipped_count = 0
    for (value, count), inner_sum in zip(tail, reversed(inner_sums), strict=True):
        distance = value - inner_bin
        if abs(distance) <= fence or clipped_count + inner_sum / distance >= min_mass:
            return value
        clipped_count += count
    return inner_bin


def _warn_of_outliers(
    values: dict[bytes, float], low: float, high: float, locate: LabelLocator
) -> None:
    """Warn of a value that is farther from the bins than their range, `high - low`."""
    margin = high - low
    if outliers := [x for x, value in values.items() if not low - margin <= value <= high + margin]:
        warn(
            f"the label {values[outliers[0]]:g} at {locate(outliers[0])} is an outlier, so labels "
            f"are clipped to the range from {low:g} to {high:g}. If such values are correct, train "
            "on their logarithms"
        )
