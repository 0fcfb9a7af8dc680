"""The statistics that a report is computed from."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._options import Options
from .histogram import Array, Histogram
from .regression import Numbers, compute_regression_metrics, compute_value_bins

if TYPE_CHECKING:
    from .._core import EvaluationCounts

RANKS = (1, 3, 5)
# A reported probability is 0.00001 more than the one that `threshold=` is compared with.
_PROBABILITY_MARGIN = 2e-5
# The top label's histogram has about this many bins, so a threshold's coverage is within 0.2% of
# the best.
_TOP_BIN_COUNT = 500


class Counts(NamedTuple):
    """Counts that can be summed over folds."""

    # By label.
    true: Counter[str]
    predicted: Counter[str]
    true_positives: Counter[str]
    # By true and predicted label.
    pairs: Counter[tuple[str, str]]
    # By the number of labels predicted per example.
    predicted_at: Counter[int]
    true_positives_at: Counter[int]


class Predictions(NamedTuple):
    """One value for each example."""

    # -1 if no label was predicted.
    top_probabilities: Array
    is_top_correct: Array
    # The predicted value and the label's value. They are empty unless the labels are numbers.
    expected: Array
    actual: Array


class Summary(NamedTuple):
    """It holds no text, and its size does not depend on the number of examples."""

    # The model's `model_label_count` labels, and then any that only the examples have.
    labels: list[str]
    model_label_count: int
    prefix: str
    is_regression: bool
    is_class_weighted: bool
    correct_count: int
    counts: Counts
    # None in a pickle that was saved with appendix version 1.
    histogram: Histogram | None
    # The remaining fields come from `summarize_predictions`.
    example_count: int
    top_histogram: Histogram
    numbers: Numbers | None
    value_bins: list[tuple[float, float, int]]

    def get_supports(self) -> Array:
        """Return the number of examples that have each of the model's labels."""
        return np.array([self.counts.true[x] for x in self.labels[: self.model_label_count]])


def _build_top_histogram(probabilities: Array, is_correct: Array) -> Histogram:
    """Return bins of about equal size. Equal probabilities share a bin."""
    order = np.argsort(-probabilities)[: np.count_nonzero(probabilities >= 0)]
    values = probabilities[order].astype(np.float64)
    ends = np.flatnonzero(np.diff(values, append=-1.0)) + 1
    step = -(-len(probabilities) // _TOP_BIN_COUNT)
    ends = ends[np.diff(ends // step, append=-1) != 0]
    return Histogram(
        np.zeros(len(ends), np.int64),
        np.maximum(values[ends - 1] - _PROBABILITY_MARGIN, 0),
        np.diff(ends, prepend=0),
        np.diff(is_correct[order].cumsum()[ends - 1], prepend=0),
    )


def summarize_predictions(predictions: Predictions) -> dict[str, Any]:
    """Return the fields of `Summary` that cannot be summed over folds."""
    probabilities, is_correct, expected, actual = predictions
    is_known = ~np.isnan(expected + actual)
    values = expected[is_known], actual[is_known]
    return {
        "example_count": len(probabilities),
        "top_histogram": _build_top_histogram(probabilities, is_correct),
        "numbers": compute_regression_metrics(*values) if is_known.any() else None,
        "value_bins": compute_value_bins(*values) if is_known.any() else [],
    }


def summarize_evaluation(
    model_labels: list[str], evaluation: EvaluationCounts, options: Options
) -> tuple[Summary, Predictions]:
    labels = model_labels + evaluation["unknown"]
    columns = evaluation["gold"], evaluation["predicted"], evaluation["true_positives"]
    true, predicted, true_positives = (Counter(dict(zip(labels, x, strict=True))) for x in columns)
    counts = Counts(
        true,
        predicted,
        true_positives,
        Counter({(labels[a], labels[b]): n for (a, b), n in evaluation["confusion"].items()}),
        Counter({k: evaluation["example_count"] * min(k, len(model_labels)) for k in RANKS}),
        Counter({k: sum(evaluation["hits_by_rank"][:k]) for k in RANKS}),
    )
    predictions = Predictions(
        evaluation["top_probabilities"],
        evaluation["is_top_correct"],
        evaluation["expected"],
        evaluation["actual"],
    )
    label_ids, *bins = evaluation["histogram"]
    summary = Summary(
        labels,
        len(model_labels),
        options["label"],
        options["regression"],
        evaluation["is_class_weighted"],
        evaluation["correct_count"],
        counts,
        Histogram(label_ids.astype(np.int64), *bins),
        **summarize_predictions(predictions),
    )
    return summary, predictions


def merge_summaries(parts: list[Summary], predictions: Predictions) -> Summary:
    """Return the summary of all folds, whose models may have different labels."""
    model_labels = dict.fromkeys(x for part in parts for x in part.labels[: part.model_label_count])
    labels = list(model_labels | dict.fromkeys(x for part in parts for x in part.labels))
    label_ids = {label: index for index, label in enumerate(labels)}
    histograms = [
        part.histogram._replace(
            label_ids=np.array([label_ids[x] for x in part.labels])[part.histogram.label_ids]
        )
        for part in parts
        if part.histogram is not None
    ]
    counters = zip(*(part.counts for part in parts), strict=True)
    return parts[0]._replace(
        labels=labels,
        model_label_count=len(model_labels),
        correct_count=sum(part.correct_count for part in parts),
        counts=Counts._make(sum(each, Counter()) for each in counters),
        histogram=Histogram._make(map(np.concatenate, zip(*histograms, strict=True))).merge_bins(),
        **summarize_predictions(predictions),
    )
