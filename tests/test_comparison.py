"""Comparison of a model with a baseline."""

import gzip
import io
import json
import random

import ftrs
import numpy as np
import pytest
from ftrs.cli import main
from helpers import generate_examples, split_labels, write_lines
from scipy import stats


def train_classifier(source, **options):
    return ftrs.train_supervised(source, thread=1, verbose=0, **options)


@pytest.fixture(scope="module")
def weak_model():
    return train_classifier(generate_examples(150))


def find_correct(model, lines):
    texts, labels = split_labels(lines)
    return np.array(ftrs.decode_label(model.predict(texts)[0]))[:, 0] == labels


@pytest.mark.parametrize("count", [20, 60, 200, 1000])
def test_p_value_of_accuracy_matches_the_exact_mcnemar_test(model, weak_model, count):
    lines = generate_examples(count, seed=3)
    comparison = model.evaluate(lines, baseline=weak_model).comparison
    current, baseline = find_correct(model, lines), find_correct(weak_model, lines)
    gained, lost = int((current & ~baseline).sum()), int((baseline & ~current).sum())
    assert comparison.metric == "accuracy"
    assert comparison.overall[:4] == pytest.approx((baseline.mean(), current.mean(), gained, lost))
    expected = stats.binomtest(gained, gained + lost).pvalue
    assert comparison.overall.p_value == pytest.approx(expected, abs=0.025)


def test_p_value_of_micro_f1_matches_a_permutation_test():
    models = [train_classifier(generate_examples(400, seed=x), loss="ova") for x in (4, 5)]
    texts, labels = split_labels(generate_examples(600, seed=6))
    comparison = models[1].evaluate(texts, -1, 0.2, labels=labels, baseline=models[0]).comparison
    predictions = [ftrs.decode_label(x.predict(texts, -1, 0.2)[0]) for x in models]
    counts = np.array(
        [[(y in row, len(row) + 1) for row, y in zip(x, labels, strict=True)] for x in predictions]
    )

    def compute_difference(is_swapped):
        sums = np.where(is_swapped[:, None], counts[::-1], counts).sum(axis=1)
        return np.diff(2 * sums[:, 0] / sums[:, 1])[0]

    observed = compute_difference(np.zeros(600, bool))
    swaps = np.random.default_rng(0).random((4000, 600)) < 0.5
    expected = np.mean([abs(compute_difference(x)) >= abs(observed) for x in swaps])
    assert comparison.metric == "micro F1" and 0.01 < expected < 0.9
    assert comparison.overall.current - comparison.overall.baseline == pytest.approx(observed)
    assert comparison.overall.p_value == pytest.approx(expected, abs=0.04)


def test_model_does_not_differ_from_itself(model, test):
    report = model.evaluate(test, baseline=model)
    assert report.comparison.overall[2:] == (0, 0, 1, "")
    assert "no significant change" in str(report) and model.evaluate(test).comparison is None


def test_label_sets_may_differ_and_a_loss_on_one_label_counts():
    lines = generate_examples(4000, labels=8)
    baseline = train_classifier([x for x in lines if x[9] != "0"])
    model, test = train_classifier([x for x in lines if x[9] != "7"]), generate_examples(2000, 8, 1)
    comparison = model.evaluate(test, baseline=baseline).comparison
    assert comparison.overall.outcome == "gain" and comparison.has_significant_loss
    assert [comparison.per_label[x].outcome for x in "07"] == ["gain", "loss"]
    for index, each in enumerate((baseline, model)):
        expected = {label: x.f1 for label, x in each.evaluate(test).per_label.items()}
        assert {label: x[index] for label, x in comparison.per_label.items()} == expected
    # Each model gets the thresholds of its own labels.
    report = model.evaluate(test, -1, {"0": 0.1, "1": 0.9}, baseline=baseline)
    assert report.comparison.overall.baseline == baseline.evaluate(test, -1, {"1": 0.9}).micro.f1


def test_source_is_read_once(model, weak_model):
    lines = generate_examples(500, seed=3)
    (texts, labels), data = split_labels(lines), "\n".join(lines).encode()
    table = "\n".join(["t,y", *map(",".join, zip(texts, labels, strict=True))]).encode()
    expected = model.evaluate(lines, baseline=weak_model).comparison
    for source, options in [
        (iter(lines), {}),
        (iter(texts), {"labels": iter(labels)}),
        (io.BytesIO(gzip.compress(data)), {}),
        (io.BytesIO(table), {"text_column": "t", "label_column": "y"}),
    ]:
        assert model.evaluate(source, baseline=weak_model, **options).comparison == expected
    with pytest.warns(ftrs.DataWarning, match="cannot be decoded") as caught:
        model.evaluate(io.BytesIO(data + b" \xff"), baseline=weak_model)
    assert len(caught) == 1


def test_regression_models_are_compared_by_absolute_error(model):
    texts, labels = split_labels(generate_examples(3000))
    rng = random.Random(0)
    values = [int(label) + rng.random() for label in labels]
    weak, strong = (train_classifier(texts[:n], labels=values[:n]) for n in (200, 2000))
    test = {"source": texts[2000:], "labels": values[2000:]}
    report = weak.evaluate(**test, baseline=strong)
    expected = [x.evaluate(**test).numbers.mean_absolute_error for x in (strong, weak)]
    assert report.comparison.overall[:2] == pytest.approx(expected)
    assert report.comparison.has_significant_loss and "significant loss" in report.to_html()
    with pytest.raises(ftrs.OptionError, match="regression=True"):
        model.evaluate(**test, baseline=weak)
    with pytest.raises(TypeError, match="baseline must be a model"):
        model.evaluate(**test, baseline="old.bin")


def test_command_lowercases_the_texts_for_the_baseline_too(model_path, tmp_path, capfd):
    texts, labels = split_labels(generate_examples(200, seed=1))
    lines = [f"__label__{label} {text.upper()}" for text, label in zip(texts, labels, strict=True)]
    path = write_lines(tmp_path / "upper.txt", lines)
    assert (
        main(["evaluate", model_path, path, "--baseline", model_path, "--lowercase", "--json"]) == 0
    )
    overall = json.loads(capfd.readouterr().out)["comparison"]["overall"]
    assert overall["baseline"] == overall["current"] > 0.8


def test_command_exits_with_1_on_a_significant_loss(model_path, weak_model, test, tmp_path, capfd):
    weak_path, page = str(tmp_path / "weak.bin"), tmp_path / "report.html"
    weak_model.save_model(weak_path)
    assert main(["evaluate", model_path, test, "--baseline", weak_path]) == 0
    assert "a significant gain" in capfd.readouterr().out
    flags = ["--baseline", model_path, "--json", "--html", str(page)]
    assert main(["evaluate", weak_path, test, *flags]) == 1
    output = capfd.readouterr()
    assert json.loads(output.out)["comparison"]["has_significant_loss"]
    assert "significantly worse" in output.err and "a significant loss" in page.read_text("utf-8")
