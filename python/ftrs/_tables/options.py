"""The options that say how to read a table."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

from .._options import format_suggestion
from ..errors import OptionError, UnknownOptionError

# A column's name, or its zero-based index.
ColumnKey = str | int


class NameOrIndex(int):
    """Digits from the command line: a name if the table has such a column, or else an index."""


class LayoutArguments(TypedDict, total=False):
    """The keyword arguments of every call that reads a table."""

    text_column: ColumnKey | Sequence[ColumnKey] | None
    header: bool | None
    skip_rows: int | None
    delimiter: str | None
    quoting: bool | str | None
    sheet: str | int | None
    skip_malformed: bool


class TableArguments(LayoutArguments, total=False):
    """The keyword arguments of the calls that read a table with labels."""

    label_column: ColumnKey | Sequence[ColumnKey] | None
    label_separator: str | None
    label_from_path: str | None


class TableOptions(NamedTuple):
    """Validated `TableArguments`. None means that the value is inferred."""

    # Empty if no text column was named.
    text_columns: tuple[ColumnKey, ...] = ()
    label_columns: tuple[ColumnKey, ...] = ()
    # Whether each of `label_columns` holds the probability of the label that is its name.
    has_indicator_columns: bool = False
    header: bool | None = None
    skip_rows: int | None = None
    delimiter: str | None = None
    quoting: bool | str | None = None
    sheet: str | int | None = None
    skip_malformed: bool = False
    label_separator: str | None = None
    label_from_path: str | None = None


def _convert_keys(option: str, value: Any) -> tuple[ColumnKey, ...]:
    is_single = isinstance(value, str) or not hasattr(value, "__iter__")
    keys = [] if value is None else [value] if is_single else list(value)
    for key in keys:
        is_index = hasattr(key, "__index__") and not isinstance(key, bool) and key >= 0
        if not (is_index or isinstance(key, str)):
            raise OptionError(f"{option} takes column names or indexes from 0, not {key!r}")
    return tuple(key if isinstance(key, (str, int)) else operator.index(key) for key in keys)


def pop_table_arguments(
    keywords: dict[str, Any], argument_type: Any = TableArguments
) -> dict[str, Any]:
    """Remove the keys of `argument_type` from `keywords`, and return them."""
    return {name: keywords.pop(name) for name in keywords.keys() & argument_type.__optional_keys__}


def parse_table_options(arguments: Any, argument_type: Any = TableArguments) -> TableOptions:
    """Validate keyword arguments, whose names must be those of `argument_type`."""
    for name in arguments.keys() - argument_type.__optional_keys__:
        hint = format_suggestion(name, argument_type.__optional_keys__)
        raise UnknownOptionError(f"unexpected keyword argument {name!r}{hint}")
    values = {name: value for name, value in arguments.items() if value is not None}
    label_column = values.pop("label_column", None)
    options = TableOptions(
        _convert_keys("text_column", values.pop("text_column", None)),
        _convert_keys("label_column", label_column),
        hasattr(label_column, "__iter__") and not isinstance(label_column, str),
        **values,
    )
    if options.delimiter == "\\t":
        options = options._replace(delimiter="\t")
    delimiter, skip_rows = options.delimiter, options.skip_rows
    is_delimiter = isinstance(delimiter, str) and len(delimiter.encode()) == 1
    checks = {
        "header": (isinstance(options.header, bool), "True or False"),
        "quoting": (options.quoting in (True, False, "backslash"), "True, False or 'backslash'"),
        "skip_rows": (isinstance(skip_rows, int) and 0 <= skip_rows < 2**32, "a number of rows"),
        "delimiter": (is_delimiter and delimiter not in ('"', "\r", "\n"), "one ASCII character"),
        "sheet": (isinstance(options.sheet, (str, int)), "a sheet's name or index"),
        "label_separator": (isinstance(options.label_separator, str), "a string"),
        "label_from_path": (
            options.label_from_path in ("directory", "filename"),
            "'directory' or 'filename'",
        ),
    }
    for name, (is_valid, expected) in checks.items():
        if name in values and not is_valid:
            raise OptionError(f"{name} must be {expected}, not {values[name]!r}")
    if options.label_columns and options.label_from_path:
        raise OptionError("label_column and label_from_path cannot both be given")
    return options
