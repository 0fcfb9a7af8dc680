"""Regression, soft labels, thresholds and label errors, compared with scikit-learn.

python benchmarks/scores.py DATA [ratings distillation thresholds label-errors speed]
"""

import random
from functools import partial
from pathlib import Path
from typing import Any

import ftrs
import numpy as np
from calibration import compute_precision, evaluate_top_label, train_classifier
from corpora import Dataset, read_dataset, read_train_and_test, shuffle_and_split
from harness import Metrics, Rows, run_studies, time_call, time_fastest_run
from scipy.stats import spearmanr
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline


def create_vectorizer() -> Any:
    return TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2)


def measure_ratings(data: Path) -> Rows:
    """Regression on yelp's stars. Targets are offset by 0.5, since integer labels are classes."""
    train, test = read_train_and_test(data / "yelp")
    train_targets, test_targets = (
        np.array([int(x[0][-1]) for x in dataset.labels]) for dataset in (train, test)
    )
    ridge = make_pipeline(create_vectorizer(), RidgeCV((0.1, 0.3, 1, 3))).fit(
        train.texts, train_targets
    )
    regressor = ftrs.train_supervised(train.texts, labels=train_targets + 0.5, verbose=0)
    for name, predicted in {
        "regression": regressor.score(test.texts) - 0.5,
        "classification": train_classifier(train).score(test.texts),
        "ridge": ridge.predict(test.texts),
    }.items():
        errors = {
            "MAE": abs(predicted - test_targets).mean(),
            "RMSE": ((predicted - test_targets) ** 2).mean() ** 0.5,
        }
        yield name, errors | {"Spearman": spearmanr(predicted, test_targets)[0]}


def measure_distillation(data: Path) -> Rows:
    """P@1 of a student trained on 2,000 texts, labelled by a teacher trained on the rest."""
    for name in ("ag", "banking77", "imdb", "zh_news"):
        train, test = read_train_and_test(data / name)
        (texts, _), teacher_train = shuffle_and_split(train, 2000)
        model = train_classifier(teacher_train)
        soft = [dict(zip(model.labels, row, strict=True)) for row in model.predict_proba(texts)]
        labels_by_kind: dict[str, Any] = {"soft": soft, "hard": model.predict(texts)[0]}
        yield (
            name,
            {
                kind: compute_precision(train_classifier(Dataset(texts, x)), test)
                for kind, x in labels_by_kind.items()
            },
        )


def measure_thresholds(data: Path) -> Rows:
    """A threshold for 95% precision, fitted and tested on halves of the test file, 100 times."""
    train, test = read_train_and_test(data / "banking77")
    model, count, meets_target, coverage = train_classifier(train), len(test.texts), [], []
    for seed in range(100):
        validation, holdout = shuffle_and_split(test, count // 2, seed)
        selected = model.evaluate(validation.texts, labels=validation.labels).threshold(0.95)
        is_correct, confidence = evaluate_top_label(model, holdout)
        meets_target.append(is_correct[confidence >= selected.threshold].mean() >= 0.95)
        coverage.append(selected.coverage)
    yield (
        "banking77",
        {"target met": float(np.mean(meets_target)), "coverage": float(np.mean(coverage))},
    )


def find_mistakes_with_ftrs(texts: list[str], labels: list[str], count: int) -> set[int]:
    report = ftrs.cross_validate(texts, labels=labels, mistakes=count)
    return {mistake.line - 1 for mistake in report.mistakes}


def find_mistakes_with_sklearn(texts: list[str], labels: list[str], count: int) -> set[int]:
    """Return the indices of the `count` most confident cross-validation errors."""
    pipeline = make_pipeline(create_vectorizer(), LogisticRegression(C=10, max_iter=300))
    probabilities = cross_val_predict(pipeline, texts, labels, method="predict_proba")
    is_error = np.unique(labels)[probabilities.argmax(axis=1)] != labels
    return set(np.argsort(-probabilities.max(axis=1) * is_error)[:count].tolist())


def measure_label_errors(data: Path) -> Rows:
    """Recall of 5% injected label errors among as many top mistakes, and the time."""
    for name in ("ag", "banking77"):
        train, rng = read_dataset(data / name / "train.txt"), random.Random(0)
        labels = [x[0] for x in train.labels]
        label_names, error_count = sorted(set(labels)), len(labels) // 20
        corrupted = set(rng.sample(range(len(labels)), error_count))
        for index in corrupted:
            labels[index] = rng.choice([x for x in label_names if x != labels[index]])
        methods = {name: find_mistakes_with_ftrs, "  scikit-learn": find_mistakes_with_sklearn}
        for title, find_mistakes in methods.items():
            detected, seconds = time_call(partial(find_mistakes, train.texts, labels, error_count))
            yield title, {"recall": len(detected & corrupted) / error_count, "seconds": seconds}


def measure_speed(data: Path) -> Rows:
    """The time of score and of only=, relative to that of top_k."""
    models = {
        "langid": ftrs.load_model(data / "models/lid.176.ftz"),
        "banking77": train_classifier(read_train_and_test(data / "banking77")[0]),
    }
    for name, model in models.items():
        yield name, compute_time_ratios(model, read_train_and_test(data / name)[0].texts)


def compute_time_ratios(model: ftrs.Model, texts: list[str]) -> Metrics:
    label_subset = model.labels[:2]
    top_k_seconds = time_fastest_run(lambda: model.top_k(texts), 7)
    return {
        "score": time_fastest_run(lambda: model.score(texts, label_subset[0]), 7) / top_k_seconds,
        "only": time_fastest_run(lambda: model.top_k(texts, only=label_subset), 7) / top_k_seconds,
    }


if __name__ == "__main__":
    run_studies(
        __doc__,
        measure_ratings,
        measure_distillation,
        measure_thresholds,
        measure_label_errors,
        measure_speed,
    )
