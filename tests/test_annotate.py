"""annotate: new columns, filters, overwrite protection and interrupted runs."""

import csv
import gzip
import io
import json
import os
import subprocess
import sys
from compression import zstd
from concurrent.futures import ThreadPoolExecutor

import ftrs
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from annotate_helpers import (
    LABELS,
    TEXTS,
    generate_json_lines,
    get_model,
    predict_labels,
    read_json_lines,
    write_shards,
)
from clusters import local_ray
from ftrs._annotate.checkpoint import Checkpoint
from ftrs.cli import main
from helpers import ROOT, require_module, wait_until


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.bin"
    get_model().save_model(path)
    return path


@pytest.fixture(scope="module")
def predictions():
    return predict_labels(TEXTS)


@pytest.fixture
def annotate(model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    defaults = {"model": {"topic": model_file}, "verbose": 0}
    return lambda *paths, **options: ftrs.annotate(*paths, **defaults | options)


@pytest.mark.parametrize(("suffix", "codec"), [("", None), (".gz", gzip), (".zst", zstd)])
def test_json_lines_keep_their_bytes_and_order(
    annotate, suffix, codec, predictions, model_file, tmp_path
):
    content, name = generate_json_lines(30_000), f"a.jsonl{suffix}"
    (tmp_path / name).write_bytes(codec.compress(content) if codec else content)
    keep = ["topic!=a, b", "s<0.9"]
    summary = annotate(name, "out", score={"s": (model_file, "中文")}, keep=keep, thread=3)
    data = (tmp_path / "out" / name).read_bytes()
    output, source = (codec.decompress(data) if codec else data).splitlines(), content.splitlines()
    scores = ftrs.load_model(model_file).score(TEXTS, "中文")
    kept = [i for i in range(30_000) if predictions[i % 300] != "a, b" and scores[i % 300] < 0.9]
    assert [(x["id"], x["topic"], x["s"]) for x in map(json.loads, output)] == [
        (i, predictions[i % 300], scores[i % 300]) for i in kept
    ]
    assert all(line.startswith(source[i][:-2]) for i, line in zip(kept, output, strict=True))
    assert (summary.read, summary.kept) == (30_000, len(kept))
    assert summary.labels["topic"]["中文"] == 100 * predictions.count("中文")


@pytest.mark.parametrize("keep", [(), "topic=中文", "topic_probability<0"])
def test_json_array_stays_an_array(annotate, keep, predictions, tmp_path):
    rows = [{"text": text, "meta": {"tags": ["a\n b", 1]}} for text in TEXTS]
    (tmp_path / "a.json").write_text(json.dumps(rows, indent=2))
    annotate("a.json", "b.json.gz", keep=keep)
    output = json.loads(gzip.decompress((tmp_path / "b.json.gz").read_bytes()))
    assert [{**row, "topic_probability": 0} for row in output] == [
        {**row, "topic": label, "topic_probability": 0}
        for row, label in zip(rows, predictions, strict=True)
        if keep in ((), f"topic={label}")
    ]


def test_rows_without_text_get_nulls_and_are_counted(annotate, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "x \\ud83d"}\n{}\n{"text": null}\n{"text": " "}')
    summary = annotate("a.jsonl", "b.jsonl")
    rows = read_json_lines(tmp_path / "b.jsonl")
    assert [x["topic"] is x["topic_probability"] is None for x in rows] == [False, *[True] * 3]
    assert summary.without_text == 3 and "3 row(s) have no text" in str(summary)
    assert annotate("a.jsonl", "b.jsonl", keep="topic_probability>=0").kept == 1


def test_field_that_most_rows_lack_is_an_error(annotate, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "x"}\n' + '{"content": "x"}\n' * 100)
    with pytest.raises(ftrs.OptionError, match=r"100 of 101 rows, has no column 'text'.*'content'"):
        annotate("a.jsonl", "out", keep="topic=中文")
    assert os.listdir("out") == []


def test_csv_keeps_its_dialect_and_gets_no_formula(annotate, predictions, tmp_path):
    rows = [f'007;"{text}\n"' for text in TEXTS]
    (tmp_path / "a.csv").write_bytes(
        "\r\n".join(["Title", "id;text;note", *rows]).encode("utf-8-sig")
    )
    with pytest.warns(ftrs.DataWarning, match=r"omits the 1 line.*'Title'; skip_rows=1"):
        annotate("a.csv", "b.csv")
    text = (tmp_path / "b.csv").read_bytes().decode()
    assert text.startswith(f"\ufeffid;text;note;topic;topic_probability\r\n{rows[0]};;")
    _, *output = csv.reader(io.StringIO(text, newline=""), delimiter=";")
    assert [row[3] for row in output] == [x.replace("=", "'=") for x in predictions]


@pytest.mark.parametrize(("prefix", "skip_rows"), [("Title\n\n", 2), ("\n,\n", None)])
def test_skipped_and_blank_lines_get_no_title_warning(prefix, skip_rows, tmp_path, recwarn):
    (source := tmp_path / "a.csv").write_text(f"{prefix}id,text\n1,x\n")
    ftrs.annotate(source, tmp_path / "b.csv", model={"p": get_model()}, skip_rows=skip_rows)
    assert (tmp_path / "b.csv").read_text().startswith("id,text,p,p_probability\n1,x,")
    assert not [x for x in recwarn if "omits" in str(x.message)]


def test_tsv_does_not_quote_commas(annotate, predictions, tmp_path):
    (tmp_path / "a.tsv").write_text("id\ttext\n" + "".join(f"1\t{text}\n" for text in TEXTS))
    annotate("a.tsv", "b.tsv", keep="topic=a, b")
    _, *rows = (tmp_path / "b.tsv").read_text().splitlines()
    assert [row.split("\t")[2] for row in rows] == ["a, b"] * predictions.count("a, b")


def test_k_gives_lists_and_keep_tests_the_best_label_under_softmax(annotate, model_file, tmp_path):
    top_labels = ftrs.decode_label(ftrs.load_model(model_file).predict(TEXTS, 2, 0.001)[0])
    (tmp_path / "a.jsonl").write_bytes(generate_json_lines(300))
    pq.write_table(pa.table({"text": TEXTS}), tmp_path / "b.parquet")
    (tmp_path / "c.tsv").write_text("\n".join(["text", *TEXTS]))
    annotate(["a.jsonl", "b.parquet", "c.tsv"], "out", k=2, threshold=0.001, keep="topic=中文")
    expected = [labels for labels in top_labels if labels[0] == "中文"]
    assert max(map(len, expected)) == 2 and any(labels[1:] == ["中文"] for labels in top_labels)
    assert [row["topic"] for row in read_json_lines(tmp_path / "out/a.jsonl")] == expected
    assert pq.read_table("out/b.parquet")["topic"].to_pylist() == expected
    rows = csv.DictReader((tmp_path / "out/c.tsv").read_text().splitlines(), delimiter="\t")
    assert [row["topic"].split("; ") for row in rows] == expected


def test_keep_tests_every_listed_label_under_ova(annotate, tmp_path):
    model = {"topic": ftrs.train_supervised(TEXTS, labels=LABELS, loss="ova", verbose=0, thread=1)}
    (tmp_path / "a.jsonl").write_bytes(generate_json_lines(300))
    assert annotate("a.jsonl", "out", model=model, k=3, keep="topic=中文").kept == 300


@pytest.mark.parametrize("k", [1, 2, -1])
def test_row_without_a_label_meets_no_condition(annotate, k, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(generate_json_lines(20))
    summary = annotate("a.jsonl", "out", k=k, threshold=float("inf"), keep="topic!=中文")
    assert (summary.kept, summary.unanswered["topic"]) == (0, 20)
    assert "topic: no label for 20 row(s)" in str(summary)


@pytest.mark.parametrize("k", [3, -1])
def test_label_whose_probability_equals_its_threshold_is_listed(annotate, k, model_file, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(generate_json_lines(1))
    (tokens,), (probabilities,) = ftrs.load_model(model_file).predict(TEXTS[:1], -1)
    labels = ftrs.decode_label(tokens)
    thresholds = dict(zip(labels, probabilities.tolist(), strict=True))
    annotate("a.jsonl", "b.jsonl", k=k, threshold=thresholds)
    assert read_json_lines(tmp_path / "b.jsonl")[0]["topic"] == labels


def test_all_labels_and_an_impossible_probability(tmp_path):
    path, output = ROOT / "examples/tickets.csv", tmp_path / "out.csv"
    model = {"y": ftrs.train_supervised(path, label_column="topic", verbose=0)}
    summary = ftrs.annotate(path, output, model=model, k=-1, verbose=0)
    assert summary.labels["y"] == dict.fromkeys(["billing", "delivery", "login"], summary.read)
    with pytest.warns(ftrs.DataWarning, match="is a probability"):
        ftrs.annotate(path, output, model=model, keep="y_probability>=65")


def test_malformed_row_fails_the_shard_or_goes_to_a_separate_file(annotate, tmp_path):
    content = generate_json_lines(20_000) + b'{"text": "cut\n' + generate_json_lines(5)
    (tmp_path / "a.jsonl").write_bytes(content)
    with pytest.raises(ftrs.DataError, match=r"line 20001 of .*a\.jsonl"):
        annotate("a.jsonl", "out")
    assert os.listdir("out") == []
    summary = annotate("a.jsonl", "out", skip_malformed=True)
    assert (summary.kept, summary.malformed) == (20_005, 1)
    assert (tmp_path / "out/a.jsonl.malformed").read_bytes() == b'{"text": "cut\n'
    (tmp_path / "a.jsonl").write_bytes(generate_json_lines(5))
    annotate("a.jsonl", "out")
    assert sorted(os.listdir("out")) == [".a.jsonl.ftrs", "a.jsonl"]


@pytest.mark.parametrize(
    ("paths", "options", "message"),
    [
        (["in", "in"], {"overwrite": True}, "would overwrite the input"),
        (["in/0.jsonl", "link.jsonl"], {}, "would overwrite the input"),
        (["in", "one.jsonl"], {}, "both be written"),
        (["in/0.jsonl", "x.csv"], {}, "keeps the format"),
        (["in/0.jsonl", "x.jsonl.bz2"], {}, "keeps the format"),
        (["a.csv", "b.tsv"], {}, r"keeps the format.*end its name with \.csv"),
        (["a.csv", "b.xls"], {}, "keeps the format"),
        (["in", "in/1.jsonl"], {}, "would overwrite the input"),
        (["in", "-"], {"partition_by": "topic"}, "needs a directory"),
        (["in", "out"], {"partition_by": "topic_probability"}, "does not hold labels"),
        (["in", "out"], {"rejected": "rest"}, "rejected needs keep"),
        (["in", "out"], {"rejected": "out", "keep": "id>1"}, "kept and rejected rows"),
        (["in", "out"], {"rejected": "in", "keep": "id>1"}, "would overwrite the input"),
        (["in", "out"], {"rejected": "rest.jsonl", "keep": "id>1"}, "both be written"),
        (["in", "out"], {"keep_top": {"topic": 0.1}}, "does not hold one number"),
        (["in", "out"], {"keep_top": {"id": 10}}, "at most 1, not id=10"),
        (["in", "out"], {"threshold": 65}, "from 0 to 1"),
        (["in", "out"], {"threshold": {"中": 0.5}}, "did you mean"),
        (["in", "out"], {"segment": "word"}, "paragraph"),
        (["in", "out"], {"keep": "id>abc"}, "needs a number"),
        (["in", "out"], {"keep": "lang=en"}, "no column 'lang'"),
        (["in", "out"], {"keep": "topic=中"}, "did you mean"),
        (["in", "out"], {"keep": "topic"}, "one of topic"),
        (["in", "out"], {"keep": "topic>1"}, "holds labels"),
        (["in", "out"], {"k": 0}, "k needs to be 1 or higher"),
        (["in", "out"], {"k": 0, "segment": "line"}, "k needs to be 1 or higher"),
        (["in", os.devnull], {}, "- is standard output"),
        (["in", "out"], {"text_column": "body"}, "'id', 'n', 'text'"),
        (["in", "out"], {"model": {}}, "at least one"),
        (["in", "out"], {"partition_by": 0}, "partition_by takes column names.*not 0"),
        (["in", "out"], {"keep_top": {1: 0.5}}, "keep_top takes column names.*not 1"),
        (["in", "out"], {"score": {"q": ("m.bin", "a", "b")}}, "a model must be"),
        (["lines.txt", "out"], {"keep": "topc=a"}, "no column 'topc'.*mean 'topic'"),
        (["notes.csv", "out"], {}, "no column 'text'.*'id', 'note'.*--text-column"),
    ],
)
def test_invalid_request_writes_no_file(annotate, paths, options, message, tmp_path):
    (tmp_path / "link.jsonl").symlink_to(write_shards(tmp_path / "in", 2, 5) / "0.jsonl")
    (tmp_path / "a.csv").write_text("id,text\n1,a\n")
    (tmp_path / "notes.csv").write_text("id,note\n1,a\n")
    (tmp_path / "lines.txt").write_text("one line\nanother line\n")
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(ftrs.OptionError, match=message):
        annotate(*paths, **options)
    assert files == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert not os.path.exists("-")


@pytest.mark.parametrize("content", [generate_json_lines(1), b"id,text\n1,a\n"])
def test_existing_column_name_is_rejected(annotate, content, model_file, tmp_path):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(ftrs.OptionError, match="column 'id' already"):
        annotate("a", "out", model={"id": model_file})


def test_rerun_processes_only_what_changed(annotate, tmp_path):
    directory = write_shards(tmp_path / "in", 3, 10)
    first, second = annotate("in", "in/out"), annotate("in", "in/out")
    assert (first.skipped_files, second.skipped_files, second.ignored) == (0, 3, [])
    assert first.labels == second.labels
    (directory / "0.jsonl").write_bytes(generate_json_lines(11))
    (directory / "out/1.jsonl").unlink()
    assert (annotate("in", "in/out").skipped_files, annotate("in", "in/out").read) == (1, 31)
    assert annotate("in", "in/out", keep="topic=中文").skipped_files == 0


def test_input_inside_the_output_directory_is_not_replaced(annotate, tmp_path):
    write_shards(tmp_path / "d", 1, 3)
    write_shards(tmp_path / "d/2024", 1, 5)
    with pytest.raises(ftrs.OptionError, match=r"would overwrite the input .*2024/0\.jsonl"):
        annotate("d", "d/2024", overwrite=True)
    assert (tmp_path / "d/2024/0.jsonl").read_bytes() == generate_json_lines(5)


def test_foreign_file_in_the_output_directory_needs_overwrite(annotate, tmp_path):
    write_shards(tmp_path / "in", 1, 3)
    write_shards(tmp_path / "out", 1, 5)
    with pytest.raises(ftrs.OptionError, match=r"out/0\.jsonl exists.*--overwrite"):
        annotate("in", "out")
    assert (tmp_path / "out/0.jsonl").read_bytes() == generate_json_lines(5)


def test_partition_key_is_an_existing_column(annotate, tmp_path):
    write_shards(tmp_path / "in/topic=a", 1, 3)
    with pytest.raises(ftrs.OptionError, match="column 'topic' already"):
        annotate("in", "out")


def test_dangling_link_does_not_stop_the_other_shards(annotate, tmp_path):
    (write_shards(tmp_path / "in", 1, 3) / "a.jsonl").symlink_to("missing")
    with pytest.raises(OSError, match=r"1 of 2 files failed:\n.*a\.jsonl"):
        annotate("in", "out")
    assert len(read_json_lines(tmp_path / "out/0.jsonl")) == 3


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", "review\naa\nbb\ncc; dd\nee\n", {"header": True}),
        ("a.tsv", "aa, bb\ncc dd\nee, ff\ngg, hh\n", {}),
    ],
)
def test_single_column_keeps_every_row(annotate, name, content, options, tmp_path):
    (tmp_path / name).write_text(content)
    assert annotate(name, "out", text_column=0, **options).kept == 4
    output, delimiter = (tmp_path / "out" / name).read_text(), "," if "csv" in name else "\t"
    assert [row.split(delimiter)[0] for row in output.splitlines()] == content.splitlines()


def test_output_from_another_input_needs_overwrite(annotate, tmp_path):
    write_shards(tmp_path / "a", 1, 3)
    write_shards(tmp_path / "b", 1, 5)
    annotate("a", "out")
    with pytest.raises(ftrs.OptionError, match=r"written from another input.*--overwrite"):
        annotate("b", "out")
    assert len(read_json_lines(tmp_path / "out/0.jsonl")) == 3
    annotate("b", "out", overwrite=True)
    assert len(read_json_lines(tmp_path / "out/0.jsonl")) == 5


@pytest.mark.parametrize("output", ["out", "out/0.jsonl"])
def test_edited_output_needs_overwrite(annotate, output, tmp_path):
    write_shards(tmp_path / "in", 1, 3)
    annotate("in", output)
    (edited := tmp_path / "out/0.jsonl").write_text('{"topic": "corrected"}\n')
    with pytest.raises(ftrs.OptionError, match=r"was edited.*--overwrite"):
        annotate("in", output)
    assert read_json_lines(edited) == [{"topic": "corrected"}]
    assert annotate("in", output, overwrite=True).kept == len(read_json_lines(edited)) == 3


def test_output_whose_checkpoint_was_interrupted_is_replaced(annotate, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    write_shards(tmp_path / "in", 1, 3)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save_summary", interrupt)
        annotate("in", "out")
    assert (tmp_path / "out/0.jsonl").exists() and annotate("in", "out").kept == 3


def test_concurrent_run_into_the_same_directory_is_refused(annotate, tmp_path):
    write_shards(tmp_path / "in", 1, 3)
    os.mkfifo("slow.jsonl")
    with ThreadPoolExecutor() as pool:
        first_run = pool.submit(annotate, "slow.jsonl", "out")
        # Opening the pipe waits for the first run, which by then holds the lock.
        with open("slow.jsonl", "wb") as pipe:
            with pytest.raises(ftrs.FileError, match="is locked"):
                annotate("in", "out")
            pipe.write(generate_json_lines(2))
    assert (first_run.result().kept, annotate("in", "out").kept) == (2, 3)


def test_each_file_is_read_once_and_skipped_files_are_listed(annotate, tmp_path):
    write_shards(tmp_path / "in/v2", 1, 3)
    (tmp_path / "in/latest").symlink_to("v2")
    for name in ("part-00001", "1.zst", "_SUCCESS"):
        (tmp_path / "in" / name).touch()
    summary = annotate(["in", "in/v2/0.jsonl"], "out")
    assert summary.read == 3 and sorted(os.listdir("out")) == ["v2"]
    ignored = ["1.zst", "latest", "part-00001", "v2/0.jsonl"]
    assert summary.ignored == [str(tmp_path / "in" / name) for name in ignored]
    assert all(name in str(summary) for name in ignored)


def test_damaged_shards_do_not_stop_the_others(annotate, model_file, tmp_path, capsys):
    directory = write_shards(tmp_path / "in", 3, 5)
    damaged = {
        "0-cut.jsonl.gz": gzip.compress(generate_json_lines(500))[:-40],
        "1-empty.jsonl.zst": b"",
        "dataset_info.json": b'{\n  "description": "tickets"\n}\n',
    }
    for name, content in damaged.items():
        (directory / name).write_bytes(content)
    assert (
        main(
            ["annotate", "in", "--output", "out", "--model", f"topic={model_file}", "--thread", "1"]
        )
        == 1
    )
    stderr = capsys.readouterr().err
    assert "Read 15 rows in 3 file(s)" in stderr and all(name in stderr for name in damaged)
    assert sorted(x.name for x in (tmp_path / "out").glob("[!.]*")) == [
        "0.jsonl",
        "1.jsonl",
        "2.jsonl",
    ]
    with pytest.raises(ftrs.Error, match="3 of 6 files failed") as error:
        annotate("in", "out")
    assert (error.value.summary.skipped_files, len(error.value.summary.failed)) == (3, 3)


def test_killed_run_resumes(model_file, tmp_path, capsys):
    directory, output = write_shards(tmp_path / "in", 3, 1000), tmp_path / "out"
    # With one thread, the run finishes the first shard and then blocks on this pipe.
    (directory / "1.jsonl").unlink()
    os.mkfifo(directory / "1.jsonl")
    words = ["annotate", str(directory), "--output", str(output), "--model", f"t={model_file}"]
    words += ["--score", f"s={model_file}:中文", "--thread", "1"]
    with subprocess.Popen([sys.executable, "-m", "ftrs", *words]) as process:
        wait_until((output / ".0.jsonl.ftrs").exists)
        process.kill()
    assert [path.name for path in output.glob("[0-9]*")] == ["0.jsonl"]
    (directory / "1.jsonl").unlink()
    (directory / "1.jsonl").write_bytes(generate_json_lines(1000))
    assert main(words) == 0
    assert "1 of the files were finished already" in capsys.readouterr().err
    expected = (output / "0.jsonl").read_bytes()
    assert [path.read_bytes() == expected for path in output.glob("[0-9]*")] == [True] * 3


class TestRay:
    def test_killed_worker_loses_no_shard(self, annotate, tmp_path):
        require_module("ray")
        import psutil

        def kill_worker():
            wait_until((tmp_path / "out/.0.jsonl.ftrs").exists)
            for _ in range(2000):
                for child in psutil.Process().children(recursive=True):
                    command = child.cmdline() if child.status() != "zombie" else []
                    if "_annotate_one_shard" in " ".join(command):
                        child.kill()
                        return True

        write_shards(tmp_path / "in", 12, 60_000)
        expected = annotate("in", "local")
        with local_ray(nodes=2, cpus=1), ThreadPoolExecutor() as pool:
            killed = pool.submit(kill_worker)
            assert annotate("in", "out", ray=True) == expected and killed.result()
            (tmp_path / "out/3.jsonl").unlink()
            assert annotate("in", "out", ray=True).skipped_files == 11
        for path in (tmp_path / "local").glob("[0-9]*"):
            assert (tmp_path / "out" / path.name).read_bytes() == path.read_bytes()
