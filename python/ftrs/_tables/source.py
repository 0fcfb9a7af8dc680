"""A table's bytes: a local file, a URL or a stream."""

import codecs
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from .._core import Decompressor
from .._files import (
    CHUNK_BYTES,
    AnyPath,
    create_temporary_copy,
    format_file_name,
    format_path,
    get_codec_name,
    is_path,
    is_standard_stream,
    is_text_mode,
    open_file,
    parse_path,
    read_chunks,
    read_path_chunks,
    transcode,
    translate_os_errors,
)

# More than the head of a file in which its layout is searched for.
_MAX_REPLAY_MEMORY_BYTES = 32 << 20
_UTF_16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class _ReplayableStream:
    """Records a stream, so that each reader starts at its beginning. It is for one thread."""

    def __init__(self, name: str, chunks: Iterator[bytes]) -> None:
        self._name, self._chunks, self._recorded_bytes = name, chunks, 0
        self._recording = SpooledTemporaryFile(_MAX_REPLAY_MEMORY_BYTES)  # noqa: SIM115
        self.is_recording = True

    def __del__(self) -> None:
        self._recording.close()

    def read(self) -> Iterator[bytes]:
        offset = 0
        while True:
            if offset < self._recorded_bytes:
                self._recording.seek(offset)
                chunk = self._recording.read(CHUNK_BYTES)
            elif not (chunk := next(self._chunks, b"")):
                return
            elif self.is_recording:
                with translate_os_errors(self._name, "{} cannot be copied to TMPDIR:"):
                    self._recording.seek(offset)
                    self._recorded_bytes += self._recording.write(chunk)
            offset += len(chunk)
            yield chunk


class TableFile:
    """The content of one table. A stream can be read repeatedly until `start_last_pass`."""

    def __init__(
        self,
        name: str,
        path: AnyPath | None,
        encoding: str | None,
        stream: Iterator[bytes] | None = None,
        is_reread: bool = False,
    ) -> None:
        """`name` is for messages. `path` gives the suffix, and without `stream` the content."""
        self.name, self.path, self._encoding = name, path or Path(name), encoding
        self._stream = None if stream is None else _ReplayableStream(name, stream)
        self._is_reread, self.is_stream = is_reread, stream is not None
        self.read_raw: Callable[[], Iterator[bytes]] = (
            partial(read_path_chunks, self.path) if self._stream is None else self._stream.read
        )

    @property
    def is_single_pass(self) -> bool:
        """Whether a second pass would cost a copy in `TMPDIR`."""
        return self.is_stream and not self._is_reread

    def start_last_pass(self) -> None:
        """Declare that only one reader continues, so that a stream is no longer recorded."""
        if self._stream is not None:
            self._stream.is_recording = self._is_reread

    def make_local(self) -> tuple[str, IO[bytes] | None]:
        """Return a path for random access, and its temporary file if this is a stream or a URL.

        The path is valid for as long as the caller keeps that file.
        """
        if isinstance(self.path, Path) and not self.is_stream:
            return str(self.path), None
        self.start_last_pass()
        copy = create_temporary_copy(self.name, self.read_raw())
        return copy.name, copy

    def read_text(self, raw: Iterator[bytes] | None = None) -> tuple[Iterator[bytes], bool]:
        """Return the decompressed text as UTF-8, and whether it had a BOM or another encoding.

        `raw` is a result of `read_raw` that is already open.
        """
        chunks: Iterator[bytes] = Decompressor(self.name, raw or self.read_raw())
        first = next(chunks, b"")
        encoding = get_codec_name(self._encoding or "utf-8")
        if encoding == "utf-8" and first.startswith(_UTF_16_BOMS):
            encoding = "utf-16"
        if encoding != "utf-8":
            chunks = transcode(self.name, chain([first], chunks), encoding)
            first = next(chunks, b"")
        has_bom = first.startswith(codecs.BOM_UTF8)
        return chain([first.removeprefix(codecs.BOM_UTF8)], chunks), has_bom or encoding != "utf-8"


def create_table_file(
    source: Any,
    encoding: str | None,
    error_template: str = "{} cannot be opened!",
    is_reread: bool = False,
) -> TableFile:
    """Describe a path, a URL, "-" or a file object.

    With `is_reread`, the table can be opened repeatedly, which for a stream takes a copy.
    """
    path = None
    if not is_path(source):
        name = format_file_name(source)
        chunks, is_decoded = read_chunks(source), is_text_mode(source)
    elif is_standard_stream(source):
        name, stdin = "<stdin>", getattr(sys.stdin, "buffer", sys.stdin)
        chunks, is_decoded = read_chunks(stdin), is_text_mode(stdin)
    else:
        name = format_path(path := parse_path(source))
        if not isinstance(path, Path):
            return TableFile(name, path, encoding)
        if path.is_file() or path.is_dir() or not path.exists():
            open_file(path, error_template).close()
            return TableFile(name, path, encoding)
        chunks, is_decoded = read_path_chunks(path, error_template), False
    return TableFile(name, path, None if is_decoded else encoding, _merge_chunks(chunks), is_reread)


def _merge_chunks(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield full chunks. A pipe's first read may be too short to show the format's signature."""
    parts, byte_count = [], 0
    for chunk in chunks:
        parts.append(chunk)
        if (byte_count := byte_count + len(chunk)) >= CHUNK_BYTES:
            yield b"".join(parts)
            parts, byte_count = [], 0
    yield b"".join(parts)
