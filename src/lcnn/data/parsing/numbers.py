"""Parsing of numeric columns, including the choice between decimal point and decimal comma.

Nearly every cell is unambiguous by itself. A cell such as `1,234` is resolved from the user's
notation, the format inferred at fit, or the other cells of the table. If these give no answer or
conflict, parsing raises DataError, so a cell never has different values alone and in a batch.
"""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lcnn.common.exceptions import DataError
from lcnn.data.cells import (
    is_string_array,
    match_pattern,
    nullify_missing_tokens,
    sample_cells,
    to_boolean_mask,
)
from lcnn.data.frame import Frame
from lcnn.data.parsing.durations import parse_durations
from lcnn.data.parsing.number_scan import OPPOSITE_MARK, NumberScan, is_currency, scan_numbers

_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_SENTINEL = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.ASCII | re.I)
_AMBIGUOUS_NUMBER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
# Amounts in these currencies are usually written with a decimal comma.
_DECIMAL_COMMA_CURRENCIES = frozenset({"€", "EUR", "R$", "₺", "₫"})
_NONZERO_FRACTION = r"^\s*-?(0?[.,]\d*[1-9]\d*|1([.,]0+)?)\s*$"
_NONZERO_NUMBER = r"^\s*-?[\d.,]*[1-9][\d.,e-]*\s*$"


class NumberFormat(NamedTuple):
    """How a column's numbers are written. `NumericColumn` documents the fields."""

    decimal_mark: str = ""
    has_thousands_separator: bool = False
    unit: str = ""
    missing_tokens: tuple[str, ...] = ()
    sentinels: tuple[float, ...] = ()
    is_duration: bool = False

    @property
    def typed_sentinels(self) -> tuple[float, ...]:
        """The missing values among typed numbers. Format 1 stores them only as tokens."""
        plain_tokens = filter(_PLAIN_NUMBER.fullmatch, self.missing_tokens)
        return self.sentinels + parse_sentinels(plain_tokens)


def parse_sentinels(missing_tokens: Iterable[str]) -> tuple[float, ...]:
    """Return the values of those `missing_tokens` that are numbers, such as `-999` and `1e3`."""
    return tuple(float(token) for token in missing_tokens if _SENTINEL.fullmatch(token))


def parse_number_column(frame: Frame, column_index: int) -> np.ndarray:
    """Parse one column as float64, without evidence from a fitted model or from other columns."""
    return NumberParser(frame, {column_index: NumberFormat()}).parse_column(column_index)


