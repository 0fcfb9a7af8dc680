"""Detects labels that were not parsed as their author intended."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Callable
from typing import TYPE_CHECKING

from .._messages import warn
from ..errors import DataError
from .labels import decode_label
from .validator import format_occurrence

if TYPE_CHECKING:
    from .._core import Corpus, LabelStats

# Describes where a label's token first occurs.
LabelLocator = Callable[[bytes], str]

# The characters that delimit fields. Others, as in "C++" and "-1", belong to a label.
_DELIMITERS = ',;:|"，；：、 \t\r\n\xa0\u3000'
# A label with two parts, split at its first delimiter or after a number.
_COMPOUND_LABEL = re.compile(rf"(\d+(?=[^\W\d])|[^{_DELIMITERS}]+(?=[{_DELIMITERS}]))\W*(.+)")


def validate_label_stats(name: str, stats: LabelStats, prefix: str) -> None:
    """Reject a source with no labels, and warn of lines without one."""
    skipped_count = stats["unlabeled"]["count"]
    location = format_occurrence(name, stats["unlabeled"])
    if skipped_count and not stats["accepted"]["count"]:
        raise _create_format_error(
            f"no line has a label that starts with {prefix}", location, prefix
        )
    if skipped_count:
        warn(f"skipped {skipped_count:,} line(s) without a label; the first is {location}")


def validate_inline_labels(corpus: Corpus, prefix: str, locate: LabelLocator) -> None:
    """Reject labels in lines of text that are not followed by a space."""
    counts = corpus.get_label_counts()
    tokens = {token.decode(errors="replace")[len(prefix) :]: token for token in counts}
    if counts.get(prefix.encode(), 0) * 2 > sum(counts.values()):
        raise _create_format_error(f"a space follows {prefix}", locate(tokens[""]), prefix)
    # A one-character prefix, such as "#", may well occur inside a label.
    for name in (name for name in tokens if len(prefix) > 1 and prefix in name):
        problem = f"no space separates the labels in {prefix + name[:80]!r}"
        raise _create_format_error(problem, locate(tokens[name]), prefix)
    compounds = [match for name in tokens if (match := _COMPOUND_LABEL.fullmatch(name))]
    if len(compounds) > len(counts) / 2 and _have_text_suffixes(
        corpus, compounds, [*counts.values()]
    ):
        problem = f"the labels are joined to the text, as in {prefix + compounds[0][0][:80]!r}"
        raise _create_format_error(problem, locate(tokens[compounds[0][0]]), prefix)


def _have_text_suffixes(corpus: Corpus, compounds: list[re.Match[str]], counts: list[int]) -> bool:
    """Return whether compound labels end in a text's first word, rather than form a hierarchy."""
    if corpus.estimate_dictionary_size(1)[0] <= 1:
        return True
    # First words are numerous per true label, often occur once, and occur in other texts too.
    # A file may be repeated several times, so a single occurrence is the counts' common divisor.
    prefix_count, unit_count = len({match[1] for match in compounds}), math.gcd(*counts)
    is_balanced = max(counts) == unit_count > 1
    are_rare = not is_balanced and counts.count(unit_count) >= len(counts) / 3
    word_count = sum(match[2].lower() in corpus for match in compounds)
    return are_rare and 1 < prefix_count <= len(compounds) / 3 and word_count >= len(compounds) / 3


def _fold_label(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def validate_distinct_labels(corpus: Corpus, prefix: str, locate: LabelLocator) -> None:
    """Reject two labels that differ by a stray delimiter, and warn of other near duplicates."""
    labels_by_key: dict[str, tuple[str, bytes]] = {}
    near_duplicates = []
    for token in sorted(corpus.get_label_counts()):
        name = decode_label(token.decode(errors="surrogateescape"), prefix)
        key = _fold_label(name).strip(_DELIMITERS + ".") or name
        other, other_token = labels_by_key.setdefault(key, (name, token))
        if other == name:
            continue
        pair = f"{other!r} and {name!r}"
        locations = f"see {locate(other_token)} and {locate(token)}"
        if _fold_label(other).strip(".") != _fold_label(name).strip("."):
            raise DataError(
                f"the labels {pair} differ only by spaces or punctuation at their ends; "
                f"{locations}. Spell them alike, or rename one"
            )
        near_duplicates.append(f"{pair}; {locations}")
    if near_duplicates:
        warn(
            f"{len(near_duplicates):,} pair(s) of labels differ only by case, Unicode form or a "
            f"full stop; the first is {near_duplicates[0]}"
        )


def _create_format_error(problem: str, location: str, prefix: str) -> DataError:
    return DataError(
        f"{problem}; see {location}. Each line should look like '{prefix}sport some text'. For "
        "another prefix, pass label= (-label). For a table, name its columns with text_column= and "
        "label_column= (--text-column, --label-column)"
    )
