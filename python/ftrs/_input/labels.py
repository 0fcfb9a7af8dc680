"""Encodes labels as tokens, and decodes them."""

import math
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from .._columns import is_null, to_list
from .._core import Labels
from ..errors import DataError

INDICATOR_MATRIX_MESSAGE = (
    "the labels are a matrix of 0s and 1s; give a list of labels for each row, or one column per "
    "label with a list as label_column="
)
# A soft label below this probability has a negligible gradient, and would only cost time.
_MIN_SOFT_PROBABILITY = 1e-4
# A number with a fractional part, as a program prints it.
_FRACTION = re.compile(r"-?(0|[1-9]\d*)(\.\d*[1-9]\d*|(\.\d+)?[eE]-\d+)")


def _escape(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode())


def encode_label(label: str | float, prefix: str = "__label__") -> str:
    """Return a label's token: the prefix, then the label with white space escaped.

    `"New York"` becomes `"__label__New%20York"`. A token is returned unchanged.
    """
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    is_number = hasattr(label, "__index__") or (isinstance(label, float) and math.isfinite(label))
    if not isinstance(label, str) and not is_number:
        raise DataError(f"a label must be a string or a finite number, not {label!r}")
    text = str(label)
    if text in ("", prefix):
        raise DataError("a label must not be empty")
    if not text.startswith(prefix):
        text = prefix + re.sub(r"%(?=[0-9A-Fa-f]{2})", _escape, text)
    return re.sub(r"[\s\0]", _escape, text)


def decode_label(token: Any, prefix: str = "__label__") -> Any:
    """Return a token's label: the inverse of `encode_label`.

    Given many tokens, such as the first result of `predict`, it returns lists in the same shape.
    """
    if not isinstance(token, str):
        return [decode_label(each, prefix) for each in token]
    if "%" not in token:
        return token.removeprefix(prefix)
    from urllib.parse import unquote

    return unquote(token.removeprefix(prefix))


class ByLabel[Value](dict[str, Value]):
    """A dict keyed by label token, which also accepts a label's plain name."""

    def __init__(self, items: Iterable[tuple[str, Value]] = (), prefix: str = "__label__") -> None:
        super().__init__(items)
        self._prefix = prefix

    def _resolve_key(self, label: Any) -> Any:
        is_name = (label and isinstance(label, str)) or isinstance(label, int)
        return (
            encode_label(label, self._prefix)
            if is_name and not super().__contains__(label)
            else label
        )

    def __getitem__(self, label: Any) -> Value:
        return super().__getitem__(self._resolve_key(label))

    def __contains__(self, label: object) -> bool:
        return super().__contains__(self._resolve_key(label))

    def get(self, label: Any, default: Any = None) -> Any:
        return super().get(self._resolve_key(label), default)


def is_sequence(value: Any) -> bool:
    return isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) == 1


def is_indicator_matrix(rows: list[Any]) -> bool:
    """Return whether `rows` are sequences of equal length that hold only 0s and 1s."""
    if not all(map(is_sequence, rows)):
        return False
    widths = set(map(len, rows))
    is_binary = all(not is_null(x) and x in (0, 1) for row in rows for x in row)
    return len(widths) == 1 and widths.pop() > 1 and is_binary


class LabelTokens:
    """Encodes labels as tokens, and rejects two labels that would share a token."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        # Whether numbers arrive as strings, as they do from a spreadsheet.
        self.is_untyped = False
        # Whether any label was a number with a fractional part.
        self.has_fractions = False
        self._labels_by_token: dict[str, Any] = {}
        self._encode_label = cache(self._encode_new_label)
        self._encode_tuple = cache(lambda labels: Labels([*map(self._encode_label, labels)]))
        self._encode_scalar = cache(lambda label: self._encode_tuple((label,)))

    def encode_rows(self, rows: list[Any], locate_row: Callable[[int], str]) -> list[Labels]:
        """Return each row's tokens. `locate_row` describes a row's index for an error."""
        # Hashing a deeply nested tuple would overflow the stack, so only scalars take this path.
        if set(map(type, rows)) <= {str, int, float}:
            with suppress(ValueError):
                return list(map(self._encode_scalar, rows))
        encoded: list[Labels] = []
        try:
            for row in rows:
                encoded.append(self._encode_row(row))
        except (TypeError, ValueError) as error:
            raise DataError(f"{locate_row(len(encoded))}: {error}") from None
        return encoded

    def _encode_row(self, row: Any) -> Labels:
        if isinstance(row, (str, bytes)) or not isinstance(row, Iterable):
            return self._encode_tuple((row,))
        if isinstance(row, Mapping):
            return self._encode_soft_labels(row)
        labels = tuple(to_list(row))
        for label in labels:
            if isinstance(label, (list, tuple, Mapping)):
                form = "objects" if isinstance(label, Mapping) else "lists"
                raise DataError(f"the labels are {form}; each must be a string or a number")
        return self._encode_tuple(labels)

    def _encode_soft_labels(self, row: Mapping[Any, Any]) -> Labels:
        probabilities = {}
        for label, value in row.items():
            # A column of structs has a null for each label that a row does not name.
            if value is None:
                continue
            if not (hasattr(value, "__float__") and 0 <= value <= 1.001):
                raise DataError(
                    "the label is an object, which must map labels to probabilities: "
                    f"the probability of {label!r} must be from 0 to 1, not {reprlib.repr(value)}"
                )
            if value > _MIN_SOFT_PROBABILITY:
                probabilities[label] = min(float(value), 1)
        return Labels([*map(self._encode_label, probabilities)], [*probabilities.values()])

    def _encode_new_label(self, label: Any) -> bytes:
        if is_null(label) or label != label:
            raise DataError("the label is null; drop or fill such rows")
        value = label.item() if hasattr(label, "item") else label
        value = float(value) if type(value).__name__ == "Decimal" else value
        token = encode_label(value, self._prefix)
        if isinstance(value, float) or (self.is_untyped and isinstance(value, str)):
            self.has_fractions |= bool(_FRACTION.fullmatch(str(value)))
        if (other := self._labels_by_token.setdefault(token, label)) != label:
            raise DataError(f"the labels {other!r} and {label!r} would both be {token}")
        return token.encode("utf-8", "surrogateescape")
