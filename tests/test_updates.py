"""Updates with `init` under the automatic recipe keep what the model knew."""

import fasttext
import ftrs
import numpy as np
import pytest
from helpers import (
    LOSSES,
    ROOT,
    compute_accuracy,
    generate_examples,
    get_data_directory,
    split_labels,
)
from updates import CASES, add_new_labels, read_shuffled, update_known_labels


def train_classifier(source, **options):
    return ftrs.train_supervised(source, thread=1, verbose=0, **options)


def select_labels(examples, labels):
    return [line for line in examples if int(split_labels([line])[1][0]) in labels]


@pytest.mark.parametrize("loss", LOSSES)
def test_an_update_that_learns_nothing_keeps_the_probabilities(loss):
    model = train_classifier(generate_examples(2000, noise=0.8), loss=loss)
    texts = split_labels(generate_examples(300, noise=0.8, length=30, seed=1))[0]
    updated = train_classifier(
        generate_examples(2000, noise=0.8)[:3], init=model, recipe="auto", lr=0
    )
    assert updated.labels == model.labels
    np.testing.assert_allclose(updated.predict_proba(texts), model.predict_proba(texts), atol=0.02)


def test_an_update_of_a_released_model_keeps_its_confidence():
    model = ftrs.load_model(ROOT / "tests/released/appendix-1/auto-softmax.bin")
    texts = [" ".join(model.words[i : i + 2 + i % 9]) for i in range(1, 200)]
    updated = train_classifier([f"{model.labels[0]} {texts[0]}"], init=model)
    assert updated.top_k(texts)[1].mean() == pytest.approx(model.top_k(texts)[1].mean(), abs=0.03)


@pytest.mark.parametrize("loss", LOSSES)
def test_corrections_are_learned_and_keep_the_calibration(loss):
    train, more, test = (generate_examples(2500, 12, seed, noise=0.8) for seed in range(3))
    model, texts = train_classifier(train, loss=loss), split_labels(test)[0]
    predicted = model.predict(split_labels(more)[0])[0]
    mistakes = [x for x, (top,) in zip(more, predicted, strict=True) if x.split()[0] != top][:100]
    updated = train_classifier(mistakes, init=model)
    # Many of these texts have only words that all labels share, and cannot be learned.
    assert compute_accuracy(updated, mistakes) > 1 / 3
    assert compute_accuracy(updated, test) > compute_accuracy(model, test) - 0.015
    assert updated.top_k(texts)[1].mean() == pytest.approx(model.top_k(texts)[1].mean(), abs=0.04)


def test_an_update_inherits_lr_and_portable():
    model = train_classifier(generate_examples(500), recipe="auto", lr=0.3, portable=True)
    for seed in (1, 2):
        model = train_classifier(generate_examples(50, seed=seed), init=model)
    assert (model.lr, model.portable, model.recipe) == (0.3, True, "auto")


@pytest.mark.parametrize("initial_lr", [0.32, 1.6])
def test_new_labels_extend_the_huffman_tree_for_every_reader(tmp_path, initial_lr):
    train, test = generate_examples(4000, labels=12), generate_examples(1500, labels=12, seed=1)
    model = first = train_classifier(
        select_labels(train, range(8)), loss="hs", recipe="auto", lr=initial_lr
    )
    old_test = select_labels(test, range(8))
    for labels in ({8, 9}, {10, 11}):
        model = train_classifier(
            select_labels(train, labels), init=ftrs.load_model(model.to_bytes())
        )
    assert model.labels[4:] == first.labels
    assert compute_accuracy(model, old_test) > compute_accuracy(first, old_test) - 0.05
    assert compute_accuracy(model, select_labels(test, range(8, 12))) > 0.65
    # An empty text has the base rates, which need the true counts and not the dictionary's.
    counts = [len(select_labels(train, {int(x)})) for x in ftrs.decode_label(model.labels)]
    np.testing.assert_allclose(model.predict_proba([""])[0], np.array(counts) / 4000, atol=0.01)
    model.save_model(tmp_path / "m.bin")
    (tmp_path / "test.txt").write_text("\n".join(test) + "\n", "utf-8")
    reference = fasttext.load_model(str(tmp_path / "m.bin")).test(str(tmp_path / "test.txt"))[1]
    assert reference == pytest.approx(compute_accuracy(model, test), abs=0.03)


def test_the_tree_is_rebuilt_before_its_counts_overflow():
    options = dict(word_ngrams=1, maxn=0, dim=64)
    model = train_classifier(generate_examples(1000, labels=2), loss="hs", **options)
    max_counts = []
    for update in range(14):
        lines = [f"__label__{update}-{i} w{update}-{i}" for i in range(9)]
        model = train_classifier(lines * 5, init=model)
        max_counts.append(model.get_labels(include_freq=True)[1].max())
    assert max_counts != sorted(max_counts) and max(max_counts) < 10**15


def run_case(run, name):
    directory, options = CASES[name]
    return run(*read_shuffled(get_data_directory(directory)), **options)


@pytest.mark.parametrize(
    ("name", "min_batch_accuracy", "max_correction_loss"),
    [("banking77", 0.89, 0), ("zh_news-characters", 0.84, 0.01), ("ag-words", 0.88, 0.01)],
)
def test_updates_of_known_labels_on_real_data(name, min_batch_accuracy, max_correction_loss):
    metrics = run_case(update_known_labels, name)
    assert metrics["batches"] >= min_batch_accuracy
    assert metrics["corrected"] >= metrics["initial"] - max_correction_loss
    assert metrics["corrections learned"] > 0.9
    for gap in (metrics["batches gap"], metrics["corrected gap"]):
        assert gap == pytest.approx(metrics["initial gap"], abs=0.03)


@pytest.mark.parametrize(
    ("name", "min_new_accuracy"),
    [("banking77", 0.89), ("banking77-hs", 0.67), ("zh_news-characters", 0.83)],
)
def test_new_labels_on_real_data(name, min_new_accuracy):
    metrics = run_case(add_new_labels, name)
    assert metrics["old, after"] >= metrics["old, before"] - 0.05
    assert metrics["new"] >= min_new_accuracy


@pytest.mark.parametrize("name", ["ag", "ag-words", "ag-characters"])
def test_new_label_does_not_absorb_a_few_broad_labels(name):
    metrics = run_case(add_new_labels, name)
    assert metrics["old, after"] >= 0.8 and metrics["new"] >= 0.8


def test_an_update_reads_a_table_cell_that_is_a_label_of_the_model_as_written():
    rows = {"text": ["a crash", "a crash now", "now"], "topic": ["bug", "bug, urgent", "urgent"]}
    options = dict(label_column="topic", thread=1, verbose=0)
    model = ftrs.train_supervised(rows, label_separator="", **options)
    updated = ftrs.train_supervised(rows, init=model, **options)
    assert sorted(ftrs.decode_label(updated.labels)) == ["bug", "bug, urgent", "urgent"]
    assert updated.predict("a crash now")[0] == (ftrs.encode_label("bug, urgent"),)
