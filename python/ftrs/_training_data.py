"""Reads the input of training, cross-validation and retraining."""

from collections.abc import Mapping
from typing import Any

from . import _core
from ._input.corpus import TRAINING_ERROR_TEMPLATE, LoadedCorpus, read_corpus
from ._input.sources import open_streams
from ._label_ids import get_label_names
from ._options import SUPERVISED_DEFAULTS, Options


def read_training_data(
    source: Any,
    labels: Any,
    table: Mapping[str, Any],
    encoding: str | None,
    given: Options,
    start: object,
    **corpus_options: Any,
) -> LoadedCorpus:
    """Open `source` and tokenize it. `corpus_options` are passed to `read_corpus`."""
    streams = open_streams(
        source,
        labels,
        table,
        encoding=encoding,
        prefix=(SUPERVISED_DEFAULTS | given)["label"],
        known_labels=get_label_names(start) if table and isinstance(start, _core.Model) else (),
        error_template=TRAINING_ERROR_TEMPLATE,
    )
    return read_corpus(streams, given, start, **corpus_options)
