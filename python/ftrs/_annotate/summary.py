"""The counts of a run of `annotate`."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._messages import escape_controls, format_items
from .predictors import LabelValues, Values
from .quantiles import QuantileSketch, Sample

_MAX_LISTED = 20
_QUANTILE_FRACTIONS = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)


@dataclass
class Summary:
    """The counts of a run, including those of the files that an earlier run finished."""

    read: int = 0
    kept: int = 0
    malformed: int = 0
    files: int = 0
    skipped_files: int = 0
    """The number of files that an earlier run had finished."""

    labels: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each column of labels, the number of rows read that got each label."""

    unanswered: dict[str, int] = field(default_factory=dict)
    """For each column of labels, the number of rows with no text or no label over the threshold."""

    without_text: int = 0
    """The number of rows whose text is missing or blank."""

    ignored: list[str] = field(default_factory=list)
    """The paths in the input directories that were not read: duplicates, and other formats."""

    failed: dict[str, str] = field(default_factory=dict)
    """The error message for each input that could not be annotated."""

    partitions: dict[str, int] = field(default_factory=dict)
    """The number of rows in each directory of `partition_by`."""

    cutoffs: dict[str, float | None] = field(default_factory=dict)
    """For each name in `keep_top`, the lowest score of the top rows; None if no row has a score."""

    _sketches: defaultdict[str, QuantileSketch] = field(
        default_factory=lambda: defaultdict(QuantileSketch), repr=False, compare=False
    )

    @property
    def rejected(self) -> int:
        return self.read - self.kept

    @property
    def quantiles(self) -> dict[str, dict[float, float]]:
        """For each new column of numbers, its quantiles over the rows read, by fraction."""
        return {
            name: x.compute_quantiles(_QUANTILE_FRACTIONS) for name, x in self._sketches.items()
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the summary as values that `json.dumps` takes."""
        return self._get_counts() | {"rejected": self.rejected, "quantiles": self.quantiles}

    def _get_counts(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sketches"}

    def _to_record(self) -> dict[str, Any]:
        return self._get_counts() | {
            "samples": {k: x.to_record() for k, x in self._sketches.items()}
        }

    @classmethod
    def _from_record(cls, record: Mapping[str, Any]) -> Summary:
        summary = cls(**{name: value for name, value in record.items() if name != "samples"})
        for name, (values, row_count) in record["samples"].items():
            summary._sketches[name].add(Sample(np.array(values, np.float64), row_count))
        return summary

    def _count_values(self, values: Values) -> None:
        """Record the labels and the numbers of one block."""
        for name, column in values.items():
            if isinstance(column, LabelValues):
                ids, counts = np.unique(column.listed.ids, return_counts=True)
                names = (column.names[x] for x in ids.tolist())
                self.labels[name] = dict(zip(names, counts.tolist(), strict=True))
                self.unanswered[name] = int(np.count_nonzero(np.diff(column.listed.offsets) == 0))
            elif isinstance(column, np.ndarray):
                numbers = column[np.isfinite(column)]
                self._sketches[name].add(Sample(numbers, len(numbers)))

    def _add(self, other: Summary) -> None:
        for name in ("read", "kept", "malformed", "files", "skipped_files", "without_text"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for name, counts in other.labels.items():
            self.labels[name] = _add_counts(self.labels.get(name, {}), counts)
        self.unanswered = _add_counts(self.unanswered, other.unanswered)
        self.partitions = _add_counts(self.partitions, other.partitions)
        for name, sketch in other._sketches.items():
            own_sketch = self._sketches[name]
            for sample in sketch.get_samples():
                own_sketch.add(sample)

    def __str__(self) -> str:
        total = max(self.read, 1)
        lines = [
            f"Read {self.read:,} rows in {self.files:,} file(s), "
            f"and kept {self.kept:,} ({self.kept / total:.1%})."
        ]
        if self.skipped_files:
            lines.append(f"{self.skipped_files:,} of the files were finished already.")
        if self.ignored:
            paths = format_items(self.ignored, _MAX_LISTED)
            lines.append(f"Skipped {len(self.ignored):,} duplicate or non-table path(s): {paths}")
        if self.malformed:
            lines.append(
                f"Skipped {self.malformed:,} malformed row(s); an output file has them beside it, "
                "in NAME.malformed."
            )
        if self.without_text:
            lines.append(f"{self.without_text:,} row(s) have no text.")
        for name, counts in self.labels.items():
            fractions = (f"{x} {count / total:.1%}" for x, count in Counter(counts).most_common())
            lines.append(f"{name}: {format_items(fractions, _MAX_LISTED)}")
            if count := self.unanswered.get(name):
                lines.append(f"{name}: no label for {count:,} row(s) ({count / total:.1%})")
        if self.partitions:
            lines.append(f"Wrote {len(self.partitions):,} partition(s).")
        for name, quantiles in self.quantiles.items():
            pairs = (f"{fraction:.0%} {x:.6g}" for fraction, x in quantiles.items())
            lines += [f"{name} quantiles: {', '.join(pairs)}"] if quantiles else []
        lines += [f"{name} cutoff: {x}" for name, x in self.cutoffs.items() if x is not None]
        return escape_controls("\n".join(lines))


def _add_counts(total: dict[str, int], counts: dict[str, int]) -> Counter[str]:
    """Add in place, since `+` would copy thousands of labels for each block."""
    total = total if isinstance(total, Counter) else Counter(total)
    total.update({key: count for key, count in counts.items() if count})
    return total
