"""The numeric column type."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lcnn.common.exceptions import DataError
from lcnn.data.cells import normalize_whitespace
from lcnn.data.columns.base import (
    CellFeatures,
    ColumnFeatures,
    ColumnType,
    FittedColumn,
    OnnxGraph,
    ParseContext,
    ValueSummary,
)
from lcnn.data.columns.categorical import CategoricalColumn
from lcnn.data.columns.dates import DateColumn
from lcnn.data.columns.identifiers import is_entity_identifier, is_row_identifier
from lcnn.data.columns.ignored import IgnoredColumn
from lcnn.data.columns.statistics import summarize_quantiles
from lcnn.data.frame import Frame
from lcnn.data.parsing.number_scan import is_currency
from lcnn.data.parsing.numbers import NumberFormat, NumberParser, parse_sentinels
from lcnn.data.parsing.numeric_dates import are_numeric_dates

# From this magnitude on, float64 cannot represent every integer.
_EXACT_INTEGER_LIMIT = 2**53


@dataclass(frozen=True)
class NumericColumn(ColumnType):
    """A column of numbers. Its values are float64, with NaN for missing values.

    Attributes
    ----------
    decimal_mark : {".", ",", ""}
        The decimal mark of the training cells. Empty if they had none, or both.
    has_thousands_separator : bool
        Whether the training cells used the opposite mark to separate thousands.
    unit : str
        The prefix or suffix of the cells, such as "$" or "kg".
    sentinels : tuple of float
        The values of the missing-value tokens that are numbers. They match in any spelling.
    is_duration : bool
        Whether the cells are durations, which are parsed as seconds.
    """

    kind = "numeric"
    is_ordinal = True
    numeric_feature_count = 1
    onnx_description = "a number, NaN if missing"
    file_keys: ClassVar[Mapping[str, str]] = {
        "decimal": "decimal_mark",
        "grouped": "has_thousands_separator",
        "unit": "unit",
        "sentinels": "sentinels",
        "duration": "is_duration",
    }

    decimal_mark: str = ""
    has_thousands_separator: bool = False
    unit: str = ""
    sentinels: tuple[float, ...] = ()
    is_duration: bool = False

    @property
    def number_format(self) -> NumberFormat:
        """The fields that `NumberParser` reads."""
        return NumberFormat(*(getattr(self, name) for name in NumberFormat._fields))

    @property
    def is_plain_number(self) -> bool:
        """Whether no sentinels or percentages must be checked."""
        return not (self.missing_tokens or self.sentinels or self.unit == "%")

    def fit(self, context: ParseContext, column_index: int) -> FittedColumn:
        """Infer the number format. An empty column, and one of ids or dates, gets another type."""
        values, number_format = _parse_training_cells(context, column_index)
        is_missing = np.isnan(values)
        missing_count = int(is_missing.sum())
        if missing_count == len(values):
            return FittedColumn(IgnoredColumn(self.name, "empty"), values, missing_count)
        is_measurement = self.unit or self.is_duration
        if not is_measurement and _may_hold_identifiers(context.frame, column_index):
            present_values = values[~is_missing] if missing_count else values
            if are_numeric_dates(self.name, present_values):
                date_column = DateColumn(self.name, missing_tokens=self.missing_tokens)
                with suppress(DataError):  # A number such as 20,240,131 is not a date.
                    return date_column.fit(context, column_index)
            if _are_integers(present_values[:100]) and _are_integers(present_values):
                if is_row_identifier(self.name, present_values):
                    return FittedColumn(IgnoredColumn(self.name, "an id"), values, missing_count)
                if is_entity_identifier(self.name, present_values):
                    column = CategoricalColumn(self.name, missing_tokens=self.missing_tokens)
                    return column.fit(context, column_index)
        number_format = number_format._replace(sentinels=parse_sentinels(self.missing_tokens))
        notes = []
        if number_format.has_thousands_separator and not (
            context.scans[column_index].proven_decimal_marks
            or context.frame.notation.decimal_mark
            or is_currency(self.unit)
        ):
            separator = "comma" if number_format.decimal_mark == "." else "point"
            notes.append(
                f"a {separator} marks thousands, as inferred from the decimals in other columns"
            )
        return FittedColumn(replace(self, **number_format._asdict()), values, missing_count, notes)

    def parse_cells(self, context: ParseContext, column_index: int) -> np.ndarray:
        """Return the number in each cell."""
        return context.get_shared_object(_create_parser).parse_column(column_index)

    def encode_values(self, values: np.ndarray) -> ColumnFeatures:
        """Return `values` as the only feature."""
        return ColumnFeatures(numbers=[values])

    def append_cell_features(self, cell: Any, features: CellFeatures) -> bool:
        """Append a Python number or None."""
        if self.is_plain_number and (cell is None or isinstance(cell, (int, float))):
            features.numbers.append(cell)
            return True
        return False

    def convert_cells(self, context: ParseContext, column_index: int) -> pa.Array | None:
        """Return int64 or float64 cells, or None if a unit, bound or category would be lost."""
        if self.unit or self.is_duration:
            return None
        if context.scans[column_index].bound_directions is not None:
            return None
        cells = context.frame.get_cells(column_index)
        values, _ = _parse_training_cells(context, column_index)
        is_missing = np.isnan(values)
        numbers = pa.array(values, mask=is_missing if is_missing.any() else None)
        # Most non-integer columns are recognized from their first rows.
        if not _are_integers(values[:100][~is_missing[:100]]):
            return numbers
        filled_values = np.where(is_missing, 0, values) if numbers.null_count else values
        if not _are_integers(filled_values):
            return numbers
        # Among integers, `None` and `unknown` may be categories.
        if numbers.null_count > cells.null_count:
            tokens = pc.utf8_lower(cells.filter(is_missing).drop_null()).unique().to_pylist()
            if {"none", "unknown"} & set(map(normalize_whitespace, tokens)):
                return None
        # A long identifier has more digits than a float64.
        if max(filled_values.max(), -filled_values.min()) >= _EXACT_INTEGER_LIMIT:
            return None
        return numbers.cast(pa.int64(), safe=False)

    @classmethod
    def add_onnx_nodes(cls, graph: OnnxGraph, values: str, columns: Sequence[Self]) -> list[str]:
        """Replace numeric missing-value tokens, such as -999, with NaN."""
        column_sentinels = [column.number_format.typed_sentinels for column in columns]
        for sentinel in sorted({value for sentinels in column_sentinels for value in sentinels}):
            has_sentinel = [sentinel in sentinels for sentinels in column_sentinels]
            is_sentinel = graph.add_node("Equal", values, np.where(has_sentinel, sentinel, np.nan))
            values = graph.add_node("Where", is_sentinel, np.float64("nan"), values)
        return [values]

    def describe_values(self, values: np.ndarray) -> str:
        """Return the minimum, the maximum and the unit."""
        unit = "seconds" if self.is_duration else self.unit
        return f"{np.nanmin(values):.10g} to {np.nanmax(values):.10g} {unit}"

    def summarize_values(self, features: ColumnFeatures) -> ValueSummary:
        """Return the minimum, the maximum and the median."""
        return summarize_quantiles(
            features.numbers[0], lambda quantiles: [f"{value:,.7g}" for value in quantiles]
        )


def _create_parser(context: ParseContext, is_fitting: bool = False) -> NumberParser:
    formats = {
        column_index: column.number_format
        for column_index, column in context.columns.items()
        if isinstance(column, NumericColumn)
    }
    return NumberParser(context.frame, formats, is_fitting)


def _create_training_parser(context: ParseContext) -> NumberParser:
    return _create_parser(context, is_fitting=True)


def _parse_training_cells(
    context: ParseContext, column_index: int
) -> tuple[np.ndarray, NumberFormat]:
    """Return the values and their format. Type detection has scanned numbers in text."""
    parser = context.get_shared_object(_create_training_parser)
    if column_index in context.scans:
        return parser.parse_scan(column_index, context.scans[column_index])
    return parser.parse_column(column_index), parser.formats[column_index]


def _may_hold_identifiers(frame: Frame, column_index: int) -> bool:
    """Return whether names and other columns exist, and the user did not declare a number."""
    return (
        frame.has_column_names
        and len(frame.column_names) > 1
        and frame.column_names[column_index] not in frame.declared_numeric_names
    )


def _are_integers(values: np.ndarray) -> bool:
    return bool((np.isfinite(values) & (values == np.floor(values))).all())
