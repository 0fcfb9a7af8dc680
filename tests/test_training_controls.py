"""Warm starts, example weights, validation and callbacks."""

import copy

import fasttext
import ftrs
import numpy as np
import pytest
from helpers import (
    LOSSES,
    assert_same_predictions,
    compute_accuracy,
    generate_examples,
    serialize_model,
    split_labels,
)


def train_classifier(source, **options):
    return ftrs.train_supervised(source, **dict(thread=1, verbose=0) | options)


def reload_in_fasttext(model, tmp_path):
    model.save_model(tmp_path / "m.bin")
    return fasttext.load_model(str(tmp_path / "m.bin"))


@pytest.mark.parametrize("options", [{}, {"lr": 0.5, "epoch": 15}])
@pytest.mark.parametrize("loss", LOSSES)
def test_continued_training_improves_accuracy_and_leaves_init_unchanged(
    test, tmp_path, loss, options
):
    first = train_classifier(generate_examples(40), loss=loss, **options)
    before = serialize_model(first)
    second = train_classifier(generate_examples(240)[40:], init=first, **options)
    assert serialize_model(first) == before and set(first.words) < set(second.words)
    assert (
        reload_in_fasttext(second, tmp_path).test(test)[1] > compute_accuracy(first, test) + 0.015
    )
    if loss == "hs":
        assert second.labels == first.labels
        assert (second.get_labels(True)[1] == first.get_labels(True)[1]).all()


@pytest.mark.parametrize("loss", LOSSES)
def test_adding_labels_preserves_the_old_predictions(
    fasttext_model_path, test, tmp_path, texts, loss
):
    new_examples = [
        line for line in generate_examples(4000, labels=9) if line.split()[0][-1] in "678"
    ]
    untrained = train_classifier(new_examples, init=fasttext_model_path(loss), lr=0)
    reference = reload_in_fasttext(untrained, tmp_path)
    assert len(untrained.labels) == 9
    # New labels change the Huffman tree, whose nodes the old input rows fit only approximately.
    tolerance = 0.07 if loss == "hs" else 0.03
    assert (
        reference.test(test)[1]
        > compute_accuracy(ftrs.load_model(fasttext_model_path(loss)), test) - tolerance
    )
    assert_same_predictions(untrained, reference, texts[:20])
    all_examples = generate_examples(3000, labels=9, seed=3)
    assert (
        compute_accuracy(
            train_classifier(all_examples, init=fasttext_model_path(loss)),
            generate_examples(900, labels=9, seed=4),
        )
        > 0.85
    )


@pytest.mark.parametrize("loss", ["ns", "hs"])
def test_word_vectors_continue_from_init(unlabeled_path, tmp_path, loss):
    options = dict(dim=12, loss=loss, bucket=999, t=0.01, thread=1, verbose=0)
    first = ftrs.train_unsupervised(unlabeled_path, "cbow", epoch=2, **options)
    second = ftrs.train_unsupervised(["brand new words"] * 9, init=first, lr=0, verbose=0)
    assert second.model.name == "cbow" and set(second.words) == {
        *first.words,
        "brand",
        "new",
        "words",
    }
    reference, word = reload_in_fasttext(second, tmp_path), first.words[5]
    np.testing.assert_allclose(reference[word], first[word], atol=1e-5)
    cold_start, warm_start = (
        ftrs.train_unsupervised(unlabeled_path, "cbow", init=x, epoch=1, lr=1e-9, **options)
        for x in (None, second)
    )
    assert warm_start.history[0]["loss"] < 0.95 * cold_start.history[0]["loss"]


def test_options_that_conflict_with_init_raise(model, vectors, train):
    for given in ({"dim": 5}, {"loss": "hs"}, {"bucket": 9}, {"wordNgrams": 1}, {"maxn": 9}):
        with pytest.raises(ftrs.OptionError, match="conflicts with"):
            train_classifier(train, init=model, **given)
    with pytest.raises(ftrs.OptionError, match="conflicts with"):
        train_classifier(train, init=vectors)
    pruned = copy.copy(model)
    pruned.quantize(cutoff=300)
    with pytest.raises(ftrs.OptionError, match="pruned"):
        train_classifier(train, init=pruned)


