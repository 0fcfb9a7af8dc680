"""Evaluation reports and explanations."""

import ftrs
import numpy as np
import pytest
import reference
from helpers import LOSSES, generate_examples, split_labels
from sklearn import metrics


def test_report_matches_sklearn_and_counts_unseen_labels_as_errors(model):
    corpus = generate_examples(800, labels=8, seed=4)
    report, (texts, labels) = model.evaluate(corpus), split_labels(corpus)
    expected, (top_labels, probabilities) = [f"__label__{y}" for y in labels], model.predict(texts)
    predicted = [label for (label,) in top_labels]
    with pytest.warns(ftrs.DataWarning, match=r"left out 1\d\d line") as caught:
        assert report.lines == 800 > model.test(corpus)[0]
    assert caught[0].filename == __file__
    assert (
        report.confusion == metrics.confusion_matrix(expected, predicted, labels=report.labels)
    ).all()
    compute_metrics = metrics.precision_recall_fscore_support
    per_label = compute_metrics(expected, predicted, labels=list(report.per_label), zero_division=0)
    np.testing.assert_allclose(list(report.per_label.values()), np.transpose(per_label))
    for average in ("micro", "macro"):
        assert getattr(report, average)[:3] == pytest.approx(
            compute_metrics(expected, predicted, average=average, zero_division=0)[:3]
        )
    mistakes = sorted((-probabilities[i][0], i) for i in range(800) if expected[i] != predicted[i])[
        :10
    ]
    assert [mistake[:4] for mistake in report.mistakes] == [
        (i + 1, texts[i], (expected[i],), predicted[i]) for _, i in mistakes
    ]
    assert str(model.evaluate(texts, labels=labels)) == str(report)
    assert "macro average" in str(report)
    with pytest.raises(ftrs.DataError, match="labels="):
        model.evaluate(texts)


def test_examples_without_labels_are_counted():
    model = ftrs.train_supervised(["bad word", "fine"] * 9, labels=[["abuse"], []] * 9, verbose=0)
    report = model.evaluate(["bad word"] * 10, labels=[["abuse"]] + [[]] * 9, k=-1, threshold=0.5)
    assert (report.lines, report.micro.precision, report.mistakes[0].labels) == (10, 0.1, ())
    empty_report = model.evaluate(["fine"], labels=[[]], k=-1, threshold=0.5)
    assert (empty_report.lines, empty_report.per_label, empty_report.macro.f1) == (1, {}, 0)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("cutoff", [0, 900])
def test_explanation_parts_sum_to_the_score(fasttext_model_path, texts, loss, cutoff):
    model = ftrs.load_model(fasttext_model_path(loss))
    output, text = model.get_output_matrix(), f"{texts[0]} __label__1\u3000😀unseen\n{texts[1]}"
    if cutoff:
        model.quantize(cutoff=cutoff)
    scores = output @ model.get_sentence_vector(text)
    if loss == "hs":
        paths = reference.compute_huffman_paths(model.get_labels(True)[1])
        scores = [
            sum(scores[row] if is_right_branch else -scores[row] for row, is_right_branch in path)
            for path in paths
        ]
    for label, score in zip(model.labels, scores, strict=True):
        explanation = model.explain(text, label)
        assert explanation.score == pytest.approx(score, abs=1e-4)
        assert sum(explanation.characters) + explanation.baseline == pytest.approx(
            explanation.score
        )
    assert model.explain(text).label == model.predict(text)[0][0]
    for part in explanation.parts:
        if part.kind != "word n-gram" and part.feature != "</s>":
            assert text[part.start : part.end] == part.feature.strip("<>")


def test_chinese_contributions_are_attributed_to_characters():
    model = ftrs.train_supervised(
        ["这家酒店非常干净啊", "这家酒店非常吵闹啊"] * 5, labels=["好", "差"] * 5, verbose=0
    )
    explanation = model.explain("那家旅馆非常干净")
    assert set(np.argsort(explanation.characters)[-2:]) == {6, 7}


def test_html_output_escapes_texts_and_labels():
    markup = "<img src=x onerror=alert(1)>"
    model = ftrs.train_supervised([markup, "fine"], labels=["<i>", "<u>"], verbose=0)
    report = model.evaluate([markup, "fine"], labels=["<s>", "<u>"])
    for html in (model.explain(markup)._repr_html_(), report._repr_html_()):
        assert "&lt;" in html and not any(tag in html for tag in ("<img", "<i>", "<u>", "<s>"))


def test_printed_report_includes_thresholds():
    model = ftrs.train_supervised(generate_examples(3000, noise=0.9), thread=1, verbose=0)
    report = model.evaluate(generate_examples(3000, noise=0.9, seed=1))
    threshold, coverage = report.threshold(0.95)
    assert report.to_dict()["thresholds"]["0.95"] == {"threshold": threshold, "coverage": coverage}
    assert f"95%, a threshold of {threshold:.4f} answers {coverage:.1%}" in str(report)
