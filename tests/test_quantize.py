"""Pruning, quantization and autotune."""

import copy

import fasttext
import ftrs
import numpy as np
import pytest
from ftrs import _autotune
from helpers import (
    EDGE_CASE_TEXTS,
    LOSSES,
    assert_same_predictions,
    compute_accuracy,
    generate_examples,
    split_labels,
)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        dict(dsub=3, qnorm=True, qout=True),
        dict(cutoff=2000, qnorm=True),
        dict(cutoff=2000, retrain=True),
    ],
)
@pytest.mark.parametrize("recipe", ["auto", "fasttext"])
def test_quantized_model_keeps_its_accuracy_and_loads_in_fasttext(
    train, test, texts, tmp_path, loss, options, recipe
):
    model = ftrs.train_supervised(
        train,
        recipe=recipe,
        portable=True,
        lr=0.8,
        dim=20,
        loss=loss,
        word_ngrams=2,
        bucket=30_000,
        thread=1,
        verbose=0,
    )
    original_accuracy, size = compute_accuracy(model, test), len(model.to_bytes())
    model.quantize(input=train, thread=1, **options)
    model.save_model(tmp_path / "m.ftz")
    assert model.is_quantized() and len(model.to_bytes()) < size / 4
    assert compute_accuracy(model, test) > original_accuracy - 0.02
    assert_same_predictions(
        model, fasttext.load_model(str(tmp_path / "m.ftz")), texts[:30] + EDGE_CASE_TEXTS
    )


def test_quantization_is_lossless_below_256_rows():
    model = ftrs.train_supervised(generate_examples(10), lr=0.5, dim=5, verbose=0)
    rows = model.get_input_matrix()
    model.quantize(qout=True)
    assert (np.array([model.get_input_vector(i) for i in range(len(rows))]) == rows).all()


@pytest.mark.parametrize("qnorm", [False, True])
def test_zero_rows_stay_zero_in_a_model_too_large_to_decode(texts, qnorm):
    model = ftrs.train_supervised(
        generate_examples(300, labels=9), lr=0.5, dim=101, word_ngrams=2, bucket=200_000, verbose=0
    )
    zero_rows, expected = np.flatnonzero(~model.get_input_matrix().any(axis=1)), model.embed(texts)
    model.quantize(qnorm=qnorm)
    assert not any(model.get_input_vector(row).any() for row in zero_rows[:50])
    assert np.linalg.norm(model.embed(texts) - expected) < 0.2 * np.linalg.norm(expected)
    rows = [model.get_input_vector(row) for row in model._native.get_feature_ids(texts[0])]
    np.testing.assert_allclose(model.embed(texts)[0], np.mean(rows, axis=0), atol=1e-6)


@pytest.mark.parametrize("cutoff", [0, 900])
def test_quantized_word_vectors_match_fasttext(vectors, tmp_path, cutoff):
    quantized = copy.copy(vectors)
    quantized.quantize(cutoff=cutoff, qnorm=True)
    quantized.save_model(tmp_path / "v.ftz")
    fasttext_model = fasttext.load_model(str(tmp_path / "v.ftz"))
    for word in quantized.words[:20]:
        np.testing.assert_allclose(fasttext_model[word], quantized[word], atol=1e-5)


def test_pruned_model_has_consistent_words_neighbors_and_subwords(model):
    quantized = copy.copy(model)
    word, _ = quantized.words[1], quantized.get_nearest_neighbors("x")
    quantized.quantize(cutoff=100)
    assert len(quantized.words) < 100 and "</s>" in quantized
    assert {neighbor for _, neighbor in quantized.get_nearest_neighbors("x", -1)} == set(
        quantized.words
    )
    for token in [word, *model.words[:99]]:
        for subword, row in list(zip(*quantized.get_subwords(token), strict=True))[
            token in quantized :
        ]:
            assert quantized.get_subword_id(subword) == row < 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(dsub=0), "dsub"),
        (dict(retrain=True), "Need input"),
        (dict(cutoff=99, retrain=True, input="missing.txt"), "cannot be opened"),
        (dict(cutoff=99, retrain=True, input=generate_examples(999), lr=1e9), "NaN"),
    ],
)
def test_failed_quantization_leaves_the_model_unchanged(model, options, message):
    model_copy = copy.copy(model)
    with pytest.raises(ftrs.Error, match=message):
        model_copy.quantize(**options)
    assert model_copy.to_bytes() == model.to_bytes()


