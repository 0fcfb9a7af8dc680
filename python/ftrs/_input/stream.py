"""The form in which the core reads any input."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from .._core import Column, Labels
from .labels import LabelTokens
from .line_map import LineMap
from .validator import InputValidator


class Rows(NamedTuple):
    """Consecutive texts. `labels` is None if any labels are written in the texts."""

    first_row: int
    texts: Column
    labels: list[Labels] | None
    # The indexes of the rows to skip, in ascending order.
    skipped: list[int]


class Stream(NamedTuple):
    """One file or pipe as chunks of bytes, or one table or collection as rows."""

    name: str
    parts: Iterator[bytes] | Iterator[Rows]
    validator: InputValidator
    line_map: LineMap
    has_rows: bool = False
    # The encoder of its labels, if they come in a column.
    tokens: LabelTokens | None = None
    # Whether the writer may wait for each line's result before sending the next line.
    is_interactive: bool = False
    # Whether any thread may read it, concurrently with the following streams.
    allows_concurrent_read: bool = False


def create_row_stream(
    name: str, rows: Iterator[Rows], tokens: LabelTokens | None, line_map: LineMap | None = None
) -> Stream:
    return Stream(
        name, rows, InputValidator(name, is_file=False), line_map or LineMap(name), True, tokens
    )


def collect_streams(
    streams: Iterable[Stream], opened: list[Any], select: Callable[[Stream], Any]
) -> Iterator[Stream]:
    """Yield `streams`, and append `select(stream)` to `opened` as each one is opened."""
    for stream in streams:
        opened.append(select(stream))
        yield stream


class BatchSource(NamedTuple):
    """An input that arrives as pairs of a text column and a label column or None."""

    name: str
    # Called once for each pass over the input.
    iter_batches: Callable[[], Iterable[tuple[Any, Any]]]
    is_labeled: bool


class BufferedSource:
    """Streams held in memory, so that they can be read repeatedly."""

    def __init__(self, streams: Iterable[Stream]) -> None:
        self._buffers = [
            (stream._replace(parts=iter(())), list[Any](stream.parts)) for stream in streams
        ]

    def open_streams(self) -> Iterator[Stream]:
        return (stream._replace(parts=iter(parts)) for stream, parts in self._buffers)
