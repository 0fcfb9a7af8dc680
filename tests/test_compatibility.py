"""Compatibility of model files, results and API with the `fasttext` package."""

import copy
import inspect
import itertools

import fasttext
import fasttext.util
import ftrs
import ftrs.util
import numpy as np
import pytest
from helpers import (
    EDGE_CASE_TEXTS,
    LOSSES,
    assert_same_predictions,
    assert_same_probabilities,
    generate_examples,
    get_data_directory,
    get_gensim_file,
    serialize_model,
    split_labels,
    train_with_fasttext,
    write_lines,
)


def load_with_both_libraries(path):
    return ftrs.load_model(path), fasttext.load_model(str(path))


@pytest.mark.parametrize("loss", LOSSES)
def test_fasttext_models_predict_the_same_in_ftrs(fasttext_model_path, texts, loss):
    ftrs_model, fasttext_model = load_with_both_libraries(fasttext_model_path(loss))
    assert_same_predictions(ftrs_model, fasttext_model, texts + EDGE_CASE_TEXTS)
    with open(fasttext_model_path(loss), "rb") as file:
        assert serialize_model(ftrs_model) == file.read()


@pytest.mark.parametrize(
    "options",
    [dict(portable=True), dict(lr=0.5, dim=100, wordNgrams=3, minn=1, maxn=5, bucket=7919)],
)
@pytest.mark.parametrize("loss", LOSSES)
def test_ftrs_models_predict_the_same_in_fasttext(train, texts, tmp_path, loss, options):
    ftrs_model = ftrs.train_supervised(train, loss=loss, verbose=0, **options)
    ftrs_model.save_model(tmp_path / "m.bin")
    assert_same_predictions(
        ftrs_model, fasttext.load_model(str(tmp_path / "m.bin")), texts + EDGE_CASE_TEXTS
    )


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    "options",
    [dict(dsub=4), dict(cutoff=700, qnorm=True), dict(cutoff=300, qnorm=True, qout=True, dsub=3)],
)
def test_models_quantized_by_fasttext_predict_the_same(tmp_path, loss, options):
    corpus = generate_examples(2500, labels=300 if "qout" in options else 5)
    path = write_lines(tmp_path / "train.txt", corpus)
    training_options = dict(
        lr=0.5, epoch=4, dim=10, loss=loss, wordNgrams=2, minn=2, maxn=3, bucket=1500
    )
    model = fasttext.load_model(train_with_fasttext(path, tmp_path / "m.bin", **training_options))
    model.quantize(**options)
    model.save_model(str(tmp_path / "m.ftz"))
    ftrs_model, fasttext_model = load_with_both_libraries(tmp_path / "m.ftz")
    assert_same_predictions(
        ftrs_model, fasttext_model, split_labels(corpus[:40])[0] + EDGE_CASE_TEXTS
    )
    np.testing.assert_allclose(
        ftrs_model.get_input_vector(250), fasttext_model.get_input_vector(250), atol=1e-6
    )
    ftrs_model.save_model(tmp_path / "resaved.ftz")
    assert_same_predictions(
        ftrs_model, fasttext.load_model(str(tmp_path / "resaved.ftz")), split_labels(corpus[:9])[0]
    )


def test_gensim_sample_classifier_predicts_the_same():
    ftrs_model, fasttext_model = load_with_both_libraries(
        get_gensim_file("pang_lee_polarity_fasttext.bin")
    )
    assert_same_predictions(
        ftrs_model, fasttext_model, ["a dull , tired film", "so moving", *EDGE_CASE_TEXTS]
    )


def test_lid_176_predicts_the_same_on_real_data():
    ftrs_model, fasttext_model = load_with_both_libraries(
        get_data_directory("models") / "lid.176.ftz"
    )
    texts = split_labels(
        (get_data_directory("langid") / "test.txt").read_text("utf-8").split("\n")[:-1]
    )[0]
    assert_same_predictions(ftrs_model, fasttext_model, texts + EDGE_CASE_TEXTS)


