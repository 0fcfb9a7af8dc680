"""Assigns outputs to the inputs, and rejects plans that would lose data."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._files import (
    CODECS,
    AnyPath,
    format_path,
    get_file_signature,
    is_path,
    is_standard_stream,
    parse_path,
    translate_os_errors,
)
from .._remote import RemotePath
from .._tables.discovery import TABLE_SUFFIXES, list_directory, split_suffix
from .._tables.source import TableFile, create_table_file
from ..errors import OptionError
from .annotator import KEPT, MALFORMED, REJECTED, Selection
from .checkpoint import RECORD_SUFFIX, Checkpoint
from .shards import Destination, OutputStream, Shard, identify_file

# An output with one of these suffixes is meant as a file, even if its format is unsupported.
_FILE_SUFFIXES = (
    *TABLE_SUFFIXES,
    ".txt",
    ".tab",
    ".xls",
    ".ods",
    ".arrow",
    ".feather",
    ".orc",
    ".avro",
)


class Plan(NamedTuple):
    shards: list[Shard]
    destinations: dict[str, Destination]
    ignored: list[AnyPath]
    # The resolved paths of the files that must not be overwritten.
    protected_paths: frozenset[str]


def _is_stream(value: Any) -> bool:
    return not is_path(value) or is_standard_stream(value)


def _parse_destination(argument: str, value: Any) -> Destination:
    if not is_path(value) and not hasattr(value, "write"):
        raise OptionError(f"{argument} must be a path, a URL or an open file, not {value!r}")
    if _is_stream(value):
        return Destination(OutputStream(None if is_path(value) else value), False)
    if isinstance(path := parse_path(value).absolute(), RemotePath):
        path.validate_writable()
    has_file_suffix = split_suffix(path)[1] in _FILE_SUFFIXES or path.suffix.lower() in CODECS
    if isinstance(path, Path) and not has_file_suffix and path.exists() and not path.is_dir():
        raise OptionError(
            f"{argument} is {format_path(path)}, which is neither a directory nor a table's name; "
            "- is standard output"
        )
    has_slash = format_path(value).endswith(("/", os.sep))
    return Destination(path, has_slash or not has_file_suffix or path.is_dir())


def create_plan(
    inputs: Sequence[Any],
    output: Any,
    rejected: Any,
    selection: Selection,
    encoding: str | None,
    model_paths: Sequence[AnyPath],
) -> Plan:
    """Return the shards. No output is an input, a model, or another output."""
    destinations = {KEPT: _parse_destination("output", output)}
    if rejected is not None:
        destinations[REJECTED] = _parse_destination("rejected", rejected)
    if selection.partition_by and not destinations[KEPT].is_directory:
        raise OptionError("partition_by (--partition-by) needs a directory as the output")
    if not inputs:
        raise OptionError("there is no input to annotate")
    shards, ignored, nested = dict[object, Shard](), list[AnyPath](), list[AnyPath]()
    for value in inputs:
        for source, name in _iter_sources(value, destinations, ignored, nested):
            key = source.resolve() if isinstance(source, (Path, RemotePath)) else id(source)
            is_pipe = isinstance(source, Path) and source.exists() and not source.is_file()
            if isinstance(key, int) or (is_pipe and selection.keep_top):
                is_reread = bool(selection.keep_top)
                source = create_table_file(source, encoding, is_reread=is_reread)
            if key not in shards:
                shards[key] = Shard(source, name, destinations, bool(selection.partition_by))
            elif not isinstance(source, TableFile):
                ignored.append(source)
    if nested:
        outputs = {x for s in shards.values() for x in Checkpoint(s).get_recorded_paths().values()}
        resolved_outputs = {path.resolve() for path in outputs}
        ignored += [x for x in nested if x.resolve() not in resolved_outputs and not _is_output(x)]
    sources = [x.source for x in shards.values() if not isinstance(x.source, TableFile)]
    # The ignored paths include the tables that were in a nested output directory before.
    protected = [*model_paths, *sources, *ignored]
    open_inputs = [sys.stdin if is_path(x) else x for x in inputs if _is_stream(x)]
    _reject_collisions(list(shards.values()), destinations, protected, open_inputs)
    resolved = (str(path.resolve()) for path in (protected if selection.partition_by else ()))
    return Plan(list(shards.values()), destinations, ignored, frozenset(resolved))


def _is_output(path: AnyPath) -> bool:
    name = path.name.removesuffix(".malformed")
    return path.with_name(f".{name}.{RECORD_SUFFIX}").exists()


def _iter_sources(
    value: Any, destinations: dict[str, Destination], ignored: list[AnyPath], nested: list[AnyPath]
) -> Iterator[tuple[Any, str]]:
    """Yield the tables of one input, each with its relative name.

    Files that are not tables are appended to `ignored`, and those in an output to `nested`.
    """
    if _is_stream(value):
        if not is_path(value) and not hasattr(value, "read"):
            raise OptionError(f"an input must be a path, a URL or an open file, not {value!r}")
        name = getattr(value, "name", None)
        is_named = isinstance(name, str) and name[:1] != "<"
        yield (value, os.path.basename(str(name)) if is_named else "stdin")
        return
    path = parse_path(value).absolute()
    if not path.is_dir():
        # A missing input is reported before any other is read.
        with translate_os_errors(path):
            get_file_signature(path)
        yield path, path.name
        return
    # An output may be inside an input directory, and its files are not inputs.
    locations = (destination.location for destination in destinations.values())
    roots = [x.resolve() for x in locations if not isinstance(x, OutputStream)]
    roots = [root for root in roots if path.resolve() in root.parents]
    files, skipped = list_directory(path)
    for is_table, file in [*((True, x) for x in files), *((False, x) for x in skipped)]:
        if any(root in (resolved := file.resolve(), *resolved.parents) for root in roots):
            nested.append(file)
        elif is_table:
            yield file, file.relative_to(path).as_posix()
        else:
            ignored.append(file)


def _reject_collisions(
    shards: list[Shard],
    destinations: dict[str, Destination],
    protected: list[AnyPath],
    open_inputs: list[Any],
) -> None:
    inputs = {identify_file(path): format_path(path) for path in protected}
    inputs |= {identify_file(file): "stream" for file in open_inputs}
    inputs.pop(None, None)
    streams = [
        x.location.file for x in destinations.values() if isinstance(x.location, OutputStream)
    ]
    if len(streams) > 1 and streams[0] is streams[1]:
        raise OptionError("output and rejected cannot be the same stream")
    for input_name in filter(None, map(inputs.get, map(identify_file, streams))):
        raise OptionError(f"the output stream would overwrite the input {input_name}")
    writers = dict[AnyPath, tuple[Shard, str]]()
    for shard in shards:
        for key, path in shard.get_paths([*shard.destinations, MALFORMED]).items():
            other, other_key = writers.setdefault(path.resolve(), (shard, key))
            if other_key != key:
                raise OptionError(
                    f"{other_key} and {key} rows would both be written to {format_path(path)}"
                )
            if other is not shard:
                is_directory = shard.get_destination(key).is_directory
                advice = (
                    "their directory as the input" if is_directory else "a directory as the output"
                )
                raise OptionError(
                    f"{other.name} and {shard.name} would both be written to {format_path(path)}; "
                    f"give {advice}"
                )
            is_written = key != KEPT or not shard.is_partitioned
            if is_written and (overwritten := inputs.get(identify_file(path))):
                raise create_overwrite_error(path, overwritten)


def create_overwrite_error(path: AnyPath, input_name: str) -> OptionError:
    return OptionError(f"the output {format_path(path)} would overwrite the input {input_name}")
