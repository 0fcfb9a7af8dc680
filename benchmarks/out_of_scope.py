"""Measures out-of-scope detection, its effect on in-scope text, and its cost.

python benchmarks/out_of_scope.py DATA [other-language other-domain unknown-labels junk ...]
"""

import base64
import json
import random
import time
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

import ftrs
import numpy as np
from corpora import (
    Dataset,
    read_dataset,
    read_train_and_test,
    select_examples,
    truncate_to_characters,
    truncate_to_words,
)
from harness import Metrics, Rows, run_studies

DATASETS = ("banking77", "ag", "imdb", "sst2", "zh_news", "zh_hotels", "cooking", "wordnet")
# Every n-th label of these sets is left out of training.
LABEL_STEPS = {"banking77": 4, "langid": 10}
_CUTOFF = 0.05
_APPENDIX_MAGIC = b"\xf7ftrs:\r\n"


def train_classifier(dataset: Dataset) -> ftrs.Model:
    return ftrs.train_supervised(dataset.texts, labels=dataset.labels, thread=1, verbose=0)


@cache
def train_default_model(directory: Path) -> ftrs.Model:
    return train_classifier(read_dataset(directory / "train.txt"))


@cache
def train_without_labels(directory: Path) -> tuple[ftrs.Model, Dataset, Dataset]:
    """Return a model that lacks some labels, and the test examples with and without its labels."""
    train, test = read_train_and_test(directory)
    omitted = set(sorted({labels[0] for labels in train.labels})[:: LABEL_STEPS[directory.name]])

    def select(dataset: Dataset, is_omitted: bool) -> Dataset:
        indices = [i for i, x in enumerate(dataset.labels) if (x[0] in omitted) == is_omitted]
        return select_examples(dataset, indices)

    return train_classifier(select(train, False)), select(test, False), select(test, True)


def remove_scope_models(model: ftrs.Model) -> ftrs.Model:
    """Return the model with the same weights, but no in-scope scores and no shrinkage."""
    body, _, appendix = model.to_bytes().removesuffix(_APPENDIX_MAGIC).partition(_APPENDIX_MAGIC)
    contents = json.loads(appendix[4:].partition(b"\0")[0])
    contents["model"]["scope_models"] = []
    payload = json.dumps(contents).encode()
    checksum = zlib.crc32(payload).to_bytes(4, "little")
    return ftrs.load_model(_APPENDIX_MAGIC.join([body, appendix[:4] + payload + checksum, b""]))


def read_test_texts(directory: Path) -> list[str]:
    return read_dataset(directory / "test.txt").texts


def compute_rejection(model: ftrs.Model, in_scope: list[str], other: list[str]) -> float:
    """Return the fraction of `other` below the cutoff that rejects 5% of `in_scope`."""
    cutoff = np.quantile(model.score_in_scope(in_scope), _CUTOFF)
    return float((model.score_in_scope(other) < cutoff).mean())


def compute_confident_fraction(model: ftrs.Model, texts: list[str], minimum: float) -> float:
    return float((model.top_k(texts)[1] >= minimum).mean())


def compute_accuracy(model: ftrs.Model, dataset: Dataset) -> float:
    return model.test(dataset.texts, labels=dataset.labels)[1]


def generate_junk(texts: list[str], count: int = 500) -> dict[str, list[str]]:
    """Return `count` texts of each kind. The mojibake is made from the non-Latin `texts`."""
    rng = random.Random(0)
    non_latin = rng.sample([x for x in texts if len(x.encode()) > 1.5 * len(x)], count)

    def generate_numbers() -> str:
        limits = [10 ** rng.randint(1, 7) for _ in range(rng.randint(5, 25))]
        return " ".join(str(rng.randrange(limit)) for limit in limits)

    blobs = [rng.randbytes(rng.randint(16, 100)) for _ in range(count)]
    return {
        "numbers": [generate_numbers() for _ in range(count)],
        "hex": [blob.hex() for blob in blobs],
        "base64": [base64.b64encode(blob).decode() for blob in blobs],
        "mojibake": [text.encode().decode("cp1252", "replace") for text in non_latin],
    }


def measure_other_language(data: Path) -> Rows:
    """Chinese models on English text: the fraction with a probability of 0.9 or more."""
    for name, other in (("zh_hotels", "ag"), ("zh_news", "banking77")):
        model, texts = train_default_model(data / name), read_test_texts(data / other)
        yield name, {other: compute_confident_fraction(model, texts, 0.9)}


