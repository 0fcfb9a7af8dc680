"""The sentences and tables of a report, which its text and its HTML share."""

from collections.abc import Iterable
from typing import Any, NamedTuple

_MAX_CONFUSIONS = 10
_MAX_TEXT_LENGTH = 160
# Above this ratio of the largest support to the smallest, the precision over all labels says little
# about the rare ones.
_MAX_BALANCED_RATIO = 3


class Table(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]
    # The indexes of the columns that hold text. The others hold numbers.
    text_columns: frozenset[int] = frozenset({0})
    note: str = ""


def _truncate_text(text: str) -> str:
    return text if len(text) <= _MAX_TEXT_LENGTH else text[:_MAX_TEXT_LENGTH] + "..."


def _shorten_number(label: str) -> str:
    try:
        return f"{float(label):.6g}"
    except ValueError:
        return label


def _format_p_value(p_value: float) -> str:
    return "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"


def _format_scores(name: str, scores: dict[str, Any]) -> list[str]:
    ratios = (f"{scores[key]:.3f}" for key in ("precision", "recall", "f1"))
    return [name, *ratios, f"{scores['support']:,}"]


def _describe_selection(count: int, total: int, criterion: str = "the most examples") -> str:
    return f"These are the {count} of {total:,} labels with {criterion}. " if count < total else ""


class ReportContent:
    """Formats the result of `Report.to_dict`."""

    def __init__(self, report: dict[str, Any]) -> None:
        self.report, self.is_regression = report, "micro" not in report
        self.labels: dict[str, dict[str, Any]] = report.get("per_label", {})
        supports = [x["support"] for x in self.labels.values() if x["support"]] or [0]
        self.is_imbalanced = max(supports) > _MAX_BALANCED_RATIO * min(supports)

    def find_frequent_labels(self, count: int) -> list[str]:
        return sorted(self.labels, key=lambda name: -self.labels[name]["support"])[:count]

    def list_metrics(self) -> list[tuple[str, str]]:
        """Return the names and values of the overall metrics."""
        metrics = [("Examples", f"{self.report['lines']:,}")]
        if not self.is_regression:
            metrics.append(("Accuracy", f"{self.report['accuracy']:.3f}"))
        numbers = self.report.get("numbers", {}).items()
        return metrics + [(name.replace("_", " ").capitalize(), f"{x:.4g}") for name, x in numbers]

    def list_rank_metrics(self) -> list[tuple[str, str]]:
        return [
            (f"{letter}@{k}", f"{scores[key]:.3f}")
            for k, scores in self.report.get("at", {}).items()
            for letter, key in (("P", "precision"), ("R", "recall"))
        ]

    def describe_calibration(self) -> str:
        if not self.report.get("is_class_weighted"):
            return ""
        return (
            "The model was trained with class_weight, so its probabilities describe the weighted "
            "distribution of labels, not that of these examples: they are too high for a label "
            "with a large weight. The thresholds are measured on these examples, and still hold."
        )

    def describe_shared_thresholds(self) -> list[str]:
        """Return the advice for one threshold on the top label, unless the data is imbalanced."""
        return [
            f"For a precision of {float(target):.0%}, a threshold of {x['threshold']:.4f} answers "
            f"{x['coverage']:.1%} of the texts."
            for target, x in self.report.get("thresholds", {}).items()
            if x["coverage"] < 1 and not self.is_imbalanced
        ]

    def describe_comparison(self) -> str:
        if (comparison := self.report.get("comparison")) is None:
            return ""
        overall = comparison["overall"]
        outcome = f"a significant {x}" if (x := overall["outcome"]) else "no significant change"
        sentences = [
            f"Against the baseline, {comparison['metric']} went from {overall['baseline']:.4g} to "
            f"{overall['current']:.4g}: {outcome} (p-value {_format_p_value(overall['p_value'])}).",
            f"The model is better on {overall['gained']:,} example(s), and worse on "
            f"{overall['lost']:,}.",
        ]
        if loss_count := sum(x["outcome"] == "loss" for x in comparison["per_label"].values()):
            sentences.append(f"The loss is significant on {loss_count:,} label(s).")
        return " ".join(sentences)

    def build_score_table(self, names: Iterable[str]) -> Table:
        """Return the labels in `names` by decreasing F1, and then the averages."""
        names = sorted(names, key=lambda name: -self.labels[name]["f1"])
        rows = [_format_scores(name, self.labels[name]) for name in names]
        rows += [_format_scores(f"{x} average", self.report[x]) for x in ("micro", "macro")]
        headers = ["label", "precision", "recall", "F1", "support"]
        note = _describe_selection(len(names), len(self.labels))
        return Table("Scores by label", headers, rows, note=note)

    def build_threshold_table(self, max_count: int) -> Table:
        targets, rows = self.report["label_thresholds"], []
        names = self.find_frequent_labels(max_count) if any(targets.values()) else []
        for name in names:
            cells = (thresholds.get(name) for thresholds in targets.values())
            rows.append(
                [name, *(f"{x['threshold']:g} ({x['recall']:.0%})" if x else "-" for x in cells)]
            )
        headers = ["label", *(f"{float(target):.0%}" for target in targets)]
        note = _describe_selection(len(names), len(self.labels)) + (
            "The recall is in parentheses, and a dash means that these examples show no such "
            "threshold. report.get_thresholds(precision=0.9) returns a column."
        )
        return Table("Each label's threshold for a given precision", headers, rows, note=note)

    def build_confusion_table(self) -> Table:
        pairs = [x for x in self.report["confusion"] if x["true"] != x["predicted"]]
        rows = [[x["true"], x["predicted"], f"{x['count']:,}"] for x in pairs[:_MAX_CONFUSIONS]]
        headers = ["true", "predicted", "count"]
        return Table("Most frequent confusions", headers, rows, frozenset({0, 1}))

    def build_mistake_table(self) -> Table:
        size = "error" if self.is_regression else "probability"
        rows = [
            [
                ", ".join(map(_shorten_number, x["labels"]) if self.is_regression else x["labels"]),
                x["predicted"],
                f"{x[size]:.3f}",
                f"{x['line']} of {x['file']}" if x["file"] else str(x["line"]),
                _truncate_text(x["text"]),
            ]
            for x in self.report["mistakes"]
        ]
        title = "Largest errors" if self.is_regression else "Most confident mistakes"
        headers = ["true", "predicted", size, "line", "text"]
        return Table(title, headers, rows, frozenset({0, 1, 4}))

    def build_change_table(self, max_count: int) -> Table:
        """Return the labels that changed, from the largest loss of F1 to the largest gain."""
        changes = self.report.get("comparison", {}).get("per_label", {})
        changed = [(name, x) for name, x in changes.items() if x["gained"] or x["lost"]]
        changed.sort(key=lambda x: (not x[1]["outcome"], -abs(x[1]["gained"] - x[1]["lost"])))
        shown = sorted(changed[:max_count], key=lambda x: x[1]["current"] - x[1]["baseline"])
        rows = [
            [
                name,
                *(f"{x[key]:.3f}" for key in ("baseline", "current")),
                f"{x['current'] - x['baseline']:+.3f}",
                *(f"{x[key]:,}" for key in ("gained", "lost")),
                x["outcome"],
            ]
            for name, x in shown
        ]
        headers = ["label", "baseline F1", "F1", "change", "gained", "lost", "significant"]
        note = _describe_selection(len(shown), len(changed), "the largest changes")
        note += "Gained and lost are numbers of examples."
        return Table("Changes against the baseline", headers, rows, note=note)
