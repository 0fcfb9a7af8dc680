"""annotate's output is its input plus new columns, in every format and for every reader."""

import csv
import datetime
import decimal
import io
import json
import re
import zipfile

import duckdb
import ftrs
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.comments import Comment
from openpyxl.styles import Font
from table_helpers import create_workbook, serialize_workbook

TEXTS = ["refund my card", "parcel is late", "refund the card", "late parcel"]
TOPICS = ["=billing", "delivery", "=billing", "delivery"]
FILTER = "topic=delivery"
NEW_COLUMNS = ["topic", "topic_probability"]
MODEL = ftrs.train_supervised(TEXTS, labels=TOPICS, verbose=0, thread=1)


def annotate(path, keep=(), model=MODEL, name=None, **options):
    output = path.with_name(name or f"out-{path.name}")
    ftrs.annotate(
        path, output, model={"topic": model}, keep=keep, verbose=0, overwrite=True, **options
    )
    return output


def describe_columns(path):
    metadata = pq.ParquetFile(path).metadata
    columns = map(metadata.schema.column, range(metadata.num_columns))
    codecs = (metadata.row_group(0).column(x).compression for x in range(metadata.num_columns))
    return [
        (x.path, x.physical_type, str(x.logical_type), codec)
        for x, codec in zip(columns, codecs, strict=True)
    ]


@pytest.mark.parametrize("keep", [(), FILTER])
def test_parquet_keeps_physical_types_and_codecs(keep, tmp_path):
    timestamps = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 2)] * 2
    table = pa.table({"text": pa.array(TEXTS, pa.string_view()), "time": timestamps})
    table = table.append_column("price", pa.array([decimal.Decimal("1.25")] * 4))
    codecs = {"text": "zstd", "time": "gzip", "price": "none"}
    options = {"use_deprecated_int96_timestamps": True, "store_decimal_as_integer": True}
    pq.write_table(table, path := tmp_path / "a.parquet", compression=codecs, **options)
    output = annotate(path, keep)
    assert describe_columns(output)[:3] == describe_columns(path)
    assert [column[1] for column in describe_columns(path)] == ["BYTE_ARRAY", "INT96", "INT32"]
    result = pq.read_table(output, coerce_int96_timestamp_unit="us")
    assert (
        result.drop_columns(NEW_COLUMNS).to_pylist()
        == table.to_pylist()[slice(1, 4, 2) if keep else slice(4)]
    )
    assert result["text"].type == pa.string_view()


@pytest.mark.parametrize("keep", [(), FILTER])
@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(10, 18, 2, name="id"),
        pd.RangeIndex(4),
        pd.RangeIndex(5, 9),
        pd.RangeIndex(4, name="topic"),
        pd.RangeIndex(4, name="text"),
        pd.Index([*"wxyz"]),
    ],
)
def test_parquet_keeps_the_pandas_index_and_categories(index, keep, tmp_path):
    levels = pd.Categorical(["high", "high", "low", "mid"], ["low", "mid", "high", "top"], True)
    frame = pd.DataFrame({"text": TEXTS, "level": levels}, index)
    frame.attrs["origin"] = "tickets"
    frame.to_parquet(path := tmp_path / "a.parquet", row_group_size=3)
    result = pd.read_parquet(annotate(path, keep))
    pd.testing.assert_frame_equal(
        result.drop(columns=NEW_COLUMNS), frame.iloc[1::2] if keep else frame
    )
    assert result.attrs == frame.attrs and list(result.topic) == (TOPICS[1::2] if keep else TOPICS)


@pytest.mark.parametrize("keep", [(), FILTER, "topic_probability<0"])
@pytest.mark.parametrize("writer", ["pandas", "polars", "duckdb"])
def test_every_reader_sees_the_new_parquet_columns(writer, keep, tmp_path):
    path = tmp_path / "a.parquet"
    if writer == "pandas":
        pd.DataFrame({"text": TEXTS, "x": range(4)}).to_parquet(path)
    elif writer == "polars":
        grades = pl.Series([*"baba"], dtype=pl.Enum([*"cba"]))
        pl.DataFrame({"text": TEXTS, "x": grades}).write_parquet(
            path, metadata={"origin": "tickets"}
        )
    else:
        nested = "{'id': uuid(), 'spans': [[1, NULL], []], 'wait': INTERVAL 3 DAY}"
        duckdb.sql(f"SELECT unnest({TEXTS}) AS text, {nested} AS x").write_parquet(str(path))
    output = annotate(path, keep, k=2)
    columns = ["text", "x", *NEW_COLUMNS, "topic_probabilities"]
    rows = {(): slice(4), FILTER: slice(1, 4, 2)}.get(keep, slice(0))
    pandas_columns = list(pd.read_parquet(output, dtype_backend="pyarrow"))
    assert pandas_columns == columns
    if writer == "pandas" and keep:
        columns.append("__index_level_0__")
    assert duckdb.read_parquet(str(output)).columns == columns
    source, result = (duckdb.read_parquet(str(x)).select("text, x") for x in (path, output))
    assert (result.types, result.fetchall()) == (source.types, source.fetchall()[rows])
    if writer != "duckdb":
        assert pl.read_parquet(output).drop(columns[2:]).equals(pl.read_parquet(path)[rows])
        assert pl.read_parquet(output)["topic"].list.first().to_list() == TOPICS[rows]
    assert writer != "polars" or pl.read_parquet_metadata(output)["origin"] == "tickets"


