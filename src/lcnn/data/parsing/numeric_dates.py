"""Dates that are written as plain numbers: 20240131, and Unix time in seconds or milliseconds."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from lcnn.data.cells import (
    match_pattern,
    nullify_missing_tokens,
    sample_cells,
    try_cast,
)
from lcnn.data.parsing.date_scan import compute_date_seconds

# The ranges are disjoint, so a cell's magnitude determines its format.
_COMPACT_DATE_RANGE = (1900_01_01, 2099_12_31)
_UNIX_RANGE_BY_TICKS_PER_SECOND = {1: (1e8, 1e10), 1000: (1e11, 1e13)}
# Unix time is inferred only under such a name, and for the years 1995 to 2040.
_TIME_NAME = re.compile(r"(?i:time|date|epoch|created|updated|(^|[\W_])(ts|at)($|[\W_]))")
_INFERRED_UNIX_RANGE = (7.8e8, 2.2e9)
# Fewer distinct numbers may be valid dates by chance.
_MIN_DISTINCT_COUNT = 10


def are_numeric_dates(name: str, numbers: np.ndarray) -> bool:
    """Return whether the non-missing `numbers` of the column `name` are dates."""
    is_compact = _COMPACT_DATE_RANGE[0] <= numbers[0] <= _COMPACT_DATE_RANGE[1]
    if not (is_compact or (numbers[0] >= _INFERRED_UNIX_RANGE[0] and _TIME_NAME.search(name))):
        return False
    timestamps = _convert_numbers(distinct_numbers := np.unique(numbers))
    if len(timestamps) < _MIN_DISTINCT_COUNT or np.isnan(timestamps).any():
        return False
    if is_compact:
        return bool(distinct_numbers[-1] <= _COMPACT_DATE_RANGE[1])
    return bool(_is_within(timestamps, _INFERRED_UNIX_RANGE).all())


def parse_numeric_dates(cells: pa.Array, missing_tokens: Sequence[str]) -> np.ndarray | None:
    """Return the timestamps of string `cells`, or None unless each is missing or a numeric date."""
    if not match_pattern(sample_cells(cells), r"^\s*\d(\d{7}|[\d.]*e)").any():
        return None
    if (parsed := try_cast(nullify_missing_tokens(cells, missing_tokens)[0], pa.float64())) is None:
        return None
    numbers = parsed.to_numpy(zero_copy_only=False)
    timestamps = _convert_numbers(numbers)
    return timestamps if (np.isnan(timestamps) == np.isnan(numbers)).all() else None


def _convert_numbers(numbers: np.ndarray) -> np.ndarray:
    """Return seconds since 1970, or NaN for a number that is not a date."""
    timestamps = np.full(len(numbers), np.nan)
    for ticks_per_second, limits in _UNIX_RANGE_BY_TICKS_PER_SECOND.items():
        np.divide(numbers, ticks_per_second, out=timestamps, where=_is_within(numbers, limits))
    is_compact = _is_within(numbers, _COMPACT_DATE_RANGE) & (numbers == np.floor(numbers))
    dates = numbers[is_compact]
    timestamps[is_compact] = compute_date_seconds(dates // 10_000, dates // 100 % 100, dates % 100)
    return timestamps


def _is_within(numbers: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    return (numbers >= limits[0]) & (numbers <= limits[1])
