"""Thresholds for each label, from a report."""

import json
import pickle

import ftrs
import numpy as np
import pytest
import thresholds as benchmark
from ftrs._report.histogram import Histogram
from ftrs._report.thresholds import Target, find_f1_thresholds, find_label_thresholds
from helpers import LOSSES, ROOT, generate_examples, get_data_directory, split_labels


def train_classifier(source, **options):
    return ftrs.train_supervised(source, thread=1, verbose=0, **options)


def generate_imbalanced_examples(count, seed):
    """Return texts and labels, of which about 6% are "rare one"."""
    texts, labels = split_labels(generate_examples(count, labels=10, noise=0.75, seed=seed))
    return texts, ["rare one" if label == "8" else "rest" for label in labels]


def build_histogram(*rows):
    return Histogram._make(map(np.array, zip(*rows, strict=True))).merge_bins()


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("options", [{}, {"lr": 0.5}], ids=["auto", "fasttext"])
def test_coverage_of_a_label_threshold_equals_that_of_predict(train, test, loss, options):
    model = train_classifier(train, loss=loss, **options)
    # The thresholds do not depend on the report's own `k` and `threshold`.
    report = model.evaluate(test, threshold={"0": 2, "1": 0.99})
    thresholds = report.get_thresholds(recall=0.6)
    assert thresholds == model.evaluate(test).get_thresholds(recall=0.6)
    scores = model.evaluate(test, k=-1, threshold=thresholds).per_label
    for label, expected in thresholds.items():
        threshold, coverage = report.threshold(recall=0.6, label=label)
        predicted_count = scores[label].recall * scores[label].support / scores[label].precision
        assert threshold == expected and coverage * 1000 == pytest.approx(predicted_count)
        assert scores[label].recall > 0.6


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("metric", ["precision", "recall"])
def test_rare_label_reaches_its_target_on_new_text(metric, class_weight):
    (texts, labels), validation, test = (generate_imbalanced_examples(8000, x) for x in range(3))
    model = train_classifier(texts, labels=labels, class_weight=class_weight)
    report = model.evaluate(validation[0], labels=validation[1])
    thresholds = json.loads(json.dumps(report.get_thresholds(**{metric: 0.8}), allow_nan=False))
    assert thresholds.keys() == {"rare one", "rest"}
    scores = model.evaluate(test[0], -1, thresholds, labels=test[1]).per_label["rare one"]
    # Predicting the label for every text would reach any recall, with a precision of 0.06.
    assert getattr(scores, metric) >= 0.8 and min(scores.precision, scores.recall) > 0.5


def test_advice_on_imbalanced_data_is_per_label():
    (texts, labels), validation = (generate_imbalanced_examples(8000, x) for x in range(2))
    report = train_classifier(texts, labels=labels).evaluate(validation[0], labels=validation[1])
    threshold = report.threshold(0.9, label="rare one").threshold
    assert report.to_dict()["label_thresholds"]["0.9"]["rare one"]["threshold"] == threshold
    assert f" {threshold:g} (" in str(report) and "For a precision of" not in str(report)


def test_label_that_cannot_reach_the_target_is_named_and_gets_an_extreme_threshold(model):
    texts, labels = split_labels(generate_examples(4000, seed=5))
    # The model's label 5 is now never true, and its label 4 is true for texts of label 3.
    labels = [{"5": "unknown", "4": "unknown", "3": "4"}.get(label, label) for label in labels]
    report = model.evaluate(texts, labels=labels)
    with pytest.warns(ftrs.DataWarning, match="never be predicted: '3', '4', '5'$"):
        thresholds = report.get_thresholds(precision=0.8)
    assert list(thresholds) == list("012345") and thresholds["5"] == 2
    predicted = model.predict(texts, k=-1, threshold=thresholds)[0]
    assert {x for row in ftrs.decode_label(predicted) for x in row} == set("012")
    with pytest.warns(ftrs.DataWarning, match="for the label 5"):
        assert report.threshold(0.8, label=5) == (np.inf, 0)
    with pytest.warns(ftrs.DataWarning, match="always be predicted: '0', '1'"):
        assert model.evaluate(texts[:9], labels=labels[:9]).get_thresholds(recall=0.9)["0"] == 0


def test_labels_with_few_examples_share_a_threshold_unless_their_examples_contradict_it():
    small_labels = [(x, *row) for x in range(40) for row in ((0.9, 20, 20), (0.4, 10, 2))]
    histogram = build_histogram(*small_labels, (40, 0.9, 10, 4), (41, 0.7, 200, 199))
    thresholds = find_label_thresholds(histogram, np.full(43, 30), Target("precision", 0.9))
    np.testing.assert_equal(thresholds, [0.9] * 40 + [np.nan, 0.7, 0.9])


