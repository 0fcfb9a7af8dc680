"""Accuracy and speed with many labels and no options, compared with PECOS XR-Linear.

python benchmarks/labels.py DATA [peer trees scale unique-labels]
"""

import json
import subprocess
from copy import copy
from pathlib import Path
from statistics import mean
from zlib import crc32

import ftrs
from calibration import compute_precision, train_classifier
from corpora import Dataset, read_train_and_test, take_first
from harness import Metrics, Rows, get_peak_memory, run_studies, time_call
from peers import BENCHMARK_DIRECTORY, ensure_environment

DATASETS = ("cooking", "goemotions", "wordnet", "subjects", "reddit")


def compute_precision_at_k(top_labels: list[list[str]], test: Dataset) -> Metrics:
    """Return P@1 and P@5, including the examples whose labels are not in the training set."""
    pairs = list(zip(top_labels, test.labels, strict=True))
    return {
        f"P@{k}": mean(len({*x[:k]} & {*expected}) / k for x, expected in pairs) for k in (1, 5)
    }


def train_and_evaluate(train: Dataset, test: Dataset) -> tuple[ftrs.Model, Metrics]:
    model, training_seconds = time_call(lambda: train_classifier(train))
    (ids, _), prediction_seconds = time_call(lambda: model.top_k(test.texts, 5))
    metrics = {"training": training_seconds, "prediction": prediction_seconds}
    return model, metrics | compute_precision_at_k(
        [[model.labels[i] for i in row] for row in ids], test
    )


def quantize_to_size(model: ftrs.Model, train: Dataset, megabytes: float, dsub: int) -> ftrs.Model:
    """Return a copy of `model` that is quantized to at most `megabytes`."""
    quantized, label_count = copy(model), len(model.labels)
    # An input row takes one byte per `dsub` dimensions, and about 14 for its norm and entry.
    qout = label_count > 512
    # The in-scope filters take up to a tenth of the file.
    input_bytes = 0.9 * megabytes * 1e6 - model.dim * (label_count * (0.7 if qout else 4) + 2200)
    cutoff = int(input_bytes / (model.dim / dsub + 14))
    quantized.quantize(
        train.texts, qout, cutoff, True, verbose=0, dsub=dsub, qnorm=True, labels=train.labels
    )
    assert len(quantized.to_bytes()) <= megabytes * 1e6
    return quantized


def measure_peer(data: Path) -> Rows:
    """Times in seconds, and precision. Training uses at most the first 200,000 examples."""
    for name in DATASETS:
        train, test = read_train_and_test(data / name)
        train = take_first(train, 200_000)
        model, metrics = train_and_evaluate(train, test)
        yield name, metrics
        command = [str(ensure_environment("pecos")), str(BENCHMARK_DIRECTORY / "pecos_peer.py")]
        request = json.dumps([train._asdict(), test._asdict()]).encode()
        result = json.loads(subprocess.check_output(command, input=request))
        yield "  PECOS", result["metrics"] | compute_precision_at_k(result["top_labels"], test)
        yield (
            "  quantized",
            {
                f"P@1, dsub={dsub}": compute_precision(
                    quantize_to_size(model, train, result["metrics"]["MB"], dsub), test
                )
                for dsub in (2, 4)
            },
        )


def measure_trees(data: Path) -> Rows:
    """P@1 with no options, and with dim=100 and loss="hs"."""
    for name in ("banking77", "cooking", "wordnet"):
        train, test = read_train_and_test(data / name)
        hs_model = train_classifier(train, dim=100, loss="hs")
        yield (
            name,
            {
                "no options": compute_precision(train_classifier(train), test),
                "hs": compute_precision(hs_model, test),
            },
        )


def measure_scale(data: Path) -> Rows:
    """A million titles, each labelled by its forum and a hash bucket of its longest word."""

    def subdivide_labels(dataset: Dataset, bucket_count: int) -> Dataset:
        buckets = (
            crc32(max(text.split() or [""], key=len).encode()) % bucket_count
            for text in dataset.texts
        )
        return dataset._replace(
            labels=[[f"{x[0]}/{key}"] for x, key in zip(dataset.labels, buckets, strict=True)]
        )

    for bucket_count in (5, 50):
        train, test = (
            subdivide_labels(dataset, bucket_count)
            for dataset in read_train_and_test(data / "reddit")
        )
        model, metrics = train_and_evaluate(train, test)
        peak_gigabytes = get_peak_memory() / 1e3
        yield f"{len(model.labels)} labels", metrics | {"peak GB": peak_gigabytes}
        del model
    hs_model = train_classifier(train, loss="hs", lr=0.2)
    yield "fastText's hs recipe", {"P@1": compute_precision(hs_model, test)}


def measure_unique_labels(data: Path) -> Rows:
    """P@1 on 36,000 two-word examples that each have a unique label."""
    indices = range(36_000)
    dataset = Dataset(
        [f"first{i} second{i}" for i in indices], [[f"__label__{i}"] for i in indices]
    )
    yield "unique labels", train_and_evaluate(dataset, dataset)[1]


if __name__ == "__main__":
    run_studies(__doc__, measure_peer, measure_trees, measure_scale, measure_unique_labels)
