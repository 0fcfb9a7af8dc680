"""Table formats, headers and dialects, as the input of training and testing."""

import csv
import gzip
import io
import json
import os
import sys
import threading
from compression import zstd

import ftrs
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from ftrs.cli import main
from helpers import ROOT, generate_examples, split_labels
from table_helpers import (
    assert_reads_as,
    create_workbook,
    format_csv,
    format_json_lines,
    format_parquet,
    serialize_workbook,
    train_model,
)

TEXTS, LABEL_IDS = split_labels(generate_examples(200))
TEXTS[3] = 'a "quoted" text; with, marks\tand\ntwo lines'
LABELS = [["007", "7", "New York", "=sum", "中文", "1.10"][int(x)] for x in LABEL_IDS]
ROWS = [
    ["id", "body", "topic"],
    *([str(i), *row] for i, row in enumerate(zip(TEXTS, LABELS, strict=True))),
]
COLUMNS = {"text_column": "body", "label_column": "topic"}
FRAME = {name: cells for name, *cells in zip(*ROWS, strict=True)}
TITLED = [["Tickets, by topic", "", ""], ["", "", ""], *ROWS[:50], ["", "", ""], [], *ROWS[50:]]
PAIR = ["refund my card", "parcel is late"], ["billing", "delivery"]


def format_workbook(rows):
    book = create_workbook(Notes=[["Notes"]], Data=[[x or None for x in row] for row in rows])
    for cell in (cell for row in book["Data"] for cell in row if cell.value):
        cell.data_type = "s"
        if cell.column == 3 and cell.value.isdigit():
            cell.value, cell.number_format = int(cell.value), "0" * len(cell.value)
    return serialize_workbook(book)


FILES = {
    "csv": lambda: format_csv(ROWS),
    "semicolons and a BOM": lambda: format_csv(ROWS, "utf-8-sig", delimiter=";"),
    "utf-16 tsv": lambda: format_csv(ROWS, "utf-16", delimiter="\t"),
    "a title and empty rows": lambda: format_csv(TITLED, delimiter=";"),
    "sep= and CR": lambda: b"sep=,\r" + format_csv(ROWS, lineterminator="\r", quoting=1),
    "upper-case header": lambda: format_csv([["ID", " Body", "TOPIC"], *ROWS[1:]]),
    "concatenated": lambda: (
        format_csv(ROWS[:90]) + format_csv([["ID", " Body", "topic"], *ROWS[90:]], "utf-8-sig")
    ),
    "gzip": lambda: gzip.compress(format_csv(ROWS)),
    "jsonl": lambda: format_json_lines(ROWS).encode(),
    "utf-16 jsonl": lambda: format_json_lines(ROWS, "\r\n\r\n", ensure_ascii=False).encode(
        "utf-16"
    ),
    "zstd": lambda: zstd.compress(format_json_lines(ROWS).encode()),
    "json array": lambda: pd.DataFrame(FRAME).to_json(orient="records").encode(),
    "indented json array": lambda: pd.DataFrame(FRAME).to_json(orient="records", indent=2).encode(),
    "xlsx": lambda: format_workbook(TITLED),
    "parquet": lambda: format_parquet(FRAME),
}


@pytest.fixture(scope="module")
def expected_model():
    return train_model(TEXTS, labels=LABELS).to_bytes()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FILES)
def test_every_file_form_gives_the_same_model(form, expected_model, tmp_path):
    (tmp_path / "data").write_bytes(FILES[form]())
    assert train_model(tmp_path / "data", **COLUMNS).to_bytes() == expected_model
    assert train_model(io.BytesIO(FILES[form]()), **COLUMNS).to_bytes() == expected_model


@pytest.mark.parametrize("columns", [COLUMNS, {"text_column": 1, "label_column": 2}])
@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_every_data_frame_gives_the_same_model(frame, columns, expected_model):
    model = train_model(frame(FRAME), **columns)
    assert model.to_bytes() == expected_model
    assert model.test(frame(FRAME), **columns) == model.test(TEXTS, labels=LABELS)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("delimiter", ",;\t|")
def test_column_indexes_imply_no_header(delimiter):
    columns = {"text_column": 1, "label_column": 2}
    assert_reads_as(format_csv(ROWS[1:], delimiter=delimiter), TEXTS, LABELS, **columns)
    assert_reads_as(format_csv(ROWS, delimiter=delimiter), TEXTS, LABELS, header=True, **columns)
    titled = format_csv(TITLED, delimiter=delimiter)
    assert_reads_as(titled, TEXTS, LABELS, skip_rows=3, **columns)


