"""Reads the training corpus, and validates its labels and weights."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .. import _core
from .._messages import warn
from .._options import Options, validate_option
from ..errors import DataError, OptionError
from .label_validation import validate_distinct_labels, validate_inline_labels, validate_label_stats
from .labels import decode_label, encode_label
from .line_map import LineMap
from .regression import encode_regression_labels, infer_regression
from .stream import Stream, collect_streams

TRAINING_ERROR_TEMPLATE = "{} cannot be opened for training!"


class LoadedCorpus(NamedTuple):
    corpus: _core.Corpus
    # Whether its labels are numbers to predict.
    regression: bool
    line_maps: list[LineMap]


def get_memory_budget(memory: int | None) -> int:
    """Return the bytes of text to keep in memory, given the option `memory`."""
    if memory is None:
        return _core.get_available_memory() // 3
    return int(validate_option("memory", memory))


def read_corpus(
    streams: Iterator[Stream],
    given: Options,
    start: object = None,
    *,
    sample_weight: Any = None,
    memory: int | None = None,
    splitter: _core.ValidationSplitter | None = None,
) -> LoadedCorpus:
    """Tokenize `streams`, to train with the options `given` from the weights `start`."""
    options, opened = _core.fill_default_options(given), list[Any]()
    prefix, is_supervised = options["label"], options["model"] == "supervised"
    budget = get_memory_budget(memory)
    streams = collect_streams(streams, opened, lambda stream: (stream.line_map, stream.tokens))
    # The tokenized text and the encoded examples are briefly in memory together.
    corpus = _core.Corpus(
        streams, options, _convert_sample_weights(sample_weight), budget // 2, splitter
    )
    line_maps = [line_map for line_map, _ in opened]
    encoders = [tokens for _, tokens in opened if tokens is not None]
    names, size = [line_map.name for line_map in line_maps], corpus.get_size()

    def locate_label(token: bytes) -> str:
        occurrence = corpus.find_first_occurrence(token)
        line_map = line_maps[occurrence["source"]]
        return f"line {line_map.get_line(occurrence['line'])} of {line_map.name}"

    if encoders and size["unlabeled_count"] == size["example_count"] > 0:
        raise DataError("every row of labels is empty")
    if is_supervised and not encoders:
        for name, stats in zip(names, corpus.get_label_stats(), strict=True):
            validate_label_stats(name, stats, prefix)
        validate_inline_labels(corpus, prefix, locate_label)
    validate_distinct_labels(corpus, prefix, locate_label)
    if size["example_count"] == 0:
        raise DataError(f"Empty vocabulary: there is no text in {', '.join(names[:3])}")
    _warn_of_empty_sources(corpus, names)
    initial_model = start if isinstance(start, _core.Model) else None
    if is_supervised and initial_model is None:
        _warn_of_single_label(corpus, prefix)
    if (regression := given.get("regression")) is None:
        regression = infer_regression(corpus, prefix, encoders)
    if regression:
        initial_bins = initial_model and initial_model.label_values()
        encode_regression_labels(corpus, prefix, initial_bins or [], locate_label)
    return LoadedCorpus(corpus, regression, line_maps)


def _warn_of_empty_sources(corpus: _core.Corpus, names: list[str]) -> None:
    """An empty shard is often a failed download."""
    empty = [
        name
        for name, stats in zip(names, corpus.get_label_stats(), strict=True)
        if not stats["accepted"]["count"] + stats["unlabeled"]["count"] + stats["zero_weight_count"]
    ]
    if empty:
        warn(f"{len(empty):,} of {len(names):,} files have no text; the first is {empty[0]}")


def _warn_of_single_label(corpus: _core.Corpus, prefix: str) -> None:
    size, tokens = corpus.get_size(), list(corpus.get_label_counts())
    # Examples without the label, or with a probability below 1, would give something to learn.
    if len(tokens) == 1 and not size["label_mass_deviation"] and not size["unlabeled_count"]:
        label = decode_label(tokens[0].decode(errors="replace"), prefix)
        warn(f"every example has the label {label!r}, so the model predicts it for any text")


def _convert_sample_weights(sample_weight: Any) -> Any:
    """Return the weights as float32, scaled so that the positive ones have a mean of 1."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, str):
        raise DataError(
            f"sample_weight must be a number for each example, not the name {sample_weight!r}"
        )
    import numpy as np

    values = sample_weight if hasattr(sample_weight, "__len__") else list(sample_weight)
    weights = np.asarray(values, dtype=np.float64)
    if weights.ndim != 1:
        raise DataError(
            f"sample_weight must be one number per example, not of shape {weights.shape}"
        )
    if (invalid := np.flatnonzero(~np.isfinite(weights) | (weights < 0))).size:
        raise DataError(f"the sample weight in row {invalid[0]} is {weights[invalid[0]]}")
    if not weights.any():
        raise DataError("every sample weight is zero")
    return (weights / weights[weights > 0].mean()).astype(np.float32)


def compute_label_weights(
    corpus: _core.Corpus, class_weight: Any, prefix: str
) -> dict[bytes, float] | None:
    """Return each label's weight, scaled so that the mean weight of an example stays 1."""
    if class_weight is None:
        return None
    counts = corpus.get_label_counts()
    if isinstance(class_weight, Mapping):
        weights = dict.fromkeys(counts, 1.0)
        for label, weight in class_weight.items():
            token = encode_label(label, prefix).encode()
            if token not in counts:
                raise OptionError(f"class_weight has {label!r}, which is not a label of the text")
            if not 0 <= weight < float("inf"):
                raise OptionError(f"the class weight of {label!r} is {weight}")
            weights[token] = float(weight)
    elif class_weight == "balanced":
        weights = {token: 1 / count for token, count in counts.items()}
    else:
        raise OptionError(f"class_weight must be a mapping or 'balanced', not {class_weight!r}")
    mean = sum(weights[token] * count for token, count in counts.items()) / sum(counts.values())
    if mean == 0:
        raise OptionError("every class weight is zero")
    return {token: weight / mean for token, weight in weights.items()}
