"""Precision and recall, as fastText counts them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from . import _core
from ._input.stream import Stream
from ._label_ids import require_label_id
from ._options import validate_option
from .errors import UnknownOptionError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from ._core import EvaluationCounts

    Floats = NDArray[np.float64]


def count_predictions(
    model: _core.Model,
    streams: Iterator[Stream],
    k: int = 1,
    threshold: float | _core.LabelThresholds = 0.0,
    thread: int = 0,
    detail: Any = "counts",
) -> EvaluationCounts:
    """Predict every example of `streams`, and count the outcomes."""
    if hasattr(k, "__len__"):
        raise UnknownOptionError("k cannot be a collection; did you mean labels=?")
    return model.evaluate(streams, k, threshold, detail, validate_option("thread", thread))


def get_label_counts(counts: EvaluationCounts) -> list[tuple[int, int, int]]:
    """Return the arguments of `compute_metrics` for each label."""
    return list(zip(counts["gold"], counts["predicted"], counts["true_positives"], strict=True))


def compute_metrics(
    gold: int, predicted: int, true_positives: int, undefined: float = float("nan")
) -> dict[str, float]:
    """Return precision, recall and F1. A ratio whose denominator is 0 is `undefined`."""
    return {
        "precision": true_positives / predicted if predicted else undefined,
        "recall": true_positives / gold if gold else undefined,
        "f1score": 2 * true_positives / (gold + predicted) if gold + predicted else undefined,
    }


def compute_micro_average(counts: EvaluationCounts) -> dict[str, float]:
    return compute_metrics(
        sum(counts["gold"]), sum(counts["predicted"]), sum(counts["true_positives"])
    )


class Meter:
    """Every prediction on a test set, for trading precision against recall."""

    def __init__(self, model: _core.Model, counts: EvaluationCounts) -> None:
        self._model = model
        self._label_ids, self._scores = counts["labels"], counts["probabilities"]
        self._is_correct, self._gold_counts = counts["is_correct"], counts["gold"]

    def _sort_predictions(self, label: str | None) -> tuple[Floats, Floats, int]:
        """Return the ascending scores, whether each is correct, and the number of gold labels."""
        import numpy as np

        scores, is_correct, gold_count = self._scores, self._is_correct, sum(self._gold_counts)
        if label is not None:
            label_id = require_label_id(self._model, label)
            mask = self._label_ids == label_id
            scores, is_correct, gold_count = (
                scores[mask],
                is_correct[mask],
                self._gold_counts[label_id],
            )
        # Sorting one packed integer per prediction is many times faster than sorting by two keys.
        keys = np.sort(scores.view(np.int32).astype(np.int64) << 1 | is_correct)
        sorted_scores = (keys >> 1).astype(np.int32).view(np.float32)
        return sorted_scores.astype(np.float64), (keys & 1).astype(np.float64), gold_count

    def score_vs_true(self, label: str) -> tuple[Floats, Floats]:
        """Return a label's probabilities in ascending order, and whether each is correct.

        A gold label that was not predicted has the probability -1.
        """
        return self._sort_predictions(label)[:2]

    def precision_recall_curve(self, label: str | None = None) -> tuple[Floats, Floats]:
        """Return precisions and recalls for decreasing thresholds, and then the point (1, 0)."""
        import numpy as np

        scores, is_correct, gold_count = self._sort_predictions(label)
        scores, true_positives = scores[scores >= 0][::-1], np.cumsum(is_correct[scores >= 0][::-1])
        if scores.size == 0:
            return scores, scores
        ends = np.flatnonzero(np.append(scores[1:] != scores[:-1], True))
        ends = ends[: np.searchsorted(true_positives[ends], gold_count) + 1]
        recalls = true_positives[ends] / gold_count if gold_count else np.full(ends.size, np.nan)
        return np.append(true_positives[ends] / (ends + 1), 1.0), np.append(recalls, 0.0)

    def precision_at_recall(self, recall: float, label: str | None = None) -> float:
        """Return the best precision at which recall is at least `recall`."""
        precisions, recalls = self.precision_recall_curve(label)
        return float(precisions[recalls >= recall].max(initial=0.0))

    def recall_at_precision(self, precision: float, label: str | None = None) -> float:
        """Return the best recall at which precision is at least `precision`."""
        precisions, recalls = self.precision_recall_curve(label)
        return float(recalls[(precisions >= precision) & (recalls >= 0)].max(initial=0.0))
