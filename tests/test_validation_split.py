"""`validation=FRACTION`: the stratified split, the refit and the saved report."""

import copy
import pickle
import random
from collections import Counter

import ftrs
import pytest
from corpora import read_train_and_test, sample_per_label
from ftrs.cli import main
from helpers import generate_examples, get_data_directory, split_labels, write_lines


def train_classifier(source, **options):
    return ftrs.train_supervised(source, **dict(thread=1, verbose=0) | options)


def get_label_counts(model):
    labels, counts = model.get_labels(include_freq=True)
    return dict(zip(ftrs.decode_label(labels), counts.tolist(), strict=True))


@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.9])
def test_each_label_holds_out_its_fraction_and_keeps_an_example(fraction):
    totals = {f"{size}-{i}": size for size in (1, 2, 3, 10, 200) for i in range(8)}
    labels = [label for label, size in totals.items() for _ in range(size)]
    texts = [f"{label} text{i}" for i, label in enumerate(labels)]
    model = train_classifier(texts, labels=labels, validation=fraction, refit=False, epoch=2)
    counts = get_label_counts(model)
    assert counts.keys() == totals.keys()
    assert sum(counts.values()) + model.report.lines == len(texts)
    for label, total in totals.items():
        assert abs(total - counts[label] - fraction * total) < 2


def test_every_label_of_multi_label_examples_stays_in_training():
    rng = random.Random(0)
    labels = [["common", *map(str, rng.sample(range(150), 2))] for _ in range(200)]
    texts = [f"{' '.join(own)} text{i}" for i, own in enumerate(labels)]
    model = train_classifier(texts, labels=labels, validation=0.4, refit=False, epoch=2)
    assert get_label_counts(model).keys() == {label for own in labels for label in own}
    assert model.report.lines > 40


@pytest.mark.parametrize("options", [{}, {"lr": 0.5, "epoch": 15}], ids=["auto", "fasttext"])
def test_the_refit_model_is_the_one_without_validation(options):
    examples = generate_examples(900)
    weights = [1 + i % 3 for i in range(900)]
    options = options | dict(sample_weight=weights, class_weight="balanced")
    expected, entries = train_classifier(examples, **options), []
    model = train_classifier(iter(examples), validation=0.2, callback=entries.append, **options)
    assert (model.get_input_matrix() == expected.get_input_matrix()).all()
    assert model.history == entries and entries[-1]["precision"] == model.report.micro.precision
    assert model.report.lines == pytest.approx(180, abs=2)


def test_the_refit_has_the_best_epoch_count():
    examples = generate_examples(900)
    model = train_classifier(examples, validation=0.2, patience=2, epoch=50)
    assert model.epoch == len(model.history) - 2 < 48
    assert model.history[model.epoch - 1]["precision"] == model.report.micro.precision
    assert sum(get_label_counts(model).values()) == 900
    stopped = train_classifier(examples, validation=0.2, callback=lambda entry: entry["epoch"] == 3)
    assert stopped.epoch == 3


def test_a_spilled_corpus_has_the_same_split():
    examples = generate_examples(9000)
    in_memory, spilled = (
        train_classifier(examples, validation=0.2, refit=False, lr=0.5, memory=x, thread=threads)
        for x, threads in ((None, 1), (1 << 16, 3))
    )
    assert spilled.words == in_memory.words
    assert get_label_counts(spilled) == get_label_counts(in_memory)


@pytest.mark.parametrize(("flags", "count"), [([], 500), (["--no-refit"], 400)])
def test_the_command_line_refits_by_default(tmp_path, flags, count):
    path = write_lines(tmp_path / "train.txt", generate_examples(500))
    main(["supervised", "-input", path, "-output", path, "-validation", "0.2", *flags])
    model = ftrs.load_model(path + ".bin")
    assert sum(get_label_counts(model).values()) == pytest.approx(count, abs=1)
    assert model.report.lines == pytest.approx(100, abs=1)


def test_the_report_is_saved_without_text():
    examples = generate_examples(1000, noise=0.8)
    model = train_classifier(examples, validation=0.2)
    texts = [x.text.encode() for x in model.report.mistakes if len(x.text.split()) > 2]
    assert texts
    for serialized in (model.to_bytes(), pickle.dumps(model)):
        assert not any(text in serialized for text in texts)
    quantized = ftrs.load_model(model.to_bytes())
    retrained = copy.copy(quantized)
    quantized.quantize()
    retrained.quantize(examples, cutoff=1000, retrain=True, thread=1, verbose=0)
    restored = [ftrs.load_model(x.to_bytes()) for x in (model, quantized, retrained, model.fold())]
    for report in (x.report for x in (*restored, pickle.loads(pickle.dumps(model)))):
        assert (report.lines, report.per_label) == (model.report.lines, model.report.per_label)
        assert report.threshold(0.8) == pytest.approx(model.report.threshold(0.8), abs=0.01)
        assert report.mistakes == []
    assert model.report.mistakes
    assert train_classifier(examples[:50], init=model).report is None


def test_the_saved_report_is_small_with_thousands_of_labels():
    examples = generate_examples(20_000, labels=3000, noise=0.2, length=5)
    assert len(Counter(split_labels(examples)[1])) > 2000
    options = dict(dim=16, epoch=1, word_ngrams=1, maxn=0)
    model = train_classifier(examples, validation=0.2, **options)
    assert len(model.to_bytes()) - len(train_classifier(examples, **options).to_bytes()) < 100_000


def test_a_damaged_report_raises_when_it_is_read():
    model = train_classifier(generate_examples(100))
    model._replace_native(model._native.with_report('{"lines": []}'))
    loaded = ftrs.load_model(model.to_bytes())
    with pytest.raises(ftrs.ModelFileError, match="report is damaged"):
        print(loaded.report)


@pytest.mark.parametrize("count", [3, 10])
def test_validation_costs_no_label_and_no_accuracy_on_banking77(count):
    train, test = read_train_and_test(get_data_directory("banking77"))
    texts, labels = sample_per_label(train, count)
    expected, model, held_out = (
        train_classifier(texts, labels=labels, **options)
        for options in ({}, {"validation": 0.2}, {"validation": 0.2, "refit": False})
    )
    assert len(held_out.labels) == 77
    assert model.test(test.texts, labels=test.labels) == expected.test(
        test.texts, labels=test.labels
    )