def test_10_mb_document_is_averaged_accurately(fasttext_model_path, texts):
    ftrs_model, fasttext_model = load_with_both_libraries(fasttext_model_path("softmax"))
    chunk = " ".join(texts) + " "
    document = chunk * (10**7 // len(chunk.encode()) + 1)
    # The mean vector nearly equals that of `chunk`. fastText's float32 running sum drifts from it.
    np.testing.assert_allclose(*ftrs_model.predict_proba([document, chunk]), atol=1e-3)
    assert (
        ftrs_model.predict(document)[0][0]
        == fasttext_model.f.predict(document + "\n", 1, 0.0, "strict")[0][1]
    )


@pytest.mark.parametrize(
    "name",
    [
        "lee_fasttext.bin",
        "lee_fasttext_new.bin",
        "crime-and-punishment.bin",
        "non_ascii_fasttext.bin",
        "cp852_fasttext.bin",
        "toy-model.bin",
    ],
)
def test_gensim_sample_vectors_match_fasttext(name):
    try:
        fasttext_model = fasttext.load_model(get_gensim_file(name))
    except ValueError:
        with pytest.raises(ftrs.ModelFileError, match="before May 2017"):
            ftrs.load_model(get_gensim_file(name))
        return
    ftrs_model = ftrs.load_model(get_gensim_file(name))
    words = ftrs_model.get_words(on_unicode_error="surrogateescape")
    assert words == fasttext_model.get_words(on_unicode_error="surrogateescape")
    for word in [*words[:50], "unseen", "který", ""]:
        expected = fasttext_model.get_word_vector(word.encode("utf-8", "surrogateescape"))
        np.testing.assert_allclose(ftrs_model[word], expected, atol=1e-5)
    sentence = "the night\tи __label__a unseen"
    np.testing.assert_allclose(
        ftrs_model.get_sentence_vector(sentence),
        fasttext_model.get_sentence_vector(sentence),
        atol=1e-5,
    )


def test_version_11_classifiers_ignore_maxn(fasttext_model_path, texts, tmp_path):
    with open(fasttext_model_path("softmax"), "rb") as file:
        data = file.read()
    (tmp_path / "old.bin").write_bytes(data[:4] + (11).to_bytes(4, "little") + data[8:])
    ftrs_model, fasttext_model = load_with_both_libraries(tmp_path / "old.bin")
    assert ftrs_model.maxn == 0
    assert_same_predictions(ftrs_model, fasttext_model, texts)


def assert_equivalent(actual, expected):
    """Recursively assert that types are identical and that values agree within 1e-4."""
    assert (dict if isinstance(actual, dict) else type(actual)) is type(expected)
    if isinstance(actual, np.ndarray):
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    elif isinstance(actual, dict):
        assert actual.keys() == expected.keys()
        for key in actual:
            assert_equivalent(actual[key], expected[key])
    elif isinstance(actual, (list, tuple)):
        for pair in zip(actual, expected, strict=True):
            assert_equivalent(*pair)
    else:
        assert actual == pytest.approx(expected, abs=1e-4, nan_ok=True)


@pytest.fixture
def numpy_copy_patch(monkeypatch):
    """Patch `np.array`, because fastText passes copy=False where NumPy 2 needs copy=None."""
    array = np.array
    monkeypatch.setattr(
        np, "array", lambda *args, copy=None, **rest: array(*args, copy=copy or None, **rest)
    )


def test_every_public_model_attribute_matches_fasttext(
    fasttext_model_path, test, texts, tmp_path, numpy_copy_patch
):
    ftrs_model, fasttext_model = load_with_both_libraries(fasttext_model_path("softmax"))
    a, b, c = ftrs_model.words[3:6]
    calls = {
        "get_analogies": [(a, b, c), (a, b, "unseen", 3)],
        "get_dimension": [()],
        "get_input_matrix": [()],
        "get_input_vector": [(0,), (5000,)],
        "get_label_id": [("__label__2",), ("unseen",)],
        "get_labels": [(), (True,)],
        "get_line": [(f"__label__1 {a} unseen __label__zz",), (texts[:3],)],
        "get_nearest_neighbors": [(a,), ("unseen", 4)],
        "get_output_matrix": [()],
        "get_sentence_vector": [(texts[0],), ("",)],
        "get_subword_id": [("<ab",), ("日本",)],
        "get_subwords": [(a,), ("日本語x",), ("</s>",)],
        "get_word_id": [(a,), ("unseen",), ("__label__2",)],
        "get_word_vector": [(a,), ("two words",)],
        "get_words": [(), (True,)],
        "is_quantized": [()],
        "predict": [
            (texts[0],),
            (texts[1], 3),
            (texts[2], -1, 0.1),
            ("", 1, 1.0),
            (texts[:9],),
            ([],),
        ],
        "set_args": [()],
        "test": [(test,), (test, 3, 0.2)],
        "test_label": [(test,), (test, 2, 0.9)],
        "save_model": [(str(tmp_path / "m.bin"),)],
        "set_matrices": [
            (
                fasttext_model.get_input_matrix()[:, :8].copy(),
                fasttext_model.get_output_matrix()[:, :8].copy(),
            )
        ],
    }
    for name, argument_lists in calls.items():
        for arguments in argument_lists:
            assert_equivalent(
                getattr(ftrs_model, name)(*arguments), getattr(fasttext_model, name)(*arguments)
            )
    assert_equivalent(
        [
            ftrs_model.words,
            ftrs_model.labels,
            ftrs_model[a],
            a in ftrs_model,
            "unseen" in ftrs_model,
        ],
        [fasttext_model.words, fasttext_model.labels, fasttext_model[a], True, False],
    )

    public_names = {name for name in dir(fasttext_model) if not name.startswith("_")}
    assert public_names == {*calls, "words", "labels", "f", "get_meter", "quantize"}
    for name in public_names - {"words", "labels", "f"}:
        actual, expected = (
            inspect.signature(getattr(x, name)).parameters.values()
            for x in (ftrs_model, fasttext_model)
        )
        assert [(p.name, p.default) for p in actual][: len(expected)] == [
            (p.name, p.default) for p in expected
        ]


@pytest.mark.parametrize("k", [-1, 1])
def test_meter_matches_fasttext(fasttext_model_path, test, k, numpy_copy_patch):
    actual, expected = (
        model.get_meter(test, k)
        for model in load_with_both_libraries(fasttext_model_path("ova" if k < 0 else "softmax"))
    )
    assert {n for n in dir(expected) if callable(getattr(expected, n)) and n[0] != "_"} <= set(
        dir(actual)
    )
    for label, level in itertools.product([None, "__label__1"], [0.3, 0.8, 0.99]):
        for name in ("precision_at_recall", "recall_at_precision"):
            assert getattr(actual, name)(level, label) == pytest.approx(
                getattr(expected, name)(level, label), abs=2e-3
            )
    if k < 0:
        assert_equivalent(actual.score_vs_true("__label__1"), expected.score_vs_true("__label__1"))
        assert_equivalent(
            actual.precision_recall_curve("__label__1"),
            expected.precision_recall_curve("__label__1"),
        )
    with pytest.raises(ValueError, match="not one of the model's labels"):
        actual.precision_at_recall(0.5, "__label__unseen")


def test_every_public_package_attribute_matches_fasttext(train):
    imports = {"absolute_import", "division", "print_function", "unicode_literals", "chain"}
    # fastText never reads `displayed_errors`, and the other three only raise an error.
    unused = {"cbow", "displayed_errors", "skipgram", "supervised"}
    for actual, expected in [
        (ftrs, fasttext),
        (ftrs.FastText, fasttext.FastText),
        (ftrs.util, fasttext.util),
    ]:
        for name, value in vars(expected).items():
            if name[0] != "_" and name not in imports | unused and not inspect.ismodule(value):
                assert hasattr(actual, name), name
    text = "a\u00a0b c\0d\n\n e\x1cf </s> 日本\u3000語"
    assert_equivalent(
        [ftrs.tokenize(text), ftrs.EOS, ftrs.BOW, ftrs.EOW],
        [fasttext.tokenize(text), "</s>", "<", ">"],
    )
    actual, expected = ftrs.FastText.unsupervised_default, fasttext.FastText.unsupervised_default
    assert {name for name in expected if actual[name] != expected[name]} <= {
        "thread",
        "autotuneDuration",
    }

    arguments = (train, 0.2, 7, 3, 2, 2, 1, 2, 3, 4, 2, "ova", 99, 12, 50, 1e-3, "__label__", 0)
    ftrs_model, fasttext_model = (
        ftrs.train_supervised(*arguments),
        fasttext.train_supervised(*arguments),
    )
    for name, value in vars(fasttext_model).items():
        if name[0] != "_" and name != "f":
            assert str(getattr(ftrs_model, name)) == str(value)
    assert int(ftrs_model.loss) == int(fasttext_model.loss)


@pytest.mark.parametrize("suffix", ["", "\n", "\nmore text\n"])
def test_native_binding_methods_match_fasttext(fasttext_model_path, texts, suffix):
    ftrs_model, fasttext_model = load_with_both_libraries(fasttext_model_path("softmax"))
    for text in [*texts[:20], ""]:
        actual, expected = (
            model.f.predict(text + suffix, -1, 0.0, "strict")
            for model in (ftrs_model, fasttext_model)
        )
        assert_same_probabilities({b: a for a, b in actual}, {b: a for a, b in expected}, "softmax")
    arguments = ([text + suffix for text in texts[:5]], 1, 0.0, "strict")
    assert_equivalent(
        ftrs_model.f.multilinePredict(*arguments), fasttext_model.f.multilinePredict(*arguments)
    )
    actual, expected = ftrs_model.f.getArgs(), fasttext_model.f.getArgs()
    for name in (
        "dim",
        "wordNgrams",
        "minn",
        "bucket",
        "loss",
        "model",
        "label",
        "lr",
        "epoch",
        "t",
    ):
        assert str(getattr(actual, name)) == str(getattr(expected, name))


def test_util_functions_match_fasttext(vectors):
    arguments = ([["a", "b"], ["c", "a"]], [["a"], ["b", "c", "d"]], 2)
    assert_equivalent(ftrs.util.test(*arguments), fasttext.util.test(*arguments))
    rows = np.random.default_rng(0).normal(size=(30, 5))
    for banned in (set(), {4}):
        arguments = (rows[4] * 2, rows, banned)
        assert ftrs.util.find_nearest_neighbor(*arguments) == fasttext.util.find_nearest_neighbor(
            *arguments
        )
    matrix = vectors.get_input_matrix()
    reduced = ftrs.util.reduce_model(copy.copy(vectors), 5).get_input_matrix()
    top_eigenvalues = np.linalg.eigvalsh(np.cov(matrix.T))[::-1][:5]
    np.testing.assert_allclose(reduced.var(axis=0, ddof=1), top_eigenvalues, rtol=1e-3)
