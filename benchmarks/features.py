"""Times the features that fastText lacks, in each interface, against its forks' `predict`.

python benchmarks/features.py DATA
"""

import csv
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ftrs
from corpora import read_dataset, read_texts, take_first, write_lines
from harness import create_parser, time_fastest_run
from peers import run_task

DATASETS = ("trec50", "zh_hotels", "20news", "langid", "subjects")
PEERS = ("fasttext-new", "fasttext-turbo")
Calls = dict[str, Callable[[], Any]]


def run_ftrs(*arguments: Any) -> None:
    subprocess.run(
        [sys.executable, "-m", "ftrs", *map(str, arguments)], check=True, capture_output=True
    )


def create_calls(model_path: Path, text_path: Path, table_path: Path) -> dict[str, Calls]:
    """Return, for each interface and feature, a call that processes all of `text_path`."""
    model, texts = ftrs.load_model(model_path), read_texts(text_path)
    label_subset = model.labels[:2]
    features: dict[str, Callable[[Any], Any]] = {
        "predict": model.predict,
        "only": partial(model.predict, only=label_subset),
        "score": partial(model.score, label=label_subset[0]),
        "normalize": model.normalize,
    }

    def create_loop(call: Callable[[Any], Any]) -> Callable[[], Any]:
        return lambda: [call(text) for text in texts]

    def annotate_table() -> None:
        (output := table_path.with_name("out.csv")).unlink(missing_ok=True)
        run_ftrs("annotate", table_path, "--output", output, "--model", f"predicted={model_path}")

    return {
        "single": {name: create_loop(call) for name, call in features.items()},
        "batch": {name: partial(call, texts) for name, call in features.items()}
        | {"evaluate": partial(model.evaluate, text_path)},
        "command": {
            "predict": partial(run_ftrs, "predict", model_path, text_path),
            "only": partial(
                run_ftrs, "predict", model_path, text_path, "--only", ",".join(label_subset)
            ),
            "evaluate": partial(run_ftrs, "evaluate", model_path, text_path),
            "annotate": annotate_table,
        },
    }


def time_peer(interface: str, model_path: Path, text_path: Path) -> float:
    """Return the fastest peer's time for plain prediction with the same model file."""
    if interface == "command":
        arguments = ["fasttext", "predict", str(model_path), str(text_path)]
        return time_fastest_run(partial(subprocess.check_output, arguments))
    runs = [run_task(x, interface, model=str(model_path), path=str(text_path), k=1) for x in PEERS]
    return float(min(run["seconds"] for run in runs if run))


def main(data: Path, output_directory: Path) -> None:
    model_path = output_directory / "model.bin"
    text_path = output_directory / "lines.txt"
    table_path = output_directory / "rows.csv"
    for name in DATASETS:
        ftrs.train_supervised(data / name / "train.txt", verbose=0).save_model(model_path)
        test = read_dataset(data / name / "test.txt")
        for count in (100, 500 if name == "subjects" else 20_000):
            rows = list(zip(*take_first(test, count), strict=True))
            write_lines(text_path, [" ".join([*labels, text]) for text, labels in rows])
            with table_path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([["text"], *([text] for text, _ in rows)])
            for interface, features in create_calls(model_path, text_path, table_path).items():
                peer_seconds = time_peer(interface, model_path, text_path)
                ratios = (
                    f"{x} {peer_seconds / time_fastest_run(call):.1f}x"
                    for x, call in features.items()
                )
                print(
                    f"{name:10}{len(rows):6} {interface:8} peer {peer_seconds:.4f} s ",
                    *ratios,
                    flush=True,
                )


if __name__ == "__main__":
    parser = create_parser(__doc__)
    with tempfile.TemporaryDirectory() as directory:
        main(parser.parse_args().data, Path(directory))
