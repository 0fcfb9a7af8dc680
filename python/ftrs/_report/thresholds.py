"""Chooses thresholds from a histogram."""

from typing import Literal, NamedTuple

import numpy as np

from .histogram import Array, Histogram

# A precision or recall must exceed its target by this many standard errors. Both the sample and
# future texts vary, so it is the one-sided 95% quantile, 1.65, times the square root of 2.
_Z_SCORE = 2.33
# The true positives that a label must gain for each unit by which its threshold's logit differs
# from the shared one. On held-out halves of cooking, goemotions, subjects and wordnet, values from
# 1 to 4 were within 0.003 of micro F1, and 0 lost up to 0.03.
_DEVIATION_PENALTY = 2.0


class Target(NamedTuple):
    """The minimum value of a metric."""

    metric: Literal["precision", "recall"]
    value: float

    def __str__(self) -> str:
        return f"a {self.metric} of {self.value}"

    def compute_surplus(
        self, predicted: Array, correct: Array, supports: Array
    ) -> tuple[Array, Array]:
        """Return the excess of `correct` over the target, and its margin of sampling error."""
        trials = predicted if self.metric == "precision" else supports
        margin = _Z_SCORE * np.sqrt(trials * self.value * (1 - self.value))
        return correct - trials * self.value, margin


def _find_passing_rows(histogram: Histogram, supports: Array, target: Target) -> Array:
    """Return whether Wilson's lower bound reaches `target` at each row's threshold."""
    predicted, correct = histogram.accumulate_counts()
    surplus, margin = target.compute_surplus(predicted, correct, supports[histogram.label_ids])
    return np.asarray(surplus >= margin)


def find_top_threshold(top_histogram: Histogram, support: int, target: Target) -> float:
    """Return the best threshold at which the top predictions reach `target`, or NaN."""
    is_passing = _find_passing_rows(top_histogram, np.array([support]), target)
    select_best = min if target.metric == "precision" else max
    return float(select_best(top_histogram.thresholds[is_passing], default=np.nan))


def _find_individual_thresholds(histogram: Histogram, supports: Array, target: Target) -> Array:
    """Return each label's best threshold that reaches `target`, or NaN."""
    # A threshold that only adds false positives is never the best.
    rows = histogram.select(
        _find_passing_rows(histogram, supports, target) & (histogram.correct_counts > 0)
    )
    thresholds = np.full(len(supports), np.nan)
    select_best = np.fmin if target.metric == "precision" else np.fmax
    select_best.at(thresholds, rows.label_ids, rows.thresholds)
    return thresholds


def find_label_thresholds(histogram: Histogram, supports: Array, target: Target) -> Array:
    """Return a threshold for each label, or NaN where `target` is not reached.

    A label whose own examples prove the target gets its own threshold. The others are pooled, and
    share the threshold at which they reach the target together. Those that are significantly below
    the target at that threshold form the next pool.
    """
    thresholds = _find_individual_thresholds(histogram, supports, target)
    while (is_pending := np.isnan(thresholds)).any():
        pool = histogram.select(is_pending[histogram.label_ids]).pool_labels()
        (shared,) = _find_individual_thresholds(
            pool, supports[is_pending].sum(keepdims=True), target
        )
        counts = histogram.count_predictions(np.full(len(supports), shared))
        surplus, margin = target.compute_surplus(*counts, supports)
        # The half is the continuity correction.
        is_accepted = is_pending & (surplus + 0.5 >= -margin)
        if np.isnan(shared) or not is_accepted.any():
            break
        thresholds[is_accepted] = shared
    return thresholds


def _compute_logit(probability: Array) -> Array:
    return np.asarray(np.log(probability / (1 - probability)))


def find_f1_thresholds(histogram: Histogram, label_count: int, support: int) -> Array:
    """Return a threshold for each label that maximizes micro F1, shrunk toward a shared one."""
    pool = histogram.pool_labels()
    if not pool.correct_counts.any():
        return np.full(label_count, np.nan)
    predicted, correct = pool.accumulate_counts()
    f1_scores = 2 * correct / (predicted + support)
    shared = pool.thresholds[f1_scores.argmax()]
    thresholds = np.full(label_count, shared)
    # Predictions raise F1 if their precision exceeds half of it.
    cost = f1_scores.max() / 2
    shared_predicted, shared_correct = histogram.count_predictions(thresholds)
    predicted, correct = histogram.accumulate_counts()
    gains = (
        (correct - cost * predicted)
        - (shared_correct - cost * shared_predicted)[histogram.label_ids]
        - _DEVIATION_PENALTY * abs(_compute_logit(histogram.thresholds) - _compute_logit(shared))
    )
    best_gains = np.zeros(label_count)
    np.maximum.at(best_gains, histogram.label_ids, gains)
    rows = histogram.select(gains == best_gains[histogram.label_ids])
    thresholds[rows.label_ids] = rows.thresholds
    return thresholds
