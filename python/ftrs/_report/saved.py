"""The compact form of a summary that is saved in a model file.

It is a JSON object. Tables of integers are stored by column, as base64 of zlib. A label is stored
as its index among the model's labels, followed by `extra_labels`.
"""

import base64
import math
import zlib
from collections import Counter
from typing import Any

import numpy as np

from .._options import Options
from .histogram import Array, Histogram
from .regression import Numbers
from .summary import RANKS, Counts, Summary

_MAX_CONFUSIONS = 10_000
# A damaged file must not exhaust the memory.
_MAX_TABLE_BYTES = 1 << 30
_INTEGER = np.dtype("<i8")


def _encode_table(*columns: Any) -> str:
    table = np.array(columns, _INTEGER)
    # Grouping the bytes by significance puts the zeros of small integers together.
    planes = table.reshape(-1, 1).view(np.uint8).T
    return base64.b64encode(zlib.compress(planes.tobytes())).decode()


def _decode_table(text: str, column_count: int) -> Array:
    decompressor = zlib.decompressobj()
    try:
        data = decompressor.decompress(base64.b64decode(text), _MAX_TABLE_BYTES)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    planes = np.frombuffer(data, np.uint8).reshape(_INTEGER.itemsize, -1)
    table = planes.T.copy().view(_INTEGER).reshape(column_count, -1)
    if not decompressor.eof or (table < 0).any():
        raise ValueError("a table is truncated, or has a negative count")
    return table


def _encode_histogram(histogram: Histogram) -> list[str]:
    label_ids, thresholds, predicted, correct = histogram
    edges, bins = np.unique(-thresholds, return_inverse=True)
    # The steps between the non-empty cells of a matrix of labels by bins are small integers.
    steps = np.diff(label_ids * len(edges) + bins, prepend=0)
    return [_encode_table(abs(edges).view(np.int64)), _encode_table(steps, predicted, correct)]


def _decode_histogram(tables: list[str], label_count: int) -> Histogram:
    edges = _decode_table(tables[0], 1)[0].view("<f8")
    steps, predicted, correct = _decode_table(tables[1], 3)
    label_ids, bins = np.unravel_index(steps.cumsum(), (label_count, max(len(edges), 1)))
    if not ((edges <= 1).all() and (predicted > 0).all() and (correct <= predicted).all()):
        raise ValueError("a histogram has a value that is out of range")
    return Histogram(label_ids, edges[bins], predicted, correct)


def encode_summary(summary: Summary, model_labels: list[str]) -> dict[str, Any]:
    """Return the saved form. It keeps only the most frequent pairs of the confusion matrix."""
    labels, counts, histogram = summary.labels, summary.counts, summary.histogram
    if summary.is_regression:
        # Each distinct value of the examples is a label of the summary.
        labels, counts = labels[: summary.model_label_count], counts._replace(pairs=Counter())
        histogram = None
    model_ids = {label: index for index, label in enumerate(model_labels)}
    extra_labels = [label for label in labels if label not in model_ids]
    model_ids |= {label: index for index, label in enumerate(extra_labels, len(model_labels))}
    indices = {label: index for index, label in enumerate(labels)}
    # The diagonal equals the true positives. Sorting makes the bytes reproducible.
    pairs = sorted((-n, indices[a], indices[b]) for (a, b), n in counts.pairs.items() if a != b)
    pairs_table = np.array(pairs[:_MAX_CONFUSIONS], np.int64).reshape(-1, 3).T
    return {
        "example_count": summary.example_count,
        "correct_count": summary.correct_count,
        "model_label_count": summary.model_label_count,
        "is_class_weighted": summary.is_class_weighted,
        "extra_labels": extra_labels,
        "labels": _encode_table(
            [model_ids[x] for x in labels], *([each[x] for x in labels] for each in counts[:3])
        ),
        "confusions": _encode_table(*abs(pairs_table)),
        "ranks": [[counts.predicted_at[k], counts.true_positives_at[k]] for k in RANKS],
        "top_histogram": _encode_histogram(summary.top_histogram),
        "histogram": None if histogram is None else _encode_histogram(histogram),
        "numbers": summary.numbers,
        "value_bins": summary.value_bins,
    }


def _decode_float(value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError(f"{value} is not finite")
    return float(value)


def decode_summary(saved: dict[str, Any], model_labels: list[str], options: Options) -> Summary:
    """Invert `encode_summary`. Damage raises `LookupError`, `TypeError` or `ValueError`."""
    tokens = model_labels + [str(label) for label in saved["extra_labels"]]
    model_ids, *columns = _decode_table(saved["labels"], 4).tolist()
    labels = [tokens[index] for index in model_ids]
    true, predicted, true_positives = (Counter(dict(zip(labels, x, strict=True))) for x in columns)
    pairs = Counter({(label, label): n for label, n in true_positives.items() if n})
    for count, first, second in _decode_table(saved["confusions"], 3).T.tolist():
        pairs[labels[first], labels[second]] = count
    predicted_at, true_positives_at = (
        Counter(dict(zip(RANKS, map(int, x), strict=True)))
        for x in zip(*saved["ranks"], strict=True)
    )
    example_count, label_count = int(saved["example_count"]), int(saved["model_label_count"])
    if not (0 < example_count < 2**63 and 0 < label_count <= len(labels)):
        raise ValueError("example_count or model_label_count is out of range")
    histogram, numbers = saved["histogram"], saved["numbers"]
    return Summary(
        labels,
        label_count,
        options["label"],
        options["regression"],
        bool(saved["is_class_weighted"]),
        int(saved["correct_count"]),
        Counts(true, predicted, true_positives, pairs, predicted_at, true_positives_at),
        None if histogram is None else _decode_histogram(histogram, label_count),
        example_count,
        _decode_histogram(saved["top_histogram"], 1),
        None if numbers is None else Numbers._make(map(_decode_float, numbers)),
        [(_decode_float(x), _decode_float(y), int(n)) for x, y, n in saved["value_bins"]],
    )