def test_pandas_reads_a_copy_whose_column_names_were_integers(tmp_path):
    pd.DataFrame({0: TEXTS}).to_parquet(path := tmp_path / "a.parquet")
    result = pd.read_parquet(annotate(path, text_column=0))
    assert (list(result["0"]), list(result["topic"])) == (TEXTS, TOPICS)


def test_parquet_column_names_collide_case_insensitively(tmp_path):
    pq.write_table(pa.table({"text": TEXTS, "Topic": TOPICS}), path := tmp_path / "a.parquet")
    with pytest.raises(ftrs.OptionError, match="column 'Topic' already"):
        annotate(path)


@pytest.mark.filterwarnings("error::ftrs.DataWarning")
def test_filtered_workbook_keeps_every_digit(tmp_path):
    book, digits = create_workbook(Data=[["text", "n"], [TEXTS[1], 0.5]]), b"0.30000000000000004"
    (path := tmp_path / "a.xlsx").write_bytes(
        serialize_workbook(book, lambda xml: xml.replace(b">0.5<", b">%s<" % digits))
    )
    assert read_values(annotate(path, FILTER))[1][1] == float(digits)


def test_parquet_updates_the_schema_that_spark_stores(tmp_path):
    key, field = b"org.apache.spark.sql.parquet.row.metadata", {"name": "text", "type": "string"}
    table = pa.table(
        {"text": TEXTS}, metadata={key: json.dumps({"type": "struct", "fields": [field]})}
    )
    pq.write_table(table, path := tmp_path / "a.parquet")
    fields = json.loads(pq.read_metadata(annotate(path)).metadata[key])["fields"]
    assert [(x["name"], x["type"]) for x in fields] == [
        ("text", "string"),
        ("topic", "string"),
        ("topic_probability", "double"),
    ]


@pytest.mark.parametrize("keep", [(), FILTER])
@pytest.mark.parametrize("value", [b"parcel is late", b"payload"])
def test_parquet_page_with_a_bad_checksum_is_an_error(value, keep, tmp_path):
    table = pa.table({"text": TEXTS, "other": ["payload"] * 4})
    pq.write_table(
        table, path := tmp_path / "a.parquet", compression="none", write_page_checksum=True
    )
    path.write_bytes(path.read_bytes().replace(value, value.upper(), 1))
    with pytest.raises(ftrs.DataError, match=r"a\.parquet is not a valid Parquet file.*CRC"):
        annotate(path, keep)


def create_ticket_workbook():
    rows = [["Tickets"], ["text", "n", "double"]]
    rows += [[text, row, f"=B{row}*2"] for row, text in enumerate(TEXTS, 3)]
    book = create_workbook(Data=rows, Totals=[["=SUM(Data!B3:B6)"]])
    sheet = book["Data"]
    sheet["A3"].hyperlink, sheet["A4"].comment = "https://example.com/1", Comment("urgent", "desk")
    sheet["D4"].font = sheet["XFD5"].font = Font(bold=True)
    sheet.column_dimensions["B"].hidden = True
    return book


def add_cached_values(xml):
    return re.sub(rb"<v ?/>|<v></v>", b"<v>42</v>", xml)


def read_values(path, sheet="Data", **options):
    rows = openpyxl.load_workbook(path, **options)[sheet].iter_rows(max_col=4, values_only=True)
    return [list(row) for row in rows]


def test_workbook_keeps_everything_and_gets_no_formula(tmp_path):
    (path := tmp_path / "a.xlsx").write_bytes(
        serialize_workbook(create_ticket_workbook(), add_cached_values)
    )
    output = annotate(path)
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(output) as result:
        changed = [name for name in source.namelist() if source.read(name) != result.read(name)]
    assert changed == ["xl/worksheets/sheet1.xml"]
    for data_only in (False, True):
        rows = zip(read_values(path, data_only=data_only), [None, "topic", *TOPICS], strict=True)
        assert read_values(output, data_only=data_only) == [
            [*row[:3], topic] for row, topic in rows
        ]
    sheet = openpyxl.load_workbook(output)["Data"]
    assert (sheet["A3"].hyperlink.target, sheet["A4"].comment.text) == (
        "https://example.com/1",
        "urgent",
    )
    assert sheet.column_dimensions["B"].hidden and sheet["XFD5"].font.bold
    assert (sheet["D3"].data_type, sheet["E3"].data_type) == ("s", "n")


