"""Converts and validates training options. The core has their defaults and limits."""

import operator
import os
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

from . import _core
from .errors import OptionError, UnknownOptionError

Options = dict[str, Any]
# One minimum probability for all labels, or a mapping from label to its own.
Threshold = float | Mapping[Any, float]

# The end-of-sentence token, and the markers for the beginning and end of a word.
EOS, BOW, EOW = "</s>", "<", ">"


class _IntConvertibleEnum(Enum):
    def __int__(self) -> int:
        return int(self.value)


class loss_name(_IntConvertibleEnum):
    """The losses, numbered as in a model file."""

    hs = 1
    ns = 2
    softmax = 3
    ova = 4


class model_name(_IntConvertibleEnum):
    """The training objectives, numbered as in a model file."""

    cbow = 1
    skipgram = 2
    supervised = 3


# In the order of fastText's positional arguments.
UNSUPERVISED_DEFAULTS: Options = _core.get_default_options("skipgram")
SUPERVISED_DEFAULTS: Options = _core.get_default_options("supervised")
AUTOTUNE_DEFAULTS: Options = {
    "autotune_validation_file": "",
    "autotune_metric": "f1",
    "autotune_predictions": 1,
    "autotune_duration": 300,
    "autotune_model_size": "",
}
# Keyword-only options that apply only to classifiers.
CLASSIFIER_ONLY = ("recipe", "normalize", "portable", "label_noise", "regression")
UNSUPERVISED_NAMES = tuple(name for name in UNSUPERVISED_DEFAULTS if name not in CLASSIFIER_ONLY)
SUPERVISED_NAMES = (*UNSUPERVISED_NAMES[1:], *AUTOTUNE_DEFAULTS, "model", *CLASSIFIER_ONLY)
# The options in the header of a model file, in file order.
HEADER_OPTIONS = (
    *("dim", "ws", "epoch", "min_count", "neg", "word_ngrams", "loss", "model", "bucket"),
    *("minn", "maxn", "lr_update_rate", "t"),
)


def _get_names_by_type(value_type: type) -> set[str]:
    return {name for name, default in SUPERVISED_DEFAULTS.items() if type(default) is value_type}


BOOLEAN_OPTIONS = _get_names_by_type(bool)
FLOAT_OPTIONS = _get_names_by_type(float) | {"autotune_duration"}
INTEGER_OPTIONS = _get_names_by_type(int) | {
    "autotune_predictions",
    "cutoff",
    "dsub",
    "patience",
    "memory",
}
_CHOICES = {
    "loss": tuple(loss_name.__members__),
    "model": tuple(model_name.__members__),
    "recipe": ("auto", "fasttext"),
}


def to_camel_case(name: str) -> str:
    """Convert a snake_case option name to fastText's camelCase."""
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


OPTION_ALIASES = {
    alias: name for name in SUPERVISED_NAMES for alias in (name, to_camel_case(name))
} | {"label_prefix": "label"}


def validate_option(name: str, value: Any) -> Any:
    """Return `value` as the built-in type of the option `name`, or raise if it is invalid."""
    if name in ("lr", "label") and hasattr(value, "__len__") and not isinstance(value, str):
        raise UnknownOptionError(f"{name} cannot be a collection; did you mean labels=?")
    if name in INTEGER_OPTIONS:
        if not hasattr(value, "__index__"):
            raise UnknownOptionError(f"{name} must be an integer, not {value!r}")
        number = operator.index(value) % 2**64 if name == "seed" else operator.index(value)
        _core.check_number(name, max(min(number, 1e300), -1e300))
        return number
    if name in FLOAT_OPTIONS:
        if not hasattr(value, "__float__"):
            raise UnknownOptionError(f"{name} must be a number, not {value!r}")
        _core.check_number(name, value)
        return float(value)
    if name in BOOLEAN_OPTIONS:
        if value not in (True, False):
            raise UnknownOptionError(f"{name} must be True or False, not {value!r}")
        return bool(value)
    if name in _CHOICES:
        choice = "ova" if value == "one-vs-all" else getattr(value, "name", value)
        if choice not in _CHOICES[name]:
            raise OptionError(f"Unrecognized {name} name {value!r}; use one of {_CHOICES[name]}")
        return choice
    if name == "label" and not (isinstance(value, str) and value.split() == [value]):
        raise OptionError(f"label must be a prefix without white space, not {value!r}")
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def format_suggestion(word: str, candidates: Iterable[str]) -> str:
    """Return a "did you mean" hint with the candidate closest to `word`, or an empty string."""
    from difflib import get_close_matches

    matches = get_close_matches(word, candidates, n=1)
    return f"; did you mean {matches[0]!r}?" if matches else ""


def parse_options(
    names: tuple[str, ...], args: tuple[Any, ...], keywords: Mapping[str, Any]
) -> Options:
    """Return the options that the caller set, validated and under their snake_case names."""
    positional = [name for name in names if name not in CLASSIFIER_ONLY]
    given = dict(zip(positional, args, strict=False))
    for alias, value in keywords.items():
        name = OPTION_ALIASES.get(alias)
        if name not in names:
            hint = format_suggestion(
                alias, [other for other in OPTION_ALIASES if OPTION_ALIASES[other] in names]
            )
            raise UnknownOptionError(f"unexpected keyword argument '{alias}'{hint}")
        if name in given:
            raise UnknownOptionError(f"multiple values for argument '{alias}'")
        given[name] = value
    return {
        name: validate_option(name, value) for name, value in given.items() if value is not None
    }