class NumberParser:
    """Parses a frame's numeric columns, using each as evidence for the others' decimal marks.

    Parameters
    ----------
    frame : Frame
    formats : mapping of int to NumberFormat
        The format of each numeric column, by column index.
    is_fitting : bool, default=False
        Whether `formats` are still to be inferred from the cells.
    """

    def __init__(
        self, frame: Frame, formats: Mapping[int, NumberFormat], is_fitting: bool = False
    ) -> None:
        self._frame, self._is_fitting = frame, is_fitting
        self.formats = formats
        self._peer_marks_cache: dict[str, set[str]] = {}

    def parse_column(self, column_index: int) -> np.ndarray:
        """Return the column's float64 values, with NaN for missing values."""
        number_format = self.formats[column_index]
        cells = self._frame.get_cells(column_index)
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if is_string_array(cells) and number_format.is_duration:
            return self._parse_duration_texts(column_index, cells)
        if is_string_array(cells):
            scan = scan_numbers(cells, number_format.missing_tokens, number_format.unit)
            return self.parse_scan(column_index, scan)[0]
        if pa.types.is_duration(cells.type):
            return cells.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
        if pa.types.is_temporal(cells.type):
            if cells.null_count < len(cells):
                raise self._create_unparsed_error(column_index, to_boolean_mask(cells.is_valid()))
            return np.full(len(cells), np.nan)
        if number_format.unit == "%":
            self._check_percentages(column_index)
        values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return self._mask_sentinels(values, number_format.typed_sentinels)

    def parse_scan(self, column_index: int, scan: NumberScan) -> tuple[np.ndarray, NumberFormat]:
        """Return the values of a scanned string column, and the format that its cells have."""
        number_format = self.formats[column_index]
        if scan.unparsed_mask.any():
            raise self._create_unparsed_error(column_index, scan.unparsed_mask)
        if number_format.unit == "%":
            self._check_percentages(column_index)
        if scan.plain_values is not None:
            has_mark = scan.contains_mark(scan.plain_mark)
            if not has_mark or self._is_plain_mark_decimal(scan, number_format):
                values = scan.plain_values.to_numpy(zero_copy_only=False)
                decimal_mark = scan.plain_mark if has_mark else ""
                values = self._mask_sentinels(values, number_format.sentinels)
                return values, number_format._replace(decimal_mark=decimal_mark)

        has_decimal_comma = scan.valid_masks[","] & ~scan.valid_masks["."]
        decimal_marks = set(scan.proven_decimal_marks)
        is_ambiguous = match_pattern(scan.cells, _AMBIGUOUS_NUMBER)
        for mark in ".,":
            row_mask = is_ambiguous & to_boolean_mask(pc.match_substring(scan.cells, mark))
            if row_mask.any():
                decimal_mark = self._resolve_decimal_mark(column_index, scan, mark, row_mask)
                decimal_marks.add(decimal_mark)
                has_decimal_comma |= row_mask & (decimal_mark == ",")

        values = _convert_to_floats(scan.cells, has_decimal_comma)
        if scan.bound_directions is not None:
            values = _offset_bounds(values, scan.bound_directions)
        values = self._mask_sentinels(values, number_format.sentinels)
        decimal_mark = decimal_marks.pop() if len(decimal_marks) == 1 else ""
        has_separator = bool(decimal_mark) and scan.contains_mark(OPPOSITE_MARK[decimal_mark])
        return values, number_format._replace(
            decimal_mark=decimal_mark, has_thousands_separator=has_separator
        )

    def _mask_sentinels(self, values: np.ndarray, sentinels: tuple[float, ...]) -> np.ndarray:
        sentinels += parse_sentinels(self._frame.notation.missing_tokens)
        return np.where(np.isin(values, sentinels), np.nan, values) if sentinels else values

    def _parse_duration_texts(self, column_index: int, cells: pa.Array) -> np.ndarray:
        """Return the seconds of each cell. A bare number is seconds, as in a numeric dtype."""
        cells, _ = nullify_missing_tokens(cells, self.formats[column_index].missing_tokens)
        seconds = parse_durations(cells)
        is_number = match_pattern(cells, f"^{_PLAIN_NUMBER.pattern}$")
        seconds[is_number] = cells.filter(is_number).cast(pa.float64()).to_numpy()
        if (is_invalid := np.isnan(seconds) & to_boolean_mask(cells.is_valid())).any():
            raise self._frame.create_cell_error(
                column_index,
                int(is_invalid.argmax()),
                "is not a duration, but the column contains durations",
                "Write it like 2 days 01:30:00, pass it to --missing, or fit with --categorical "
                "or --drop for the column",
                "Write it like 2 days 01:30:00, or give the column a duration or categorical dtype",
            )
        return seconds

    def _check_percentages(self, column_index: int) -> None:
        """Reject cells that may be fractions: a workbook stores 12% as 0.12 and 150% as 1.5."""
        pattern = _NONZERO_NUMBER if self._frame.notation.date_epoch else _NONZERO_FRACTION
        cells, _ = nullify_missing_tokens(
            self._frame.get_cells(column_index).cast(pa.string()),
            self.formats[column_index].missing_tokens,
        )
        is_ambiguous = match_pattern(cells, pattern)
        if is_ambiguous.any():
            raise self._frame.create_cell_error(
                column_index,
                int(is_ambiguous.argmax()),
                "is ambiguous among percentages: it may be a fraction or a percentage",
                "Write the column's cells with their % sign, such as by saving the sheet as CSV",
            )

    def _is_plain_mark_decimal(self, scan: NumberScan, number_format: NumberFormat) -> bool:
        """Return whether `scan.plain_mark` is known to be decimal without matching every cell."""
        if scan.plain_mark == "." and not self._is_point_ambiguous(number_format):
            return True
        known_mark = self._frame.notation.decimal_mark or (
            number_format.has_thousands_separator and number_format.decimal_mark
        )
        if known_mark:
            return known_mark == scan.plain_mark
        if number_format.decimal_mark not in ("", scan.plain_mark):
            return False
        sample_scan = NumberScan(sample_cells(scan.cells), scan.observed_missing_tokens)
        return sample_scan.proven_decimal_marks == {scan.plain_mark}

    def _is_point_ambiguous(self, number_format: NumberFormat) -> bool:
        """Return whether there is evidence that "." may be a thousands separator."""
        notation = self._frame.notation
        if notation.decimal_mark:
            return notation.decimal_mark == ","
        peer_marks = self._find_peer_decimal_marks(number_format.decimal_mark)
        return (
            number_format.decimal_mark == ","
            or "," in peer_marks
            or (notation.delimiter == ";" and not peer_marks)
        )

    def _resolve_decimal_mark(
        self, column_index: int, scan: NumberScan, mark: str, row_mask: np.ndarray
    ) -> str:
        """Return the decimal mark of the cells in `row_mask`, which have the form `1<mark>234`."""
        notation, number_format = self._frame.notation, self.formats[column_index]
        if notation.decimal_mark:
            return notation.decimal_mark
        fitted_mark = number_format.decimal_mark
        proven_marks = scan.proven_decimal_marks or self._find_peer_decimal_marks(fitted_mark)
        if fitted_mark == mark or number_format.has_thousands_separator:
            if proven_marks != {OPPOSITE_MARK[fitted_mark]}:
                return fitted_mark
        elif not proven_marks and self._is_currency_separator(mark, number_format):
            return OPPOSITE_MARK[mark]
        elif proven_marks == {"."}:
            return "."
        elif proven_marks == {","} and (
            mark == "," or scan.proven_decimal_marks or notation.delimiter == ";"
        ):
            return ","
        elif mark == "." and not self._is_point_ambiguous(number_format):
            return "."
        raise self._frame.create_cell_error(
            column_index,
            int(row_mask.argmax()),
            f"is ambiguous: {mark!r} may be a decimal mark or a thousands separator",
            "Specify the decimal mark with --decimal '.' or --decimal ','",
            "Convert the column to a numeric dtype, or pass `decimal` to read_table",
        )

    def _is_currency_separator(self, mark: str, number_format: NumberFormat) -> bool:
        """Return whether `mark` separates thousands because money rarely has three decimals."""
        if mark == ",":
            return number_format.decimal_mark != "," and is_currency(number_format.unit)
        # Fuel is sold at $3.499. A fitted model that saw no mark reads a point as decimal.
        return self._is_fitting and number_format.unit in _DECIMAL_COMMA_CURRENCIES

    def _find_peer_decimal_marks(self, fitted_mark: str) -> set[str]:
        """Return the marks proven by columns whose fitted mark does not contradict this one."""
        if fitted_mark not in self._peer_marks_cache:
            proven_marks: set[str] = set()
            for column_index, peer in self.formats.items():
                if fitted_mark in ("", peer.decimal_mark) or not peer.decimal_mark:
                    cells = self._frame.get_cells(column_index)
                    if is_string_array(cells):
                        scan = scan_numbers(sample_cells(cells), peer.missing_tokens, peer.unit)
                        # Plain numbers can prove only their own mark, and matching is slow.
                        mark = scan.plain_mark
                        if scan.plain_values is None or (
                            mark not in proven_marks and scan.contains_mark(mark)
                        ):
                            proven_marks |= scan.proven_decimal_marks
            self._peer_marks_cache[fitted_mark] = proven_marks
        return self._peer_marks_cache[fitted_mark]

    def _create_unparsed_error(self, column_index: int, unparsed_mask: np.ndarray) -> DataError:
        unit = self.formats[column_index].unit
        return self._frame.create_cell_error(
            column_index,
            int(unparsed_mask.argmax()),
            "is not a number, but the column is numeric" + (f", in {unit}" if unit else ""),
            "Correct it, pass it to --missing, or fit with --categorical or --drop for the column",
            "Correct it, or fit with a categorical dtype for the column",
        )


def _offset_bounds(values: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Move each strict bound by half of its last digit: `<1` becomes 0.5, and `>0.25` 0.255.

    A bound then sorts between the exact values on its two sides, in any batch.
    """
    is_strict = (directions != 0) & np.isfinite(values)
    bounds, bound_indices = np.unique(values[is_strict], return_inverse=True)
    exponents = [Decimal(str(bound)).normalize().as_tuple().exponent for bound in bounds]
    offsets = 0.5 * 10.0 ** np.minimum(np.array(exponents, float), 0)
    values[is_strict] += directions[is_strict] * offsets[bound_indices]
    return values


def _convert_to_floats(cells: pa.Array, has_decimal_comma: np.ndarray) -> np.ndarray:
    """Remove thousands separators and cast to float64, using each row's decimal mark."""
    values = np.full(len(cells), np.nan)
    for decimal_mark, row_mask in ((".", ~has_decimal_comma), (",", has_decimal_comma)):
        texts = cells.filter(row_mask)
        for separator in (OPPOSITE_MARK[decimal_mark], " ", "'", "’"):
            texts = pc.replace_substring(texts, separator, "")
        texts = pc.replace_substring(texts, ",", ".")
        values[row_mask] = texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return values
