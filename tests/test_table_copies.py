"""Nested fields, nested columns, several outputs and streams, at the level of one table."""

import collections
import compression.zstd
import gzip
import io
import json
import tempfile
from pathlib import Path

import duckdb
import ftrs
import numpy as np
import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ftrs._tables import source as table_source
from ftrs._tables.base import CopyRequest, TableRequest
from ftrs._tables.formats import open_table
from ftrs._tables.new_columns import NewColumn, create_nested_column
from ftrs._tables.options import parse_table_options
from ftrs._tables.source import create_table_file
from hypothesis import given
from hypothesis import strategies as st
from table_helpers import (
    assert_reads_as,
    create_workbook,
    format_csv,
    format_json_lines,
    format_parquet,
    serialize_workbook,
)


def create_counters(*names):
    return lambda rows: [NewColumn(x, rows.astype(float), is_integer=True) for x in names]


def open_copy(source, create_columns, is_filtered=False, **options):
    source = io.BytesIO(source) if isinstance(source, bytes) else source
    copy = CopyRequest(Path("output"), create_columns(np.arange(0)), is_filtered)
    request = TableRequest(parse_table_options(options), copy)
    return open_table(create_table_file(source, None), request)


def copy_table(source, create_columns, get_groups=None, required=(0,), **options):
    """Return each output's bytes. Both functions take the indexes of a block's rows."""
    table = open_copy(source, create_columns, get_groups is not None, **options)
    outputs = collections.defaultdict(bytearray)

    def iter_rendered_blocks():
        row_count = 0
        for read_block in table.iter_blocks():
            block = read_block()
            assert not block.malformed
            rows = np.arange(row_count, row_count := row_count + len(block.texts[0]))
            yield block.render((get_groups or np.zeros_like)(rows), create_columns(rows))
        table.validate_complete()

    table.write(iter_rendered_blocks(), lambda key, data: outputs[key].extend(data), required)
    return {key: bytes(data) for key, data in outputs.items()}


def encode_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def decode_json_lines(content):
    return [json.loads(line) for line in content.splitlines()]


def encode_parquet(rows, schema=None, **options):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows, schema), file, **options)
    return file.getvalue()


def decode_parquet(content):
    return pq.read_table(io.BytesIO(content)).to_pylist(maps_as_pydicts="strict")


NESTED_FORMATS = pytest.mark.parametrize(
    ("encode", "decode"), [(encode_json_lines, decode_json_lines), (encode_parquet, decode_parquet)]
)


@pytest.mark.parametrize("encode", [encode_json_lines, encode_parquet])
def test_training_reads_nested_fields(encode):
    rows = [{"page": {"body": f"text {x}", "meta": {"y": x}}, "body": "other"} for x in "abab"]
    columns = {"text_column": "page.body", "label_column": "page.meta.y"}
    assert_reads_as(encode(rows), [f"text {x}" for x in "abab"], "abab", **columns)
    with pytest.warns(ftrs.DataWarning, match="every example has the label"):
        assert_reads_as(encode(rows[:1]), ["text a"], "a", **columns)
    with pytest.warns(ftrs.DataWarning, match="skipped 1 of 3"):
        assert_reads_as(encode([*rows[:2], {"page": None}]), ["text a", "text b"], "ab", **columns)
    exact = [{"page.body": "first"} | rows[0], rows[1] | {"page.body": "last"}]
    assert_reads_as(encode(exact), ["first", "last"], "ab", **columns)
    with pytest.raises(ftrs.OptionError, match=r"no column 'page.bdy'.*'page.body'"):
        assert_reads_as(encode(rows), [], [], **columns | {"text_column": "page.bdy"})


def test_nested_json_field_may_have_dots_and_escapes_in_its_keys():
    content = rb"""{"a":{"b.c":"one","y":NaN},"y":"x"}
        {"a.b":{"c":"two"},"ab":{"c":"no"},"y":"y"}
        {"\u0061" : { "b" : { "c" : "three" } , "bc":1},"y":"z"}"""
    assert_reads_as(content, ["one", "two", "three"], "xyz", text_column="a.b.c", label_column="y")


