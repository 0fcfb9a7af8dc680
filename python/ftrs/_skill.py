"""The warning for a classifier that is hardly better than the base rates."""

from ._messages import warn
from ._options import Options

# The least fraction of the base rates' error that a useful model removes; see src/train/skill.rs.
# Misaligned labels gave at most 0.011 on four data sets, and 200 examples of sst2 at least 0.047.
_MIN_SKILL = 0.03
# With fewer examples per label, even correct labels may be impossible to learn.
_MIN_EXAMPLES_PER_LABEL = 20


def warn_of_low_skill(
    skill: float | None, options: Options, given: Options, examples_per_label: float
) -> None:
    """Warn if `skill` is low, and name the likely cause."""
    if skill is None or skill >= _MIN_SKILL:
        return
    schedule = f"lr={options['lr']} and epoch={options['epoch']}"
    if options["recipe"] == "fasttext":
        cause = (
            f"It probably underfits: fastText's recipe trains too little with {schedule}. Raise "
            "them, or omit lr and recipe to have the options chosen"
        )
    elif examples_per_label < _MIN_EXAMPLES_PER_LABEL:
        cause = f"With {examples_per_label:.1f} examples per label, it probably needs more examples"
    else:
        cause = "Check that each label belongs to its text; if so, the task needs more examples"
        if "lr" in given:
            cause += f". Otherwise the model underfits with {schedule}; omit lr"
    warn(f"the model is hardly better than predicting the labels' base rates. {cause}")