def test_column_indexes_in_other_formats():
    columns = {"text_column": 1, "label_column": 2}
    assert_reads_as(format_workbook(ROWS[1:]), TEXTS, LABELS, sheet="Data", **columns)
    assert_reads_as(format_parquet(FRAME), TEXTS, LABELS, **columns)
    assert_reads_as(pd.DataFrame(ROWS[1:]), TEXTS, LABELS, **columns)
    with pytest.raises(ftrs.OptionError, match="JSON, so its columns need names"):
        train_model(io.BytesIO(FILES["jsonl"]()), **columns)
    with pytest.raises(ftrs.OptionError, match=r"no column 3; its columns are 0, 1, 2$"):
        train_model(io.BytesIO(format_csv(ROWS[1:])), text_column=3, label_column=2)


def test_header_that_is_read_as_a_row_gets_a_warning():
    with pytest.warns(ftrs.DataWarning, match="'topic' occurs only in the first row.*header=True"):
        train_model(io.BytesIO(format_csv(ROWS)), text_column=1, label_column=2)


def test_delimiter_is_inferred_from_the_whole_file():
    columns = {"text_column": 1, "label_column": 0}
    texts, labels = ["late, again"] * 30_000, ["a", "b"] * 15_000
    data = "".join(map("{}\t{}\n".format, labels, texts, strict=True)).encode()
    readings = r"with ',', line 1 is \['a\\tlate', ' again'\]; with '\\t'.*delimiter="
    with pytest.raises(ftrs.DataError, match=readings):
        train_model(io.BytesIO(data), **columns)
    assert_reads_as(data, texts, labels, delimiter="\t", **columns)
    assert_reads_as(data + b"a\tfine\n", [*texts, "fine"], [*labels, "a"], **columns)


def test_data_cell_that_equals_a_column_name_is_not_the_header():
    data = b"message,type\nhello,a\ntext,b\nmore,a\n"
    message = r"no column 'text'; its columns are 'message', 'type'.*skip_rows=2"
    with pytest.raises(ftrs.OptionError, match=message):
        ftrs.train_unsupervised(io.BytesIO(data), text_column="text")
    with pytest.raises(ftrs.OptionError, match="no column 'text'; its columns are 'message'"):
        train_model(io.BytesIO(data), label_column="type")


@pytest.mark.parametrize(
    ("data", "header"),
    [
        (b"review\tliked\nfresh bread\t1\ncold, bland, slow\t0\n", "'review', 'liked'"),
        (b",review,liked\n0,fresh bread,1\n1,cold soup,0\n", "'', 'review', 'liked'"),
    ],
)
def test_missing_column_error_lists_the_header(data, header):
    with pytest.raises(
        ftrs.OptionError, match=f"no column 'text'; its columns are {header}; text_"
    ):
        train_model(io.BytesIO(data), label_column="label")


@pytest.mark.parametrize("form", [form for form in FILES if "upper-case" not in form])
def test_misspelled_column_gets_a_suggestion(form):
    message = r"no column 'bdy'.*'id', 'body', 'topic'.*mean 'body'"
    with pytest.raises(ftrs.OptionError, match=message):
        train_model(io.BytesIO(FILES[form]()), text_column="bdy", label_column="topic")


def test_suggestion_escapes_control_characters():
    with pytest.raises(ftrs.OptionError, match=r"did you mean 'text\\x1b'") as error:
        train_model(io.BytesIO(b"text\x1b,label\na,b\n"), label_column="label")
    assert "\x1b" not in str(error.value)


def test_stray_quotes_in_tsv_are_text():
    texts = ['"Great" film', '"unclosed', '"plain"', 'said "so" twice']
    data = "text\tlabel\n" + "".join(map("{}\t{}\n".format, texts, "abab", strict=True))
    assert_reads_as(data.encode(), texts, "abab", label_column="label")


def test_two_stray_quotes_in_tsv_do_not_merge_rows():
    texts = ["refund", '"parcel is late', "charged twice", 'it never came"', "invoice"]
    data = ("text\tlabel\n" + "".join(map("{}\t{}\n".format, texts, "ababa", strict=True))).encode()
    with pytest.warns(ftrs.DataWarning, match="quoting=True"):
        assert_reads_as(data, texts, "ababa", label_column="label")
    merged = ["refund", "parcel is late\tb\ncharged twice\ta\nit never came", "invoice"]
    assert_reads_as(data, merged, "aba", label_column="label", quoting=True)


