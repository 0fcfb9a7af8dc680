"""Measures the calibration of the default model, and its robustness to variations in the input.

python benchmarks/calibration.py DATA [variants lengths sizes fillers deciles ...] [--sets ...]
"""

import copy
import tempfile
import unicodedata
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import ftrs
import numpy as np
from corpora import (
    Dataset,
    read_dataset,
    read_train_and_test,
    sample_per_label,
    truncate_to_characters,
    truncate_to_words,
)
from harness import Metrics, create_parser
from numpy.typing import NDArray

DATASETS = ("banking77", "ag", "imdb", "yelp", "langid", "zh_news", "cooking", "goemotions")
MULTI_LABEL_DATASETS = ("cooking", "goemotions")
FILLERS = (
    *("hi", "hello", "hey", "test", "ok", "okay", "yes", "no", "hmm", "asdf", "???", "...", "lol"),
    *("good morning", "hello there", "anyone here?", "testing 123", "bye", "please", "你好"),
)
_TO_FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)} | {0x20: 0x3000}
TEXT_VARIANTS: dict[str, Callable[[str], str]] = {
    "original": str,
    "upper": str.upper,
    "lower": str.lower,
    "title": str.title,
    "no-break": lambda text: text.replace(" ", "\u00a0"),
    "full-width": lambda text: text.translate(_TO_FULL_WIDTH),
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
}
# With fewer predictions, the standard error of a decile's observed frequency exceeds 0.035.
_MIN_DECILE_SIZE = 200


def train_classifier(dataset: Dataset, **options: Any) -> ftrs.Model:
    return ftrs.train_supervised(dataset.texts, labels=dataset.labels, verbose=0, **options)


@cache
def train_default_model(directory: Path, loss: str | None = None) -> ftrs.Model:
    """Train on one thread, so that the results are reproducible."""
    return train_classifier(read_dataset(directory / "train.txt"), loss=loss, thread=1)


def evaluate_top_label(
    model: ftrs.Model, test: Dataset
) -> tuple[NDArray[np.bool_], NDArray[np.float32]]:
    """Return whether each text's top label is correct, and that label's probability."""
    ids, probabilities = model.top_k(test.texts)
    pairs = zip(ids[:, 0], test.labels, strict=True)
    return np.array([model.labels[i] in labels for i, labels in pairs]), probabilities[:, 0]


def compute_precision(model: ftrs.Model, test: Dataset) -> float:
    """Return P@1."""
    return float(evaluate_top_label(model, test)[0].mean())


def compute_overconfidence(model: ftrs.Model, test: Dataset) -> float:
    """Return the mean probability of the top label minus its accuracy."""
    is_correct, probabilities = evaluate_top_label(model, test)
    return float(probabilities.mean() - is_correct.mean())


def measure_variants(directory: Path) -> Metrics:
    """P@1 after changing the case, width or Unicode form of the test texts."""
    test, model = read_dataset(directory / "test.txt"), train_default_model(directory)

    def compute_accuracy(transform: Callable[[str], str]) -> float:
        variant = test._replace(texts=[*map(transform, test.texts)])
        return compute_precision(model, variant)

    return {name: compute_accuracy(transform) for name, transform in TEXT_VARIANTS.items()}


def measure_lengths(directory: Path, loss: str | None = None) -> Metrics:
    """Mean confidence minus accuracy on the first words of each text; for Chinese, characters."""
    test, model = read_dataset(directory / "test.txt"), train_default_model(directory, loss)
    truncate = truncate_to_characters if directory.name.startswith("zh") else truncate_to_words
    return {
        f"{length or 'whole'}": compute_overconfidence(model, truncate(test, length))
        for length in (1, 3, 10, None)
    }


def measure_sizes(directory: Path) -> Metrics:
    """Mean confidence minus accuracy with few examples per label, and with each example tripled."""
    train, test = read_train_and_test(directory)
    corpora = {f"{count} per label": sample_per_label(train, count) for count in (10, 20, 30)}
    corpora["tripled"] = Dataset(train.texts * 3, train.labels * 3)
    return {
        name: compute_overconfidence(train_classifier(corpus, thread=1), test)
        for name, corpus in corpora.items()
    }


def measure_fillers(directory: Path) -> Metrics:
    """The number of 20 greetings and fillers with a probability of 0.9 or more, and the maximum."""
    probabilities = train_default_model(directory).top_k(FILLERS)[1]
    return {"at 0.9": float((probabilities >= 0.9).sum()), "max": float(probabilities.max())}


