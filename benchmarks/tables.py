"""Training from tables and annotating them, against plain text, recompression and datatrove.

python benchmarks/tables.py DATA [training annotating pipeline] [--megabytes N]
"""

import argparse
import csv
import gzip
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from compression import zstd
from concurrent.futures import ThreadPoolExecutor
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any

import ftrs
import pyarrow as pa
import pyarrow.parquet as pq
from corpora import read_dataset
from harness import Metrics, Rows, run_studies, time_call, time_fastest_run

SHARD_COUNT = 8
CORE_COUNT = os.cpu_count() or 1
# The peer reads the last one.
ANNOTATED_FORMATS = ("csv", "parquet", "jsonl.zst")


def write_rows(path: Path, rows: list[dict[str, Any]]) -> Path:
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        with open(path, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])
    else:
        text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
        compressors: dict[str, Any] = {
            ".gz": partial(gzip.compress, compresslevel=6),
            ".zst": zstd.compress,
        }
        path.write_bytes(compressors.get(path.suffix, bytes)(text))
    return path


def measure_training(data: Path) -> Rows:
    """The time of training from each format, relative to that from a text file."""
    for name in ("ag", "imdb", "zh_news"):
        source, metrics = data / name / "train.txt", {}
        rows = [
            {"text": text, "y": labels[0]}
            for text, labels in zip(*read_dataset(source), strict=True)
        ]
        text_seconds = time_fastest_run(partial(ftrs.train_supervised, source, verbose=0), 5)
        with tempfile.TemporaryDirectory() as directory:
            for suffix in ("jsonl", "parquet", "csv"):
                table = write_rows(Path(directory, f"t.{suffix}"), rows)
                metrics[suffix] = (
                    time_fastest_run(
                        partial(ftrs.train_supervised, table, label_column="y", verbose=0), 5
                    )
                    / text_seconds
                )
        yield name, metrics


def profile_python(*arguments: object, piped_path: Path | None = None) -> Metrics:
    """Run Python with `arguments`, and return its time and peak memory.

    With `piped_path`, it is between two pipes: from that file, and into a file beside it.
    """
    # A forked child starts with its parent's peak, so a small process must be the parent.
    launcher = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
    launcher += "u = r.getrusage(r.RUSAGE_CHILDREN); print(u.ru_utime + u.ru_stime, u.ru_maxrss)"
    command = [sys.executable, *map(str, arguments)]
    if piped_path is not None:
        script = 'set -o pipefail; cat "$0" | "$@" | cat > "$0.out"'
        command = ["bash", "-c", script, str(piped_path), *command]
    start = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-c", launcher, *command], stderr=subprocess.DEVNULL
    )
    seconds, (cpu_seconds, peak) = time.perf_counter() - start, map(float, output.split()[-2:])
    return {"seconds": seconds, "CPU seconds": cpu_seconds, "peak MB": peak / 1e3}


def recompress_file(path: Path) -> None:
    with (
        zstd.open(path) as source,
        tempfile.TemporaryFile() as file,
        zstd.open(file, "w") as target,
    ):
        shutil.copyfileobj(source, target)


DATATROVE_SCRIPT = """
import sys
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

def add_predictions(documents, rank, world_size, paths=tuple(sys.argv[3:5])):
    import fasttext
    models = [fasttext.load_model(path) for path in paths]
    for document in documents:
        for name, model in zip("lq", models):
            document.metadata[name] = model.f.predict(document.text + "\\n", 1, 0.0, "strict")[0]
        yield document

steps = [JsonlReader(sys.argv[1]), add_predictions, JsonlWriter(sys.argv[2], compression="zstd")]
LocalPipelineExecutor(steps, 8, int(sys.argv[5]), sys.argv[2] + "-logs", start_method="fork").run()
"""


def read_mixed_texts(data: Path) -> list[str]:
    datasets = ("subjects", "yelp", "imdb", "zh_hotels", "20news")
    texts = [text for name in datasets for text in read_dataset(data / name / "train.txt").texts]
    random.Random(0).shuffle(texts)
    return texts


def create_shard_rows(texts: list[str], megabytes: int) -> list[dict[str, Any]]:
    """Return the rows of one of the SHARD_COUNT shards that together have this size."""
    mean_row_bytes = sum(len(text.encode()) + 30 for text in texts) / len(texts)
    row_count = int(megabytes * 1e6 / mean_row_bytes / SHARD_COUNT)
    return [{"id": str(index), "text": texts[index % len(texts)]} for index in range(row_count)]


def train_filter(data: Path, path: Path) -> ftrs.Model:
    model = ftrs.train_supervised(data / "imdb/train.txt", lr=0.5, word_ngrams=2, dim=16, verbose=0)
    model.save_model(path)
    return model


def profile_annotate(source: Path, *flags: str) -> Metrics:
    with tempfile.TemporaryDirectory() as output:
        return profile_python("-m", "ftrs", "annotate", source, "--output", output, *flags)


