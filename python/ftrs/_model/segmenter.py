"""Prediction for the parts of a document."""

from collections.abc import Iterable
from typing import Any, overload

from .._columns import iter_columns
from .._core import Column
from .._options import validate_option
from ..spans import Spans, _SpanArrays
from .classifier import Classifier


class Segmenter(Classifier):
    """The part of `Model` that labels lines and paragraphs."""

    @overload
    def predict_spans(
        self, text: str | bytes | None, segment: str = "line", *, only: Any = None, thread: int = 0
    ) -> Spans: ...

    @overload
    def predict_spans(
        self, text: Iterable[Any], segment: str = "line", *, only: Any = None, thread: int = 0
    ) -> list[Spans]: ...

    def predict_spans(
        self, text: Any, segment: str = "line", *, only: Any = None, thread: int = 0
    ) -> Spans | list[Spans]:
        """Label each line or paragraph, and merge neighbors with the same label into spans.

        A short or ambiguous segment gets the label of its neighbors. The result's `fractions` has
        each label's fraction of the characters. For several texts, it returns a list of results.

        Args:
            segment: "line", or "paragraph" for the text between blank lines.
            only: Choose among these labels, as in `predict`.
        """
        is_single = isinstance(text, (str, bytes)) or not (
            hasattr(text, "__iter__") or hasattr(text, "__len__")
        )
        labels = self.labels
        documents = [
            spans
            for column in iter_columns([text] if is_single else text)
            for spans in self._predict_span_arrays(column, segment, only, thread).iter_documents(
                labels
            )
        ]
        return documents[0] if is_single else documents

    def _predict_span_arrays(
        self, texts: Column, segment: str, only: Any = None, thread: int = 1
    ) -> _SpanArrays:
        subset, threads = self._select_labels(only), validate_option("thread", thread)
        return _SpanArrays._make(self._native.predict_spans(texts, str(segment), subset, threads))
