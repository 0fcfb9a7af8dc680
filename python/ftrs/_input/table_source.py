"""Reads the selected columns of tables as streams of labeled texts."""

import operator
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import compress, count
from typing import Any, NamedTuple

from .._core import Labels
from .._files import AnyPath, format_path, is_path, parse_path
from .._messages import format_items, warn
from .._tables.base import Block, Table, TableRequest, fill_empty_cells
from .._tables.discovery import get_partition_values, get_path_label, list_directory
from .._tables.formats import open_table
from .._tables.frames import FRAME_NAME, FrameTable, get_frame_columns
from .._tables.options import TableOptions
from .._tables.source import create_table_file
from ..errors import DataError, OptionError
from .label_cells import LabelCellParser, parse_indicator_row
from .labels import LabelTokens
from .line_map import LineMap
from .stream import Rows, Stream, create_row_stream


class _Shard(NamedTuple):
    """One table of the input."""

    name: str
    open: Callable[[], Table]
    # For each label column, the value that the path gives to rows that have none.
    partition_values: list[str | None]
    path_label: str | None = None
    # False for a data frame or a stream, which only the calling thread may read.
    is_file: bool = False

    def get_cells(self, block: Block, index: int) -> list[Any]:
        return fill_empty_cells(block.get_labels(index), self.partition_values[index])


def open_table_streams(
    source: Any,
    options: TableOptions,
    known_labels: Collection[str],
    encoding: str | None,
    prefix: str,
    error_template: str,
) -> Iterator[Stream]:
    """Yield one stream for each table in `source`."""
    shards = _list_shards(source, options, encoding, error_template)
    reader = _TableReader(shards, options, known_labels)
    are_files = all(shard.is_file for shard in shards)
    for shard in shards:
        is_labeled = options.label_columns or options.label_from_path
        tokens, line_map = LabelTokens(prefix) if is_labeled else None, LineMap(shard.name)
        stream = create_row_stream(
            shard.name, reader.iter_rows(shard, tokens, line_map), tokens, line_map
        )
        yield stream._replace(allows_concurrent_read=are_files)


def _list_shards(
    source: Any, options: TableOptions, encoding: str | None, error_template: str
) -> list[_Shard]:
    label_columns = options.label_columns
    is_frame = get_frame_columns(source) is not None
    if options.label_from_path and (is_frame or hasattr(source, "read")):
        raise OptionError("label_from_path needs paths as the input")
    if is_frame:
        open_frame = partial(FrameTable, source, TableRequest(options))
        return [_Shard(FRAME_NAME, open_frame, [None] * len(label_columns))]
    shards = []
    for path in [source] if hasattr(source, "read") else _expand_directories(source, options):
        # Some label cells have a meaning only after a pass over all of them.
        file = create_table_file(path, encoding, error_template, is_reread=bool(label_columns))
        partitions = get_partition_values(path) if isinstance(path, AnyPath) else {}
        label = options.label_from_path and get_path_label(path, options.label_from_path)
        shards.append(
            _Shard(
                file.name,
                partial(open_table, file, TableRequest(options, None, partitions)),
                [partitions.get(key) if isinstance(key, str) else None for key in label_columns],
                label and unicodedata.normalize("NFC", label),
                not file.is_stream,
            )
        )
    return shards


def _expand_directories(source: Any, options: TableOptions) -> list[AnyPath]:
    sources = [source] if is_path(source) or not isinstance(source, Iterable) else list(source)
    if not all(map(is_path, sources)):
        raise TypeError("a table must be a data frame, an open file, or paths")
    paths, files, skipped = [*map(parse_path, sources)], list[AnyPath](), list[AnyPath]()
    # A file that is named twice is read twice, but a directory adds only files that are new.
    visited = {path.resolve() for path in paths}
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        listing = list_directory(path, include_text=options.label_from_path is not None)
        skipped += listing.skipped
        for file in listing.files:
            (skipped if (resolved := file.resolve()) in visited else files).append(file)
            visited.add(resolved)
    if skipped:
        names = format_items(map(format_path, skipped))
        warn(f"skipped {len(skipped):,} duplicate or non-table path(s): {names}")
    return files


