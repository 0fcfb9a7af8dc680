"""Excel's xlsx and xlsm, which openpyxl reads."""

import io
import operator
import re
import zipfile
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import batched, islice
from typing import TYPE_CHECKING, Any

import openpyxl
from openpyxl.utils import get_column_letter

from .._core import Column
from .._messages import format_items, warn
from ..errors import DataError, Error, OptionError
from .base import Block, CopyRequest, Sink, Table, TableRequest
from .header import (
    MAX_HEADER_ROW,
    Row,
    find_first_row,
    find_named_header,
    format_header_hint,
    guess_header,
    resolve_columns,
)
from .new_columns import NewColumn
from .options import NameOrIndex
from .sheet_xml import CellRange, SheetXml
from .source import TableFile

if TYPE_CHECKING:
    from .base import Groups

_BLOCK_ROWS = 4096
_MAX_UNCOMPRESSED_BYTES = 1 << 30
# Excel's own limits.
_MAX_ROWS, _MAX_COLUMNS, _MAX_CELL_LENGTH = 1 << 20, 1 << 14, 32_767
_ZERO_PADDED_FORMAT = re.compile("00+")
# The format's escape sequence for control characters, such as _x000D_.
_ESCAPED_CHARACTER = re.compile("_x(00[01][0-9A-Fa-f])_")
_ILLEGAL_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# The start of the path of each kind of part that a copy of the values lacks.
_FEATURE_PREFIXES = {
    "comments": "xl/comments",
    "charts": "xl/charts/",
    "images": "xl/media/",
    "pivot tables": "xl/pivotTables/",
}

# The new values of each row by its number, or None for a row that is filtered out.
_NewRows = dict[int, list[Any] | None]


def _format_cell(cell: Any) -> str:
    """Return a cell as text. Excel may store 007 as the number 7 with the format 000."""
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, (int, float)) and not isinstance(value, bool) and value % 1 == 0:
        is_padded = _ZERO_PADDED_FORMAT.fullmatch(cell.number_format)
        return str(int(value)).zfill(len(cell.number_format) if is_padded else 0)
    return _ESCAPED_CHARACTER.sub(lambda match: chr(int(match[1], 16)), str(value))


