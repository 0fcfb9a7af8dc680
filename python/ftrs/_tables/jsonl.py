"""JSON Lines and JSON arrays, which the core parses."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from threading import Lock
from typing import TYPE_CHECKING, Any

from .. import _core
from .._messages import warn
from ..errors import DataError, OptionError
from .base import (
    BLOCK_BYTES,
    Block,
    MalformedRow,
    Sink,
    Table,
    TableRequest,
    create_duplicate_column_error,
)
from .nesting import iter_fields
from .new_columns import NewColumn
from .options import NameOrIndex

if TYPE_CHECKING:
    from .base import Groups

_MAX_ARRAY_BYTES = 256 << 20
# A key that is missing may still occur later, so until the end it gets a warning and not an error.
# The warning follows this many blocks, so that a short file gets only the error.
_WARNING_BLOCK_COUNT = 2
# The start of an object that continues on the next line.
_INDENTED_OBJECT = re.compile(rb'\s*\{(\s*"[^"\r\n]*"\s*:\s*[\[{])?[ \t]*[\r\n]')


class JsonLinesTable(Table):
    def __init__(self, name: str, chunks: Iterator[bytes], request: TableRequest) -> None:
        self._name, self._chunks, self._request = name, chunks, request
        self._keys = [str(key) for key in request.columns]
        self._text_count = len(request.text_columns)
        # Each key alone, and then all the text keys together.
        self._key_groups = [[x] for x in range(len(self._keys))] + [[*range(self._text_count)]]
        self._row_count, self._missing_counts = 0, [0] * len(self._key_groups)
        self._first_incomplete_rows: dict[int, bytes] = {}
        self._block_count, self._lock = 0, Lock()

    def iter_blocks(self) -> Iterator[Callable[[], Block]]:
        blocks = _core.LineBlocks(self._name, self._chunks, BLOCK_BYTES)
        return (partial(self._create_block, lines) for lines in blocks)

    def _create_block(self, lines: _core.Lines) -> Block:
        copy, text_count = self._request.copy, self._text_count
        selection = {
            "text_keys": self._keys[:text_count],
            "label_keys": self._keys[text_count:],
            "new_keys": copy.new_names if copy else [],
        }
        rows = _core.JsonRows(lines, selection)
        if (duplicate := rows.get_duplicate_key()) is not None:
            raise create_duplicate_column_error(
                f"line {duplicate[0]} of {self._name}", duplicate[1]
            )
        texts = [rows.get_texts(index) for index in range(text_count)]
        with self._lock:
            self._row_count += len(texts[0])
            for index, group in enumerate(self._key_groups):
                count, first_row = rows.find_rows_without(group)
                self._missing_counts[index] += count
                if first_row is not None:
                    self._first_incomplete_rows.setdefault(index, first_row)
            self._block_count += 1
            if self._block_count == _WARNING_BLOCK_COUNT:
                for message in islice(self._describe_missing_keys(), 1):
                    warn(f"so far, {message}")
        return Block(
            texts,
            lambda index: self._decode(rows.get_values(text_count + index)),
            partial(self._render, rows),
            [MalformedRow(*row) for row in rows.get_malformed()],
            rows.get_lines,
        )

    def _decode(self, data: bytes) -> Any:
        try:
            return json.loads(data.decode(errors="surrogateescape"))
        except RecursionError:
            raise DataError(f"{self._name} has a value that is nested too deeply") from None
        except ValueError as error:
            raise DataError(f"{self._name} has a value that cannot be read: {error}") from None

    def validate_complete(self) -> None:
        for message in self._describe_missing_keys():
            raise OptionError(message)

    def _describe_missing_keys(self) -> Iterator[str]:
        """Yield a message for a key that no row has so far, and text keys that most rows lack."""
        for index, row in self._first_incomplete_rows.items():
            key, count = self._keys[self._key_groups[index][0]], self._missing_counts[index]
            is_text_group = index == len(self._keys)
            is_missing = 2 * count > self._row_count if is_text_group else count == self._row_count
            if is_missing and not self._request.is_optional(key):
                name = self._name
                if count < self._row_count:
                    name += f", in {count:,} of {self._row_count:,} rows,"
                fields = [x for x, _, _ in iter_fields(self._decode(row))]
                yield self._request.describe_missing_column(name, key, fields)

    def _render(
        self, rows: _core.JsonRows, groups: Groups, new_columns: list[NewColumn]
    ) -> dict[int, bytes]:
        return dict(rows.render(groups, [column.encode_json() for column in new_columns]))

    def get_output_suffixes(self) -> Collection[str]:
        return (".jsonl", ".ndjson", ".json", ".txt")


class TextLinesTable(JsonLinesTable):
    """Plain text with one row per line, which is read and copied as JSON Lines."""

    def _create_block(self, lines: _core.Lines) -> Block:
        return super()._create_block(lines.convert_to_json(self._name))


class JsonArrayTable(JsonLinesTable):
    """An array of objects, which is held in memory."""

    def __init__(self, name: str, chunks: Iterator[bytes], request: TableRequest) -> None:
        array = bytearray()
        for chunk in chunks:
            array += chunk
            if len(array) > _MAX_ARRAY_BYTES:
                raise DataError(
                    f"{name} is a JSON array over the limit of {_MAX_ARRAY_BYTES >> 20} MB; "
                    "save it as JSON Lines, with one object per line"
                )
        super().__init__(name, iter([_core.convert_json_array(name, bytes(array))]), request)

    def get_output_suffixes(self) -> Collection[str]:
        return (".json", ".txt")

    def write[Key: Hashable](
        self, blocks: Iterable[Mapping[Key, Any]], sink: Sink[Key], required: Iterable[Key] = ()
    ) -> None:
        outputs: dict[Key, list[bytes]] = {key: [] for key in required}
        for block in blocks:
            for key, rows in block.items():
                outputs.setdefault(key, []).append(rows)
        for key, parts in outputs.items():
            sink(
                key, b"[\n" + b"".join(parts).removesuffix(b"\n").replace(b"\n", b",\n") + b"\n]\n"
            )


def validate_json_request(name: str, head: bytes, request: TableRequest) -> None:
    """Raise if the file that starts with `head` is one JSON document, or `request` has indexes."""
    for key in request.columns:
        if isinstance(key, int) and not isinstance(key, NameOrIndex) and head.strip():
            raise OptionError(f"{name} is JSON, so its columns need names, not the index {key}")
    is_document = bool(_INDENTED_OBJECT.match(head))
    if not is_document and head.lstrip().startswith(b"{") and b"\n" not in head.strip():
        with suppress(ValueError, RecursionError):
            fields = {name: value for name, _, value in iter_fields(json.loads(head))}
            keys = [str(key) for key in request.text_columns if str(key) in fields] or fields
            is_document = any(isinstance(fields[key], (dict, list)) for key in keys)
    if is_document:
        raise DataError(
            f"{name} is one JSON document, not a table with a text in each row; save its rows as "
            "JSON Lines, with one object per line, or as a JSON array of objects"
        )
