"""Names the Hive-style directories of `partition_by`."""

import hashlib
import re
from functools import lru_cache
from typing import Any

import numpy as np

from .._tables.base import is_missing
from .._tables.discovery import NULL_PARTITION
from .conditions import Columns, format_cell
from .predictors import Array, LabelValues

# The characters that a file system, a URL or a glob gives a meaning.
_RESERVED_CHARACTERS = frozenset("\"#%'*/:<=>?[\\]^{|}")
# Windows drops a trailing dot or space, and readers skip a name that starts with a dot.
_RESERVED_AT_EDGE = re.compile(r"^\.|[. ]$")
_MAX_NAME_BYTES, _DIGEST_LENGTH = 255, 16
# One or more directories, each with its slash.
PARTITION_KEY = re.compile(r"([^/\\=]+=[^/\\]+/)+")


def _percent_encode(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in text.encode(errors="surrogatepass"))


def _escape(text: str) -> str:
    escaped = "".join(
        x if x.isprintable() and x not in _RESERVED_CHARACTERS else _percent_encode(x) for x in text
    )
    escaped = _RESERVED_AT_EDGE.sub(lambda match: _percent_encode(match[0]), escaped)
    return _percent_encode(text[0]) + text[1:] if text == NULL_PARTITION else escaped


@lru_cache(1 << 16)
def format_directory(name: str, value: str | None) -> str:
    """Return `name=value/`, as a path component that no other value has."""
    component = f"{_escape(name)}={NULL_PARTITION if value is None else _escape(value)}"
    if len(encoded := component.encode()) > _MAX_NAME_BYTES:
        start = encoded[: _MAX_NAME_BYTES - _DIGEST_LENGTH - 1].decode(errors="ignore")
        digest = hashlib.sha256(encoded).hexdigest()[:_DIGEST_LENGTH]
        # Readers reject a character whose escape sequences are incomplete.
        component = f"{re.sub(r'(%[0-9A-F]{0,2})+$', '', start)}~{digest}"
    return f"{component}/"


def _encode_column(name: str, columns: Columns) -> tuple[Array, list[str | None]]:
    """Return each row's index into the distinct values of a column, and those values."""
    if isinstance(labels := columns.new.get(name), LabelValues):
        ids, indexes = np.unique(labels.best_ids, return_inverse=True)
        return indexes, [(x >= 0 and labels.names[x]) or None for x in ids.tolist()]
    indexes_by_value: dict[str | None, int] = {}

    def get_index(cell: Any) -> int:
        if isinstance(cell, (list, dict)):
            raise ValueError(f"{repr(cell)[:60]} cannot name a partition")
        value = None if is_missing(cell) else format_cell(cell)
        return indexes_by_value.setdefault(value, len(indexes_by_value))

    return columns.map_cells(name, get_index, np.int64), list(indexes_by_value)


def assign_partitions(names: list[str], columns: Columns) -> tuple[Array, list[str], Array]:
    """Return each row's index into a list of directories, that list, and the rows with a null."""
    indexes: Any = 0
    directories, has_null = [""], np.zeros(1, bool)
    for name in names:
        value_indexes, values = _encode_column(name, columns)
        pairs, indexes = np.unique(indexes * len(values) + value_indexes, return_inverse=True)
        parents, children = np.divmod(pairs, max(len(values), 1))
        has_null = has_null[parents] | np.array([x is None for x in values], bool)[children]
        directories = [
            directories[parent] + format_directory(name, values[child])
            for parent, child in zip(parents.tolist(), children.tolist(), strict=True)
        ]
    return indexes, directories, has_null[indexes]
