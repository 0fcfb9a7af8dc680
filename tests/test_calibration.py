"""Predicted probabilities match observed frequencies."""

import copy

import calibration
import fasttext
import ftrs
import numpy as np
import pytest
from helpers import LOSSES, generate_examples, get_data_directory, split_labels


def train_classifier(source, **options):
    return ftrs.train_supervised(source, thread=1, verbose=0, **options)


def compute_overconfidence(model, examples):
    texts, labels = split_labels(examples)
    dataset = calibration.Dataset(texts, [[f"__label__{label}"] for label in labels])
    return calibration.compute_overconfidence(model, dataset)


def generate_noisy_examples(count, seed=0):
    return generate_examples(count, noise=0.85, seed=seed, length=20)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("example_count", [300, 9000])
def test_mean_confidence_matches_accuracy_at_each_length(loss, example_count):
    model = train_classifier(generate_noisy_examples(example_count), loss=loss)
    test = generate_noisy_examples(3000, seed=1)
    for word_count in (1, 3, 30):
        truncated = [" ".join(example.split()[: word_count + 1]) for example in test]
        tolerance = 0.05 if example_count > 300 else 0.08
        assert abs(compute_overconfidence(model, truncated)) < tolerance


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_text_without_known_features_gets_the_base_rates(loss, portable):
    model = train_classifier(generate_noisy_examples(3000), loss=loss, portable=portable)
    pruned = copy.copy(model)
    pruned.quantize(cutoff=1000, qnorm=True)
    base_rates = model.get_labels(True)[1] / 3000
    for variant in (model, pruned, model.fold()):
        np.testing.assert_allclose(variant.predict_proba([""])[0], base_rates, atol=0.01)
        np.testing.assert_allclose(variant.predict_proba(["qqq", "©"]), [base_rates] * 2, atol=0.15)


def test_portable_model_keeps_its_bias_in_fasttext(tmp_path):
    train_classifier(generate_examples(3000, labels=300), loss="ova", portable=True).save_model(
        tmp_path / "m"
    )
    assert fasttext.load_model(str(tmp_path / "m")).f.predict("\n", -1, 0.5, "strict") == []


@pytest.mark.parametrize("example_count", [1000, 9000])
def test_duplicate_examples_are_held_out_together(example_count):
    model = train_classifier(generate_noisy_examples(example_count) * 3)
    assert abs(compute_overconfidence(model, generate_noisy_examples(3000, seed=1))) < 0.05


def test_one_example_per_label_gives_high_confidence_on_the_training_set():
    corpus = [f"__label__{i} first{i} second{i}" for i in range(384)]
    assert train_classifier(corpus).top_k(corpus)[1].mean() > 0.8


@pytest.mark.parametrize(
    "scenario", ["warm start", "warm start on same data", "autotune", "retrain", "patience"]
)
@pytest.mark.usefixtures("autotune_clock")
def test_model_is_calibrated_after(scenario):
    corpus, validation = generate_noisy_examples(3000), generate_noisy_examples(500, seed=2)
    if scenario == "autotune":
        model = train_classifier(
            corpus,
            autotune_validation_file=validation,
            autotune_duration=0.5,
            autotune_model_size="50k",
        )
    elif scenario == "patience":
        model = train_classifier(corpus, validation=validation, patience=1)
    elif scenario == "retrain":
        model = train_classifier(corpus)
        model.quantize(corpus, cutoff=1000, retrain=True, thread=1)
    else:
        new_corpus = generate_noisy_examples(3000, seed=3) if scenario == "warm start" else corpus
        model = train_classifier(new_corpus, init=train_classifier(corpus))
    assert abs(compute_overconfidence(model, generate_noisy_examples(3000, seed=1))) < 0.06


@pytest.mark.parametrize("loss", ["softmax", "ova"])
@pytest.mark.parametrize("portable", [False, True])
def test_training_again_on_the_same_examples_preserves_mean_confidence(loss, portable):
    corpus = generate_examples(3000, labels=30, noise=0.85)
    texts = split_labels(generate_examples(2000, labels=30, noise=0.85, seed=1))[0]
    model = train_classifier(corpus, loss=loss, portable=portable)
    expected, warm_started = model.top_k(texts)[1].mean(), train_classifier(corpus, init=model)
    model.quantize(corpus, cutoff=30_000, retrain=True, thread=1, verbose=0)
    for retrained in (warm_started, model):
        assert retrained.top_k(texts)[1].mean() == pytest.approx(expected, abs=0.07)


