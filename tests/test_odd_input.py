"""Unusual files, labels and columns are read correctly, or rejected with the cause."""

import bz2
import gzip
import io
import json
import lzma
import shutil
import struct
import tarfile
from compression import zstd

import ftrs
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ftrs.cli import main
from helpers import (
    evaluate_with_gensim,
    generate_examples,
    require_module,
    serialize_model,
    split_labels,
    write_lines,
)

LINES = generate_examples(400)
TEXT = ("\n".join(LINES) + "\n").encode()
TEXTS, LABELS = split_labels(LINES)


def train_classifier(source, **options):
    return ftrs.train_supervised(source, thread=1, epoch=2, verbose=0, **options)


def write_unsupported_file(file_format, path):
    if file_format == "Parquet":
        pq.write_table(pa.table({"text": TEXTS}), path)
    elif file_format == "zip":
        write_lines(path.with_name("inner"), LINES)
        shutil.move(shutil.make_archive(path, "zip", path.parent, "inner"), path)
    elif file_format == "tar":
        with tarfile.open(path, "w:gz") as archive:
            archive.add(write_lines(path.with_name("inner"), LINES), "inner")
    elif file_format == "JSON Lines":
        write_lines(path, [json.dumps({"text": line}) for line in LINES])
    else:
        path.write_bytes({"bzip2": bz2, "xz": lzma}[file_format].compress(TEXT))
    return str(path)


@pytest.mark.parametrize("file_format", ["bzip2", "xz", "zip", "tar", "Parquet", "JSON Lines"])
def test_error_for_an_unsupported_format_names_it(file_format, tmp_path, model, model_path, capfd):
    path = write_unsupported_file(file_format, tmp_path / "data")
    for read in (train_classifier, model.test, model.evaluate, ftrs.train_unsupervised):
        with pytest.raises(ValueError, match=f" is .*{file_format}"):
            read(path)
    assert main(["predict", model_path, path]) != 0
    assert file_format in capfd.readouterr().err


def compress_with_long_window(data):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    return compressor.compress(data) + compressor.flush()


@pytest.mark.parametrize(
    "compress",
    [
        lambda data: struct.pack("<III", 0x184D2A50, 4, 0) + zstd.compress(data),
        compress_with_long_window,
        lambda data: gzip.compress(data[:99]) + gzip.compress(data[99:]) + bytes(700),
    ],
)
def test_skippable_frames_long_windows_and_padding_are_decompressed(compress):
    assert serialize_model(train_classifier(io.BytesIO(compress(TEXT)))) == serialize_model(
        train_classifier(LINES)
    )


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("shift_jis", "あ〜"), ("latin-1", "é\x80"), ("cp874", "ไทย"), ("mac_roman", "café")],
)
def test_encodings_match_python_codecs(encoding, word):
    file = io.BytesIO(f"__label__a {word}\n__label__b x\n".encode(encoding))
    assert word in train_classifier(file, encoding=encoding, normalize=False).words


def test_evaluation_validates_input_like_training(model):
    gbk = "__label__0 体育新闻\n".encode("gbk") * 50
    for data, cause in [(gbk, "not UTF-8"), (TEXT.replace(b"\n", b"\r"), "carriage return")]:
        for read in (
            model.test,
            model.evaluate,
            lambda file: train_classifier(LINES, validation=file),
        ):
            with pytest.raises(ftrs.DataError, match=cause):
                read(io.BytesIO(data))


def test_line_with_one_latin_1_byte_is_kept():
    with pytest.warns(ftrs.DataWarning, match="kept 1 line"):
        train_classifier(io.BytesIO(TEXT + b"__label__0 caf\xe9\n"))


def test_near_duplicate_labels_are_reported():
    for malformed_line in ("__label__0, __label__1 x", '__label__0" x'):
        with pytest.raises(ftrs.DataError, match=r"'0.?' and '0.?' differ only.* line 401 of"):
            train_classifier([*LINES, malformed_line])
    with pytest.raises(ftrs.DataError, match="'Billing' and 'billing '"):
        train_classifier(["x", "y"], labels=["Billing", "billing "])
    with pytest.warns(ftrs.DataWarning, match="only by case"):
        train_classifier(["x", "y"], labels=["A", "a"])
    assert len(train_classifier(list("vwxyz"), labels=["C", "C++", "C#", "-1", "1"]).labels) == 5


def test_hierarchical_labels_that_contain_words_are_accepted():
    names = [f"{parent}|word{child}" for parent in ("NUM", "LOC") for child in range(9)]
    corpus = [f"__label__{name} word{i % 9} {name[:3]}" for i, name in enumerate(names)]
    assert len(train_classifier(corpus * 2 + corpus[:9] + corpus[:3]).labels) == 18


