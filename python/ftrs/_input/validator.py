"""Rejects input whose bytes are not lines of text."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from .._messages import warn
from ..errors import DataError

if TYPE_CHECKING:
    from .._core import InputStats, OccurrenceCount

# Text in another encoding has more than this fraction of undecodable lines.
_MAX_INVALID_FRACTION = 0.05
# Texts that contain carriage returns have fewer than this many per line.
_MAX_CARRIAGE_RETURNS_PER_LINE = 20
_VECTORS_HEADER = re.compile(r"\d+ \d+")


class InputValidator:
    """Called by the core with one source's statistics after each batch. It raises or warns."""

    def __init__(
        self, name: str, is_file: bool, encoding: str | None = None, is_interactive: bool = False
    ) -> None:
        self._name, self._encoding = name, encoding
        self._is_enabled, self._is_interactive = is_file, is_interactive

    def __call__(self, stats: InputStats, is_finished: bool) -> None:
        if self._is_enabled:
            try:
                self._validate_stats(stats)
            except DataError as error:
                # One invalid request must not end a process that serves a pipe.
                if not self._is_interactive:
                    raise
                self._is_enabled = False
                warn(str(error))
        if is_finished and (invalid := stats["invalid"])["count"]:
            warn(
                f"kept {invalid['count']:,} line(s) with bytes that cannot be decoded; the first "
                f"is {format_occurrence(self._name, invalid)}"
            )

    def _validate_stats(self, stats: InputStats) -> None:
        line_count, first_text = stats["lines"]["count"], stats["lines"]["text"]
        invalid = stats["invalid"]
        first_line = format_occurrence(self._name, stats["lines"])
        if first_text.count("\0") * 3 > len(first_text) > 4 and not self._encoding:
            raise DataError(
                f"the text is full of zero bytes, at {first_line}. If it is UTF-16, pass "
                "encoding='utf-16-le' or 'utf-16-be' (-encoding)"
            )
        if _VECTORS_HEADER.fullmatch(first_text) and 2 * invalid["count"] >= line_count:
            raise DataError(
                f"{self._name} seems to be in word2vec's binary format; save the vectors as text, "
                "as gensim does with binary=False"
            )
        max_invalid_count = max(
            stats["non_ascii"] / 2, _MAX_INVALID_FRACTION * line_count, line_count > 1
        )
        if invalid["count"] > max_invalid_count and self._encoding != "utf-8":
            raise DataError(
                f"the text is not {self._encoding or 'UTF-8'}, first at "
                f"{format_occurrence(self._name, invalid)}. Name its encoding with encoding= "
                "(-encoding), such as 'gbk', 'shift_jis' or 'latin-1'; 'utf-8' keeps the bytes"
            )
        if stats["json"] > line_count / 2:
            raise DataError(
                f"the text is JSON Lines, at {first_line}. Name its fields with text_column= and "
                "label_column= (--text-column), or predict with `ftrs annotate`"
            )
        if stats["carriage_returns"] > _MAX_CARRIAGE_RETURNS_PER_LINE * (line_count - 1):
            raise DataError(
                f"lines seem to end with a carriage return alone, at {first_line}. Save the file "
                "with other line ends, or pass open(path), which converts them"
            )


def format_occurrence(name: str, occurrence: OccurrenceCount) -> str:
    return f"line {occurrence['line']} of {name}: {occurrence['text']!r}"
