"""Checks of data that is usable but probably not as intended.

The estimators raise their results as `DataWarning`, and the commands print them as notes.
"""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lcnn.common.exceptions import DataWarning
from lcnn.common.formatting import format_list, quote_value
from lcnn.data.columns.base import ColumnType, FittedColumn
from lcnn.data.columns.categorical import CategoricalColumn
from lcnn.data.columns.dates import DateColumn
from lcnn.data.columns.ignored import IgnoredColumn
from lcnn.data.columns.statistics import MIN_STORED_FRACTION
from lcnn.data.columns.text import TextColumn
from lcnn.data.frame import Frame
from lcnn.data.parsing.categories import UNSEEN_CODE
from lcnn.data.preprocessing.leaks import find_target_leaks
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema
from lcnn.data.summary.range_check import find_range_violations
from lcnn.data.summary.table_summary import TableSummary

# Fewer rows are no evidence of a problem with a whole column.
_MIN_CHECKED_ROW_COUNT = 3
_MAX_LISTED_COLUMNS = 20
# A column is reported as missing if training makes that less probable than this.
_MAX_MISSING_PROBABILITY = 0.002
# Unseen categories are reported if their fraction of the rows exceeds the expected one by this.
_MIN_EXCESS_UNSEEN_FRACTION = 0.2
_PACKAGE_DIRECTORY = str(Path(__file__).parents[2])


def warn_about_training_data(
    X: Any, fitted_columns: Sequence[FittedColumn], labels: np.ndarray
) -> None:
    """Issue the notes on the columns of `X`, unless it is a `Frame`, whose reader reports them."""
    if isinstance(X, Frame):
        return
    notes = collect_training_notes(fitted_columns, labels, "drop {} from X")
    if description := describe_ignored_columns(fitted.column for fitted in fitted_columns):
        notes.append(f"These columns are ignored: {description}.")
    issue_warnings(notes)


def warn_about_new_rows(
    X: Any, rows: ParsedRows, schema: Schema, summary: TableSummary | None
) -> None:
    """Issue the notes on `X`, parsed as `rows`, unless a caller inside lcnn has converted it."""
    if len(rows) >= _MIN_CHECKED_ROW_COUNT and not isinstance(X, Frame | ParsedRows):
        checker = PredictionChecker(schema, summary)
        checker.add_batch(X, rows)
        issue_warnings(checker.collect_notes())


def issue_warnings(notes: Iterable[str]) -> None:
    """Issue each note as a `DataWarning`, attributed to the caller outside lcnn."""
    for note in notes:
        warnings.warn(note, DataWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))


def collect_training_notes(
    fitted_columns: Sequence[FittedColumn], labels: np.ndarray, drop_remedy: str
) -> list[str]:
    """Return the notes of `fitted_columns`, and one for the columns that determine `labels`.

    `drop_remedy` says how to exclude a column, with `{}` in place of its quoted name.
    """
    notes = [
        f"In {quote_value(fitted.column.name)}, {note}."
        for fitted in fitted_columns
        for note in fitted.notes
    ]
    if leak_names := find_target_leaks(fitted_columns, labels):
        subject = format_list(leak_names, _MAX_LISTED_COLUMNS)
        notes.append(
            f"Likely target leak: {'each of ' * (len(leak_names) > 1)}{subject} alone predicts the "
            "label. If it is not available at prediction time, "
            f"{drop_remedy.format(quote_value(leak_names[0]))}."
        )
    return notes


def describe_ignored_columns(columns: Iterable[ColumnType]) -> str:
    """Return the name and the reason of each ignored column, or "" if there is none."""
    descriptions = [
        f"{column.name} ({column.reason})"
        for column in columns
        if isinstance(column, IgnoredColumn)
    ]
    return format_list(descriptions, _MAX_LISTED_COLUMNS, formatter=str) if descriptions else ""


