"""The syntax of dates and times in text. All timestamps are seconds since 1970 in UTC."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lcnn.data.cells import (
    match_pattern,
    nullify_missing_tokens,
    parse_capture_group,
    to_boolean_mask,
    try_cast,
)
from lcnn.data.frame import DateOrder
from lcnn.data.parsing.clock_times import build_time_pattern, convert_time_matches
from lcnn.data.parsing.month_names import MONTH_NAME_PATTERN, MONTH_NUMBERS

SECONDS_PER_DAY = 86_400

_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}

_TIME = build_time_pattern("[:.h]")
_DATE_TIME_SEPARATOR = "(?:t|:|,? +(?:at |- )?)"
# Without a date, `12` or `12.30` is not a time.
_UNAMBIGUOUS_TIME = r"^\d\d?(:|[\d.]* ?[ap]\.? ?m)"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er)?"
_MONTH = rf"(?P<month>{MONTH_NAME_PATTERN})\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
# In this format the `day` and `month` groups may be swapped.
_AMBIGUOUS_ORDER_FORMAT = rf"(?P<day>\d\d?)[/-](?P<month>\d\d?)[/-]{_YEAR}"
_SHORT_YEAR_FIRST_FORMAT = r"(?P<year>\d\d)[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)"
_DATE_FORMATS = (
    _SHORT_YEAR_FIRST_FORMAT,
    r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?",
    _AMBIGUOUS_ORDER_FORMAT,
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
    rf"{_DAY}(?: de |[ /.-]*){_MONTH}(?: de |[ ,/-]*){_YEAR}",
    rf"{_MONTH}[ -]{_DAY}[ ,-]+{_YEAR}",
)
_RECENT_YEAR = r"(?P<year>(?:1[89]|20)\d\d)"
# A month or a quarter is parsed as its first day.
_PERIOD_FORMATS = (
    rf"{_RECENT_YEAR}[-/m年](?P<month>\d\d?)月?",
    rf"(?P<month>\d\d?)[-/]{_RECENT_YEAR}",
    rf"{_MONTH}[ ,/-]*{_RECENT_YEAR}",
    r"(?P<month>[a-z]{3})-(?P<year>\d\d)",  # Excel's display format for a month.
    rf"{_RECENT_YEAR}[ /-]?(?P<month>[a-z]{{3,9}}|q\d)",
    rf"(?P<month>q\d)[ /-]?{_RECENT_YEAR}",
)
_COMPACT_DATE = rf"{_RECENT_YEAR}(?P<month>\d\d)(?P<day>\d\d)[t ]"
_CTIME_DATE = rf"{_WEEKDAY}{_MONTH} +{_DAY} "
# A weekly period as pandas writes it, which is parsed as its first day.
_WEEK_FORMAT = r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)/\d{4}-\d\d-\d\d"
_OPTIONAL_TIME = f"(?:{_DATE_TIME_SEPARATOR}{_TIME})?"
# Format -> the patterns of the start and of the rest of a cell, in order of precedence.
_CELL_PATTERNS = {
    **{date: (_WEEKDAY + date, _OPTIONAL_TIME) for date in _DATE_FORMATS},
    **{period: (period, "") for period in (*_PERIOD_FORMATS, _WEEK_FORMAT)},
    _COMPACT_DATE: (_COMPACT_DATE, build_time_pattern(":?")),
    _CTIME_DATE: (_CTIME_DATE, rf"{_TIME} (?P<year>\d{{4}})"),
}
_ANY_PERIOD = re.sub(r"\?P<\w+>", "", "|".join(_PERIOD_FORMATS))
_YEAR_AND_NUMBER = re.compile(r"\d\d(\d\d)[-/](\d\d?)")
_MONTH_AND_NUMBER = re.compile(r"([A-Za-z]{3})-(\d\d)")


class DateScan:
    """A string column parsed as timestamps under both orders of day and month.

    Attributes
    ----------
    day_first, month_first : ndarray of float64
        The timestamps, with NaN for missing cells and for cells that are invalid in that order.
    utc_offsets : ndarray of float64 or None
        Each cell's offset in seconds, or NaN if it has none. None if no cell has one.
    is_iso : bool
        Whether all cells are in ISO 8601 format, which has only one order.
    present_mask, unparsed_mask : ndarray of bool
        The cells that are not missing, and those of them that are invalid in both orders.
    observed_missing_tokens : frozenset of str
    """

    def __init__(
        self, cells: pa.Array, missing_tokens: Sequence[str], date_order: DateOrder | None
    ) -> None:
        self.observed_missing_tokens = frozenset[str]()
        if missing_tokens or (iso_cells := _try_cast_iso(cells)) is None:
            cells, self.observed_missing_tokens = nullify_missing_tokens(cells, missing_tokens)
            iso_cells = _try_cast_iso(cells)
        self.is_iso = iso_cells is not None
        self.utc_offsets: np.ndarray | None
        if iso_cells is not None:
            self.day_first = self.month_first = convert_to_timestamps(iso_cells)
            self.utc_offsets = _parse_iso_offsets(cells) if get_time_zone(iso_cells) else None
        else:
            self.day_first, self.month_first, offsets = _parse_formats(cells, date_order == "ymd")
            self.utc_offsets = None if np.isnan(offsets).all() else offsets
        self.present_mask = to_boolean_mask(cells.is_valid())
        is_invalid = np.isnan(self.day_first) & np.isnan(self.month_first)
        self.unparsed_mask = self.present_mask & is_invalid

    @property
    def ambiguous_mask(self) -> np.ndarray:
        """A mask of the cells that are valid in both orders, with different timestamps."""
        return np.abs(self.day_first - self.month_first) > 0

    def merge_orders(self) -> np.ndarray:
        """Return each cell's timestamp in its valid order, or the later one if it is ambiguous."""
        return np.fmax(self.day_first, self.month_first)


