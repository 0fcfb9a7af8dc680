"""Updates the schemas that Arrow, pandas and Spark store in a Parquet file's footer."""

import base64
import json
import re
from collections.abc import Callable, Collection, Sequence
from itertools import chain, count
from typing import Any, NamedTuple

import pyarrow as pa

from .discovery import NULL_PARTITION
from .parquet_fields import merge_fields

# Readers trust these keys over the Parquet schema, so stale values would hide the new columns.
_ARROW_KEY, _PANDAS_KEY = "ARROW:schema", "pandas"
_SPARK_KEY = "org.apache.spark.sql.parquet.row.metadata"
_SPARK_TYPES = {"string": "string", "double": "double", "int64": "long"}
_STRING_DTYPES = ("object", "str", "string")
_STRING_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_INTEGER = re.compile(r"-?[0-9]+")


class RangeIndex(NamedTuple):
    """A pandas index that is stored as a range, and the name of the column to store it in."""

    name: Any
    field_name: str
    values: range


def find_range_index(schema: Any, row_count: int, new_names: list[str]) -> RangeIndex | None:
    """Return the `RangeIndex` that the pandas metadata of an Arrow schema declares, if any."""
    try:
        (index,) = schema.pandas_metadata["index_columns"]
        name, values = index["name"], range(index["start"], index["stop"], index["step"])
    except LookupError, TypeError, ValueError:
        return None
    # A file that was written in chunks has the first chunk's range, which pandas ignores.
    if len(values) != row_count:
        name, values = None, range(row_count)
    used_names = schema.names + new_names
    candidates = chain([name], (f"__index_level_{level}__" for level in count()))
    field_name = next(x for x in candidates if isinstance(x, str) and x not in used_names)
    return RangeIndex(name, field_name, values)


def update_key_values(
    key_values: list[tuple[str, str | None]],
    new_fields: list[Any],
    range_index: RangeIndex | None,
) -> list[tuple[str, str | None]]:
    """Return the metadata for a copy that has `new_fields` appended."""

    def update_spark(schema: dict[str, Any]) -> None:
        _merge_spark_fields(schema, new_fields)

    def update_pandas(metadata: dict[str, Any]) -> None:
        # pandas converts every column's name to the type of the original names, such as int.
        levels = metadata.get("column_indexes", [])
        if len(levels) > 1 or any(level["numpy_type"] not in _STRING_DTYPES for level in levels):
            metadata["column_indexes"] = []
        if range_index is not None:
            metadata["index_columns"] = [range_index.field_name]
            names = {"name": range_index.name, "field_name": range_index.field_name}
            types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
            metadata["columns"].append(names | types)

    def update_value(key: str, value: str) -> str:
        if key == _ARROW_KEY:
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(value)))
            metadata = dict(schema.metadata or {})
            for name in metadata.keys() & {_PANDAS_KEY.encode(), _SPARK_KEY.encode()}:
                metadata[name] = update_value(name.decode(), metadata[name].decode())
            return base64.b64encode(
                pa.schema(merge_fields(schema, new_fields), metadata).serialize()
            ).decode()
        update = {_SPARK_KEY: update_spark, _PANDAS_KEY: update_pandas}.get(key)
        return value if update is None else _update_json(value, update)

    return [(key, value and update_value(key, value)) for key, value in key_values]


def declare_partition_columns(
    key_values: list[tuple[str, str | None]], schema: Any, names: Collection[str]
) -> list[tuple[str, str | None]]:
    """Give the string columns `names` the type that pyarrow infers for a `key=value` directory.

    It cannot read the directory otherwise. `schema` is used if `key_values` has no Arrow schema.
    """
    if stored := dict(key_values).get(_ARROW_KEY):
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))
    for index, field in enumerate(schema):
        if field.name in names and _is_string_type(field.type):
            schema = schema.set(index, field.with_type(pa.dictionary(pa.int32(), pa.string())))
    encoded = base64.b64encode(schema.serialize()).decode()
    return [*(pair for pair in key_values if pair[0] != _ARROW_KEY), (_ARROW_KEY, encoded)]


def _is_string_type(arrow_type: Any) -> bool:
    """An unordered categorical counts, since it differs only in the width of its indices."""
    is_unordered = pa.types.is_dictionary(arrow_type) and not arrow_type.ordered
    return (arrow_type.value_type if is_unordered else arrow_type) in _STRING_TYPES


def find_partition_conflict(
    schema: Any, names: Sequence[str], directories: Collection[str]
) -> str | None:
    """Return why pandas cannot read the `key=value/` `directories` of the columns `names`."""
    types = {field.name: field.type for field in schema}
    for level, name in enumerate(names if directories else ()):
        values = {directory.split("/")[level].partition("=")[2] for directory in directories}
        if NULL_PARTITION in values:
            return f"{name!r} is null in some rows"
        # pyarrow infers int32 or string from the paths, and requires the rows to have that type.
        if name in types and not _is_string_type(types[name]):
            return f"{name!r} has the type {types[name]}"
        if name in types and all(map(_INTEGER.fullmatch, values)):
            return f"the values of {name!r} are integers"
    return None


def _merge_spark_fields(struct: dict[str, Any], new_fields: Any) -> dict[str, Any]:
    """Add Arrow fields to one of Spark's struct types, and return it."""
    existing = {field["name"]: field["type"] for field in struct["fields"]}
    for field in new_fields:
        if field.name in existing:
            _merge_spark_fields(existing[field.name], field.type)
        else:
            spark_type = _convert_spark_type(field.type)
            struct["fields"].append(
                {"name": field.name, "type": spark_type, "nullable": True, "metadata": {}}
            )
    return struct


def _convert_spark_type(arrow_type: Any) -> Any:
    if pa.types.is_struct(arrow_type):
        return _merge_spark_fields({"type": "struct", "fields": []}, arrow_type)
    if pa.types.is_map(arrow_type):
        key, value = map(_convert_spark_type, (arrow_type.key_type, arrow_type.item_type))
        return {"type": "map", "keyType": key, "valueType": value, "valueContainsNull": True}
    if pa.types.is_list(arrow_type):
        element = _convert_spark_type(arrow_type.value_type)
        return {"type": "array", "elementType": element, "containsNull": True}
    return _SPARK_TYPES[str(arrow_type)]


def _update_json(text: str, update: Callable[[dict[str, Any]], None]) -> str:
    """Apply `update` to a JSON object. A value in another form, which no reader uses, is kept."""
    try:
        update(value := json.loads(text))
    except AttributeError, LookupError, TypeError, ValueError:
        return text
    return json.dumps(value)
