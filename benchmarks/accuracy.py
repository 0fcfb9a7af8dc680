"""Accuracy without tuning, compared with fastText, a TF-IDF linear SVM and model2vec.

Each library evaluates its own model. `--workers` needs ftrs with the `test-hooks` feature.

python benchmarks/accuracy.py DATA [--options '{"epoch": 25}'] [--sets cooking langid]
"""

import json
import tempfile
import time
from pathlib import Path
from statistics import mean
from typing import Any

from corpora import read_lines, read_train_and_test
from harness import create_parser, time_call
from peers import run_task

DATASETS = ("20news", "ag", "banking77", "imdb", "sst2", "trec50", "yelp", "zh_hotels", "zh_news")
HAND_TUNED = {"lr": 0.5, "epoch": 25, "wordNgrams": 2}
COLUMNS = {"quality": ".3f", "log loss": ".3f", "calibration": ".3f", "seconds": ".2f", "MB": ".1f"}


def evaluate_svm(directory: Path) -> dict[str, float]:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    def read_examples(name: str) -> tuple[list[str], list[str]]:
        lines = read_lines(directory / name)
        return [x.partition(" ")[2] for x in lines], [x.partition(" ")[0] for x in lines]

    tokenization = (
        {"analyzer": "char"} if directory.name.startswith("zh") else {"token_pattern": r"\S+"}
    )
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, **tokenization)
    start = time.perf_counter()
    model = make_pipeline(vectorizer, LinearSVC()).fit(*read_examples("train.txt"))
    return {
        "seconds": time.perf_counter() - start,
        "quality": model.score(*read_examples("test.txt")),
    }


def evaluate_model2vec(directory: Path) -> dict[str, float]:
    from embeddings import SYSTEMS, get_embedding_directory

    (train, test), embedding = (
        read_train_and_test(directory),
        get_embedding_directory(directory.name),
    )
    classifier, seconds = time_call(lambda: SYSTEMS["model2vec"](train, embedding))
    pairs = zip(classifier.predict(test.texts)[0], test.labels, strict=True)
    return {"seconds": seconds, "quality": mean(top in labels for top, labels in pairs)}


BASELINES = {"svm": evaluate_svm, "model2vec": evaluate_model2vec}


def evaluate_library(
    library: str, directory: Path, options: dict[str, Any], workers: int
) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as output_directory:
        path = Path(output_directory) / "model.bin"
        settings = {"options": options, "output_path": str(path), "workers": workers}
        training = run_task(library, "train", directory=str(directory), **settings)
        scores = run_task(library, "score", model=str(path), directory=str(directory))
        return scores | {"seconds": training["seconds"], "MB": path.stat().st_size / 1e6}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--sets", nargs="+", default=DATASETS)
    parser.add_argument("--options", type=json.loads, default={}, help="for ftrs and fastText")
    parser.add_argument("--workers", type=int, default=1, help="simulated workers for ftrs")
    parser.add_argument("--only", nargs="+", default=["ftrs", "fasttext", "tuned", *BASELINES])
    parser.add_argument("--json", type=Path, help="the output file for the results")
    args = parser.parse_args()

    results: dict[str, dict[str, dict[str, float]]] = {}
    for name in args.only:
        library = "ftrs" if name == "ftrs" else "fasttext"
        options = (HAND_TUNED if name == "tuned" else {}) | args.options
        workers = args.workers if name == "ftrs" else 1
        rows = results[name] = {
            dataset: BASELINES[name](args.data / dataset)
            if name in BASELINES
            else evaluate_library(library, args.data / dataset, options, workers)
            for dataset in args.sets
        }
        print(f"\n{name:12}" + "".join(f"{dataset:>11}" for dataset in (*rows, "mean/total")))
        for column, number_format in COLUMNS.items():
            if values := [row[column] for row in rows.values() if column in row]:
                summary = sum(values) if column in ("seconds", "MB") else mean(values)
                print(
                    f"{column:12}" + "".join(f"{x:11{number_format}}" for x in (*values, summary)),
                    flush=True,
                )
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
