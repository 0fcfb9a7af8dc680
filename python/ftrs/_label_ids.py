"""Finds a model's label ids by token or by plain name."""

from typing import Any

from . import _core
from ._input.labels import decode_label, encode_label
from ._messages import format_items
from ._options import format_suggestion
from .errors import OptionError


def find_label_id(model: _core.Model, label: Any) -> int:
    """Return the id of `label`, or -1."""
    label_id = (
        model.find_token_id(label) - model.word_count if isinstance(label, (str, bytes)) else -1
    )
    prefix = model.options()["label"] if label_id < 0 else ""
    if label_id < 0 and not isinstance(label, bytes) and label not in ("", prefix):
        label_id = model.find_token_id(encode_label(label, prefix)) - model.word_count
    return max(label_id, -1)


def get_label_names(model: _core.Model) -> list[str]:
    """Return the labels without their prefix and escapes, in the order of their ids."""
    return list(decode_label(model.list_tokens(True, "replace"), model.options()["label"]))


def require_label_id(model: _core.Model, label: Any) -> int:
    """Return the id of `label`, or raise `OptionError`."""
    if (label_id := find_label_id(model, label)) < 0:
        names = get_label_names(model)
        hint = format_suggestion(decode_label(str(label), model.options()["label"]), names)
        hint = hint or f"; it has {format_items(map(repr, names))}"
        raise OptionError(f"{label!r} is not one of the model's labels{hint}")
    return label_id


def parse_label_list(model: _core.Model, text: str) -> list[str]:
    """Split `text` at commas, unless it is one of the model's labels."""
    return [text] if find_label_id(model, text) >= 0 else [x.strip() for x in text.split(",")]