@pytest.mark.parametrize("loss", LOSSES)
def test_pruning_a_fasttext_model_preserves_mean_confidence(fasttext_model_path, loss):
    model = ftrs.load_model(fasttext_model_path(loss))
    texts = split_labels(generate_examples(1000, seed=1))[0]
    expected = model.top_k(texts)[1].mean()
    model.quantize(cutoff=1000)
    assert model.top_k(texts)[1].mean() == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("loss", LOSSES)
def test_explanation_sums_to_the_logit_of_the_probability(texts, loss):
    model = train_classifier(generate_examples(3000, labels=2), loss=loss)
    for text in ["", *texts[:10]]:
        explanation = model.explain(text)
        logit = explanation.score
        if loss == "softmax":
            other_label = next(label for label in model.labels if label != explanation.label)
            logit -= model.explain(text, other_label).score
        assert explanation.probability == pytest.approx(1 / (1 + np.exp(-logit)), abs=1e-3)


def test_explanations_include_the_spread_scale_of_a_model_with_many_labels():
    model = train_classifier(generate_examples(6000, labels=1300), dim=32, epoch=3)
    assert len(model.labels) > 1000
    for text in ["", *split_labels(generate_examples(5, labels=1300, seed=1))[0]]:
        first, second = (model.explain(text, label) for label in model.labels[:2])
        expected = np.log(first.probability / second.probability)
        assert first.score - second.score == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", calibration.DATASETS)
class TestRealData:
    def test_accuracy_is_invariant_to_case_and_unicode_form(self, name):
        accuracies = calibration.measure_variants(get_data_directory(name))
        assert min(accuracies.values()) > accuracies["original"] - 0.001

    def test_mean_confidence_matches_accuracy_at_each_length(self, name):
        assert max(map(abs, calibration.measure_lengths(get_data_directory(name)).values())) < 0.07

    def test_fillers_rarely_get_high_confidence(self, name):
        max_count = 3 if name == "langid" else 1
        assert calibration.measure_fillers(get_data_directory(name))["at 0.9"] <= max_count

    def test_small_and_duplicated_corpora_are_calibrated(self, name):
        errors = calibration.measure_sizes(get_data_directory(name))
        assert abs(errors.pop("tripled")) < 0.06
        # 100 examples give a noisy estimate of accuracy, and cooking's sample has other base rates.
        tolerance = {"banking77": 0.06, "langid": 0.06, "cooking": 0.16}.get(name, 0.12)
        assert max(map(abs, errors.values())) < tolerance

    def test_threshold_transfers_to_related_models(self, name):
        fractions = calibration.measure_thresholds(get_data_directory(name))
        # On these sets the probabilities are dense around the 90th percentile.
        tolerance = 0.04 if name in ("cooking", "goemotions", "langid") else 0.015
        assert 0.06 < fractions.pop("20,000 rows") < 0.16
        assert all(abs(fraction - 0.1) < tolerance for fraction in fractions.values())

    def test_fasttext_predicts_the_same_top_label(self, name):
        assert calibration.measure_fasttext(get_data_directory(name))["agreement"] >= 0.99


@pytest.mark.parametrize("name", ["cooking", "goemotions", "wordnet"])
def test_each_decile_matches_its_observed_frequency_on_real_data(name):
    errors = calibration.measure_deciles(get_data_directory(name))
    assert len(errors) >= 5 and max(map(abs, errors.values())) < 0.06


@pytest.mark.parametrize("name", calibration.MULTI_LABEL_DATASETS)
def test_multi_label_thresholds_on_real_data(name):
    metrics = calibration.measure_multi_label(get_data_directory(name))
    assert metrics["precision at 0.9"] > 0.83 and metrics["labels of empty text"] == 0
    # For calibrated probabilities, the best threshold is half of the best F1.
    assert metrics["F1 at 0.3"] > metrics["best F1"] - 0.02
