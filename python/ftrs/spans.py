"""The results of `Model.predict_spans`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Span(NamedTuple):
    """`text[start:end]`, its label, and that label's mean probability in its segments."""

    start: int
    end: int
    label: str
    probability: float


class Spans(list[Span]):
    """The spans of one document, in order. They cover it without gaps."""

    fractions: dict[str, float]
    """Each label's fraction of the document's characters, largest first."""

    def __init__(
        self, spans: Iterable[Span] = (), fractions: Iterable[tuple[str, float]] = ()
    ) -> None:
        super().__init__(spans)
        self.fractions = dict(fractions)


class _SpanArrays(NamedTuple):
    """The spans and fractions of several documents, in the layout of Arrow's lists."""

    span_offsets: NDArray[np.int64]
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    label_ids: NDArray[np.int32]
    probabilities: NDArray[np.float32]
    fraction_offsets: NDArray[np.int64]
    fraction_label_ids: NDArray[np.int32]
    fractions: NDArray[np.float32]
    # Each label's mean probability in its spans.
    fraction_probabilities: NDArray[np.float32]

    def iter_documents(self, labels: Sequence[str]) -> Iterator[Spans]:
        """Yield the spans of each document, with the label ids converted by `labels`."""
        span_labels, fraction_labels = (
            [labels[x] for x in ids.tolist()] for ids in (self.label_ids, self.fraction_label_ids)
        )
        columns = self.starts.tolist(), self.ends.tolist(), span_labels, self.probabilities.tolist()
        spans = list(map(Span._make, zip(*columns, strict=True)))
        fractions = list(zip(fraction_labels, self.fractions.tolist(), strict=True))
        offsets = zip(self.span_offsets.tolist(), self.fraction_offsets.tolist(), strict=True)
        for (span_start, fraction_start), (span_end, fraction_end) in pairwise(offsets):
            yield Spans(spans[span_start:span_end], fractions[fraction_start:fraction_end])
