"""Finds and creates the nested fields of Arrow schemas and record batches."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from .base import create_duplicate_column_error
from .nesting import iter_fields, split_name

type FieldPath = tuple[str, ...]


def _get_children(fields: Iterable[Any]) -> dict[str, Any]:
    return {x.name: _get_children(x.type) if pa.types.is_struct(x.type) else None for x in fields}


def list_nested_fields(schema: Any) -> dict[str, FieldPath]:
    """Return the path of each field within a struct by its dotted name, unless a column has it."""
    paths: dict[str, FieldPath] = {}
    for name, path, _ in iter_fields(_get_children(schema)):
        paths.setdefault(name, path)
    return {name: path for name, path in paths.items() if len(path) > 1}


def get_nested_column(batch: Any, path: FieldPath) -> Any:
    """Return the values of a field, which are null where a struct above it is."""
    column = batch[path[0]]
    for name in path[1:]:
        column = column.flatten()[column.type.get_field_index(name)]
    return column


def nest_columns(
    table_name: str, columns: Sequence[tuple[str, Any]], schema: Any
) -> tuple[list[Any], list[Any]]:
    """Return the fields and the arrays of new `columns`, with dotted names grouped into structs.

    A struct that `schema` has keeps its nullability, on which Parquet's definition levels depend.
    """

    def nest(
        members: list[tuple[list[str], Any]], existing: Iterable[Any], prefix: str
    ) -> tuple[list[Any], list[Any]]:
        fields, arrays = [], []
        for name in dict.fromkeys(path[0] for path, _ in members):
            children = [(path[1:], array) for path, array in members if path[0] == name]
            is_leaf, array = not children[0][0], children[0][1]
            # Spark and DuckDB match column names case-insensitively.
            old = next((x for x in existing if x.name.casefold() == name.casefold()), None)
            if old is not None and (
                is_leaf or old.name != name or not pa.types.is_struct(old.type)
            ):
                raise create_duplicate_column_error(table_name, prefix + old.name)
            if not is_leaf:
                old_fields = () if old is None else old.type
                child_fields, child_arrays = nest(children, old_fields, f"{prefix}{name}.")
                array = pa.StructArray.from_arrays(child_arrays, fields=child_fields)
            fields.append(pa.field(name, array.type, old is None or old.nullable))
            arrays.append(array)
        return fields, arrays

    return nest([(split_name(name), array) for name, array in columns], schema, "")


def merge_fields(fields: Iterable[Any], new_fields: Iterable[Any]) -> list[Any]:
    """Return `fields` with `new_fields` appended. Two structs of the same name are merged."""
    remaining = {field.name: field for field in new_fields}
    merged = [
        x.with_type(pa.struct(merge_fields(x.type, remaining.pop(x.name).type)))
        if x.name in remaining
        else x
        for x in fields
    ]
    return [*merged, *remaining.values()]
