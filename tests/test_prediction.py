"""Prediction on single texts and batches, across containers, threads and processes."""

import copy
import multiprocessing
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import fasttext
import ftrs
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import (
    LOSSES,
    assert_same_predictions,
    generate_examples,
    serialize_model,
    split_labels,
    train_with_fasttext,
    write_lines,
)

CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "generator": lambda texts: (text for text in texts),
    "bytes": lambda texts: [text and text.encode() for text in texts],
    "numpy objects": lambda texts: np.array(texts, dtype=object),
    "pandas": pd.Series,
    "pandas objects": lambda texts: pd.Series(texts, dtype=object),
    "pandas strings": lambda texts: pd.Series(texts, dtype="string[python]"),
    "pandas categories": lambda texts: pd.Series(texts, dtype="category"),
    "polars": pl.Series,
    "polars categories": lambda texts: pl.Series(texts, dtype=pl.Categorical),
    "arrow": pa.array,
    "arrow large": lambda texts: pa.array(texts, pa.large_string()),
    "arrow binary": lambda texts: pa.array(texts, pa.binary()),
    "arrow slice": lambda texts: pa.array(["x", *texts])[1:],
    "arrow chunks": lambda texts: pa.chunked_array([texts[:7], [], texts[7:]], pa.string()),
    "arrow dictionary": lambda texts: pa.array(texts).dictionary_encode(),
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_batch_matches_single_predictions_and_nulls_have_no_labels(model, texts, container):
    texts = [*texts[:3], None, *texts[3:]]
    labels, probabilities = model.predict(container(texts), k=2)
    ids, top = model.top_k(container(texts), 2)
    all_probabilities, vectors = (
        model.predict_proba(container(texts)),
        model.embed(container(texts)),
    )
    for i, text in enumerate(texts):
        if text is None:
            assert (labels[i], probabilities[i].size, ids[i].tolist()) == ([], 0, [-1, -1])
            assert np.isnan([*top[i], *all_probabilities[i], *vectors[i]]).all()
            continue
        single = model.predict(text, k=2)
        assert labels[i] == list(single[0]) == [model.labels[j] for j in ids[i]]
        assert probabilities[i].tolist() == top[i].tolist() == single[1].tolist()
        np.testing.assert_allclose(all_probabilities[i, ids[i]], single[1], atol=2e-5)
        assert (vectors[i] == model.get_sentence_vector(text)).all()


@pytest.mark.parametrize("thread", [0, 1, 7])
def test_large_batches_keep_their_order(model, texts, thread):
    expected = np.tile(model.predict_proba(texts), (100, 1))
    for batch in (texts * 100, iter(texts * 100), np.array(texts * 100)):
        assert (model.predict_proba(batch, thread=thread) == expected).all()


def test_empty_batches_and_nulls_give_empty_results(model):
    assert model.predict([]) == ([], [])
    assert [model.predict(null)[0] for null in (None, np.nan, pd.NA)] == [()] * 3
    assert model.top_k(pa.array([], pa.string()), 2)[0].shape == (0, 2)
    assert model.predict_proba(iter([])).shape == (0, 6)
    assert model.predict(pa.array([None]))[0] == [[]]


@pytest.mark.parametrize(
    ("invalid", "message"),
    [
        (["a", 3], "row 1.*not int"),
        (pa.array([1]), "strings"),
        (pd.DataFrame({"a": ["x"]}), "column"),
        (3, "not int"),
    ],
)
def test_non_text_input_raises_type_error(model, invalid, message):
    with pytest.raises(TypeError, match=message):
        model.predict(invalid)


def test_newlines_surrogates_and_invalid_utf8_are_accepted(model, texts):
    first, second = model.predict_proba([f"{texts[0]} {texts[1]}", f"{texts[0]}\n{texts[1]}\n"])
    assert (first == second).all()
    first, second = model.predict_proba([b"caf\xe9 x", "caf\udce9 x"])
    assert (first == second).all()
    assert len(model.predict("cut \ud83d")[0]) == 1


@pytest.mark.parametrize("loss", LOSSES)
def test_k_and_threshold_truncate_the_ranking(fasttext_model_path, texts, loss):
    model = ftrs.load_model(fasttext_model_path(loss))
    for text in texts[:30]:
        labels, probabilities = model.predict(text, -1)
        assert [model.predict(text, k)[0] for k in (1, 4, 99)] == [labels[:1], labels[:4], labels]
        assert len(labels) == 6 and probabilities.max() <= 1
        assert model.predict(text, -1, 0.2)[0] == labels[: (probabilities >= 0.2).sum()]
    if loss in ("softmax", "hs"):
        np.testing.assert_allclose(model.predict_proba(texts).sum(axis=1), 1, atol=1e-5)
    for k in (0, -2):
        with pytest.raises(ValueError, match="k needs to be 1 or higher"):
            model.predict("", k)


@pytest.mark.parametrize("dim", [7, 100], ids=["all nodes scored", "nodes scored on demand"])
def test_tree_search_matches_fasttext_and_the_full_ranking(tmp_path, dim):
    corpus = generate_examples(5000, labels=200)
    input_path = write_lines(tmp_path / "text", corpus)
    path = train_with_fasttext(input_path, tmp_path / "m.bin", loss="hs", lr=1.0, dim=dim)
    model, texts = ftrs.load_model(path), split_labels(corpus[:50])[0]
    assert_same_predictions(model, fasttext.load_model(path), texts)
    for k in (1, 5):
        np.testing.assert_allclose(
            model.top_k(texts, k)[1], model.top_k(texts, -1)[1][:, :k], atol=1e-5
        )


