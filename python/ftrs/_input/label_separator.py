"""Decides whether cells such as "sauce, cheese" hold one label or several."""

import re
from collections import Counter
from collections.abc import Collection

from .._messages import warn
from ..errors import DataError

SEPARATORS = ",;|、，；"
# The fraction of recurring later parts that also start a cell. From 300 rows up it is over 0.42 for
# the tags of cooking, goemotions and subjects. It is under 0.3 for the parts of the class names of
# 20news, trec50 and banking77.
_MIN_MOVABLE_FRACTION = 0.4
_DECIMAL_COMMA = re.compile(r"-?\d+(,\d+)?")


def split_cell(cell: str, separator: str) -> list[str]:
    """Return the labels in `cell`. A space stands for any white space."""
    parts = cell.split(None if separator == " " else separator)
    return list(filter(None, map(str.strip, parts)))


def infer_separator(cells: Collection[str], source_name: str) -> str:
    """Return the separator of the distinct `cells` of a whole input, or "" if they have none.

    Tags occur in any position, so a tag that recurs after a separator also starts other cells.
    The later parts of a name or a hierarchy, such as "Paris, France", do not.
    """
    if any("," in cell for cell in cells) and all(map(_DECIMAL_COMMA.fullmatch, cells)):
        raise DataError(
            f"the label {min(x for x in cells if ',' in x)!r} of {source_name} may be a number or "
            "two labels; write a number with a point, or pass label_separator=',' "
            "(--label-separator) for two labels, or label_separator='' for one class"
        )
    confirmed, plausible = [], []
    for separator in SEPARATORS:
        rows = [list(dict.fromkeys(split_cell(cell, separator))) for cell in cells]
        compounds = [row for row in rows if len(row) > 1]
        counts = Counter(part for row in rows for part in row)
        first_parts = {row[0] for row in rows if row}
        recurring = [part for row in compounds for part in row[1:] if counts[part] > 1]
        movable = [part for part in recurring if part in first_parts]
        single_labels = {row[0] for row in rows if len(row) == 1}
        if len(set(movable)) > 1 and len(movable) > _MIN_MOVABLE_FRACTION * len(recurring):
            confirmed.append(separator)
        elif compounds and (
            len(counts) <= len(rows) or any(single_labels & {*x} for x in compounds)
        ):
            plausible.append(separator)
    if len(confirmed) == 1:
        warn(
            f"split the label cells of {source_name} into several labels at {confirmed[0]!r}; "
            "label_separator= (--label-separator) decides that"
        )
        return confirmed[0]
    for separator in confirmed or plausible:
        raise _create_ambiguity_error(cells, separator, source_name)
    compound_cells = [cell for cell in cells if any(x in cell for x in SEPARATORS)]
    if 2 * len(compound_cells) > len(cells) > 2:
        warn(
            f"read {min(compound_cells)!r} in {source_name} as one label; if it is several, pass "
            "label_separator= (--label-separator)"
        )
    return ""


def reject_space_separated(cells: Collection[str], source_name: str) -> None:
    """Raise if most cells with white space consist of other cells.

    Class names often share words, so a space is never inferred to be the separator.
    """
    compounds = [cell for cell in cells if len(split_cell(cell, " ")) > 1]
    combinations = [cell for cell in compounds if all(part in cells for part in cell.split())]
    if 2 * len(combinations) > len(compounds):
        raise _create_ambiguity_error(combinations, " ", source_name)


def _create_ambiguity_error(cells: Collection[str], separator: str, source_name: str) -> DataError:
    cell = min(cell for cell in cells if len(split_cell(cell, separator)) > 1)
    parts = [part[:60] for part in split_cell(cell, separator)[:10]]
    return DataError(
        f"the label cell {cell[:200]!r} of {source_name} is ambiguous. Pass "
        f"label_separator={separator!r} (--label-separator) to read it as "
        f"{parts}, or label_separator='' to read it as one label"
    )
