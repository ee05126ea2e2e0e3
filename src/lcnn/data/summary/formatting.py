"""Display of parsed feature values in the terms of their column."""

import numpy as np

from lcnn.common.formatting import format_list, quote_value
from lcnn.data.columns.base import ColumnType, ValueSummary
from lcnn.data.columns.dates import DateColumn
from lcnn.data.columns.ignored import IgnoredColumn
from lcnn.data.preprocessing.schema import Schema
from lcnn.data.summary.histograms import CategoryHistogram
from lcnn.data.summary.table_summary import TableSummary

_MINUTES_PER_DAY = 1440
_MAX_LISTED_CATEGORIES = 3


def format_number(column: ColumnType, value: float) -> str:
    """Return a value of the first numeric feature of `column` as short text."""
    if isinstance(column, DateColumn):
        text = str(np.datetime64(round(value * _MINUTES_PER_DAY), "m"))
        return text[-5:] if 0 <= value < 1 else text[:-6]
    if 1000 <= abs(value) < 1e15:
        return f"{value:.0f}" if abs(value) < 10_000 else f"{value:,.0f}"
    return f"{value:.4g}"


def format_category(column: ColumnType, code: int) -> str:
    """Return the category of `column` that has the non-negative `code`."""
    categories = getattr(column, "categories", ())
    return str(categories[code]) if code < len(categories) else "missing"


def describe_training_columns(schema: Schema, summary: TableSummary | None) -> list[ValueSummary]:
    """Return a description of `summary` for each column of `schema`."""
    descriptions = [
        ValueSummary(None, column.reason if isinstance(column, IgnoredColumn) else "")
        for column in schema.columns
    ]
    # In reverse, so that the first feature of each column takes precedence.
    for feature, histogram in reversed(summary.histograms.items()) if summary else ():
        column, fractions = schema.columns[feature.column_index], histogram.counts
        fractions = fractions / fractions.sum()
        if isinstance(histogram, CategoryHistogram):
            parts = [
                f"{quote_value(format_category(column, code))} {fraction:.0%}"
                for code, fraction in zip(histogram.values, fractions, strict=False)
            ]
            text = format_list(parts, _MAX_LISTED_CATEGORIES, formatter=str)
        elif len(knots := histogram.values):
            lowest, highest, median = (
                format_number(column, value)
                for value in (knots[0], knots[-1], histogram.compute_median())
            )
            text = f"{lowest} to {highest}{' words' * (feature.field == 'texts')}, median {median}"
        else:
            text = ""
        descriptions[feature.column_index] = ValueSummary(float(fractions[-1]), text)
    return descriptions
