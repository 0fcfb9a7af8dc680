"""An input and the locations of its outputs."""

import io
import os
import stat
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._files import AnyPath, format_path, get_file_signature, write_all
from .._remote import RemotePath
from .._tables.source import TableFile
from ..errors import OptionError
from .annotator import KEPT, MALFORMED, REJECTED
from .cutoffs import Cutoff


class OutputStream:
    """Standard output or an open file, which is written to directly and stays open."""

    def __init__(self, file: Any) -> None:
        self.file = sys.stdout if file is None else file
        # What the caller has printed comes first.
        self.flush()
        self._target: Any = getattr(self.file, "buffer", self.file)

    def write(self, data: bytes) -> None:
        if not isinstance(self._target, io.TextIOBase):
            write_all(self._target, data)
            return
        try:
            self._target.write(data.decode())
        except UnicodeDecodeError:
            raise OptionError("the output is not UTF-8 text, so it needs a binary file") from None

    def flush(self) -> None:
        if hasattr(self.file, "flush"):
            self.file.flush()


@dataclass(frozen=True)
class Destination:
    """The value of `output` or of `rejected`."""

    location: AnyPath | OutputStream
    is_directory: bool


@dataclass(frozen=True)
class Shard:
    """One input. Its outputs have keys: KEPT, REJECTED, MALFORMED, or a partition's directory."""

    # A path, or a stream that is open already.
    source: AnyPath | TableFile
    # The input's relative path, which it keeps in an output directory.
    relative_name: str
    # By KEPT, and by REJECTED if there is such an output.
    destinations: Mapping[str, Destination]
    is_partitioned: bool
    # For `keep_top`: the file that holds the predictions between the passes, and their result.
    cache_path: AnyPath | None = None
    cutoffs: list[Cutoff] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.source.name if isinstance(self.source, TableFile) else format_path(self.source)

    @property
    def source_id(self) -> str | None:
        """The input's identity in a checkpoint. A stream has none."""
        return None if isinstance(self.source, TableFile) else str(self.source.resolve())

    def get_source_signature(self) -> list[int] | None:
        return None if isinstance(self.source, TableFile) else get_file_signature(self.source)

    @property
    def has_output_stream(self) -> bool:
        return any(isinstance(x.location, OutputStream) for x in self.destinations.values())

    @property
    def is_resumable(self) -> bool:
        return not (isinstance(self.source, TableFile) or self.has_output_stream)

    @property
    def table_keys(self) -> list[str]:
        """The keys of the tables that are written even if they have no rows."""
        return [key for key in self.destinations if not (key == KEPT and self.is_partitioned)]

    @property
    def anchor(self) -> AnyPath | None:
        """The path beside which the checkpoint and the malformed rows are stored."""
        return next(filter(None, map(self.get_path, self.destinations)), None)

    def get_hidden_path(self, suffix: str) -> AnyPath | None:
        anchor = self.anchor
        return None if anchor is None else anchor.with_name(f".{anchor.name}.{suffix}")

    def get_destination(self, key: str) -> Destination:
        return self.destinations[REJECTED if key == REJECTED else KEPT]

    def get_path(self, key: str) -> AnyPath | None:
        """Return the path of an output, or None if it is a stream or has no location."""
        if key == MALFORMED:
            anchor = self.anchor
            return None if anchor is None else anchor.with_name(f"{anchor.name}.malformed")
        destination = self.get_destination(key)
        if isinstance(location := destination.location, OutputStream):
            return None
        directory = "" if key in (KEPT, REJECTED) else key
        return location / (directory + self.relative_name) if destination.is_directory else location

    def get_paths(self, keys: list[str]) -> dict[str, AnyPath]:
        return {key: path for key in keys if (path := self.get_path(key)) is not None}


def identify_file(file: AnyPath | Any) -> object:
    """Return a value that all names of a regular file share, or None if there is no such file."""
    if isinstance(file, RemotePath):
        return str(file)
    try:
        status = os.stat(file if isinstance(file, os.PathLike) else file.fileno())
    except OSError, AttributeError, ValueError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
