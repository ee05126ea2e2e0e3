"""A check of each prediction batch for gross errors in its numbers, such as another unit."""

from dataclasses import dataclass
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from lcnn.common.formatting import quote_value
from lcnn.data.columns.numeric import NumericColumn
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema
from lcnn.data.summary.histograms import NumericHistogram
from lcnn.data.summary.table_summary import TableSummary

# Fewer values can be outliers by chance. Zeros do not count, because they are equal in any unit.
MIN_VALUE_COUNT = 10
_MIN_TRAINING_VALUE_COUNT = 30
_MAX_ROW_COUNT = 256
# The fraction of nonzero training values that may lie beyond each end of the typical range.
_MAX_TAIL_FRACTION = 0.25
# A value is out of range if it is this multiple of the range's width beyond it, or this many
# times smaller than the smallest typical magnitude.
_MARGIN, _SHRINK_FACTOR = 0.5, 4
_MIN_OUT_OF_RANGE_FRACTION = 0.6


@dataclass(frozen=True)
class RangeCheck:
    """The limits of each numeric column, which most nonzero values of a batch must be within.

    Attributes
    ----------
    names : list of str
    feature_indices : ndarray of int
        The columns' indices in `ParsedRows.numbers`.
    ranges : ndarray of shape (3, column_count)
        The two ends of the typical training range, and the smallest typical nonzero magnitude.
    """

    names: list[str]
    feature_indices: np.ndarray
    ranges: np.ndarray

    @classmethod
    def from_summary(cls, schema: Schema, summary: TableSummary) -> Self:
        """Derive the limits. Dates have none, because new rows are expected to be later."""
        names: list[str] = []
        feature_indices, ranges = [], []
        for feature, histogram in summary.histograms.items():
            column = schema.columns[feature.column_index]
            if not (isinstance(column, NumericColumn) and isinstance(histogram, NumericHistogram)):
                continue
            if column.name not in names[-1:] and (limits := _find_typical_range(histogram)):
                names.append(column.name)
                feature_indices.append(feature.feature_index)
                ranges.append(limits)
        return cls(names, np.array(feature_indices, np.intp), np.reshape(ranges, (-1, 3)).T)

    def find_violations(self, rows: ParsedRows) -> dict[str, str]:
        """Return a message for each column that is mostly out of range, by the column's name."""
        # An odd stride avoids the most common periods, and is far cheaper than a random sample.
        numbers = rows.numbers[:: len(rows) // _MAX_ROW_COUNT | 1, self.feature_indices]
        numbers = numbers if isinstance(numbers, np.ndarray) else numbers.toarray()
        lowest, highest, smallest = self.ranges
        margins, magnitudes = _MARGIN * (highest - lowest), np.abs(numbers)
        is_counted = magnitudes > 0
        is_outside = (numbers < lowest - margins) | (numbers > highest + margins)
        is_outside |= magnitudes < smallest / _SHRINK_FACTOR
        counts, outside_counts = is_counted.sum(axis=0), (is_outside & is_counted).sum(axis=0)
        is_violated = outside_counts >= np.maximum(
            MIN_VALUE_COUNT, _MIN_OUT_OF_RANGE_FRACTION * counts
        )
        return {
            self.names[index]: (
                f"Column {quote_value(self.names[index])} has a median of "
                f"{np.median(numbers[is_counted[:, index], index]):,.6g}, but its training values "
                f"were mostly from {lowest[index]:,.5g} to {highest[index]:,.5g}. Check its unit: "
                "the predictions may be wrong."
            )
            for index in np.flatnonzero(is_violated)
        }


_range_checks: WeakKeyDictionary[TableSummary, RangeCheck] = WeakKeyDictionary()


def find_range_violations(
    schema: Schema, summary: TableSummary, rows: ParsedRows
) -> dict[str, str]:
    """Return `RangeCheck.find_violations`, with the limits cached for each summary."""
    if len(rows) < MIN_VALUE_COUNT:
        return {}
    if (check := _range_checks.get(summary)) is None:
        check = _range_checks[summary] = RangeCheck.from_summary(schema, summary)
    return check.find_violations(rows)


def _find_typical_range(histogram: NumericHistogram) -> tuple[float, float, float] | None:
    """Return the outermost knots and the smallest magnitude, or None if they are not typical."""
    knots, counts = histogram.values, histogram.counts[:-1].copy()
    counts[1::2][knots == 0] = 0
    nonzero_count = counts.sum()
    if nonzero_count < _MIN_TRAINING_VALUE_COUNT or len(knots) < 2:
        return None
    if max(counts[0], counts[-1]) > _MAX_TAIL_FRACTION * nonzero_count:
        return None
    smallest = np.abs(knots[knots != 0]).min()
    lower_ends, upper_ends = np.r_[knots[0], knots], np.r_[knots, knots[-1]]
    is_near_zero = (lower_ends < smallest) & (upper_ends > -smallest)
    # With many values between 0 and the nearest knots, a small magnitude is normal.
    if counts[::2][is_near_zero].sum() > _MAX_TAIL_FRACTION * nonzero_count:
        smallest = 0
    return knots[0], knots[-1], smallest
