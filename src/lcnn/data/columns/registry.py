"""The table of column types, and their representation in a model file."""

from collections.abc import Mapping
from typing import Any

from lcnn.data.columns.base import ColumnType
from lcnn.data.columns.categorical import CategoricalColumn
from lcnn.data.columns.dates import DateColumn
from lcnn.data.columns.ignored import IgnoredColumn
from lcnn.data.columns.numeric import NumericColumn
from lcnn.data.columns.text import TextColumn

COLUMN_TYPES: Mapping[str, type[ColumnType]] = {
    column_type.kind: column_type
    for column_type in (NumericColumn, DateColumn, CategoricalColumn, TextColumn, IgnoredColumn)
}


def serialize_column(column: ColumnType) -> dict[str, Any]:
    """Return the JSON object of `column`. Empty fields other than the name are omitted."""
    stored: dict[str, Any] = {"name": column.name, "kind": column.kind}
    for key, field_name in _get_file_keys(type(column)).items():
        if value := getattr(column, field_name):
            stored[key] = list(value) if isinstance(value, tuple) else value
    return stored


def deserialize_column(stored: Mapping[str, Any]) -> ColumnType:
    """Invert `serialize_column`. Raise KeyError for an unknown type or key."""
    column_type = COLUMN_TYPES[stored["kind"]]
    file_keys = _get_file_keys(column_type)
    fields: dict[str, Any] = {
        file_keys[key]: tuple(value) if isinstance(value, list) else value
        for key, value in stored.items()
        if key not in ("name", "kind")
    }
    return column_type(stored["name"], **fields)


def _get_file_keys(column_type: type[ColumnType]) -> dict[str, str]:
    return {
        **column_type.file_keys,
        "missing_words": "missing_tokens",
        "missing_fraction": "missing_fraction",
    }
