"""Incremental training with `init`: accuracy and calibration before and after updates.

python benchmarks/updates.py DATA [known-labels new-labels]
"""

import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ftrs
from corpora import Dataset, read_train_and_test, select_examples, shuffle_and_split, take_first
from harness import Metrics, Rows, run_studies

INITIAL_COUNT, BATCH_SIZE, BATCH_COUNT, CORRECTION_COUNT = 4000, 250, 12, 300
MAX_EXAMPLE_COUNT = 10_003
OLD_LABEL_FRACTION = 60 / 77
WORDS = {"word_ngrams": 2, "maxn": 0}
CHARACTERS = {"word_ngrams": 1, "minn": 1, "maxn": 4}
# Each case's data set and the options of its initial model.
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "banking77": ("banking77", {}),
    **{f"banking77-{loss}": ("banking77", {"loss": loss}) for loss in ("hs", "ova", "ns")},
    "banking77-words": ("banking77", WORDS),
    "banking77-characters": ("banking77", CHARACTERS),
    "ag": ("ag", {}),
    "ag-words": ("ag", WORDS),
    "ag-characters": ("ag", CHARACTERS),
    "zh_news-characters": ("zh_news", {}),
    "zh_news-hs": ("zh_news", {"loss": "hs"}),
}


def train_classifier(examples: Dataset, **options: Any) -> ftrs.Model:
    return ftrs.train_supervised(
        examples.texts, labels=examples.labels, thread=1, verbose=0, **options
    )


def find_mistakes(model: ftrs.Model, examples: Dataset) -> list[int]:
    predicted = model.predict(examples.texts, thread=1)[0]
    return [i for i, (top,) in enumerate(predicted) if top not in examples.labels[i]]


def compute_accuracy(model: ftrs.Model, examples: Dataset) -> float:
    return 1 - len(find_mistakes(model, examples)) / len(examples.texts)


def read_shuffled(directory: Path) -> tuple[Dataset, Dataset]:
    train, test = read_train_and_test(directory)
    return shuffle_and_split(train, min(MAX_EXAMPLE_COUNT, len(train.texts)))[0], test


def update_known_labels(train: Dataset, test: Dataset, **options: Any) -> Metrics:
    """Update a model with batches of further examples, or with its corrected mistakes."""
    model = initial = train_classifier(take_first(train, INITIAL_COUNT), **options)
    rest = select_examples(train, range(INITIAL_COUNT, len(train.texts)))
    for start in range(0, BATCH_COUNT * BATCH_SIZE, BATCH_SIZE):
        model = train_classifier(
            select_examples(rest, range(start, start + BATCH_SIZE)), init=model
        )
    corrections = select_examples(rest, find_mistakes(initial, rest)[:CORRECTION_COUNT])
    corrected = train_classifier(corrections, init=initial)
    metrics = {}
    for name, each in {"initial": initial, "batches": model, "corrected": corrected}.items():
        metrics[name] = compute_accuracy(each, test)
        metrics[f"{name} gap"] = float(each.top_k(test.texts, thread=1)[1].mean()) - metrics[name]
    return metrics | {"corrections learned": compute_accuracy(corrected, corrections)}


def add_new_labels(train: Dataset, test: Dataset, **options: Any) -> Metrics:
    """Update a model of most labels with only the examples of the other labels."""
    labels = sorted({labels[0] for labels in train.labels})
    old_labels = set(random.Random(0).sample(labels, round(OLD_LABEL_FRACTION * len(labels))))

    def select_by_label(examples: Dataset, is_old: bool) -> Dataset:
        flags = ((labels[0] in old_labels) == is_old for labels in examples.labels)
        return select_examples(examples, [i for i, is_selected in enumerate(flags) if is_selected])

    before = train_classifier(select_by_label(train, True), **options)
    after = train_classifier(select_by_label(train, False), init=before)
    return {
        "old, before": compute_accuracy(before, select_by_label(test, True)),
        "old, after": compute_accuracy(after, select_by_label(test, True)),
        "new": compute_accuracy(after, select_by_label(test, False)),
    }


def run_cases(data: Path, run: Callable[..., Metrics]) -> Rows:
    for name, (directory, options) in CASES.items():
        yield name, run(*read_shuffled(data / directory), **options)


def measure_known_labels(data: Path) -> Rows:
    """P@1 and mean confidence minus P@1: initially, after 12 batches, and after corrections."""
    return run_cases(data, update_known_labels)


def measure_new_labels(data: Path) -> Rows:
    """P@1 before and after an update that has only examples of new labels."""
    return run_cases(data, add_new_labels)


if __name__ == "__main__":
    run_studies(__doc__, measure_known_labels, measure_new_labels)
