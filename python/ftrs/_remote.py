"""Files behind URLs. Every request goes through fsspec, and is retried a few times."""

import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import PurePosixPath
from time import sleep
from typing import Any, NamedTuple

from ._credentials import USERINFO, redact_message
from ._messages import escape_controls
from .errors import Error, FileError, MissingFileError

_URL = re.compile(rf"([A-Za-z][A-Za-z\d+.-]+)://({USERINFO}?)([^/?]*)([^?]*)(.*)", re.DOTALL)
# The seconds to wait before each retry. A protocol's client may also retry within one attempt.
_RETRY_DELAYS = (1, 2, 4)
_HTTP_TIMEOUT_SECONDS = 60
_REQUEST_BYTES = 8 << 20
# An object in these stores appears only when its upload completes, and a rename would copy it.
_OBJECT_STORES = ("s3", "s3a", "gs", "gcs", "abfs", "abfss", "az", "oci", "oss", "hf")
_MAX_S3_PARTS = 10_000
# The keys of `info` that change with a file's content, in the order of preference.
_VERSION_KEYS = ("ETag", "etag", "mtime", "modify", "last_modified", "Last-Modified", "created")


def is_url(source: Any) -> bool:
    return isinstance(source, RemotePath) or (isinstance(source, str) and bool(_URL.match(source)))


