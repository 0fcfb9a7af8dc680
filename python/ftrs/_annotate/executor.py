"""Annotates shards on a thread pool, one block at a time."""

import hashlib
import re
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from .._files import CODECS, AnyPath, format_path, open_output
from .._tables.base import (
    Block,
    CopyRequest,
    MalformedRow,
    Table,
    TableRequest,
    create_duplicate_column_error,
    fill_empty_cells,
)
from .._tables.discovery import UNSUPPORTED_CODECS, get_partition_values, split_suffix
from .._tables.formats import open_table
from .._tables.options import NameOrIndex, TableOptions
from .._tables.source import TableFile, create_table_file
from ..errors import DataError, Error, OptionError
from . import cache
from .annotator import MALFORMED, REJECTED, Annotator, Predictions
from .checkpoint import Checkpoint, create_parent_directory
from .conditions import Columns
from .cutoffs import TopFilter
from .outputs import MIN_COMMIT_THREAD_COUNT, ShardOutputs
from .plan import create_overwrite_error
from .predictors import Array
from .shards import Shard
from .summary import Summary

_INDEX = re.compile(r"0|[1-9][0-9]*")
# A shard's counts, or the error that it failed with.
ShardResult = tuple[Shard, Summary | Exception]


class Job(NamedTuple):
    """The settings that all shards share."""

    table_options: TableOptions
    encoding: str | None
    # Everything that determines the output, for comparing with a checkpoint.
    settings: str
    overwrite: bool
    # The resolved paths that no partition may replace.
    protected_paths: frozenset[str]
    # Whether several shards are written to one stream, and so one after another.
    shares_stream: bool

    def validate_path(self, checkpoint: Checkpoint, key: str, path: AnyPath) -> None:
        """Raise if the output `key` must not be replaced or deleted."""
        if self.protected_paths and (resolved := str(path.resolve())) in self.protected_paths:
            raise create_overwrite_error(path, format_path(resolved))
        if not self.overwrite and (conflict := checkpoint.find_conflict(key, path)):
            raise OptionError(f"{conflict}; overwrite=True (--overwrite) replaces it")

    def validate_outputs(self, checkpoint: Checkpoint) -> None:
        """Validate the paths that are known before the shard is read."""
        for key, path in checkpoint.get_known_paths().items():
            self.validate_path(checkpoint, key, path)


class _Input(NamedTuple):
    """An open shard."""

    name: str
    table: Table
    # The values of the `key=value` directories in its path.
    partition_values: dict[str, str | None]


class _BlockResult(NamedTuple):
    # The rendered rows by output key, or in the first pass of `keep_top` the cache's frames.
    content: Any
    summary: Summary
    malformed: Sequence[MalformedRow]


class _CancelledError(Exception):
    """The run was interrupted."""


class ShardExecutor:
    """A pool of threads that annotate blocks, and one thread per open shard to read and write."""

    def __init__(
        self, job: Job, annotator: Annotator, thread_count: int, on_rows: Callable[[int], None]
    ) -> None:
        """`on_rows` is called with each block's row count, from any thread."""
        self._job, self._annotator, self._thread_count = job, annotator, thread_count
        self._on_rows = on_rows

    def run(self, shards: list[Shard], is_scoring: bool) -> Generator[ShardResult]:
        """Yield each shard's result as it finishes. An invalid shard does not stop the others.

        With `is_scoring`, only the caches of `keep_top` are written.
        """
        reader_count = 1 if self._job.shares_stream else min(len(shards), self._thread_count) or 1
        max_pending, cancelled = 1 + 2 * self._thread_count // reader_count, Event()
        with (
            ThreadPoolExecutor(self._thread_count) as workers,
            ThreadPoolExecutor(max(reader_count, MIN_COMMIT_THREAD_COUNT)) as committers,
            ThreadPoolExecutor(reader_count) as readers,
        ):
            pipeline = _Pipeline(
                self._job,
                self._annotator,
                workers,
                committers,
                max_pending,
                cancelled,
                self._on_rows,
            )
            process = partial(_run_task, pipeline.score if is_scoring else pipeline.annotate)
            try:
                if reader_count == 1:
                    # On the calling thread, Ctrl-C can interrupt a read from a pipe.
                    yield from map(process, shards)
                else:
                    futures = as_completed(readers.submit(process, shard) for shard in shards)
                    yield from (future.result() for future in futures)
            finally:
                cancelled.set()
                readers.shutdown(cancel_futures=True)


