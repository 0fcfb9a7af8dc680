"""Examples that the core held out while it read the corpus."""

from collections.abc import Sequence
from typing import NamedTuple

from .._core import Column, Labels
from .labels import LabelTokens
from .line_map import LineMap, Location, locate_row
from .stream import BufferedSource, Rows, create_row_stream


class Examples(NamedTuple):
    """One list per field, in input order."""

    texts: list[bytes]
    labels: list[Labels]
    weights: list[float]
    # A 32-bit hash of each normalized text, which duplicates share.
    hashes: list[int]
    source_indices: list[int]
    # Each example's row in its source, from 1.
    record_numbers: list[int]

    def select(self, indices: Sequence[int]) -> Examples:
        return Examples._make([field[index] for index in indices] for field in self)

    def locate(self, line_maps: list[LineMap], number: int) -> Location:
        """Return where the example with this number, from 1, was in the input."""
        return locate_row(
            line_maps, self.source_indices[number - 1], self.record_numbers[number - 1]
        )

    def to_source(self) -> BufferedSource:
        rows = Rows(0, Column(self.texts, 0), self.labels, [])
        return BufferedSource(
            [create_row_stream("the held-out examples", iter([rows]), LabelTokens(""))]
        )
