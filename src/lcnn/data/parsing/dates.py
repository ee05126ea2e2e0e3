"""Parsing of date columns, including the order of day, month and year."""

import datetime
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lcnn.common.exceptions import DataError
from lcnn.data.cells import is_string_array, match_pattern, to_boolean_mask
from lcnn.data.frame import DateOrder, Frame
from lcnn.data.parsing.date_scan import (
    SECONDS_PER_DAY,
    DateScan,
    convert_to_timestamps,
    get_time_zone,
    is_datetime_array,
)
from lcnn.data.parsing.numeric_dates import parse_numeric_dates
from lcnn.data.parsing.time_zones import CELL_TIME_ZONE, compute_utc_offsets, infer_time_zone

_PLAIN_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d)?")
# A workbook's day count, from 1927 to 2173. A shorter number may be a year.
_SERIAL_DATE = r"^\d{5}(\.\d+)?$"
_AMBIGUOUS_ORDER_PROBLEM = "is ambiguous: the day or the month may come first"


class ParsedDates(NamedTuple):
    """The result of `parse_date_column`.

    Attributes
    ----------
    timestamps : ndarray of float64
        Seconds since 1970 in UTC. A cell without an offset or a time zone counts as UTC.
    date_order : {"dmy", "mdy", "ymd"} or None
    utc_offsets : ndarray of float64 or None
        As in `DateScan`.
    time_zone : str
        The zone of the dtype or of every cell, or else `CELL_TIME_ZONE`.
    """

    timestamps: np.ndarray
    date_order: DateOrder | None
    utc_offsets: np.ndarray | None = None
    time_zone: str = CELL_TIME_ZONE

    def convert_to_wall_clock(self, time_zone: str) -> np.ndarray:
        """Return the times on a clock in `time_zone`. A cell without an offset already is one."""
        if self.utc_offsets is None:
            return self.timestamps
        utc_offsets = self.utc_offsets
        if time_zone not in (self.time_zone, CELL_TIME_ZONE):
            utc_offsets = compute_utc_offsets(self.timestamps, time_zone)
        return self.timestamps + np.where(np.isnan(self.utc_offsets), 0, utc_offsets)


def parse_date_column(
    frame: Frame, column_index: int, missing_tokens: Sequence[str], fitted_order: DateOrder | None
) -> ParsedDates:
    """Parse a column of typed dates or of text.

    The order in `frame.notation` takes precedence over `fitted_order`. Raises DataError for a
    cell that is not a date or whose order cannot be determined.
    """
    cells = frame.get_cells(column_index)
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if is_datetime_array(cells):
        timestamps = convert_to_timestamps(cells)
        if sentinels := [
            date for date in map(parse_plain_date, missing_tokens) if date is not None
        ]:
            timestamps = np.where(np.isin(timestamps, sentinels), np.nan, timestamps)
        if (time_zone := get_time_zone(cells)) is None:
            return ParsedDates(timestamps, fitted_order)
        utc_offsets = compute_utc_offsets(timestamps, time_zone)
        return ParsedDates(timestamps, fitted_order, utc_offsets, time_zone)
    if not is_string_array(cells):
        cells = cells.cast(pa.string())
    if (numeric_dates := parse_numeric_dates(cells, missing_tokens)) is not None:
        return ParsedDates(numeric_dates, fitted_order)
    if frame.notation.date_epoch:
        cells = _convert_serial_dates(cells, frame.notation.date_epoch, missing_tokens)
    date_order = frame.notation.date_order or fitted_order
    scan = DateScan(cells, missing_tokens, date_order)
    if scan.unparsed_mask.any():
        raise _create_unparsed_error(frame, column_index, cells, int(scan.unparsed_mask.argmax()))
    if scan.is_iso:
        timestamps, date_order = scan.day_first, frame.notation.date_order
    elif date_order is None and _is_year_first_plausible(cells, missing_tokens, scan):
        problem = "is ambiguous: the year may come first"
        raise _create_order_error(frame, column_index, scan.present_mask, problem)
    else:
        timestamps, date_order = _resolve_date_order(frame, column_index, scan, date_order)
    if scan.utc_offsets is None:
        return ParsedDates(timestamps, date_order)
    time_zone = infer_time_zone(scan.utc_offsets[scan.present_mask])
    return ParsedDates(timestamps, date_order, scan.utc_offsets, time_zone)


