"""The interface that every table format implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from .._columns import is_null
from .._core import Column
from .._files import AnyPath
from .._messages import format_items
from .._options import format_suggestion
from ..errors import DataError, OptionError
from .discovery import is_text_file
from .new_columns import NewColumn
from .options import ColumnKey, NameOrIndex, TableOptions

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    # For each row, the number of the output that gets it, or -1 if none does.
    Groups = NDArray[np.int64]

# Appends uncompressed bytes to the output with a key.
type Sink[Key] = Callable[[Key, bytes], object]
# Small enough to stay in a core's cache.
BLOCK_BYTES = 1 << 20


class CopyRequest(NamedTuple):
    """Describes the copy of a table that is going to be written."""

    path: AnyPath
    # The new columns, with no rows.
    new_columns: Sequence[NewColumn]
    # Whether an output may get only some of the rows.
    is_filtered: bool
    # The columns whose values also name the outputs' `key=value` directories.
    partition_names: Sequence[str] = ()

    @property
    def new_names(self) -> list[str]:
        return [column.name for column in self.new_columns]


class TableRequest(NamedTuple):
    """What to read from a table."""

    options: TableOptions
    copy: CopyRequest | None = None
    # The columns that the file may lack, because its path has their values.
    partition_keys: Collection[str] = ()

    @property
    def text_columns(self) -> tuple[ColumnKey, ...]:
        return self.options.text_columns or ("text",)

    @property
    def columns(self) -> tuple[ColumnKey, ...]:
        """The text columns, then the label columns."""
        return self.text_columns + self.options.label_columns

    @property
    def required_names(self) -> list[str]:
        return [x for x in self.columns if isinstance(x, str) and not self.is_optional(x)]

    @property
    def has_header(self) -> bool:
        header = self.options.header
        return bool(self.required_names) if header is None else header

    def may_be_lines(self, path: AnyPath) -> bool:
        """Return whether the options and the file's name allow a copy of plain text lines."""
        options = self.options
        has_layout = options.delimiter or options.header or options.skip_rows is not None
        is_table = options.text_columns or has_layout
        return self.copy is not None and not is_table and is_text_file(path)

    def is_optional(self, key: ColumnKey) -> bool:
        return key in self.partition_keys and key not in self.text_columns

    def find_columns(self, table_name: str, names: Sequence[Any], hint: str = "") -> list[int]:
        """Return the index among `names` of each of `columns`; `len(names)` if it is missing."""
        indexes = []
        for key in self.columns:
            name = str(key) if isinstance(key, NameOrIndex) and str(key) in names else key
            if names.count(name) > 1:
                raise create_ambiguous_column_error(table_name, name)
            if name in names:
                indexes.append(names.index(name))
            elif isinstance(key, int) and key < len(names):
                indexes.append(int(key))
            elif self.is_optional(key):
                indexes.append(len(names))
            else:
                raise OptionError(self.describe_missing_column(table_name, key, names, hint))
        for name in self.copy.new_names if self.copy else ():
            if name in names:
                raise create_duplicate_column_error(table_name, name)
        return indexes

    def describe_missing_column(
        self, table_name: str, key: ColumnKey, names: Sequence[Any], hint: str = ""
    ) -> str:
        listing = format_items((repr(x[:60] if isinstance(x, str) else x) for x in names), 30)
        # A condition may also have meant one of the new columns.
        new_names = self.copy.new_names if self.copy and key not in self.text_columns else []
        hint = hint or format_suggestion(str(key), [*map(str, names), *new_names])
        if not hint and key in self.text_columns and not self.options.text_columns:
            hint = "; text_column= (--text-column) selects another"
        return f"{table_name} has no column {key!r}; its columns are {listing}{hint}"


class MalformedRow(NamedTuple):
    """A part of a file that is not a valid row."""

    line: int
    reason: str
    text: bytes

    def create_error(self, table_name: str, is_skippable: bool = True) -> DataError:
        excerpt = self.text[:120].decode(errors="replace").strip()
        advice = "; skip_malformed=True (--skip-malformed) skips such rows" if is_skippable else ""
        return DataError(
            f"line {self.line} of {table_name} is malformed: {self.reason}: {excerpt!r}{advice}"
        )


class Block(NamedTuple):
    """Consecutive rows."""

    # One column for each of `TableRequest.text_columns`.
    texts: list[Column]
    # Returns the cells of the label column with this index among `TableOptions.label_columns`.
    get_labels: Callable[[int], list[Any]]
    # Converts each group's rows and new columns to the form that the table's `write` takes.
    render: Callable[[Groups, list[NewColumn]], dict[int, Any]] = lambda *_: {}
    malformed: Sequence[MalformedRow] = ()
    # Returns each row's line in its file. None if the format has no lines.
    get_lines: Callable[[], Sequence[int]] | None = None
    # Whether the file ends in the last row's label, with no line terminator after it.
    ends_in_label: bool = False

    def join_texts(self) -> Column:
        return self.texts[0] if len(self.texts) == 1 else Column.join(self.texts)


class Table(ABC):
    """One open table."""

    # Whether numbers are read as strings.
    is_untyped = False
    # The names of the label columns, where they differ from the keys in the request.
    label_names: Sequence[Any] = ()

    @abstractmethod
    def iter_blocks(self) -> Iterator[Callable[[], Block]]:
        """Yield, for each block, a function that finishes reading it on any thread."""

    def validate_complete(self) -> None:  # noqa: B027
        """Raise any error that shows only after every block has been read."""

    def get_output_suffixes(self) -> Collection[str]:
        """Return the file name suffixes that describe a copy of this table."""
        return ()

    def write[Key: Hashable](
        self, blocks: Iterable[Mapping[Key, Any]], sink: Sink[Key], required: Iterable[Key] = ()
    ) -> None:
        """Write copies of this table from the results of `Block.render`, which may have new keys.

        Each key gets one complete file. Those in `required` get one even if they have no rows.
        """
        header, started = self.get_header(), set(required)
        for key in started:
            sink(key, header)
        for block in blocks:
            for key, rows in block.items():
                sink(key, rows if key in started else header + rows)
                started.add(key)

    def get_header(self) -> bytes:
        """Return what precedes the rows in a copy."""
        return b""


def fill_empty_cells(cells: list[Any], partition_value: str | None) -> list[Any]:
    """Give the value of a `key=value` directory, if there is one, to the rows that have none."""
    if partition_value is None:
        return cells
    return [partition_value if is_missing(cell) else cell for cell in cells]


def is_missing(cell: Any) -> bool:
    return is_null(cell) or cell == ""


def create_ambiguous_column_error(table_name: str, name: Any) -> DataError:
    return DataError(f"{table_name} has two columns named {name!r}; rename one")


def create_duplicate_column_error(table_name: str, name: str) -> OptionError:
    return OptionError(f"{table_name} has a column {name!r} already; give the new one another name")


def import_extra(module: str, table_name: str) -> Any:
    """Import a module of the `tables` extra."""
    try:
        return import_module(module)
    except ImportError:
        message = f"reading {table_name} needs {module}: pip install 'ftrs[tables]'"
        raise DataError(message) from None
