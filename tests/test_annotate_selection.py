"""annotate: conditions on existing columns, top fractions, partitions and rejected rows."""

import csv
import datetime
import io
import json
import re
import subprocess
import sys
import warnings
from collections import Counter
from decimal import Decimal
from urllib.parse import unquote

import duckdb
import ftrs
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from annotate_helpers import (
    TEXTS,
    generate_json_lines,
    get_model,
    predict_labels,
    read_json_lines,
    read_visible_files,
    run_annotate,
    write_json_lines,
    write_shards,
)
from ftrs._annotate.checkpoint import Checkpoint
from ftrs._annotate.cutoffs import TopFilter, find_cutoffs
from ftrs._annotate.predictors import ScorePredictor
from ftrs._annotate.quantiles import QuantileSketch, Sample
from ftrs._files import open_output
from ftrs.cli import main
from helpers import ROOT, generate_examples, split_labels


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_rows(directory, pattern="*.jsonl*"):
    paths = sorted(path for path in directory.rglob(pattern) if path.name[0] != ".")
    return [row for path in paths for row in read_json_lines(path)]


CELLS = [
    {"year": 2019, "day": "2024-01-30", "meta": {"tags": ["a"], "open": True}},
    {"year": 2020.0, "day": "2024-01-31T23:00:00Z", "meta": {"tags": ["b", "c"], "open": False}},
    {"year": "2021", "day": "2024-02-01", "meta": {"tags": []}},
    {"year": None, "day": ""},
    {"year": 2**53 + 1},
]


@pytest.mark.parametrize(
    ("keep", "expected"),
    [
        ("year>=2020", [1, 2, 4]),
        ("year=2020,2021", [1, 2]),
        ("year==2020", [1]),
        ("year!=2020", [0, 2, 4]),
        (f"year>{2**53}", [4]),
        ("day<=2024-01-31", [0, 1]),
        ("day=*", [0, 1, 2]),
        ("meta.tags=c", [1]),
        ("meta.tags!=c", [0]),
        ("meta.open=true", [0]),
        ("meta.open=True", [0]),
        ("meta.open!=FALSE", [0]),
        (["meta.open!=true", "topic=*"], [1]),
    ],
)
def test_keep_tests_existing_and_nested_columns(keep, expected, tmp_path):
    rows = [{"id": index, "text": TEXTS[0], **cells} for index, cells in enumerate(CELLS)]
    run_annotate(write_json_lines(tmp_path / "a.jsonl", rows), "b.jsonl", keep=keep)
    assert [row["id"] for row in read_json_lines(tmp_path / "b.jsonl")] == expected


def test_mistyped_name_is_reported_before_a_stream_ends():
    source = io.BytesIO(generate_json_lines(100_000))
    with (
        warnings.catch_warnings(action="error", category=ftrs.DataWarning),
        pytest.raises(ftrs.DataWarning, match=r"so far, .* no column 'topc'.*mean 'topic'"),
    ):
        run_annotate(source, "out.jsonl", keep="topc=中文", thread=1)
    assert source.tell() < len(source.getvalue()) / 2


def test_key_that_first_occurs_in_the_last_row_is_accepted():
    source = io.BytesIO(generate_json_lines(30_000) + b'{"text": "x", "year": 2020}')
    with pytest.warns(ftrs.DataWarning, match=r"so far, .* no column 'year'"):
        assert run_annotate(source, "out.jsonl", keep="year=2020", thread=1).kept == 1


def test_keep_reads_csv_parquet_and_partition_directories(tmp_path):
    (directory := tmp_path / "in/year=2020").mkdir(parents=True)
    days = [datetime.date(2024, 1, day) for day in (1, 2, 3)]
    pq.write_table(pa.table({"text": TEXTS[:3], "day": days}), directory / "a.parquet")
    (directory / "b.csv").write_text("text,day\n" + "".join(f"x,{day}\n" for day in days))
    assert run_annotate("in", "out", keep=["year>=2020", "day>2024-01-01"]).kept == 4
    assert run_annotate("in", "out", keep="year<2020").kept == 0


