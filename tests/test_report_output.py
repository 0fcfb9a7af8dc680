"""A report as text, as HTML, and in the form that a model file holds."""

import copy
import json
import random
from html.parser import HTMLParser

import ftrs
import numpy as np
import pytest
from ftrs.cli import main
from ftrs.report import Report
from helpers import generate_examples, split_labels


def train_classifier(source, **options):
    return ftrs.train_supervised(source, thread=1, verbose=0, **options)


class ParsedPage(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attribute_names, self.texts = set(), set(), []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attribute_names.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.texts.append(data)


def save_and_restore(report, model, labels=None):
    labels = labels or model.labels
    saved = json.loads(json.dumps(report._to_saved(labels), allow_nan=False))
    return Report._from_saved(saved, labels, model.options), json.dumps(saved)


def test_report_names_accuracy_and_sorts_labels_by_f1(model, test):
    report = model.evaluate(test)
    assert report.accuracy == model.test(test)[1]
    assert f"Accuracy {report.accuracy:.3f}" in str(report)
    rows = str(report).split("Scores by label:\n")[1].split("\n")[1:7]
    expected = sorted("012345", key=lambda label: -report.per_label[label].f1)
    assert [row.split()[0] for row in rows] == expected != list("012345")


def test_example_with_no_label_and_no_prediction_is_correct():
    texts, labels = ["bad word", "fine"] * 9, [["abuse"], []] * 9
    report = train_classifier(texts, labels=labels).evaluate(texts, -1, 0.5, labels=labels)
    assert report.accuracy == 1


def test_reliability_matches_the_probabilities(model):
    texts, labels = split_labels(generate_examples(3000, noise=0.8, seed=1))
    probabilities = model.predict_proba(texts)
    is_true = np.array(ftrs.decode_label(model.labels)) == np.array(labels)[:, None]
    bins = model.evaluate(texts, labels=labels).to_dict()["reliability"]
    assert len(bins) == 10
    for decile, actual in enumerate(bins[1:], 1):
        mask = np.minimum(np.floor(10 * probabilities), 9) == decile
        assert (actual["count"], actual["observed"]) == (mask.sum(), is_true[mask].mean())
        assert actual["predicted"] == pytest.approx(probabilities[mask].mean(), abs=0.01)


def test_page_is_self_contained_and_shows_markup_as_text():
    labels = ['"><script>alert(1)</script>', "</style><img src=x>", "中文&amp;\u202e"]
    texts = ["<a href=x>one</a>", "two <!--", "</table>三"]
    model = train_classifier(texts * 60, labels=labels * 60)
    baseline = train_classifier(texts, labels=labels[::-1])
    report = model.evaluate(texts * 61, labels=labels * 60 + labels[::-1], baseline=baseline)
    page = ParsedPage(report.to_html())
    assert not page.tags & {"script", "img", "a", "link"} and {"svg", "meta"} <= page.tags
    assert not page.attribute_names & {"src", "href"}
    assert {*labels[:2], "中文&amp;\\u202e", texts[0], texts[2]} <= set(page.texts)
    assert {"Reliability diagram", "Precision against coverage"} <= set(page.texts)


@pytest.mark.parametrize("threshold", [0, 2])
@pytest.mark.parametrize("labels", [["0"], [[]], ["unknown"]])
@pytest.mark.filterwarnings("ignore::ftrs.DataWarning")
def test_degenerate_report_renders_and_saves(model, labels, threshold):
    report = model.evaluate([""], threshold=threshold, labels=labels, baseline=model)
    assert "Examples<b>1<" in report.to_html() and "Examples 1," in str(report)
    assert json.dumps([report.to_dict(), report.get_thresholds()], allow_nan=False)
    assert save_and_restore(report, model)[0].per_label == report.per_label


def test_commands_write_the_page(model, model_path, test, tmp_path, capfd):
    page = tmp_path / "report.html"
    assert main(["evaluate", model_path, test, "--html", str(page)]) == 0
    assert page.read_text("utf-8") == model.evaluate(test).to_html()
    assert main(["cross-validate", "-input", test, "--folds", "2", "--html", str(page)]) == 0
    assert "Examples<b>1,000<" in (content := page.read_text("utf-8"))
    assert main(["evaluate", model_path, str(tmp_path / "missing"), "--html", str(page)]) == 1
    assert page.read_text("utf-8") == content and list(tmp_path.iterdir()) == [page]
    assert main(["evaluate", model_path, str(page), "--html", str(page)]) == 1
    assert "would replace the input" in capfd.readouterr().err


def test_saved_report_equals_the_original_without_its_texts(model):
    report = model.evaluate(generate_examples(2000, labels=8, seed=1))
    # A model that is trained again may order its labels differently.
    restored, text = save_and_restore(report, model, model.labels[::-1])
    assert report.mistakes and restored.to_dict() == report.to_dict() | {"mistakes": []}
    assert restored.get_thresholds() == report.get_thresholds() and len(text) < 10_000


def test_saved_regression_report_has_no_label_values():
    texts, labels = split_labels(generate_examples(2000))
    values = [int(label) + index / 7000 for index, label in enumerate(labels)]
    model = train_classifier(texts, labels=values)
    report = model.evaluate(texts, labels=values)
    restored, text = save_and_restore(report, model)
    assert restored.to_dict() == report.to_dict() | {"mistakes": []} and len(text) < 5000
    assert "Labels against predictions" in restored.to_html()


def test_report_with_many_labels_stays_small():
    model = train_classifier(generate_examples(6000, labels=2000), epoch=2, dim=16)
    report = model.evaluate(generate_examples(3000, labels=2000, seed=1))
    assert len(save_and_restore(report, model)[1]) < 50 * len(model.labels)
    assert len(report._repr_html_()) < 100_000
    assert set(ftrs.decode_label(report.per_label)) <= set(ParsedPage(report.to_html()).texts)


def test_damaged_saved_report_raises_a_documented_error_or_renders(model, test):
    saved, rng = model.evaluate(test)._to_saved(model.labels), random.Random(0)
    tables = [saved["labels"], saved["confusions"], *saved["histogram"], *saved["top_histogram"]]
    replacements = [None, -1, 3, 1e300, "", "x", [], [[1]], {}, *tables, tables[0][:20]]
    error_count = 0
    for _ in range(600):
        parent = damaged = copy.deepcopy(saved)
        key = rng.choice(list(saved))
        if isinstance(saved[key], list) and saved[key] and rng.random() < 0.7:
            parent, key = damaged[key], rng.randrange(len(saved[key]))
        parent[key] = rng.choice(replacements)
        try:
            report = Report._from_saved(damaged, model.labels, model.options)
        except LookupError, TypeError, ValueError:
            error_count += 1
        else:
            assert str(report) and report.to_html()
    assert 300 < error_count < 600
