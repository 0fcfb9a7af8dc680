"""Evaluates a baseline model on the examples of a report."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._input.stream import BufferedSource
from .._input.validator import InputValidator
from .._meter import count_predictions
from .comparison import Comparison, compare_errors, compare_predictions

if TYPE_CHECKING:
    from .._core import EvaluationCounts, LabelThresholds, Model


class _SilentValidator(InputValidator):
    """The first pass over the source has already validated it, and given its warnings."""

    def __call__(self, stats: object, is_finished: bool) -> None:
        pass


def compare_to_baseline(
    counts: EvaluationCounts,
    labels: list[str],
    baseline: Model,
    source: BufferedSource,
    query: tuple[int, float | LabelThresholds],
    thread: int,
) -> Comparison:
    """Compare `baseline` with the model that has `labels`, and gave `counts` for `source`."""
    validator = _SilentValidator("", is_file=False)
    streams = (stream._replace(validator=validator) for stream in source.open_streams())
    detail = {"comparison": {"mistakes": 0}}
    baseline_counts = count_predictions(baseline, streams, *query, thread, detail)
    if (options := baseline.options())["regression"]:
        return compare_errors(baseline_counts, counts)
    label_lists = [
        baseline.list_tokens(True, "replace") + baseline_counts["unknown"],
        labels + counts["unknown"],
    ]
    return compare_predictions([baseline_counts, counts], label_lists, options["label"])
