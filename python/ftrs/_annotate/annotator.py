"""Computes a block's new columns, and assigns each of its rows to an output."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import NamedTuple

import numpy as np

from .._core import Column
from .._tables.new_columns import NewColumn
from ..errors import OptionError
from .conditions import Columns, convert_number, find_number_column, parse_condition
from .partitions import assign_partitions
from .predictors import Array, LabelValues, Predictor, Values

# The keys of the outputs that are not partitions. A partition's key is its directory.
KEPT, REJECTED, MALFORMED = "kept", "rejected", "malformed"


class Selection(NamedTuple):
    """The options that decide where each row goes."""

    keep: list[str]
    keep_top: Mapping[str, float]
    partition_by: list[str]
    has_rejected_output: bool

    @property
    def is_filtering(self) -> bool:
        return bool(self.keep or self.keep_top or self.partition_by)


class Predictions(NamedTuple):
    """A block's predictions."""

    is_blank: Array
    # The arrays of each predictor.
    arrays: list[list[Array]]


class Annotator:
    """All the predictors and conditions. Its constructor validates them."""

    def __init__(self, predictors: Sequence[Predictor], selection: Selection) -> None:
        self.predictors, self.selection = predictors, selection
        # Predicting for no texts gives the columns' types, and validates the arguments.
        empty, owners = self.predict(Column([], 0)), dict[str, Predictor]()
        self.empty_columns, values = self.create_columns(empty), self.get_values(empty)
        for predictor, arrays in zip(predictors, empty.arrays, strict=True):
            for column in predictor.create_columns(arrays):
                if owners.setdefault(column.name, predictor) is not predictor:
                    raise OptionError(f"two new columns would be named {column.name!r}")
        self._conditions = [parse_condition(text, values, owners) for text in selection.keep]
        existing_names = [x.existing_name for x in self._conditions if x.existing_name is not None]
        self._top_getters: list[Callable[[Columns], Array]] = []
        for name, fraction in selection.keep_top.items():
            if not isinstance(fraction, Real) or not 0 < float(fraction) <= 1:
                raise OptionError(
                    f"keep_top takes a fraction above 0 and at most 1, not {name}={fraction!r}"
                )
            found = find_number_column(name, values, owners)
            self._top_getters.append(found[0] if found else partial(_convert_numbers, name))
            existing_names += [] if found else [name]
        for name in selection.partition_by:
            if name not in owners:
                existing_names.append(name)
            elif not isinstance(values.get(name), LabelValues):
                raise OptionError(f"cannot partition by {name!r}: it does not hold labels")
        self.existing_names = tuple(dict.fromkeys(existing_names))

    def predict(self, texts: Column) -> Predictions:
        is_blank = np.zeros(len(texts), bool)
        is_blank[texts.find_blank_rows()] = True
        return Predictions(is_blank, [x.predict(texts, is_blank) for x in self.predictors])

    def get_values(self, predictions: Predictions) -> Values:
        pairs = zip(self.predictors, predictions.arrays, strict=True)
        return {name: value for x, arrays in pairs for name, value in x.get_values(arrays).items()}

    def create_columns(self, predictions: Predictions) -> list[NewColumn]:
        pairs = zip(self.predictors, predictions.arrays, strict=True)
        return [column for x, arrays in pairs for column in x.create_columns(arrays)]

    def assign_outputs(self, columns: Columns, is_top: Array) -> tuple[Array, list[str]]:
        """Return each row's index into a list of output keys, and that list.

        The index is -1 if the row is not kept. `is_top` is the result of `keep_top`.
        """
        keep, keys = is_top.copy(), [KEPT]
        for condition in self._conditions:
            keep &= condition.evaluate(columns)
        if not self.selection.partition_by:
            return np.where(keep, 0, -1), keys
        indexes, keys, has_null = assign_partitions(self.selection.partition_by, columns)
        if self.selection.has_rejected_output:
            keep &= ~has_null
        return np.where(keep, indexes, -1), keys

    def compute_top_scores(self, columns: Columns, row_count: int) -> Array:
        """Return a row of scores for each name in `keep_top`, with NaN where `keep` fails."""
        indexes, _ = self.assign_outputs(columns, np.ones(row_count, bool))
        return np.where(
            indexes < 0, np.nan, [get_scores(columns) for get_scores in self._top_getters]
        )


def _convert_numbers(name: str, columns: Columns) -> Array:
    return columns.map_cells(name, convert_number, np.float64)
