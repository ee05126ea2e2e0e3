"""The date column type, which also covers times of day."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from lcnn.data.cells import match_pattern, sample_cells
from lcnn.data.columns.base import (
    CellFeatures,
    ColumnFeatures,
    ColumnType,
    FittedColumn,
    OnnxGraph,
    ParseContext,
    ValueSummary,
)
from lcnn.data.columns.date_coverage import Coverage, add_coverage_nodes, mask_uncovered_features
from lcnn.data.columns.ignored import IgnoredColumn
from lcnn.data.columns.statistics import summarize_quantiles
from lcnn.data.frame import DateOrder
from lcnn.data.parsing.date_scan import SECONDS_PER_DAY
from lcnn.data.parsing.dates import ParsedDates, parse_date_column, parse_plain_date
from lcnn.data.parsing.time_zones import CELL_TIME_ZONE, find_transitions

_DATE_RANGE = r"-\d\d/\d{4}-"
_SECONDS_PER_HOUR = 3600
_MINUTES_PER_DAY = 1440
# 1970-01-01 was a Thursday, and Monday is day 0.
_EPOCH_WEEKDAY = 3
_DAYS_FROM_YEAR_1_TO_EPOCH = 719_162
# The days in 400, 100, 4 and 1 years, with the maximum number of whole cycles to subtract: the
# last century of 400 years and the last year of 4 can be one day longer.
_GREGORIAN_CYCLES = ((146_097, None), (36_524, 3), (1461, None), (365, 3))


@dataclass(frozen=True)
class DateColumn(ColumnType):
    """A column of dates or times. Its values are wall-clock seconds since 1970, or NaN.

    Its features are the days since 1970, the day of the year, the day of the week and the hour.

    Attributes
    ----------
    date_order : {"dmy", "mdy", "ymd"} or None
        The order that the user specified or the training cells proved.
    time_zone : str
        The zone to which a cell with an offset is converted, or `CELL_TIME_ZONE`. Empty in
        format 1, which converts to UTC.
    coverage : sequence of sequence of float
        For each feature, the intervals outside which it is missing. If empty, it never is.
    periodic_features : tuple of int
        The indices of the features that remain on a date outside the first feature's intervals.
    """

    kind = "date"
    is_ordinal = True
    numeric_feature_count = 4
    onnx_description = "a date as seconds since 1970 in UTC, NaN if missing"
    file_keys: ClassVar[Mapping[str, str]] = {
        "date_order": "date_order",
        "time_zone": "time_zone",
        "coverage": "coverage",
        "periodic_features": "periodic_features",
    }

    date_order: DateOrder | None = None
    time_zone: str = ""
    coverage: Coverage = ()
    periodic_features: tuple[int, ...] = ()

    def fit(self, context: ParseContext, column_index: int) -> FittedColumn:
        """Infer the date order and the time zone. An empty column becomes ignored."""
        dates = self._parse_dates(context, column_index)
        timestamps = dates.convert_to_wall_clock(dates.time_zone)
        missing_count = int(np.isnan(timestamps).sum())
        if missing_count == len(timestamps):
            return FittedColumn(IgnoredColumn(self.name, "empty"), timestamps, missing_count)
        column = replace(self, date_order=dates.date_order, time_zone=dates.time_zone)
        return FittedColumn(column, timestamps, missing_count)

    def parse_cells(self, context: ParseContext, column_index: int) -> np.ndarray:
        """Return the wall-clock time of each cell."""
        dates = self._parse_dates(context, column_index)
        return dates.convert_to_wall_clock(self.time_zone or "UTC")

    def encode_values(self, values: np.ndarray) -> ColumnFeatures:
        """Return the four calendar features."""
        fractional_days = values / SECONDS_PER_DAY
        days = np.floor(fractional_days)
        years = np.nan_to_num(days).astype("datetime64[D]").astype("datetime64[Y]")
        day_of_year = days - years.astype("datetime64[D]").astype(np.int64)
        weekday = (days + _EPOCH_WEEKDAY) % 7
        hour = (values - days * SECONDS_PER_DAY) / _SECONDS_PER_HOUR
        features = [fractional_days, day_of_year, weekday, hour]
        if self.coverage:
            features = mask_uncovered_features(features, self.coverage, self.periodic_features)
        return ColumnFeatures(numbers=features)

    def append_cell_features(self, cell: Any, features: CellFeatures) -> bool:
        """Append the features of a date object or of ISO text without a time zone."""
        if self.missing_tokens or (timestamp := parse_plain_date(cell)) is None:
            return False
        features.numbers.extend(
            map(np.ndarray.item, self.encode_values(np.array([timestamp])).numbers)
        )
        return True

    def convert_cells(self, context: ParseContext, column_index: int) -> pa.Array | None:
        """Return the cells as Arrow timestamps, or None if that type cannot hold them."""
        timestamps, _, utc_offsets, time_zone = dates = self._parse_dates(context, column_index)
        has_several_offsets = utc_offsets is not None and time_zone == CELL_TIME_ZONE
        if (
            has_several_offsets
            or are_times_of_day(dates.convert_to_wall_clock(time_zone))
            or match_pattern(sample_cells(context.frame.get_cells(column_index)), _DATE_RANGE).any()
        ):
            return None
        is_missing, microseconds = np.isnan(timestamps), timestamps * 1e6
        microseconds[is_missing] = 0
        return pa.array(
            np.rint(microseconds, out=microseconds).astype(np.int64),
            pa.timestamp("us", None if utc_offsets is None else time_zone),
            mask=is_missing if is_missing.any() else None,
        )

    @classmethod
    def add_onnx_nodes(cls, graph: OnnxGraph, values: str, columns: Sequence[Self]) -> list[str]:
        """Compute the four calendar features with float64 arithmetic."""

        def add_scalar_node(operator: str, tensor: str, scalar: float) -> str:
            return graph.add_node(operator, tensor, np.float64(scalar))

        def add_remainder(tensor: str, period: int, max_quotient: int | None = None) -> str:
            quotient = graph.add_node("Floor", add_scalar_node("Div", tensor, period))
            if max_quotient is not None:
                quotient = add_scalar_node("Min", quotient, max_quotient)
            return graph.add_node("Sub", tensor, add_scalar_node("Mul", quotient, period))

        values = _add_wall_clock_nodes(graph, values, [column.time_zone for column in columns])
        fractional_days = add_scalar_node("Div", values, SECONDS_PER_DAY)
        days = graph.add_node("Floor", fractional_days)
        day_of_year = add_scalar_node("Add", days, _DAYS_FROM_YEAR_1_TO_EPOCH)
        for cycle_days, max_cycle_count in _GREGORIAN_CYCLES:
            day_of_year = add_remainder(day_of_year, cycle_days, max_cycle_count)
        weekday = add_remainder(add_scalar_node("Add", days, _EPOCH_WEEKDAY), 7)
        hour = add_scalar_node("Div", add_remainder(values, SECONDS_PER_DAY), _SECONDS_PER_HOUR)
        features = [fractional_days, day_of_year, weekday, hour]
        coverages = [column.coverage for column in columns]
        if not any(coverages):
            return features
        all_indices = range(cls.numeric_feature_count)
        periodic_features = [
            column.periodic_features if column.coverage else all_indices for column in columns
        ]
        return add_coverage_nodes(graph, features, coverages, periodic_features)

    def describe_values(self, values: np.ndarray) -> str:
        """Return the first and the last date."""
        if are_times_of_day(values):
            return "times of day"
        return " to ".join(
            str(np.datetime64(int(timestamp // SECONDS_PER_DAY), "D"))
            for timestamp in (np.nanmin(values), np.nanmax(values))
        )

    def summarize_values(self, features: ColumnFeatures) -> ValueSummary:
        """Return the first, the last and the median date or time of day."""
        missing_fraction, description = summarize_quantiles(features.numbers[0], _format_days)
        if self.coverage and missing_fraction:
            note = "dates outside the training period count as missing"
            description = f"{description}; {note}" if description else note
        return ValueSummary(missing_fraction, description)

    def _parse_dates(self, context: ParseContext, column_index: int) -> ParsedDates:
        return parse_date_column(context.frame, column_index, self.missing_tokens, self.date_order)


def _add_wall_clock_nodes(graph: OnnxGraph, timestamps: str, time_zones: list[str]) -> str:
    """Add to each column of UTC `timestamps` the offset that its time zone has at that time."""
    for time_zone in sorted(set(time_zones) - {"", "UTC", CELL_TIME_ZONE}):
        transition_times, changes = find_transitions(time_zone)
        expanded = graph.add_node("Unsqueeze", timestamps, np.array([2]))
        has_passed = graph.add_node("GreaterOrEqual", expanded, transition_times)
        is_in_zone = np.array(time_zones)[:, None] == time_zone
        terms = graph.add_node("Where", has_passed, is_in_zone * changes, np.float64(0))
        utc_offsets = graph.add_node("ReduceSum", terms, np.array([2]), keepdims=0)
        timestamps = graph.add_node("Add", timestamps, utc_offsets)
    return timestamps


def are_times_of_day(timestamps: np.ndarray) -> bool:
    """Return whether `timestamps` are all within the first day of 1970."""
    return not ((timestamps < 0) | (timestamps > SECONDS_PER_DAY)).any()


def _format_days(sorted_days: list[float]) -> list[str]:
    """Format days since 1970 as ISO dates, or as HH:MM if all are within the first day."""
    is_one_day = sorted_days[0] >= 0 and sorted_days[-1] < 1
    texts = [str(np.datetime64(round(days * _MINUTES_PER_DAY), "m")) for days in sorted_days]
    return [text[-5:] if is_one_day else text[:-6] for text in texts]
