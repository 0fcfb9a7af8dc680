"""Builds tables in memory, and reads back what ftrs makes of them."""

import csv
import io
import json
import zipfile

import ftrs
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq


def train_model(source, **options):
    return ftrs.train_supervised(source, verbose=0, thread=1, epoch=2, **options)


def assert_reads_as(source, texts, labels, **options):
    """Training from the table gives the same model file as training from `texts` and `labels`."""
    source = io.BytesIO(source) if isinstance(source, bytes) else source
    # Without normalization, every difference in a text changes the dictionary.
    actual = train_model(source, normalize=False, **options)
    expected = train_model(list(texts), labels=list(labels), normalize=False)
    assert (actual.labels, actual.words) == (expected.labels, expected.words)
    assert actual.to_bytes() == expected.to_bytes()


def format_csv(rows, encoding="utf-8", **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(rows)
    return file.getvalue().encode(encoding)


def format_json_lines(rows, end="\n", **options):
    objects = (dict(zip(rows[0], row, strict=True)) for row in rows[1:])
    return "".join(json.dumps(row, **options) + end for row in objects)


def format_parquet(columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, row_group_size=64)
    return file.getvalue()


def create_workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def serialize_workbook(book, edit_sheet=lambda xml: xml):
    """Return the file's bytes, after `edit_sheet` has changed the XML of each worksheet."""
    saved, edited = io.BytesIO(), io.BytesIO()
    book.save(saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(edited, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            target.writestr(name, edit_sheet(content) if "worksheets/sheet" in name else content)
    return edited.getvalue()
