"""The syntax of numbers in text: 1234.5, 1,234.5, 1.234,5, (12), $12, 12 kg and >20."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lcnn.data.cells import (
    match_pattern,
    nullify_missing_tokens,
    sample_cells,
    to_boolean_mask,
    try_cast,
)

OPPOSITE_MARK = {".": ",", ",": "."}

# The only bit in which the bytes of "." and "," differ.
_MARK_BIT = np.uint8(ord(".") ^ ord(","))
_BOUND_PREFIX = r"(?:[<>]=?|[≤≥~≈]) *"
_BOUND = rf"^{_BOUND_PREFIX}(.*\d.*)$|^(.*\d) *\+$"
_BOUND_WORD = r"(?i)\b(than|under|below|over|above|at|up|or|and) "
# A bound in words -> the same bound with a symbol.
_WORDED_BOUNDS = {
    r"(?i)^(?:less than|fewer than|under|below) +": "<",
    r"(?i)^(?:more than|greater than|over|above) +": ">",
    r"(?i)^(?:at most|up to) +": "<=",
    r"(?i)^at least +": ">=",
    r"(?i)^(.*) (?:or|and) (?:less|fewer|under|below|younger)$": r"<=\1",
    r"(?i)^(.*) (?:or|and) (?:more|over|above|older|up)$": r">=\1",
}
# Among bare numbers, a bound may name their unit, as `Less than 1 year` does.
_BOUND_WITH_TIME_UNIT = r"(?i)^([<>]=?[\d.,]+) (?:year|month|week|day|hour|minute)s?$"
_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD"
_UNIT = (
    rf"^(?:{_BOUND_PREFIX})?[-(]?(?P<prefix>{_CURRENCY}) *[-(]?\d"
    r"|\d(?P<suffix> ?[%\p{Sc}]| ?[a-z°µ][a-z/²³CF]*| \pL+)[)+]?$"
)
_MAX_ABBREVIATION_LENGTH = 2
_MAGNITUDE_SUFFIXES = ("k", "m", "bn")


def _build_number_pattern(decimal_mark: str) -> str:
    separator = OPPOSITE_MARK[decimal_mark]
    western_groups = rf"[1-9]\d{{0,2}}([ '’{separator}]\d{{3}})+"
    indian_groups = rf"[1-9]\d?([{separator}]\d\d)+[{separator}]\d{{3}}"
    integer = rf"(\d+|{western_groups}|{indian_groups})"
    mantissa = rf"({integer}([{decimal_mark}]\d*)?|[{decimal_mark}]\d+)"
    return rf"(?i)^[+-]?({mantissa}(e[+-]?\d+)?|inf|infinity)$"


_NUMBER_PATTERNS = {decimal_mark: _build_number_pattern(decimal_mark) for decimal_mark in ".,"}


@dataclass
class NumberScan:
    """The evidence that a column's cells give about their number format, without other columns.

    Attributes
    ----------
    cells : pyarrow.Array
        The trimmed cells, with null for missing values.
    observed_missing_tokens : frozenset of str
    plain_values : pyarrow.Array or None
        The float64 values, if the cells contain only digits, signs and `plain_mark`.
    plain_mark : {".", ","}
    bound_directions : ndarray of int or None
        None unless a cell is a bound. Then -1 for `<5`, 1 for `>5` and `5+`, and otherwise 0.
    """

    cells: pa.Array
    observed_missing_tokens: frozenset[str]
    plain_values: pa.Array | None = None
    plain_mark: str = "."
    bound_directions: np.ndarray | None = None

    @cached_property
    def valid_masks(self) -> dict[str, np.ndarray]:
        """For each decimal mark, a mask of the cells that are valid numbers with that mark."""
        return {
            decimal_mark: match_pattern(self.cells, pattern)
            for decimal_mark, pattern in _NUMBER_PATTERNS.items()
        }

    @cached_property
    def unparsed_mask(self) -> np.ndarray:
        """A mask of the non-null cells that are not numbers with either decimal mark."""
        if self.plain_values is not None:
            return np.zeros(len(self.cells), bool)
        is_number = self.valid_masks["."] | self.valid_masks[","]
        return to_boolean_mask(self.cells.is_valid()) & ~is_number

    @cached_property
    def proven_decimal_marks(self) -> set[str]:
        """The decimal marks without which at least one cell is not a number."""
        return {
            decimal_mark
            for decimal_mark, is_valid in self.valid_masks.items()
            if (is_valid & ~self.valid_masks[OPPOSITE_MARK[decimal_mark]]).any()
        }

    def contains_mark(self, mark: str) -> bool:
        """Return whether any cell contains the character `mark`."""
        if pc.match_substring(self.cells[:100], mark).true_count:
            return True
        # One pass over the data buffer is far faster than matching each cell, and rarely succeeds.
        data_bytes = np.frombuffer(self.cells.buffers()[2] or b"", np.uint8)
        return ord(mark) in data_bytes and bool(pc.match_substring(self.cells, mark).true_count)


def scan_numbers(cells: pa.Array, missing_tokens: Sequence[str] = (), unit: str = "") -> NumberScan:
    """Scan string `cells`, after removing missing-value tokens and `unit` and normalizing signs."""
    if not missing_tokens and (scan := _scan_plain_numbers(cells, frozenset())):
        return scan
    cells, observed_missing_tokens = nullify_missing_tokens(cells, missing_tokens)
    if scan := _scan_plain_numbers(cells, observed_missing_tokens):
        return scan
    if pc.string_is_ascii(cells).false_count:
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "−", "-")
    if match_pattern(cells, _BOUND_WORD).any():
        for pattern, replacement in _WORDED_BOUNDS.items():
            cells = pc.replace_substring_regex(cells, pattern, replacement)
        if not unit:
            cells = pc.replace_substring_regex(cells, _BOUND_WITH_TIME_UNIT, r"\1")
    if unit:
        cells = pc.utf8_trim_whitespace(_remove_unit(cells, unit))
    bound_directions = None
    if (is_bound := match_pattern(cells, _BOUND)).any():
        is_below, is_above = match_pattern(cells, "^<[^=]"), match_pattern(cells, r"^>[^=]|\+$")
        bound_directions = is_bound * (is_above.astype(np.int8) - is_below)
        cells = pc.replace_substring_regex(cells, _BOUND, r"\1\2")
    if pc.or_(pc.ends_with(cells, ")"), pc.ends_with(cells, "-")).true_count:
        cells = pc.replace_substring_regex(cells, r"^\((.+)\)$|^(.+)-$", r"-\1\2")
    return NumberScan(cells, observed_missing_tokens, bound_directions=bound_directions)


def detect_unit(cells: pa.Array, max_category_count: int = 10) -> str:
    """Return the most frequent unit if most cells have a unit, otherwise the empty string."""
    sample = pc.utf8_normalize(nullify_missing_tokens(sample_cells(cells))[0].drop_null(), "NFKC")
    matches = pc.extract_regex(sample, _UNIT).drop_null().to_pylist()
    units = [(match["prefix"] or match["suffix"]).strip() for match in matches]
    modal_unit = max(sorted(set(units)), key=units.count, default="")
    # Differing single letters, as in the seat numbers 12a and 14c, are not units.
    unit_count = sum(unit == modal_unit or len(unit) > 1 or not unit.isalpha() for unit in units)
    if 2 * unit_count <= len(sample):
        return ""
    # A few distinct cells with an alphabetic suffix are categories.
    if modal_unit.isalpha() and len(sample.unique()) <= max_category_count:
        return ""
    # In 12k next to 900, the suffix is a multiplier.
    if modal_unit.lower() in _MAGNITUDE_SUFFIXES and units.count(modal_unit) < len(sample):
        return ""
    return modal_unit


def is_currency(unit: str) -> bool:
    """Return whether `unit` is a currency symbol or code."""
    return bool(match_pattern(pa.array([unit]), f"^({_CURRENCY})$")[0])


def _remove_unit(cells: pa.Array, unit: str) -> pa.Array:
    if unit.isalpha() and len(unit) > _MAX_ABBREVIATION_LENGTH:
        singular_or_plural = unit.removesuffix("s") + "s?"
        return pc.replace_substring_regex(cells, singular_or_plural, "", max_replacements=1)
    return pc.replace_substring(cells, unit, "", max_replacements=1)


def _scan_plain_numbers(
    cells: pa.Array, observed_missing_tokens: frozenset[str]
) -> NumberScan | None:
    """Return a scan if Arrow can cast `cells` to float64 with either decimal mark, else None."""
    if (values := try_cast(cells, pa.float64())) is not None:
        return NumberScan(cells, observed_missing_tokens, values)
    if (values := try_cast(_swap_marks(cells), pa.float64())) is not None:
        return NumberScan(cells, observed_missing_tokens, values, plain_mark=",")
    return None


def _swap_marks(cells: pa.Array) -> pa.Array:
    """Exchange every "." and "," by flipping `_MARK_BIT`. All steps reuse one buffer."""
    validity_buffer, offset_buffer, data_buffer = cells.buffers()
    data_bytes = np.frombuffer(data_buffer, np.uint8)
    swapped_bytes = data_bytes | _MARK_BIT
    np.equal(swapped_bytes, ord("."), out=swapped_bytes.view(bool))
    swapped_bytes *= _MARK_BIT
    swapped_bytes ^= data_bytes
    buffers = [validity_buffer, offset_buffer, pa.py_buffer(swapped_bytes)]
    return pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)
