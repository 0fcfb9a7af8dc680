"""Warnings, progress and other output on standard error."""

import functools
import os
import re
import sys
import warnings
from collections.abc import Iterable

from .errors import DataWarning

# `cached_property` puts a frame of functools between two of ftrs.
_INTERNAL_PREFIXES = (os.path.dirname(__file__) + os.sep, functools.__file__)
_CONTROL_CHARACTERS = re.compile(
    "[\\x00-\\x09\\x0b-\\x1f\\x7f-\\x9f\\u202a-\\u202e\\u2066-\\u2069]"
)


def write_stderr(message: str, end: str = "\n") -> None:
    """Write to `sys.stderr` rather than to the descriptor, so that a notebook shows it too."""
    print(message, end=end, file=sys.stderr, flush=True)


def escape_controls(text: str) -> str:
    """Replace control characters with escape sequences, so that a terminal shows them as text."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def format_items(items: Iterable[object], max_count: int = 10) -> str:
    """Join the first `max_count` items with commas, and count the rest."""
    names = [str(item) for item in items]
    remainder = f", and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder


def warn(message: str) -> None:
    """Issue a `DataWarning` that points at the line from which ftrs was called."""
    warnings.warn(escape_controls(message), DataWarning, skip_file_prefixes=_INTERNAL_PREFIXES)
