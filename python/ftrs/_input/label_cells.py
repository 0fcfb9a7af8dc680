"""Converts the cells of a table's label columns to labels."""

import ast
import json
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, filterfalse
from threading import Lock
from typing import Any

from .._columns import is_null, to_list
from .._messages import warn
from .._tables.header import FORMULA_PREFIX
from ..errors import DataError
from .label_separator import SEPARATORS, infer_separator, reject_space_separated, split_cell
from .labels import INDICATOR_MATRIX_MESSAGE, is_indicator_matrix, is_sequence

# What a spreadsheet shows in place of a value that it could not compute.
_ERROR_VALUE = re.compile(r"#N/A|#NAME\?|#(NULL|DIV/0|VALUE|REF|NUM|SPILL|CALC|FIELD|BLOCKED)!")
# What R, pandas and databases write for a missing value. Each may also be a real label.
_NULL_MARKERS = ("NA", "N/A", "<NA>", "NaN", "NULL", "\\N")
# An item of a list as SQL engines print it, in quotes only where necessary.
_SQL_LIST_ITEM = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([^,]+))""")
_SQL_MAP = re.compile(r"\{[^=,]+=[-\d.eE]+[,}]")
_INTEGER = re.compile(r"(-?\d+)(\.0+)?")
_NUMBER = re.compile(r"[-+.\deE]+")
_SEPARATOR = re.compile(f"[{SEPARATORS}]")
_NESTED_BRACKETS = re.compile(r"([\[({]\s*){10}")
# NumPy prints an array without commas, and a scalar with its type.
_NUMPY_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[-+.\w]++""")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")
_BOOLEANS = {"": 0.0, "false": 0.0, "no": 0.0, "true": 1.0, "yes": 1.0}


def _clean_cell(cell: str) -> str:
    text = unicodedata.normalize("NFC", cell.strip())
    return "" if _ERROR_VALUE.fullmatch(text) else text


def _parse_literal(cell: str) -> Any:
    """Return the list or dict that JSON, Python, NumPy or R printed as `cell`, or else None."""
    if cell.startswith('c("') or cell == "set()":
        cell = f"[{cell.partition('(')[2].removesuffix(')')}]"
    if cell[:1] + cell[-1:] not in ("[]", "{}", "()"):
        return None
    if _SQL_MAP.match(cell):
        raise DataError(f"the label {cell[:60]!r} is a map in SQL's notation; write it as JSON")
    if _NESTED_BRACKETS.match(cell):
        raise DataError(f"the label {cell[:20]!r}... is nested too deeply; labels form a flat list")
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    text = _NUMPY_SCALAR.sub(r"\1", cell)
    if cell[0] == "[" and not _NUMPY_TOKEN.sub("", text[1:-1]).strip():
        text = f"[{','.join(_NUMPY_TOKEN.findall(text))}]"
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            value = ast.literal_eval(text)
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        return None
    if isinstance(value, set):
        return sorted(value, key=str)
    return value if isinstance(value, (list, tuple, dict)) else None


def _normalize_labels(value: Any) -> Any:
    """Return a list or dict of labels with its strings in Unicode's form NFC."""

    def normalize(label: Any) -> Any:
        return unicodedata.normalize("NFC", label) if isinstance(label, str) else label

    if isinstance(value, dict):
        return {normalize(label): probability for label, probability in value.items()}
    return [normalize(label) for label in to_list(value)] if is_sequence(value) else value