@pytest.mark.parametrize(
    ("suffix", "cells", "keep", "expected"),
    [
        (".parquet", [Decimal("1.10"), Decimal("1.11"), None], "x=1.1", [0]),
        (".parquet", [Decimal("2.00"), Decimal("2.01"), None], "x!=2", [1]),
        (".parquet", pa.array([0.7, 0.69, None], pa.float32()), "x>=0.7", [0]),
        (".parquet", pa.array([np.nan, np.inf, 0.1], pa.float32()), "x=0.1", [2]),
        (".parquet", [datetime.datetime(2024, 1, x, 9) for x in (1, 2, 10)], "x=2024-01-01", [0]),
        (".csv", ["2024-01-31", "2024-02-01T09:00", "n/a"], "x!=2024-01", [1, 2]),
        (".csv", ["True", "TRUE", "False"], "x=true", [0, 1]),
        (".csv", ["2020.0", "2020", "2020.5"], "x=2020", [0, 1]),
        (".csv", ["007", "7", "1.10"], "x=007,1.1", [0]),
        (".csv", [" en", " de", " "], "x!=en", [1]),
        (".csv", [" 1", " 3", " "], "x>2", [1]),
        (".csv", [">50K", "<=50K", "=1"], "x == >50K", [0]),
        (".csv", [">50K", "<=50K", "=1"], "x != =1", [0, 1]),
    ],
)
def test_keep_compares_cells_by_value(suffix, cells, keep, expected, tmp_path):
    source, output = tmp_path / f"a{suffix}", tmp_path / f"b{suffix}"
    write_table(source, {"id": range(3), "text": TEXTS[:3], "x": cells})
    run_annotate(source, output, keep=keep)
    assert read_ids(output) == expected


@pytest.mark.parametrize("name", ["year", "topic_probability"])
@pytest.mark.parametrize(
    ("operator", "expected"),
    [
        ("=>", ">="),
        ("= > ", ">="),
        ("=<", "<="),
        ("<>", "!="),
        ("=!", "!="),
        ("===", "="),
        ("!==", "!="),
    ],
)
def test_misspelled_operator_is_an_error_with_the_correction(name, operator, expected):
    with pytest.raises(ftrs.OptionError, match=f"not an operator; write '{name}{expected}1'"):
        run_annotate(io.BytesIO(b'{"text": "x", "year": 1}'), "out", keep=f"{name}{operator}1")


@pytest.mark.parametrize("options", [{"keep": "day>2024-01-01"}, {"partition_by": "day"}])
@pytest.mark.parametrize(
    "days",
    [
        pa.array([10**15], pa.timestamp("ms")),
        pa.array([-(10**15)], pa.timestamp("ms", "UTC")),
        pa.array([10**7], pa.date32()),
    ],
)
def test_date_out_of_range_is_a_data_error(days, options):
    pq.write_table(pa.table({"text": ["x"], "day": days}), "a.parquet")
    with pytest.raises(ftrs.DataError, match=r"'day' of .*a\.parquet .* from 1 to 9999"):
        run_annotate("a.parquet", "out", **options)


@pytest.mark.parametrize("keep", [(), "id>=2"])
def test_filter_keeps_the_index_of_parquet_that_was_written_in_chunks(keep):
    frame = pd.DataFrame({"id": range(4), "text": TEXTS[:4]}, pd.RangeIndex(10, 14))
    chunks = [pa.Table.from_pandas(frame[:2]), pa.Table.from_pandas(frame[2:])]
    pq.write_table(pa.concat_tables(chunks), "a.parquet")
    run_annotate("a.parquet", "b.parquet", keep=keep)
    expected = pd.read_parquet("a.parquet")["id"].iloc[2 if keep else 0 :]
    assert pd.read_parquet("b.parquet")["id"].to_dict() == expected.to_dict()


def test_cell_that_is_not_a_number_is_an_error(tmp_path):
    write_json_lines(tmp_path / "a.jsonl", [{"text": "x", "year": "n/a"}])
    with pytest.raises(ftrs.DataError, match=r"'year' of .*a\.jsonl, 'n/a' is not a number"):
        run_annotate("a.jsonl", "out", keep="year>1")


def test_nested_columns_are_added_tested_and_partitioned(tmp_path):
    rows = [{"page": {"body": text}, "metadata": {"id": i}} for i, text in enumerate(TEXTS)]
    write_json_lines(tmp_path / "a.jsonl", rows)
    options = {"model": {"metadata.lang": get_model()}, "partition_by": "metadata.lang"}
    run_annotate("a.jsonl", "out", text_column="page.body", keep="metadata.id<100", **options)
    output = read_json_lines(tmp_path / "out/metadata.lang=中文/a.jsonl")
    expected = [i for i, label in enumerate(predict_labels(TEXTS[:100])) if label == "中文"]
    assert [row["metadata"]["id"] for row in output] == expected
    assert list(output[0]["metadata"]) == ["id", "lang", "lang_probability"]


