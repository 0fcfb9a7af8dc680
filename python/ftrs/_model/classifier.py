"""Prediction and evaluation."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Unpack, overload

from .._columns import concatenate_results, iter_columns
from .._input.labels import ByLabel
from .._input.line_map import LineMap, locate_row
from .._input.sources import open_streams
from .._input.stream import BufferedSource, Stream, collect_streams
from .._label_ids import find_label_id, get_label_names, require_label_id
from .._messages import warn
from .._meter import (
    Meter,
    compute_metrics,
    compute_micro_average,
    count_predictions,
    get_label_counts,
)
from .._options import Threshold, validate_option
from .._tables.options import TableArguments
from ..errors import DataError, OptionError
from .stored import BaseModel

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from .._core import EvaluationCounts, LabelSubset, LabelThresholds
    from ..explanation import Explanation
    from ..report import Report
    from .stored import Floats


class Classifier(BaseModel):
    """The part of `Model` that predicts labels.

    `texts` may be any iterable of strings, a NumPy array, a pandas or Polars series, or an Arrow
    array. `thread=0` uses every core. A null gets no prediction.
    """

    @overload
    def predict(
        self,
        text: str | bytes,
        k: int = 1,
        threshold: Threshold = 0.0,
        on_unicode_error: str = "strict",
        thread: int = 0,
        only: Any = None,
    ) -> tuple[tuple[str, ...], NDArray[np.float64]]: ...

    @overload
    def predict(
        self,
        text: Iterable[Any],
        k: int = 1,
        threshold: Threshold = 0.0,
        on_unicode_error: str = "strict",
        thread: int = 0,
        only: Any = None,
    ) -> tuple[list[list[str]], list[Floats]]: ...

    def predict(
        self,
        text: Any,
        k: int = 1,
        threshold: Threshold = 0.0,
        on_unicode_error: str = "strict",
        thread: int = 0,
        only: Any = None,
    ) -> Any:
        """Return the top `k` labels (all for -1) that reach `threshold`, and their probabilities.

        For several texts, it returns a list of each. `threshold` may map labels to their own
        thresholds; a missing label has 0.5. With `only`, it chooses among those labels, whose
        probabilities then sum to 1.
        """
        minimum = threshold if type(threshold) is float else self._resolve_threshold(threshold)
        only = None if only is None else self._select_labels(only)
        if type(text) is str or isinstance(text, (str, bytes)):
            return self._native.predict(text, k, minimum, on_unicode_error, True, only)
        if not hasattr(text, "__iter__") and not hasattr(text, "__len__"):
            # A single null, or a value that raises TypeError.
            return (), self.predict([text], k)[1][0].astype("float64")
        parts, threads = iter_columns(text, pipelined=True), validate_option("thread", thread)
        return self._native.predict_many(parts, (k, minimum), on_unicode_error, only, threads)

    def top_k(
        self,
        texts: Any,
        k: int = 1,
        threshold: Threshold = 0.0,
        *,
        only: Any = None,
        thread: int = 0,
    ) -> tuple[NDArray[np.int32], Floats]:
        """Return (n, k) arrays of label ids and of probabilities. -1 and NaN mean no label."""
        threads, only = validate_option("thread", thread), self._select_labels(only)
        minimum = self._resolve_threshold(threshold)
        parts = [
            self._native.top_k(column, k, minimum, only, threads) for column in iter_columns(texts)
        ]
        label_ids, probabilities = zip(*parts, strict=True)
        return concatenate_results(label_ids), concatenate_results(probabilities)

    def predict_proba(self, texts: Any, *, only: Any = None, thread: int = 0) -> Floats:
        """Return exact probabilities, with a column for each of `labels` or of `only`."""
        threads, only = validate_option("thread", thread), self._select_labels(only)
        return concatenate_results(
            [self._native.predict_proba(x, only, threads) for x in iter_columns(texts)]
        )

    def score(
        self, texts: Any, label: Any = None, logit: bool = False, *, thread: int = 0
    ) -> NDArray[np.float64]:
        """Return one number per text: the probability of a label, or the sum for several.

        Args:
            label: If None, the result is the expected value of labels that are numbers.
            logit: Return the log-odds, which still rank texts whose probabilities round to 1.
        """
        subset, logit = self._select_labels(label), bool(logit)
        if isinstance(texts, (str, bytes)):
            return self._native.score(texts, subset, logit)
        threads = validate_option("thread", thread)
        parts = [self._native.score_many(x, subset, logit, threads) for x in iter_columns(texts)]
        return concatenate_results(parts)[:, 0]

    def score_in_scope(self, texts: Any, *, thread: int = 0) -> Floats:
        """Return for each text the fraction of held-out training examples that are less typical.

        A cutoff of 0.05 rejects about 5% of in-scope text at any length, and most text from another
        language or domain. An empty text gets 0, and a null gets NaN.
        """
        threads = validate_option("thread", thread)
        columns = iter_columns([texts] if isinstance(texts, (str, bytes)) else texts)
        return concatenate_results([self._native.score_in_scope(x, threads) for x in columns])[:, 0]

    def _resolve_threshold(self, threshold: Threshold) -> float | LabelThresholds:
        """Return `threshold` in the form that the native methods take."""
        if not isinstance(threshold, Mapping):
            return threshold
        # Callers usually repeat the same thresholds, so the last ones are cached.
        if (cached := self._last_thresholds) is None or cached[0] != threshold:
            pairs = [(require_label_id(self._native, label), x) for label, x in threshold.items()]
            cached = self._last_thresholds = dict(threshold), self._native.create_thresholds(pairs)
        return cached[1]

    def _select_labels(self, labels: Any) -> LabelSubset | None:
        if labels is None:
            return None
        is_single = isinstance(labels, (str, bytes)) or not isinstance(labels, Iterable)
        key = (labels,) if is_single else tuple(labels)
        if (subset := self._label_subsets.get(key)) is None:
            label_ids = dict.fromkeys(require_label_id(self._native, label) for label in key)
            subset = self._native.select_labels(list(label_ids))
            # Callers usually repeat the same labels, so the last subset is cached.
            self._label_subsets = {key: subset}
        return subset

    def _open_test_streams(
        self,
        source: Any,
        labels: Any,
        encoding: str | None,
        table: Mapping[str, Any],
        baseline: Classifier | None = None,
    ) -> Iterator[Stream]:
        models = [self._native, *([] if baseline is None else [baseline._native])]
        return open_streams(
            source,
            labels,
            table,
            encoding=encoding,
            prefix=self.options["label"],
            known_labels=[name for x in models for name in get_label_names(x)] if table else (),
            error_template="Test file cannot be opened! {}:",
        )

    def _count_predictions(self, streams: Iterator[Stream], **options: Any) -> EvaluationCounts:
        is_report = isinstance(options.get("detail"), dict)
        regression = self.options.get("regression")
        if regression and not is_report:
            raise DataError("the model predicts numbers, not classes; use evaluate")
        options["threshold"] = self._resolve_threshold(options.get("threshold", 0.0))
        line_maps: list[LineMap] = []
        streams = collect_streams(streams, line_maps, lambda stream: stream.line_map)
        counts = count_predictions(self._native, streams, **options)
        for mistake in counts["mistakes"]:
            mistake["line"], mistake["file"] = locate_row(
                line_maps, mistake["source"], mistake["line"]
            )
        has_known_label = any(counts["gold"][: self._native.label_count])
        if not has_known_label and not regression and (any(counts["gold"]) or not is_report):
            warn("no line has one of the model's labels, so no prediction can be correct")
        elif counts["skipped_count"] and counts["example_count"]:
            reason = (
                "no label" if is_report else "no label that the model knows; evaluate counts more"
            )
            warn(f"left out {counts['skipped_count']:,} line(s) with {reason}")
        return counts

    def test(
        self,
        path: Any,
        k: int = 1,
        threshold: Threshold = 0.0,
        *,
        labels: Any = None,
        encoding: str | None = None,
        thread: int = 0,
        **table: Unpack[TableArguments],
    ) -> tuple[int, float, float]:
        """Return the count, precision and recall at `k` of the examples with a known label.

        `path`, `labels` and the table options are those of `train_supervised`.
        """
        streams = self._open_test_streams(path, labels, encoding, table)
        counts = self._count_predictions(streams, k=k, threshold=threshold, thread=thread)
        scores = compute_micro_average(counts)
        return counts["example_count"], scores["precision"], scores["recall"]

    def test_label(
        self,
        path: Any,
        k: int = 1,
        threshold: Threshold = 0.0,
        *,
        labels: Any = None,
        encoding: str | None = None,
        thread: int = 0,
        **table: Unpack[TableArguments],
    ) -> dict[str, dict[str, float]]:
        """Return each label's `precision`, `recall` and `f1score`, counted as in `test`."""
        streams = self._open_test_streams(path, labels, encoding, table)
        counts = self._count_predictions(streams, k=k, threshold=threshold, thread=thread)
        scores = (compute_metrics(*row) for row in get_label_counts(counts))
        return ByLabel(zip(self.labels, scores, strict=True), self.options["label"])

    def get_meter(
        self,
        path: Any,
        k: int = -1,
        *,
        labels: Any = None,
        encoding: str | None = None,
        **table: Unpack[TableArguments],
    ) -> Meter:
        """Return the precision-recall curves of a test set."""
        streams = self._open_test_streams(path, labels, encoding, table)
        return Meter(self._native, self._count_predictions(streams, k=k, detail="scores"))

    def evaluate(
        self,
        source: Any,
        k: int = 1,
        threshold: Threshold = 0.0,
        *,
        labels: Any = None,
        mistakes: int = 10,
        baseline: Classifier | None = None,
        encoding: str | None = None,
        thread: int = 0,
        **table: Unpack[TableArguments],
    ) -> Report:
        """Return per-label scores, a confusion matrix, and the most confident `mistakes`.

        Unlike in `test`, a label that the model never saw counts as a false negative. With
        another model as `baseline`, `source` is read into memory, both models predict it with the
        same `k` and `threshold`, and the report has a `comparison`.
        """
        from .._report.baseline import compare_to_baseline
        from ..report import Report

        if baseline is not None:
            self._validate_baseline(baseline)
        streams = self._open_test_streams(source, labels, encoding, table, baseline)
        if baseline is not None:
            buffered = BufferedSource(streams)
            streams = buffered.open_streams()
        detail = {"report" if baseline is None else "comparison": {"mistakes": max(mistakes, 0)}}
        counts = self._count_predictions(
            streams, k=k, threshold=threshold, thread=thread, detail=detail
        )
        if counts["example_count"] == 0:
            raise DataError(
                f"no line has a label that starts with {self.options['label']}; for plain texts, "
                "pass labels=, and for a table label_column="
            )
        tokens, options = self.get_labels(on_unicode_error="replace"), self._native.options()
        report = Report._from_counts(tokens, counts, options)
        if baseline is not None:
            if isinstance(threshold, Mapping):
                items = threshold.items()
                threshold = {x: y for x, y in items if find_label_id(baseline._native, x) >= 0}
            query = k, baseline._resolve_threshold(threshold)
            report.comparison = compare_to_baseline(
                counts, tokens, baseline._native, buffered, query, thread
            )
        return report

    def _validate_baseline(self, baseline: Any) -> None:
        if not isinstance(baseline, Classifier):
            raise TypeError(f"baseline must be a model, not {type(baseline).__name__}")
        own, other = self._native.options(), baseline._native.options()
        for name in ("model", "regression", "label"):
            if own[name] != other[name]:
                raise OptionError(
                    f"the baseline has {name}={other[name]!r} and the model has {own[name]!r}, so "
                    "they cannot be compared"
                )

    def explain(self, text: str, label: str | int | None = None) -> Explanation:
        """Return each feature's contribution to the logit of `label`, by default the top label."""
        from ..explanation import Explanation

        if not isinstance(text, str):
            raise TypeError(f"explain takes one text, as a str, not {type(text).__name__}")
        probabilities = self.predict_proba([text])[0]
        if label is None:
            label_id = max(int(self.top_k([text])[0][0, 0]), 0)
        else:
            label_id = require_label_id(self._native, label)
        encoded = text.encode("utf-8", "surrogatepass")
        attribution = self._native.explain(encoded, label_id)
        return Explanation(
            text,
            self.labels[label_id],
            float(probabilities[label_id]),
            attribution,
            self.options["label"],
        )
