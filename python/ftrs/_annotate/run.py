"""Runs the shards that are not finished, and collects their counts and errors."""

import hashlib
import sys
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from threading import Lock

from .._files import AnyPath
from .._messages import escape_controls, format_items
from .._progress import StatusLine
from .annotator import KEPT, Selection
from .cache import iter_cached_blocks
from .checkpoint import Checkpoint, read_record, write_record
from .cutoffs import Cutoff, find_cutoffs
from .executor import Job, ShardResult
from .shards import OutputStream, Shard
from .summary import Summary

# The number of shards whose checkpoints are read at a time, since a request may take 50 ms.
_METADATA_THREAD_COUNT = 16


class Progress:
    """Shows the number of files and rows: often on a terminal, and seldom in a log."""

    def __init__(self, is_enabled: bool) -> None:
        self._is_enabled, self._lock = is_enabled, Lock()

    def start_pass(self, title: str, total: Summary, file_count: int) -> StatusLine:
        self._title, self._total, self._file_count, self._row_count = title, total, file_count, 0
        self._line = StatusLine(self._is_enabled, 0.5 if sys.stderr.isatty() else 10)
        return self._line

    def add_rows(self, row_count: int) -> None:
        with self._lock:
            self._row_count += row_count
            if self._line.is_due():
                failed = f", {len(self._total.failed):,} failed" if self._total.failed else ""
                rate = self._row_count / self._line.elapsed
                self._line.draw(
                    f"{self._title}{self._total.files:,} of {self._file_count:,} files{failed}, "
                    f"{self._row_count:,} rows, {rate:,.0f} per second "
                )


class Run:
    """One call of `annotate`. Its results are `total` and `errors`."""

    def __init__(
        self,
        job: Job,
        execute: Callable[[list[Shard], bool], Generator[ShardResult]],
        progress: Progress,
        counts_rows: bool,
    ) -> None:
        """With `counts_rows`, `execute` does not report its rows to `progress` itself."""
        self._job, self._execute = job, execute
        self._progress, self._counts_rows = progress, counts_rows
        self.total, self.errors = Summary(), dict[str, Exception]()

    def annotate_shards(self, shards: list[Shard]) -> None:
        remaining = []
        for shard, summary in zip(shards, _map_shards(self._check_outputs, shards), strict=True):
            if summary is None:
                remaining.append(shard)
            else:
                self.total._add(summary)
        self._run_pass(remaining, False, self.total, len(shards))

    def _check_outputs(self, shard: Shard) -> Summary | None:
        """Return the counts of a finished shard. Raise if it would replace a protected file."""
        checkpoint = Checkpoint(shard)
        if (summary := checkpoint.load_summary(self._job.settings)) is None:
            self._job.validate_outputs(checkpoint)
        elif shard.cache_path is not None:
            shard.cache_path.unlink(missing_ok=True)
        return summary

    def _run_pass(self, shards: list[Shard], is_scoring: bool, total: Summary, count: int) -> None:
        line = self._progress.start_pass("Scoring: " if is_scoring else "", total, count)
        with closing(self._execute(shards, is_scoring)) as results, line:
            for shard, result in results:
                if isinstance(result, Summary):
                    total._add(result)
                    self._progress.add_rows(result.read if self._counts_rows else 0)
                else:
                    self.errors[shard.name] = result
                    total.failed[shard.name] = escape_controls(str(result))

    def assign_cutoffs(
        self, shards: list[Shard], selection: Selection, temporary_directory: Path
    ) -> list[Shard]:
        """Return `shards` with their cutoffs, or no shards if an input cannot be scored."""
        cache_paths = [
            _get_cache_path(x, temporary_directory / str(i)) for i, x in enumerate(shards)
        ]
        shards = [replace(x, cache_path=path) for x, path in zip(shards, cache_paths, strict=True)]
        signatures = _map_shards(Shard.get_source_signature, shards)
        inputs = [(x.source_id, signature) for x, signature in zip(shards, signatures, strict=True)]
        key = hashlib.sha256(ascii((self._job.settings, inputs)).encode()).hexdigest()
        path = _get_cutoffs_path(shards)
        if (record := read_record(path)).get("key") == key:
            cutoffs = [[Cutoff(*x) for x in row] for row in record["cutoffs"]]
        else:
            self._run_pass(shards, True, Summary(failed=self.total.failed), len(shards))
            if self.errors:
                return []
            fractions = list(selection.keep_top.values())
            caches = (iter_cached_blocks(x, len(fractions)) for x in cache_paths)
            cutoffs = find_cutoffs(((scores for scores, _ in x) for x in caches), fractions)
            write_record(path, {"key": key, "cutoffs": cutoffs})
        self.total.cutoffs = dict(
            zip(selection.keep_top, (x.score for x in cutoffs[0]), strict=True)
        )
        return [replace(x, cutoffs=row) for x, row in zip(shards, cutoffs, strict=True)]

    def create_error(self, shard_count: int) -> Exception:
        """Return an error of the first one's type that names every failed input."""
        error = self.errors[min(self.errors)]
        if shard_count > 1:
            messages = format_items(
                (f"\n  {self.total.failed[x]}" for x in sorted(self.errors)), 20
            )
            error = type(error)(f"{len(self.errors):,} of {shard_count:,} files failed:{messages}")
        vars(error)["summary"] = self.total
        return error


def _map_shards[T](function: Callable[[Shard], T], shards: list[Shard]) -> Generator[T]:
    with ThreadPoolExecutor(_METADATA_THREAD_COUNT) as pool:
        yield from pool.map(function, shards, buffersize=2 * _METADATA_THREAD_COUNT)


def _get_cache_path(shard: Shard, temporary_path: Path) -> AnyPath:
    """A cache is stored with the output, where a rerun and every node of a cluster can read it."""
    path = shard.get_hidden_path("ftrs-scores") if shard.is_resumable else None
    return temporary_path if path is None else path


def _get_cutoffs_path(shards: list[Shard]) -> AnyPath | None:
    output = shards[0].destinations[KEPT]
    if isinstance(output.location, OutputStream) or not all(x.is_resumable for x in shards):
        return None
    if output.is_directory:
        return output.location / ".ftrs-cutoffs"
    return shards[0].get_hidden_path("ftrs-cutoffs")