class RemotePath(NamedTuple):
    """A URL with a subset of `pathlib.Path`'s methods. As a string, it has no credentials."""

    protocol: str
    host: str
    path: PurePosixPath
    # With its @, or empty.
    userinfo: str = ""
    # With its ?, or empty.
    query: str = ""
    # The path as it was written, if that is not `path`: to a web server, a//b is not a/b.
    literal_path: str = ""

    @classmethod
    def parse(cls, url: str) -> RemotePath:
        match = _URL.match(url)
        assert match is not None
        protocol, userinfo, host, literal_path, query = match.groups()
        path = PurePosixPath("/", literal_path.lstrip("/"))
        is_normal = literal_path.rstrip("/") == str(path).rstrip("/")
        return cls(protocol.lower(), host, path, userinfo, query, "" if is_normal else literal_path)

    def __str__(self) -> str:
        return f"{self.protocol}://{self.host}{self.literal_path or str(self.path).rstrip('/')}"

    def __repr__(self) -> str:
        return f"RemotePath({str(self)!r})"

    def __truediv__(self, name: str | os.PathLike[str]) -> RemotePath:
        return self._with_path(self.path / name)

    def _with_path(self, path: PurePosixPath) -> RemotePath:
        return self._replace(path=path, literal_path="")

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def stem(self) -> str:
        return self.path.stem

    @property
    def suffix(self) -> str:
        return self.path.suffix

    @property
    def parts(self) -> tuple[str, ...]:
        return f"{self.protocol}://", self.host, *self.path.parts[1:]

    @property
    def parent(self) -> RemotePath:
        return self._with_path(self.path.parent)

    @property
    def parents(self) -> list[RemotePath]:
        return [*map(self._with_path, self.path.parents)]

    def with_name(self, name: str) -> RemotePath:
        return self._with_path(self.path.with_name(name))

    def relative_to(self, other: Any) -> PurePosixPath:
        return self.path.relative_to(other.path)

    def absolute(self) -> RemotePath:
        return self

    def resolve(self) -> RemotePath:
        return self

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """Do nothing, since `upload` creates the directories that it needs."""

    def exists(self) -> bool:
        return self._get_type() is not None

    def is_dir(self) -> bool:
        return self._get_type() == "directory"

    def _get_type(self) -> str | None:
        # fsspec's own `exists` and `isdir` would report a failed request as a missing file.
        with suppress(MissingFileError):
            return str(self._request("opened", lambda fs, path: fs.info(path))["type"])
        return None

    def get_signature(self) -> list[int]:
        """Return the size and a checksum of the version, which change when the content does."""
        return _get_signature(self._request("opened", lambda fs, path: fs.info(path)))

    def list_files(self) -> list[RemotePath]:
        """Return the files below this directory, at any depth."""

        def find_names(fs: Any, path: str) -> list[str]:
            names = fs.find(path, on_error="raise") if self._has_directories else fs.find(path)
            # Consoles represent a directory by an empty object whose name ends with a slash.
            return [x.removeprefix(path).lstrip("/") for x in names if not x.endswith("/")]

        return sorted(self / name for name in self._request("listed", find_names) if name)

    def read_bytes(self) -> bytes:
        return b"".join(self.read_chunks())

    def read_chunks(self) -> Iterator[bytes]:
        """Yield the content. After a failed request, continue from the same offset."""
        file: Any = None
        offset, signatures, open_files = 0, list[list[int]](), ExitStack()

        def open_at_offset(fs: Any, path: str) -> Any:
            open_files.close()
            if (info := fs.info(path))["type"] == "directory":
                raise IsADirectoryError("a directory needs text_column= or label_from_path=")
            signatures.append(_get_signature(info))
            if signatures[-1] != signatures[0]:
                raise FileError(f"{escape_controls(str(self))} changed while it was being read")
            if not self._is_http:
                opened = open_files.enter_context(fs.open(path, cache_type="none"))
                opened.seek(offset)
                return opened
            # One streaming request, because many web servers ignore ranges.
            opened = open_files.enter_context(fs.open(path, block_size=0))
            while opened.tell() < offset and opened.read(min(offset - opened.tell(), 1 << 20)):
                pass
            return opened

        def read_chunk(fs: Any, path: str) -> bytes:
            nonlocal file
            # After an exception, `file` is None, so that the next attempt opens it again.
            opened, file = file or open_at_offset(fs, path), None
            chunk = bytes(opened.read(_REQUEST_BYTES))
            if not chunk and offset < signatures[0][0]:
                raise ConnectionError(f"the response ended after {offset:,} bytes")
            file = opened
            return chunk

        with open_files:
            while chunk := self._request("read", read_chunk):
                offset += len(chunk)
                yield chunk

    def upload(self, local_path: str) -> None:
        """Replace this file with a copy of `local_path`. No reader sees a part of it."""

        def put_file(fs: Any, path: str) -> None:
            if not self._has_directories:
                # s3fs would hold ten parts of 50 MB in memory.
                part_bytes = max(_REQUEST_BYTES, os.path.getsize(local_path) // _MAX_S3_PARTS + 1)
                is_s3 = self.protocol.startswith("s3")
                fs.put_file(local_path, path, **({"chunksize": part_bytes} if is_s3 else {}))
                return
            directory = path.removesuffix(self.name)
            fs.makedirs(directory, exist_ok=True)
            fs.put_file(local_path, temporary := f"{directory}.{self.name}.ftrs-upload")
            fs.mv(temporary, path)

        self._request("written", put_file)

    def validate_writable(self) -> None:
        """Raise if the protocol is read-only, or its package is missing. This sends no request."""
        if self._is_http:
            raise FileError(f"{escape_controls(str(self))} cannot be written: HTTP is read-only")
        self._import_fsspec()

    def unlink(self, missing_ok: bool = False) -> None:
        with suppress(*([MissingFileError] if missing_ok else [])):
            self._request("deleted", lambda fs, path: fs.rm_file(path))

    @property
    def _is_http(self) -> bool:
        return self.protocol in ("http", "https")

    @property
    def _has_directories(self) -> bool:
        return self.protocol not in _OBJECT_STORES

    def _import_fsspec(self) -> Any:
        name = escape_controls(str(self))
        try:
            fsspec = import_module("fsspec")
        except ImportError:
            raise FileError(f"{name} needs fsspec: pip install 'ftrs[remote]'") from None
        try:
            fsspec.get_filesystem_class(self.protocol)
        except (ImportError, ValueError) as error:
            # fsspec's message names the protocol's package.
            raise FileError(f"{name} cannot be opened: {error}") from None
        return fsspec

    def _open_file_system(self) -> tuple[Any, str]:
        fsspec = self._import_fsspec()
        # A cached listing would hide what other processes write.
        options: dict[str, Any] = {"use_listings_cache": False}
        if self._is_http:
            # By default, a response must end within five minutes, and a signature is re-encoded.
            seconds = _HTTP_TIMEOUT_SECONDS
            timeout = import_module("aiohttp").ClientTimeout(
                sock_connect=seconds, sock_read=seconds
            )
            options |= {"client_kwargs": {"timeout": timeout}, "encoded": bool(self.query)}
            # fsspec's own retries would log the URL with its credentials.
            options["retries"] = 0
        url = str(self).replace("://", f"://{self.userinfo}", 1) + self.query
        fs, path = fsspec.url_to_fs(url, **options)
        return fs, path

    def _request[T](self, participle: str, call: Callable[[Any, str], T]) -> T:
        """Return `call(file_system, path)`, which is retried unless its error is permanent."""
        for delay in (*_RETRY_DELAYS, None):
            try:
                return call(*self._open_file_system())
            except Error:
                raise
            # Each protocol's client has its own exception types.
            except Exception as error:
                cause = _get_cause(error) if self._is_http else error
            if delay is None or _is_permanent(cause):
                break
            sleep(delay)
        # This is outside the handler, so that the library's exception is not chained to ours.
        message = f"{self} cannot be {participle}"
        if isinstance(cause, FileNotFoundError) or getattr(cause, "status", None) == 404:
            raise MissingFileError(escape_controls(f"{message}: no such file or bucket"))
        if delay is None:
            message += f" after {len(_RETRY_DELAYS) + 1} attempts"
        reason = redact_message(f"{type(cause).__name__}: {cause}", self.userinfo, self.query)
        raise FileError(escape_controls(f"{message}: {reason}"))


def _get_signature(info: dict[str, Any]) -> list[int]:
    version = next((info[key] for key in _VERSION_KEYS if info.get(key)), "")
    return [int(info.get("size") or 0), zlib.crc32(str(version).strip('"').encode())]


def _get_cause(error: Exception) -> BaseException:
    """fsspec reports every failure of an HTTP request for metadata as a missing file."""
    return (isinstance(error, FileNotFoundError) and error.__cause__) or error


def _is_permanent(error: BaseException) -> bool:
    if isinstance(status := getattr(error, "status", None), int):
        return 400 <= status < 500 and status not in (408, 429)
    permanent = FileNotFoundError, PermissionError, IsADirectoryError, NotImplementedError
    return isinstance(error, (*permanent, TypeError, ValueError))
