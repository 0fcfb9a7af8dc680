"""Measures thresholds that are chosen on the even lines of a test file, on its odd lines.

python benchmarks/thresholds.py DATA [f1 precision recall imbalance]
"""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ftrs
from calibration import train_classifier, train_default_model
from corpora import Dataset, read_dataset, read_train_and_test, select_examples
from ftrs.report import Report
from harness import Metrics, Rows, run_studies

F1_DATASETS = ("cooking", "goemotions", "subjects", "wordnet")
TARGET_DATASETS = ("ag", "banking77", "cooking", "goemotions")
RARE_LABEL = "anger or disgust"


def split_in_half(dataset: Dataset) -> tuple[Dataset, Dataset]:
    first, second = (select_examples(dataset, range(x, len(dataset.texts), 2)) for x in (0, 1))
    return first, second


def evaluate_dataset(
    model: ftrs.Model, dataset: Dataset, threshold: float | Mapping[str, float] = 0.5
) -> Report:
    return model.evaluate(dataset.texts, -1, threshold, labels=dataset.labels)


def evaluate_thresholds(model: ftrs.Model, test: Dataset, **target: float) -> Report:
    """Return the report on the second half of `test`, with thresholds from the first half."""
    first, second = split_in_half(test)
    report = model.evaluate(first.texts, labels=first.labels)
    with warnings.catch_warnings(action="ignore", category=ftrs.DataWarning):
        thresholds = report.get_thresholds(**target)
    return evaluate_dataset(model, second, thresholds)


def compute_f1(directory: Path) -> float:
    model, test = train_default_model(directory), read_dataset(directory / "test.txt")
    return evaluate_thresholds(model, test).micro.f1


def measure_f1(data: Path) -> Rows:
    """Micro F1 with get_thresholds(), and with a threshold of 0.5."""
    for name in F1_DATASETS:
        second = split_in_half(read_dataset(data / name / "test.txt"))[1]
        report = evaluate_dataset(train_default_model(data / name), second)
        yield name, {"per label": compute_f1(data / name), "at 0.5": report.micro.f1}


def compute_target_metrics(directory: Path, **target: float) -> Metrics:
    model, test = train_default_model(directory), read_dataset(directory / "test.txt")
    micro = evaluate_thresholds(model, test, **target).micro
    return {"precision": micro.precision, "recall": micro.recall}


def measure_precision(data: Path) -> Rows:
    """Micro averages with get_thresholds(precision=0.7) and 0.9."""
    for name in TARGET_DATASETS:
        for precision in (0.7, 0.9):
            yield f"{name} {precision}", compute_target_metrics(data / name, precision=precision)


def measure_recall(data: Path) -> Rows:
    """Micro averages with get_thresholds(recall=0.7)."""
    for name in TARGET_DATASETS:
        yield name, compute_target_metrics(data / name, recall=0.7)


def train_imbalanced_model(directory: Path, **options: Any) -> tuple[ftrs.Model, Dataset]:
    """Return a model and a test set for goemotions as anger or disgust against the rest."""

    def merge_labels(dataset: Dataset) -> Dataset:
        emotions = {"__label__anger", "__label__disgust"}
        labels = [[RARE_LABEL if emotions & {*x} else "rest"] for x in dataset.labels]
        return dataset._replace(labels=labels)

    train, test = map(merge_labels, read_train_and_test(directory))
    return train_classifier(train, thread=1, **options), test


def measure_imbalance(data: Path) -> Rows:
    """The rare label of goemotions, as anger or disgust against the rest, at its threshold."""
    for class_weight in (None, "balanced"):
        model, test = train_imbalanced_model(data / "goemotions", class_weight=class_weight)
        for metric, value in (("precision", 0.4), ("recall", 0.7)):
            scores = evaluate_thresholds(model, test, **{metric: value}).per_label[RARE_LABEL]
            metrics = {"precision": scores.precision, "recall": scores.recall}
            yield f"class_weight={class_weight}, {metric}={value}", metrics


if __name__ == "__main__":
    run_studies(__doc__, measure_f1, measure_precision, measure_recall, measure_imbalance)