class _TableReader:
    """Converts the shards of one input to rows. Several shards may be read concurrently."""

    def __init__(
        self, shards: list[_Shard], options: TableOptions, known_labels: Collection[str]
    ) -> None:
        self._shards, self._options, self._finished_counter = shards, options, count(1)
        source_name = format_items((shard.name for shard in shards), 1)
        self._parser = LabelCellParser(
            source_name, options.label_separator, known_labels, self._scan_cells
        )

    def _scan_cells(self) -> Iterator[list[Any]]:
        for shard in self._shards:
            for read_block in shard.open().iter_blocks():
                yield shard.get_cells(read_block(), 0)

    def iter_rows(
        self, shard: _Shard, tokens: LabelTokens | None, line_map: LineMap
    ) -> Iterator[Rows]:
        table, malformed_lines, incomplete_lines = shard.open(), _LineCounter(), _LineCounter()
        for read_block in table.iter_blocks():
            block = read_block()
            if block.malformed and not self._options.skip_malformed:
                raise block.malformed[0].create_error(shard.name)
            malformed_lines.add([row.line for row in block.malformed])
            texts, first_row = block.join_texts(), line_map.row_count
            lines = (
                block.get_lines()
                if block.get_lines
                else range(first_row + 1, first_row + 1 + len(texts))
            )
            line_map.append_lines(lines)
            skipped, labels = texts.find_blank_rows(), None
            if tokens is not None and lines:
                tokens.is_untyped = (
                    table.is_untyped or shard.path_label is not None or any(shard.partition_values)
                )
                skipped, labels = self._read_labels(
                    shard, table, block, skipped, tokens, lines, first_row == 0
                )
            incomplete_lines.add([lines[index] for index in skipped])
            yield Rows(first_row, texts, labels, skipped)
        table.validate_complete()
        malformed_lines.warn(f"malformed row(s) of {shard.name}")
        missing = "text" if tokens is None else "text or no label"
        incomplete_lines.warn(f"of {line_map.row_count:,} row(s) of {shard.name} with no {missing}")
        if next(self._finished_counter) == len(self._shards):
            self._parser.validate_complete()

    def _read_labels(
        self,
        shard: _Shard,
        table: Table,
        block: Block,
        blank_rows: list[int],
        tokens: LabelTokens,
        lines: Any,
        is_first: bool,
    ) -> tuple[list[int], list[Labels]]:
        """Return the indexes of the rows with no text or no label, and every row's labels."""
        options = self._options

        def locate_row(index: int) -> str:
            return f"{'line' if block.get_lines else 'row'} {lines[index]} of {shard.name}"

        rows: list[Any] = []
        if shard.path_label is not None:
            rows = [shard.path_label] * len(lines)
        elif options.has_indicator_columns:
            keys = options.label_columns
            names = [
                str(x) for x in (table.label_names if len(table.label_names) == len(keys) else keys)
            ]
            try:
                for cells in zip(
                    *(shard.get_cells(block, x) for x in range(len(keys))), strict=True
                ):
                    rows.append(parse_indicator_row(names, cells))
            except DataError as error:
                raise DataError(f"{locate_row(len(rows))}: {error}") from None
        else:
            column = shard.get_cells(block, 0)
            rows = self._parser.parse_cells(column, tokens.is_untyped)
            if block.ends_in_label:
                self._parser.record_unterminated_cell(column[-1], locate_row(-1))
            is_unnamed = not TableRequest(options).required_names and options.header is not False
            if is_first and table.is_untyped and is_unnamed:
                self._parser.record_first_cell(column[0])
        unlabeled = compress(count(), map(operator.is_none, rows))
        skipped = sorted({*blank_rows, *unlabeled})
        for index in skipped:
            rows[index] = ()
        return skipped, tokens.encode_rows(rows, locate_row)


class _LineCounter:
    """Counts skipped rows, and keeps the line of the first."""

    def __init__(self) -> None:
        self._count = self._first_line = 0

    def add(self, lines: list[int]) -> None:
        self._first_line = self._first_line or min(lines, default=0)
        self._count += len(lines)

    def warn(self, description: str) -> None:
        if self._count:
            warn(f"skipped {self._count:,} {description}; the first is line {self._first_line}")
