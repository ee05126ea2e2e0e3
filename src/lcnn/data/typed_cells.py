"""Conversion of typed cells that NumPy cannot represent, without exposing them to text parsing."""

import calendar
import json
import re
from typing import Any

import numpy as np
import pyarrow as pa

from lcnn.common.exceptions import DataError
from lcnn.data.cells import format_cell

_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_MAX_INT64_DIGITS = 18
_EXTENSION_METADATA_KEYS = (b"ARROW:extension:name", b"ARROW:extension:metadata")
_INTERVAL_TEMPLATES = {
    "right": "({}, {}]",
    "left": "[{}, {})",
    "both": "[{}, {}]",
    "neither": "({}, {})",
}
_FREQUENCY_PATTERN = re.compile(r"\d*([A-Za-z]+)(?:-([A-Z]{3}))?")
_MONTH_NUMBERS = {month.name[:3]: month.value for month in calendar.Month}
_WEEKDAY_NUMBERS = {day.name[:3]: (day.value + 1) % 7 for day in calendar.Day}  # Sunday is 0.
_MONTHS_PER_PERIOD = {"Y": 12, "A": 12, "Q": 3, "M": 1}
# pandas' frequency, also by its name before pandas 2.2 -> NumPy's unit.
_PERIOD_UNITS = {"D": "D", "h": "h", "min": "m", "s": "s", "ms": "ms", "us": "us", "ns": "ns"}
_PERIOD_UNITS |= {"H": "h", "T": "m", "S": "s", "L": "ms", "U": "us", "N": "ns"}


def format_mixed_cell(value: Any) -> str | None:
    """Apply `format_cell` to a cell of a column that mixes typed values with text.

    A number such as 2.257 gets a trailing zero, so that no decimal mark can change its value.
    """
    text = format_cell(value)
    is_typed = text is not None and not isinstance(value, str | bytes)
    return f"{text}0" if is_typed and _AMBIGUOUS_NUMBER_PATTERN.fullmatch(text or "") else text


def convert_decimals(cells: pa.Array) -> pa.Array:
    """Return Arrow decimals as float64 or int64. Longer integers, such as ids, become digits."""
    digits = cells.cast(pa.string())  # Arrow's direct cast to float64 is not correctly rounded.
    if cells.type.scale:
        return digits.cast(pa.float64())
    return digits.cast(pa.int64()) if cells.type.precision <= _MAX_INT64_DIGITS else digits


def convert_pandas_extension(cells: pa.Array, field: pa.Field) -> pa.Array:
    """Return pandas' periods as dates and its intervals as text. Other `cells` are unchanged."""
    # Arrow keeps an extension type as field metadata until pandas has registered it.
    if isinstance(field.type, pa.ExtensionType):
        name, parameters = field.type.extension_name.encode(), field.type.__arrow_ext_serialize__()
    else:
        name, parameters = map((field.metadata or {}).get, _EXTENSION_METADATA_KEYS)
    storage = getattr(cells, "storage", cells)
    if name == b"pandas.period":
        return _convert_periods(storage, json.loads(parameters)["freq"])
    if name == b"pandas.interval":
        template = _INTERVAL_TEMPLATES[json.loads(parameters)["closed"]]
        texts = [
            bounds and template.format(*map(format_cell, bounds.values()))
            for bounds in storage.to_pylist()
        ]
        return pa.array(texts, pa.string()).dictionary_encode()
    return cells


def _convert_periods(cells: pa.Array, frequency: str) -> pa.Array:
    """Return the start of each period, which is stored as an ordinal from 1970."""
    ordinals = cells.fill_null(0).to_numpy()
    match = _FREQUENCY_PATTERN.fullmatch(frequency)
    unit, anchor = match.groups() if match else (frequency, None)
    if unit in _MONTHS_PER_PERIOD:  # The anchor is the last month of the fiscal year.
        month_offset = _MONTH_NUMBERS[anchor or "DEC"] - 12
        starts = (ordinals * _MONTHS_PER_PERIOD[unit] + month_offset).astype("datetime64[M]")
    elif unit == "W":  # The anchor is the last day of the week.
        starts = (7 * ordinals + _WEEKDAY_NUMBERS[anchor or "SUN"] - 10).astype("datetime64[D]")
    elif unit == "B":  # Business day 0 is a Thursday.
        starts = np.busday_offset(np.datetime64(0, "D"), ordinals)
    elif unit in _PERIOD_UNITS:
        starts = ordinals.astype(f"datetime64[{_PERIOD_UNITS[unit]}]")
    else:
        raise DataError(f"The period frequency {frequency!r} is unknown. Convert it to dates.")
    is_null = cells.is_null().to_numpy(zero_copy_only=False)
    return pa.array(starts.astype("datetime64[us]"), mask=is_null)
