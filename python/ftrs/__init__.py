"""Text classification, language identification and word vectors, compatible with fastText."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._compat.alias import alias_as_fasttext
from ._core import __version__, simd_level, tokenize
from ._cross_validation import cross_validate
from ._input.labels import decode_label, encode_label
from ._model import Model, load_model
from ._options import BOW, EOS, EOW
from ._training import train_supervised, train_unsupervised
from .errors import (
    AutotuneError,
    DataError,
    DataWarning,
    DivergenceError,
    Error,
    FileError,
    MissingFileError,
    ModelFileError,
    OptionError,
    UnknownOptionError,
)

if TYPE_CHECKING:
    from ._annotate import annotate

__all__ = [
    "BOW",
    "EOS",
    "EOW",
    "AutotuneError",
    "DataError",
    "DataWarning",
    "DivergenceError",
    "Error",
    "FileError",
    "MissingFileError",
    "Model",
    "ModelFileError",
    "OptionError",
    "UnknownOptionError",
    "__version__",
    "alias_as_fasttext",
    "annotate",
    "cross_validate",
    "decode_label",
    "encode_label",
    "load_model",
    "simd_level",
    "tokenize",
    "train_supervised",
    "train_unsupervised",
]


def __getattr__(name: str) -> Any:
    """Import a submodule on first access, since some have heavy dependencies."""
    if name == "annotate":
        return import_module(f"{__name__}._annotate").annotate
    if name in ("FastText", "ray", "sklearn", "spark", "util"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
