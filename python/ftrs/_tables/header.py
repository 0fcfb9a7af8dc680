"""Finds the first row of a table in a CSV file or worksheet, below any title."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from .base import TableRequest

# The number of rows that are searched for the header.
MAX_HEADER_ROW = 50
# A spreadsheet evaluates a CSV cell with one of these prefixes, unless the cell is a number.
FORMULA_PREFIX = re.compile(r"(?![+-][\d.]+$)[=+\-@\t\r]")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of cells up to the last non-blank one."""
        return max((index + 1 for index, cell in enumerate(self.cells) if cell.strip()), default=0)


def get_column_names(row: Row, request: TableRequest) -> list[str]:
    """Return the header's names. A requested name that it lacks matches case-insensitively."""
    names = [cell.strip() for cell in row.cells]
    keys = [key for key in request.columns if isinstance(key, str)]
    missing = {key.strip().casefold(): key for key in keys if key not in names}
    return [missing.get(name.casefold(), name) for name in names]


def resolve_columns(
    table_name: str, first_row: Row, column_count: int, request: TableRequest, hint: str = ""
) -> tuple[list[int], list[Any]]:
    """Return the index of each requested column, and the names of the label columns that exist."""
    names = get_column_names(first_row, request) if request.has_header else range(column_count)
    indexes = request.find_columns(table_name, names, hint)
    return indexes, [names[x] for x in indexes[len(request.text_columns) :] if x < len(names)]


def has_required_names(row: Row, request: TableRequest) -> bool:
    return set(request.required_names) <= set(get_column_names(row, request))


def find_named_header(rows: Sequence[Row], request: TableRequest) -> Row | None:
    """Return the first row that has every requested name, unless it may be a data row.

    A data cell can equal one name by coincidence. So a single name counts only in a row that is
    wider than all the rows above it, which are then titles.
    """
    if request.options.skip_rows is not None:
        rows = [row for row in rows if row.width][:1]
    for index, row in enumerate(rows):
        if has_required_names(row, request):
            is_widest = all(above.width < row.width for above in rows[:index])
            return row if is_widest or len(set(request.required_names)) > 1 else None
    return None


def get_modal_cell_count(rows: Sequence[Row]) -> tuple[int, float]:
    """Return the most frequent cell count among non-blank rows, and its relative frequency."""
    counts = Counter(len(row.cells) for row in rows if row.width)
    cell_count, frequency = max(counts.items(), key=lambda item: item[1], default=(0, 0))
    return cell_count, frequency / max(counts.total(), 1)


def find_first_row(rows: Sequence[Row]) -> Row:
    """Return the first non-blank row. Without column names, nothing identifies a title."""
    return next((row for row in rows if row.width), Row(1, []))


def guess_header(rows: Sequence[Row]) -> Row:
    """Return the row to list in an error message: the first one that has several cells."""
    return next((row for row in rows if row.width > 1), find_first_row(rows))


def format_header_hint(rows: Sequence[Row], request: TableRequest) -> str:
    """Return advice for when `find_named_header` rejected a row that has the requested names."""
    for row in rows:
        if request.required_names and has_required_names(row, request):
            return (
                f". If line {row.line} is the header, pass skip_rows={row.line - 1} (--skip-rows)"
            )
    return ""
