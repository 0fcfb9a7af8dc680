"""In-scope scores, and the probabilities of text that is far out of scope."""

import copy
import pickle
import random

import ftrs
import numpy as np
import out_of_scope
import pytest
from helpers import (
    EDGE_CASE_TEXTS,
    LOSSES,
    ROOT,
    generate_examples,
    get_data_directory,
    split_labels,
)

EXAMPLES = generate_examples(3000, length=30)
IN_SCOPE = split_labels(generate_examples(4000, length=30, seed=1))[0]
GREEK_EXAMPLES = generate_examples(600, labels=1, length=30, alphabets=["αβγδεζηθικλμ"])
GREEK = split_labels(GREEK_EXAMPLES)[0]
# Each has two in-scope words, which give an unshrunk model its confidence.
FAR_TEXTS = [" ".join(IN_SCOPE[i].split()[:2] + GREEK[i : i + 8]) for i in range(200)]


def train_classifier(examples=EXAMPLES, **options):
    return ftrs.train_supervised(examples, thread=1, verbose=0, **options)


def compute_rejected_fraction(model, texts):
    return (model.score_in_scope(texts) < 0.05).mean()


@pytest.fixture(scope="module")
def classifier():
    return train_classifier()


@pytest.mark.parametrize("example_count", [3000, 12_000])
@pytest.mark.parametrize("loss", ["softmax", "hs", "ova"])
def test_scores_of_in_scope_text_are_uniform(loss, example_count):
    model = train_classifier(generate_examples(example_count, length=30), loss=loss)
    scores, lengths = model.score_in_scope(IN_SCOPE), np.array([x.count(" ") for x in IN_SCOPE])
    assert (scores < 0.05).mean() == pytest.approx(0.05, abs=0.03)
    assert (scores < 0.5).mean() == pytest.approx(0.5, abs=0.1)
    # Without regard to length, most rejected texts would be short and almost none long.
    for selected in (lengths < 10, lengths >= 20):
        assert 0.02 < (scores[selected] < 0.05).mean() < 0.13
    assert compute_rejected_fraction(model, GREEK) > 0.95


@pytest.mark.parametrize("loss", LOSSES)
def test_far_text_gets_the_base_rates(loss):
    model = train_classifier(loss=loss)
    base_rates = model.predict_proba([""])
    unshrunk = out_of_scope.remove_scope_models(model)
    assert abs(unshrunk.predict_proba(FAR_TEXTS) - base_rates).max() > 0.15
    assert abs(model.predict_proba(FAR_TEXTS) - base_rates).max() < 0.02
    assert (model.top_k(IN_SCOPE)[1] == unshrunk.top_k(IN_SCOPE)[1]).mean() > 0.98


@pytest.mark.parametrize("loss", ["softmax", "ova"])
def test_every_method_agrees_on_shrunk_text(loss):
    model = train_classifier(loss=loss)
    unshrunk = out_of_scope.remove_scope_models(model)
    texts = [f"{IN_SCOPE[i]} {GREEK[i]} {GREEK[i + 1]}" for i in range(40)]
    probabilities = model.predict_proba(texts)
    assert abs(probabilities - unshrunk.predict_proba(texts)).max() > 0.1
    assert model.score(texts, model.labels[1]) == pytest.approx(probabilities[:, 1], abs=1e-5)
    for text, row in zip(texts, probabilities, strict=True):
        assert model.predict(text, k=-1)[1] == pytest.approx(sorted(row)[::-1], abs=1e-4)
        logits = np.array([model.explain(text, label).score for label in model.labels])
        divisor = np.exp(logits).sum() if loss == "softmax" else 1 + np.exp(logits)
        assert np.exp(logits) / divisor == pytest.approx(row, abs=1e-3)


def test_portable_model_has_scores_and_is_not_shrunk():
    model = train_classifier(portable=True)
    expected = out_of_scope.remove_scope_models(model).predict_proba(FAR_TEXTS)
    assert (model.predict_proba(FAR_TEXTS) == expected).all()
    assert compute_rejected_fraction(model, FAR_TEXTS) > 0.95


def test_scores_ignore_case_white_space_and_labels(classifier):
    texts = IN_SCOPE[:200] + FAR_TEXTS[:20]
    expected = classifier.score_in_scope(texts)
    for variant in (str.upper, lambda x: "__label__1\t" + x.replace(" ", " \t\u00a0") + "\r\n"):
        assert classifier.score_in_scope(map(variant, texts)) == pytest.approx(expected, abs=1e-3)


