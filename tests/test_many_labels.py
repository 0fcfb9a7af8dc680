"""Classifiers with thousands of labels: sampled softmax, deep trees and the label index."""

import fasttext
import ftrs
import numpy as np
import pytest
from helpers import (
    compute_accuracy,
    generate_examples,
    get_data_directory,
    serialize_model,
    split_labels,
)

LETTERS = ["abcdefghijklmnopqrstuvwxyz"]


def generate_corpus(count, seed=0):
    return generate_examples(count, labels=1200, seed=seed, noise=0.4, alphabets=LETTERS)


def train_classifier(source, **options):
    return ftrs.train_supervised(source, thread=1, verbose=0, **options)


@pytest.mark.parametrize("loss", ["softmax", "ova"])
def test_sampled_softmax_model_is_calibrated_and_loads_in_fasttext(loss, tmp_path):
    model, (texts, labels) = (
        train_classifier(generate_corpus(30_000), loss=loss),
        split_labels(generate_corpus(2000, 1)),
    )
    assert len(model.labels) > ftrs._core.MAX_DENSE_LABELS
    predicted_labels, probabilities = model.predict(texts)
    is_correct = np.array(ftrs.decode_label(predicted_labels))[:, 0] == labels
    assert is_correct.mean() > 0.7
    assert np.mean(probabilities) == pytest.approx(is_correct.mean(), abs=0.06)
    model.save_model(tmp_path / "m")
    fasttext_labels = fasttext.load_model(str(tmp_path / "m")).predict(model.normalize(texts))[0]
    assert np.mean(np.array(fasttext_labels) == np.array(predicted_labels)) > 0.97


def test_hs_mean_confidence_matches_accuracy_with_1200_labels():
    model, (texts, labels) = (
        train_classifier(generate_corpus(16_000), loss="hs"),
        split_labels(generate_corpus(2000, 1)),
    )
    predicted_labels, probabilities = model.predict(texts)
    is_correct = np.array(ftrs.decode_label(predicted_labels))[:, 0] == labels
    assert np.mean(probabilities) == pytest.approx(is_correct.mean(), abs=0.07)


def test_unlabelled_examples_lower_the_probabilities_of_similar_texts():
    (texts, labels), unlabelled = (
        split_labels(generate_corpus(16_000)),
        split_labels(generate_examples(3000, noise=1, alphabets=LETTERS))[0],
    )
    model = train_classifier(texts + unlabelled[:2000], labels=labels + [[]] * 2000)
    assert model.options["loss"] == "ova"
    assert model.top_k(unlabelled[2000:])[1].mean() < 0.15 and model.top_k(texts)[1].mean() > 0.6


def test_sampled_softmax_is_reproducible_on_one_thread():
    model = train_classifier(generate_corpus(9000), epoch=2)
    assert serialize_model(
        ftrs.train_supervised(generate_corpus(9000), **model.options)
    ) == serialize_model(model)


def test_fits_a_corpus_with_one_example_per_label():
    examples = [f"__label__{i} first{i} second{i}" for i in range(7000)]
    assert compute_accuracy(train_classifier(examples), examples) > 0.9


def test_report_has_ranking_metrics_and_no_confusion_matrix():
    model, test = train_classifier(generate_corpus(9000), epoch=2), generate_corpus(500, 1)
    report = model.evaluate(test)
    for k in (1, 3, 5):
        assert report.at[k] == pytest.approx(model.evaluate(test, k=k).micro[:2])
    assert "P@5" in str(report) and len(str(report).split("\n")) < 150
    assert "confusion" not in vars(report)


@pytest.mark.parametrize(("name", "min_accuracy"), [("wordnet", 0.495), ("cooking", 0.67)])
def test_accuracy_on_real_data(name, min_accuracy):
    assert (
        compute_accuracy(
            train_classifier(get_data_directory(name) / "train.txt"),
            get_data_directory(name) / "test.txt",
        )
        > min_accuracy
    )


@pytest.mark.parametrize("loss", ["softmax", "ova"])
def test_label_index_finds_the_top_labels_with_approximate_probabilities(loss):
    examples = generate_examples(50_000, labels=9000, noise=0.4, alphabets=LETTERS)
    model = train_classifier(examples, loss=loss, dim=512, epoch=2, bucket=20_000)
    texts = [text[: 5 + i % 60] for i, text in enumerate(split_labels(examples[:1000])[0])] + [
        "",
        "?",
    ]
    exact, (ids, probabilities) = model.predict_proba(texts), model.top_k(texts, 5)
    exact_at_ids, expected = np.take_along_axis(exact, ids, 1), -np.sort(-exact)[:, :5]
    assert np.isclose(exact_at_ids, expected, rtol=1e-4).all(axis=1).mean() >= 0.995
    assert 1e-4 < np.abs(probabilities - exact_at_ids).max() < 0.03
    assert model.predict(texts[0])[1][0] == probabilities[0, 0]
    assert model.top_k(texts, 200)[1][:, :5] == pytest.approx(expected, abs=1e-4)


def test_portable_model_does_not_use_the_label_index():
    examples = generate_examples(50_000, labels=9000, noise=0.4, alphabets=LETTERS)
    model = train_classifier(examples, portable=True, dim=512, epoch=1, bucket=20_000)
    texts = split_labels(examples[:300])[0]
    assert model.top_k(texts)[1][:, 0] == pytest.approx(model.predict_proba(texts).max(1), abs=2e-5)
