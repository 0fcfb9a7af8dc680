"""The models' predictions, as arrays and as new columns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from .._core import Column
from .._label_ids import get_label_names
from .._model import Model
from .._tables.new_columns import NewColumn, create_nested_column

Array = NDArray[Any]
# `Model.predict` applies a scalar threshold before it adds fastText's 1e-5 to a probability.
_THRESHOLD_MARGIN = 2e-5


class LabelLists(NamedTuple):
    """A list of labels for each row, with a number for each label, in Arrow's list layout."""

    offsets: Array
    ids: Array
    numbers: Array

    @property
    def item_rows(self) -> Array:
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def filter_items(self, mask: Array) -> LabelLists:
        offsets = np.concatenate([[0], np.cumsum(mask)])[self.offsets]
        return LabelLists(offsets, self.ids[mask], self.numbers[mask])

    def get_first(self, items: Array, default: float) -> Array:
        """Return each row's first value in `items`, or `default` if its list is empty."""
        starts = self.offsets[:-1]
        padded = np.append(items, items.dtype.type(default))
        return np.asarray(padded[np.where(starts < self.offsets[1:], starts, -1)])


class LabelValues(NamedTuple):
    """A column of labels, as ids into `names`."""

    names: list[str]
    # Each row's best label, or -1 if that is below its threshold.
    best_ids: Array
    listed: LabelLists


class Fractions(NamedTuple):
    """Each label's fraction of each text. A text without any is null."""

    lists: LabelLists

    def select_label(self, label_id: int) -> Array:
        values = np.where(np.diff(self.lists.offsets) > 0, 0.0, np.nan)
        is_label = self.lists.ids == label_id
        values[self.lists.item_rows[is_label]] = self.lists.numbers[is_label]
        return values


# The new columns that conditions can test, by name. In an array of numbers, NaN is null.
Values = dict[str, Array | LabelValues | Fractions]


@dataclass(frozen=True)
class Predictor(ABC):
    """A model that fills some columns. `predict` returns plain arrays, so they can be cached."""

    name: str
    model: Model

    @abstractmethod
    def predict(self, texts: Column, is_blank: Array) -> list[Array]:
        """Blank texts get nulls, since the base rates say nothing about them."""

    def describe(self, model_fingerprint: Any) -> list[Any]:
        """Return everything that determines the columns, for comparing with a checkpoint."""
        values = (getattr(self, x.name) for x in fields(self) if x.name != "model")
        options = (x.tolist() if isinstance(x, np.ndarray) else x for x in values)
        return [type(self).__name__, model_fingerprint, *options]

    def get_values(self, arrays: Sequence[Array]) -> Values:
        return {self.name: arrays[0]}

    def create_columns(self, arrays: Sequence[Array]) -> list[NewColumn]:
        return [NewColumn(self.name, arrays[0])]

    @property
    def gives_probabilities(self) -> bool:
        return True


@dataclass(frozen=True)
class ScorePredictor(Predictor):
    # The labels whose probabilities are summed; None for the expected value.
    label: Any = None

    def predict(self, texts: Column, is_blank: Array) -> list[Array]:
        return [np.where(is_blank, np.nan, self.model.score(texts, self.label, thread=1))]

    @property
    def gives_probabilities(self) -> bool:
        return self.label is not None


class InScopePredictor(Predictor):
    def predict(self, texts: Column, is_blank: Array) -> list[Array]:
        return [np.where(is_blank, np.nan, _round(self.model.score_in_scope(texts, thread=1)))]