def test_new_json_fields_leave_the_existing_bytes_alone():
    content = b"""{"m": {"u": 1.50 }, "text": "a"}
{"text":"b","m":{}}
{"text":"c","m":null,"z":1}
{"text":"d"}
{"m":{"q":{"k":[]}},"text":"e"}
{"m.q":{},"text":"f"}
"""
    assert copy_table(content, create_counters("m.a", "n", "m.q.b", ".x"))[0].splitlines() == [
        b'{"m": {"u": 1.50,"a":0,"q":{"b":0}}, "text": "a","n":0,".x":0}',
        b'{"text":"b","m":{"a":1,"q":{"b":1}},"n":1,".x":1}',
        b'{"text":"c","m":{"a":2,"q":{"b":2}},"z":1,"n":2,".x":2}',
        b'{"text":"d","m":{"a":3,"q":{"b":3}},"n":3,".x":3}',
        b'{"m":{"q":{"k":[],"b":4},"a":4},"text":"e","n":4,".x":4}',
        b'{"m.q":{},"text":"f","m":{"a":5,"q":{"b":5}},"n":5,".x":5}',
    ]


@NESTED_FORMATS
@pytest.mark.parametrize(
    ("row", "name"), [({"m": {"a": 1}}, "m.a"), ({"m.a": 1}, "m.a"), ({"m": "text"}, "m")]
)
def test_new_field_never_replaces_a_value(encode, decode, row, name):
    with pytest.raises(ftrs.OptionError, match=f"has a column '{name}' already"):
        copy_table(encode([{"text": "a"} | row]), create_counters("m.a"))


@pytest.mark.parametrize("names", [("a", "a.b"), ("a.b.c", "a.b")])
def test_new_column_cannot_be_inside_another(names):
    with pytest.raises(ftrs.OptionError, match="would be inside the new column"):
        copy_table(b'{"text":"a"}', create_counters(*names))


OPTIONAL_INNER = st.none() | st.fixed_dictionaries({"k": st.none() | st.lists(st.integers(0, 9))})
OPTIONAL_STRUCT = st.none() | st.fixed_dictionaries(
    {"u": st.none() | st.text("ab", max_size=2), "q": OPTIONAL_INNER}
)


@given(
    st.lists(st.tuples(OPTIONAL_STRUCT, st.integers(-1, 2)), min_size=1, max_size=9), st.booleans()
)
def test_new_parquet_fields_join_structs_that_may_be_null(pairs, is_split):
    inner = pa.struct([("k", pa.list_(pa.int64()))])
    schema = pa.schema(
        [("m", pa.struct([("u", pa.string()), ("q", inner)])), ("text", pa.string())]
    )
    content = encode_parquet([{"m": m, "text": "a"} for m, _ in pairs], schema, row_group_size=4)
    groups = np.array([group if is_split else 0 for _, group in pairs])
    outputs = copy_table(content, create_counters("m.a", "m.q.b", "n.c"), groups.take, range(3))
    expected = {0: [], 1: [], 2: []}
    for index, (struct, _) in enumerate(pairs):
        struct = struct or {"u": None, "q": None}
        struct = struct | {"q": (struct["q"] or {"k": None}) | {"b": index}, "a": index}
        expected.get(groups[index], []).append({"m": struct, "text": "a", "n": {"c": index}})
    assert {key: decode_parquet(data) for key, data in outputs.items()} == expected
    assert pl.read_parquet(outputs[0]).to_dicts() == expected[0]


def test_required_parquet_fields_stay_required():
    struct = pa.struct([pa.field("u", pa.int64(), nullable=False)])
    rows = [{"text": "a", "m": {"u": 7}}]
    for nullable in (False, True):
        schema = pa.schema([("text", pa.string()), pa.field("m", struct, nullable)])
        output = copy_table(encode_parquet(rows, schema), create_counters("m.a"))[0]
        assert decode_parquet(output) == [{"text": "a", "m": {"u": 7, "a": 0}}]
    with pytest.raises(ftrs.DataError, match=r"cannot hold the new field.*m\.u"):
        copy_table(encode_parquet([*rows, {"text": "b"}], schema), create_counters("m.a"))


