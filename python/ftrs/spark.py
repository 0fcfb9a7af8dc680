"""Prediction over a PySpark DataFrame, and training from one."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession, functions

from ._engines import ModelSource, PredictOptions, prepare_for_workers
from ._input.stream import BatchSource
from ._model import Model, load_model
from ._options import Threshold

__all__ = ["predict_udf", "training_input"]


@lru_cache(maxsize=4)
def _load_executor_model(name: str, prefix: str) -> Model:
    # Only executors have this class: pyspark-client, which a driver may run, lacks it.
    from pyspark import SparkFiles

    # Spark fetches a file once for each node, and mapping it shares it between the workers.
    return load_model(SparkFiles.get(name), mmap=True, label=prefix)


def predict_udf(model: ModelSource, k: int = 1, threshold: Threshold = 0.0) -> Any:
    """Return a UDF from a column of texts to a struct of `label` and `probability`.

    With `k=1` each field is one value, or null if no label reaches `threshold`; otherwise an
    array. A null text gives null fields.
    """
    prepared = prepare_for_workers(model)
    predict_options = PredictOptions(prepared, k, threshold)
    # Executors that start later fetch the file too, so it stays until the driver ends.
    directory = tempfile.mkdtemp(prefix="ftrs-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    name, prefix = os.path.basename(directory) + ".bin", prepared.options["label"]
    prepared._write("serialized", os.path.join(directory, name))
    session = SparkSession.active()
    if isinstance(session, SparkSession):
        session.sparkContext.addFile(os.path.join(directory, name))
    else:
        # A session of Spark Connect is of another class, and has no context.
        session.addArtifacts(os.path.join(directory, name), file=True)

    def ftrs_predict(texts: pa.Array) -> pa.Array:
        task = TaskContext.get()
        columns = predict_options.predict_columns(
            _load_executor_model(name, prefix), texts, task.cpus() if task else 1
        )
        return pa.StructArray.from_arrays(columns, ["label", "probability"])

    label, probability = ("string", "float") if k == 1 else ("array<string>", "array<float>")
    schema = f"label {label}, probability {probability}"
    return functions.arrow_udf(ftrs_predict, schema)


def training_input(
    frame: DataFrame, column: str = "text", labels: str | None = None
) -> BatchSource:
    """Return the DataFrame as an `input` for training or testing, streamed to the driver.

    `labels` names a column of labels. Without it, the texts are lines in fastText's format.
    """

    # Rows would cross to Python one by one, so whole Arrow batches travel as single values.
    def serialize_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                writer.write_batch(batch)
            yield pa.record_batch([[sink.getvalue().to_pybytes()]], ["batch"])

    selected = frame.select([column] if labels is None else [column, labels])

    def iter_batches() -> Iterator[tuple[Any, Any]]:
        for row in selected.mapInArrow(serialize_batches, "batch binary").toLocalIterator(
            prefetchPartitions=True
        ):
            table = pa.ipc.open_stream(row[0]).read_all()
            yield table[0], table[1] if labels else None

    return BatchSource("the DataFrame", iter_batches, is_labeled=labels is not None)
