"""The `evaluate` and `cross-validate` commands, and their flags."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from .._core import OutputFile
from .._files import format_path
from .._model import load_model
from .._options import Options
from ..errors import Error
from .commands import (
    check_writable,
    convert_repeated_flags,
    get_loading_options,
    parse_scoring_arguments,
    print_text,
)
from .flags import Flag, UsageError

if TYPE_CHECKING:
    from ..report import Report

_OUTPUT_FLAGS = (
    Flag("--json", None, "print the report as JSON"),
    Flag("--html", "PATH", "also write the report as a self-contained HTML file"),
)
EVALUATION_FLAGS = (
    *_OUTPUT_FLAGS,
    Flag("--mistakes", "N", "number of mistakes to list [10]", int),
    Flag("--baseline", "MODEL", "compare with this model; exit with 1 on a significant loss"),
)
CROSS_VALIDATION_FLAGS = (
    Flag("--folds", "N", "number of folds [5]", int),
    Flag("--mistakes", "N", "number of likely label errors to list [10]", int),
    *_OUTPUT_FLAGS,
)


def _pop_html_path(flags: Options, input_paths: list[str]) -> str | None:
    """Return the path of --html, after checking that it can be written and is not an input."""
    path: str | None = flags.pop("html", None)
    if path is None:
        return None
    if path in ("", "-"):
        raise UsageError(f"--html takes the path of a file, not {path!r}.")
    if os.path.isfile(path) and any(
        os.path.exists(other) and os.path.samefile(path, other) for other in input_paths
    ):
        raise UsageError(f"--html would replace the input {format_path(path)}.")
    check_writable(path)
    return path


def _write_report(report: Report, is_json: bool, html_path: str | None) -> None:
    import json

    if html_path is not None:
        with OutputFile(html_path) as file:
            file.write(report.to_html().encode())
    print_text(json.dumps(report.to_dict()) if is_json else str(report))


def run_evaluation(command: str, positionals: list[str], flags: Options) -> None:
    baseline_path, is_json = flags.pop("baseline", None), flags.pop("json", False)
    html_path = _pop_html_path(flags, [*positionals, baseline_path or ""])
    loading = get_loading_options(flags)
    model, path, k, threshold = parse_scoring_arguments(positionals, flags)
    baseline = None if baseline_path is None else load_model(baseline_path, **loading)
    options = convert_repeated_flags(flags)
    report = model.evaluate(path, k, threshold, baseline=baseline, thread=model._thread, **options)
    try:
        _write_report(report, is_json, html_path)
    except BrokenPipeError:
        # A closed pipe means status 0, which must not hide a loss.
        _check_comparison(report)
        raise
    _check_comparison(report)


def _check_comparison(report: Report) -> None:
    if report.comparison is not None and report.comparison.has_significant_loss:
        raise Error("the model is significantly worse than the baseline, overall or on a label")


def run_cross_validation(command: str, positionals: list[str], flags: Options) -> None:
    from .._cross_validation import cross_validate

    if positionals or not flags.get("input"):
        raise UsageError("Give the text with -input.")
    is_json, html_path = flags.pop("json", False), _pop_html_path(flags, flags["input"])
    _write_report(cross_validate(**convert_repeated_flags(flags)), is_json, html_path)
