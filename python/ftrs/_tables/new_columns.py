"""The columns that a copy of a table gains: numbers, labels, lists and maps."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from json.encoder import encode_basestring
from typing import TYPE_CHECKING, Any, NamedTuple

from .._core import JsonRows

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# A column as the core renders it: the prefix of each value, `values`, the escaped `categories`,
# and `is_integer`.
type EncodedColumn = tuple[str, NDArray[np.float64], list[str] | None, bool]


class Items(NamedTuple):
    """The lists or maps of a nested column. Row i has the items from `offsets[i]` to the next."""

    offsets: NDArray[np.int64]
    # One field gives plain lists, and several give lists of structs. A map has keys and values.
    fields: Sequence[NewColumn]
    is_map: bool

    def encode_json(self) -> list[str]:
        """Return the JSON of each row."""
        suffix, prefixes = "", ["", ":"]
        if not self.is_map and len(self.fields) > 1:
            prefixes = [f",{encode_basestring(field.name)}:" for field in self.fields]
            suffix, prefixes[0] = "}", "{" + prefixes[0][1:]
        fields = [x.encode_json(prefix) for x, prefix in zip(self.fields, prefixes, strict=False)]
        brackets = ("{", "}") if self.is_map else ("[", "]")
        return JsonRows.encode_items(self.offsets, fields, suffix, brackets)

    def format_cells(self) -> list[str]:
        """Return each row as text: a plain list with semicolons, and anything else as JSON."""
        if len(self.fields) > 1:
            return self.encode_json()
        items = ["" if item is None else str(item) for item in self.fields[0].to_list()]
        return ["; ".join(items[start:end]) for start, end in pairwise(self.offsets.tolist())]


class NewColumn(NamedTuple):
    """A column to append. A dotted name is a nested field, where the format has those."""

    name: str
    # For each row a number, an index into `categories`, or with `items` its own index. NaN is null.
    values: NDArray[np.float64]
    categories: list[str] | None = None
    is_integer: bool = False
    items: Items | None = None

    def to_list(self) -> list[Any]:
        """Return each row's number, label or None. A nested column gives `format_cells`."""
        values, categories = self.values.tolist(), self.flatten().categories
        if categories is not None:
            return [None if value != value else categories[int(value)] for value in values]
        number_type = int if self.is_integer else float
        return [None if value != value else number_type(value) for value in values]

    def flatten(self) -> NewColumn:
        """Return the column for a format whose cells hold only numbers and text."""
        if self.items is None:
            return self
        return NewColumn(self.name, self.values, self.items.format_cells())

    def encode_json(self, prefix: str = "") -> EncodedColumn:
        categories = None if self.categories is None else [*map(encode_basestring, self.categories)]
        if self.items is not None:
            categories = self.items.encode_json()
        return prefix, self.values, categories, self.is_integer

    def to_arrow(self, pa: Any) -> Any:
        import numpy as np

        is_null = np.isnan(self.values)
        if self.items is not None:
            offsets, fields, is_map = self.items
            arrays, mask = [field.to_arrow(pa) for field in fields], pa.array(is_null)
            offsets = pa.array(offsets, pa.int32())
            if is_map:
                return pa.MapArray.from_arrays(offsets, *arrays, mask=mask)
            if len(fields) > 1:
                arrays = [pa.StructArray.from_arrays(arrays, [field.name for field in fields])]
            return pa.ListArray.from_arrays(offsets, arrays[0], mask=mask)
        if self.categories is None and not self.is_integer:
            return pa.array(self.values, pa.float64(), mask=is_null)
        integers = pa.array(np.where(is_null, 0, self.values).astype(np.int64), mask=is_null)
        if self.categories is None:
            return integers
        return pa.array(self.categories, pa.string()).take(integers)


def create_nested_column(
    name: str, offsets: NDArray[np.int64], fields: Sequence[NewColumn], is_map: bool = False
) -> NewColumn:
    """Return a column of lists or maps; see `Items`. NaN in its `values` makes a row null."""
    import numpy as np

    items = Items(np.asarray(offsets, np.int64), fields, is_map)
    return NewColumn(name, np.arange(len(offsets) - 1, dtype=np.float64), items=items)
