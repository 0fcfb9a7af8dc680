"""Parses and evaluates the conditions of `keep`."""

import operator
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._label_ids import find_label_id, parse_label_list, require_label_id
from .._messages import warn
from .._tables.base import is_missing
from ..errors import DataError, OptionError
from .predictors import Array, Fractions, LabelValues, Predictor, Values

_CONDITION = re.compile(r"\s*(.+?)\s*(>=|<=|!=|==|=|>|<)\s*(.+?)\s*")
_NUMBER = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*")
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ].+)?)?")
_BOOLEAN_OR_INTEGER = re.compile(r"(true|false)|(-?\d+)\.0+", re.IGNORECASE)
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
# `_CONDITION` would parse these as a shorter operator and the start of an operand.
_OPERATOR_CORRECTIONS = {"=>": ">=", "=<": "<=", "=!": "!=", "<>": "!=", "===": "=", "!==": "!="}
_ANY_VALUE = "*"


class Columns(NamedTuple):
    """The columns of a block that conditions can test."""

    table_name: str
    new: Values
    # The cells of the existing columns, by name.
    existing: Mapping[str, list[Any]]

    def map_cells(self, name: str, convert: Callable[[Any], Any], dtype: Any) -> Array:
        """Apply `convert` to an existing column. Its `ValueError` describes an invalid cell."""
        try:
            return np.fromiter(map(convert, self.existing[name]), dtype)
        except (ValueError, OverflowError) as error:
            raise DataError(f"in the column {name!r} of {self.table_name}, {error}") from None


class Condition(NamedTuple):
    """A test on one column. A row with no value fails it, under `!=` too."""

    # The name of the existing column that it reads, if any.
    existing_name: str | None
    evaluate: Callable[[Columns], Array]


def parse_condition(text: str, values: Values, predictors: Mapping[str, Predictor]) -> Condition:
    """`values` has the new columns, and `predictors` has the predictor of each."""
    if not isinstance(text, str) or not (match := _CONDITION.fullmatch(text)):
        raise OptionError(
            f"cannot keep by {text!r}; write NAME=LABEL,LABEL or NAME>=NUMBER, in quotes in a "
            f"shell, where NAME is an existing column or one of {', '.join(values)}"
        )
    name, relation, operand = match.groups()
    if isinstance(values.get(name), LabelValues):
        if relation in _COMPARISONS:
            raise OptionError(f"cannot keep by {text!r}: {name} holds labels, so use = or !=")
        return Condition(None, _parse_label_test(name, relation, operand, predictors[name]))
    _reject_misspelled_operator(text, name, relation, operand)
    if (found := find_number_column(name, values, predictors)) is None:
        test_cell = _parse_cell_test(name, relation, operand)
        return Condition(name, lambda columns: columns.map_cells(name, test_cell, bool))
    get_numbers, predictor = found
    if not _NUMBER.fullmatch(operand):
        raise OptionError(f"cannot keep by {text!r}: {name} holds numbers")
    number = float(operand)
    if predictor.gives_probabilities and not 0 <= number <= 1:
        warn(f"{text!r} is the same for every row: {name} is a probability, from 0 to 1")
    if relation == "!=":
        return Condition(None, lambda columns: np.abs(get_numbers(columns) - number) > 0)
    compare = (_COMPARISONS | {"=": operator.eq, "==": operator.eq})[relation]
    return Condition(None, lambda columns: compare(get_numbers(columns), number))


def _reject_misspelled_operator(text: str, name: str, relation: str, operand: str) -> None:
    """Raise for an operator such as `=>`. `== ` or `!= ` marks the operand as literal."""
    misspelling = relation + operand[0]
    is_literal = len(relation) == 2 and relation + operand not in text
    if misspelling not in _OPERATOR_CORRECTIONS or is_literal:
        return
    corrected = name + _OPERATOR_CORRECTIONS[misspelling] + operand[1:].lstrip()
    message = f"cannot keep by {text!r}: {misspelling} is not an operator; write {corrected!r}"
    if relation not in _COMPARISONS:
        literal = f"{name} {relation[0]}= {operand}"
        message += f", or {literal!r} for the value {operand!r}"
    raise OptionError(message)


def find_number_column(
    name: str, values: Values, predictors: Mapping[str, Predictor]
) -> tuple[Callable[[Columns], Any], Predictor] | None:
    """Return the getter and the predictor of a new column of numbers; None for an existing one."""
    if isinstance(values.get(name), np.ndarray):
        return lambda columns: columns.new[name], predictors[name]
    for key in (key for key, value in values.items() if isinstance(value, Fractions)):
        if name.startswith(f"{key}."):
            label_id = require_label_id(predictors[key].model._native, name[len(key) + 1 :])
            return partial(_select_fraction, key, label_id), predictors[key]
    if name in predictors:
        is_map = isinstance(values.get(name), Fractions)
        advice = f"; write {name}.LABEL" if is_map else ""
        raise OptionError(f"{name} does not hold one number for each row{advice}")
    return None


