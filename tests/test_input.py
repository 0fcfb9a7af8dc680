"""Training input: sources, encodings, compression, labels and spilling to disk."""

import gzip
import io
import os
import threading
from compression import zstd

import ftrs
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import (
    compute_accuracy,
    generate_examples,
    run_python,
    serialize_model,
    split_labels,
    write_lines,
)
from hypothesis import given
from hypothesis import strategies as st

LINES = generate_examples(400)
TEXT = "\n".join(LINES) + "\n"
TEXTS, LABELS = split_labels(LINES)


def train_classifier(source, **options):
    return ftrs.train_supervised(source, thread=1, epoch=2, verbose=0, **options)


@pytest.fixture(scope="module")
def expected_bytes():
    return serialize_model(train_classifier(LINES))


@pytest.fixture
def write_file(tmp_path):
    def write_content(content):
        (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "data"

    return write_content


VARIANTS = {
    "plain": TEXT,
    "utf-8 bom": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + TEXT).encode("utf-16-be"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "blank lines": "\n" + TEXT.replace("\n", "\n \t\n\n"),
    "no final newline": TEXT[:-1],
    "tabs": TEXT.replace(" ", "\t"),
    "no-break space": "\n".join(line.replace(" ", "\u00a0", 1) for line in LINES),
    "full-width space": "\n".join(line.replace(" ", "\u3000\u3000", 1) for line in LINES),
    "gzip": gzip.compress(TEXT.encode()),
    "gzip members": gzip.compress(TEXT.encode()[:999]) + gzip.compress(TEXT.encode()[999:]),
    "zstd of utf-16": zstd.compress(TEXT.encode("utf-16")),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_equivalent_files_give_the_same_model_and_scores(
    write_file, expected_bytes, model, content
):
    assert serialize_model(train_classifier(write_file(content))) == expected_bytes
    assert model.test(write_file(content)) == model.test(LINES)


class SizedOneShotIterable:
    """An iterable with a length that can be consumed once, like tqdm around a generator."""

    def __init__(self, items):
        self.items, self.size = iter(items), len(items)

    def __len__(self):
        return self.size

    def __iter__(self):
        yield from self.items


def test_every_source_type_gives_the_same_model(write_file, tmp_path, expected_bytes):
    halves = [write_lines(tmp_path / "a", LINES[:150]), write_file("\n".join(LINES[150:]))]
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=write_lines, args=[tmp_path / "pipe", LINES], daemon=True).start()
    sources = [
        tmp_path / "pipe",
        halves,
        iter(halves),
        io.StringIO(TEXT),
        io.BytesIO(gzip.compress(TEXT.encode())),
        iter(TEXT.splitlines(keepends=True)),
        (line.encode() for line in LINES),
        pl.Series(LINES),
        SizedOneShotIterable(LINES),
    ]
    for source in sources:
        assert serialize_model(train_classifier(source)) == expected_bytes
    code = "import ftrs; ftrs.train_supervised('-', thread=1, epoch=2).save_model('m')"
    run_python(code, input=TEXT, cwd=tmp_path, encoding="utf-8")
    assert (tmp_path / "m").read_bytes() == expected_bytes


@pytest.mark.parametrize("container", [list, iter, np.array, pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize("convert_label", [str, int, lambda x: [x], lambda x: f"__label__{x}"])
def test_separate_texts_and_labels_give_the_same_model(expected_bytes, container, convert_label):
    labels = [convert_label(label) for label in LABELS]
    model = train_classifier(container(TEXTS), labels=container(labels))
    assert serialize_model(model) == expected_bytes
    assert model.test(container(TEXTS), labels=container(labels)) == model.test(LINES)


@given(
    st.lists(
        st.text(st.sampled_from(" %20aA\n\0\u3000é_") | st.characters(codec="utf-8"), min_size=1),
        min_size=2,
        max_size=5,
        unique=True,
    )
)
def test_arbitrary_labels_stay_distinct_and_round_trip(labels):
    texts = [f"word{i}" for i in range(len(labels))]
    model = train_classifier(texts, labels=labels)
    assert [ftrs.decode_label(predicted) for (predicted,) in model.predict(texts)[0]] == labels
    examples = [f"{ftrs.encode_label(y)} {x}" for x, y in zip(texts, labels, strict=True)]
    assert model.test(examples) == (len(labels), 1, 1)


def test_label_tokens_in_texts_are_not_labels():
    texts = ["__label__b one\n__label__c", "\t__label__a two"]
    model = train_classifier(texts, labels=["a", "b"])
    assert model.get_labels(True)[1].tolist() == [1, 1]
    assert model.test(texts, labels=["a", "b"]) == (2, 1, 1)


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        (["a", "b", "c"], [1, 2], "3 texts and 2 labels, so row 2"),
        (iter("abc"), iter([1, 2]), "row 2 has a text and no label"),
        (iter("ab"), iter([1, 2, 3]), "row 2 has a label and no text"),
        (["a", None], [1, 2], "row 1 is null"),
        (pa.array(["a"] * 2000 + [None]), [1] * 2001, "row 2000 is null"),
        (["a", "b"], pd.Series([1, None]), "row 1: the label is null"),
        (["a", "b"], [["x"], ["y", None]], "row 1: the label is null"),
        (["a", "b"], ["x", ""], "row 1: a label must not be empty"),
        (["a", "b"], [1, 1j], "row 1: a label must be a string or a finite number"),
        (["a", "b"], [1, "1"], "row 1: the labels 1 and '1' would both be"),
        (["a", "b"], ["x", "__label__x"], "would both be"),
        (["a", "b"], np.eye(2, dtype=int), "matrix"),
        ("train.txt", ["x"], "collections"),
        (["a"], {"x": 1}, "collections"),
        (["a"], pd.DataFrame({"id": [1], "y": ["x"]}), "collections"),
        (["a"], ["\ud800"], "row 0"),
        (["a"], [[]], "every row"),
    ],
)
def test_errors_for_invalid_texts_and_labels_name_the_row(texts, labels, message):
    with pytest.raises(ftrs.DataError, match=message):
        train_classifier(texts, labels=labels)


@pytest.mark.parametrize(
    ("encoding", "letters"),
    [("gbk", "中文分类很快"), ("shift_jis", "日本語のぶんしょう"), ("latin-1", "aébèçñü")],
)
def test_non_utf8_files_need_the_encoding_option(write_file, encoding, letters):
    corpus = ["__label__0 plain", *generate_examples(200, alphabets=[letters])]
    path = write_file("\n".join(corpus).encode(encoding))
    with pytest.raises(ftrs.DataError, match=r"not UTF-8, first at line 2 of .*encoding="):
        train_classifier(path)
    model = train_classifier(path, encoding=encoding)
    assert serialize_model(model) == serialize_model(train_classifier(corpus))
    assert model.test(path, encoding=encoding) == model.test(corpus)
    with pytest.raises(ftrs.DataError, match="not UTF-8"):
        model.test(path)


def test_wrong_encoding_raises_data_error(write_file):
    with pytest.raises(ftrs.DataError, match="not gbk, first at line 1"):
        train_classifier(write_file("__label__中文字 a\n__label__中文学 b\n"), encoding="gbk")
    with pytest.raises(ftrs.DataError, match="utf-16-le"):
        ftrs.train_unsupervised(write_file(("hello big world\n" * 9).encode("utf-16-le")))


def test_misplaced_labels_unlabeled_tests_and_unsegmented_text_are_reported(model):
    for call in (
        lambda: train_classifier(TEXTS, label=LABELS),
        lambda: model.test(TEXTS, LABELS),
        lambda: ftrs.train_supervised(TEXTS, LABELS),
    ):
        with pytest.raises(TypeError, match="did you mean labels="):
            call()
    with pytest.warns(ftrs.DataWarning, match="no line has one of the model's labels"):
        assert model.test(TEXTS)[0] == 0
    with pytest.raises(ftrs.DataError, match="separated by spaces"):
        ftrs.train_unsupervised([text.replace(" ", "") for text in TEXTS], loss="hs")


def test_missing_paths_are_not_treated_as_text():
    with pytest.raises(FileNotFoundError):
        ftrs.train_unsupervised(["corpus/part-0", "corpus/part-1"], min_count=1)
    assert "hello" in ftrs.train_unsupervised(["a.txt", "hello world"], min_count=1, verbose=0)


def test_unknown_encoding_and_truncated_archives_raise(write_file):
    with pytest.raises(ftrs.OptionError, match="unknown encoding"):
        train_classifier(write_file(TEXT), encoding="klingon")
    for compressed in (gzip.compress(TEXT.encode()), zstd.compress(TEXT.encode())):
        with pytest.raises(ftrs.FileError, match=r"cannot read .*data"):
            train_classifier(write_file(compressed[:-30]))


def test_lines_with_invalid_utf8_are_counted_and_kept(write_file):
    with pytest.warns(ftrs.DataWarning, match=r"kept 2 line.* line 401 of"):
        model = train_classifier(write_file(TEXT.encode() + b"__label__0 cut\xe6\x97\n" * 2))
    assert b"cut\xe6\x97" in model


def test_lines_without_labels_are_counted_and_skipped(write_file, expected_bytes):
    with pytest.warns(ftrs.DataWarning, match=r"skipped 2 line.* line 1 of .*My data"):
        assert (
            serialize_model(train_classifier(write_file(f"My data\n{TEXT}the end")))
            == expected_bytes
        )


@pytest.mark.parametrize(
    "template",
    [
        "{y},{x}",
        '"__label__{y}",{x}',
        "__label__{y},{x}",
        '__label__{y},"{x}"',
        "__label__{y};{x}",
        "{x},__label__{y}",
        "__label__ {y} {x}",
        "__LABEL__{y} {x}",
        "#{y} {x}",
        "__label__{y}:{x}",
        "__label__{y}，{x}",
        "__label__{y}{x}",
        "__label__{y}__label__x {x}",
    ],
)
@pytest.mark.parametrize("repeats", [1, 5])
def test_error_for_a_malformed_label_format_names_the_first_line(write_file, template, repeats):
    def format_line(x, y):
        return template.format(x=x, y=y)

    with pytest.raises(
        ftrs.DataError, match=r"line 1 of .*__label__sport some text.*label=.*label_column="
    ):
        train_classifier(
            write_file(
                "\n".join(
                    list(map(format_line, TEXTS, LABELS, strict=True))[: 400 // repeats] * repeats
                )
            )
        )


def test_cr_line_endings_raise_unless_the_file_is_opened_as_text(write_file, expected_bytes):
    path = write_file(TEXT.replace("\n", "\r"))
    with pytest.raises(ftrs.DataError, match="carriage return"):
        train_classifier(path)
    with open(path, encoding="utf-8") as file:
        assert serialize_model(train_classifier(file)) == expected_bytes


@pytest.mark.parametrize(
    "corpus",
    [
        ["__label__a one", "__label__b two"],
        [f"__label__{i} word{i}" for i in range(300)],
        ["__label__1 , good film", "__label__2 , bad film"],
        [
            "__label__Paris,France the louvre",
            "__label__Paris,Texas a ranch",
            "__label__Lyon,France silk",
        ]
        * 9,
        ["__label__sport,golf golf club", "__label__sport,judo judo belt"] * 9,
        ["__label__Paris,France the louvre", "__label__Rome,Italy the forum"],
        ["__label__Paris,France louvre", "__label__Rome,Italy forum"] * 50
        + ["__label__Paris,Texas x"],
        ['{"a": 1} __label__json', "<a> __label__xml"],
    ],
)
def test_unusual_but_valid_corpora_are_accepted(corpus):
    assert compute_accuracy(ftrs.train_supervised(corpus, thread=1, verbose=0), corpus) > 0.95


@pytest.mark.parametrize("content", ["", "\n \n"])
@pytest.mark.parametrize("call", [ftrs.train_supervised, ftrs.train_unsupervised])
def test_empty_files_raise_data_error(write_file, call, content):
    with pytest.raises(ftrs.DataError, match="no text in"):
        call(write_file(content))


def test_oversized_tokens_and_lines_raise_data_error():
    with pytest.raises(ftrs.DataError, match=r"line 2 .* token over the limit of 16 MB"):
        train_classifier(["__label__a x", "__label__a " + "x" * (2**24 + 1)])

    class InfiniteReader:
        def read(self, size):
            return b"word " * (size // 5)

    with pytest.raises(ftrs.DataError, match=r"line 1 .* over the limit of 256 MB"):
        train_classifier(InfiniteReader())


def test_exception_from_the_input_iterator_propagates():
    def yield_then_raise():
        yield from LINES * 50
        raise ZeroDivisionError("from the iterator")

    with pytest.raises(ZeroDivisionError, match="from the iterator"):
        train_classifier(yield_then_raise())


@pytest.mark.parametrize("options", [{}, {"lr": 0.5}])
@pytest.mark.parametrize("worker_count", [1, 4])
def test_sorted_and_spilled_corpora_match_shuffled_accuracy(
    set_test_overrides, monkeypatch, tmp_path, worker_count, options
):
    set_test_overrides(lockstep=worker_count)
    corpus, test = generate_examples(30_000, labels=20), generate_examples(3000, labels=20, seed=9)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    shuffled_accuracy, sorted_accuracy, spilled_accuracy = (
        compute_accuracy(
            ftrs.train_supervised(source, memory=memory, thread=1, verbose=0, **options), test
        )
        for source, memory in [
            (corpus, None),
            (sorted(corpus), None),
            (iter(sorted(corpus)), 200_000),
        ]
    )
    assert min(sorted_accuracy, spilled_accuracy) > shuffled_accuracy - 0.01 > 0.8
    assert os.listdir(tmp_path) == []
    # This failure shows that memory=200_000 causes a spill.
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    with pytest.raises(ftrs.FileError, match="cannot spill"):
        ftrs.train_supervised(corpus, memory=200_000, thread=1, **options)


def test_four_threads_count_the_same_tokens_in_a_spilled_corpus(monkeypatch, tmp_path):
    corpus = sorted(generate_examples(30_000, labels=20))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    expected = train_classifier(corpus, lr=0.5)
    spilled = ftrs.train_supervised(iter(corpus), lr=0.5, memory=200_000, thread=4, verbose=0)
    assert (spilled.words, spilled.labels) == (expected.words, expected.labels)
    assert (spilled.get_words(True)[1] == expected.get_words(True)[1]).all()
    assert os.listdir(tmp_path) == []


def test_spill_file_is_anonymous_and_created_on_demand(monkeypatch, tmp_path):
    listings = []
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    train_classifier(LINES, memory=1000, callback=lambda _: listings.append(os.listdir(tmp_path)))
    assert listings == [[], []]
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    train_classifier(TEXTS, labels=LABELS)
    with pytest.raises(ftrs.FileError, match="TMPDIR"):
        train_classifier(LINES, memory=1000)
