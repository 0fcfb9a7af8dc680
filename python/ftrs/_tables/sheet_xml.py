"""Scans a worksheet's XML, and inserts cells without changing any other byte.

Saving through openpyxl would drop the cached values of formulas, as well as charts and images.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from xml.parsers import expat
from xml.sax.saxutils import escape

from openpyxl.utils import column_index_from_string, get_column_letter, range_boundaries

_DIMENSION = re.compile(rb'(<(?:\w+:)?dimension\s+ref=["\'])([^"\']*)')


class CellRange(NamedTuple):
    """Inclusive bounds, from 1."""

    min_column: int
    min_row: int
    max_column: int
    max_row: int


class _RowEnd(NamedTuple):
    # The namespace prefix of the row's element, with its colon.
    prefix: str
    # The column and byte offset of each cell after the last one with a value.
    empty_cells: list[tuple[int, int]]
    # The byte offset of the row's end tag.
    offset: int


class SheetXml:
    """The structure of one worksheet, which openpyxl's streaming reader does not report."""

    def __init__(self, xml: bytes) -> None:
        self._xml = xml
        # The last column that has a value or a formula.
        self.column_count = 0
        self.merged_ranges: list[CellRange] = []
        # The row and column of each formula that has no cached value.
        self.uncached_formulas: list[tuple[int, int]] = []
        # Which of "formulas" and "hyperlinks" the sheet has.
        self.features: set[str] = set()
        self._row_ends: dict[int, _RowEnd] = {}
        self._row = self._column = self._cell_offset = 0
        self._has_formula = self._has_value = self._is_string = False
        self._empty_cells: list[tuple[int, int]] = []
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._start_element
        self._parser.EndElementHandler = self._end_element
        self._parser.Parse(xml, True)

    def _start_element(self, tag: str, attributes: dict[str, str]) -> None:
        match tag.rpartition(":")[2]:
            case "c":
                letters = attributes.get("r", "").rstrip("0123456789")
                self._column = column_index_from_string(letters) if letters else self._column + 1
                self._cell_offset = self._parser.CurrentByteIndex
                self._has_formula = self._has_value = False
                self._is_string = attributes.get("t") == "str"
            case "v":
                # An empty value is a result only for a formula of type string.
                self._has_value = self._is_string
                self._parser.CharacterDataHandler = self._mark_value
            case "is":
                self._has_value = True
            case "f":
                self._has_formula = True
                self.features.add("formulas")
            case "hyperlink":
                self.features.add("hyperlinks")
            case "row":
                self._row = int(attributes.get("r", self._row + 1))
                self._column, self._empty_cells = 0, []
            case "mergeCell":
                self.merged_ranges.append(CellRange(*map(int, range_boundaries(attributes["ref"]))))

    def _mark_value(self, _: str) -> None:
        self._has_value = True

    def _end_element(self, tag: str) -> None:
        self._parser.CharacterDataHandler = None
        name = tag.rpartition(":")[2]
        if name == "c" and (self._has_value or self._has_formula):
            self.column_count = max(self.column_count, self._column)
            self._empty_cells.clear()
            if not self._has_value:
                self.uncached_formulas.append((self._row, self._column))
        elif name == "c":
            self._empty_cells.append((self._column, self._cell_offset))
        elif name == "row":
            offset = self._parser.CurrentByteIndex
            self._row_ends[self._row] = _RowEnd(tag.removesuffix(name), self._empty_cells, offset)

    def insert_cells(self, first_column: int, rows: Mapping[int, list[Any]]) -> Iterator[bytes]:
        """Yield the XML with the values of `rows` in `first_column` and the columns after it.

        `first_column` must exceed `column_count`, and each row must have a value already.
        """
        last_column = first_column + max(map(len, rows.values()), default=0) - 1

        def extend_dimension(match: re.Match[bytes]) -> bytes:
            min_column, min_row, max_column, max_row = range_boundaries(match[2].decode())
            start = f"{get_column_letter(min_column or 1)}{min_row or 1}"
            end = f"{get_column_letter(max(max_column or 1, last_column))}{max_row or 1}"
            return match[1] + f"{start}:{end}".encode()

        offset = 0
        for row in sorted(rows, key=lambda row: self._row_ends[row].offset):
            prefix, empty_cells, end_offset = self._row_ends[row]
            # Cells must be in column order, so the new ones replace any empty ones in their range.
            start, end = (
                next((x for column, x in empty_cells if column >= bound), end_offset)
                for bound in (first_column, last_column + 1)
            )
            unchanged = self._xml[offset:start]
            yield unchanged if offset else _DIMENSION.sub(extend_dimension, unchanged, count=1)
            for column, value in enumerate(rows[row], first_column):
                yield _format_cell(prefix, f"{get_column_letter(column)}{row}", value).encode()
            offset = end
        yield self._xml[offset:]


def _format_cell(prefix: str, reference: str, value: Any) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        return f'<{prefix}c r="{reference}"><{prefix}v>{value!r}</{prefix}v></{prefix}c>'
    text = f'<{prefix}t xml:space="preserve">{escape(value, {"\r": "&#13;"})}</{prefix}t>'
    return f'<{prefix}c r="{reference}" t="inlineStr"><{prefix}is>{text}</{prefix}is></{prefix}c>'