def test_filtered_workbook_has_the_values_of_every_sheet(tmp_path):
    (path := tmp_path / "a.xlsx").write_bytes(
        serialize_workbook(create_ticket_workbook(), add_cached_values)
    )
    with pytest.warns(ftrs.DataWarning, match="not its comments, formulas, hyperlinks;"):
        output = annotate(path, FILTER)
    assert read_values(output) == [
        ["Tickets", None, None, None],
        ["text", "n", "double", "topic"],
        [TEXTS[1], 4, 42, "delivery"],
        [TEXTS[3], 6, 42, "delivery"],
    ]
    assert read_values(output, "Totals")[0][0] == 42


def test_formula_without_a_cached_value_is_an_error_where_its_value_is_needed(tmp_path):
    (path := tmp_path / "a.xlsx").write_bytes(serialize_workbook(create_ticket_workbook()))
    assert read_values(annotate(path))[2][2:] == ["=B3*2", "=billing"]
    for options in ({"keep": FILTER}, {"text_column": "double"}):
        with pytest.raises(ftrs.DataError, match=r"cell C3 of the sheet 'Data'.* no cached value"):
            annotate(path, **options)


def test_macro_workbook_keeps_its_content_type(tmp_path):
    book, content_type = create_ticket_workbook(), b"sheet.macroEnabled.main+xml"
    with (
        zipfile.ZipFile(io.BytesIO(serialize_workbook(book))) as source,
        zipfile.ZipFile(path := tmp_path / "a.xlsm", "w") as target,
    ):
        for name in source.namelist():
            plain_type = b"openxmlformats-officedocument.spreadsheetml.sheet.main+xml"
            target.writestr(
                name, source.read(name).replace(plain_type, b"ms-excel." + content_type)
            )
        target.writestr("xl/vbaProject.bin", b"macros")
    with zipfile.ZipFile(annotate(path)) as result:
        assert content_type in result.read("[Content_Types].xml")
        assert result.read("xl/vbaProject.bin") == b"macros"
    for options in ({"name": "b.xlsx"}, {"keep": FILTER}):
        with pytest.raises(ftrs.OptionError, match=r"\.xls[mx]"):
            annotate(path, **options)


@pytest.mark.parametrize("label", ["bell\a", "x" * 32_768], ids=["control", "long"])
def test_label_that_a_workbook_cannot_hold_is_an_error(label, tmp_path):
    (path := tmp_path / "a.xlsx").write_bytes(serialize_workbook(create_ticket_workbook()))
    model = ftrs.train_supervised(TEXTS, labels=[label, "other"] * 2, verbose=0, thread=1)
    with pytest.raises(ftrs.DataError, match=r"row 3 of .* cannot hold"):
        annotate(path, model=model)


def test_truncated_sheet_is_an_error(tmp_path):
    book = create_workbook(Data=[["text"], *[["word"]] * 500])
    (path := tmp_path / "a.xlsx").write_bytes(serialize_workbook(book, lambda xml: xml[:-300]))
    with pytest.raises(ftrs.DataError, match="not a valid xlsx workbook"):
        annotate(path)


