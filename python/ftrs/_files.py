"""Opens local files and URLs, and reads them as chunks of UTF-8."""

import codecs
import io
import os
import select
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Protocol

from ._core import Decompressor, OutputFile
from ._credentials import CHAIN_SEPARATOR, redact_url
from ._messages import escape_controls
from ._remote import RemotePath, is_url
from .errors import DataError, Error, FileError, MissingFileError, OptionError

AnyPath = Path | RemotePath
CHUNK_BYTES = 256 << 10
# The codec that each file name suffix stands for.
CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd"}


class Writer(Protocol):
    def write(self, data: bytes, /) -> object: ...


def is_path(source: Any) -> bool:
    return isinstance(source, (str, bytes, os.PathLike, RemotePath))


def is_standard_stream(path: Any) -> bool:
    return not isinstance(path, RemotePath) and os.fsdecode(path) == "-"


def parse_path(source: Any) -> AnyPath:
    """Convert a path or a URL. A file:// URL gives a local path."""
    if isinstance(source, RemotePath):
        return source
    # The path classes of cloud libraries have the URL as their string.
    name = str(source) if is_url(str(source)) else os.fsdecode(source)
    if CHAIN_SEPARATOR.search(name):
        raise OptionError(f"{format_path(name)} is a chained URL, which is not supported")
    if name.startswith(("file:///", "file://localhost/")):
        return Path.from_uri(name)
    if name.startswith("file://"):
        raise OptionError(f"{format_path(name)} names a host; a local URL starts with file:///")
    return RemotePath.parse(name) if is_url(name) else Path(name)


def format_path(path: Any) -> str:
    """Return `path` as a string that is safe to encode and to print, and has no credentials."""
    name = str(path) if isinstance(path, RemotePath) else redact_url(os.fsdecode(path))
    return escape_controls(name.encode("utf-8", "replace").decode())


def get_file_signature(source: str | os.PathLike[str] | RemotePath) -> list[int]:
    """Return the size and the modification time or version, which change when the content does."""
    if isinstance(path := parse_path(source), RemotePath):
        return path.get_signature()
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns]


@contextmanager
def translate_os_errors(path: Any, error_template: str = "{} cannot be opened!") -> Iterator[None]:
    """Raise `FileError` in place of `OSError`, with `path` formatted into `error_template`."""
    try:
        yield
    except Error:
        raise
    except OSError as error:
        message = f"{error_template.format(format_path(path)[:200])} {error.strerror}"
        if isinstance(error, IsADirectoryError):
            message += "; a directory needs text_column= or label_from_path="
        error_type = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise error_type(message) from None


def _reject_empty_compressed(path: AnyPath) -> None:
    if path.suffix.lower() in CODECS:
        raise DataError(f"{format_path(path)} has no bytes, so it was not written completely")


def open_file(path: Path, error_template: str = "{} cannot be opened!") -> IO[bytes]:
    """Open `path` for unbuffered reading. An empty file with a codec's suffix is an error."""
    if os.path.isfile(path) and os.path.getsize(path) == 0:
        _reject_empty_compressed(path)
    with translate_os_errors(path, error_template):
        return open(path, "rb", buffering=0)


def read_path_chunks(
    path: AnyPath, error_template: str = "{} cannot be opened!"
) -> Iterator[bytes]:
    """Yield the content of a local file or a URL."""
    if isinstance(path, Path):
        with open_file(path, error_template) as file:
            yield from read_chunks(file)
        return
    chunk = b""
    for chunk in path.read_chunks():
        yield from (chunk[x : x + CHUNK_BYTES] for x in range(0, len(chunk), CHUNK_BYTES))
    if not chunk:
        _reject_empty_compressed(path)


def create_temporary_copy(name: str, chunks: Iterable[bytes]) -> IO[bytes]:
    """Return a closed file in `TMPDIR` with `chunks`. It is deleted when nothing refers to it."""
    from tempfile import NamedTemporaryFile

    with translate_os_errors(name, "{} cannot be copied to TMPDIR:"):
        copy = NamedTemporaryFile(prefix="ftrs-", delete_on_close=False)  # noqa: SIM115
        try:
            copy.writelines(chunks)
        finally:
            copy.close()
    return copy