@dataclass(frozen=True)
class LabelPredictor(Predictor):
    k: int
    # The minimum probability, by label id.
    thresholds: Array
    segment: str | None

    @cached_property
    def label_names(self) -> list[str]:
        return get_label_names(self.model._native)

    @cached_property
    def _token_ids(self) -> Mapping[str, int]:
        return {token: x for x, token in enumerate(self.model.get_labels(False, "replace"))}

    def predict(self, texts: Column, is_blank: Array) -> list[Array]:
        """Return the best ids and probabilities, the listed labels, and any fractions and spans."""
        segment_arrays: list[Array] = []
        if self.segment is not None:
            ranked, segment_arrays = self._predict_spans(texts, self.segment)
        else:
            ranked = self._predict_all(texts) if self.k == -1 else self._predict_top_k(texts)
            ranked = ranked.filter_items(~is_blank[ranked.item_rows])
        best_probabilities = ranked.get_first(ranked.numbers, np.nan)
        if self.k == -1 and (is_unranked := np.isnan(best_probabilities) & ~is_blank).any():
            rows = np.flatnonzero(is_unranked).tolist()
            best_probabilities[rows] = self.model.top_k(texts.take(rows), thread=1)[1][:, 0]
        passes = ranked.numbers >= self.thresholds[ranked.ids]
        best_ids = ranked.get_first(np.where(passes, ranked.ids, -1), -1)
        offsets, ids, probabilities = ranked.filter_items(passes)
        listed = offsets, ids, _round(probabilities)
        return [best_ids, _round(best_probabilities), *listed, *segment_arrays]

    def _predict_top_k(self, texts: Column) -> LabelLists:
        ids, probabilities = self.model.top_k(texts, self.k, thread=1)
        offsets = np.arange(len(ids) + 1) * ids.shape[1]
        return LabelLists(offsets, ids.ravel(), probabilities.ravel()).filter_items(
            ids.ravel() >= 0
        )

    def _predict_all(self, texts: Column) -> LabelLists:
        """Return the labels over the lowest threshold. `top_k` would pad each row to all labels."""
        threshold = max(float(self.thresholds.min()) - _THRESHOLD_MARGIN, 0.0)
        tokens, probabilities = self.model.predict(cast(Any, texts), -1, threshold, "replace", 1)
        return LabelLists(
            np.cumsum([0, *map(len, tokens)]),
            np.fromiter(map(self._token_ids.__getitem__, chain.from_iterable(tokens)), np.int32),
            np.concatenate([np.empty(0, np.float32), *probabilities]),
        )

    def _predict_spans(self, texts: Column, segment: str) -> tuple[LabelLists, list[Array]]:
        """Rank the labels by their fractions, which saves a second pass over the whole text."""
        spans = self.model._predict_span_arrays(texts, segment, thread=1)
        offsets, ids = spans.fraction_offsets, spans.fraction_label_ids
        ranked = LabelLists(offsets, ids, spans.fractions * spans.fraction_probabilities)
        if self.k != -1:
            ranked = ranked.filter_items(np.arange(len(ids)) - offsets[ranked.item_rows] < self.k)
        span_arrays = spans.span_offsets, spans.label_ids, _round(spans.probabilities)
        return ranked, [
            offsets,
            ids,
            _round(spans.fractions),
            *span_arrays,
            spans.starts,
            spans.ends,
        ]

    def get_values(self, arrays: Sequence[Array]) -> Values:
        values: Values = {
            self.name: LabelValues(self.label_names, arrays[0], LabelLists(*arrays[2:5])),
            f"{self.name}_probability": arrays[1],
        }
        if self.segment is not None:
            values[f"{self.name}_fractions"] = Fractions(LabelLists(*arrays[5:8]))
        return values

    def create_columns(self, arrays: Sequence[Array]) -> list[NewColumn]:
        name, (best_ids, best_probabilities, offsets, ids, probabilities, *rest) = self.name, arrays
        nest = partial(_create_list_column, np.isnan(best_probabilities))
        columns = [NewColumn(f"{name}_probability", best_probabilities)]
        if self.k == 1:
            columns.insert(0, self._create_label_column(name, best_ids))
        else:
            columns.insert(0, nest(name, offsets, [self._create_label_column("label", ids)]))
            columns.append(nest(f"{name}_probabilities", offsets, [NewColumn("p", probabilities)]))
        if self.segment is not None:
            offsets, ids, probabilities, starts, ends = rest[3:]
            items = [
                NewColumn("start", starts.astype(np.float64), is_integer=True),
                NewColumn("end", ends.astype(np.float64), is_integer=True),
                self._create_label_column("label", ids),
                NewColumn("probability", probabilities),
            ]
            columns.append(nest(f"{name}_spans", offsets, items))
            offsets, ids, fractions = rest[:3]
            items = [self._create_label_column("key", ids), NewColumn("value", fractions)]
            columns.append(nest(f"{name}_fractions", offsets, items, is_map=True))
        return columns

    def _create_label_column(self, name: str, ids: Array) -> NewColumn:
        """Only the labels that occur are categories, since a writer escapes every category."""
        distinct_ids, indexes = np.unique(ids, return_inverse=True)
        names = [self.label_names[x] if x >= 0 else "" for x in distinct_ids.tolist()]
        return NewColumn(name, np.where(ids < 0, np.nan, indexes), names)


def _create_list_column(
    is_null: Array, name: str, offsets: Array, items: list[NewColumn], is_map: bool = False
) -> NewColumn:
    column = create_nested_column(name, offsets, items, is_map)
    column.values[is_null] = np.nan
    return column


def _round(probabilities: Array) -> Array:
    return probabilities.astype(np.float64).round(6)
