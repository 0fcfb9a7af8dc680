"""CSV and TSV, which the core parses."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import TYPE_CHECKING

from .._core import DelimitedRows
from .._messages import warn
from ..errors import DataError
from .base import BLOCK_BYTES, Block, MalformedRow, Table, TableRequest
from .dialect import DELIMITERS, infer_dialect
from .header import FORMULA_PREFIX, resolve_columns
from .new_columns import NewColumn
from .source import TableFile

if TYPE_CHECKING:
    from .base import Groups


class DelimitedTable(Table):
    is_untyped = True

    def __init__(
        self,
        file: TableFile,
        head: bytes,
        chunks: Iterator[bytes],
        needs_bom: bool,
        request: TableRequest,
    ) -> None:
        """With `needs_bom`, a copy starts with the BOM by which Excel recognizes UTF-8."""
        self._name, self._request, self._needs_bom = file.name, request, needs_bom
        self._dialect = dialect = infer_dialect(file, head, request)
        self._reader = dialect.open_reader(file.name, chunks)
        reader = self._reader if request.has_header else dialect.open_reader(file.name, [head])
        _, _, self._first_source, _ = reader.read_record() or (0, [], b"", None)
        self._terminator = b"\r\n" if self._first_source.endswith(b"\r\n") else b"\n"
        self._indexes, self.label_names = resolve_columns(
            file.name, dialect.first_row, dialect.column_count, request
        )
        if request.copy is not None and request.options.skip_rows is None:
            self._warn_about_title(head)

    def _warn_about_title(self, head: bytes) -> None:
        """A copy starts at its header, so that other readers need no option to skip a title."""
        line_count = self._dialect.first_row.line - 1
        lines = head.splitlines()[:line_count] if line_count else []
        texts = (x.decode(errors="replace").strip(f"{self._dialect.delimiter} \t") for x in lines)
        if title := next(filter(None, texts), None):
            warn(
                f"the copy of {self._name} omits the {line_count} line(s) above the table, "
                f"starting with {title[:60]!r}; skip_rows={line_count} (--skip-rows) omits them "
                "without this warning"
            )

    def iter_blocks(self) -> Iterator[Callable[[], Block]]:
        layout = {
            "column_count": self._dialect.column_count,
            "selected_columns": self._indexes,
            "header": self._dialect.first_row.cells if self._request.has_header else [],
            "is_copied": self._request.copy is not None,
        }
        while (rows := self._reader.read_block(layout, BLOCK_BYTES)) is not None:
            yield partial(self._create_block, rows)

    def _create_block(self, rows: DelimitedRows) -> Block:
        text_count = len(self._request.text_columns)
        is_label_last = self._indexes[text_count:] == [self._dialect.column_count - 1]
        return Block(
            [rows.get_texts(index) for index in range(text_count)],
            lambda index: rows.get_cells(text_count + index),
            partial(self._render, rows),
            [MalformedRow(*row) for row in rows.get_malformed()],
            rows.get_lines,
            is_label_last and rows.is_unterminated(),
        )

    def _render(
        self, rows: DelimitedRows, groups: Groups, new_columns: list[NewColumn]
    ) -> dict[int, bytes]:
        delimiter = self._dialect.delimiter
        escaped = [
            (delimiter, x.values, x.categories and [*map(self._escape, x.categories)], x.is_integer)
            for x in map(NewColumn.flatten, new_columns)
        ]
        return dict(rows.render(groups, escaped, ord(delimiter), self._terminator))

    def _escape(self, cell: str) -> str:
        delimiter = self._dialect.delimiter
        text = "'" + cell if FORMULA_PREFIX.match(cell) else cell
        if not self._dialect.quoting:
            if any(character in text for character in f"{delimiter}\r\n"):
                raise DataError(f"{self._name} has no quoting, so a copy cannot hold {cell!r}")
            return text
        # A spreadsheet splits CSV at the delimiter of its locale, whatever the file's is.
        special = f'{delimiter}"\r\n' + ("" if delimiter == "\t" else DELIMITERS)
        needs_quotes = any(character in text for character in special)
        if self._dialect.quoting == "backslash":
            escaped = text.replace("\\", "\\\\").replace('"', '\\"')
        else:
            escaped = text.replace('"', '""')
        return f'"{escaped}"' if needs_quotes else text

    def get_output_suffixes(self) -> Collection[str]:
        return (".tsv" if self._dialect.delimiter == "\t" else ".csv", ".txt")

    def get_header(self) -> bytes:
        assert self._request.copy is not None
        header = "\ufeff".encode() if self._needs_bom else b""
        if self._request.has_header:
            cells = self._dialect.delimiter.join(
                ["", *map(self._escape, self._request.copy.new_names)]
            )
            header += self._first_source.rstrip(b"\r\n") + cells.encode() + self._terminator
        return header