STRINGS = st.text(
    st.sampled_from(" ,;|\t\r\n\"'\\=#é中\ufeff") | st.characters(codec="utf-8"), max_size=8
)
SCALARS = [
    (pa.string(), STRINGS),
    (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    (pa.float64(), st.floats(allow_nan=False, allow_infinity=False)),
    (pa.bool_(), st.booleans()),
    (pa.date32(), st.dates(datetime.date(1900, 1, 1), datetime.date(2200, 1, 1))),
]
ARROW_ONLY = [
    (pa.binary(), st.binary(max_size=5)),
    (pa.large_string(), STRINGS),
    (pa.uint8(), st.integers(0, 255)),
    (pa.float32(), st.floats(width=32, allow_nan=False)),
    (pa.timestamp("us"), st.datetimes()),
    (pa.duration("ns"), st.integers(-(2**62), 2**62)),
    (pa.decimal128(30, 2), st.decimals(-(10**20), 10**20, places=2)),
    (pa.dictionary(pa.int32(), pa.string()), st.sampled_from("cab")),
    (pa.null(), st.none()),
    (
        pa.list_(pa.list_(pa.int8())),
        st.lists(st.none() | st.lists(st.none() | st.integers(0, 9), max_size=3), max_size=3),
    ),
    (
        pa.struct({"a": pa.string(), "b": pa.list_(pa.int8())}),
        st.fixed_dictionaries(
            {"a": st.none() | STRINGS, "b": st.lists(st.integers(0, 9), max_size=2)}
        ),
    ),
    (pa.map_(pa.string(), pa.int8()), st.dictionaries(STRINGS, st.integers(0, 9), max_size=2)),
]


@st.composite
def generate_tables(draw, column_types):
    """An Arrow table with a column of texts among others, any of which may have nulls."""
    texts = draw(st.lists(st.none() | st.sampled_from(TEXTS) | STRINGS, min_size=1, max_size=9))
    columns = [("text", pa.array(texts, pa.string()))]
    for index, (arrow_type, values) in enumerate(
        draw(st.lists(st.sampled_from(column_types), max_size=4))
    ):
        cells = draw(st.lists(st.none() | values, min_size=len(texts), max_size=len(texts)))
        columns.append((f"c{index}", pa.array(cells, arrow_type)))
    return pa.table(dict(draw(st.permutations(columns))))


def find_kept_rows(table, keep):
    texts = [text or "" for text in table["text"].to_pylist()]
    is_kept = (
        text.strip(" \t\r\n\f") and MODEL.predict([text])[0] == [["__label__delivery"]]
        for text in texts
    )
    return [index for index, passes in enumerate(is_kept) if passes or not keep]


@settings(max_examples=40)
@given(generate_tables(SCALARS + ARROW_ONLY), st.sampled_from([(), FILTER]))
@pytest.mark.parametrize("writer", ["pyarrow", "pandas", "polars"])
def test_any_parquet_table_keeps_every_value(writer, tmp_path, table, keep):
    path = tmp_path / "a.parquet"
    if writer == "pyarrow":
        pq.write_table(table, path, row_group_size=4, data_page_version="2.0")
    elif writer == "pandas":
        table.to_pandas(types_mapper=pd.ArrowDtype).to_parquet(path)
    else:
        pl.from_arrow(table).write_parquet(path, row_group_size=4)
    source, result = (
        pq.read_table(path),
        pq.read_table(annotate(path, keep)).drop_columns(NEW_COLUMNS),
    )
    if writer == "pandas" and keep:
        assert result["__index_level_0__"].to_pylist() == find_kept_rows(table, keep)
        result = result.drop_columns("__index_level_0__")
    assert result.schema == source.schema
    expected = [source.slice(index, 1).to_pylist()[0] for index in find_kept_rows(table, keep)]
    assert result.to_pylist() == expected


@settings(max_examples=40)
@given(generate_tables(SCALARS), st.sampled_from([(), FILTER]))
@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "json"])
@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_any_text_table_keeps_every_value(writer, suffix, tmp_path, table, keep):
    path, delimiter = tmp_path / f"a.{suffix}", "\t" if suffix == "tsv" else ","
    frame = pl.from_arrow(table) if writer == "polars" else table.to_pandas()
    if suffix.endswith("sv"):
        frame.write_csv(path, separator=delimiter) if writer == "polars" else frame.to_csv(
            path, sep=delimiter, index=False
        )
    elif writer == "polars":
        (frame.write_ndjson if suffix == "jsonl" else frame.write_json)(path)
    else:
        frame.to_json(path, orient="records", lines=suffix == "jsonl", date_format="iso")

    def read_rows(path):
        with open(path, encoding="utf-8", newline="") as file:
            if suffix.endswith("sv"):
                header, *rows = csv.reader(file, delimiter=delimiter)
                return [dict(zip(header, row or [""], strict=True)) for row in rows]
            return json.load(file) if suffix == "json" else [*map(json.loads, file)]

    source, result = read_rows(path), read_rows(annotate(path, keep))
    assert all(list(row)[-2:] == NEW_COLUMNS for row in result)
    assert [dict(list(row.items())[:-2]) for row in result] == [
        source[x] for x in find_kept_rows(table, keep)
    ]


@settings(max_examples=15)
@given(generate_tables(SCALARS), st.sampled_from([(), FILTER]))
def test_any_workbook_keeps_every_value(tmp_path, table, keep):
    # pandas writes a string that starts with = as a formula, and xlsx has no control characters.
    frame = table.to_pandas().replace("[\x00-\x1f=\ufffe\uffff]", "x", regex=True)
    frame.to_excel(path := tmp_path / "a.xlsx")
    source, result = (
        pd.read_excel(x, dtype=object, na_filter=False) for x in (path, annotate(path, keep))
    )
    expected = source.iloc[find_kept_rows(pa.table({"text": frame.text.astype("string")}), keep)]
    assert result.drop(columns=NEW_COLUMNS).to_numpy().tolist() == expected.to_numpy().tolist()