@pytest.mark.parametrize("options", [{}, {"lr": 0.2}])
def test_weights_increase_the_recall_of_a_rare_label(options):
    common, rare = (
        [x for x in generate_examples(9000, 2, noise=0.85) if x.startswith(f"__label__{y}")]
        for y in "01"
    )
    corpus, test = (
        common + rare[: len(common) // 50],
        generate_examples(1000, 2, noise=0.85, seed=1),
    )

    def compute_rare_recall(**weights):
        return train_classifier(corpus, **options, **weights).test_label(test)["__label__1"][
            "recall"
        ]

    example_weights = [50 if line in rare else 1 for line in corpus]
    weighted = (
        compute_rare_recall(class_weight="balanced"),
        compute_rare_recall(class_weight={1: 50}),
        compute_rare_recall(sample_weight=example_weights),
    )
    assert min(weighted) > compute_rare_recall() + 0.05


def test_equal_weights_have_no_effect_and_zero_removes_an_example():
    corpus = generate_examples(300)
    assert serialize_model(
        train_classifier(corpus, sample_weight=[7] * 300, class_weight={})
    ) == serialize_model(train_classifier(corpus))
    assert serialize_model(
        train_classifier(corpus, sample_weight=[1] * 200 + [0] * 100)
    ) == serialize_model(train_classifier(corpus[:200]))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"sample_weight": [1, 2, 3]}, "3 sample weights for 2 lines"),
        ({"sample_weight": [1, -1]}, "row 1"),
        ({"sample_weight": [0, 0]}, "zero"),
        ({"class_weight": {"c": 2}}, "not a label"),
        ({"class_weight": "even"}, "balanced"),
    ],
)
def test_invalid_weights_raise(weights, message):
    with pytest.raises(ValueError, match=message):
        train_classifier(["x", "y"], labels=["a", "b"], **weights)


def test_validation_is_scored_each_epoch_and_does_not_affect_the_model(train, test):
    entries = []
    with open(test, encoding="utf-8") as file:
        model = train_classifier(train, epoch=4, validation=iter(file), callback=entries.append)
    assert entries == model.history and [entry["epoch"] for entry in entries] == [1, 2, 3, 4]
    assert (
        entries[-1]["precision"] == compute_accuracy(model, test)
        and entries[-1]["loss"] < entries[0]["loss"]
    )
    assert serialize_model(model) == serialize_model(train_classifier(train, epoch=4))


def test_early_stopping_returns_the_best_epoch():
    validation = generate_examples(300, noise=0.9, seed=1)
    model = train_classifier(
        generate_examples(600, noise=0.9),
        lr=1.0,
        epoch=200,
        validation=split_labels(validation),
        patience=3,
    )
    scores = [entry["precision"] for entry in model.history]
    assert len(scores) == np.argmax(scores) + 4 < 200
    assert compute_accuracy(model, validation) == max(scores)


def test_a_callback_can_stop_training_or_raise(train):
    assert len(train_classifier(train, callback=lambda entry: entry["epoch"] == 2).history) == 2
    error = LookupError("from the callback")

    def raise_error(entry):
        raise error

    with pytest.raises(LookupError) as caught:
        train_classifier(train, callback=raise_error)
    assert caught.value is error


def test_a_file_of_zero_weight_examples_is_not_reported_as_empty(tmp_path):
    paths = [tmp_path / name for name in ("weighted", "zero-weight", "empty")]
    for path, text in zip(
        paths, ["__label__a x\n__label__b y\n", "__label__c z\n", ""], strict=True
    ):
        path.write_text(text)
    with pytest.warns(ftrs.DataWarning, match="1 of 3 files have no text.*empty"):
        ftrs.train_supervised(paths, sample_weight=[1, 1, 0], lr=0.1, verbose=0)


def test_a_label_that_equals_a_normalized_word_is_still_learned():
    text = ["lblpos good nice LBLpos", "lblneg bad awful"] * 50
    model = ftrs.train_supervised(text, label="lbl", normalize=True, lr=0.5, verbose=0)
    assert model.test(text)[:2] == (100, 1.0)