@pytest.mark.parametrize("columns", [["text", "label"], ["label", "text"]])
def test_tsv_that_pandas_quoted_is_unquoted(columns):
    frame = pd.DataFrame({"text": ['say "hi"', "two\nlines", "a\tb\nc"], "label": [*"aba"]})
    data = frame[columns].to_csv(sep="\t", index=False).encode()
    assert_reads_as(data, frame.text, frame.label, label_column="label")


@pytest.mark.parametrize("delimiter", ",\t")
def test_backslash_escapes_are_inferred(delimiter):
    data = '"say \\"hi\\",\nplease"|"a"\n"C:\\\\"|"b"\n'.replace("|", delimiter).encode()
    assert_reads_as(data, ['say "hi",\nplease', "C:\\"], "ab", text_column=0, label_column=1)


def test_trailing_tab_does_not_make_the_comma_the_delimiter(tmp_path):
    (path := tmp_path / "a.tsv").write_text("aa, bb\tx\ncc, dd\ty\nee, ff\tx\t\n")
    assert_reads_as(path, ["aa, bb", "cc, dd", "ee, ff"], "xyx", text_column=0, label_column=1)
    with pytest.raises(ftrs.DataError, match="ambiguous"):
        train_model(io.BytesIO(path.read_bytes()), text_column=0, label_column=1)


def test_merged_header_is_not_an_example():
    rows = [["text", "label", "source"], [None, None, "site"], *zip(*PAIR, strict=True)]
    book = create_workbook(Data=rows)
    for cells in ("A1:A2", "B1:B2"):
        book["Data"].merge_cells(cells)
    with pytest.warns(ftrs.DataWarning, match="skipped 1 of 3"):
        assert_reads_as(serialize_workbook(book), *PAIR, label_column="label")


def test_frame_that_cannot_be_indexed_by_name_is_rejected():
    with pytest.raises(ftrs.DataError, match="two columns named 'c'"):
        train_model(pd.DataFrame([["a", "x"]], columns=["c", "c"]), text_column=0, label_column=1)
    with pytest.raises(TypeError, match="LazyFrame is a lazy query"):
        train_model(pl.LazyFrame(FRAME), **COLUMNS)


def test_file_that_a_directory_repeats_is_read_once(tmp_path):
    (tmp_path / "a.csv").write_bytes(format_csv(ROWS))
    with pytest.warns(ftrs.DataWarning, match="skipped 1 duplicate"):
        assert_reads_as([tmp_path, tmp_path / "a.csv"], TEXTS, LABELS, **COLUMNS)


def test_space_before_a_quoted_cell_is_ignored():
    data = b'text, label\n"refund my card", "billing"\n"parcel is late", "delivery"\n'
    assert_reads_as(data, *PAIR, label_column="label")


def test_reading_csv_leaves_the_csv_module_unchanged():
    limit = csv.field_size_limit()
    texts = ["long " * limit, "short"]
    assert_reads_as(
        format_csv([["text", "y"], *zip(texts, "ab", strict=True)]), texts, "ab", label_column="y"
    )
    assert csv.field_size_limit() == limit


def test_workbook_cells_are_read_as_a_spreadsheet_shows_them():
    rows = [["text", "label"], ["refund_x000D_\nit", "billing_x000D_"], ["text", "label"]]
    rows += [["late", "delivery"], ["lost", None], ["failed lookup", "#N/A"]]
    book = create_workbook(Old=[["text", "label"], ["stale", "stale"]], March=rows)
    book["Old"].sheet_state, book.active = "hidden", 1
    book["March"].merge_cells("B4:B5")
    texts, labels = ["refund\r\nit", "late", "lost"], ["billing", "delivery", "delivery"]
    with pytest.warns(ftrs.DataWarning, match="skipped 1 of 4 row.*line 6"):
        assert_reads_as(serialize_workbook(book), texts, labels, label_column="label")


def test_sheet_option_selects_among_matching_sheets():
    header = ["text", "label"]
    data = serialize_workbook(
        create_workbook(
            May=[header, ["x", "a"], ["y", "b"]], June=[header, *zip(*PAIR, strict=True)]
        )
    )
    with pytest.warns(ftrs.DataWarning, match="only the sheet 'May'.*not 'June'; sheet="):
        assert_reads_as(data, "xy", "ab", label_column="label")
    for sheet in ("June", 1):
        assert_reads_as(data, *PAIR, label_column="label", sheet=sheet)
    with pytest.raises(ftrs.OptionError, match="no sheet 'July'; its sheets are 'May', 'June'"):
        train_model(io.BytesIO(data), label_column="label", sheet="July")


