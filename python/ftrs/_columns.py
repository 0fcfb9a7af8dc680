"""Converts collections from any library to columns that the core can read."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice
from typing import Any, cast

from ._core import Column

# The number of texts read at a time from an iterable of unknown length.
_BATCH_SIZE = 16_384
# Each pipelined batch waits for the GIL and for every core, so there are few of them.
_PIPELINED_BATCH_COUNT, _MIN_PIPELINED_BATCH_SIZE = 8, 2048


def is_null(value: Any) -> bool:
    """Return whether `value` is None, NaN or pandas' NA."""
    return (
        value is None
        or type(value).__name__ == "NAType"
        or (isinstance(value, float) and math.isnan(value))
    )


def to_list(values: Any) -> list[Any]:
    """Convert a column of any library to a list of Python values."""
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(values, method):
            return list(getattr(values, method)())
    return list(values)


def _get_arrow_column(texts: Any) -> Any:
    """Return an object with Arrow's C interface, or None if `texts` is not stored in Arrow."""
    if hasattr(texts, "iloc"):
        # pandas would copy or reject a column that it does not store in Arrow.
        is_arrow = "Arrow" in type(texts.array).__name__
        return _get_arrow_column(texts.array.__arrow_array__()) if is_arrow else None
    if type(texts).__module__ == "datasets.arrow_dataset" and hasattr(texts, "column_name"):
        # A format or a transform may change the rows as they are read.
        if getattr(texts.source, "format", {}).get("type", "nested") is not None:
            return None
        return _get_arrow_column(texts.source.with_format("arrow")[texts.column_name])
    if str(getattr(texts, "dtype", None)) == "Null":
        # Polars exports a series of nulls with a buffer that Arrow's format does not have.
        return None
    has_interface = hasattr(texts, "__arrow_c_array__") or hasattr(texts, "__arrow_c_stream__")
    return texts if has_interface else None


def iter_columns(texts: Any, pipelined: bool = False) -> Iterator[Column]:
    """Yield `texts` as one column, or as several if it is an iterator.

    With `pipelined`, Python strings come in several columns too, so that the caller can process
    one column while the next is encoded.
    """
    if isinstance(texts, Column):
        yield texts
    elif isinstance(texts, (str, bytes)):
        yield Column([texts], 0)
    elif isinstance(texts, Mapping) or len(getattr(texts, "shape", ())) > 1:
        raise TypeError(
            "texts must be one column of strings, not a table; select the column, "
            "or in training name it with text_column="
        )
    elif (arrow_column := _get_arrow_column(texts)) is not None:
        yield Column.from_arrow(arrow_column)
    elif hasattr(texts, "__len__"):
        texts = texts.tolist() if hasattr(texts, "tolist") else texts
        if pipelined:
            batch_size = len(texts) // _PIPELINED_BATCH_COUNT + 1
            yield from _iter_batches(texts, max(batch_size, _MIN_PIPELINED_BATCH_SIZE))
        else:
            yield Column(texts, 0)
    else:
        yield from _iter_batches(texts, _BATCH_SIZE)


def _iter_batches(texts: Any, batch_size: int) -> Iterator[Column]:
    iterator = iter(texts)
    for first_row in count(0, batch_size):
        column = Column(islice(iterator, batch_size), first_row)
        yield column
        if len(column) < batch_size:
            return


def concatenate_results[Array](arrays: Sequence[Array]) -> Array:
    """Concatenate the results for several columns, without copying a single one."""
    import numpy as np

    return arrays[0] if len(arrays) == 1 else cast(Array, np.concatenate(cast(Any, arrays)))
