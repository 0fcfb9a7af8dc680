"""Parquet. pyarrow reads the selected columns, and the core copies the file."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from .._core import ParquetCopier
from .._messages import warn
from ..errors import DataError, Error
from .base import BLOCK_BYTES, Block, Sink, Table, TableRequest
from .frames import create_frame_block, resolve_column_names
from .new_columns import NewColumn
from .parquet_fields import get_nested_column, list_nested_fields, merge_fields, nest_columns
from .parquet_metadata import (
    declare_partition_columns,
    find_partition_conflict,
    find_range_index,
    update_key_values,
)
from .source import TableFile

if TYPE_CHECKING:
    from .base import Groups

_MAX_BLOCK_ROWS = 4096


class _RenderedRows(NamedTuple):
    """The rows of one block for one output."""

    row_group: int
    # Their indexes within the row group.
    rows: NDArray[np.int64]
    # Their values of the new and the replaced columns, as a record batch.
    patch: Any


class ParquetTable(Table):
    def __init__(self, file: TableFile, request: TableRequest) -> None:
        self._name, self._request = file.name, request
        self._path, self._temporary_file = file.make_local()
        with self._translate_errors():
            self._file = pq.ParquetFile(
                self._path,
                buffer_size=BLOCK_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            self._schema = schema = self._file.schema_arrow
        self._nested_paths = list_nested_fields(schema)
        # An index counts only the top-level columns.
        has_indexes = any(isinstance(key, int) and key >= len(schema) for key in request.columns)
        names = [*schema.names, *(() if has_indexes else self._nested_paths)]
        self._names = resolve_column_names(file.name, names, request)
        new_names = request.copy.new_names if request.copy else []
        self.label_names = self._names[len(request.text_columns) :]
        is_filtered = request.copy is not None and request.copy.is_filtered
        # A range cannot describe the index of a subset of the rows, so it becomes a column.
        row_count = self._file.metadata.num_rows
        self._range_index = find_range_index(schema, row_count, new_names) if is_filtered else None
        # Encoding a categorical column's values again would lose the order of its categories.
        self._categorical_fields = [
            field for field in schema if is_filtered and pa.types.is_dictionary(field.type)
        ]
        selected = [*filter(None, self._names), *(field.name for field in self._categorical_fields)]
        self._selected_names = list(dict.fromkeys(selected))
        if request.copy is not None:
            # `from_pylist` in pyarrow 22 would change the type of a dictionary's indices.
            fields = self._categorical_fields
            no_rows = pa.record_batch([pa.nulls(0, x.type) for x in fields], pa.schema(fields))
            self._empty_patch = self._create_patch(no_rows, 0, request.copy.new_columns)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, Error):
                raise
            raise DataError(f"{self._name} is not a valid Parquet file: {error}") from None

    def iter_blocks(self) -> Iterator[Callable[[], Block]]:
        first_row = 0
        with self._translate_errors():
            for index in range(self._file.num_row_groups):
                group = self._file.metadata.row_group(index)
                row_count = BLOCK_BYTES * group.num_rows // max(group.total_byte_size, 1)
                batch_size = min(max(row_count, 1), _MAX_BLOCK_ROWS)
                group_start = first_row
                for batch in self._file.iter_batches(
                    batch_size, [index], self._selected_names, use_threads=False
                ):
                    yield partial(self._create_block, batch, index, group_start, first_row)
                    first_row += len(batch)

    def _create_block(self, batch: Any, row_group: int, group_start: int, first_row: int) -> Block:
        """`group_start` and `first_row` index the first rows of the row group and of `batch`."""

        def render(groups: Groups, new_columns: list[NewColumn]) -> dict[int, _RenderedRows]:
            order = np.argsort(groups, stable=True)[np.count_nonzero(groups < 0) :]
            patch = self._create_patch(batch, first_row, new_columns).take(order)
            numbers, starts = np.unique(groups[order], return_index=True)
            rows, bounds = order + (first_row - group_start), pairwise([*starts, len(order)])
            return {
                number: _RenderedRows(row_group, rows[start:end], patch[start:end])
                for number, (start, end) in zip(numbers.tolist(), bounds, strict=True)
            }

        columns = {
            name: get_nested_column(batch, self._nested_paths.get(name, (name,)))
            for name in self._names
            if name is not None
        }
        if self._request.copy is not None:
            columns = {name: _widen_floats(column) for name, column in columns.items()}
        text_count = len(self._request.text_columns)
        block = create_frame_block(self._name, columns, self._names, text_count)
        return block._replace(render=render)

    def _create_patch(self, batch: Any, first_row: int, new_columns: Sequence[NewColumn]) -> Any:
        """Return the replaced columns of `batch`, followed by the new ones."""
        named_arrays = [(column.name, column.to_arrow(pa)) for column in new_columns]
        fields, arrays = nest_columns(self._name, named_arrays, self._schema)
        if self._range_index is not None:
            fields.append(pa.field(self._range_index.field_name, pa.int64()))
            values = self._range_index.values[first_row : first_row + len(batch)]
            arrays.append(pa.array(np.arange(values.start, values.stop, values.step), pa.int64()))
        replaced = [batch[field.name] for field in self._categorical_fields]
        return pa.record_batch(replaced + arrays, pa.schema(self._categorical_fields + fields))

    def _select_codecs(self) -> dict[str, str]:
        """Return the codec of each column of a patch: its own in the input, or the text's."""
        metadata, patch = self._file.metadata, self._serialize_patch([], {})
        column_count = metadata.num_columns if metadata.num_row_groups else 0
        chunks = [metadata.row_group(0).column(index) for index in range(column_count)]
        aliases = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "UNKNOWN": "LZ4"}
        codecs = {x.path_in_schema: aliases.get(x.compression, x.compression) for x in chunks}
        default = codecs.get(self._names[0], "SNAPPY")
        schema = pq.read_metadata(pa.BufferReader(patch)).schema
        paths = [schema.column(index).path for index in range(len(schema))]
        return {path: codecs.get(path, default) for path in paths}

    def _serialize_patch(self, batches: list[Any], codecs: dict[str, str]) -> bytes:
        """Write `batches` as a Parquet file of one row group."""
        output = pa.BufferOutputStream()
        table = pa.Table.from_batches(batches, self._empty_patch.schema)
        # pyarrow limits a row group to 64 Mi rows, which the core then reports as an error.
        pq.write_table(table, output, max(len(table), 1), compression=codecs)
        return bytes(output.getvalue())

    def get_output_suffixes(self) -> Collection[str]:
        return (".parquet", ".pq")

    def write[Key: Hashable](
        self, blocks: Iterable[Mapping[Key, Any]], sink: Sink[Key], required: Iterable[Key] = ()
    ) -> None:
        name, path, codecs = self._name, self._path, self._select_codecs()
        copier = ParquetCopier(name, path, self._serialize_patch([], codecs), self._selected_names)
        numbers = dict[Key, int]()

        def open_output(key: Key) -> int:
            if key not in numbers:
                numbers[key] = len(numbers)
                copier.add_output(partial(sink, key))
            return numbers[key]

        for key in required:
            open_output(key)
        required_count = len(numbers)
        parts = ((open_output(key), part) for block in blocks for key, part in block.items())
        for index, group_parts in groupby(parts, lambda pair: pair[1].row_group):
            groups = np.full(self._file.metadata.row_group(index).num_rows, -1, np.int64)
            batches: dict[int, list[Any]] = {}
            for number, part in group_parts:
                groups[part.rows] = number
                batches.setdefault(number, []).append(part.patch)
            patches = {number: self._serialize_patch(x, codecs) for number, x in batches.items()}
            copier.copy_row_group(index, groups, patches)
        with self._translate_errors():
            # The outputs that are not required are the partitions, whose keys are directories.
            key_values = self._update_metadata(
                copier.get_key_values(), [*map(str, numbers)][required_count:]
            )
        for number in numbers.values():
            copier.finish(number, key_values)

    def _update_metadata(
        self, key_values: list[tuple[str, str | None]], directories: list[str]
    ) -> list[tuple[str, str | None]]:
        """Return the outputs' metadata, and warn if pandas cannot read `directories`."""
        new_fields = [*self._empty_patch.schema][len(self._categorical_fields) :]
        key_values = update_key_values(key_values, new_fields, self._range_index)
        if not (names := self._request.copy and self._request.copy.partition_names):
            return key_values
        schema = pa.schema(merge_fields(self._schema, new_fields), self._schema.metadata)
        if conflict := find_partition_conflict(schema, names, directories):
            warn(
                f"{conflict}, so pandas needs read_parquet(OUTPUT, partitioning=None) to read "
                "the partitioned output"
            )
        return declare_partition_columns(key_values, schema, names)


def _widen_floats(column: Any) -> Any:
    """Convert float32 through its decimal text, so that 0.7 does not become 0.699999988."""
    return column.cast(pa.string()).cast(pa.float64()) if column.type == pa.float32() else column
