"""Records which input each output came from, so that a rerun resumes and overwrites safely."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from .._core import FileLock
from .._files import AnyPath, format_path, get_file_signature, open_output, translate_os_errors
from ..errors import FileError
from .annotator import KEPT, MALFORMED, REJECTED
from .partitions import PARTITION_KEY
from .shards import Destination, Shard
from .summary import Summary

RECORD_SUFFIX = "ftrs"


def read_record(path: AnyPath | None) -> dict[str, Any]:
    """Return the JSON object in a file, or an empty dict if there is no valid one."""
    try:
        content = b"" if path is None else path.read_bytes()
    except FileNotFoundError, NotADirectoryError:
        return {}
    with suppress(ValueError, TypeError):
        return dict(json.loads(content))
    return {}


def write_record(path: AnyPath | None, record: dict[str, Any]) -> None:
    if path is not None:
        create_parent_directory(path)
        with open_output(path) as file:
            file.write(json.dumps(record).encode())


def create_parent_directory(path: AnyPath) -> None:
    with translate_os_errors(path.parent, "{} cannot be created!"):
        path.parent.mkdir(parents=True, exist_ok=True)


def find_signature(path: AnyPath) -> list[int] | None:
    try:
        return get_file_signature(path)
    except FileNotFoundError, NotADirectoryError:
        return None


class Checkpoint:
    """A shard's two records: of its finished outputs, and of those that were about to appear."""

    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        self._path = shard.get_hidden_path(RECORD_SUFFIX)
        self._pending_path = shard.get_hidden_path(f"{RECORD_SUFFIX}-pending")

    @cached_property
    def _record(self) -> dict[str, Any]:
        return self._read_record(self._path)

    @cached_property
    def _pending(self) -> dict[str, Any]:
        return self._read_record(self._pending_path)

    def _read_record(self, path: AnyPath | None) -> dict[str, Any]:
        record = read_record(path)
        return record if isinstance(record.get("outputs"), dict) else {"outputs": {}}

    def _get_entry_name(self, key: str) -> str:
        """Names are relative where possible, so that an output directory can be moved."""
        if key not in (KEPT, REJECTED, MALFORMED):
            return key
        path = self._shard.get_path(key)
        assert path is not None
        return str(path) if key == REJECTED else path.name

    def get_recorded_paths(self) -> dict[str, AnyPath]:
        """Return, by key, the outputs that a record lists within the present destinations."""
        shard, names = self._shard, self._record["outputs"] | self._pending["outputs"]
        fixed_paths = shard.get_paths([*shard.destinations, MALFORMED])
        keys = [key for key in fixed_paths if self._get_entry_name(key) in names]
        if shard.destinations[KEPT].is_directory:
            keys += filter(PARTITION_KEY.fullmatch, names)
        return shard.get_paths(keys)

    def get_known_paths(self) -> dict[str, AnyPath]:
        """Return, by key, the paths that this run replaces or deletes whatever the rows are."""
        return (
            self._shard.get_paths([*self._shard.table_keys, MALFORMED]) | self.get_recorded_paths()
        )

    def _get_signatures(self, paths: Mapping[str, AnyPath]) -> dict[str, list[int]]:
        signatures = {self._get_entry_name(key): find_signature(x) for key, x in paths.items()}
        return {name: x for name, x in signatures.items() if x is not None}

    def _describe(self, settings: str, source_signature: list[int] | None) -> dict[str, Any]:
        return {
            "source": self._shard.source_id,
            "source_signature": source_signature,
            "settings": settings + repr(self._shard.cutoffs),
        }

    def load_summary(self, settings: str) -> Summary | None:
        """Return the counts if the outputs are current for the input and for `settings`."""
        shard, record = self._shard, self._record
        if not shard.is_resumable or "summary" not in record:
            return None
        with suppress(FileNotFoundError, LookupError, TypeError):
            expected = self._describe(settings, shard.get_source_signature())
            if (
                expected.items() <= record.items()
                and self._get_signatures(self.get_known_paths()) == record["outputs"]
            ):
                return Summary._from_record(record["summary"] | {"skipped_files": 1})
        return None

    def find_conflict(self, key: str, path: AnyPath) -> str | None:
        """Return why an output must not be replaced, if it exists and must not.

        A file that the caller named is protected only if it is an output that has been edited.
        """
        if (signature := find_signature(path)) is None:
            return None
        record, pending, name = self._record, self._pending, self._get_entry_name(key)
        source, recorded = self._shard.source_id, record["outputs"].get(name)
        is_named = not self._shard.get_destination(key).is_directory
        if pending.get("source") == source and pending["outputs"].get(name) == signature[0]:
            return None
        if recorded is not None and recorded != signature:
            return f"{format_path(path)} was edited or touched after annotate wrote it"
        if recorded is None and not (is_named and key != MALFORMED):
            return f"{format_path(path)} exists, and annotate has no record of writing it"
        if not is_named and (source is None or record.get("source") != source):
            other = repr(record.get("source") or "a stream")
            return f"{format_path(path)} was written from another input, {other}"
        return None

    def save_pending(self, output_sizes: Mapping[str, int]) -> None:
        """Delete the outputs of earlier runs that have no successor, and record the new ones.

        This record identifies the new outputs if a kill precedes `save_summary`.
        """
        for key, path in self.get_known_paths().items():
            if key not in output_sizes:
                path.unlink(missing_ok=True)
        sizes = {self._get_entry_name(key): size for key, size in output_sizes.items()}
        write_record(self._pending_path, {"source": self._shard.source_id, "outputs": sizes})

    def save_summary(
        self, settings: str, source_signature: list[int] | None, keys: list[str], summary: Summary
    ) -> Summary:
        """Record the outputs `keys`, and return `summary` as a rerun would load it."""
        record = self._describe(settings, source_signature)
        record["outputs"] = self._get_signatures(self._shard.get_paths(keys))
        write_record(self._path, record | {"summary": (counts := summary._to_record())})
        if self._pending_path is not None:
            self._pending_path.unlink(missing_ok=True)
        return Summary._from_record(counts)


@contextmanager
def lock_output(destination: Destination) -> Iterator[None]:
    """Hold a lock that excludes other runs from a local file or directory."""
    if not isinstance(output := destination.location, Path):
        yield
        return
    is_file = not destination.is_directory
    path = output.with_name(f".{output.name}.ftrs-lock") if is_file else output / ".ftrs-lock"
    create_parent_directory(path)
    if (lock := FileLock.try_acquire(str(path))) is None:
        raise FileError(
            f"{format_path(output)} is locked: another run of annotate is writing to it"
        )
    try:
        yield
    finally:
        with suppress(OSError):
            os.unlink(path)
        lock.release()
