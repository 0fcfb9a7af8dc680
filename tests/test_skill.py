"""The warning for a model that is hardly better than the base rates."""

import random
import warnings

import ftrs
import pytest
from corpora import read_train_and_test, sample_per_label
from helpers import LOSSES, generate_examples, get_data_directory, split_labels


def train_classifier(source, **options):
    return ftrs.train_supervised(source, thread=1, verbose=0, **options)


def generate_imbalanced_examples(count):
    """Return texts and labels, of which about 2% are `rare`."""
    texts, labels = split_labels(generate_examples(count, labels=20))
    return texts, ["rare" if label == "19" else "common" for label in labels]


@pytest.mark.parametrize("loss", LOSSES)
def test_too_little_training_under_the_fasttext_recipe_warns(loss):
    with pytest.warns(ftrs.DataWarning, match=r"underfits: .* lr=0.01 and epoch=2"):
        train_classifier(generate_examples(600, labels=20), loss=loss, lr=0.01, epoch=2)


@pytest.mark.parametrize("loss", LOSSES)
def test_misaligned_labels_warn(loss):
    texts, labels = split_labels(generate_examples(3000))
    with pytest.warns(ftrs.DataWarning, match="base rates. Check that each label belongs"):
        train_classifier(texts[1:], labels=labels[:-1], loss=loss)


def test_too_few_examples_per_label_warn():
    rng = random.Random(0)
    lines = [f"__label__{i % 300} w{rng.randrange(999)} w{rng.randrange(999)}" for i in range(900)]
    with pytest.warns(ftrs.DataWarning, match="3.0 examples per label"):
        train_classifier(lines)


def test_a_refit_warns_once():
    with pytest.warns(ftrs.DataWarning, match="underfits") as caught:
        train_classifier(generate_examples(600), lr=0.01, validation=0.2)
    assert len(caught) == 1


@pytest.mark.parametrize("options", [{}, {"lr": 0.5, "epoch": 10}], ids=["auto", "fasttext"])
@pytest.mark.parametrize("loss", LOSSES)
def test_useful_models_do_not_warn(loss, options):
    texts, labels = generate_imbalanced_examples(2000)
    with warnings.catch_warnings(action="error"):
        train_classifier(generate_examples(1000), loss=loss, **options)
        train_classifier(generate_examples(12), loss=loss, **options)
        train_classifier(texts, labels=labels, loss=loss, **options)
        train_classifier(texts, labels=labels, loss=loss, class_weight="balanced", **options)


def test_banking77_with_lr_underfits_as_in_fasttext_and_warns():
    train, test = read_train_and_test(get_data_directory("banking77"))
    texts, labels = sample_per_label(train, 10)
    with pytest.warns(ftrs.DataWarning, match="underfits"):
        model = train_classifier(texts, labels=labels, lr=0.5, validation=0.2)
    assert (model.epoch, model.dim, model.recipe) == (5, 100, "fasttext")
    assert model.test(test.texts, labels=test.labels)[1] < 0.3
