"""The entries of `Report.to_dict` that come from the histograms of probabilities."""

from typing import Any

import numpy as np

from .._input.labels import decode_label
from .summary import Summary
from .thresholds import Target, find_label_thresholds, find_top_threshold

_PRECISIONS = (0.7, 0.8, 0.9, 0.95, 0.99)
# With up to this many labels, each has its own curve in the reliability diagram.
_MAX_RELIABILITY_LABELS = 5


def convert_bins(bins: list[tuple[float, float, int]]) -> list[dict[str, Any]]:
    return [dict(zip(("predicted", "observed", "count"), x, strict=True)) for x in bins]


def describe_thresholds(summary: Summary) -> dict[str, Any]:
    """Return the shared threshold and each label's, for the precisions that they reach."""
    shared, by_label = {}, {}
    top, histogram, supports = summary.top_histogram, summary.histogram, summary.get_supports()
    names = decode_label(summary.labels, summary.prefix)
    for precision in _PRECISIONS:
        target = Target("precision", precision)
        threshold = find_top_threshold(top, summary.counts.true.total(), target)
        if predicted_count := int(top.predicted_counts[top.thresholds >= threshold].sum()):
            coverage = predicted_count / summary.example_count
            shared[str(precision)] = {"threshold": threshold, "coverage": coverage}
        if histogram is not None:
            thresholds = find_label_thresholds(histogram, supports, target)
            recalls = histogram.count_predictions(thresholds)[1] / np.maximum(supports, 1)
            by_label[str(precision)] = {
                names[i]: {"threshold": float(thresholds[i]), "recall": float(recalls[i])}
                for i in np.flatnonzero(recalls)
            }
    return {"thresholds": shared, "label_thresholds": by_label}


def describe_reliability(summary: Summary) -> dict[str, Any]:
    """Return the points of the reliability diagram, for all labels together and for each."""
    if (histogram := summary.histogram) is None:
        return {"reliability": [], "label_reliability": {}}
    label_count = summary.model_label_count
    labels = summary.labels[:label_count] if label_count <= _MAX_RELIABILITY_LABELS else []
    return {
        "reliability": convert_bins(histogram.compute_reliability()),
        "label_reliability": {
            name: convert_bins(histogram.select(histogram.label_ids == index).compute_reliability())
            for index, name in enumerate(decode_label(labels, summary.prefix))
        },
    }
