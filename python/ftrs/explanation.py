"""Attributes a classifier's logit to the words of a text."""

from html import escape
from typing import Any, NamedTuple

from ._input.labels import decode_label
from ._messages import escape_controls

_DEFAULT_TOP_COUNT = 12


class Part(NamedTuple):
    """The contribution of one occurrence of one feature to the score."""

    feature: str
    kind: str
    """`word`, `word n-gram` or `character n-gram`."""
    start: int
    end: int
    """It covers `text[start:end]`, which is empty for the end of the line, `</s>`."""
    value: float


class Word(NamedTuple):
    """The contribution of all of one word's features. In Chinese, each character is a word."""

    text: str
    start: int
    end: int
    value: float


class Explanation:
    """The result of `Model.explain`. In a notebook it shows as highlighted text.

    Attributes:
        text: The text.
        label: The label.
        probability: The label's probability.
        score: The sum of the parts: the label's logit. Under `hs` it is the sum of the log-odds
            of the branches on the path to the label.
        words: Each word's contribution to the score, in the order of the text.
        parts: Every feature's contribution, in the order of the text.
        characters: For each character of the text, its fraction of the parts that cover it.
        baseline: The parts that cover no character. With `characters` it sums to `score`.
    """

    def __init__(
        self,
        text: str,
        label: str,
        probability: float,
        attribution: dict[str, Any],
        prefix: str,
    ) -> None:
        self.text, self.label, self.probability = text, label, probability
        self.score: float = attribution["score"]
        self.parts = [Part(**part) for part in attribution["parts"]]
        self.characters: list[float] = attribution["characters"]
        self.baseline: float = attribution["baseline"]
        # The core replaces lone surrogates, so each word is sliced from the original text.
        self.words = [
            Word(text[x["start"] : x["end"]], x["start"], x["end"], x["value"])
            for x in attribution["words"]
        ]
        self._name = decode_label(label, prefix)

    def top(self, count: int = _DEFAULT_TOP_COUNT) -> list[tuple[str, float]]:
        """Return the words with the largest absolute contribution, summed over occurrences."""
        totals: dict[str, float] = {}
        for word in self.words:
            totals[word.text] = totals.get(word.text, 0.0) + word.value
        return sorted(totals.items(), key=lambda total: -abs(total[1]))[:count]

    def _format_heading(self) -> str:
        return f"{self._name}: probability {self.probability:.3f}, score {self.score:+.3f}"

    def __str__(self) -> str:
        lines = [self._format_heading(), *(f"{x:+9.3f}  {name}" for name, x in self.top())]
        return escape_controls("\n".join(lines))

    __repr__ = __str__

    def to_html(self) -> str:
        """Return the text as an HTML fragment, with its words highlighted."""
        max_magnitude = max((abs(word.value) for word in self.words), default=0.0) or 1.0
        spans, offset = [], 0
        for word in self.words:
            color = "42,120,214" if word.value > 0 else "235,104,52"
            style = f"background:rgba({color},{0.7 * abs(word.value) / max_magnitude:.2f})"
            element = f'<span style="{style}" title="{word.value:+.3f}">{escape(word.text)}</span>'
            spans.append(self.text[offset : word.start] + element)
            offset = word.end
        return (
            f"<div><b>{escape(self._format_heading())}</b> (blue is for, orange against)"
            f'<p style="white-space:pre-wrap;line-height:1.7">{"".join(spans)}</p></div>'
        )

    _repr_html_ = to_html
