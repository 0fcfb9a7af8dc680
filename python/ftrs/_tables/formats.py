"""Opens a table file, whose format is recognized by its content."""

import re
from collections.abc import Iterator
from itertools import chain

from ..errors import DataError
from .base import Table, TableRequest, import_extra
from .delimited import DelimitedTable
from .dialect import has_table_layout
from .discovery import UNSUPPORTED_CODECS, is_text_file, split_suffix
from .header import MAX_HEADER_ROW
from .jsonl import JsonArrayTable, JsonLinesTable, TextLinesTable, validate_json_request
from .nesting import validate_new_names
from .source import TableFile
from .text import TextTable

# The start of a text file in which the header is searched for.
_MIN_HEAD_BYTES, _MAX_HEAD_BYTES, _HEAD_LINES = 256 << 10, 16 << 20, 200
_JSON_OBJECT = re.compile(rb'\s*\{\s*("(?:[^"\\\n]|\\.)*+"\s*:|\}\s*(?:\n|$))')
_JSON_ARRAY = re.compile(rb"\s*\[\s*(\{|\]\s*$)")


def open_table(file: TableFile, request: TableRequest) -> Table:
    validate_new_names(request.copy.new_names if request.copy else [])
    table = _create_table(file, request)
    file.start_last_pass()
    return table


def _create_table(file: TableFile, request: TableRequest) -> Table:
    path, options, raw = file.path, request.options, file.read_raw()
    suffix, signature = split_suffix(path)[1], next(raw, b"")
    if signature.startswith(b"PAR1"):
        import_extra("pyarrow", file.name)
        from .parquet import ParquetTable

        return ParquetTable(file, request)
    if signature.startswith(b"PK\x03\x04"):
        import_extra("openpyxl", file.name)
        from .workbook import WorkbookTable

        return WorkbookTable(file, request)
    if not signature and suffix in (".parquet", ".pq", ".xlsx", ".xlsm"):
        raise DataError(f"{file.name} has no bytes, so it was not written completely")
    if path.suffix.lower() in UNSUPPORTED_CODECS:
        raise DataError(
            f"{file.name} is compressed as {path.suffix}; only gzip and zstd are supported"
        )
    chunks, needs_bom = file.read_text(chain([signature], raw))
    head, chunks = _peek_lines(chunks)
    is_object, is_array = bool(_JSON_OBJECT.match(head)), _JSON_ARRAY.match(head)
    has_no_columns = options.label_from_path and not options.text_columns
    if has_no_columns and is_text_file(path) and not (is_object and not suffix):
        if not (is_document := options.label_from_path == "directory"):
            _reject_carriage_returns(file.name, head)
        return TextTable(file.name, chunks, is_document)
    if request.may_be_lines(path) and not (is_object or is_array):
        # JSON Lines may start with a malformed row.
        top_lines = [line for line in head.split(b"\n", MAX_HEADER_ROW)[:-1] if line.strip()]
        is_object = 2 * sum(bool(_JSON_OBJECT.match(x)) for x in top_lines) > len(top_lines)
        if not is_object and (
            options.header is False or not has_table_layout(file.name, head, request)
        ):
            _reject_carriage_returns(file.name, head)
            return TextLinesTable(file.name, chunks, request)
    # The first cell of a CSV file without a header may hold JSON.
    is_delimited = options.delimiter or (suffix in (".csv", ".tsv") and not request.has_header)
    is_json_name = suffix in (".jsonl", ".ndjson", ".json")
    is_array_table = is_array and (is_json_name or not is_delimited)
    if is_array_table or is_json_name or not head.strip() or (is_object and not is_delimited):
        validate_json_request(file.name, head, request)
        return (JsonArrayTable if is_array_table else JsonLinesTable)(file.name, chunks, request)
    return DelimitedTable(file, head, chunks, needs_bom, request)


def _reject_carriage_returns(name: str, head: bytes) -> None:
    """Such a file would be read as one line."""
    if b"\r" in head.strip() and b"\n" not in head.strip():
        raise DataError(f"the lines of {name} end with a carriage return alone, not a newline")


def _peek_lines(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Return the first lines of `chunks`, and an iterator that still starts at the beginning."""
    parts, byte_count, line_count = [], 0, 0
    for chunk in chunks:
        parts.append(chunk)
        byte_count, line_count = byte_count + len(chunk), line_count + chunk.count(b"\n")
        if byte_count >= (_MIN_HEAD_BYTES if line_count >= _HEAD_LINES else _MAX_HEAD_BYTES):
            head = b"".join(parts)
            end = max(head.rfind(b"\n"), head.rfind(b"\r")) + 1
            return head[:end] or head.decode(errors="ignore").encode(), chain(parts, chunks)
    return b"".join(parts), iter(parts)
