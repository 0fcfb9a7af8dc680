"""Opens any input as streams. All text enters the package through `open_streams`."""

import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sized
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from .._columns import iter_columns, to_list
from .._files import (
    AnyPath,
    format_file_name,
    format_path,
    get_codec_name,
    get_file_signature,
    is_path,
    is_standard_stream,
    is_text_mode,
    open_file,
    parse_path,
    read_chunks,
    read_path_chunks,
    read_pipe_chunks,
    transcode,
    translate_os_errors,
)
from .._remote import RemotePath
from .._tables.options import TableOptions, parse_table_options
from ..errors import DataError, OptionError
from .labels import INDICATOR_MATRIX_MESSAGE, LabelTokens, is_indicator_matrix
from .line_map import LineMap
from .stream import BatchSource, BufferedSource, Rows, Stream, create_row_stream
from .validator import InputValidator

# The number of leading items that decide whether a collection holds paths or lines.
_SAMPLE_SIZE = 100
# One ASCII word that is not a URL, with a slash or the suffix of a text file.
_PATH_LIKE = re.compile(r"(?!.*://)[!-~]*(/[!-~]*|\.(txt|gz|zst|train|test))")
# Web addresses may be the texts themselves, so they need the suffix of a text file.
_FILE_URL = re.compile(r"(?!https?:)\w\w+://\S+|https?://[^\s?]+\.(txt|gz|zst|train|test)(\?\S*)?")


def open_streams(
    source: Any,
    labels: Any = None,
    table: Mapping[str, Any] | None = None,
    *,
    encoding: str | None = None,
    prefix: str = "__label__",
    known_labels: Collection[str] = (),
    error_template: str = "{} cannot be opened!",
    is_interactive: bool = False,
) -> Iterator[Stream]:
    """Yield the streams of paths, an open file, lines, texts with `labels`, or tables.

    Args:
        table: The keyword arguments for tables. If any is given, `source` is read as tables.
        known_labels: The labels of the model in use, which table cells are matched against.
        error_template: The message for a file that cannot be opened, with {} for its name.
    """
    if table and (options := parse_table_options(table)) != TableOptions():
        if labels is not None:
            raise OptionError("labels= is for a column of texts; with a table, give label_column=")
        # Imported here, so that commands without a table start sooner.
        from .table_source import open_table_streams

        yield from open_table_streams(
            source, options, known_labels, encoding, prefix, error_template
        )
    elif labels is not None:
        yield _open_batches(BatchSource("the texts", lambda: [(source, labels)], True), prefix)
    elif isinstance(source, BufferedSource):
        yield from source.open_streams()
    elif isinstance(source, BatchSource):
        yield _open_batches(source, prefix)
    elif is_path(source):
        yield from _open_paths([source], encoding, error_template, is_interactive)
    elif hasattr(source, "read"):
        file_encoding = None if is_text_mode(source) else encoding
        yield _create_file_stream(format_file_name(source), read_chunks(source), file_encoding)
    elif isinstance(source, Iterable):
        sample, items = _peek_items(source)
        if _are_paths([item.as_py() if hasattr(item, "as_py") else item for item in sample]):
            yield from _open_paths(to_list(items), encoding, error_template, is_interactive)
            return
        if encoding is not None:
            items = (item.decode(encoding) if isinstance(item, bytes) else item for item in items)
        yield _open_batches(BatchSource("the lines", lambda: [(items, None)], False), prefix)
    else:
        raise TypeError(f"expected a path, a file or lines of text, not {type(source).__name__}")


def buffer_validation_data(
    source: Any, table: Mapping[str, Any], encoding: str | None, prefix: str
) -> BufferedSource:
    """Read validation data, which may also be a pair of texts and labels, into memory."""
    is_pair = type(source) in (tuple, list) and len(source) == 2 and not is_path(source[0])
    texts, labels = source if is_pair else (source, None)
    template = "Validation file cannot be opened! {}:"
    return BufferedSource(
        open_streams(
            texts,
            labels,
            None if is_pair else table,
            encoding=encoding,
            prefix=prefix,
            error_template=template,
        )
    )


def _peek_items(source: Any) -> tuple[list[Any], Any]:
    """Return the first items of `source`, and an iterable that still has all of them."""
    if isinstance(source, Sized) and hasattr(source, "__getitem__"):
        return list(islice(source, _SAMPLE_SIZE)), source  # type: ignore[call-overload]
    iterator = iter(source)
    sample = list(islice(iterator, _SAMPLE_SIZE))
    return sample, chain(sample, iterator)


def _are_paths(sample: list[Any]) -> bool:
    """Return whether half of `sample` names files, or all of it looks like paths."""
    if any(isinstance(item, (os.PathLike, RemotePath)) for item in sample):
        return True
    names = [item for item in sample if isinstance(item, str)]
    file_count = sum(map(os.path.isfile, names))
    are_path_like = all(_PATH_LIKE.fullmatch(x) or _FILE_URL.fullmatch(x) for x in names)
    return bool(names) and (2 * file_count >= len(sample) or are_path_like)