@contextmanager
def open_local_copy(source: Any) -> Iterator[str]:
    """Yield a local path with the content of `source`. A download is deleted afterwards."""
    if isinstance(path := parse_path(source), Path):
        yield _get_local_name(source, path)
        return
    copy = create_temporary_copy(format_path(path), path.read_chunks())
    yield copy.name


def open_output(target: Any) -> AbstractContextManager[Writer]:
    """Return a file that replaces the path or URL `target` if its `with` block succeeds."""
    if isinstance(path := parse_path(target), Path):
        return OutputFile(_get_local_name(target, path))
    return _stage_upload(path)


def _get_local_name(source: Any, path: Path) -> str:
    """`Path` drops a trailing slash, which would turn the name of a directory into a file's."""
    return str(path) if is_url(str(source)) else os.fsdecode(source)


class _StagedFile:
    """A file in `TMPDIR` that holds no descriptor between writes, since there may be thousands."""

    def __init__(self, name: str) -> None:
        self._name, self.copy = name, create_temporary_copy(name, ())

    def write(self, data: bytes) -> None:
        with (
            translate_os_errors(self._name, "{} cannot be staged in TMPDIR:"),
            open(self.copy.name, "ab") as file,
        ):
            file.write(data)


@contextmanager
def _stage_upload(path: RemotePath) -> Iterator[Writer]:
    """Only an upload from a complete local file can be retried from its start."""
    path.validate_writable()
    file = _StagedFile(format_path(path))
    try:
        yield file
        path.upload(file.copy.name)
    finally:
        del file.copy


def write_all(file: Any, data: bytes) -> None:
    """Write to a binary file. An unbuffered one, as under `python -u`, may accept only a part."""
    if not isinstance(file, io.RawIOBase):
        file.write(data)
        return
    remaining = memoryview(data)
    while remaining:
        if (byte_count := file.write(remaining)) is None:
            raise FileError("the output is in non-blocking mode, and its buffer is full")
        remaining = remaining[byte_count:]


def format_file_name(file: Any) -> str:
    return format_path(str(getattr(file, "name", "the file")))


def is_text_mode(file: Any) -> bool:
    """Return whether a file object decodes its content, so that no `encoding` applies."""
    return isinstance(file.read(0), str)


def read_chunks(file: Any) -> Iterator[bytes]:
    """Yield the content of a binary or text file object."""
    read = getattr(file, "read1", file.read)
    while chunk := read(CHUNK_BYTES):
        yield chunk.encode("utf-8", "surrogateescape") if isinstance(chunk, str) else bytes(chunk)


def read_pipe_chunks(descriptor: int) -> Iterator[bytes]:
    """Yield a pipe's bytes without delay, merging reads while the writer keeps the pipe full."""
    min_bulk_read, max_chunk = 32 << 10, 4 << 20
    while part := os.read(descriptor, 1 << 20):
        parts = [part]
        # Windows cannot select on a pipe, so there each read is one chunk.
        with suppress(OSError):
            while len(parts[-1]) >= min_bulk_read and sum(map(len, parts)) < max_chunk:
                if not select.select([descriptor], [], [], 0.001)[0]:
                    break
                parts.append(os.read(descriptor, 1 << 20))
        yield b"".join(parts)


def get_codec_name(encoding: str) -> str:
    """Return Python's canonical name for a text encoding."""
    try:
        b"x".decode(encoding, "ignore")
    except LookupError, UnicodeError:
        raise OptionError(f"unknown encoding {encoding!r}") from None
    return codecs.lookup(encoding).name


def transcode(name: str, chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    """Decompress `chunks` and convert them to UTF-8. Undecodable bytes pass through unchanged."""
    try:
        for text in codecs.iterdecode(Decompressor(name, chunks), encoding, "surrogateescape"):
            yield text.encode("utf-8", "surrogateescape")
    except UnicodeError as error:
        raise DataError(f"{name} is not {encoding}: {error}") from None