def create_nested_columns(rows):
    """Row 0 has two items, and row 1 has none. Row 2 is null, although it has an item."""
    offsets, values = np.array([0, 2, 2, 3])[: len(rows) + 1], np.array([0.0, 1, 0])[: len(rows)]
    labels = NewColumn("label", values, ["en", 'z"h'])
    columns = [
        create_nested_column("list", offsets, [labels]),
        create_nested_column("map", offsets, [labels, NewColumn("p", values / 2)], is_map=True),
        create_nested_column("spans", offsets, [NewColumn("end", values, None, True), labels]),
    ]
    for column in columns:
        column.values[2:] = np.nan
    return columns


NESTED_ROWS = [
    {
        "text": "a",
        "list": ["en", 'z"h'],
        "map": {"en": 0.0, 'z"h': 0.5},
        "spans": [{"end": 0, "label": "en"}, {"end": 1, "label": 'z"h'}],
    },
    {"text": "b", "list": [], "map": {}, "spans": []},
    {"text": "c", "list": None, "map": None, "spans": None},
]


@NESTED_FORMATS
def test_new_columns_may_be_lists_maps_and_structs(encode, decode):
    output = copy_table(encode([{"text": x} for x in "abc"]), create_nested_columns)[0]
    assert json.dumps(decode(output)) == json.dumps(NESTED_ROWS)


@NESTED_FORMATS
def test_label_column_may_have_only_nulls(encode, decode):
    def create_columns(rows):
        return [NewColumn("label", np.full(len(rows), np.nan), [])]

    output = copy_table(encode([{"text": ""}]), create_columns)[0]
    assert decode(output) == [{"text": "", "label": None}]


def test_nested_columns_are_text_in_csv():
    assert copy_table(b"text\na\nb\nc\n", create_nested_columns)[0].decode().splitlines() == [
        "text,list,map,spans",
        r'a,"en; z""h","{""en"":0.0,""z\""h"":0.5}",'
        r'"[{""end"":0,""label"":""en""},{""end"":1,""label"":""z\""h""}]"',
        "b,,{},[]",
        "c,,,",
    ]


def test_parquet_footer_describes_nested_columns_to_every_reader(tmp_path):
    key = b"org.apache.spark.sql.parquet.row.metadata"

    def describe_struct(**types):
        fields = [dict(name=x, type=y, nullable=True, metadata={}) for x, y in types.items()]
        return {"type": "struct", "fields": fields}

    def create_columns(rows):
        return [x._replace(name=f"m.{x.name}") for x in create_nested_columns(rows)[1:]]

    rows = [{"text": x, "m": {"u": 1}} for x in "abc"]
    spark = describe_struct(text="string", m=describe_struct(u="long"))
    schema = pa.Table.from_pylist(rows).schema.with_metadata({key: json.dumps(spark)})
    path = tmp_path / "a.parquet"
    path.write_bytes(copy_table(encode_parquet(rows, schema), create_columns)[0])
    item = describe_struct(end="long", label="string")
    assert json.loads(pq.read_metadata(path).metadata[key]) == describe_struct(
        text="string",
        m=describe_struct(
            u="long",
            map=dict(type="map", keyType="string", valueType="double", valueContainsNull=True),
            spans=dict(type="array", elementType=item, containsNull=True),
        ),
    )
    query = f"select m.u, m.map['en'], m.spans[2].label from '{path}' limit 1"
    assert duckdb.sql(query).fetchall() == [(1, 0.0, 'z"h')]


def decode_workbook(content):
    header, *rows = openpyxl.load_workbook(io.BytesIO(content)).active.values
    return [dict(zip(header, row, strict=True)) for row in rows]