class PredictionChecker:
    """Compares the rows given to a fitted model, in any number of batches, with its `schema`."""

    def __init__(self, schema: Schema, summary: TableSummary | None = None) -> None:
        self._schema, self._summary = schema, summary
        self._range_notes: dict[str, str] = {}
        self._row_count = 0
        self._unseen_counts = np.zeros(len(schema.cardinalities), np.int64)
        self._empty_indices: set[int] | None = None

    def add_batch(self, X: Any, rows: ParsedRows) -> None:
        """Count the batch `X`, which `Schema.parse_rows` parsed as `rows`."""
        if not len(rows):
            return
        self._row_count += len(rows)
        if self._summary is not None:
            self._range_notes |= find_range_violations(self._schema, self._summary, rows)
        self._unseen_counts += (rows.codes == UNSEEN_CODE).sum(axis=0)
        empty_indices = _find_empty_columns(self._schema, rows)
        if self._empty_indices is not None:
            empty_indices &= self._empty_indices
        self._empty_indices = {
            index for index in empty_indices if not _has_masked_dates(self._schema, index, X)
        }

    def collect_notes(self) -> list[str]:
        """Return notes on empty columns, new categories and numbers far out of range."""
        if self._row_count < _MIN_CHECKED_ROW_COUNT:
            return []
        return [
            *self._describe_empty_columns(),
            *self._describe_unseen_categories(),
            *self._range_notes.values(),
        ]

    def _describe_empty_columns(self) -> list[str]:
        columns = [self._schema.columns[index] for index in sorted(self._empty_indices or ())]
        names_by_state: dict[str, list[str]] = {}
        for column in columns:
            probability = max(column.missing_fraction, MIN_STORED_FRACTION) ** self._row_count
            if probability < _MAX_MISSING_PROBABILITY:
                is_text = isinstance(column, TextColumn)
                state = "missing or without any known character" if is_text else "missing"
                names_by_state.setdefault(state, []).append(column.name)
        return [
            f"In {format_list(names, _MAX_LISTED_COLUMNS)}, all {self._row_count:,} values are "
            f"{state}, unlike in training."
            for state, names in names_by_state.items()
        ]

    def _describe_unseen_categories(self) -> list[str]:
        notes, sources = [], self._schema.categorical_feature_sources
        for feature_index in np.flatnonzero(self._unseen_counts >= _MIN_CHECKED_ROW_COUNT):
            column = self._schema.columns[sources[feature_index]]
            unseen_count = self._unseen_counts[feature_index]
            fraction = unseen_count / self._row_count
            if (
                isinstance(column, CategoricalColumn)
                and fraction >= column.unseen_fraction + _MIN_EXCESS_UNSEEN_FRACTION
            ):
                notes.append(
                    f"In {quote_value(column.name)}, {fraction:.1%} of rows ({unseen_count:,} of "
                    f"{self._row_count:,}) have a category not seen in training."
                )
        return notes


def _find_empty_columns(schema: Schema, rows: ParsedRows) -> set[int]:
    """Return the indices of the used columns that have a feature missing in all `rows`."""
    # The first row rules out nearly every feature.
    empty_indices = {
        schema.categorical_feature_sources[index]
        for index in np.flatnonzero(rows.codes[0] == schema.cardinalities)
        if (rows.codes[:, index] == schema.cardinalities[index]).all()
    }
    empty_indices.update(
        source
        for source, texts in zip(schema.text_feature_sources, rows.texts.T, strict=True)
        if not any(texts)
    )
    if isinstance(rows.numbers, np.ndarray):
        empty_indices.update(
            schema.numeric_feature_sources[index]
            for index in np.flatnonzero(np.isnan(rows.numbers[0]))
            if np.isnan(rows.numbers[:, index]).all()
        )
    return empty_indices


def _has_masked_dates(schema: Schema, column_index: int, X: Any) -> bool:
    """Return whether a column has dates whose features are missing only for lack of coverage."""
    date_column = schema.columns[column_index]
    if not isinstance(date_column, DateColumn):
        return False
    columns: list[ColumnType] = [IgnoredColumn(column.name) for column in schema.columns]
    columns[column_index] = replace(date_column, coverage=())
    return not np.isnan(Schema(columns, schema.has_column_names).parse_rows(X).numbers).all()
