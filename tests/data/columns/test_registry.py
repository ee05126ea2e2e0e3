import pytest

from lcnn.data.columns.categorical import CategoricalColumn
from lcnn.data.columns.dates import DateColumn
from lcnn.data.columns.ignored import IgnoredColumn
from lcnn.data.columns.numeric import NumericColumn
from lcnn.data.columns.registry import COLUMN_TYPES, deserialize_column, serialize_column
from lcnn.data.columns.text import TextColumn

STORED_COLUMNS = [
    (NumericColumn(""), {"name": "", "kind": "numeric"}),
    (
        NumericColumn("price", ",", has_thousands_separator=True, unit="€"),
        {"name": "price", "kind": "numeric", "decimal": ",", "grouped": True, "unit": "€"},
    ),
    (DateColumn("day", "dmy"), {"name": "day", "kind": "date", "date_order": "dmy"}),
    (
        CategoricalColumn("size", ("L", "S"), missing_tokens=("NA",)),
        {"name": "size", "kind": "categorical", "categories": ["L", "S"], "missing_words": ["NA"]},
    ),
    (
        TextColumn("job", "abc", ("cab",)),
        {"name": "job", "kind": "text", "alphabet": "abc", "categories": ["cab"]},
    ),
    (IgnoredColumn("id", "an id"), {"name": "id", "kind": "ignored", "reason": "an id"}),
]


@pytest.mark.parametrize(("column", "stored"), STORED_COLUMNS)
def test_serialize_column_round_trips_with_file_keys(column, stored):
    assert serialize_column(column) == stored
    assert deserialize_column(stored) == column


def test_stored_columns_cover_every_type():
    assert {type(column) for column, _ in STORED_COLUMNS} == set(COLUMN_TYPES.values())