def test_f1_threshold_of_a_label_leaves_the_shared_one_only_with_enough_examples():
    shared = (0, 0.5, 1000, 800), (0, 0.1, 3000, 100)
    histogram = build_histogram(*shared, (1, 0.1, 1, 1), (2, 0.1, 50, 45))
    assert find_f1_thresholds(histogram, 4, 1000).tolist() == [0.5, 0.5, 0.1, 0.5]


def test_shared_threshold_for_a_recall(model, test):
    threshold, coverage = model.evaluate(test).threshold(recall=0.5)
    assert 0.5 < model.evaluate(test, threshold=threshold).micro.recall <= coverage < 0.6


def test_thresholds_name_labels_that_need_escapes():
    lines = ["__label__a%41 one", "__label__New%20York two"] * 20
    model = train_classifier(lines)
    thresholds = model.evaluate(lines).get_thresholds()
    assert "New York" in thresholds and model.evaluate(lines, -1, thresholds).micro.f1 == 1


def test_cross_validation_merges_the_histograms_of_folds_with_different_labels():
    lines = [*generate_examples(900), "__label__single only once"]
    report = ftrs.cross_validate(lines, folds=3, thread=1)
    assert report.get_thresholds().keys() == {*"012345", "single"}
    histogram, supports = report._summary.histogram, report._summary.get_supports()
    correct_counts = histogram.count_predictions(np.full(7, 0.5))[1]
    expected = [x.recall for x in report.per_label.values()]
    np.testing.assert_allclose(correct_counts / supports, expected, atol=0.1)


def test_invalid_targets_are_rejected(model, test):
    report = model.evaluate(test)
    for arguments, message in [
        ({}, "needs precision= or recall="),
        ({"precision": 0.9, "recall": 0.9}, "cannot both"),
        ({"recall": 90}, "recall must be between 0 and 1"),
        ({"precision": float("nan")}, "precision must be between 0 and 1"),
        ({"precision": 0.9, "label": "spam"}, "'spam' is not one of the model's labels"),
    ]:
        with pytest.raises(ftrs.OptionError, match=message):
            report.threshold(**arguments)
    released = pickle.loads((ROOT / "tests/released/appendix-1/with-report.pickle").read_bytes())
    with pytest.raises(ftrs.OptionError, match="evaluate again"):
        released.report.get_thresholds()
    assert "Accuracy<b>0.898" in released.report.to_html()


def test_report_of_a_loaded_model_says_that_class_weights_change_the_calibration(train, test):
    model = train_classifier(train, class_weight="balanced")
    updated = train_classifier(train, init=model)
    model.quantize(cutoff=1000)
    for variant in (model, updated.fold()):
        report = ftrs.load_model(variant.to_bytes()).evaluate(test)
        assert all("trained with class_weight" in x for x in (str(report), report.to_html()))
    assert "class_weight" not in str(train_classifier(train).evaluate(test))


# Micro F1 on the odd lines at a threshold of 0.5, when probabilities were adjusted for it.
ADJUSTED_F1 = {"cooking": 0.5282, "goemotions": 0.5579, "subjects": 0.2914, "wordnet": 0.4826}


@pytest.mark.parametrize("name", benchmark.F1_DATASETS)
def test_f1_thresholds_on_real_data(name):
    assert benchmark.compute_f1(get_data_directory(name)) >= ADJUSTED_F1[name] - 0.005


@pytest.mark.parametrize("name", benchmark.TARGET_DATASETS)
def test_precision_is_reached_on_real_data(name):
    metrics = benchmark.compute_target_metrics(get_data_directory(name), precision=0.7)
    assert metrics["precision"] >= 0.7 and metrics["recall"] > 0.1


# On the other sets, some labels are too rare to be found without predicting them for most texts.
@pytest.mark.parametrize("name", ["ag", "banking77"])
def test_recall_is_reached_on_real_data(name):
    metrics = benchmark.compute_target_metrics(get_data_directory(name), recall=0.7)
    assert metrics["recall"] >= 0.7 and metrics["precision"] > 0.1


def test_rare_label_of_real_data_gets_its_own_threshold():
    model, test = benchmark.train_imbalanced_model(get_data_directory("goemotions"))
    report, label = model.evaluate(test.texts, labels=test.labels), benchmark.RARE_LABEL
    with pytest.warns(ftrs.DataWarning, match=f"never be predicted: '{label}'"):
        assert report.get_thresholds(precision=0.95)["rest"] < 1
    assert "For a precision of 95%" not in str(report)
    assert benchmark.evaluate_thresholds(model, test, recall=0.7).per_label[label].recall >= 0.7
