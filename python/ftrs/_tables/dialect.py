"""Infers the delimiter, the quoting and the first row of a CSV or TSV file."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

from .._core import DelimitedReader
from .._messages import warn
from ..errors import DataError
from .base import MalformedRow, TableRequest
from .discovery import split_suffix
from .header import (
    MAX_HEADER_ROW,
    Row,
    find_first_row,
    find_named_header,
    format_header_hint,
    get_modal_cell_count,
    guess_header,
)
from .source import TableFile

DELIMITERS = ",;\t|"
# Excel's declaration of the delimiter, on the first line.
_SEPARATOR_DECLARATION = re.compile(rb'"?sep=([ -~\t])"?[\r\n]')


class _DialectFit(NamedTuple):
    irregular_count: int
    record_count: int
    has_escaped_quote: bool


class Dialect(NamedTuple):
    """One way of reading a file."""

    delimiter: str
    quoting: bool | str
    # The header, or the first data row if there is no header.
    first_row: Row
    column_count: int

    def open_reader(self, name: str, chunks: Iterable[bytes]) -> DelimitedReader:
        """Return a reader that is positioned at `first_row`."""
        settings = {
            "delimiter": ord(self.delimiter),
            "quoting": bool(self.quoting),
            "backslash_escapes": self.quoting == "backslash",
        }
        return DelimitedReader(name, iter(chunks), settings, self.first_row.line)

    def read_top_records(self, name: str, head: bytes) -> list[tuple[int, list[str], bytes, Any]]:
        """Return the line, cells, source and syntax error of the records that may be the header."""
        return list(islice(iter(self.open_reader(name, [head]).read_record, None), MAX_HEADER_ROW))

    def measure_fit(self, name: str, chunks: Iterable[bytes]) -> _DialectFit:
        return _DialectFit(**self.open_reader(name, chunks).measure_fit(self.column_count))


def infer_dialect(file: TableFile, head: bytes, request: TableRequest) -> Dialect:
    """Return the dialect that fits the whole file best.

    `head`, the start of the text, only rules candidates out. If several remain, each is measured
    on the whole file.
    """
    options, first_line = request.options, (request.options.skip_rows or 0) + 1
    delimiters = options.delimiter or DELIMITERS
    if declaration := _SEPARATOR_DECLARATION.match(head):
        delimiters, first_line = options.delimiter or declaration[1].decode(), max(first_line, 2)
    # A single column shows no delimiter, so then the file's name selects one.
    is_tsv = split_suffix(file.path)[1] == ".tsv" and "\t" in delimiters
    default = "\t" if is_tsv else delimiters[0]
    samples, candidates, first_row_error = list[list[Row]](), list[Dialect](), None
    for delimiter in sorted(delimiters, key=lambda delimiter: delimiter != default):
        # Many TSV files have no quoting, whereas CSV cannot do without.
        allowed: list[bool | str] = [True]
        allowed += ["backslash"] if b'\\"' in head else []
        allowed += [False] if delimiter == "\t" else []
        for quoting in allowed if options.quoting is None else (options.quoting,):
            dialect = Dialect(delimiter, quoting, Row(first_line, []), 0)
            records = dialect.read_top_records(file.name, head)
            if records and not samples and (reason := records[0][3]):
                first_row_error = MalformedRow(first_line, reason, records[0][2])
            samples.append([Row(line, cells) for line, cells, _, _ in records])
            candidates += _locate_table(dialect, samples[-1], request)
    if not candidates:
        rows = max(samples, key=_rank_sample)
        names = [cell.strip() for cell in guess_header(rows).cells]
        if first_row_error is not None and len(names) < 2:
            raise first_row_error.create_error(file.name, is_skippable=False)
        hint = format_header_hint(rows, request)
        if not hint and request.may_be_lines(file.path):
            hint = ". To read each line as a text, pass header=False (--no-header)"
        request.find_columns(file.name, names, hint)
        raise DataError(f"the header of {file.name} is ambiguous; pass delimiter= (--delimiter)")
    max_index = max((key for key in request.columns if isinstance(key, int)), default=0)
    candidates = [x for x in candidates if x.column_count > max_index] or candidates
    if is_tsv:
        candidates = [x for x in candidates if x.delimiter == default] or candidates
    single_column = [x for x in candidates if x.delimiter == candidates[0].delimiter]
    candidates = [x for x in candidates if x.column_count > 1] or single_column
    if len(candidates) > 1 and file.is_single_pass:
        # To measure the whole stream would take a copy, which a decisive head makes unnecessary.
        counts = [x.measure_fit(file.name, [head]).irregular_count for x in candidates]
        # The head may end inside a quoted cell, which counts as one irregular record.
        candidates = [
            x for x, count in zip(candidates, counts, strict=True) if count <= min(counts) + 1
        ]
    return candidates[0] if len(candidates) == 1 else _select_dialect(file, candidates)


def has_table_layout(name: str, head: bytes, request: TableRequest) -> bool:
    """Return whether a text starts with the requested header, or with rows of one cell count."""
    for delimiter in DELIMITERS:
        records = Dialect(delimiter, True, Row(1, []), 0).read_top_records(name, head)
        rows = [Row(line, cells) for line, cells, _, _ in records]
        header = find_named_header(rows, request)
        cell_count, frequency = get_modal_cell_count(rows)
        if header is not None and (
            header == find_first_row(rows) or len(header.cells) == cell_count > 1
        ):
            return True
        if cell_count > 1 and frequency == 1 and len(rows) > 1:
            return True
    return False


def _locate_table(dialect: Dialect, rows: list[Row], request: TableRequest) -> list[Dialect]:
    """Return `dialect` with its first row and column count, or nothing if it finds no header."""
    if request.has_header and request.required_names:
        header = find_named_header(rows, request)
        return (
            [dialect._replace(first_row=header, column_count=len(header.cells))] if header else []
        )
    first_row = find_first_row(rows)
    if not request.has_header:
        # A malformed first row is still a row, which must be reported.
        first_row = first_row._replace(line=dialect.first_row.line)
    column_count = len(first_row.cells) if request.has_header else get_modal_cell_count(rows)[0]
    return [dialect._replace(first_row=first_row, column_count=column_count)]


def _rank_sample(rows: list[Row]) -> tuple[bool, float, int]:
    cell_count, frequency = get_modal_cell_count(rows)
    return cell_count > 1, frequency, cell_count


def _select_dialect(file: TableFile, candidates: list[Dialect]) -> Dialect:
    fits = [x.measure_fit(file.name, file.read_text()[0]) for x in candidates]
    min_count = min(fit.irregular_count for fit in fits)
    tied = [
        pair for pair in zip(candidates, fits, strict=True) if pair[1].irregular_count == min_count
    ]
    (best, best_fit), (other, other_fit) = tied[0], tied[-1]
    if best.delimiter != other.delimiter:
        readings = (
            f"with {x.delimiter!r}, line {x.first_row.line} is "
            + str([cell[:40] for cell in x.first_row.cells[:5]])
            for x in (best, other)
        )
        raise DataError(
            f"the delimiter of {file.name} is ambiguous: {'; '.join(readings)}. "
            "Pass delimiter= (--delimiter)"
        )
    # With quoting, two stray quotes would merge the rows between them into one cell.
    if (
        not other.quoting
        and other_fit.record_count > best_fit.record_count
        and not best_fit.has_escaped_quote
    ):
        warn(
            f"read the quotes in {file.name} as text, which gives {other_fit.record_count:,} rows; "
            f"quoting=True (--quoting) gives {best_fit.record_count:,}"
        )
        return other
    return best