def write_table(path, columns):
    rows = pa.table(columns).to_pylist()
    if path.suffix == ".parquet":
        pq.write_table(pa.table(columns), path, row_group_size=100)
    elif path.suffix == ".csv":
        with open(path, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([columns, *(row.values() for row in rows)])
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows))
    else:
        write_json_lines(path, rows)


def read_ids(path):
    if path.suffix == ".parquet":
        return pq.ParquetFile(path).read()["id"].to_pylist()
    if path.suffix == ".csv":
        return [int(row["id"]) for row in csv.DictReader(path.read_text("utf-8").splitlines())]
    rows = json.loads(path.read_bytes()) if path.suffix == ".json" else read_json_lines(path)
    return [row["id"] for row in rows]


@pytest.mark.parametrize("name", ["a.jsonl.zst", "a.csv", "a.parquet", "a.json"])
def test_every_row_is_in_one_partition_or_rejected(name, tmp_path):
    write_table(tmp_path / name, {"id": list(range(301)), "text": [*TEXTS, " "]})
    summary = run_annotate(name, "out", keep="id>=10", partition_by="topic", rejected="rest")
    directories = {"=1+1": "topic=%3D1+1", "a, b": "topic=a, b", "中文": "topic=中文"}
    labels = predict_labels(TEXTS)
    expected = {x: [i for i in range(10, 300) if labels[i] == y] for y, x in directories.items()}
    assert {x.parent.name: read_ids(x) for x in (tmp_path / "out").glob(f"*/{name}")} == expected
    assert read_ids(tmp_path / "rest" / name) == [*range(10), 300]
    assert summary.partitions == {directory: len(ids) for directory, ids in expected.items()}
    assert (summary.kept, summary.rejected) == (290, 11)


@pytest.mark.parametrize("writer", ["pandas", "duckdb"])
def test_partitioned_parquet_is_one_table_for_every_reader(writer, tmp_path):
    frame = pd.DataFrame({"text": TEXTS, "site": ["a", "b"] * 150})
    (frame if writer == "pandas" else duckdb.from_df(frame)).to_parquet("a.parquet")
    run_annotate("a.parquet", "out", partition_by=["site", "topic"])
    expected = sorted(zip(TEXTS, frame["site"], predict_labels(TEXTS), strict=True))
    for table in (
        pd.read_parquet("out"),
        pl.read_parquet("out/**/*.parquet", hive_partitioning=True),
        duckdb.read_parquet("out/*/*/*.parquet").df(),
    ):
        assert sorted(zip(table["text"], table["site"], table["topic"], strict=True)) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["a", None], "'x' is null in some rows"),
        ([2020, 2021], "'x' has the type int64"),
        ([True, False], "'x' has the type bool"),
        (["0", "1"], "the values of 'x' are integers"),
    ],
)
def test_warning_names_the_option_that_pandas_needs_for_partitions(cells, message):
    frame = pd.DataFrame({"text": TEXTS[:2], "x": cells})
    frame.to_parquet("a.parquet")
    with pytest.warns(ftrs.DataWarning, match=f"{message}, .*partitioning=None"):
        run_annotate("a.parquet", "out", partition_by=["topic", "x"])
    result = pd.read_parquet("out", partitioning=None).sort_index()
    pd.testing.assert_series_equal(result["x"].astype(frame["x"].dtype), frame["x"])


def test_pandas_reads_partitions_of_a_categorical_with_the_input_index():
    pd.DataFrame({"text": TEXTS[:3], "x": pd.Categorical([*"bab"])}).to_parquet("a.parquet")
    with warnings.catch_warnings(action="error", category=ftrs.DataWarning):
        run_annotate("a.parquet", "out", partition_by="x", rejected="rejected")
    assert pd.read_parquet("out")["x"].to_dict() == {0: "b", 1: "a", 2: "b"}