@pytest.mark.parametrize(
    ("encode", "decode"),
    [
        (format_csv, lambda content: pl.read_csv(content).to_dicts()),
        (lambda rows: format_json_lines(rows).encode(), decode_json_lines),
        (lambda rows: json.dumps([{"text": x} for (x,) in rows[1:]]).encode(), json.loads),
        (lambda rows: format_parquet({"text": [x for (x,) in rows[1:]]}), decode_parquet),
        (lambda rows: serialize_workbook(create_workbook(Sheet=rows)), decode_workbook),
    ],
)
def test_each_output_is_a_complete_table(encode, decode):
    content = encode([["text"], *([f"text {x}"] for x in range(200))])
    outputs = copy_table(content, create_counters("n"), lambda rows: rows % 4 - 1, [0, 9])
    assert {key: decode(data) for key, data in outputs.items()} == {
        key: [{"text": f"text {x}", "n": x} for x in range(200) if x % 4 - 1 == key]
        for key in (0, 1, 2, 9)
    }


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        (["Hello, world", "", 'a "quote\tand a tab', "中文"], {}),
        (["one, line"], {}),
        (["first", "text", "last"], {}),
        (["text", "a,b"], {"header": False}),
        (["a,b", "c,d"], {"header": False}),
    ],
)
@pytest.mark.parametrize("terminator", ["\n", "\r\n"])
def test_plain_text_lines_are_copied_as_json_lines(lines, options, terminator):
    output = copy_table(terminator.join(lines).encode(), create_counters("n"), **options)[0]
    assert decode_json_lines(output) == [{"text": x, "n": index} for index, x in enumerate(lines)]


def test_text_that_may_be_a_table_is_not_read_as_lines():
    with pytest.raises(ftrs.OptionError, match=r"no column 'text'.*'body'.*--no-header"):
        copy_table(b"id,body\n1,hello\n", create_counters("n"))
    with pytest.raises(ftrs.DataError, match="line 2 of the file cannot be decoded"):
        copy_table(b"a\ncaf\xe9\n", create_counters("n"))
    with pytest.raises(ftrs.DataError, match="carriage return alone"):
        copy_table(b"one\rtwo\r", create_counters("n"))
    table = open_copy(b'cut off"}\n{"text":"a"}\n{"text":"b"}\n', create_counters("n"))
    block = next(table.iter_blocks())()
    assert ([row.line for row in block.malformed], block.get_lines()) == ([1], [2, 3])


class GeneratedStream(io.RawIOBase):
    """A pipe that delivers one of `parts` for each read."""

    def __init__(self, parts):
        self.parts, self.byte_count = iter(parts), 0

    def read(self, size):
        part = next(self.parts, b"") if size else b""
        self.byte_count += len(part)
        return part


@pytest.mark.parametrize("compress", [bytes, gzip.compress, compression.zstd.compress])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("\n", '{"text":"%s"}\n'),
        ("id,text\n", '1,"%s"\n'),
        ("id,text\n", '1,"a \\""quote\\"", %s"\n'),
        ("\n", "%s\n"),
    ],
)
def test_stream_is_read_incrementally(header, row, compress, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    rng = np.random.default_rng(0)
    part = compress("".join(row % rng.bytes(500).hex() for _ in range(200)).encode())
    # The first read ends inside the codec's signature.
    first = compress(header.encode())
    stream = GeneratedStream([first[:1], first[1:] or b"\n", *[part] * 1000])
    blocks = open_copy(stream, create_counters("n")).iter_blocks()
    assert len(next(blocks)().texts[0]) > 900
    assert stream.byte_count < 4 << 20
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", None)
    assert all(len(next(blocks)().texts[0]) > 900 for _ in range(10))


def test_stream_with_an_undecided_dialect_is_measured_as_a_whole(monkeypatch):
    monkeypatch.setattr(table_source, "_MAX_REPLAY_MEMORY_BYTES", 1000)
    content = b"id\ttext\n" + b"1\tplain\n" * 100_000 + b'2\t"open\n3\t"open\n'
    output = copy_table(content, create_counters("n"))[0]
    assert output.count(b"\n") == 100_003
    assert output.endswith(b'2\t"open\t100000\n3\t"open\t100001\n')


def test_only_the_suffix_makes_a_file_tab_separated(tmp_path):
    (directory := tmp_path / "export.tsv.parts").mkdir()
    (path := directory / "a.csv").write_text("one,x\ntwo,y\n")
    assert_reads_as(path, ["one", "two"], "xy", text_column=0, label_column=1)
    assert copy_table(path, create_counters("n"), text_column=0)[0] == b"one,x,0\ntwo,y,1\n"
