"""Writes any number of outputs of one shard, with bounded memory and open files."""

import tempfile
from array import array
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future
from contextlib import ExitStack
from functools import cached_property
from itertools import batched
from pathlib import Path
from threading import Lock
from typing import IO

from .._core import compress
from .._files import CODECS, AnyPath, Writer, format_path, open_output, translate_os_errors
from ..errors import DataError, FileError
from .annotator import MALFORMED
from .checkpoint import create_parent_directory
from .shards import OutputStream, Shard

# A buffer of this size is compressed and written. It is below the size of an unfiltered block.
_FLUSH_BYTES = 512 << 10
# The limit for all buffers together. Larger ones would compress rare partitions better.
_MAX_BUFFERED_BYTES = 8 << 20
# The outputs that fill a buffer first are written directly. The others go through the spool.
_MAX_OPEN_FILES = 4
_MAX_OUTPUTS = 100_000
# Committing a file mostly waits for fsync or for an upload, so this need not match the core count.
MIN_COMMIT_THREAD_COUNT = 8


def _compress_buffers(
    buffers: list[tuple[str, list[bytes], str | None]],
) -> list[tuple[str, bytes]]:
    joined = ((key, b"".join(parts), codec) for key, parts, codec in buffers)
    return [(key, compress(data, codec) if codec else data) for key, data, codec in joined]


class ShardOutputs(ExitStack):
    """The outputs by key. They are created on first use, and files appear on `commit`."""

    def __init__(
        self,
        shard: Shard,
        workers: Executor,
        max_pending: int,
        validate_path: Callable[[str, AnyPath], None],
    ) -> None:
        """`validate_path` is called with each file's key and path before that is opened."""
        super().__init__()
        self._shard, self._workers, self._max_pending = shard, workers, max_pending
        self._validate_path = validate_path
        self._paths: dict[str, AnyPath] = {}
        self._buffers: defaultdict[str, list[bytes]] = defaultdict(list)
        self._buffer_sizes, self._buffered_bytes = Counter[str](), 0
        self._pending: deque[Future[list[tuple[str, bytes]]]] = deque()
        self._files: dict[str, Writer] = {}
        self._open_files = self.enter_context(ExitStack())
        # For each spooled output, the offset and the size of each of its parts.
        self._spooled: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))
        self._file_sizes, self._spool_lock = Counter[str](), Lock()

    def write(self, key: str, data: bytes) -> None:
        """Append uncompressed `data` to an output."""
        if key not in self._paths:
            if (path := self._shard.get_path(key)) is None:
                stream = self._shard.get_destination(key).location
                if key != MALFORMED and isinstance(stream, OutputStream):
                    stream.write(data)
                    stream.flush()
                return
            self._add_file(key, path)
        self._buffers[key].append(data)
        self._buffer_sizes[key] += len(data)
        self._buffered_bytes += len(data)
        if self._buffer_sizes[key] >= _FLUSH_BYTES:
            self._flush_buffers([key])
        elif self._buffered_bytes > _MAX_BUFFERED_BYTES:
            # The larger half holds most of the bytes.
            sizes = self._buffer_sizes.most_common(len(self._buffers) // 2 + 1)
            self._flush_buffers(key for key, _ in sizes)

    def _add_file(self, key: str, path: AnyPath) -> None:
        if len(self._paths) >= _MAX_OUTPUTS:
            raise DataError(f"{self._shard.name} has over the limit of {_MAX_OUTPUTS:,} partitions")
        self._validate_path(key, path)
        self._paths[key] = path

    def _flush_buffers(self, keys: Iterable[str]) -> None:
        buffers = []
        for key in keys:
            codec = CODECS.get(self._paths[key].suffix.lower())
            buffers.append((key, self._buffers.pop(key), codec))
            self._buffered_bytes -= self._buffer_sizes.pop(key)
        self._pending.append(self._workers.submit(_compress_buffers, buffers))
        self._store_compressed(self._max_pending)

    def _store_compressed(self, max_pending: int) -> None:
        while len(self._pending) > max_pending or (self._pending and self._pending[0].done()):
            for key, data in self._pending.popleft().result():
                self._store(key, data)

    def _store(self, key: str, data: bytes) -> None:
        path = self._paths[key]
        self._file_sizes[key] += len(data)
        if key not in self._files and len(self._files) < _MAX_OPEN_FILES:
            create_parent_directory(path)
            self._files[key] = self._open_files.enter_context(open_output(path))
        if key in self._files:
            self._files[key].write(data)
            return
        with translate_os_errors(path, "{} cannot be staged in TMPDIR:"):
            self._spooled[key].extend((self._spool.tell(), self._spool.write(data)))

    @cached_property
    def _spool(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile())

    def finish(self) -> dict[str, int]:
        """Flush the buffers, and return the size of each file."""
        self._flush_buffers(list(self._buffers))
        self._store_compressed(0)
        self._reject_aliased_directories()
        return self._file_sizes

    def _reject_aliased_directories(self) -> None:
        """One file would replace another if the file system ignores the case of `A` and `a`."""
        paths: dict[tuple[int, int, str], Path] = {}
        for path in (path for path in self._paths.values() if isinstance(path, Path)):
            create_parent_directory(path)
            status = path.parent.stat()
            other = paths.setdefault((status.st_dev, status.st_ino, path.name), path)
            if status.st_ino and other != path:
                raise FileError(
                    f"{format_path(other)} and {format_path(path)} are the same file on this "
                    "file system, so the partitions need another one"
                )

    def commit(self, committers: Executor) -> None:
        """Make every file durable and visible. The spooled ones are written on `committers`."""
        results = committers.map(
            self._commit_spooled, self._spooled, buffersize=4 * MIN_COMMIT_THREAD_COUNT
        )
        self._open_files.close()
        deque(results, maxlen=0)

    def _commit_spooled(self, key: str) -> None:
        """After another file's error, the spool is closed, so this raises and commits nothing."""
        with open_output(self._paths[key]) as file:
            for offset, size in batched(self._spooled[key], 2, strict=True):
                with self._spool_lock:
                    self._spool.seek(offset)
                    data = self._spool.read(size)
                file.write(data)
