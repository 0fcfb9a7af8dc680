"""The automatic recipe on hard cases: few examples, noisy labels, short texts, new labels.

python benchmarks/recipe.py DATA [vectors noise languages sizes lengths vectorizer]
"""

import random
from pathlib import Path
from statistics import mean
from typing import Any

from calibration import compute_precision, train_classifier
from corpora import (
    Dataset,
    read_train_and_test,
    sample_per_label,
    shuffle_and_split,
    take_first,
    truncate_to_characters,
    truncate_to_words,
)
from harness import Rows, run_studies


def score_pipeline(train: Dataset, test: Dataset, *steps: Any) -> float:
    from sklearn.pipeline import make_pipeline

    fitted = make_pipeline(*steps).fit(train.texts, [labels[0] for labels in train.labels])
    return float(fitted.score(test.texts, [labels[0] for labels in test.labels]))


def measure_vectors(data: Path) -> Rows:
    """P@1 with and without pretrained vectors: ten examples per label (three samples), and all."""
    for name in ("20news", "ag", "banking77", "imdb", "sst2", "trec50"):
        (train, test), metrics = read_train_and_test(data / name), {}
        samples = {"ten": [sample_per_label(train, 10, seed) for seed in range(3)], "all": [train]}
        for size, corpora in samples.items():
            for variant, path in {"": "", " with": str(data / "vectors/en.vec")}.items():
                models = (
                    train_classifier(examples, pretrained_vectors=path) for examples in corpora
                )
                metrics[size + variant] = mean(compute_precision(model, test) for model in models)
        yield name, metrics


def measure_noise(data: Path) -> Rows:
    """P@1 when a fraction of the labels is random."""
    for name in ("banking77", "ag", "trec50"):
        (train, test), rng, metrics = read_train_and_test(data / name), random.Random(0), {}
        for fraction in (0, 0.2, 0.4):
            labels = [
                rng.choice(train.labels) if rng.random() < fraction else x for x in train.labels
            ]
            metrics[f"{fraction:.0%}"] = compute_precision(
                train_classifier(train._replace(labels=labels)), test
            )
        yield name, metrics


def measure_languages(data: Path) -> Rows:
    """P@1 on whole texts and on their first two words, and that of naive Bayes on two words."""
    from sklearn.feature_extraction.text import HashingVectorizer
    from sklearn.naive_bayes import MultinomialNB

    train, test = read_train_and_test(data / "langid")
    two_word_test = truncate_to_words(test, 2)
    for name, examples in {
        "20 per label": sample_per_label(train, 20),
        "all examples": train,
    }.items():
        model = train_classifier(examples)
        counts = HashingVectorizer(
            analyzer="char_wb", ngram_range=(1, 5), norm=None, alternate_sign=False
        )
        bayes_accuracy = score_pipeline(examples, two_word_test, counts, MultinomialNB(alpha=0.01))
        yield (
            name,
            {
                "whole": compute_precision(model, test),
                "two words": compute_precision(model, two_word_test),
                "Bayes": bayes_accuracy,
            },
        )


def measure_sizes(data: Path) -> Rows:
    """P@1 by the number of training examples."""
    for name in ("ag", "zh_news", "reddit"):
        train, test = read_train_and_test(data / name)
        train, _ = shuffle_and_split(train, len(train.texts))
        counts = (10, 30, 100, 300, 1000, 3000, 10_000, 19_000, 38_000, 46_000, 200_000, 10**6)
        yield (
            name,
            {
                str(count): compute_precision(train_classifier(take_first(train, count)), test)
                for count in counts
                if count <= len(train.texts)
            },
        )


def measure_lengths(data: Path) -> Rows:
    """P@1 when every text is truncated, by its length in characters."""
    for name in ("ag", "zh_news"):
        train, test = read_train_and_test(data / name)
        yield (
            name,
            {
                str(length): compute_precision(
                    train_classifier(truncate_to_characters(train, length)),
                    truncate_to_characters(test, length),
                )
                for length in (1, 2, 3, 4, 5, 6, 8, 12, 20, 40)
            },
        )


def measure_vectorizer(data: Path) -> Rows:
    """The accuracy of logistic regression on FastTextVectorizer's output, and on TF-IDF."""
    from ftrs.sklearn import FastTextVectorizer
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression

    for name, count in {"banking77": 10_003, "ag": 600, "zh_news": 4000}.items():
        train, test = read_train_and_test(data / name)
        vectorizers = {
            "ftrs": FastTextVectorizer(),
            "TF-IDF": TfidfVectorizer(analyzer="char" if name == "zh_news" else "word"),
        }
        yield (
            name,
            {
                variant: score_pipeline(take_first(train, count), test, step, LogisticRegression())
                for variant, step in vectorizers.items()
            },
        )


if __name__ == "__main__":
    run_studies(
        __doc__,
        measure_vectors,
        measure_noise,
        measure_languages,
        measure_sizes,
        measure_lengths,
        measure_vectorizer,
    )
