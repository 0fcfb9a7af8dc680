"""Finds the exact cutoffs of `keep_top` in bounded memory, and applies them."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import accumulate
from typing import IO, NamedTuple

import numpy as np

from .._files import translate_os_errors
from .predictors import Array

_CHUNK_ROWS = 1 << 18
_DIGIT_BITS = 16
_SIGN_BIT = np.uint64(1 << 63)


class Cutoff(NamedTuple):
    """Which rows of one shard are in the top fraction of all shards."""

    # None if no row has a score.
    score: float | None
    # The fraction that is kept of the rows that have exactly this score.
    tie_fraction: float
    # The number of such rows in the preceding shards.
    tie_offset: int


class TopFilter:
    """Applies cutoffs to the blocks of one shard, in order."""

    def __init__(self, cutoffs: Sequence[Cutoff]) -> None:
        self._cutoffs, self._tie_counts = cutoffs, [x.tie_offset for x in cutoffs]

    def compute_mask(self, scores: Array) -> Array:
        """Return whether each row passes every cutoff. `scores` has a row for each cutoff."""
        mask = np.ones(scores.shape[1], bool)
        for index, (cutoff, tie_fraction, _) in enumerate(self._cutoffs):
            if cutoff is None:
                return np.zeros_like(mask)
            is_top, tied_rows = scores[index] > cutoff, np.flatnonzero(scores[index] == cutoff)
            # The ties that are kept are evenly spaced, so that no shard is favored.
            positions = self._tie_counts[index] + np.arange(len(tied_rows) + 1)
            is_top[tied_rows] = np.diff(np.floor(positions * tie_fraction + 0.5)) > 0
            self._tie_counts[index] += len(tied_rows)
            mask &= is_top
        return mask


def _flip_bits(bits: Array) -> Array:
    """Convert the bits of floats to integers in the reverse order of their values, or back."""
    return np.where(bits >= _SIGN_BIT, bits, ~bits ^ _SIGN_BIT)


class _ScoreFile:
    """One column's scores from every shard, in a temporary file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._shard_sizes = file, list[int]()

    def start_shard(self) -> None:
        self._shard_sizes.append(0)

    def append(self, scores: Array) -> None:
        # Adding 0 turns -0 into 0, so that equal scores have equal bits.
        scores = scores[~np.isnan(scores)] + 0.0
        with translate_os_errors("the scores", "{} cannot be stored in TMPDIR:"):
            self._file.write(scores.tobytes())
        self._shard_sizes[-1] += len(scores)

    def _iter_chunks(self) -> Iterator[tuple[int, Array]]:
        """Yield all scores, each chunk with the index of its shard."""
        self._file.seek(0)
        for index, size in enumerate(self._shard_sizes):
            for start in range(0, size, _CHUNK_ROWS):
                yield index, np.frombuffer(self._file.read(8 * min(size - start, _CHUNK_ROWS)))

    def _select_score(self, rank: int) -> tuple[float, int]:
        """Return the `rank`-th highest score and its rank among its ties, by radix selection."""
        prefix, bin_count = 0, 1 << _DIGIT_BITS
        for shift in reversed(range(0, 64, _DIGIT_BITS)):
            histogram = np.zeros(bin_count, np.int64)
            for _, scores in self._iter_chunks():
                keys = _flip_bits(scores.view(np.uint64)) >> shift
                digits = keys[keys >> _DIGIT_BITS == prefix] & (bin_count - 1)
                np.add.at(histogram, digits.astype(np.intp), 1)
            digit = int(np.searchsorted(np.cumsum(histogram), rank))
            prefix, rank = prefix << _DIGIT_BITS | digit, rank - int(histogram[:digit].sum())
        return float(_flip_bits(np.array([prefix], np.uint64)).view(np.float64)[0]), rank

    def find_cutoffs(self, fraction: float) -> list[Cutoff]:
        """Return each shard's cutoff."""
        if not (row_count := sum(self._shard_sizes)):
            return [Cutoff(None, 0.0, 0)] * len(self._shard_sizes)
        cutoff, kept_tie_count = self._select_score(max(round(fraction * row_count), 1))
        tie_counts = [0] * len(self._shard_sizes)
        for index, scores in self._iter_chunks():
            tie_counts[index] += int(np.count_nonzero(scores == cutoff))
        *offsets, tie_count = accumulate(tie_counts, initial=0)
        return [Cutoff(cutoff, kept_tie_count / tie_count, offset) for offset in offsets]


def find_cutoffs(
    shards: Iterable[Iterable[Array]], fractions: Sequence[float]
) -> list[list[Cutoff]]:
    """Return each shard's cutoffs. Each block of a shard has a row of scores for each fraction."""
    with ExitStack() as stack:
        files = [_ScoreFile(stack.enter_context(tempfile.TemporaryFile())) for _ in fractions]
        for blocks in shards:
            for file in files:
                file.start_shard()
            for block in blocks:
                for file, scores in zip(files, block, strict=True):
                    file.append(scores)
        columns = [x.find_cutoffs(fraction) for x, fraction in zip(files, fractions, strict=True)]
    return [list(cutoffs) for cutoffs in zip(*columns, strict=True)]