def is_datetime_array(cells: pa.Array) -> bool:
    """Return whether `cells` has a temporal Arrow type other than a duration."""
    return pa.types.is_temporal(cells.type) and not pa.types.is_duration(cells.type)


def get_time_zone(cells: pa.Array) -> str | None:
    """Return the time zone of Arrow timestamps, or None if they have none or another type."""
    return cells.type.tz if pa.types.is_timestamp(cells.type) else None


def convert_to_timestamps(cells: pa.Array) -> np.ndarray:
    """Convert Arrow dates, times or timestamps to float64 seconds, with NaN for null."""
    if pa.types.is_time(cells.type):
        microseconds = cells.cast(pa.time64("us"), safe=False).cast(pa.int64())
        return microseconds.to_numpy(zero_copy_only=False) / 1e6
    if pa.types.is_date32(cells.type):
        return cells.view(pa.int32()).to_numpy(zero_copy_only=False) * float(SECONDS_PER_DAY)
    ticks_per_second = _TICKS_PER_SECOND[getattr(cells.type, "unit", "ms")]
    return cells.view(pa.int64()).to_numpy(zero_copy_only=False) / ticks_per_second


def has_false_month_matches(cells: pa.Array, unparsed_mask: np.ndarray) -> bool:
    """Return whether the cells that match a month format denote something other than months.

    2024-37 is a week, 2010-11 may be a season, Apr-30 may be a day, SET-12 among only
    `SET` cells is a code, and May 2010 next to Fall 2010 is an academic term.
    """
    parsed_cells = pc.utf8_lower(cells.filter(~unparsed_mask))
    are_periods = match_pattern(parsed_cells, f"^({_ANY_PERIOD})$").all()
    if are_periods and len(cells.filter(unparsed_mask).unique()) > 3:
        return True
    texts = cells.unique().to_pylist()
    named_matches = list(filter(None, map(_MONTH_AND_NUMBER.fullmatch, texts)))
    if len(named_matches) > 3 and len({match[1] for match in named_matches}) == 1:
        return True
    days = [int(match[2]) for match in named_matches]
    if days and 1 <= min(days) <= 3 and 28 <= max(days) <= 31:
        return True
    matches = filter(None, map(_YEAR_AND_NUMBER.fullmatch, texts))
    pairs = [(int(match[1]), int(match[2])) for match in matches]
    are_seasons = len(pairs) > 1 and all(number == year + 1 for year, number in pairs)
    return are_seasons or any(not 1 <= number <= 12 for _, number in pairs)