def test_directory_of_several_formats(expected_model, tmp_path):
    (tmp_path / "a.csv").write_bytes(format_csv(ROWS[:90]))
    (tmp_path / "b").mkdir()
    shard = gzip.compress(format_json_lines(ROWS[:1] + ROWS[90:]).encode())
    (tmp_path / "b/c.jsonl.gz").write_bytes(shard)
    (tmp_path / "latest").symlink_to("b")
    (tmp_path / "b/loop").symlink_to(tmp_path)
    (tmp_path / "0.csv").symlink_to("a.csv")
    for name in ("_SUCCESS", "part-00001", "1.zst", ".a.csv", "~$a.xlsx", "empty.jsonl"):
        (tmp_path / name).write_text("" if "empty" in name else "junk")
    with pytest.warns(ftrs.DataWarning) as warnings:
        assert train_model(tmp_path, **COLUMNS).to_bytes() == expected_model
        vectors = ftrs.train_unsupervised(
            tmp_path, text_column="body", min_count=1, bucket=99, verbose=0
        )
    skipped, empty = (str(x.message).replace(f"{tmp_path}/", "") for x in warnings[:2])
    assert skipped.endswith("path(s): 0.csv, 1.zst, b/loop, latest, part-00001")
    assert empty == "1 of 3 files have no text; the first is empty.jsonl"
    assert "quoted" in " ".join(vectors.words)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl.gz", b"", "no bytes"),
        ("a.csv.zst", b"", "no bytes"),
        ("a.parquet", b"", "no bytes"),
        ("a.jsonl.br", b"\x0b\x02", "only gzip and zstd"),
    ],
)
def test_unreadable_shard_is_an_error(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    (tmp_path / "b.csv").write_bytes(format_csv(ROWS))
    with pytest.raises(ftrs.DataError, match=f"{name}.*{message}"):
        train_model(tmp_path, **COLUMNS)


def test_empty_compressed_text_file_is_an_error(tmp_path):
    (tmp_path / "train.txt.gz").touch()
    with pytest.raises(ftrs.DataError, match="no bytes"):
        train_model(tmp_path / "train.txt.gz")


def test_named_pipe_is_read(expected_model, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    data = format_csv(ROWS, delimiter="\t")
    threading.Thread(target=pipe.write_bytes, args=[data], daemon=True).start()
    assert train_model(pipe, **COLUMNS).to_bytes() == expected_model


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_text_columns_are_joined_and_incomplete_rows_skipped(form):
    frame = {
        "a": ["red", None, " ", "green"],
        "b": ["fox", "hen", None, "ant"],
        "y": [["p", "q"], ["q"], ["p"], None],
    }
    rows = [list(frame), *zip(*frame.values(), strict=True)]
    files = {
        "csv": format_csv(rows),
        "jsonl": format_json_lines(rows).encode(),
        "parquet": format_parquet(frame),
    }
    with pytest.warns(ftrs.DataWarning, match="skipped 2 of 4 row"):
        assert_reads_as(
            files[form],
            ["red fox", "hen"],
            [["p", "q"], ["q"]],
            text_column=["a", "b"],
            label_column="y",
        )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"text,y\na,b\none, two,c\n", "line 3 .* 3 cells.*skip_malformed=True"),
        (b'text,y\n"a,b\nc,d\n', "line 2 .* quote is not closed"),
        (b'text,y\n"a\nb",c\n"d" e,f\n', "line 4 .* follows a closing quote"),
        (b"text,y,id\na,billing,1\nb,bil", "line 3 .* truncated"),
        (b"text,y\na,billing\nb,other\nc,bil", "line 4 .* truncated.*'bil'.*'billing'"),
        ("text,y\n你好,a\n".encode("gbk"), "line 2 .* encoding="),
        (b'{"text": "a", "y": 1}\n{"text": "b\n', "line 2 .* malformed"),
        (b'{"text": "a", "y": 1}\n{"text": ["a"], "y": 1}\n', "line 2 .* not a text"),
        (b'[{"text": "a", "y": 1},\n{"text": "b"', "not a valid JSON array.*line 2"),
        (b'{\n "rows": [\n  {"text": "a", "y": 1}\n ]\n}\n', "one JSON document"),
        (b'{"rows": [{"text": "a", "y": 1}]}', "one JSON document"),
        (b'{"text": {"0": "a"}, "y": {"0": 1}}', "one JSON document"),
        (b'{"text": "a", "y": [{"id": "billing"}]}', "line 1 .* labels are objects"),
        (b'{"text": "a", "y": {"id": "billing"}}', "line 1 .* label is an object"),
        (b'{"text": "a", "y": 1}\r{"text": "b", "y": 2}', "carriage return alone"),
        (b"text,y\na,b\nY,text\nb,a\n", "line 3 .* header with the columns in another order"),
        (b"text,y,y\na,b,c\n", "two columns"),
        (b"text,y\na,1.5\n\nb,N/A\nc,2\n", "'N/A' at line 4"),
        (b"PAR1junk", "Parquet"),
        (b"PK\x03\x04junk", "zip archive"),
    ],
)
def test_invalid_table_gets_an_error_that_names_the_cause(data, message):
    with pytest.raises(ftrs.DataError, match=message):
        train_model(io.BytesIO(data), label_column="y")


