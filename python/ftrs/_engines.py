"""Predictions as Arrow columns, for the Ray and Spark modules."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ._core import validate_query
from ._model import Model, load_model
from ._options import Threshold
from .errors import OptionError

ModelSource = Model | str | os.PathLike[str]


def prepare_for_workers(source: ModelSource) -> Model:
    """Return the smallest form of the model that gives exactly the same predictions."""
    model = source if isinstance(source, Model) else load_model(source, mmap=True)
    # Otherwise each worker would compute and keep its own folded copy.
    return model.fold() if model._native.should_fold() and not model.is_quantized() else model


class PredictOptions:
    """`k` and `threshold`, validated on the driver so that no worker fails on them."""

    def __init__(self, model: Model, k: int, threshold: Threshold) -> None:
        # A trial prediction would build the scorer, which only the workers need.
        if model.options["model"] != "supervised" or not model._native.label_count:
            raise OptionError("Model needs to be supervised for prediction!")
        model._resolve_threshold(threshold)
        validate_query(k, 0.0 if isinstance(threshold, Mapping) else threshold)
        self._k = k
        self._threshold = dict(threshold) if isinstance(threshold, Mapping) else float(threshold)

    def predict_columns(self, model: Model, texts: Any, thread_count: int) -> list[pa.Array]:
        """Return the labels and the probabilities for an Arrow column of texts."""
        ids, probabilities = model.top_k(texts, self._k, self._threshold, thread=thread_count)
        labels, has_label = pa.array(model.labels, pa.string()), ids >= 0
        if self._k == 1:
            is_null = ~has_label[:, 0]
            return [
                labels.take(pa.array(ids[:, 0], mask=is_null)),
                pa.array(probabilities[:, 0], mask=is_null),
            ]
        offsets = pa.array(np.append(0, has_label.sum(axis=1).cumsum()), pa.int32())
        null_mask = pa.array(texts.is_null().to_numpy(zero_copy_only=False), pa.bool_())
        flat_columns = (labels.take(ids[has_label]), pa.array(probabilities[has_label]))
        return [pa.ListArray.from_arrays(offsets, x, mask=null_mask) for x in flat_columns]