def _create_file_stream(
    name: str, chunks: Iterator[bytes], encoding: str | None, is_interactive: bool = False
) -> Stream:
    codec = encoding and get_codec_name(encoding)
    if codec and codec != "utf-8":
        chunks = transcode(name, chunks, codec)
    validator = InputValidator(name, True, codec, is_interactive)
    return Stream(name, chunks, validator, LineMap(name), is_interactive=is_interactive)


def _open_paths(
    paths: list[Any], encoding: str | None, error_template: str, is_interactive: bool
) -> Iterator[Stream]:
    def read_file(file: Any, is_pipe: bool) -> Iterator[bytes]:
        return read_pipe_chunks(file.fileno()) if is_pipe else read_chunks(file)

    def read_path(path: AnyPath, is_pipe: bool) -> Iterator[bytes]:
        if is_pipe and isinstance(path, Path):
            with open_file(path, error_template) as file:
                yield from read_file(file, is_pipe)
        else:
            yield from read_path_chunks(path, error_template)

    # None is standard input.
    paths = [None if is_standard_stream(path) else parse_path(path) for path in paths]
    # A missing file is reported before the others are read.
    for path in filter(None, paths):
        with translate_os_errors(path, error_template):
            get_file_signature(path)
    # A writer may fill several pipes in turn, so they must be read in turn.
    are_pipes = [x is None or (isinstance(x, Path) and not x.is_file()) for x in paths]
    are_regular_files = not any(are_pipes)
    for path, is_pipe in zip(paths, are_pipes, strict=True):
        is_pipe &= is_interactive
        if path is None:
            stdin = getattr(sys.stdin, "buffer", sys.stdin)
            stdin_encoding = None if stdin is sys.stdin else encoding
            yield _create_file_stream("<stdin>", read_file(stdin, is_pipe), stdin_encoding, is_pipe)
        else:
            stream = _create_file_stream(
                format_path(path), read_path(path, is_pipe), encoding, is_pipe
            )
            yield stream._replace(allows_concurrent_read=are_regular_files)


def _open_batches(source: BatchSource, prefix: str) -> Stream:
    tokens = LabelTokens(prefix)
    rows = _iter_rows(source.iter_batches(), tokens)
    return create_row_stream(source.name, rows, tokens if source.is_labeled else None)


def _iter_rows(batches: Iterable[tuple[Any, Any]], tokens: LabelTokens) -> Iterator[Rows]:
    first_row = 0
    for texts, labels in batches:
        label_rows = None if labels is None else iter(_convert_labels(labels, texts))
        for column in iter_columns(texts):
            encoded = None
            if label_rows is not None:
                cells = list(islice(label_rows, len(column)))
                encoded = tokens.encode_rows(cells, partial(_format_row, first_row))
                if len(cells) < len(column):
                    raise DataError(f"row {first_row + len(cells)} has a text and no label")
            yield Rows(first_row, column, encoded, [])
            first_row += len(column)
        if label_rows is not None and list(islice(label_rows, 1)):
            raise DataError(f"row {first_row} has a label and no text")


def _format_row(first_row: int, index: int) -> str:
    return f"row {first_row + index}"


def _is_existing_file(text: Any) -> bool:
    """Return whether `text` is a `Path`, or names a file and is more than a bare word."""
    if isinstance(text, str):
        return bool(re.search(r"[./\\]\w", text)) and os.path.exists(text)
    return isinstance(text, os.PathLike)


def _convert_labels(labels: Any, texts: Any) -> Iterable[Any]:
    """Return one item per row of `labels`, after checking that they suit `texts`."""
    is_table = isinstance(labels, Mapping) or len(getattr(labels, "columns", ())) > 1
    if is_table or is_path(labels) or is_path(texts):
        raise DataError(
            "the texts and the labels must be two collections, like df['text'], labels=df['y']"
        )
    if isinstance(texts, (list, tuple)) and texts and all(map(_is_existing_file, texts)):
        raise DataError(
            f"the texts are file names, such as {format_path(texts[0])!r}, and labels= is for "
            "texts. To label files by their paths, pass label_from_path='filename' or 'directory'"
        )
    if not isinstance(labels, Sized):
        return chain(labels)
    if isinstance(texts, Sized) and len(texts) != len(labels):
        raise DataError(
            f"there are {len(texts)} texts and {len(labels)} labels, "
            f"so row {min(len(texts), len(labels))} has only one of the two"
        )
    is_matrix = len(getattr(labels, "shape", ())) > 1
    rows = to_list(labels.to_numpy() if is_matrix and hasattr(labels, "to_numpy") else labels)
    if is_indicator_matrix(rows):
        raise DataError(INDICATOR_MATRIX_MESSAGE)
    if is_matrix and rows and any(isinstance(x, float) and x % 1 for x in rows[0][1:]):
        raise DataError("labels is a matrix; give a dict from label to probability for each row")
    return rows
