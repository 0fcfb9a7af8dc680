"""Data frames of any library."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .._columns import is_null, iter_columns, to_list
from .._core import Column
from ..errors import DataError
from .base import Block, Table, TableRequest, create_ambiguous_column_error

FRAME_NAME = "the data frame"


def get_frame_columns(source: Any) -> list[Any] | None:
    """Return the column names of a data frame, or None if `source` is not one."""
    if isinstance(source, Mapping):
        return list(source)
    names = getattr(source, "column_names", getattr(source, "columns", None))
    return None if names is None else list(names)


class FrameTable(Table):
    def __init__(self, frame: Any, request: TableRequest) -> None:
        if hasattr(type(frame), "collect") or hasattr(type(frame), "fetchall"):
            raise TypeError(f"a {type(frame).__name__} is a lazy query; convert it to a data frame")
        names = get_frame_columns(frame) or []
        self._frame, self._text_count = frame, len(request.text_columns)
        self._names = resolve_column_names(FRAME_NAME, names, request)
        self.label_names = self._names[self._text_count :]

    def iter_blocks(self) -> Iterator[Callable[[], Block]]:
        yield lambda: create_frame_block(FRAME_NAME, self._frame, self._names, self._text_count)


def resolve_column_names(table_name: str, names: list[Any], request: TableRequest) -> list[Any]:
    """Return the name of each requested column, or None for an optional one that is missing."""
    selected = [[*names, None][index] for index in request.find_columns(table_name, names)]
    for name in (name for name in selected if names.count(name) > 1):
        raise create_ambiguous_column_error(table_name, name)
    return selected


def create_frame_block(table_name: str, frame: Any, names: Sequence[Any], text_count: int) -> Block:
    """Read the columns `names`, of which the first `text_count` are texts. None is all nulls."""
    texts = [_convert_texts(table_name, name, frame[name]) for name in names[:text_count]]

    def get_labels(index: int) -> list[Any]:
        if (name := names[text_count + index]) is None:
            return [None] * len(texts[0])
        cells = _convert_cells(table_name, name, frame[name])
        if len(cells) != len(texts[0]):
            raise DataError(f"{table_name} has {len(texts[0])} texts and {len(cells)} labels")
        is_arrow_map = str(getattr(frame[name], "type", "")).startswith("map<")
        return [None if cell is None else dict(cell) for cell in cells] if is_arrow_map else cells

    return Block(texts, get_labels)


def _convert_cells(table_name: str, name: Any, column: Any) -> list[Any]:
    try:
        return to_list(column)
    except OverflowError:
        raise DataError(
            f"the column {name!r} of {table_name} has a date or a duration that is out of range; "
            "years must be from 1 to 9999"
        ) from None


def _convert_texts(table_name: str, name: Any, cells: Any) -> Column:
    """Numbers are converted to text, since a frame stores a cell such as 404 as a number."""
    try:
        (column,) = iter_columns(cells)
        # This raises TypeError for an Arrow column of another type.
        column.find_blank_rows()
    except TypeError:
        cells = _convert_cells(table_name, name, cells)
        if any(isinstance(cell, (list, dict)) for cell in cells):
            raise DataError(f"the column {name!r} of {table_name} does not hold texts") from None
        return Column([x if is_null(x) or isinstance(x, bytes) else str(x) for x in cells], 0)
    return column
