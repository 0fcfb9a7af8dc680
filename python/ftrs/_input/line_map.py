"""Maps a table's rows to lines of its file, across titles, gaps and multi-line cells."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple


class Location(NamedTuple):
    """A line number, and its file if the input had several."""

    line: int
    file: str | None


class LineMap:
    """The line of each row read so far, or for a workbook its row number. Both count from 1."""

    def __init__(self, name: str) -> None:
        self.name, self.row_count = name, 0
        # From each of `_first_rows` on, line = row + the corresponding offset.
        self._first_rows, self._offsets = [0], [0]

    def append_lines(self, lines: Sequence[int]) -> None:
        if lines and lines[-1] != self.row_count + len(lines) + self._offsets[-1]:
            for row, line in enumerate(lines, self.row_count + 1):
                if line != row + self._offsets[-1]:
                    self._first_rows.append(row)
                    self._offsets.append(line - row)
        self.row_count += len(lines)

    def get_line(self, row: int) -> int:
        return row + self._offsets[bisect_right(self._first_rows, row) - 1]


def locate_row(line_maps: Sequence[LineMap], source_index: int, row: int) -> Location:
    line_map = line_maps[source_index]
    return Location(line_map.get_line(row), line_map.name if len(line_maps) > 1 else None)