def measure_other_domain(data: Path) -> Rows:
    """imdb's model: the fraction of ag that it rejects, and its accuracy on yelp's polarity."""
    model, yelp = train_default_model(data / "imdb"), read_dataset(data / "yelp/test.txt")
    in_scope, news = read_test_texts(data / "imdb"), read_test_texts(data / "ag")
    yield "ag", {"rejected": compute_rejection(model, in_scope, news)}
    stars = np.array([int(labels[0].removeprefix("__label__")) for labels in yelp.labels])
    positive_label = model.predict("a wonderful film , i loved it")[0][0]

    def compute_polarity_accuracy(model: ftrs.Model) -> float:
        is_positive = model.score(yelp.texts, positive_label) > 0.5
        return float((is_positive == (stars > 3))[stars != 3].mean())

    accuracy, unshrunk = map(compute_polarity_accuracy, (model, remove_scope_models(model)))
    yield "yelp", {"accuracy": accuracy, "loss": unshrunk - accuracy}


def measure_unknown_labels(data: Path) -> Rows:
    """The fraction of texts with an omitted label that is rejected."""
    for name in LABEL_STEPS:
        model, known, unknown = train_without_labels(data / name)
        yield name, {"rejected": compute_rejection(model, known.texts, unknown.texts)}


def measure_junk(data: Path) -> Rows:
    """The language identifier on text in no language: the fraction with 0.65 or more."""
    model, known, _ = train_without_labels(data / "langid")
    for kind, texts in generate_junk(known.texts).items():
        yield kind, {"confident": compute_confident_fraction(model, texts, 0.65)}


def compute_in_scope_metrics(model: ftrs.Model, test: Dataset) -> Metrics:
    """Return the P@1 that shrinkage costs, and the fraction below 0.05 at several lengths."""
    loss = compute_accuracy(remove_scope_models(model), test) - compute_accuracy(model, test)
    metrics = {"P@1 loss": loss}
    is_rejected = model.score_in_scope(test.texts) < _CUTOFF
    by_length = np.array_split(is_rejected[np.argsort([len(text) for text in test.texts])], 3)
    for key, part in (
        ("whole", is_rejected),
        ("shortest", by_length[0]),
        ("longest", by_length[2]),
    ):
        metrics[key] = float(part.mean())
    is_chinese = model.options["maxn"] == 2
    for length in (2, 5, 20):
        texts = (truncate_to_characters if is_chinese else truncate_to_words)(test, length).texts
        metrics[f"first {length}"] = float((model.score_in_scope(texts) < _CUTOFF).mean())
    return metrics


def measure_in_scope(data: Path) -> Rows:
    """In-scope text: the P@1 that shrinkage costs, and the fraction with a score below 0.05."""
    for name in DATASETS:
        test = read_dataset(data / name / "test.txt")
        yield name, compute_in_scope_metrics(train_default_model(data / name), test)
    yield "langid", compute_in_scope_metrics(*train_without_labels(data / "langid")[:2])


def measure_cost(data: Path) -> Rows:
    """File size and one thread's time, relative to prediction without the scope models."""
    models = {name: train_default_model(data / name) for name in DATASETS}
    for name, model in (models | {"langid": train_without_labels(data / "langid")[0]}).items():
        texts = read_test_texts(data / name)[:5000]
        scoped, plain = ftrs.load_model(model.to_bytes()), remove_scope_models(model)
        calls: dict[str, Callable[..., object]] = {
            "plain": plain.top_k,
            "top_k": scoped.top_k,
            "score": scoped.score_in_scope,
        }
        seconds = dict.fromkeys(calls, np.inf)
        for key in [*calls] * 10:
            start = time.process_time()
            calls[key](texts, thread=1)
            seconds[key] = min(seconds[key], time.process_time() - start)
        yield (
            name,
            {
                "file": len(scoped.to_bytes()) / len(plain.to_bytes()),
                "top_k": seconds["top_k"] / seconds["plain"],
                "score_in_scope": seconds["score"] / seconds["plain"],
                "microseconds": 1e6 * seconds["plain"] / len(texts),
            },
        )


if __name__ == "__main__":
    run_studies(
        __doc__,
        measure_other_language,
        measure_other_domain,
        measure_unknown_labels,
        measure_junk,
        measure_in_scope,
        measure_cost,
    )