def test_any_value_is_a_safe_and_distinct_directory(tmp_path):
    values = ["..", ".", "../../x", "a/b", "a%2Fb", "a\\b", "C:", "a.", "a ", "\0\n\x1b", "\ud83d"]
    values += ["__HIVE_DEFAULT_PARTITION__", "中" * 200, "中" * 201, "/" * 200, None]
    write_json_lines(tmp_path / "a.jsonl", [{"text": "x", "v": value} for value in values])
    run_annotate("a.jsonl", "out/deep", partition_by="v")
    paths = {read_json_lines(path)[0]["v"]: path for path in tmp_path.glob("out/deep/*/a.jsonl")}
    assert paths.keys() == set(values) and len(read_visible_files(tmp_path)) == len(values) + 1
    assert paths.pop(None).parent.name == "v=__HIVE_DEFAULT_PARTITION__"
    for value, path in paths.items():
        name = path.parent.name
        assert not re.search(r'[<>:"\\|?*\x00-\x1f]|[. ]$', name)
        assert len(value) > 100 or unquote(name, errors="surrogatepass") == f"v={value}"


def test_two_thousand_partitions_need_few_open_files(tmp_path):
    rows = [{"id": i, "v": i % 2000, "text": TEXTS[i % 300] * 8} for i in range(20_000)]
    write_json_lines(tmp_path / "a.jsonl.zst", rows)
    get_model().save_model("m.bin")
    command = "ulimit -n 32; $0 -m ftrs annotate a.jsonl.zst --output out --model t=m.bin"
    subprocess.run(["bash", "-c", f"{command} --partition-by v", sys.executable], check=True)
    for value in range(2000):
        ids = read_ids(tmp_path / f"out/v={value}/a.jsonl.zst")
        assert ids == list(range(value, 20_000, 2000))


def test_failed_partition_fails_the_shard_and_a_rerun_completes_it(tmp_path, monkeypatch):
    def open_or_fail(path):
        if path.parent.name == "v=50":
            raise OSError("no space left")
        return open_output(path)

    write_json_lines(
        tmp_path / "a.jsonl", [{"id": i, "v": i % 100, "text": "x"} for i in range(300)]
    )
    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space left"):
        patch.setattr("ftrs._annotate.outputs.open_output", open_or_fail)
        run_annotate("a.jsonl", "out", partition_by="v")
    expected = {f"v={value}": list(range(value, 300, 100)) for value in range(100)}

    def read_partitions():
        return {x.parent.name: read_ids(x) for x in (tmp_path / "out").glob("*/*")}

    assert read_partitions().items() < expected.items()
    assert run_annotate("a.jsonl", "out", partition_by="v").skipped_files == 0
    assert read_partitions() == expected


def test_rerun_removes_stale_partitions_and_protects_edited_ones(tmp_path):
    write_shards(tmp_path / "in", 2, 300)
    options = {"partition_by": "topic", "rejected": "in/rest"}
    run_annotate("in", "in/out", **options)
    summary = run_annotate("in", "in/out", **options)
    assert (summary.skipped_files, summary.ignored) == (2, [])
    edited = tmp_path / "in/out/topic=a, b/0.jsonl"
    edited.write_text("{}\n")
    with pytest.raises(ftrs.OptionError, match="was edited"):
        run_annotate("in", "in/out", keep="topic=中文", **options)
    assert edited.read_text() == "{}\n"
    run_annotate("in", "in/out", keep="topic=中文", overwrite=True, **options)
    names = read_visible_files(tmp_path / "in/out").keys()
    assert names == {"topic=中文/0.jsonl", "topic=中文/1.jsonl"}


@pytest.mark.parametrize(("source", "message"), [("a.jsonl", "no record"), (None, "the input")])
def test_partition_replaces_no_foreign_file_and_no_input(source, message, tmp_path):
    rows = [{"text": text} for text in TEXTS]
    existing = write_json_lines(tmp_path / "out/k=1/a.jsonl", [row | {"k": 1} for row in rows])
    write_json_lines(tmp_path / "a.jsonl", [row | {"k": 1} for row in rows])
    content = existing.read_bytes()
    with pytest.raises(ftrs.OptionError, match=message):
        run_annotate(source or existing, "out", partition_by="k", overwrite=source is None)
    assert existing.read_bytes() == content


def test_partitions_that_are_one_directory_are_refused(tmp_path):
    """A link stands in for a file system that ignores case."""
    write_json_lines(tmp_path / "a.jsonl", [{"text": "x", "v": value} for value in "aA"])
    (tmp_path / "out/v=a").mkdir(parents=True)
    if not (alias := tmp_path / "out/v=A").exists():
        alias.symlink_to("v=a")
    with pytest.raises(ftrs.FileError, match="are the same file"):
        run_annotate("a.jsonl", "out", partition_by="v")