class LabelCellParser:
    """Parses one label column the same way in every block and file of an input.

    Most cells have only one reading. The first cell that has two makes the parser scan the whole
    input, so that the result does not depend on the order of rows or files.
    """

    def __init__(
        self,
        source_name: str,
        separator: str | None,
        known_labels: Collection[str],
        scan_cells: Callable[[], Iterable[list[Any]]],
    ) -> None:
        """A cell among `known_labels`, the labels of the model in use, is read as written."""
        self._source_name, self._given_separator = source_name, separator
        self._known_labels, self._scan_cells = frozenset(known_labels), scan_cells
        self._lock = Lock()
        # The parsed strings of typed and of untyped tables.
        self._labels: dict[bool, dict[str, Any]] = {False: {}, True: {}}
        self._counts = Counter[str]()
        # The distinct lists of labels, for as long as they may be rows of an indicator matrix.
        self._indicator_rows: set[tuple[Any, ...]] | None = set()
        self._first_cells: list[str] = []
        self._unterminated_cells: dict[str, str] = {}

    def parse_cells(self, cells: list[Any], is_untyped: bool) -> list[Any]:
        """Return each cell's label, list or dict; or None if it is empty."""
        cell_types = set(map(type, cells))
        with self._lock:
            if cell_types <= {int, float}:
                self._indicator_rows = None
                return [None if cell != cell else cell for cell in cells]
            strings = cells if cell_types == {str} else [x for x in cells if isinstance(x, str)]
            self._counts.update(strings)
            labels = self._labels[is_untyped]
            for cell in filterfalse(labels.__contains__, strings):
                labels[cell] = self._parse_string(cell, is_untyped)
            if strings is cells:
                return list(map(labels.__getitem__, cells))
            return [labels[x] if isinstance(x, str) else self._parse_value(x) for x in cells]

    def _parse_value(self, value: Any) -> Any:
        if is_null(value):
            return None
        self._record_indicator_row(value := _normalize_labels(value))
        return value

    def _record_indicator_row(self, value: Any) -> None:
        """Keep `value` if every cell so far may be a row of an indicator matrix."""
        if self._indicator_rows is not None:
            if is_indicator_matrix([value, next(iter(self._indicator_rows), value)]):
                self._indicator_rows.add(tuple(value))
            else:
                self._indicator_rows = None

    def _parse_string(self, cell: str, is_untyped: bool) -> Any:
        if not (text := _clean_cell(cell)):
            return None
        # `annotate` writes an apostrophe before a label that looks like a formula.
        if is_untyped and text[0] == "'" and FORMULA_PREFIX.match(text, 1):
            text = text[1:]
        for label in (cell.strip(), text):
            if label in self._known_labels:
                return self._parse_value(label)
        if self._given_separator != "" and (literal := _parse_literal(text)) is not None:
            return _convert_integers(self._parse_value(literal))
        # pandas writes an integer column as 1.0 if the column has a missing value.
        if is_untyped and (match := _INTEGER.fullmatch(text)) and match[2] and self._are_integers:
            return self._parse_value(match[1])
        separator = self._given_separator
        if separator is None and (_SEPARATOR.search(text) or _is_bracketed(text)):
            separator = self._inferred_separator
        if not separator:
            return self._parse_value(text)
        if _is_bracketed(text) and separator == ",":
            labels = ["".join(groups).strip() for groups in _SQL_LIST_ITEM.findall(text[1:-1])]
        else:
            labels = split_cell(text[1:-1] if _is_bracketed(text) else text, separator)
        self._record_indicator_row([int(x) if x in ("0", "1") else x for x in labels])
        return labels[0] if len(labels) == 1 else tuple(dict.fromkeys(labels))

    def _iter_all_strings(self) -> Iterator[str]:
        """Yield the cleaned strings of the whole input, starting with those that were read."""
        scanned = ({x for x in cells if isinstance(x, str)} for cells in self._scan_cells())
        return filter(None, map(_clean_cell, chain(self._counts, chain.from_iterable(scanned))))

    @cached_property
    def _are_integers(self) -> bool:
        return all(map(_INTEGER.fullmatch, self._iter_all_strings()))

    @cached_property
    def _inferred_separator(self) -> str:
        cells = {x for x in set(self._iter_all_strings()) if _parse_literal(x) is None}
        # SQL engines print a list as [a, b] or {a,b}.
        if all(map(_is_bracketed, cells)) and any("," in x for x in cells):
            return ","
        atomic_labels = {label for label in self._known_labels if not _SEPARATOR.search(label)}
        return infer_separator((cells - self._known_labels) | atomic_labels, self._source_name)

    def record_first_cell(self, cell: Any) -> None:
        """Record the first cell of a file whose header cannot be recognized by its names."""
        if isinstance(cell, str):
            self._first_cells.append(cell)

    def record_unterminated_cell(self, cell: str, location: str) -> None:
        """Record a cell that ends its file without a line terminator."""
        self._unterminated_cells[cell] = location

    def validate_complete(self) -> None:
        """Raise or warn about whatever shows only after every cell has been parsed."""
        if self._indicator_rows:
            raise DataError(f"{self._source_name}: {INDICATOR_MATRIX_MESSAGE}")
        counts, known = self._counts, self._known_labels
        if self._given_separator is None:
            parsed = chain.from_iterable(labels.values() for labels in self._labels.values())
            labels = {label for label in parsed if isinstance(label, str)}
            if not labels <= known:
                reject_space_separated(
                    labels | {x for x in known if " " not in x}, self._source_name
                )
        for cell, location in self._unterminated_cells.items():
            if counts[cell] == 1 and cell and cell not in known and not _NUMBER.fullmatch(cell):
                for label in (x for x in chain(counts, known) if x != cell and x.startswith(cell)):
                    raise DataError(
                        f"{location} seems truncated: the file ends in the label {cell!r}, which "
                        f"occurs nowhere else and is the start of {label!r}. If the label is "
                        "right, end the line with a newline"
                    )
        for marker in (x for x in _NULL_MARKERS if counts[x] and x not in known):
            warn(
                f"read {marker!r} in {counts[marker]:,} row(s) of {self._source_name} as a label; "
                "if it marks a missing value, leave those cells empty"
            )
        for cell, count in Counter(self._first_cells).items():
            others = [x for label, x in counts.items() if label != cell]
            if counts[cell] == count and cell not in known and min(others, default=0) > count:
                warn(
                    f"the label {cell!r} occurs only in the first row of {self._source_name}; if "
                    "that row is a header, pass header=True (--header), or skip_rows="
                )


def _is_bracketed(cell: str) -> bool:
    return cell[0] + cell[-1] in ("[]", "{}") and cell[0] not in cell[1:]


def _convert_integers(labels: Any) -> Any:
    """Return a list with its integers as strings, like the same labels in cells of their own."""
    return [str(x) if type(x) is int else x for x in labels] if isinstance(labels, list) else labels


def parse_indicator_row(names: Sequence[str], cells: Sequence[Any]) -> Any:
    """Return the labels whose columns hold 1, or a dict if any column holds a probability."""
    probabilities = {}
    for name, cell in zip(names, cells, strict=True):
        try:
            value = _BOOLEANS.get(cell.strip().lower(), cell) if isinstance(cell, str) else cell
            probability = 0.0 if is_null(value) else float(value)
        except TypeError, ValueError:
            probability = -1
        if not 0 <= probability <= 1:
            raise DataError(
                f"the column {name!r} must hold 0, 1 or a probability, not {str(cell)[:60]!r}; "
                "a list as label_column= means one column per label"
            )
        if probability:
            probabilities[name] = probability
    return tuple(probabilities) if set(probabilities.values()) <= {1} else probabilities