def measure_deciles(directory: Path) -> Metrics:
    """Mean probability minus observed frequency, for each decile of probability from 0.3 up."""
    test, model = read_dataset(directory / "test.txt"), train_default_model(directory)
    ids, probabilities = model.top_k(test.texts, k=20, threshold=0.3)
    pairs = zip(ids, test.labels, strict=True)
    is_correct = np.array([[model.labels[i] in labels for i in row] for row, labels in pairs])
    deciles = np.minimum(np.floor(10 * probabilities), 9)
    return {
        f"{decile / 10}": float(probabilities[mask].mean() - is_correct[mask].mean())
        for decile in range(3, 10)
        if (mask := deciles == decile).sum() >= _MIN_DECILE_SIZE
    }


def measure_multi_label(directory: Path) -> Metrics:
    """Precision and micro F1 at fixed thresholds, where an example may have several labels."""
    if directory.name not in MULTI_LABEL_DATASETS:
        return {}
    test, model = read_dataset(directory / "test.txt"), train_default_model(directory)
    probabilities = model.predict_proba(test.texts)
    is_true = np.array([[label in labels for label in model.labels] for labels in test.labels])

    def compute_f1(threshold: float) -> float:
        is_predicted, true_count = probabilities >= threshold, sum(map(len, test.labels))
        return float(2 * is_true[is_predicted].sum() / (is_predicted.sum() + true_count))

    best_f1 = max(map(compute_f1, np.arange(0.05, 0.95, 0.025).tolist()))
    return {
        "precision at 0.9": float(is_true[probabilities >= 0.9].mean()),
        "precision at 0.5": float(is_true[probabilities >= 0.5].mean()),
        "F1 at 0.5": compute_f1(0.5),
        "F1 at 0.3": compute_f1(0.3),
        "best F1": best_f1,
        "labels of empty text": len(model.predict("", k=-1, threshold=0.5)[0]),
    }


def measure_thresholds(directory: Path) -> Metrics:
    """The fraction of texts above the default model's 90th percentile, under related models."""
    train, texts = read_dataset(directory / "train.txt"), read_dataset(directory / "test.txt").texts
    model = train_default_model(directory)

    def compute_scores(other: ftrs.Model) -> Any:
        if len(model.labels) <= 10:
            return other.predict_proba(texts)[:, other.labels.index(model.labels[0])]
        if directory.name == "langid":
            # The top probabilities round to 1, so rank by the second largest.
            return -np.sort(other.predict_proba(texts))[:, -2:-1]
        return other.top_k(texts)[1]

    pruned = copy.copy(model)
    pruned.quantize(cutoff=20_000, qnorm=True)
    related_models = {
        "seed": train_classifier(train, seed=1, thread=1),
        "4 MB": train_classifier(train, memory=4_000_000, thread=1),
        "20,000 rows": pruned,
    }
    threshold = np.quantile(compute_scores(model), 0.9)
    return {
        name: float((compute_scores(other) >= threshold).mean())
        for name, other in related_models.items()
    }


def measure_fasttext(directory: Path) -> Metrics:
    """With the file loaded in fastText: agreement on normalized text, and P@1 on raw text."""
    import fasttext

    model, test = train_default_model(directory), read_dataset(directory / "test.txt")
    with tempfile.TemporaryDirectory() as temporary_directory:
        model.save_model(f"{temporary_directory}/model.bin")
        fasttext_model = fasttext.load_model(f"{temporary_directory}/model.bin")
    # Under ova, fastText's sigmoid table makes close labels tie, and it may return any of them.
    predictions = zip(*fasttext_model.predict(model.normalize(test.texts), 3), strict=True)
    tied_labels = [labels[: (scores == scores[0]).sum()] for labels, scores in predictions]
    pairs = zip(model.predict(test.texts)[0], tied_labels, strict=True)
    return {
        "agreement": float(np.mean([label in tied for (label,), tied in pairs])),
        "raw P@1": fasttext_model.test(str(directory / "test.txt"))[1],
    }


STUDIES: dict[str, Callable[[Path], Metrics]] = {
    "variants": measure_variants,
    "lengths": measure_lengths,
    "sizes": measure_sizes,
    "fillers": measure_fillers,
    "deciles": measure_deciles,
    "multi-label": measure_multi_label,
    "thresholds": measure_thresholds,
    "fasttext": measure_fasttext,
}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("studies", nargs="*", default=STUDIES)
    parser.add_argument("--sets", nargs="+", default=DATASETS)
    arguments = parser.parse_args()
    for study in arguments.studies:
        print(f"\n{STUDIES[study].__doc__}")
        for name in arguments.sets:
            if metrics := STUDIES[study](arguments.data / name):
                columns = "".join(f"  {key} {value:.3f}" for key, value in metrics.items())
                print(f"{name:11}{columns}", flush=True)


if __name__ == "__main__":
    main()