def test_malformed_first_row_is_reported_without_a_header():
    data = b'"stray,a\nrefund my card,billing\nparcel is late,delivery\n'
    with pytest.raises(ftrs.DataError, match=r"line 1 .* quote is not closed"):
        train_model(io.BytesIO(data), text_column=0, label_column=1)


def test_cell_may_be_full_of_another_delimiter():
    texts = ["a|" * 150_000, "b"]
    data = format_csv([["text", "y"], *zip(texts, "ab", strict=True)])
    assert_reads_as(data, texts, "ab", label_column="y")


def test_last_row_needs_no_line_terminator():
    assert_reads_as(
        b"text,y\nrefund my card,billing\nparcel is late,delivery", *PAIR, label_column="y"
    )


@pytest.mark.parametrize(
    "data",
    [
        b"text,y\nrefund my card,billing\nlate, again,delivery\n"
        b'"stray,x\n"parcel is late",delivery\n',
        b'text,y\n\n"stray,x\nrefund my card,billing\n"also" stray,x\nparcel is late,delivery\n',
        b'{"text": "refund my card", "y": "billing"}\n\n{"te\n]\n'
        b'{"text": "parcel is late", "y": "delivery"}',
    ],
)
def test_skip_malformed_counts_rows_and_keeps_the_others(data):
    with pytest.warns(ftrs.DataWarning, match="skipped 2 malformed row.*the first is line 3"):
        assert_reads_as(data, *PAIR, label_column="y", skip_malformed=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delimiter": "::"}, "delimiter must be one ASCII character"),
        ({"header": 0}, "header must be True or False"),
        ({"text_column": -1}, "names or indexes from 0"),
        ({"label_from_path": "directory"}, "cannot both be given"),
    ],
)
def test_invalid_table_option_is_rejected(options, message):
    with pytest.raises(ftrs.OptionError, match=message):
        train_model(FRAME, **COLUMNS | options)


@pytest.mark.parametrize(
    ("form", "line"), [("csv", 67), ("xlsx", 66), ("jsonl", 121), ("indented json array", 302)]
)
def test_mistake_has_its_line_in_the_file(form, line):
    rows = [[*row[:2], "wrong"] if row == ROWS[61] else row for row in TITLED]
    records = [row for row in rows[2:] if any(row)]
    data = {
        "csv": format_csv(rows),
        "xlsx": format_workbook(rows),
        "jsonl": format_json_lines(records, "\n\n").encode(),
        "indented json array": json.dumps(
            [dict(zip(ROWS[0], x, strict=True)) for x in records[1:]], indent=1
        ).encode(),
    }[form]
    for evaluate in (train_model(TEXTS, labels=LABELS).evaluate, ftrs.cross_validate):
        mistakes = evaluate(io.BytesIO(data), mistakes=200, **COLUMNS).mistakes
        assert [x.line for x in mistakes if x.labels == ("__label__wrong",)] == [line]


def test_encoding_option_decodes_the_file():
    assert_reads_as(format_csv(ROWS, "gb18030"), TEXTS, LABELS, encoding="gb18030", **COLUMNS)


