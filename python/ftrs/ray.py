"""Prediction over a Ray Dataset, and training from one."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import ray

from . import _core
from ._engines import ModelSource, PredictOptions, prepare_for_workers
from ._input.stream import BatchSource
from ._model import Model
from ._options import Threshold
from .errors import OptionError

__all__ = ["predict", "training_input"]


def broadcast_model(model: ModelSource) -> Any:
    """Put a model in the object store, and return what a worker needs to open it."""
    prepared = prepare_for_workers(model)
    return ray.put(np.frombuffer(prepared._serialize(), np.uint8)), prepared.options["label"]


# A worker caches the models that it used last.
@lru_cache(maxsize=8)
def open_broadcast_model(reference: Any) -> Model:
    """Return a model that reads its weights from the node's object store, without a copy."""
    native = _core.Model.from_array(ray.get(reference[0]), False, reference[1])
    return Model._from_native(native, {"label": reference[1]})


def predict(
    dataset: ray.data.Dataset,
    model: ModelSource,
    column: str = "text",
    k: int = 1,
    threshold: Threshold = 0.0,
    *,
    label_column: str = "label",
    probability_column: str = "probability",
    **map_options: Any,
) -> ray.data.Dataset:
    """Add columns with the labels of the texts in `column`, and their probabilities.

    With `k=1` they hold one value, or null if no label reaches `threshold`; otherwise lists.
    A null text gives nulls. `map_options`, such as `num_cpus`, go to `map_batches`.
    """
    prepared = prepare_for_workers(model)
    predict_options, reference = PredictOptions(prepared, k, threshold), broadcast_model(prepared)

    def add_predictions(table: pa.Table) -> pa.Table:
        if column not in table.column_names:
            raise OptionError(f"there is no column {column!r} among {table.column_names}")
        if duplicates := {label_column, probability_column} & set(table.column_names):
            raise OptionError(
                f"{duplicates} would be replaced; set label_column or probability_column"
            )
        cpus = ray.get_runtime_context().get_assigned_resources().get("CPU", 1)
        labels, probabilities = predict_options.predict_columns(
            open_broadcast_model(reference), table[column], max(int(cpus), 1)
        )
        return table.append_column(label_column, labels).append_column(
            probability_column, probabilities
        )

    options = {"batch_size": None, "zero_copy_batch": True} | map_options
    return dataset.map_batches(add_predictions, batch_format="pyarrow", **options)


def training_input(
    dataset: ray.data.Dataset, column: str = "text", labels: str | None = None
) -> BatchSource:
    """Return the dataset as an `input` for training or testing, streamed to this machine.

    `labels` names a column of labels. Without it, the texts are lines in fastText's format.
    """
    selected = dataset.select_columns([column] if labels is None else [column, labels])

    def iter_batches() -> Iterator[tuple[Any, Any]]:
        for table in filter(len, selected.iter_batches(batch_size=None, batch_format="pyarrow")):
            yield table[column], table[labels] if labels else None

    return BatchSource("the dataset", iter_batches, is_labeled=labels is not None)
