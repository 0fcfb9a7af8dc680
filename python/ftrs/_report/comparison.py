"""Compares two models on the same examples, with a paired test."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._input.labels import ByLabel
from .histogram import Array

if TYPE_CHECKING:
    from .._core import EvaluationCounts

_SIGNIFICANCE_LEVEL = 0.05


class Change(NamedTuple):
    """One metric under the baseline model and under the evaluated model."""

    baseline: float
    current: float
    gained: int
    """The number of examples on which the evaluated model is better."""
    lost: int
    """The number of examples on which the baseline is better."""
    p_value: float
    """Two-sided. For a label, it has the Bonferroni correction for the number of labels."""
    outcome: str
    """"gain" or "loss" if `p_value` is below 0.05, and otherwise ""."""


class Comparison(NamedTuple):
    """What a model gained and lost against a baseline."""

    metric: str
    """The metric of `overall`: "accuracy", "micro F1" or "mean absolute error"."""
    overall: Change
    per_label: ByLabel[Change]
    """The F1 of each label that was true, or that either model predicted."""

    @property
    def has_significant_loss(self) -> bool:
        """Whether the model is significantly worse, overall or on any label."""
        return any(x.outcome == "loss" for x in (self.overall, *self.per_label.values()))


def _test_differences(
    baseline: Array, current: Array, group_ids: Array, differences: Array
) -> list[Change]:
    """Test in each group whether the examples' `differences` have a mean of 0.

    It is the normal approximation to the paired permutation test, with a continuity correction.
    For differences of 1 and -1, that is McNemar's test. A positive difference is a gain.
    """
    group_ids, differences = group_ids[differences != 0], differences[differences != 0]
    totals, variances, gained, lost = (
        np.bincount(group_ids, weights, len(current)).tolist()
        for weights in (differences, differences**2, differences > 0, differences < 0)
    )
    corrections = np.full(len(current), np.inf)
    np.minimum.at(corrections, group_ids, abs(differences))
    test_count, changes = np.count_nonzero(variances), []
    for index, (total, variance) in enumerate(zip(totals, variances, strict=True)):
        excess, p_value = abs(total) - corrections[index], 1.0
        if excess > 0:
            p_value = min(int(test_count) * math.erfc(excess / math.sqrt(2 * variance)), 1.0)
        outcome = "" if p_value >= _SIGNIFICANCE_LEVEL else "gain" if total > 0 else "loss"
        values = float(baseline[index]), float(current[index])
        changes.append(Change(*values, int(gained[index]), int(lost[index]), p_value, outcome))
    return changes


def compare_errors(baseline: EvaluationCounts, current: EvaluationCounts) -> Comparison:
    """Compare two regression models by their absolute errors."""
    errors = np.abs([x["expected"] - x["actual"] for x in (baseline, current)])
    errors = errors[:, ~np.isnan(errors).any(axis=0)]
    means = errors.sum(axis=1, keepdims=True) / max(errors.shape[1], 1)
    group_ids = np.zeros(errors.shape[1], np.int64)
    (overall,) = _test_differences(means[0], means[1], group_ids, errors[0] - errors[1])
    return Comparison("mean absolute error", overall, ByLabel())


class _Outcomes(NamedTuple):
    """One model's results, under the label ids that both models share."""

    # For each prediction: example index * label count + label id.
    keys: Array
    is_correct: Array
    # For each label: true positives, and the sum of its true and predicted counts.
    true_positives: Array
    totals: Array


def _align_outcomes(
    evaluation: EvaluationCounts, labels: list[str], label_ids: dict[str, int]
) -> _Outcomes:
    ids, label_count = np.array([label_ids[label] for label in labels]), len(label_ids)
    return _Outcomes(
        evaluation["example_indices"].astype(np.int64) * label_count + ids[evaluation["labels"]],
        evaluation["is_correct"],
        np.bincount(ids, evaluation["true_positives"], label_count),
        np.bincount(ids, np.add(evaluation["gold"], evaluation["predicted"]), label_count),
    )


def compare_predictions(
    evaluations: list[EvaluationCounts], label_lists: list[list[str]], prefix: str
) -> Comparison:
    """Compare the F1 of two classifiers. The baseline is first in both lists."""
    labels = list(dict.fromkeys(label_lists[1] + label_lists[0]))
    label_ids = {label: index for index, label in enumerate(labels)}
    old, new = (_align_outcomes(*x, label_ids) for x in zip(evaluations, label_lists, strict=True))
    is_added, is_removed = ~np.isin(new.keys, old.keys), ~np.isin(old.keys, new.keys)
    examples, changed_labels = np.divmod(
        np.append(new.keys[is_added], old.keys[is_removed]), len(labels)
    )
    predicted_changes = np.repeat([1, -1], [is_added.sum(), is_removed.sum()])
    correct_changes = predicted_changes * np.append(
        new.is_correct[is_added], old.is_correct[is_removed]
    )

    # With F as the mean of both models' F1, the change of F1 is proportional to the sum over the
    # examples of 2 * (change of true positives) - F * (change of predictions).
    old_f1, new_f1 = (2 * x.true_positives / np.maximum(x.totals, 1) for x in (old, new))
    differences = 2 * correct_changes - ((old_f1 + new_f1) / 2)[changed_labels] * predicted_changes
    changes = _test_differences(old_f1, new_f1, changed_labels, differences)
    is_used = old.totals + new.totals > 0
    per_label = ByLabel(((labels[i], changes[i]) for i in np.flatnonzero(is_used)), prefix)

    old_f1, new_f1 = (
        2 * x.true_positives.sum(keepdims=True) / max(x.totals.sum(), 1) for x in (old, new)
    )
    differences = 2 * np.bincount(examples, correct_changes)
    differences = differences - (old_f1 + new_f1) / 2 * np.bincount(examples, predicted_changes)
    group_ids = np.zeros(len(differences), np.int64)
    (overall,) = _test_differences(old_f1, new_f1, group_ids, differences)
    is_accuracy = all(
        sum(x["gold"]) == sum(x["predicted"]) == x["example_count"] for x in evaluations
    )
    return Comparison("accuracy" if is_accuracy else "micro F1", overall, per_label)
