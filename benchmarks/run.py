"""Runs the workloads with ftrs and its peers in turn, and prints a table.

python benchmarks/run.py DATA 'train-*' --runs 3
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from statistics import mean, median
from typing import Any

from accuracy import DATASETS as ACCURACY_DATASETS
from harness import create_parser
from peers import CACHE_DIRECTORY, FTRS_VARIANTS, PEERS_BY_TASK, ensure_fasttext_model, run_task

CLASSIFIERS: dict[str, tuple[str, dict[str, Any]]] = {
    "paper": ("ag", dict(dim=10, lr=0.25, wordNgrams=2, bucket=10_000_000)),
    "bigram": ("ag", dict(lr=0.25, wordNgrams=2)),
    "softmax": ("cooking", dict(lr=1.0, epoch=25, wordNgrams=2)),
    "ova": ("cooking", dict(loss="ova", lr=0.5, epoch=25, wordNgrams=2, dim=50, bucket=200_000)),
    "hs": ("reddit", dict(loss="hs", lr=0.2)),
    "ns": ("reddit", dict(loss="ns", lr=0.2)),
    "langid": (
        "langid",
        dict(lr=0.8, epoch=2, dim=256, minn=2, maxn=5, bucket=1_000_000, minCount=1000),
    ),
    "filter": ("imdb", dict(lr=0.5, wordNgrams=2)),
    "tags": ("wordnet", dict(lr=1.0, epoch=3)),
}
# Small or multilingual data sets, on which the call with no options does relatively more work.
OTHER_DATASETS = ("cooking", "goemotions", "langid")
# The data sets whose default models predict: English and Chinese, short and long.
DEFAULT_MODELS = {
    "en-short": "banking77",
    "en-long": "imdb",
    "zh-short": "zh_news",
    "zh-long": "zh_hotels",
}


@cache
def get_model_path(data: Path, name: str) -> str:
    """Return the path of a model that every library loads.

    `name` is "lid" for lid.176, a key of CLASSIFIERS for fastText's model, or a data set for the
    model that this build of ftrs trains with no options.
    """
    if name == "lid":
        return str(data / "models" / "lid.176.ftz")
    if name not in CLASSIFIERS:
        path = CACHE_DIRECTORY / "models" / f"default-{name}.bin"
        path.parent.mkdir(parents=True, exist_ok=True)
        run_task("ftrs", "train", directory=str(data / name), options={}, output_path=str(path))
        return str(path)
    dataset, options = CLASSIFIERS[name]
    return ensure_fasttext_model(name, data / dataset, options)


@dataclass
class Workload:
    task: str
    target_ratio: float | None
    get_arguments: Callable[[], dict[str, Any]]


def define_workloads(data: Path) -> dict[str, Workload]:
    def define_training(name: str, target_ratio: float) -> Workload:
        dataset, options = CLASSIFIERS[name]
        return Workload(
            "train", target_ratio, lambda: dict(directory=str(data / dataset), options=options)
        )

    def define_default_training(datasets: Sequence[str], target_ratio: float) -> Workload:
        arguments = dict(directories=[str(data / dataset) for dataset in datasets])
        return Workload("train_total", target_ratio, lambda: arguments)

    def define_vectors(target_ratio: float | None, **options: Any) -> Workload:
        arguments = dict(directory=str(data / "wiki"), options=options)
        return Workload("vectors", target_ratio, lambda: arguments)

    def define_prediction(
        task: str, target_ratio: float, name: str, dataset: str, **arguments: Any
    ) -> Workload:
        path = str(data / dataset / "test.txt")
        return Workload(
            task,
            target_ratio,
            lambda: dict(model=get_model_path(data, name), path=path, **arguments),
        )

    def define_web(target_ratio: float | None, name: str, **arguments: Any) -> Workload:
        arguments["data"] = str(data)
        return Workload(
            "web", target_ratio, lambda: dict(model=get_model_path(data, name), **arguments)
        )

    quantize_arguments = dict(directory=str(data / "ag"), options=dict(cutoff=100_000, qnorm=True))
    return {
        "train-paper": define_training("paper", 10),
        "train-bigram": define_training("bigram", 6),
        "train-softmax": define_training("softmax", 15),
        "train-ova": define_training("ova", 12),
        "train-hs": define_training("hs", 8),
        "train-ns": define_training("ns", 8),
        "train-langid": define_training("langid", 8),
        "train-default": define_default_training(ACCURACY_DATASETS, 3),
        "train-default-other": define_default_training(OTHER_DATASETS, 2),
        "vectors-skipgram": define_vectors(10, model="skipgram", epoch=1),
        "vectors-cbow": define_vectors(8, model="cbow", epoch=1),
        "vectors-word2vec": define_vectors(None, model="skipgram", epoch=1, maxn=0),
        "vectors-5-epochs": define_vectors(None, model="skipgram", epoch=5),
        "quantize": Workload(
            "quantize", 20, lambda: dict(model=get_model_path(data, "bigram"), **quantize_arguments)
        ),
        "single-lid-short": define_prediction("single", 4, "lid", "langid", k=1),
        "single-lid-long": define_prediction("single", 5, "lid", "langid", k=-1, lines_per_text=20),
        "single-filter": define_prediction("single", 4, "filter", "imdb", k=-1),
        "single-openlid": define_prediction("single", 2, "langid", "langid", k=1, limit=10_000),
        "batch-lid-long": define_prediction("batch", 5, "lid", "langid", k=1, lines_per_text=20),
        "batch-filter": define_prediction("batch", 4, "filter", "imdb", k=1),
        "batch-openlid": define_prediction("batch", 2, "langid", "langid", k=1, limit=10_000),
        "batch-tags": define_prediction("batch", 8, "tags", "wordnet", k=5),
        **{
            f"{task}-default-{name}": define_prediction(task, target_ratio, dataset, dataset, k=1)
            for task, target_ratio in (("single", 4), ("batch", 5))
            for name, dataset in DEFAULT_MODELS.items()
        },
        "web-single-openlid": define_web(None, "langid", k=-1, one_by_one=True),
        "web-batch-openlid": define_web(None, "langid", k=1, one_by_one=False),
        "web-single-openlid-int8": define_web(10, "langid", k=-1, one_by_one=True, dtype="int8"),
        "web-batch-openlid-int8": define_web(10, "langid", k=1, one_by_one=False, dtype="int8"),
        "web-batch-lid": define_web(7, "lid", k=1, one_by_one=False),
        "load-copy": Workload("load", 3, lambda: dict(model=get_model_path(data, "langid"))),
        "load-mmap": Workload(
            "load", 50, lambda: dict(model=get_model_path(data, "langid"), mmap=True)
        ),
    }


def summarize_runs(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the median time and the mean quality of `runs`."""
    merged = runs[0] | {"seconds": median(run["seconds"] for run in runs)}
    if "quality" in merged:
        merged["quality"] = mean(run["quality"] for run in runs)
    return merged