class WorkbookTable(Table):
    is_untyped = True

    def __init__(self, file: TableFile, request: TableRequest) -> None:
        self._name, self._request = file.name, request
        content = b"".join(file.read_raw())
        with self._translate_errors():
            self._archive = zipfile.ZipFile(io.BytesIO(content))
            if sum(part.file_size for part in self._archive.infolist()) > _MAX_UNCOMPRESSED_BYTES:
                raise DataError(
                    f"{file.name} is over the limit of 1 GB uncompressed; save it as CSV"
                )
            self._book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            self._sheet, self._first_row, hint = self._find_table()
            self._xml = self._scan_sheet(self._sheet)
        self._indexes, self.label_names = resolve_columns(
            file.name, self._first_row, self._xml.column_count, request, hint
        )
        self._data_lines: list[int] = []
        self._reject_uncached_formulas(
            self._sheet,
            (
                x
                for x in self._xml.uncached_formulas
                if x[0] >= self._first_row.line and x[1] - 1 in self._indexes
            ),
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except Error, MemoryError:
            raise
        # openpyxl passes on whatever its XML, zip and number parsers raise.
        except Exception as error:
            message = f"{self._name} is a zip archive, but not a valid xlsx workbook: {error!r}"
            raise DataError(message) from None

    def _scan_sheet(self, sheet: Any) -> SheetXml:
        return SheetXml(self._archive.read(sheet._worksheet_path))

    def _reject_uncached_formulas(self, sheet: Any, cells: Iterable[tuple[int, int]]) -> None:
        for row, column in cells:
            raise DataError(
                f"cell {get_column_letter(column)}{row} of the sheet {sheet.title!r} in "
                f"{self._name} is a formula with no cached value; open the workbook in a "
                "spreadsheet program and save it"
            )

    def _select_sheets(self) -> list[Any]:
        sheets, key = self._book.worksheets, self._request.options.sheet
        if key is None:
            return [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
        titles = [sheet.title for sheet in sheets]
        if isinstance(key, (str, NameOrIndex)) and str(key) in titles:
            return [sheets[titles.index(str(key))]]
        if isinstance(key, int) and 0 <= key < len(sheets):
            return [sheets[key]]
        listing = format_items(map(repr, titles))
        raise OptionError(f"{self._name} has no sheet {key!r}; its sheets are {listing}")

    def _find_table(self) -> tuple[Any, Row, str]:
        """Return the sheet and the first row, and a hint for when a column is missing."""
        request, matches, mismatches = self._request, [], []
        for sheet in self._select_sheets():
            skip_rows = request.options.skip_rows or 0
            top_rows = islice(self._iter_rows(sheet), skip_rows, skip_rows + MAX_HEADER_ROW)
            rows = [Row(line, [*map(_format_cell, cells)]) for line, cells in top_rows]
            rows = [row._replace(cells=row.cells[: row.width]) for row in rows]
            first_row = find_first_row(rows)
            is_named = request.has_header and request.required_names
            if is_named and (header := find_named_header(rows, request)) is not None:
                matches.append((sheet, header, ""))
            elif not is_named and first_row.cells:
                matches.append((sheet, first_row, ""))
            else:
                mismatches.append((sheet, guess_header(rows), format_header_hint(rows, request)))
        if len(matches) > 1:
            others = format_items(repr(sheet.title) for sheet, _, _ in matches[1:])
            warn(
                f"only the sheet {matches[0][0].title!r} of {self._name} is read, and not "
                f"{others}; sheet= (--sheet) selects another"
            )
        return matches[0] if matches else max(mismatches, key=lambda x: x[1].width)

    def _iter_rows(
        self, sheet: Any, merged_ranges: Iterable[CellRange] = (), column_count: int | None = None
    ) -> Iterator[tuple[int, list[Any]]]:
        """Yield each row's number and cells. The cells in `merged_ranges` repeat downwards."""
        # Some programs write a wrong dimension, which would truncate the rows.
        sheet.reset_dimensions()
        pending = sorted(merged_ranges, key=lambda x: -x.min_row)
        merged: dict[int, tuple[int, Any]] = {}
        with self._translate_errors():
            rows = sheet.iter_rows(max_col=column_count)
            for line, row in enumerate(islice(rows, _MAX_ROWS + 1), 1):
                if line > _MAX_ROWS:
                    raise DataError(f"{self._name} is over the limit of {_MAX_ROWS:,} rows")
                cells = list(row)
                # A row without a value of its own stays empty.
                if any(cell.value is not None for cell in cells):
                    for index, (last_line, cell) in merged.items():
                        cells[index] = cell if line <= last_line else cells[index]
                while pending and pending[-1].min_row <= line:
                    merged_range = pending.pop()
                    if (index := merged_range.min_column - 1) < len(cells):
                        merged[index] = merged_range.max_row, cells[index]
                yield line, cells

    def _get_merged_data_cells(self) -> list[CellRange]:
        first_line = self._first_row.line + self._request.has_header
        return [cells for cells in self._xml.merged_ranges if cells.min_row >= first_line]

    def iter_blocks(self) -> Iterator[Callable[[], Block]]:
        return (
            partial(self._create_block, x)
            for x in batched(self._iter_data_rows(), _BLOCK_ROWS, strict=False)
        )

    def _iter_data_rows(self) -> Iterator[Row]:
        """Yield the selected cells of each row that is neither empty nor a header."""
        has_header, first_row = self._request.has_header, self._first_row
        header = [cell.strip().casefold() for cell in first_row.cells]
        is_repeatable = has_header and len(header) > 1
        # A note far to the right of the table must not widen every row.
        column_count = max(len(header), max(self._indexes) + 1)
        for line, cells in self._iter_rows(
            self._sheet, self._get_merged_data_cells(), column_count
        ):
            if line < first_row.line + has_header or all(cell.value is None for cell in cells):
                continue
            with self._translate_errors():
                names = (_format_cell(cell).strip().casefold() for cell in cells)
                if not (is_repeatable and all(map(operator.eq, names, header, strict=False))):
                    yield Row(line, [_format_cell(cells[index]) for index in self._indexes])

    def _create_block(self, rows: tuple[Row, ...]) -> Block:
        lines, text_count = [row.line for row in rows], len(self._request.text_columns)

        def render(groups: Groups, new_columns: list[NewColumn]) -> dict[int, _NewRows]:
            self._data_lines.extend(lines)
            values = zip(*(column.to_list() for column in new_columns), strict=True)
            outputs: dict[int, _NewRows] = {}
            for line, row, group in zip(lines, values, groups.tolist(), strict=True):
                if group >= 0:
                    outputs.setdefault(group, {})[line] = [*row]
            return outputs

        return Block(
            [Column([row.cells[index] for row in rows], 0) for index in range(text_count)],
            lambda index: [row.cells[text_count + index] for row in rows],
            render,
            get_lines=lambda: lines,
        )

    def get_output_suffixes(self) -> Collection[str]:
        has_macros = b"macroEnabled" in self._archive.read("[Content_Types].xml")
        return (".xlsm" if has_macros else ".xlsx",)

    def write[Key: Hashable](
        self, blocks: Iterable[Mapping[Key, Any]], sink: Sink[Key], required: Iterable[Key] = ()
    ) -> None:
        copy = self._request.copy
        assert copy is not None
        if copy.is_filtered and copy.path.suffix.lower() == ".xlsm":
            raise OptionError(
                f"a filtered copy of {self._name} has values only, and no macros; "
                "save the workbook as .xlsx first"
            )
        outputs: dict[Key, _NewRows] = {key: {} for key in required}
        for block in blocks:
            for key, rows in block.items():
                outputs.setdefault(key, {}).update(rows)
        other_rows: _NewRows = dict.fromkeys(self._data_lines)
        if self._request.has_header:
            other_rows[self._first_row.line] = copy.new_names
        for key, rows in outputs.items():
            sink(key, self._serialize_copy(other_rows | rows, copy))
        if copy.is_filtered and (features := self._list_features()):
            warn(
                f"a filtered copy of {self._name} has only the cells' values and number formats, "
                f"and not its {', '.join(features)}; an unfiltered copy has everything"
            )

    @cached_property
    def _scanned_sheets(self) -> list[tuple[Any, SheetXml]]:
        with self._translate_errors():
            return [
                (x, self._xml if x is self._sheet else self._scan_sheet(x))
                for x in self._book.worksheets
            ]

    def _list_features(self) -> list[str]:
        """Return the kinds of content that the workbook has besides values and styles."""
        features = {name for _, xml in self._scanned_sheets for name in xml.features}
        for name, prefix in _FEATURE_PREFIXES.items():
            if any(path.startswith(prefix) for path in self._archive.namelist()):
                features.add(name)
        return sorted(features)

    def _serialize_copy(self, new_rows: _NewRows, copy: CopyRequest) -> bytes:
        for line, values in new_rows.items():
            for text in (value for value in values or () if isinstance(value, str)):
                if len(text) > _MAX_CELL_LENGTH or _ILLEGAL_CHARACTER.search(text):
                    raise DataError(
                        f"row {line} of {self._name} cannot hold {text[:60]!r}: an xlsx cell has "
                        f"no control characters, and at most {_MAX_CELL_LENGTH:,} characters"
                    )
        merged_ends = (
            x.max_column for x in self._xml.merged_ranges if x.max_row >= self._first_row.line
        )
        first_column = max([self._xml.column_count, *merged_ends]) + 1
        if first_column + len(copy.new_names) - 1 > _MAX_COLUMNS:
            raise DataError(f"{self._name} has no free columns within Excel's {_MAX_COLUMNS:,}")
        output = io.BytesIO()
        with self._translate_errors():
            write = self._write_values if copy.is_filtered else self._write_archive
            write(new_rows, first_column, output)
        return output.getvalue()

    def _write_archive(self, new_rows: _NewRows, first_column: int, output: io.BytesIO) -> None:
        """Copy every part of the workbook, with the new cells inserted into the table's sheet."""
        rows = {line: values for line, values in new_rows.items() if values is not None}
        with zipfile.ZipFile(output, "w") as archive:
            for part in self._archive.infolist():
                if part.filename == self._sheet._worksheet_path:
                    content = b"".join(self._xml.insert_cells(first_column, rows))
                else:
                    content = self._archive.read(part)
                archive.writestr(zipfile.ZipInfo(part.filename), content, zipfile.ZIP_DEFLATED)

    def _write_values(self, new_rows: _NewRows, first_column: int, output: io.BytesIO) -> None:
        """Copy every sheet's values. Removing rows would invalidate the references in formulas."""
        for source, xml in self._scanned_sheets:
            self._reject_uncached_formulas(source, xml.uncached_formulas)
        book = openpyxl.Workbook(write_only=True)
        book.epoch = self._book.epoch
        for source, xml in self._scanned_sheets:
            sheet = book.create_sheet(source.title)
            sheet.sheet_state = source.sheet_state
            merged_ranges = self._get_merged_data_cells() if source is self._sheet else ()
            for line, cells in self._iter_rows(source, merged_ranges, max(xml.column_count, 1)):
                values = new_rows.get(line, []) if source is self._sheet else []
                if values is not None:
                    row = [
                        _create_cell(sheet, x.value, x.number_format, x.data_type) for x in cells
                    ]
                    padding = [None] * (first_column - 1 - len(row)) if values else []
                    sheet.append([*row, *padding, *(_create_cell(sheet, x) for x in values)])
        book.active = book.sheetnames.index(self._sheet.title)
        book.save(output)


def _create_cell(
    sheet: Any, value: Any, number_format: str | None = None, data_type: str = "s"
) -> Any:
    if value is None:
        return None
    is_number = type(value) in (int, float)
    # openpyxl would round a number to 16 digits, and writes a string as it is.
    cell = openpyxl.cell.WriteOnlyCell(sheet, repr(value) if is_number else value)
    cell.number_format = number_format or cell.number_format
    if is_number:
        cell.data_type = "n"
    elif isinstance(value, str) and data_type != "e":
        # Otherwise a string that starts with = would become a formula.
        cell.data_type = "s"
    return cell
