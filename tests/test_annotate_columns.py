"""annotate: the new columns agree with the model's own methods."""

import json

import ftrs
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from annotate_helpers import (
    LABELS,
    TEXTS,
    get_model,
    read_json_lines,
    run_annotate,
    write_json_lines,
)
from ftrs._cli.annotate import _parse_score
from ftrs.cli import main


@pytest.fixture
def annotate_texts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def annotate_texts(texts, **options):
        write_json_lines(tmp_path / "a.jsonl", [{"text": text} for text in texts])
        run_annotate("a.jsonl", "b.jsonl", **options)
        return read_json_lines(tmp_path / "b.jsonl")

    return annotate_texts


@pytest.mark.parametrize("k", [2, 5, -1])
@pytest.mark.parametrize("threshold", [0.0, 0.99, {"中文": 0.999, "a, b": 0.001}])
def test_k_lists_each_label_with_its_probability(annotate_texts, k, threshold):
    *rows, blank = annotate_texts([*TEXTS, ""], k=k, threshold=threshold)
    labels, probabilities = get_model().predict(TEXTS, k, threshold)
    assert [row["topic"] for row in rows] == ftrs.decode_label(labels)
    for row, expected in zip(rows, probabilities, strict=True):
        assert row["topic_probabilities"] == pytest.approx(expected, abs=1e-6)
    best = get_model().top_k(TEXTS)[1][:, 0]
    assert [row["topic_probability"] for row in rows] == pytest.approx(best, abs=1e-6)
    assert blank["topic"] is blank["topic_probabilities"] is blank["topic_probability"] is None


def test_thresholds_by_label_skip_a_model_with_other_labels(annotate_texts):
    labels = [str(index % 5) for index in range(len(TEXTS))]
    models = {"other": ftrs.train_supervised(TEXTS, labels=labels, lr=0.01, verbose=0, thread=1)}
    rows = annotate_texts(TEXTS, model=models | {"topic": get_model()}, threshold={"中文": 2})
    assert all(row["other"] and row["other_probability"] < 0.5 for row in rows)
    assert {row["topic"] for row in rows} == {None, "=1+1", "a, b"}


def test_in_scope_drops_text_unlike_the_training_data(annotate_texts):
    texts = [*TEXTS, "9f86d081 884c7d65 9a2feaa0", ""]
    scores = get_model().score_in_scope(texts[:-1])
    rows = annotate_texts(texts, in_scope={"typical": get_model()}, keep="typical>0.02")
    assert [row["typical"] for row in rows] == pytest.approx(scores[scores > 0.02], abs=1e-6)
    assert 250 < len(rows) <= 300 and rows[-1]["text"] in TEXTS


def test_segment_adds_spans_and_fractions(annotate_texts, tmp_path):
    parts = [" ".join(x for x, y in zip(TEXTS, LABELS) if y == label) for label in ("中文", "a, b")]  # noqa: B905
    texts = [f"{parts[0][:900]}\n{parts[1][:300]}", parts[1][:300]]
    *rows, blank = annotate_texts([*texts, " "], segment="line")
    for row, text in zip(rows, texts, strict=True):
        spans = get_model().predict_spans(text, segment="line")
        assert [tuple(span.values()) for span in row["topic_spans"]] == [
            (x.start, x.end, ftrs.decode_label(x.label), pytest.approx(x.probability, abs=1e-6))
            for x in spans
        ]
    assert [row["topic"] for row in rows] == ["中文", "a, b"]
    assert rows[0]["topic_fractions"] == pytest.approx({"中文": 0.75, "a, b": 0.25}, abs=0.01)
    assert blank["topic_spans"] is blank["topic_fractions"] is None
    assert annotate_texts(texts, segment="line", keep="topic_fractions.中文<0.1") == rows[1:]
    pq.write_table(pa.table({"text": texts}), "a.parquet")
    run_annotate("a.parquet", "b.parquet", segment="line")
    assert pq.read_table("b.parquet").to_pylist(maps_as_pydicts="strict") == rows


def test_lowercase_and_dtype_apply_to_every_model(annotate_texts, tmp_path):
    texts, options = [text.upper() for text in TEXTS], {"lowercase": True, "dtype": "int8"}
    ftrs.train_supervised(TEXTS, labels=LABELS, lr=1, verbose=0, thread=1).save_model("m.bin")
    plain = annotate_texts(texts, model={"t": "m.bin"}, score={"s": ("m.bin", "中文")})
    words = ["a.jsonl", "--output", "b.jsonl", "--model", "t=m.bin", "--score", "s=m.bin:中文"]
    assert main(["annotate", *words, "--lowercase", "--dtype", "int8"]) == 0
    scores = [row["s"] for row in read_json_lines(tmp_path / "b.jsonl")]
    assert scores == ftrs.load_model("m.bin", **options).score(texts, "中文").tolist()
    assert scores != [row["s"] for row in plain]
    with pytest.raises(ftrs.OptionError, match="pass them to load_model"):
        annotate_texts(texts, **options)


@pytest.mark.parametrize(
    "path", ["s3://bucket/m.bin", "hf://owner/name/m.bin", "http://user:secret@127.0.0.1:80/m.bin"]
)
def test_score_flag_separates_a_url_from_its_labels(path):
    assert (_parse_score(path), _parse_score(f"{path}:a:1,b")) == (
        (path, None),
        (path, ["a:1", "b"]),
    )


def test_json_summary_is_printed_when_a_shard_fails(annotate_texts, tmp_path, capsys):
    annotate_texts(TEXTS)
    get_model().save_model("m.bin")
    (tmp_path / "c.jsonl").write_text('{"text": "cut\n')
    words = ["a.jsonl", "c.jsonl", "--output", "out", "--in-scope", "s=m.bin", "--json"]
    assert main(["annotate", *words]) == 1
    summary = json.loads(capsys.readouterr().out)
    assert (summary["read"], list(summary["failed"])) == (300, [str(tmp_path / "c.jsonl")])
