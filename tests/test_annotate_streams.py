"""annotate: standard input and output, and open files."""

import gzip
import io
import json
import signal
import subprocess
import sys

import ftrs
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from annotate_helpers import (
    TEXTS,
    generate_json_lines,
    get_model,
    predict_labels,
    read_visible_files,
    run_annotate,
    write_shards,
)

COMMAND = [sys.executable, "-m", "ftrs", "annotate", "--model", "topic=m.bin"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    get_model().save_model("m.bin")


def annotate_bytes(content, **options):
    run_annotate(io.BytesIO(content), output := io.BytesIO(), **options)
    return output.getvalue()


@pytest.mark.parametrize("options", [{}, {"keep_top": {"topic_probability": 0.5}}])
@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
def test_open_files_give_the_same_bytes_as_paths(name, options, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(generate_json_lines(30_000))
    (tmp_path / "a.csv").write_text("id,text\n" + "".join(f"1,{text}\n" for text in TEXTS))
    pq.write_table(pa.table({"text": TEXTS}), "a.parquet")
    options = options | {"text_column": "text"}
    run_annotate(name, "out", **options)
    content = (tmp_path / name).read_bytes()
    assert annotate_bytes(content, **options) == (tmp_path / "out" / name).read_bytes()


def test_text_files_and_compressed_input():
    run_annotate(io.StringIO(generate_json_lines(300).decode()), output := io.StringIO())
    assert output.getvalue().encode() == annotate_bytes(gzip.compress(generate_json_lines(300)))


def test_plain_lines_on_stdin_become_json_lines_on_stdout():
    command = [*COMMAND, "-", "--output", "-", "--json"]
    content = "\n".join([*TEXTS, "", "x"]).encode()
    result = subprocess.run(command, input=content, capture_output=True, check=True)
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert [row["text"] for row in rows] == [*TEXTS, "", "x"]
    assert [row["topic"] for row in rows[:-1]] == [*predict_labels(TEXTS), None]
    assert json.loads(result.stderr)["read"] == 302


def test_output_starts_before_the_input_ends_and_interrupt_stops_the_run():
    command = [*COMMAND, "-", "--output", "-", "--thread", "1", "--keep", "id=0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(generate_json_lines(80_000))
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["id"] == 0
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130


def test_closed_stdout_ends_the_run_quietly(tmp_path):
    write_shards(tmp_path / "in", 3, 20_000)
    command = [*COMMAND, "in", "--output", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_json_lines_shards_share_a_stream_in_order(tmp_path):
    write_shards(tmp_path / "in", 3, 300)
    options = {"keep": "id<100", "rejected": "rest", "thread": 3}
    for _ in range(2):
        run_annotate("in", output := io.BytesIO(), **options)
        assert [json.loads(x)["id"] for x in output.getvalue().splitlines()] == [*range(100)] * 3
    assert [x.count(b"\n") for x in read_visible_files(tmp_path / "rest").values()] == [200] * 3
    (tmp_path / "in/a.csv").write_text("id,text\n1,a\n")
    with pytest.raises(ftrs.OptionError, match="cannot share an output stream"):
        run_annotate("in", io.BytesIO())


def test_second_stream_does_not_replace_the_first_one_in_a_directory(tmp_path):
    run_annotate(io.BytesIO(generate_json_lines(300)), "out", partition_by="topic")
    files = read_visible_files(tmp_path / "out")
    assert len(files) == 3 and "topic=中文/stdin.jsonl" in files
    with pytest.raises(ftrs.OptionError, match=r"another input.*--overwrite"):
        run_annotate(io.BytesIO(generate_json_lines(1)), "out", partition_by="topic")
    assert read_visible_files(tmp_path / "out") == files


def test_open_input_is_never_overwritten(tmp_path):
    (path := tmp_path / "a.jsonl").write_bytes(generate_json_lines(3))
    for source, mode in ((True, "rb"), (False, "ab")):
        with open(path, mode) as file, pytest.raises(ftrs.OptionError, match="would overwrite"):
            run_annotate(*((file, path) if source else (path, file)))
    assert path.read_bytes() == generate_json_lines(3)


def test_malformed_rows_are_counted_and_stay_out_of_a_stream():
    content = generate_json_lines(2) + b'{"text": "cut\n'
    summary = run_annotate(io.BytesIO(content), output := io.BytesIO(), skip_malformed=True)
    assert summary.malformed == 1 and output.getvalue() == annotate_bytes(generate_json_lines(2))


def test_unbuffered_output_with_partial_writes_gets_every_byte():
    class PartialWriter(io.RawIOBase):
        def write(self, data):
            return actual.write(data[:1000])

    actual, expected = io.BytesIO(), io.BytesIO()
    for output in (PartialWriter(), expected):
        run_annotate(io.BytesIO(generate_json_lines(300)), output)
    assert actual.getvalue() == expected.getvalue() and actual.getvalue().count(b"\n") == 300
