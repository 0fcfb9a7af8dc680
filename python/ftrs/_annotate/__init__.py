"""Appends models' predictions to tables, and filters and partitions their rows."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

from .. import _core
from .._files import format_path, is_path
from .._messages import write_stderr
from .._options import Threshold, validate_option
from .._tables.frames import get_frame_columns
from .._tables.options import LayoutArguments, parse_table_options
from ..errors import OptionError
from .annotator import Annotator, Selection
from .checkpoint import lock_output
from .executor import Job, ShardExecutor
from .models import ModelLoader, create_predictors, get_items, validate_names
from .plan import create_plan
from .run import Progress, Run
from .summary import Summary


def annotate(
    inputs: Any,
    output: Any,
    *,
    model: Mapping[str, Any] | None = None,
    score: Mapping[str, Any] | None = None,
    in_scope: Mapping[str, Any] | None = None,
    keep: str | Sequence[str] = (),
    keep_top: Mapping[str, float] | None = None,
    partition_by: str | Sequence[str] = (),
    rejected: Any = None,
    k: int = 1,
    threshold: Threshold = 0.0,
    segment: str | None = None,
    lowercase: bool = False,
    dtype: str = "float32",
    overwrite: bool = False,
    encoding: str | None = None,
    ray: bool = False,
    thread: int = 0,
    verbose: int = 2,
    **table: Unpack[LayoutArguments],
) -> Summary:
    """Copy tables with new columns. Running it again skips the files that are finished.

    If an input is invalid, the others are finished before its error is raised. The error's
    `summary` attribute then has the counts. A column's name with dots is a nested field.

    Args:
        inputs: CSV, TSV, JSON, Parquet, xlsx or text files, or directories of them. Each is a
            path, a URL, an open file, or "-" for standard input.
        output: A file for one input; or a directory, in which each input keeps its name and
            format. It may be a URL, an open file, or "-" for standard output.
        model: By name, a model or its path. It adds the columns NAME and NAME_probability.
        score: By name, a pair of a model and a label or labels; or a model whose labels are
            numbers. It adds the column NAME, with the result of `Model.score`.
        in_scope: By name, a model. It adds the column NAME, from `Model.score_in_scope`.
        keep: Conditions on new or existing columns that a row must all meet, such as
            "lang=en,de" and "quality>=0.3".
        keep_top: By column name, the fraction to keep, highest first, of the rows in all inputs
            that meet `keep`.
        partition_by: Columns by whose values the rows are written to OUTPUT/COLUMN=VALUE/.
        rejected: An output for the rows that are not kept, or that lack a partition's value.
        k: Unless 1, each `model` gives a list of up to `k` labels, and NAME_probabilities; -1 is
            unlimited.
        threshold: The minimum probability of a label, or a dict with one for each label.
        segment: "line" or "paragraph". Each `model` also adds NAME_spans and NAME_fractions.
        lowercase: Passed to `load_model` for every model, as is `dtype`.
        overwrite: Also replace outputs that were edited, or that come from another input.
        ray: Distribute the files over a Ray cluster. `thread` is then per task, and 1 by default.
        table: `text_column`, `header`, `delimiter` and the other options for reading tables.
            With `skip_malformed`, malformed rows are written to a file beside the output.
    """
    table_options = parse_table_options(table, LayoutArguments)
    threads = validate_option("thread", thread)
    selection = Selection(
        _convert_to_list(keep),
        dict(get_items("keep_top", keep_top, "fraction")),
        list(dict.fromkeys(_convert_to_list(partition_by))),
        rejected is not None,
    )
    validate_names("partition_by", selection.partition_by)
    if rejected is not None and not selection.is_filtering:
        raise OptionError("rejected needs keep, keep_top or partition_by, or it would be empty")
    if get_frame_columns(inputs) is not None:
        raise OptionError(
            "annotate takes files; for a data frame, use Model.predict or Model.score"
        )
    if ray and find_spec("ray") is None:
        raise OptionError("ray=True (--ray) needs Ray: pip install 'ftrs[ray]'")
    loader = ModelLoader(threads, lowercase, dtype)
    predictors = create_predictors(loader, model, score, in_scope, k, threshold, segment)
    annotator = Annotator(predictors, selection)
    inputs = [inputs] if is_path(inputs) or hasattr(inputs, "read") else list(inputs)
    plan = create_plan(inputs, output, rejected, selection, encoding, loader.paths)
    columns = [x.describe(loader.get_fingerprint(x.model)) for x in predictors]
    settings = ascii([_core.__version__, columns, selection, table_options, encoding])
    shares_stream = len(plan.shards) > 1 and plan.shards[0].has_output_stream
    digest = hashlib.sha256(settings.encode()).hexdigest()
    job = Job(table_options, encoding, digest, overwrite, plan.protected_paths, shares_stream)

    progress = Progress(verbose >= 2)
    if ray:
        if not all(shard.is_resumable for shard in plan.shards):
            raise OptionError("ray=True (--ray) needs paths or URLs, not streams or open files")
        from .ray_executor import RayExecutor

        execute = RayExecutor(job, annotator, threads or 1).run
    else:
        thread_count = _core.resolve_thread_count(threads)
        execute = ShardExecutor(job, annotator, thread_count, progress.add_rows).run
    run, shards = Run(job, execute, progress, counts_rows=ray), plan.shards
    run.total.ignored = [format_path(path) for path in plan.ignored]
    with ExitStack() as stack:
        for destination in plan.destinations.values():
            stack.enter_context(lock_output(destination))
        if selection.keep_top:
            directory = Path(stack.enter_context(TemporaryDirectory(prefix="ftrs-")))
            shards = run.assign_cutoffs(shards, selection, directory)
        run.annotate_shards(shards)
    if verbose >= 1 and (run.total.files or not run.errors):
        write_stderr(str(run.total))
    if run.errors:
        raise run.create_error(len(plan.shards))
    return run.total


def _convert_to_list(value: str | Sequence[str] | None) -> list[str]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