def _try_cast_iso(cells: pa.Array) -> pa.Array | None:
    for target_type in (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        if (iso_cells := try_cast(cells, target_type)) is not None:
            return iso_cells
    return None


def _parse_iso_offsets(cells: pa.Array) -> np.ndarray:
    """Return the seconds of each cell's final `Z`, `+05`, `+0530` or `+05:30`."""
    encoded = pc.utf8_slice_codeunits(cells, -6).dictionary_encode()
    matches = pc.extract_regex(encoded.dictionary, r"(?:Z|(?P<hour>[+-]\d\d):?(?P<minute>\d*))$")
    hour, minute = parse_capture_group(matches, "hour"), parse_capture_group(matches, "minute")
    utc_offsets = pa.array(hour * 3600 + np.copysign(minute, hour) * 60).take(encoded.indices)
    return utc_offsets.to_numpy(zero_copy_only=False)


def _parse_formats(cells: pa.Array, is_year_first: bool) -> np.ndarray:
    """Return the rows of `_convert_matches` for all cells. Each distinct text is parsed once."""
    encoded = cells.dictionary_encode()
    texts = pc.utf8_lower(pc.utf8_normalize(encoded.dictionary, "NFKC"))
    # The extra column is the value of null cells.
    results = np.full((3, len(texts) + 1), np.nan)
    pending_indices = np.arange(len(texts))
    for cell_format, (start_pattern, rest_pattern) in _CELL_PATTERNS.items():
        if not len(pending_indices):
            break
        if cell_format == _SHORT_YEAR_FIRST_FORMAT and not is_year_first:
            continue
        pending_texts = texts.take(pending_indices)
        # A short pattern compiles many times faster, and rules out most formats.
        if not match_pattern(pending_texts, f"^{start_pattern}").any():
            continue
        matches = pc.extract_regex(pending_texts, f"^{start_pattern}{rest_pattern}$")
        if (is_match := to_boolean_mask(matches.is_valid())).any():
            indices, pending_indices = pending_indices[is_match], pending_indices[~is_match]
            results[:, indices] = _convert_matches(matches.drop_null(), cell_format)
    if len(indices := np.flatnonzero(match_pattern(texts, _UNAMBIGUOUS_TIME))):
        matches = pc.extract_regex(texts.take(indices), f"^{_TIME}$")
        is_match = to_boolean_mask(matches.is_valid())
        results[:, indices[is_match]] = _convert_matches(matches.drop_null(), _TIME)
    return results[:, encoded.indices.fill_null(len(texts)).to_numpy()]


def _convert_matches(matches: pa.StructArray, cell_format: str) -> np.ndarray:
    """Return three rows: the day-first timestamps, the month-first ones, and the UTC offsets."""
    group_names = matches.type.names
    time_seconds, utc_offsets = np.zeros(len(matches)), np.full(len(matches), np.nan)
    if "hour" in group_names:
        time_seconds, utc_offsets = convert_time_matches(matches)
        time_seconds -= np.nan_to_num(utc_offsets)
    if "year" not in group_names:
        return np.array([time_seconds, time_seconds, utc_offsets])
    year, month = parse_capture_group(matches, "year"), _parse_months(matches)
    day = parse_capture_group(matches, "day") if "day" in group_names else np.ones(len(matches))
    year = np.where(year < 100, (year + 31) % 100 + 1969, year)  # The POSIX rule for `%y`.
    day_first = month_first = compute_date_seconds(year, month, day) + time_seconds
    if cell_format == _AMBIGUOUS_ORDER_FORMAT:
        month_first = compute_date_seconds(year, day, month) + time_seconds
    return np.array([day_first, month_first, utc_offsets])


def _parse_months(matches: pa.StructArray) -> np.ndarray:
    """Return the month numbers, with 0 for an unknown name."""
    encoded = matches.field("month").dictionary_encode()
    names = encoded.dictionary.to_pylist()
    numbers = [int(name) if name.isdigit() else MONTH_NUMBERS.get(name, 0) for name in names]
    return np.array(numbers)[encoded.indices.to_numpy()]


def compute_date_seconds(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
    """Return the timestamp of each date's midnight, or NaN if the date does not exist."""
    month_start = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    date = month_start.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    is_valid = (month >= 1) & (month <= 12) & (date.astype("datetime64[M]") == month_start)
    return np.where(is_valid, date.astype(np.int64) * float(SECONDS_PER_DAY), np.nan)
