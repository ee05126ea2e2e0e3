"""Summary statistics of each column, for the report's Data section."""

from typing import NamedTuple

from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema

MAX_COLUMNS = 200


class ColumnSummary(NamedTuple):
    """One row of the report's table of columns."""

    name: str
    kind: str
    missing_fraction: float | None  # None for an ignored column.
    description: str


def summarize_columns(schema: Schema, parsed: ParsedRows) -> list[ColumnSummary]:
    """Summarize the first `MAX_COLUMNS` columns, in file order."""
    return [
        ColumnSummary(column.name, column.kind, *schema.summarize_column(column_index, parsed))
        for column_index, column in enumerate(schema.columns[:MAX_COLUMNS])
    ]
