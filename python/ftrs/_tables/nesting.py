"""Dotted names of nested fields. A field that has exactly that name takes precedence."""

from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import Any

from ..errors import OptionError

# Without a limit, the paths of a deeply nested row would take quadratic memory.
_MAX_LISTED_DEPTH = 32


def split_name(name: str) -> list[str]:
    """Return the path at which a new field is created."""
    return parts if all(parts := name.split(".")) else [name]


def validate_new_names(names: list[str]) -> None:
    for outer, inner in permutations(names, 2):
        if split_name(inner)[:-1][: len(path := split_name(outer))] == path:
            raise OptionError(f"{inner!r} would be inside the new column {outer!r}; rename one")


def iter_fields(row: Mapping[str, Any]) -> Iterator[tuple[str, tuple[str, ...], Any]]:
    """Yield the dotted name, path and value of each field at any depth, the least nested first."""
    parents: list[tuple[tuple[str, ...], Mapping[str, Any]]] = [((), row)]
    for parent_path, parent in parents:
        for key, value in parent.items():
            path = (*parent_path, key)
            yield ".".join(path), path, value
            if isinstance(value, dict) and len(path) < _MAX_LISTED_DEPTH:
                parents.append((path, value))
