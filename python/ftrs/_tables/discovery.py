"""Finds the input files in a directory, and reads labels from their paths."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from .._files import CODECS, AnyPath, format_path, translate_os_errors
from .._messages import format_items
from .._remote import RemotePath
from ..errors import DataError

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".pq", ".xlsx", ".xlsm")
# A table that is compressed with one of these gets an error, so that it is not overlooked.
UNSUPPORTED_CODECS = (".bz2", ".xz", ".zip", ".7z", ".lz4", ".br", ".snappy", ".deflate")
_NOTES = re.compile(r"(readme|license|licence|notice)\b", re.IGNORECASE)
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Listing(NamedTuple):
    # The paths have the type of their directory.
    files: list[Any]
    skipped: list[Any]


def split_suffix(path: AnyPath) -> tuple[str, str]:
    """Return a file's stem and its lower-case format suffix, ignoring any compression suffix."""
    inner = Path(path.stem) if path.suffix.lower() in (*CODECS, *UNSUPPORTED_CODECS) else path
    return (inner.stem, inner.suffix.lower()) if inner.suffix[1:2].isalpha() else (inner.name, "")


def is_text_file(path: AnyPath) -> bool:
    return split_suffix(path)[1] in ("", ".txt")


def list_directory(directory: AnyPath, include_text: bool = False) -> Listing:
    """List the tables at any depth, each once however many links lead to it.

    Hidden files, Excel's lock files and markers such as `_SUCCESS` are not listed as skipped.
    """
    paths, skipped = (
        _walk_local(directory) if isinstance(directory, Path) else _walk_remote(directory)
    )
    files, visited = [], set[AnyPath]()
    for path in (path for path in paths if not path.name.startswith((".", "~$"))):
        is_text = include_text and is_text_file(path) and not _NOTES.match(path.name)
        is_input = is_text or split_suffix(path)[1] in TABLE_SUFFIXES
        if is_input and path.name[0] != "_" and (resolved := path.resolve()) not in visited:
            visited.add(resolved)
            files.append(path)
        elif path.name[0] != "_" or path.suffix:
            skipped.append(path)
    if not files:
        found = f"; it has {format_items(map(format_path, sorted(skipped)))}" if skipped else ""
        raise DataError(
            f"{format_path(directory)} has no CSV, TSV, JSON, Parquet or xlsx file{found}"
        )
    return Listing(sorted(files), sorted(skipped))


def _is_metadata_directory(name: str) -> bool:
    """Return whether `name` is like `_delta_log`, whose files are not part of the table."""
    return name.startswith("_") and "=" not in name


def _walk_local(directory: Path) -> Listing:
    """Return all files, with links last, and the directories that were skipped."""
    paths, skipped, visited = [], [], set[Path]()
    # Linked directories are visited last, so that a file is listed under its real path.
    roots = [directory]
    for root in roots:
        for parent, subdirectories, names in os.walk(root, onerror=_raise_file_error):
            children = [Path(parent, name) for name in sorted(subdirectories) if name[0] != "."]
            subdirectories.clear()
            if (resolved := Path(parent).resolve()) in visited:
                skipped.append(Path(parent))
                continue
            visited.add(resolved)
            for child in children:
                if _is_metadata_directory(child.name):
                    skipped.append(child)
                elif child.is_symlink():
                    roots.append(child)
                else:
                    subdirectories.append(child.name)
            paths += [Path(parent, name) for name in names]
    return Listing(sorted(paths, key=lambda path: (path.is_symlink(), path)), skipped)


def _walk_remote(directory: RemotePath) -> Listing:
    """Return all files, and the directories that were skipped."""
    paths, skipped = [], set[RemotePath]()
    for path in directory.list_files():
        for parent in reversed(path.relative_to(directory).parents[:-1]):
            if _is_metadata_directory(parent.name):
                skipped.add(directory / parent)
                break
            if parent.name[0] == ".":
                break
        else:
            paths.append(path)
    return Listing(paths, list(skipped))


def _raise_file_error(error: OSError) -> None:
    with translate_os_errors(error.filename):
        raise error


def get_partition_values(path: AnyPath) -> dict[str, str | None]:
    """Return the values of a path's Hive-style `key=value` directories."""
    parts = (part.partition("=") for part in path.absolute().parent.parts)
    return {
        unquote(key): None if value == NULL_PARTITION else unquote(value)
        for key, separator, value in parts
        if separator
    }


def get_path_label(path: AnyPath, label_from_path: str) -> str:
    """Return a file's stem, or the name of its directory."""
    if label_from_path == "filename":
        return split_suffix(path)[0]
    return (Path(os.path.abspath(path)) if isinstance(path, Path) else path).parts[-2].strip("/")