@pytest.mark.parametrize("seed", range(6))
def test_cutoffs_keep_exactly_the_highest_scores(seed):
    rng = np.random.default_rng(seed)
    pool = [rng.normal(size=5000), [-0.0, 0.0, 1.0, np.nan], [1.0], 1 - rng.random(99) * 1e-13]
    shards = [
        [rng.choice(pool[seed % 4], (1, rng.integers(500))) for _ in range(rng.integers(4))]
        for _ in range(8)
    ]
    fraction, masks = rng.choice([0.01, 0.1, 0.9, 1]), []
    for blocks, cutoffs in zip(shards, find_cutoffs(shards, [fraction]), strict=True):
        masks += map(TopFilter(cutoffs).compute_mask, blocks)
    scores = np.concatenate([block[0] for blocks in shards for block in blocks])
    ranked = np.sort(scores[~np.isnan(scores)])
    expected = ranked[len(ranked) - round(fraction * len(ranked)) :]
    assert np.array_equal(np.sort(scores[np.concatenate(masks)]), expected)


@pytest.fixture
def skewed_shards(tmp_path):
    """Write shards that are sorted by score, and return all scores in order."""
    texts = split_labels(generate_examples(30_000, labels=3, seed=1))[0]
    texts = [texts[index] for index in np.argsort(get_model().score(texts, "中文"))]
    for index, ids in enumerate(np.split(np.arange(30_000), [100, 25_000])):
        rows = [{"id": i, "odd": i % 2, "text": texts[i]} for i in ids.tolist()]
        write_json_lines(tmp_path / f"in/{index}.jsonl", rows)
    return get_model().score(texts, "中文")


def keep_top_fifth(output, **options):
    score = {"q": (get_model(), "中文")}
    return run_annotate("in", output, score=score, keep_top={"q": 0.2}, **options)


@pytest.fixture
def scored_counts(monkeypatch):
    counts, predict = [], ScorePredictor.predict
    counting = lambda self, texts, *rest: counts.append(len(texts)) or predict(self, texts, *rest)  # noqa: E731
    monkeypatch.setattr(ScorePredictor, "predict", counting)
    return counts


def test_keep_top_scores_once_and_ranks_the_rows_that_meet_keep(
    skewed_shards, scored_counts, tmp_path
):
    summary = keep_top_fifth("out", keep="odd=1", rejected="rest", k=2, segment="line")
    kept, rejected = read_rows(tmp_path / "out"), read_rows(tmp_path / "rest")
    assert [row["q"] for row in kept] == skewed_shards[1::2][-3000:].tolist()
    assert summary.cutoffs == {"q": kept[0]["q"]} and sum(scored_counts) == 30_000
    run_annotate("in", "all", score={"q": (get_model(), "中文")}, k=2, segment="line")
    assert sorted(kept + rejected, key=lambda row: row["id"]) == read_rows(tmp_path / "all")
    assert not list(tmp_path.rglob("*scores"))
    for fraction, value in summary.quantiles["q"].items():
        assert np.mean(skewed_shards < value) - 0.002 <= fraction
        assert np.mean(skewed_shards <= value) + 0.002 >= fraction


def test_interrupted_keep_top_resumes_with_the_same_cutoff(
    skewed_shards, scored_counts, tmp_path, monkeypatch
):
    def interrupt_second_shard(self, *arguments):
        if (tmp_path / "out/0.jsonl").exists():
            raise KeyboardInterrupt
        return save_pending(self, *arguments)

    save_pending = Checkpoint.save_pending
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save_pending", interrupt_second_shard)
        keep_top_fifth("out", thread=1)
    resumed = keep_top_fifth("out")
    assert (resumed.skipped_files, sum(scored_counts)) == (1, 30_000)
    (tmp_path / "out/2.jsonl").unlink()
    assert keep_top_fifth("out").skipped_files == 2 and sum(scored_counts) == 35_000
    assert keep_top_fifth("clean").to_dict() == resumed.to_dict() | {"skipped_files": 0}
    assert read_visible_files(tmp_path / "out") == read_visible_files(tmp_path / "clean")
    (tmp_path / "in/2.jsonl").unlink()
    assert keep_top_fifth("out").kept == 5000


