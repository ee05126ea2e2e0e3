"""The syntax of durations in text: 9 days 20:17:04, 36:15:00, 1h 30m and P9DT20H."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lcnn.data.cells import match_pattern, parse_capture_group, to_boolean_mask

_DAY = 86_400
# Capture group -> its seconds and its spellings. A year and a month have their mean lengths.
_UNITS = {
    "years": (365.25 * _DAY, "y|yrs?|years?"),
    "months": (365.25 / 12 * _DAY, "mos?|mons?|months?"),
    "weeks": (7 * _DAY, "w|wks?|weeks?"),
    "days": (_DAY, "d|days?"),
    "hours": (3600, "h|hrs?|hours?"),
    "minutes": (60, "m|mins?|minutes?"),
    "seconds": (1, "s|secs?|seconds?"),
    "milliseconds": (1e-3, "ms"),
    "microseconds": (1e-6, "us|μs"),
}
_NUMBER = r"\d+(?:\.\d+)?"
_SIXTIETHS = r"[0-5]\d(?:\.\d+)?"
_CLOCK = rf"(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>{_SIXTIETHS}))?"
_UNITS_FORMAT = "(?P<sign>-)?" + "".join(
    rf"(?:(?P<{name}>{_NUMBER}) ?(?:{spellings}),? ?(?:and )?)?"
    for name, (_, spellings) in _UNITS.items()
)
_ISO_DATE_PART, _ISO_TIME_PART = (
    "".join(rf"(?:(?P<{name}>{_NUMBER}){name[0]})?" for name in names)
    for names in (("years", "months", "weeks", "days"), ("hours", "minutes", "seconds"))
)
# In order of precedence. The `sign` group negates the whole duration.
_FORMATS = (
    # Python and pandas write minus one hour as `-1 days +23:00:00`.
    rf"(?P<days>-?\d+) ?(?:d|days?),? \+?{_CLOCK}",
    rf"(?P<sign>-)?(?P<minutes>\d+):(?P<seconds>{_SIXTIETHS})",
    rf"(?P<sign>-)?(?:(?P<days>\d+)\.)?{_CLOCK}",
    _UNITS_FORMAT,
    rf"(?P<sign>-)?p{_ISO_DATE_PART}(?:t{_ISO_TIME_PART})?",
)
_DURATION_START = r"(?i)^-?(pt?)?[\d.]+ ?[:a-zµμ]"
# At least two fields, which a code or a size such as `12m` does not have.
_COMPOUND_DURATION = r"(?i)\d[^\d.]+\d|^-?pt?\d"
_TIME_OF_DAY = r"^([01]?\d|2[0-4]):\d+(:[\d.]+)?$"
_UNIT_SUFFIX = re.compile(r"[^\d ]+?(?=s?$)")
_MAX_CATEGORY_COUNT = 10
_MIN_DURATION_FRACTION = 0.9


def parse_durations(cells: pa.Array) -> np.ndarray:
    """Return the seconds of each trimmed string cell, or NaN if it is null or not a duration."""
    encoded = cells.dictionary_encode()
    texts = pc.utf8_lower(pc.utf8_normalize(encoded.dictionary, "NFKC"))
    seconds = np.full(len(texts) + 1, np.nan)  # The extra element is the value of null cells.
    pending_indices = np.flatnonzero(match_pattern(texts, r"\d"))
    for duration_format in _FORMATS:
        matches = pc.extract_regex(texts.take(pending_indices), f"^{duration_format}$")
        if (is_match := to_boolean_mask(matches.is_valid())).any():
            seconds[pending_indices[is_match]] = _convert_matches(matches.drop_null())
            pending_indices = pending_indices[~is_match]
    return seconds[encoded.indices.fill_null(len(texts)).to_numpy()]


def are_durations(sample: pa.Array, cells: pa.Array) -> bool:
    """Return whether a column, given its trimmed `sample` without nulls, holds durations.

    Times of day are dates, cells with a single unit are numbers, and a few terms such as
    `6 months` and `1 year` are categories.
    """
    if match_pattern(sample, _DURATION_START).mean() < _MIN_DURATION_FRACTION:
        return False
    is_duration = ~np.isnan(parse_durations(sample))
    if is_duration.mean() < _MIN_DURATION_FRACTION:
        return False
    sample = sample.filter(is_duration)
    if match_pattern(sample, _TIME_OF_DAY).all():
        other_cells = pc.utf8_trim_whitespace(cells.filter(~match_pattern(cells, _TIME_OF_DAY)))
        other_cells = other_cells.filter(~match_pattern(other_cells, _TIME_OF_DAY))
        return not np.isnan(parse_durations(other_cells)).all()
    if match_pattern(sample, _COMPOUND_DURATION).any():
        return True
    texts = sample.unique().to_pylist()
    units = {match[0].lower() for text in texts if (match := _UNIT_SUFFIX.search(text))}
    return len(units) > 1 and len(texts) > _MAX_CATEGORY_COUNT


@np.errstate(over="ignore", invalid="ignore")
def _convert_matches(matches: pa.StructArray) -> np.ndarray:
    seconds = np.zeros(len(matches))
    group_names = matches.type.names
    for name in [name for name in group_names if name in _UNITS]:
        seconds += _UNITS[name][0] * parse_capture_group(matches, name)
    if "sign" in group_names:
        seconds[match_pattern(matches.field("sign"), "-")] *= -1
    return seconds