def write_shards(directory: Path, suffix: str, rows: list[dict[str, Any]]) -> None:
    """Create `directory` with SHARD_COUNT hard links to one table of `rows`."""
    directory.mkdir()
    first_path = write_rows(directory / f"0.{suffix}", rows)
    for index in range(1, SHARD_COUNT):
        os.link(first_path, directory / f"{index}.{suffix}")


def measure_annotating(data: Path, megabytes: int) -> Rows:
    """lid.176 and a binary classifier on eight shards. Only the filtered run drops rows."""
    texts = read_mixed_texts(data)
    with tempfile.TemporaryDirectory() as root:
        lid_path, classifier_path = data / "models/lid.176.ftz", Path(root, "filter.bin")
        classifier = train_filter(data, classifier_path)
        score = f"q={classifier_path}:{classifier.labels[0]}"
        flags = ("--model", f"l={lid_path}", "--score", score, "--text-column", "text")
        for suffix in ANNOTATED_FORMATS:
            directory = Path(root, f"{megabytes}-{suffix}")
            write_shards(directory, suffix, rows := create_shard_rows(texts, megabytes))
            yield directory.name, profile_annotate(directory, *flags)
            if suffix == "parquet":
                yield "  filtered", profile_annotate(directory, *flags, "--keep", "q>=0.5")
        with ThreadPoolExecutor(CORE_COUNT) as pool:
            _, recompression_seconds = time_call(
                lambda: [*pool.map(recompress_file, directory.iterdir())]
            )
        lid_model = ftrs.load_model(lid_path)
        column = pa.array([row["text"] for row in rows] * SHARD_COUNT, pa.large_string())
        _, prediction_seconds = time_call(
            lambda: (lid_model.top_k(column), classifier.top_k(column))
        )
        yield (
            "  lower bound",
            {"recompression": recompression_seconds, "prediction": prediction_seconds},
        )
        arguments = (directory, f"{directory}-peer", lid_path, classifier_path, CORE_COUNT)
        yield "  datatrove", profile_python("-c", DATATROVE_SCRIPT, *arguments)


def measure_pipeline(data: Path, megabytes: int) -> Rows:
    """Each feature of annotate on zstd JSON Lines, and its time relative to the plain run's."""
    # Web pages have a line for about every 200 characters.
    texts = ["\n".join(re.findall(r".{1,150}[^.!?。]*.?", x)) for x in read_mixed_texts(data)]
    rows = create_shard_rows(texts, megabytes)
    with tempfile.TemporaryDirectory() as directory:
        flat, nested, keyed = (Path(directory, name) for name in ("flat", "nested", "keyed"))
        write_shards(flat, "jsonl.zst", rows)
        nested_rows = [{"meta": {"id": x["id"]}, "page": {"text": x["text"]}} for x in rows]
        write_shards(nested, "jsonl.zst", nested_rows)
        write_shards(keyed, "jsonl.zst", [x | {"id": int(x["id"]) % 2000} for x in rows])
        label = train_filter(data, filter_path := Path(directory, "filter.bin")).labels[0]

        def create_flags(prefix: str = "") -> tuple[str, ...]:
            model = f"{prefix}l={data / 'models/lid.176.ftz'}"
            return "--model", model, "--score", f"{prefix}q={filter_path}:{label}"

        def compare(metrics: Metrics, baseline: Metrics) -> Metrics:
            names = {"time ratio": "seconds", "CPU ratio": "CPU seconds"}
            return metrics | {ratio: metrics[x] / baseline[x] for ratio, x in names.items()}

        flags = create_flags()
        yield "plain", (plain := profile_annotate(flat, *flags))
        for name, source, arguments in (
            ("partitions", flat, (*flags, "--partition-by", "l")),
            ("2,000 of them", keyed, (*flags, "--partition-by", "id")),
            ("nested", nested, (*create_flags("meta."), "--text-column", "page.text")),
            ("line mode", flat, (*flags, "--segment", "line")),
            ("top tenth", flat, (*flags, "--keep-top", "q=0.1")),
        ):
            yield name, compare(profile_annotate(source, *arguments), plain)
        # An output stream is not compressed, so its baseline is not either.
        single = write_rows(Path(directory, "single.jsonl"), rows * SHARD_COUNT)
        yield "uncompressed", (plain := profile_annotate(single, *flags))
        words = ("-m", "ftrs", "annotate", "-", "--output", "-", *flags)
        yield "  through pipes", compare(profile_python(*words, piped_path=single), plain)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--megabytes", type=int, default=200)
    args, sys.argv[1:] = parser.parse_known_args()
    sized_studies = (
        update_wrapper(partial(study, megabytes=args.megabytes), study)
        for study in (measure_annotating, measure_pipeline)
    )
    run_studies(__doc__, measure_training, *sized_studies)