def _select_fraction(name: str, label_id: int, columns: Columns) -> Array:
    fractions = columns.new[name]
    assert isinstance(fractions, Fractions)
    return fractions.select_label(label_id)


def _parse_label_test(
    name: str, relation: str, operand: str, predictor: Predictor
) -> Callable[[Columns], Array]:
    native = predictor.model._native
    ids = list(range(native.label_count))
    if operand != _ANY_VALUE or find_label_id(native, operand) >= 0:
        ids = [require_label_id(native, x) for x in parse_label_list(native, operand)]
    is_exclusive = predictor.model.options["loss"] in ("softmax", "hs")

    def test_labels(columns: Columns) -> Array:
        labels = columns.new[name]
        assert isinstance(labels, LabelValues)
        if is_exclusive:
            has_label, matches = labels.best_ids >= 0, np.isin(labels.best_ids, ids)
        else:
            has_label = np.diff(labels.listed.offsets) > 0
            matches = np.diff(labels.listed.filter_items(np.isin(labels.listed.ids, ids)).offsets)
        return np.asarray(has_label & ((matches > 0) != (relation == "!=")))

    return test_labels


def _parse_cell_test(name: str, relation: str, operand: str) -> Callable[[Any], bool]:
    if relation not in _COMPARISONS:
        return _parse_equality_test(operand, relation == "!=")
    compare = _COMPARISONS[relation]
    if _NUMBER.fullmatch(operand):
        number = _parse_number(operand)
        return lambda cell: compare(convert_number(cell), number)
    if not _ISO_DATE.fullmatch(operand):
        raise OptionError(
            f"cannot compare {name} with {operand!r}: {relation} needs a number, or a date such as "
            "2024-01-31"
        )

    def compare_date(cell: Any) -> bool:
        if not (text := _get_cell_text(cell)):
            return False
        if not _ISO_DATE.fullmatch(text):
            raise ValueError(f"{text[:60]!r} is not an ISO date")
        return _compare_dates(compare, text, operand)

    return compare_date


def _compare_dates(compare: Callable[[str, str], Any], text: str, operand: str) -> bool:
    """Compare at the operand's precision, so that <=2024-01-31 includes that whole day."""
    return bool(compare(text[: len(operand)].replace(" ", "T"), operand.replace(" ", "T")))


def _parse_equality_test(operand: str, is_negated: bool) -> Callable[[Any], bool]:
    """A cell that is a list equals each of its items."""
    words = [operand, *map(str.strip, operand.split(","))]
    texts = set(map(_normalize_text, words))
    numbers = {_parse_number(x) for x in words if _NUMBER.fullmatch(x)}
    dates = [x for x in words if _ISO_DATE.fullmatch(x)]

    def matches(item: Any, text: str) -> bool:
        if isinstance(item, (int, float, Decimal)) and not isinstance(item, bool):
            return convert_number(item) in numbers
        if dates and _ISO_DATE.fullmatch(text):
            return any(_compare_dates(operator.eq, text, date) for date in dates)
        return _normalize_text(text) in texts

    def test_equality(cell: Any) -> bool:
        results = [
            operand == _ANY_VALUE or matches(item, text)
            for item in (cell if isinstance(cell, list) else [cell])
            if (text := _get_cell_text(item))
        ]
        return bool(results) and any(results) != is_negated

    return test_equality


def _normalize_text(text: str) -> str:
    """Read pandas' True and 2020.0 as true and 2020. Codes such as 007 and 1.10 stay distinct."""
    match = _BOOLEAN_OR_INTEGER.fullmatch(text)
    return text if match is None else (match[1] or match[2]).lower()


def _get_cell_text(cell: Any) -> str:
    """Return a cell without surrounding white space, or "" if it is missing."""
    return "" if is_missing(cell) else format_cell(cell).strip()


def format_cell(cell: Any) -> str:
    """Return a cell as it is written in a condition or a partition's name."""
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, bytes):
        return cell.decode(errors="surrogateescape")
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def convert_number(cell: Any) -> float:
    """Return a cell as a number, which is NaN if the cell is missing."""
    if isinstance(cell, (int, float)):
        return cell
    if not (text := _get_cell_text(cell)):
        return np.nan
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{text[:60]!r} is not a number")
    return _parse_number(text)


def _parse_number(text: str) -> float:
    """Integers stay exact, since ids can exceed the 53 bits of a float."""
    return int(text) if text.strip().lstrip("+-").isdecimal() and len(text) < 40 else float(text)