def parse_plain_date(cell: object) -> float | None:
    """Return the timestamp of a date object or of ISO text without a time zone, else None."""
    if isinstance(cell, datetime.date | str) and _PLAIN_ISO_DATE.fullmatch(text := str(cell)):
        with suppress(ValueError):
            return datetime.datetime.fromisoformat(text).replace(tzinfo=datetime.UTC).timestamp()
    return None


def _resolve_date_order(
    frame: Frame, column_index: int, scan: DateScan, date_order: DateOrder | None
) -> tuple[np.ndarray, DateOrder | None]:
    """Choose between the day-first and month-first timestamps. Return them and their order."""
    timestamps: dict[DateOrder, np.ndarray] = {"dmy": scan.day_first, "mdy": scan.month_first}
    invalid_masks = {order: scan.present_mask & np.isnan(timestamps[order]) for order in timestamps}
    valid_orders = [order for order, is_invalid in invalid_masks.items() if not is_invalid.any()]
    if date_order is None and len(valid_orders) == 1:
        date_order = valid_orders[0]
    is_ambiguous = scan.ambiguous_mask
    if not is_ambiguous.any():
        return scan.merge_orders(), date_order
    # The order "ymd" does not determine a cell such as 01/02/2024.
    if date_order is None or date_order == "ymd":
        raise _create_order_error(frame, column_index, is_ambiguous, _AMBIGUOUS_ORDER_PROBLEM)
    if date_order not in valid_orders:
        first_field = "day" if date_order == "dmy" else "month"
        problem = f"does not have the {first_field} first, as the date order {date_order} requires"
        raise _create_order_error(frame, column_index, invalid_masks[date_order], problem)
    return timestamps[date_order], date_order


def _is_year_first_plausible(
    cells: pa.Array, missing_tokens: Sequence[str], scan: DateScan
) -> bool:
    """Return whether cells such as 24/01/31 span under half the time if 24 is the year."""
    year_first_scan = DateScan(cells, missing_tokens, "ymd")
    if year_first_scan.unparsed_mask.any() or not scan.present_mask.any():
        return False
    year_last_span = np.ptp(scan.merge_orders()[scan.present_mask])
    year_first_span = np.ptp(year_first_scan.merge_orders()[year_first_scan.present_mask])
    return bool(year_first_span < year_last_span / 2)


def _convert_serial_dates(cells: pa.Array, epoch: str, missing_tokens: Sequence[str]) -> pa.Array:
    """Replace the cells that are day counts since `epoch` with ISO text."""
    is_token = to_boolean_mask(pc.is_in(cells, pa.array(missing_tokens, cells.type)))
    is_serial = match_pattern(cells, _SERIAL_DATE) & ~is_token
    if not is_serial.any():
        return cells
    seconds = np.rint(cells.filter(is_serial).cast(pa.float64()).to_numpy() * SECONDS_PER_DAY)
    datetimes = np.datetime64(epoch, "s") + seconds.astype("timedelta64[s]")
    return pc.replace_with_mask(cells, is_serial, pa.array(datetimes).cast(cells.type))


def _create_unparsed_error(
    frame: Frame, column_index: int, cells: pa.Array, row_index: int
) -> DataError:
    if re.match(_SERIAL_DATE, cells[row_index].as_py()):
        return frame.create_cell_error(
            column_index,
            row_index,
            "is not a date, but a bare number",
            "If it is a spreadsheet's serial date, format the column as dates in the spreadsheet",
        )
    return frame.create_cell_error(
        column_index,
        row_index,
        "is not a date, but the column contains dates",
        "Write it like 2024-01-31, pass it to --missing, or fit with --categorical or --drop "
        "for the column",
        "Write it like 2024-01-31, or give the column a date or categorical dtype",
    )


def _create_order_error(
    frame: Frame, column_index: int, row_mask: np.ndarray, problem: str
) -> DataError:
    return frame.create_cell_error(
        column_index,
        int(row_mask.argmax()),
        problem,
        "Specify the order with --date-order dmy, mdy or ymd",
        "Convert the column to a date dtype, or pass `date_order` to read_table",
    )