def test_only_parquet_and_xlsx_need_the_extra(monkeypatch, expected_model):
    files = {form: io.BytesIO(FILES[form]()) for form in ("xlsx", "parquet", "jsonl", "csv")}
    for module in ("openpyxl", "pyarrow"):
        monkeypatch.setitem(sys.modules, module, None)
    for form in ("xlsx", "parquet"):
        with pytest.raises(ftrs.DataError, match=r"ftrs\[tables\]"):
            train_model(files.pop(form), **COLUMNS)
    assert all(train_model(file, **COLUMNS).to_bytes() == expected_model for file in files.values())


def test_command_line_reads_tables(tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_bytes(format_csv(ROWS))
    (tmp_path / "new.txt").write_text(TEXTS[0])
    flags = "--text-column body --label-column topic"
    assert main(f"supervised -input t.csv -output m --validation 0.2 {flags}".split()) == 0
    assert "held-out" in capfd.readouterr().err
    assert main(f"evaluate m.bin t.csv --json {flags}".split()) == 0
    assert set(json.loads(capfd.readouterr().out)["per_label"]) == set(LABELS)
    assert main(f"cross-validate -input t.csv --folds 2 --json {flags}".split()) == 0
    assert json.loads(capfd.readouterr().out)["lines"] == 200
    assert main(["predict-prob", "m.bin", "new.txt", "5", "--only", "7,New York"]) == 0
    words = capfd.readouterr().out.split()
    assert set(words[::2]) == {"__label__7", "__label__New%20York"}
    assert sum(map(float, words[1::2])) == pytest.approx(1, abs=1e-5)


def test_command_line_trains_evaluates_and_annotates_without_a_header(tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, *tickets = csv.reader((ROOT / "examples/tickets.csv").read_text().splitlines())
    rows = [[label, str(index % 3), text] for index, (text, label) in enumerate(tickets)]
    (tmp_path / "t.tsv").write_bytes(format_csv(rows, delimiter="\t"))
    flags = "--text-column 2 --label-column 0"
    assert main(f"supervised -input t.tsv -output m.bin -thread 1 {flags}".split()) == 0
    assert "Wrote m.bin.bin, m.bin.vec" in capfd.readouterr().err
    assert main(f"evaluate m.bin.bin t.tsv --json {flags}".split()) == 0
    assert json.loads(capfd.readouterr().out)["lines"] == len(rows)
    assert (
        main(
            [
                "annotate",
                "t.tsv",
                "--output",
                "o.tsv",
                "--model",
                "y=m.bin.bin",
                "--text-column",
                "2",
            ]
        )
        == 0
    )
    output = list(csv.reader((tmp_path / "o.tsv").read_text().splitlines(), delimiter="\t"))
    assert [row[:4] for row in output] == [[*row, row[0]] for row in rows]
    assert main(["annotate", "t.tsv", "--text-colum", "2"]) == 1
    assert "did you mean '--text-column'" in capfd.readouterr().err


def test_json_lines_may_contain_nan(tmp_path):
    nan, path = float("nan"), tmp_path / "rows.jsonl"
    rows = [{"x": -float("inf"), "text": "NaN pie", "y": "a"}, {"x": nan, "text": "goal", "y": "b"}]
    rows += [{"text": nan, "y": "a"}, {"text": "tea", "y": nan}]
    path.write_text("\n".join(map(json.dumps, rows)))
    with pytest.warns(ftrs.DataWarning, match="skipped 2 of 4"):
        model = ftrs.train_supervised(path, label_column="y", verbose=0)
    assert {"nan", "pie", "goal"} <= set(model.words) and "tea" not in model.words
    ftrs.annotate(path, tmp_path / "out.jsonl", model={"z": model}, verbose=0)
    output = (tmp_path / "out.jsonl").read_text().splitlines()
    assert [json.loads(row)["z"] for row in output[:3]] == ["a", "b", None]
    assert output[1].startswith('{"x": NaN,')


def test_validation_autotune_and_retraining_read_tables():
    path = ROOT / "examples/tickets.csv"
    options = {"text_column": 0, "label_column": 1, "header": True, "verbose": 0, "thread": 1}
    assert ftrs.train_supervised(path, validation=path, **options).history[-1]["precision"] > 0.9
    model = ftrs.train_supervised(
        path, autotune_validation_file=path, autotune_duration=1, **options
    )
    assert model.trials[0]["score"] > 0.9
    model.quantize(path, cutoff=500, retrain=True, **options)
    assert model.test(path, label_column="topic")[1] > 0.9