def test_edge_cases_get_a_score_and_a_null_gets_nan(classifier):
    scores = classifier.score_in_scope([None, *EDGE_CASE_TEXTS, b"\xff\x80" * 9, "é " * 10**5])
    assert np.isnan(scores[0]) and scores[1] == 0 and ((scores[1:] >= 0) & (scores[1:] <= 1)).all()
    assert classifier.score_in_scope(IN_SCOPE[0]) == classifier.score_in_scope(IN_SCOPE[:1])
    assert classifier.score_in_scope([]).shape == (0,)


def test_scores_survive_saving_pickling_and_folding(classifier):
    expected = classifier.score_in_scope(IN_SCOPE)
    loaded, unpickled = ftrs.load_model(classifier.to_bytes()), pickle.dumps(classifier)
    for derived in (loaded, pickle.loads(unpickled), ftrs.load_model(classifier.fold().to_bytes())):
        assert derived.score_in_scope(IN_SCOPE) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "options", [{}, {"cutoff": 3000}, {"cutoff": 3000, "retrain": True, "input": EXAMPLES}]
)
def test_scores_survive_quantization_in_a_tenth_of_the_file(classifier, options):
    model = copy.copy(classifier)
    model.quantize(thread=1, **options)
    model = ftrs.load_model(model.to_bytes())
    assert compute_rejected_fraction(model, IN_SCOPE) == pytest.approx(0.05, abs=0.03)
    assert compute_rejected_fraction(model, FAR_TEXTS) > 0.95
    assert len(model.to_bytes()) < 1.1 * len(out_of_scope.remove_scope_models(model).to_bytes())


def test_update_extends_the_scope(classifier):
    greek = [line.replace("__label__0", "__label__greek") for line in GREEK_EXAMPLES[:400]]
    updated = train_classifier(greek, init=classifier)
    assert compute_rejected_fraction(updated, GREEK[400:]) < 0.1
    assert compute_rejected_fraction(updated, IN_SCOPE) == pytest.approx(0.05, abs=0.03)
    assert updated.predict_proba(GREEK[400:]).max(axis=1).mean() > 0.8


def test_training_again_on_the_same_examples_keeps_the_rejection_rate(classifier):
    updated = train_classifier(init=classifier)
    assert compute_rejected_fraction(updated, IN_SCOPE) == pytest.approx(0.05, abs=0.03)


def test_text_without_a_tag_is_in_scope():
    texts, labels = split_labels(EXAMPLES)
    model = train_classifier(texts, labels=[["rare"] * (x == "5") for x in labels], loss="ova")
    is_tagged = model.score(IN_SCOPE, "rare") > 0.5
    assert np.median(model.score_in_scope(IN_SCOPE)[~is_tagged]) == pytest.approx(0.5, abs=0.1)


def test_model_without_scores_says_so(classifier, model, vectors):
    released = ftrs.load_model(ROOT / "tests/released/appendix-1/auto-softmax.bin")
    for other in (model, released, train_classifier(init=released)):
        with pytest.raises(ftrs.OptionError, match="no in-scope scores"):
            other.score_in_scope(["a text"])
    with pytest.raises(ftrs.OptionError, match="supervised"):
        vectors.score_in_scope(["a text"])


def test_filter_does_not_depend_on_the_order_of_examples_or_the_thread_count(classifier):
    shuffled = random.Random(0).sample(EXAMPLES, len(EXAMPLES))
    other = ftrs.train_supervised(shuffled, thread=2, verbose=0)
    assert other.to_bytes()[-40_000:-12] == classifier.to_bytes()[-40_000:-12]


class TestRealText:
    @pytest.fixture
    def data(self):
        return get_data_directory("imdb").parent

    def test_chinese_models_are_not_confident_on_english(self, data):
        for _, fractions in out_of_scope.measure_other_language(data):
            assert max(fractions.values()) <= 0.02

    def test_distant_domain_is_rejected_and_nearby_domain_keeps_its_accuracy(self, data):
        results = dict(out_of_scope.measure_other_domain(data))
        assert results["ag"]["rejected"] >= 0.9
        assert results["yelp"]["accuracy"] >= 0.844 and results["yelp"]["loss"] <= 0.005

    def test_unknown_labels_are_rejected(self, data):
        results = dict(out_of_scope.measure_unknown_labels(data))
        assert results["banking77"]["rejected"] >= 0.55 and results["langid"]["rejected"] >= 0.72

    def test_language_identifier_is_not_confident_on_junk(self, data):
        assert np.mean([row["confident"] for _, row in out_of_scope.measure_junk(data)]) <= 0.03

    def test_in_scope_text_keeps_its_accuracy_and_is_rarely_rejected(self, data):
        for name, row in out_of_scope.measure_in_scope(data):
            assert row["P@1 loss"] <= 0.002 and 0.025 <= row["whole"] <= 0.075, name
