"""Evaluation reports."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._input.labels import ByLabel, decode_label, encode_label
from ._input.line_map import Location
from ._messages import format_items, warn
from ._meter import compute_metrics
from ._options import Options, format_suggestion
from ._report.comparison import Change, Comparison
from ._report.content import ReportContent
from ._report.histogram import Histogram
from ._report.html import render_fragment, render_page
from ._report.probabilities import convert_bins, describe_reliability, describe_thresholds
from ._report.regression import Numbers
from ._report.saved import decode_summary, encode_summary
from ._report.summary import (
    Counts,
    Predictions,
    Summary,
    merge_summaries,
    summarize_evaluation,
    summarize_predictions,
)
from ._report.text import render_text
from ._report.thresholds import (
    Target,
    find_f1_thresholds,
    find_label_thresholds,
    find_top_threshold,
)
from .errors import OptionError

if TYPE_CHECKING:
    from ._core import EvaluationCounts

__all__ = ["AtRank", "Change", "Comparison", "Mistake", "Numbers", "Report", "Scores", "Threshold"]

# No probability reaches this threshold. JSON has no infinity.
_NEVER_PREDICTED = 2.0
# Released pickles refer to the class by this name.
_Counts = Counts


class Scores(NamedTuple):
    """The scores of one label, or an average. A ratio with a zero denominator is 0."""

    precision: float
    recall: float
    f1: float
    support: int
    """The number of examples that have the label."""


class AtRank(NamedTuple):
    """The scores if every example is assigned its top k labels."""

    precision: float
    recall: float


class Mistake(NamedTuple):
    """An example whose top predicted label is not a true label."""

    line: int
    """Counted from 1, so for a column of texts it is the row plus 1. For a workbook, its row."""
    text: str
    labels: tuple[str, ...]
    predicted: str
    probability: float
    """For a model of numbers, the size of the error."""
    file: str | None = None
    """The file that the line is in, if there were several."""


class Threshold(NamedTuple):
    """A value for `threshold=`, and the fraction of texts that then get a label."""

    threshold: float
    coverage: float


def _compute_scores(true: int, predicted: int, true_positives: int) -> Scores:
    precision, recall, f1 = compute_metrics(true, predicted, true_positives, undefined=0.0).values()
    return Scores(precision, recall, f1, true)


def _parse_target(precision: float | None, recall: float | None) -> Target | None:
    if precision is not None and recall is not None:
        raise OptionError("precision and recall cannot both be given")
    target = None if precision is None else Target("precision", precision)
    target = target if recall is None else Target("recall", recall)
    if target is not None and not 0 < target.value < 1:
        raise OptionError(f"{target.metric} must be between 0 and 1, not {target.value}")
    return target


class Report:
    """The result of `Model.evaluate`. It prints as a table, in a notebook with charts.

    Attributes:
        lines: The number of examples, including rows to which no label applies.
        labels: The model's labels, and then any that only the text has.
        accuracy: The fraction of examples whose top prediction is one of their labels, or that have
            neither a label nor a prediction.
        per_label: The scores of each label that was true or was predicted.
        micro: The scores of all predictions together.
        macro: The means of `per_label`.
        at: Precision and recall at 1, 3 and 5 labels per example, keyed by that number.
        numbers: The errors and the rank correlation, if the labels are numbers; or else None.
        mistakes: The most confident mistakes, worst first.
        comparison: What was gained and lost against `baseline=`; or else None.
    """

    comparison: Comparison | None = None

    def __init__(
        self, summary: Summary, mistakes: list[Mistake], predictions: Predictions | None = None
    ) -> None:
        # `predictions` is needed only to merge folds.
        self._summary, self._predictions, self.mistakes = summary, predictions, mistakes
        self.lines, self.labels = summary.example_count, summary.labels
        self.accuracy, self.numbers = summary.correct_count / self.lines, summary.numbers
        true, predicted, true_positives, _, predicted_at, true_positives_at = summary.counts
        label_rows = ((x, (true[x], predicted[x], true_positives[x])) for x in self.labels)
        self.per_label = ByLabel(
            ((x, _compute_scores(*each)) for x, each in label_rows if any(each)), summary.prefix
        )
        self.micro = _compute_scores(true.total(), predicted.total(), true_positives.total())
        each = list(self.per_label.values()) or [_compute_scores(0, 0, 0)]
        precision, recall, f1, _ = (sum(column) / len(each) for column in zip(*each, strict=True))
        self.macro = Scores(precision, recall, f1, self.micro.support)
        self.at = {
            k: AtRank(*_compute_scores(self.micro.support, given, true_positives_at[k])[:2])
            for k, given in predicted_at.items()
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Load a pickle. One that was saved with appendix version 1 has no summary."""
        if "_summary" not in state:
            arrays = state.get("_answers") or state["_predictions"]
            predictions = Predictions(*arrays.values())
            summary = Summary(
                labels=state["labels"],
                model_label_count=len(state["labels"]),
                prefix=state["_prefix"],
                is_regression=state["_regression"],
                is_class_weighted=False,
                correct_count=int(predictions.is_top_correct.sum()),
                counts=state["_counts"],
                histogram=None,
                **summarize_predictions(predictions),
            )
            state = vars(Report(summary, state["mistakes"]))
        vars(self).update(state)

    @classmethod
    def _from_counts(
        cls, known: list[str], evaluation: EvaluationCounts, options: Options
    ) -> Report:
        summary, predictions = summarize_evaluation(known, evaluation, options)
        labels, mistakes = summary.labels, []
        for x in evaluation["mistakes"]:
            true_labels, value = tuple(labels[i] for i in x["labels"]), x["expected"]
            predicted = labels[x["predicted"]] if value is None else f"{summary.prefix}{value:.4g}"
            mistakes.append(
                Mistake(x["line"], x["text"], true_labels, predicted, x["probability"], x["file"])
            )
        return cls(summary, mistakes, predictions)

    @classmethod
    def _merge(cls, parts: list[Report], mistakes: int) -> Report:
        columns = zip(*(part._predictions or () for part in parts), strict=True)
        predictions = Predictions._make(map(np.concatenate, columns))
        summary = merge_summaries([part._summary for part in parts], predictions)
        ranked = sorted((x for part in parts for x in part.mistakes), key=lambda x: -x.probability)
        return cls(summary, ranked[:mistakes])

    def _to_saved(self, labels: list[str]) -> dict[str, Any]:
        """Return JSON-serializable data with no text, for the file of a model with `labels`."""
        return encode_summary(self._summary, labels)

    @classmethod
    def _from_saved(cls, saved: dict[str, Any], labels: list[str], options: Options) -> Report:
        """Invert `_to_saved`. Damage raises `LookupError`, `TypeError` or `ValueError`."""
        return cls(decode_summary(saved, labels, options), [])

    def _relocate_mistakes(self, locate: Callable[[int], Location]) -> Report:
        """Replace each mistake's example number with its location in the original input."""
        self.mistakes = [each._replace(**locate(each.line)._asdict()) for each in self.mistakes]
        return self

    @cached_property
    def confusion(self) -> NDArray[np.int64]:
        """Counts with a row for each true label and a column for each predicted one.

        A true label that was not predicted is counted under the example's top label.
        """
        indices = {label: index for index, label in enumerate(self.labels)}
        matrix = np.zeros((len(indices), len(indices)), np.int64)
        for (true, predicted), count in self._summary.counts.pairs.items():
            matrix[indices[true], indices[predicted]] = count
        return matrix

    def threshold(
        self, precision: float | None = None, *, recall: float | None = None, label: Any = None
    ) -> Threshold:
        """Return the lowest threshold that reaches `precision`, or the highest for `recall`.

        It allows for sampling error. Without `label`, the target applies to the top predictions of
        all labels together. With `label`, the result is that label's value in `get_thresholds`.
        If the target is not reached, it warns, and returns infinity for `precision` and 0 for
        `recall`.
        """
        if (target := _parse_target(precision, recall)) is None:
            raise OptionError("threshold needs precision= or recall=")
        self._require_classes()
        if label is None:
            histogram, label_id = self._summary.top_histogram, 0
            thresholds = np.array([find_top_threshold(histogram, self.micro.support, target)])
        else:
            histogram, label_id = self._get_histogram(), self._require_label_id(label)
            thresholds = find_label_thresholds(histogram, self._summary.get_supports(), target)
        if not np.isnan(threshold := thresholds[label_id]):
            predicted_count = histogram.count_predictions(thresholds)[0][label_id]
            return Threshold(float(threshold), float(predicted_count / self.lines))
        warn(
            f"no threshold can promise {target} from {self.lines:,} lines"
            + ("" if label is None else f" for the label {label!r}")
        )
        return Threshold(math.inf, 0.0) if recall is None else Threshold(0.0, 1.0)

    def get_thresholds(
        self, precision: float | None = None, *, recall: float | None = None
    ) -> dict[str, float]:
        """Return a threshold for each of the model's labels, for `predict(k=-1, threshold=...)`.

        With no argument, they maximize micro F1. Labels with too few examples for a threshold of
        their own share one. A label that does not reach `precision` gets 2, so that it is never
        predicted, and one that does not reach `recall` gets 0. A warning names those labels.
        """
        target, histogram = _parse_target(precision, recall), self._get_histogram()
        supports = self._summary.get_supports()
        if target is None:
            thresholds = find_f1_thresholds(histogram, len(supports), self.micro.support)
        else:
            thresholds = find_label_thresholds(histogram, supports, target)
        names, is_missing = self._list_label_names(), np.isnan(thresholds)
        if is_missing.any():
            warn(
                f"no threshold can promise {target or 'an F1 above 0'} from {self.lines:,} lines, "
                f"so these labels will {'never' if recall is None else 'always'} be predicted: "
                + format_items(map(repr, compress(names, is_missing)))
            )
        thresholds[is_missing] = _NEVER_PREDICTED if recall is None else 0
        return dict(zip(names, thresholds.tolist(), strict=True))

    def _require_classes(self) -> None:
        if self._summary.is_regression:
            raise OptionError("the model predicts numbers, which have no precision or recall")

    def _get_histogram(self) -> Histogram:
        self._require_classes()
        if self._summary.histogram is None:
            raise OptionError("an older ftrs made this report; evaluate again for label thresholds")
        return self._summary.histogram

    def _list_label_names(self) -> list[str]:
        """Return each model label's plain name, or its token if the name would not identify it."""
        tokens, prefix = self.labels[: self._summary.model_label_count], self._summary.prefix
        return [
            name if name not in ("", prefix) and encode_label(name, prefix) == token else token
            for token, name in zip(tokens, decode_label(tokens, prefix), strict=True)
        ]

    def _require_label_id(self, label: Any) -> int:
        tokens = self.labels[: self._summary.model_label_count]
        token = label if label in tokens else encode_label(label, self._summary.prefix)
        if token not in tokens:
            hint = format_suggestion(str(label), self._list_label_names())
            raise OptionError(f"{label!r} is not one of the model's labels{hint}")
        return tokens.index(token)

    def _decode(self, label: Any) -> Any:
        return decode_label(label, self._summary.prefix)

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON-serializable data, with labels by their plain names."""
        summary, decode = self._summary, self._decode
        mistakes = [
            x._asdict() | {"labels": decode(x.labels), "predicted": decode(x.predicted)}
            for x in self.mistakes
        ]
        result: dict[str, Any] = {"lines": self.lines, "mistakes": mistakes}
        if self.numbers is not None:
            result["numbers"] = self.numbers._asdict()
        if (comparison := self.comparison) is not None:
            result["comparison"] = {
                "metric": comparison.metric,
                "has_significant_loss": comparison.has_significant_loss,
                "overall": comparison.overall._asdict(),
                "per_label": {
                    decode(label): x._asdict() for label, x in comparison.per_label.items()
                },
            }
        # A regression target rarely equals a bin, so then only `numbers` is meaningful.
        if summary.is_regression:
            for mistake in mistakes:
                mistake["error"] = mistake.pop("probability")
            return result | {"reliability": convert_bins(summary.value_bins)}
        pairs = sorted(summary.counts.pairs.items(), key=lambda pair: (-pair[1], pair[0]))
        return result | {
            "accuracy": self.accuracy,
            "micro": self.micro._asdict(),
            "macro": self.macro._asdict(),
            "at": {str(k): scores._asdict() for k, scores in self.at.items()},
            "per_label": {decode(label): x._asdict() for label, x in self.per_label.items()},
            "confusion": [
                {"true": decode(a), "predicted": decode(b), "count": n} for (a, b), n in pairs
            ],
            "is_class_weighted": summary.is_class_weighted,
            **describe_thresholds(summary),
            **describe_reliability(summary),
        }

    def _compute_coverage_points(self) -> list[tuple[float, float]]:
        predicted, correct = self._summary.top_histogram.accumulate_counts()
        coverages, precisions = predicted / self.lines, correct / predicted
        return list(zip(coverages.tolist(), precisions.tolist(), strict=True))

    def to_html(self) -> str:
        """Return the report as a self-contained HTML document, to be saved as UTF-8."""
        return render_page(ReportContent(self.to_dict()), self._compute_coverage_points())

    def _repr_html_(self) -> str:
        return render_fragment(ReportContent(self.to_dict()), self._compute_coverage_points())

    def __str__(self) -> str:
        return render_text(ReportContent(self.to_dict()))

    __repr__ = __str__