def run_workload(
    workload: Workload, libraries: list[str], run_count: int
) -> dict[str, dict[str, Any]]:
    """Run every library once, and then ftrs and the fastest peer in turn, `run_count` times in all.

    If another peer's single run beats that peer's median, the ratio is taken from it.
    """
    arguments = workload.get_arguments()
    runs = {library: [run_task(library, workload.task, **arguments)] for library in libraries}
    peers = [library for library in libraries if library not in FTRS_VARIANTS]
    peers.sort(key=lambda peer: runs[peer][0]["seconds"])
    for library in [x for x in libraries if x not in peers[1:]] * (run_count - 1):
        runs[library].append(run_task(library, workload.task, **arguments))
    return {library: summarize_runs(library_runs) for library, library_runs in runs.items()}


def print_results(
    name: str, target_ratio: float | None, results: dict[str, dict[str, Any]]
) -> None:
    peers = [result for library, result in results.items() if library not in FTRS_VARIANTS]
    for library, result in results.items():
        line = f"{name:24} {library:15} {result['seconds']:9.4f} s"
        if library in FTRS_VARIANTS and peers:
            line += f" {min(peer['seconds'] for peer in peers) / result['seconds']:6.1f}x"
            line += f" (target {target_ratio}x)" if target_ratio else ""
        if result.get("mb"):
            line += f"  {result['mb']:.0f} MB"
        if "quality" in result:
            line += f"  quality {result['quality']:.4f}"
        if "first" in result:
            line += f"  first pass {result['first']:.4f} s"
        details = "".join(f"  {key} {round(x, 3)}" for key, x in result.get("details", {}).items())
        print(line + details, flush=True)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="workloads to run")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--only", nargs="+", help="libraries to run")
    parser.add_argument("--json", type=Path, help="a file to add the results to")
    args = parser.parse_args()

    for name, workload in define_workloads(args.data).items():
        if not any(fnmatch(name, pattern) for pattern in args.patterns):
            continue
        candidates = (*PEERS_BY_TASK[workload.task], *FTRS_VARIANTS)
        libraries = [x for x in candidates if x in (args.only or [x])]
        results = run_workload(workload, libraries, args.runs)
        print_results(name, workload.target_ratio, results)
        if args.json:
            saved_results = json.loads(args.json.read_text()) if args.json.exists() else {}
            args.json.write_text(json.dumps(saved_results | {name: results}, indent=1))


if __name__ == "__main__":
    main()
