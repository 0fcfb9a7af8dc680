"""Held-out reports, cross-validation and thresholds."""

import json
import random

import ftrs
import numpy as np
import pytest
from helpers import generate_examples, split_labels


def train_classifier(source, **options):
    return ftrs.train_supervised(source, thread=1, verbose=0, **options)


def test_duplicates_stay_on_one_side_of_every_split():
    # The labels are random, so only a leaked duplicate can predict one.
    rng = random.Random(0)
    corpus = [f"__label__{rng.randrange(2)} w{rng.random()}" for _ in range(1000)]
    with_duplicates = corpus + [line[:10] + line[10:].upper() for line in corpus]
    model = train_classifier(iter(with_duplicates), validation=0.2, refit=False)
    assert 300 < model.report.lines < 500 and model.report.micro.precision < 0.62
    assert model.get_labels(True)[1].sum() == 2000 - model.report.lines
    assert all(x.text.strip() in with_duplicates[x.line - 1] for x in model.report.mistakes)
    report = ftrs.cross_validate(iter(with_duplicates), thread=1)
    assert report.lines == 2000 and report.micro.precision < 0.58


def test_the_most_confident_mistakes_are_the_mislabeled_examples():
    texts, labels = split_labels(generate_examples(3000, noise=0.3))
    mislabeled = random.Random(0).sample(range(3000), 60)
    for index in mislabeled:
        labels[index] = str((int(labels[index]) + 1) % 6)
    report = ftrs.cross_validate(texts, labels=labels, mistakes=60, folds=3, thread=1)
    assert len({mistake.line - 1 for mistake in report.mistakes} & set(mislabeled)) > 50
    assert report.confusion.sum() == report.micro.support == 3000
    assert report.at[1].precision == report.micro.precision


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: train_classifier(generate_examples(50), validation=10), "between 0 and 1"),
        (lambda: train_classifier(generate_examples(3), validation=0.001), "raise the fraction"),
        (lambda: ftrs.cross_validate(generate_examples(50), folds=1), "from 2 up"),
        (lambda: ftrs.cross_validate(generate_examples(3)), "different texts"),
    ],
)
def test_impossible_splits_raise(call, message):
    with pytest.raises(ftrs.Error, match=message):
        call()


def test_a_threshold_reaches_its_precision_on_new_data():
    model, test = (
        train_classifier(generate_examples(4000, noise=0.8)),
        generate_examples(1500, noise=0.8, seed=1),
    )
    report, (texts, labels) = (
        model.evaluate(test),
        split_labels(generate_examples(8000, noise=0.8, seed=2)),
    )
    threshold, coverage = report.threshold(precision=0.95)
    assert report.micro.precision < 0.9
    assert (
        model.top_k(split_labels(test)[0], threshold=threshold)[0] >= 0
    ).mean() == pytest.approx(coverage, abs=0.003)
    pairs = zip(
        ftrs.decode_label(model.predict(texts, threshold=threshold)[0]), labels, strict=True
    )
    assert 0.95 < np.mean([predicted == [label] for predicted, label in pairs if predicted]) < 0.985
    with pytest.warns(ftrs.DataWarning, match="no threshold"):
        assert model.evaluate(test[:20]).threshold(0.95) == (np.inf, 0)


def test_examples_without_labels_raise_the_threshold():
    model, (texts, labels) = (
        train_classifier(generate_examples(4000)),
        split_labels(generate_examples(2000, seed=1)),
    )
    out_of_scope = split_labels(generate_examples(1000, noise=1, seed=2))[0]
    mixed = model.evaluate(texts + out_of_scope, labels=labels + [[]] * 1000)
    assert (
        mixed.threshold(0.9).threshold
        > model.evaluate(texts, labels=labels).threshold(0.9).threshold
    )


def test_a_report_converts_to_json_and_html(test):
    report = train_classifier(generate_examples(500)).evaluate(test)
    parsed = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert parsed["per_label"]["0"]["recall"] == report.per_label["0"].recall
    assert sum(pair["count"] for pair in parsed["confusion"]) == parsed["lines"] == report.lines
    assert "<polyline points=" in report._repr_html_()


def test_cross_validation_takes_dim_from_the_vectors_under_the_fasttext_recipe(train, vectors):
    options = dict(folds=2, lr=0.5, pretrained_vectors=vectors, thread=1)
    expected = ftrs.cross_validate(train, dim=vectors.dim, **options)
    assert ftrs.cross_validate(train, **options).to_dict() == expected.to_dict()


def test_folds_and_validation_accept_numpy_numbers():
    lines, options = generate_examples(200), dict(thread=1, verbose=0)
    assert ftrs.cross_validate(lines, folds=np.int64(2), **options).lines == 200
    actual, expected = (
        ftrs.train_supervised(lines, validation=x, **options) for x in (np.float32(0.25), 0.25)
    )
    assert actual.to_bytes() == expected.to_bytes()