@pytest.mark.parametrize("container", [list, pd.Series, np.array])
def test_indicator_rows_are_rejected_as_labels(container):
    with pytest.raises(ftrs.DataError, match="0s and 1s"):
        train_classifier(["x", "y"], labels=container([[1, 0, 0], [0, 1, 0]]))


def test_paths_are_distinguished_from_text_lines(tmp_path):
    for lines in (["N/A", "Good"], ["https://a.example/x", "https://a.example/y"]):
        assert lines[1] in ftrs.train_unsupervised(lines, min_count=1, bucket=99, verbose=0)
    path = str(write_lines(tmp_path / "a b", LINES))
    for container in (list, pd.Series, pa.array):
        assert serialize_model(train_classifier(container([path]))) == serialize_model(
            train_classifier(LINES)
        )
        with pytest.raises(FileNotFoundError, match="no such"):
            train_classifier(container([path, "no such"]))


def test_arrow_backed_columns_predict_like_lists(model, texts):
    expected = model.predict_proba(texts)
    for column in (
        pd.Series(texts, dtype="string[pyarrow]"),
        pd.Series(texts, dtype=pd.ArrowDtype(pa.string())),
        pa.chunked_array([texts[:7], texts[7:]]),
    ):
        assert np.array_equal(model.predict_proba(column), expected)
    assert np.isnan(model.predict_proba(pl.Series([None, None]))).all()


def test_dataset_column_is_read_in_selection_order(model, texts):
    require_module("datasets")
    from datasets import Dataset

    dataset = Dataset.from_dict({"text": texts}).select([5, 2])
    expected = model.predict_proba([texts[5], texts[2]])
    assert np.array_equal(model.predict_proba(dataset["text"]), expected)


def test_truncated_vector_file_loads_with_a_warning(tmp_path):
    with pytest.warns(ftrs.DataWarning, match="promises 5 vectors, and there are 1"):
        model = train_classifier(
            LINES, pretrained_vectors=write_lines(tmp_path / "v", ["5 2", "rare 1 2"])
        )
    assert "rare" in model


@pytest.mark.parametrize("word_count", [1, 500])
def test_error_for_word2vec_binary_vectors_names_the_format(word_count, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(word_count, 50)).astype("<f4")
    rows = b"".join(b"word%d %s\n" % (i, vector.tobytes()) for i, vector in enumerate(vectors))
    (tmp_path / "v.bin").write_bytes(b"%d 50\n" % word_count + rows)
    with pytest.raises(ftrs.DataError, match="word2vec's binary format"):
        train_classifier(LINES, pretrained_vectors=tmp_path / "v.bin")


def test_error_for_vectors_with_cr_line_endings_names_the_cause(tmp_path):
    with pytest.raises(ftrs.DataError, match="carriage return"):
        train_classifier(
            LINES, pretrained_vectors=write_lines(tmp_path / "v", ["2 2\ra 1 2\rb 3 4"])
        )


def test_reports_escape_terminal_control_characters():
    model = train_classifier(["x\x1b[2J", "y"], labels=["a\x1b[1m", "b"])
    for report in (model.evaluate(["x\x1b[2J"], labels=["b"]), model.explain("x\x1b[2J")):
        assert "\x1b" not in str(report)
        assert "\\x1b" in str(report)


def test_error_for_a_label_containing_the_prefix_names_the_file_and_line(tmp_path):
    files = [
        write_lines(tmp_path / "a", LINES),
        write_lines(tmp_path / "b", [*LINES[:6], "__label__0__label__1 x"]),
    ]
    with pytest.raises(ftrs.DataError, match=r"line 7 of .*b\."):
        train_classifier(files)


def test_error_for_zipped_vectors_names_the_format(tmp_path):
    with pytest.raises(ftrs.Error, match="zip"):
        train_classifier(
            LINES, pretrained_vectors=write_unsupported_file("zip", tmp_path / "vectors")
        )


def test_vectors_trained_on_labeled_text_load_in_gensim(tmp_path):
    model = ftrs.train_unsupervised(LINES, dim=8, bucket=1000, min_count=1, epoch=1, verbose=0)
    model.save_model(tmp_path / "model.bin")
    expression = "gensim.models.fasttext.load_facebook_vectors(sys.argv[1]).index_to_key"
    assert evaluate_with_gensim(expression, tmp_path / "model.bin") == model.words


def test_training_on_chinese_logs_its_character_features(capsys):
    ftrs.train_supervised([f"__label__{i % 2} {'包裹还没有送到' * (i + 1)}" for i in range(4)])
    assert "characters" in capsys.readouterr().err