def test_keep_top_writes_nothing_until_every_input_is_scored(tmp_path):
    (write_shards(tmp_path / "in", 2, 300) / "2.jsonl").write_text('{"text": "cut\n')
    with pytest.raises(ftrs.DataError, match=r"1 of 3 files failed:\n.*2\.jsonl"):
        keep_top_fifth("out")
    assert not read_visible_files(tmp_path / "out")
    assert keep_top_fifth("out", skip_malformed=True).kept == 120


def test_keep_top_takes_existing_columns_and_inputs_without_scores(tmp_path):
    write_shards(tmp_path / "in", 1, 300)
    run_annotate("in", "out", keep_top={"id": 0.1})
    assert read_ids(tmp_path / "out/0.jsonl") == list(range(270, 300))
    summary = run_annotate("in", "out", keep="id<0", keep_top={"id": 0.1})
    assert (summary.kept, summary.cutoffs) == (0, {"id": None})


@pytest.mark.parametrize("names", [("id", "rank"), ("rank", "id")])
def test_keep_top_keeps_no_row_if_one_of_its_columns_has_no_score(names, tmp_path):
    (tmp_path / "a.csv").write_text("id,rank,text\n" + "".join(f"{i},,x\n" for i in range(10)))
    summary = run_annotate("a.csv", "b.csv", keep_top=dict.fromkeys(names, 0.2))
    assert (read_ids(tmp_path / "b.csv"), summary.cutoffs) == ([], {"id": 8, "rank": None})


def test_quantile_sketch_stays_small_and_accurate_on_sorted_input():
    sketch = QuantileSketch()
    for block in np.arange(3_000_000.0).reshape(-1, 1000):
        sketch.add(Sample(block, len(block)))
    assert sum(len(sample.values) for sample in sketch.get_samples()) < 150_000
    for fraction, value in sketch.compute_quantiles((0.01, 0.5, 0.99)).items():
        assert value / 3e6 == pytest.approx(fraction, abs=5e-4)


def get_documented_job(heading):
    page = (ROOT / "docs/annotate.md").read_text("utf-8")
    script = re.search(rf"## {heading}.*?```sh\n(.*?)```", page, re.S)[1]
    return [line.split()[1:] for line in script.replace("\\\n", "").splitlines()]


def test_documented_dclm_job_keeps_the_best_tenth(tmp_path):
    texts, labels = split_labels(generate_examples(3000, labels=2))
    rows = [{"text": x, "is_hq": label == "1"} for x, label in zip(texts, labels, strict=True)]
    for name, is_hq in (("hq", True), ("cc", False)):
        examples = [row for row in rows[:1000] if row["is_hq"] == is_hq]
        write_json_lines(tmp_path / f"examples/{name}/0.jsonl.zst", examples[::2])
        write_json_lines(tmp_path / f"examples/{name}/1.jsonl.zst", examples[1::2])
    for index in (1, 2):
        write_json_lines(tmp_path / f"crawl/{index}.jsonl.zst", rows[1000 * index :][:1000])
    assert [main(words) for words in get_documented_job("Keep the top")] == [0, 0]
    kept = read_rows(tmp_path / "kept")
    assert len(kept) == 200 and all(row["is_hq"] for row in kept)


def test_documented_fineweb_job_splits_by_language(tmp_path, capsys):
    texts, labels = split_labels(generate_examples(1500, labels=3))
    names = [("en", "de", "zh")[int(label)] for label in labels]
    model = ftrs.train_supervised(texts[:300], labels=names[:300], verbose=0, thread=1)
    model.save_model("lid.bin")
    (tmp_path / "thresholds.json").write_text(json.dumps(thresholds := {"en": 0.99, "de": 0.7}))
    write_json_lines(tmp_path / "crawl/0.jsonl.zst", [{"text": text} for text in texts[300:]])
    (words,) = get_documented_job("Split by language")
    assert main([*words, "--json"]) == 0
    tokens, _ = model.predict(texts[300:], threshold=thresholds)
    expected = [next(iter(x), None) for x in ftrs.decode_label(tokens)]
    for name, directory in [(None, "rejected"), *((x, f"languages/lang={x}") for x in set(names))]:
        selected = [text for text, x in zip(texts[300:], expected, strict=True) if x == name]
        assert [row["text"] for row in read_rows(tmp_path / directory)] == selected != []
    summary, counts = json.loads(capsys.readouterr().out), Counter(expected)
    assert (summary["rejected"], summary["labels"]["lang"]) == (counts.pop(None), counts)
    assert 0 < summary["quantiles"]["lang_probability"]["0.5"] <= 1
