"""Labels from table cells, indicator columns, partitions and paths."""

import gzip
import io
import random

import ftrs
import numpy as np
import pandas as pd
import pytest
from ftrs.cli import main
from table_helpers import assert_reads_as, format_csv, format_json_lines, train_model


def format_cells(cells):
    return format_csv([["text", "y"], *((f"text{i}", cell) for i, cell in enumerate(cells))])


def assert_cells_read_as(cells, labels, **options):
    texts = [f"text{i}" for i in range(len(cells))]
    assert_reads_as(format_cells(cells), texts, labels, label_column="y", **options)


def get_label_names(model):
    return set(ftrs.decode_label(model.labels))


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["0.5", "2", "1.25"], [0.5, 2, 1.25]),
        (["1.1", "1.10", "2"], None),
        (["1.5", "some", "other"], None),
        (["1.0", "2.0", "1"], [1, 2, 1]),
        (["1.0", "2.0", "beta"], None),
        (["['a' 'b']", "'=a", "Paris, France"], [["a", "b"], "=a", "Paris, France"]),
        (["[3]", "[12]", "[ 3 12]", "[3\n 7]"], [[3], [12], [3, 12], [3, 7]]),
        (["[np.str_('a'), np.str_('b')]", "('c', 'a')"], [["a", "b"], ["c", "a"]]),
        (["[a, b]", "[c]"], [["a", "b"], "c"]),
        (["{a,b}", "{a}", '{"b, c",a}'], [["a", "b"], "a", ["b, c", "a"]]),
        (['c("a", "b")', "a", "3", "[3]"], [["a", "b"], "a", "3", "3"]),
        (['["a\\/b", "\\ud83d\\ude00"]', "a/b"], [["a/b", "😀"], "a/b"]),
        (["[deleted]", "[removed]", "(none)"], None),
        (['{"a": 0.9, "b": 0.1}', "{'b': 1}", "a"], [{"a": 0.9, "b": 0.1}, {"b": 1}, "a"]),
        (["caf\u00e9", "cafe\u0301", "['cafe\u0301']", "tea"], ["café", "café", "café", "tea"]),
        (["positive", "very positive", "negative", "very negative"], None),
    ],
)
def test_cells_are_parsed(cells, labels):
    assert_cells_read_as(cells, labels or cells)


def test_spreadsheet_error_value_is_a_missing_label():
    with pytest.warns(ftrs.DataWarning, match="skipped 1 of 3"):
        assert_reads_as(
            format_cells(["a", "#N/A", "b"]), ["text0", "text2"], "ab", label_column="y"
        )


def test_null_marker_gets_a_warning():
    with pytest.warns(ftrs.DataWarning, match=r"read 'NA' in 1 row.* as a label"):
        assert_cells_read_as(["EU", "NA"], ["EU", "NA"])


@pytest.mark.parametrize("variant", ["café.", "ｃａｆé"])
def test_similar_labels_get_a_warning(variant):
    with pytest.warns(ftrs.DataWarning, match="1 pair"):
        train_model({"text": ["a", "b"], "y": ["café", variant]}, label_column="y")


@pytest.mark.parametrize("separator", [", ", "|", "、"])
def test_separator_is_inferred(separator):
    tags = [["a", "b c"], ["b c"], ["d", "a"], ["a"]]
    with pytest.warns(ftrs.DataWarning, match="several labels"):
        assert_cells_read_as([separator.join(row) for row in tags], tags)


@pytest.mark.parametrize("row_count", [100, 1000])
def test_long_tailed_tags_are_split_and_place_names_are_not(row_count):
    rng = random.Random(0)
    tags = [
        sorted({f"t{int(9000 ** rng.random())}" for _ in range(1 + i % 4)})
        for i in range(row_count)
    ]
    with pytest.warns(ftrs.DataWarning, match="several labels"):
        assert_cells_read_as(["; ".join(row) for row in tags], tags)
    cities = [f"town{i}, land{i % 9}" for i in range(row_count - 1)] + ["land1, land2"]
    with pytest.warns(ftrs.DataWarning, match="as one label"):
        assert_cells_read_as(cities, cities)


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["bug", "bug, urgent", "feature"], ","),
        (["Home, Garden", "Food, Drink", "Drink"], ","),
        (["a;b", "a;c", "b;c"], ";"),
        (["<urn:a>", "<urn:b>", "<urn:a> <urn:b>", "<urn:b> <urn:a>"], " "),
        (["1,5", "2"], ","),
    ],
)
def test_ambiguous_cells_need_label_separator(cells, separator):
    with pytest.raises(ftrs.DataError, match=f"label_separator='{separator}'.*label_separator=''"):
        train_model(io.BytesIO(format_cells(cells)), label_column="y")
    tags = [[part.strip() for part in cell.split(separator)] for cell in cells]
    assert_cells_read_as(cells, tags, label_separator=separator)
    assert_cells_read_as(cells, cells, label_separator="")


@pytest.mark.parametrize("order", [1, -1])
def test_separator_does_not_depend_on_row_order(order, tmp_path):
    rows = [["padding " * 20, "abc"[i % 3]] for i in range(10_000)]
    rows += [["more", cell] for cell in ("a, b", "b, c", "c, a")]
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(format_csv([["text", "y"], *rows[::order]])))
    with pytest.warns(ftrs.DataWarning, match="several labels"):
        assert get_label_names(train_model(tmp_path, label_column="y")) == {*"abc"}


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_shards_share_one_decision(names, tmp_path):
    for name, cells in zip(names, (["1.0", "2.0"], ["1.0", "beta"]), strict=True):
        (tmp_path / f"{name}.csv").write_bytes(format_cells(cells))
    assert get_label_names(train_model(tmp_path, label_column="y")) == {"1.0", "2.0", "beta"}