def _run_task(task: Callable[[Shard], Summary], shard: Shard) -> ShardResult:
    try:
        return shard, task(shard)
    except BrokenPipeError:
        raise
    except (Error, OSError) as error:
        # The traceback would keep the shard's buffers alive.
        return shard, error.with_traceback(None)


class _Pipeline(NamedTuple):
    """Reads a shard on the calling thread, and processes its blocks on `workers`."""

    job: Job
    annotator: Annotator
    workers: Executor
    committers: Executor
    max_pending: int
    cancelled: Event
    on_rows: Callable[[int], None]

    def score(self, shard: Shard) -> Summary:
        """Write the shard's cache, unless that is current."""
        assert shard.cache_path is not None
        identity = (self.job.settings, shard.source_id, shard.get_source_signature())
        key = hashlib.sha256(ascii(identity).encode()).digest()
        if not cache.has_key(shard.cache_path, key):
            source, _ = self._open_input(shard)
            tasks = (partial(self._score_block, source, x) for x in source.table.iter_blocks())
            create_parent_directory(shard.cache_path)
            with open_output(shard.cache_path) as file:
                file.write(cache.encode_frame(key))
                for block in self._iter_results(source, tasks):
                    file.write(block.content)
        return Summary(files=1)

    def annotate(self, shard: Shard) -> Summary:
        summary, source_signature = Summary(files=1), shard.get_source_signature()
        if shard.cutoffs:
            self.score(shard)
        source, shard = self._open_input(shard)
        checkpoint = Checkpoint(shard)
        validate_path = partial(self.job.validate_path, checkpoint)
        self.job.validate_outputs(checkpoint)

        def iter_rendered_blocks() -> Iterator[Any]:
            for block in self._iter_results(source, self._iter_tasks(source, shard)):
                for row in block.malformed:
                    outputs.write(MALFORMED, row.text.removesuffix(b"\n") + b"\n")
                summary._add(block.summary)
                yield block.content

        with ShardOutputs(shard, self.workers, self.max_pending, validate_path) as outputs:
            for key in shard.table_keys:
                outputs.write(key, b"")
            source.table.write(iter_rendered_blocks(), outputs.write, shard.table_keys)
            checkpoint.save_pending(sizes := outputs.finish())
            outputs.commit(self.committers)
        summary = checkpoint.save_summary(self.job.settings, source_signature, [*sizes], summary)
        if shard.cache_path is not None:
            shard.cache_path.unlink(missing_ok=True)
        return summary

    def _open_input(self, shard: Shard) -> tuple[_Input, Shard]:
        """Also return `shard`, in which a stream's name now has the suffix of its format."""
        job, annotator, file = self.job, self.annotator, shard.source
        partition_values = {} if isinstance(file, TableFile) else get_partition_values(file)
        file = file if isinstance(file, TableFile) else create_table_file(file, job.encoding)
        target = shard.anchor or Path("-")
        selection = annotator.selection
        copy = CopyRequest(
            target, annotator.empty_columns, selection.is_filtering, selection.partition_by
        )
        for name in partition_values.keys() & get_partition_values(target) & set(copy.new_names):
            raise create_duplicate_column_error(f"the partitioned table {file.name}", name)
        names = annotator.existing_names
        keys = tuple(NameOrIndex(x) if _INDEX.fullmatch(x) else x for x in names)
        options = job.table_options._replace(label_columns=keys)
        table = open_table(file, TableRequest(options, copy, partition_values.keys()))
        suffix = next(iter(table.get_output_suffixes()))
        if job.shares_stream and suffix != ".jsonl":
            raise OptionError(
                f"{file.name} is not JSON Lines or plain text, so it cannot share an output "
                "stream with other inputs; give a directory as the output"
            )
        if shard.source_id is None and not split_suffix(Path(shard.relative_name))[1]:
            shard = replace(shard, relative_name=shard.relative_name + suffix)
        for path in shard.get_paths([*shard.destinations]).values():
            _validate_output_name(table, path, shard.relative_name, file.name)
        return _Input(file.name, table, partition_values), shard

    def _iter_tasks(self, source: _Input, shard: Shard) -> Iterator[Callable[[], _BlockResult]]:
        blocks = source.table.iter_blocks()
        if shard.cache_path is None:
            yield from (partial(self._annotate_block, source, x, None) for x in blocks)
            return
        top_filter = TopFilter(shard.cutoffs)
        cached_blocks = cache.iter_cached_blocks(shard.cache_path, len(shard.cutoffs))
        for read_block, cached in zip_longest(blocks, cached_blocks):
            if read_block is None or cached is None:
                raise _create_changed_input_error(source)
            is_top = top_filter.compute_mask(cached[0])
            yield partial(self._annotate_block, source, read_block, (is_top, cached[1]))

    def _iter_results(
        self, source: _Input, tasks: Iterator[Callable[[], _BlockResult]]
    ) -> Iterator[_BlockResult]:
        """Yield the results in order, with at most `max_pending` tasks submitted ahead."""
        pending: deque[Future[_BlockResult]] = deque()

        def pop_result() -> _BlockResult:
            block = pending.popleft().result()
            if block.malformed and not self.job.table_options.skip_malformed:
                raise block.malformed[0].create_error(source.name)
            self.on_rows(block.summary.read)
            return block

        for task in tasks:
            if self.cancelled.is_set():
                raise _CancelledError
            pending.append(self.workers.submit(task))
            if len(pending) >= self.max_pending:
                yield pop_result()
        while pending:
            yield pop_result()
        source.table.validate_complete()

    def _read_columns(self, source: _Input, block: Block, predictions: Predictions) -> Columns:
        existing = {
            name: fill_empty_cells(block.get_labels(index), source.partition_values.get(name))
            for index, name in enumerate(self.annotator.existing_names)
        }
        return Columns(source.name, self.annotator.get_values(predictions), existing)

    def _score_block(self, source: _Input, read_block: Callable[[], Block]) -> _BlockResult:
        block = read_block()
        predictions = self.annotator.predict(block.join_texts())
        row_count = len(predictions.is_blank)
        columns = self._read_columns(source, block, predictions)
        scores = self.annotator.compute_top_scores(columns, row_count)
        content = cache.encode_block(scores, predictions)
        return _BlockResult(content, Summary(row_count), block.malformed)

    def _annotate_block(
        self, source: _Input, read_block: Callable[[], Block], cached: tuple[Array, bytes] | None
    ) -> _BlockResult:
        """`cached` has the result of `keep_top` and the encoded predictions."""
        block, annotator = read_block(), self.annotator
        if cached is None:
            predictions = annotator.predict(block.join_texts())
            is_top = np.ones(len(predictions.is_blank), bool)
        else:
            is_top, predictions = cached[0], cache.decode_predictions(cached[1])
            if len(is_top) != len(block.texts[0]):
                raise _create_changed_input_error(source)
        columns = self._read_columns(source, block, predictions)
        indexes, keys = annotator.assign_outputs(columns, is_top)
        counts = np.bincount(indexes[indexes >= 0], minlength=len(keys)).tolist()
        summary = Summary(len(indexes), sum(counts), len(block.malformed))
        summary.without_text = int(np.count_nonzero(predictions.is_blank))
        summary._count_values(columns.new)
        if annotator.selection.partition_by:
            summary.partitions = {key[:-1]: x for key, x in zip(keys, counts, strict=True)}
        if annotator.selection.has_rejected_output:
            indexes, keys = np.where(indexes < 0, len(keys), indexes), [*keys, REJECTED]
        rendered = block.render(indexes, annotator.create_columns(predictions))
        return _BlockResult(
            {keys[x]: rows for x, rows in rendered.items()}, summary, block.malformed
        )


def _create_changed_input_error(source: _Input) -> DataError:
    return DataError(f"{source.name} changed between the two passes of keep_top")


def _validate_output_name(table: Table, target: AnyPath, input_name: str, table_name: str) -> None:
    """Reject an output name that promises another format or codec than the copy has."""
    suffixes, codec = table.get_output_suffixes(), target.suffix.lower()
    is_format_valid = split_suffix(target)[1] in (*suffixes, split_suffix(Path(input_name))[1])
    # Only the text formats, which may all be named .txt, are compressed as a whole.
    is_codec_valid = codec not in UNSUPPORTED_CODECS and (codec not in CODECS or ".txt" in suffixes)
    if not (is_format_valid and is_codec_valid):
        raise OptionError(
            f"the output keeps the format of {table_name}, so it cannot be {target.name!r}; "
            f"end its name with {next(iter(suffixes))}"
        )
