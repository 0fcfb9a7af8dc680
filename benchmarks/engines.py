"""Throughput and memory on Ray or Spark, compared with a fastText UDF.

python benchmarks/engines.py DATA ray|spark [--gigabytes 1]

It needs the engine and `fasttext` in this environment. Each run reads Parquet, predicts with the
1 GB language model and with lid.176, and counts the documents classified as English.
"""

import importlib
import os
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import ftrs
import pyarrow as pa
import pyarrow.parquet as pq
from clusters import local_ray, local_spark
from corpora import read_texts
from harness import create_parser, get_proportional_set_size, run_in_child_process
from run import get_model_path

ENGLISH_LABELS = ["__label__en", "__label__eng_Latn"]


def create_fasttext_udf(path: str) -> Callable[[Any], pa.Array]:
    """Return a UDF that loads the model once per worker and predicts in batches."""

    def predict_labels(texts: pa.Array) -> pa.Array:
        module = importlib.import_module("fasttext")
        if path not in vars(module):
            vars(module)[path] = module.load_model(path)
        predictions, _ = vars(module)[path].predict(
            [x.replace("\n", " ") for x in texts.to_pylist()]
        )
        return pa.array([labels[0] for labels in predictions], pa.string())

    return predict_labels


def count_english_on_ray(library: str, path: str, source: str, _: Any) -> int:
    import ray
    from ray.data.expressions import col

    documents, fasttext_udf = ray.data.read_parquet(source), create_fasttext_udf(path)
    if library == "ftrs":
        scored = ftrs.ray.predict(documents, path)
    else:
        scored = documents.map_batches(
            lambda table: table.append_column("label", fasttext_udf(table["text"])),
            batch_format="pyarrow",
            batch_size=None,
        )
    return int(scored.filter(expr=col("label").is_in(ENGLISH_LABELS)).count())


def count_english_on_spark(library: str, path: str, source: str, spark: Any) -> int:
    from pyspark.sql.functions import arrow_udf

    if library == "ftrs":
        label = ftrs.spark.predict_udf(path)("text").label
    else:
        label = arrow_udf(create_fasttext_udf(path), "string")("text")
    return int(spark.read.parquet(source).where(label.isin(ENGLISH_LABELS)).count())


def get_worker_memory() -> float:
    """Return the total proportional set size of the engine's Python workers, in megabytes."""
    total = 0.0
    for process_id in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            command = Path(f"/proc/{process_id}/cmdline").read_bytes()
            if command.startswith(b"ray::") or b"pyspark.daemon" in command:
                total += get_proportional_set_size(process_id)
    return total


def measure_engine(
    engine: str, library: str, path: str, warmup_path: str, source: str, document_count: int
) -> None:
    with (
        local_ray(1, 2, object_store_bytes=4 << 30)
        if engine == "ray"
        else local_spark(1, 2) as session
    ):
        job = count_english_on_ray if engine == "ray" else count_english_on_spark
        # A warm-up job with a small model starts the engine's workers.
        job(library, warmup_path, f"{source}/0.parquet", session)
        memory_samples, finished = [0.0], threading.Event()

        def sample_memory() -> None:
            while not finished.wait(1):
                memory_samples.append(get_worker_memory())

        threading.Thread(target=sample_memory, daemon=True).start()
        start = time.perf_counter()
        english_count = job(library, path, source, session)
        seconds = time.perf_counter() - start
        finished.set()
        speed = f"{seconds:.1f} s, {document_count / seconds:,.0f} documents/s"
        memory = f"workers {max(memory_samples):.0f} MB"
        print(
            f"{Path(path).name} {library}: {speed}, {memory}, {english_count} English", flush=True
        )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("engine", choices=["ray", "spark"])
    parser.add_argument("--gigabytes", type=float, default=1.0)
    parser.add_argument(
        "--models", nargs="+", default=["lid", "langid"], help="lid, or a classifier of run.py"
    )
    args = parser.parse_args()

    table = pa.table({"text": read_texts(args.data / "langid/train.txt", lines_per_text=10)})
    file_count = int(args.gigabytes * 1e9 / table.nbytes) + 1
    with tempfile.TemporaryDirectory() as source:
        for index in range(file_count):
            pq.write_table(table, f"{source}/{index}.parquet")
        document_count = file_count * len(table)
        print(f"{document_count:,} documents, {file_count * table.nbytes / 1e9:.2f} GB")
        warmup_path = get_model_path(args.data, "lid")
        for name in args.models:
            path = get_model_path(args.data, name)
            for library in ("ftrs", "fasttext"):
                arguments = (args.engine, library, path, warmup_path, source, document_count)
                run_in_child_process(measure_engine, *arguments)


if __name__ == "__main__":
    main()
