"""The public names of `fasttext.FastText`."""

from collections.abc import Mapping, Sequence
from typing import Any

from ._core import tokenize
from ._messages import write_stderr as eprint
from ._meter import Meter as _Meter
from ._model import Model as _FastText
from ._model import load_model
from ._options import (
    AUTOTUNE_DEFAULTS,
    BOW,
    EOS,
    EOW,
    OPTION_ALIASES,
    UNSUPERVISED_DEFAULTS,
    UNSUPERVISED_NAMES,
    loss_name,
    model_name,
    to_camel_case,
)
from ._training import train_supervised, train_unsupervised
from .errors import UnknownOptionError

__all__ = [
    "BOW",
    "EOS",
    "EOW",
    "_FastText",
    "_Meter",
    "eprint",
    "load_model",
    "loss_name",
    "model_name",
    "read_args",
    "tokenize",
    "train_supervised",
    "train_unsupervised",
    "unsupervised_default",
]

unsupervised_default = {
    to_camel_case(name): UNSUPERVISED_DEFAULTS[name] for name in UNSUPERVISED_NAMES
}
unsupervised_default |= {to_camel_case(name): value for name, value in AUTOTUNE_DEFAULTS.items()}


def read_args(
    arg_list: Sequence[Any],
    arg_dict: Mapping[str, Any],
    arg_names: Sequence[str],
    default_values: Mapping[str, Any],
) -> tuple[dict[str, Any], set[str]]:
    """Return all the options under fastText's names, and the names of those that were given."""
    given = dict(zip(arg_names, arg_list, strict=False))
    for alias, value in arg_dict.items():
        name = to_camel_case(OPTION_ALIASES.get(alias, alias))
        if name not in arg_names:
            raise UnknownOptionError(f"unexpected keyword argument '{alias}'")
        if name in given:
            raise UnknownOptionError(f"multiple values for argument '{alias}'")
        given[name] = value
    return {**default_values, **given}, set(given)
