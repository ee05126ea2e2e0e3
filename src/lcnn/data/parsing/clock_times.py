"""The syntax of a time of day in lowercase text, such as `5:01 pm` or `17:01:37 gmt+5:30`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lcnn.data.cells import match_pattern, parse_capture_group

# Abbreviation -> hours ahead of UTC. Where one has several meanings, only the instant can be
# wrong: the weekday and the hour are those that the cell shows.
_ZONE_HOURS = {
    **dict.fromkeys(["z", "ut", "utc", "gmt", "wet"], 0),
    **{"bst": 1, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3, "ist": 5.5},
    **{"hkt": 8, "sgt": 8, "jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13},
    **{"edt": -4, "est": -5, "cdt": -5, "cst": -6, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8},
    **{"brt": -3, "akdt": -8, "akst": -9, "hst": -10},
}
_MERIDIEM = r"(?P<meridiem>[ap])\.? ?m\.?"
_ZONE = (
    rf" ?(?P<zone>{'|'.join(_ZONE_HOURS)})?"
    r" ?(?:(?P<offset_hour>[+-]\d\d??)(?::?(?P<offset_minute>\d\d))?)?"
    r"(?: \([a-z ]+\)|\[[a-z_/]+\]| [a-z]{3,4}t)?"  # The name of the zone, after its offset.
)
_SECOND = r"(?P<second>\d\d(?:[.,]\d+)?)"


def build_time_pattern(separator: str) -> str:
    """Return the pattern of a time with `separator` between its fields. Only the hour is needed."""
    return (
        rf"(?P<hour>\d\d?)(?:{separator}(?P<minute>\d\d)(?:{separator}{_SECOND})?)?"
        rf"(?: ?{_MERIDIEM})?{_ZONE}"
    )


def convert_time_matches(matches: pa.StructArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the wall-clock seconds since midnight, and the UTC offset in seconds.

    The seconds are 0 for an absent time and NaN for an invalid one. An absent offset is NaN.
    """

    def has_group(group_name: str, pattern: str = ".") -> np.ndarray:
        return match_pattern(matches.field(group_name), pattern)

    hour, minute, second, offset_hour, offset_minute = (
        parse_capture_group(matches, group_name)
        for group_name in ("hour", "minute", "second", "offset_hour", "offset_minute")
    )
    is_12_hour = has_group("meridiem")
    is_valid = (hour <= 24) & (minute < 60) & (second < 61)
    is_valid &= (np.abs(offset_hour) < 24) & (offset_minute < 60)
    hour = np.where(is_12_hour, hour % 12 + 12 * has_group("meridiem", "p"), hour)
    zone_indices = pc.index_in(matches.field("zone"), pa.array(_ZONE_HOURS.keys()))
    zone_hours = pa.array(_ZONE_HOURS.values(), pa.float64()).take(zone_indices)
    utc_offsets = np.where(
        has_group("offset_hour"),
        offset_hour * 3600 + np.copysign(offset_minute, offset_hour) * 60,
        zone_hours.to_numpy(zero_copy_only=False) * 3600,
    )
    return np.where(is_valid, hour * 3600 + minute * 60 + second, np.nan), utc_offsets