def test_evaluation_reads_cells_as_the_model_spells_them():
    cells = ["1.0", "Food, Drink", "Drink"]
    model = train_model(io.BytesIO(format_cells(cells)), label_column="y", label_separator="")
    for count in (1, 3):
        assert model.test(io.BytesIO(format_cells(cells[:count])), label_column="y") == (
            count,
            1,
            1,
        )


@pytest.mark.parametrize("form", ["csv", "numpy", "bare", "jsonl"])
def test_multi_hot_lists_are_rejected(form):
    cells = [[1, 0, 0], [0, 1, 0], [1, 0, 1]]
    files = {
        "csv": format_cells(cells),
        "bare": format_cells(",".join(map(str, row)) for row in cells),
        "numpy": format_cells(np.array(cells, float)),
        "jsonl": format_json_lines([["text", "y"], *zip("abc", cells, strict=True)]).encode(),
    }
    with pytest.raises(ftrs.DataError, match="matrix of 0s and 1s"):
        train_model(io.BytesIO(files[form]), label_column="y")


def test_repeating_decimals_are_classes():
    rows = [["text", "y"], *[["diabetes", "250.01"], ["pressure", "401.9"], ["flu", "487.10"]] * 3]
    with pytest.warns(ftrs.DataWarning, match="as classes; regression=True"):
        model = ftrs.train_supervised(
            io.BytesIO(format_csv(rows)), label_column="y", verbose=0, thread=1
        )
    assert model.predict("flu")[0] == ("__label__487.10",) and not model.regression
    expected_value = model.predict_proba(["flu"])[0] @ [
        *map(float, ftrs.decode_label(model.labels))
    ]
    assert model.score("flu")[0] == pytest.approx(expected_value)


def test_indicator_columns_give_labels():
    texts, labels = (
        ["refund", "late", "both", "neither"],
        [["billing"], ["delivery"], ["billing", "delivery"], []],
    )
    data = b"text,billing,delivery\nrefund,1,0\nlate,,TRUE\nboth,1.0,1\nneither,0,0\n"
    assert_reads_as(data, texts, labels, label_column=["billing", "delivery"])
    assert_reads_as(data, texts, labels, label_column=[1, 2], header=True)
    frame = pd.DataFrame({"text": ["x", "y"], "a": [0.9, 0.2], "b": [False, True]})
    assert_reads_as(frame, "xy", [{"a": 0.9}, {"a": 0.2, "b": 1}], label_column=["a", "b"])
    with pytest.raises(
        ftrs.DataError, match=r"line 3 .* 'a' must hold 0, 1 or a probability, not '-1'"
    ):
        train_model(io.BytesIO(b"text,a,b\nx,0,1\ny,-1,1\n"), label_column=["a", "b"])


def test_command_line_takes_indicator_columns(tmp_path):
    (tmp_path / "t.csv").write_text("text,a,b\nx,1,0\ny,1,1\n")
    words = ["supervised", "-input", tmp_path / "t.csv", "-output", tmp_path / "m"]
    assert main([*map(str, words), "--label-column", "a", "--label-column", "b"]) == 0
    assert get_label_names(ftrs.load_model(tmp_path / "m.bin")) == {"a", "b"}


@pytest.mark.parametrize("form", ["parquet", "csv", "jsonl"])
def test_hive_partitions_give_labels(form, tmp_path):
    for directory, text in [("label=a", "x"), ("label=b%2Fc/year=2027", "y")]:
        (tmp_path / directory).mkdir(parents=True)
        frame, path = pd.DataFrame({"text": [text]}), tmp_path / directory / f"part-0.{form}"
        write = {"parquet": frame.to_parquet, "csv": frame.to_csv}.get(form)
        write(path) if write else frame.to_json(path, orient="records", lines=True)
    assert_reads_as(tmp_path, "xy", ["a", "b/c"], label_column="label")


def test_directory_names_label_documents_and_shards(tmp_path):
    files = {
        "billing/1.txt": "refund\nmy card\n".encode("utf-16"),
        "billing/2": b"charged, twice",
        "delivery/0.jsonl.gz": gzip.compress(b'{"text": "late"}\n{"text": "lost"}\n'),
        "README.txt": b"About this data set",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    texts, labels = (
        ["refund\nmy card", "charged, twice", "late", "lost"],
        ["billing"] * 2 + ["delivery"] * 2,
    )
    with pytest.warns(ftrs.DataWarning, match="skipped 1 duplicate or non-table.*README"):
        assert_reads_as(tmp_path, texts, labels, label_from_path="directory")


def test_file_names_label_lines_and_shards(tmp_path):
    paths = [tmp_path / "cc.txt", tmp_path / "hq.jsonl.gz"]
    paths[0].write_text("buy now\n\n__label__hq click, here\n")
    paths[1].write_bytes(gzip.compress(b'{"text": "a proof"}\n'))
    texts = ["buy now", "__label__hq click, here", "a proof"]
    assert_reads_as(paths, texts, ["cc", "cc", "hq"], label_from_path="filename")
    for sources in (paths, [*map(str, paths)]):
        with pytest.raises(ftrs.DataError, match=r"are file names.*label_from_path="):
            train_model(sources, labels=["cc", "hq"])


def test_single_label_gets_a_warning():
    with pytest.warns(ftrs.DataWarning, match="every example has the label '1'"):
        train_model(io.BytesIO(format_cells(["1", "1"])), label_column="y")