def test_retraining_validates_the_options_in_the_file(vectors, unlabeled_path, tmp_path):
    (tmp_path / "m").write_bytes(vectors.to_bytes()[:12] + bytes(4) + vectors.to_bytes()[16:])
    with pytest.raises(ftrs.OptionError, match="ws must be"):
        ftrs.load_model(tmp_path / "m").quantize(unlabeled_path, cutoff=20, retrain=True)


def test_retraining_keeps_the_class_weights():
    corpus = generate_examples(2000, 2, noise=0.9)
    model = ftrs.train_supervised(corpus, lr=0.2, class_weight={1: 50}, thread=1, verbose=0)
    model.quantize(corpus, cutoff=300, retrain=True, thread=1)
    assert model.test_label(corpus)["__label__1"]["recall"] > 0.98


def test_quantized_model_rejects_quantize_and_get_input_matrix(model):
    quantized = copy.copy(model)
    quantized.quantize()
    for call, message in [
        (quantized.quantize, "already"),
        (quantized.get_input_matrix, "Can't get"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def run_autotune(train, test, **options):
    return ftrs.train_supervised(
        train,
        autotuneValidationFile=test,
        **dict(autotuneDuration=1, thread=1, verbose=0) | options,
    )


def test_autotune_starts_from_the_default_options_and_returns_the_best_trial(train, test, capsys):
    model = run_autotune(train, test, thread=1, dim=12, bucket=5000)
    assert capsys.readouterr() == ("", "")
    scores = [trial["score"] for trial in model.trials if trial["outcome"] == "scored"]
    untuned = ftrs.train_supervised(train, thread=1, dim=12, bucket=5000, verbose=0)
    assert scores[0] == pytest.approx(compute_accuracy(untuned, test))
    assert len(scores) > 1 and max(scores) == pytest.approx(compute_accuracy(model, test))
    assert {trial["options"]["dim"] for trial in model.trials} == {12}
    assert {trial["options"]["bucket"] for trial in model.trials} <= {0, 5000}
    assert ftrs.train_supervised(train, **model.options).to_bytes() == model.to_bytes()


def test_autotune_keeps_the_dim_of_the_initial_model(train, test, model):
    tuned = run_autotune(train, test, init=model, epoch=1, autotuneDuration=0.5)
    assert len(tuned.trials) > 5
    assert {trial["options"]["dim"] for trial in tuned.trials} == {model.dim}


@pytest.mark.parametrize(
    "metric", ["f1:__label__1", "precisionAtRecall:50", "recallAtPrecision:80.5:__label__2"]
)
def test_autotune_scores_trials_by_the_metric(train, metric):
    validation = generate_examples(300, seed=5)
    texts, labels = split_labels(validation)
    model = run_autotune(
        train, (texts, labels), autotuneMetric=metric, autotunePredictions=2, autotuneDuration=1
    )
    meter = model.get_meter(validation, 2)
    expected = {
        "f1": model.test_label(validation, 2)["__label__1"]["f1score"],
        "precisionAtRecall": meter.precision_at_recall(0.5),
        "recallAtPrecision": meter.recall_at_precision(0.805, "__label__2"),
    }[metric.split(":")[0]]
    assert max(trial["score"] or 0 for trial in model.trials) == expected


@pytest.mark.parametrize(("size", "limit"), [("9k", 9000), (60_000, 60_000), ("1M", 10**6)])
def test_autotune_model_size_is_never_exceeded(train, test, size, limit):
    model = run_autotune(train, test, autotuneModelSize=size)
    assert model.is_quantized() and len(model.to_bytes()) <= limit
    assert compute_accuracy(model, test) > (0.85 if limit > 9000 else 0.5)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (dict(autotuneMetric="accuracy"), ValueError, "Unknown metric"),
        (dict(autotuneMetric="f1:__label__no"), ValueError, "not a label"),
        (dict(autotuneModelSize="big"), ValueError, "autotune_model_size"),
        (dict(autotuneModelSize=300, autotuneDuration=1), RuntimeError, "model size constraint"),
        (dict(epoch=10**7, autotuneDuration=0.3), RuntimeError, "enough time"),
    ],
)
def test_autotune_errors_name_the_cause(train, test, options, error, message):
    with pytest.raises(error, match=message):
        run_autotune(train, test, **options)


def test_ctrl_c_keeps_the_best_model_so_far(monkeypatch, train, test):
    def interrupt_after_two_trials(autotuner, *progress):
        if len(autotuner._trials) >= 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(_autotune.Autotuner, "_check_deadline", interrupt_after_two_trials)
    model = run_autotune(train, test, autotuneDuration=10**6)
    assert len(model.trials) == 2 and compute_accuracy(model, test) > 0.85