@pytest.mark.parametrize("loss", ["softmax", "ova"])
def test_ties_are_broken_by_logit_and_then_by_lower_id(loss):
    model = ftrs.train_supervised(
        generate_examples(99, labels=4), lr=0.1, dim=1, loss=loss, verbose=0
    )
    model.set_matrices(np.ones_like(model.get_input_matrix()), [[20], [30], [20], [30]])
    assert model.top_k([""], -1)[0].tolist() == [[1, 3, 0, 2]]


def test_nan_weights_and_word_vector_models_raise(model, vectors):
    with pytest.raises(ValueError, match="needs to be supervised"):
        vectors.predict("text")
    for matrix_index in range(2):
        corrupted, matrices = (
            copy.copy(model),
            [model.get_input_matrix(), model.get_output_matrix()],
        )
        matrices[matrix_index][0] = np.nan
        corrupted.set_matrices(*matrices)
        with pytest.raises(RuntimeError, match="Encountered NaN"):
            corrupted.predict(model.words[0])


def test_concurrent_predictions_match_sequential_predictions(model_path, texts):
    documents = [" ".join(texts[: 1 + 7 * i]) for i in range(28)] * 4
    expected = [ftrs.load_model(model_path).predict(text, -1)[1].tolist() for text in documents]
    shared_model = ftrs.load_model(model_path)
    with ThreadPoolExecutor(8) as pool:
        assert [
            p.tolist() for _, p in pool.map(shared_model.predict, documents, [-1] * 112)
        ] == expected
        assert (
            len({p.tobytes() for p in pool.map(shared_model.predict_proba, [documents] * 8)}) == 1
        )


@pytest.mark.parametrize("loss", LOSSES)
def test_folded_model_is_smaller_and_predicts_the_same(tmp_path, texts, loss):
    model = ftrs.train_supervised(
        generate_examples(500, labels=2), lr=0.5, loss=loss, word_ngrams=2, bucket=20_000, verbose=0
    )
    folded = model.fold()
    folded.save_model(tmp_path / "folded.bin")
    assert (folded.dim, model.dim) == (2, 100)
    assert len(serialize_model(folded)) < len(serialize_model(model)) / 40
    assert_same_predictions(model, fasttext.load_model(str(tmp_path / "folded.bin")), texts)


def test_fold_rejects_pruned_models_and_more_labels_than_dim(model):
    pruned = copy.copy(model)
    pruned.quantize(cutoff=500)
    with pytest.raises(ValueError, match="pruned model cannot be folded"):
        pruned.fold()
    with pytest.raises(ValueError, match="would raise dim"):
        ftrs.train_supervised(generate_examples(99), dim=3, verbose=0).fold()


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_copies_are_complete_and_independent(model, duplicate):
    other = duplicate(model)
    assert (serialize_model(other), other.options, other.history) == (
        serialize_model(model),
        model.options,
        model.history,
    )
    other.quantize()
    assert not model.is_quantized()


def predict_and_train(model, texts):
    trained = ftrs.train_supervised(generate_examples(2000), thread=3, verbose=0)
    return model.top_k(texts, thread=3)[0].tolist(), len(trained.labels)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes_work_after_the_parent_has_used_threads(model, texts, method):
    expected = predict_and_train(model, texts * 30)
    with multiprocessing.get_context(method).Pool(2) as pool:
        actual = pool.starmap_async(predict_and_train, [(model, texts * 30)] * 2).get(120)
    assert actual == [expected] * 2


def copy_by_pickle(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("kind", ["loaded", "fresh", "pruned", "auto"])
def test_word_cache_does_not_change_predictions(kind):
    rng = random.Random(0)
    rare_words = ["".join(rng.choices("abcdefghijklmnoé日", k=n % 30 + 1)) for n in range(24_000)]
    corpus = [
        f"{x} {' '.join(rare_words[6 * i : 6 * i + 6])}"
        for i, x in enumerate(generate_examples(4000, labels=70))
    ]
    options = dict(
        dim=80, minn=1, maxn=5, word_ngrams=1, bucket=200_000, epoch=2, thread=1, verbose=0
    )
    model = ftrs.train_supervised(
        corpus, lr=1.0, recipe="auto" if kind == "auto" else "fasttext", **options
    )
    output = model.get_output_matrix()
    if kind == "pruned":
        model.quantize(cutoff=120_000, dsub=16)
    uncached, model = copy_by_pickle(model), model if kind == "fresh" else copy_by_pickle(model)
    edge_cases = ["", "</s> __label__1 " + "x" * 99, "a b " * 5000, "\udc80a b 日\udcff"]
    texts = split_labels(corpus)[0] + edge_cases
    first = model.predict_proba(texts, thread=4)
    assert (model.predict_proba(texts[::-1], thread=1)[::-1] == first).all()
    assert uncached.predict_proba(texts[77])[0] == pytest.approx(
        first[77], abs=1e-6 * (kind == "fresh"), rel=0
    )
    scores = model.embed(texts) @ output.T
    if kind == "auto":
        assert (scores.argmax(axis=1) == first.argmax(axis=1)).mean() > 0.999
    else:
        expected = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
        assert first == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("container", [list, iter, np.array])
def test_predict_preserves_the_order_of_a_long_batch(model, container):
    texts = split_labels(generate_examples(20_000, seed=5))[0]
    labels, probabilities = model.predict(container(texts), k=2)
    label_ids, expected = model.top_k(texts, k=2)
    assert (
        labels == np.array(model.labels)[label_ids].tolist()
        and (np.array(probabilities) == expected).all()
    )


def test_type_error_names_the_row_index_in_a_long_batch(model):
    with pytest.raises(TypeError, match="row 9000: a text must be"):
        model.predict(["a"] * 9000 + [5] + ["a"] * 9000)
