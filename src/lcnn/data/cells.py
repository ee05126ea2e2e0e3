"""String cells: missing-value tokens, text normalization and fast Arrow helpers."""

import datetime
import decimal
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lcnn.common.exceptions import CellTypeError

# Missing in every column type. Compared in lower case.
MISSING_TOKENS = frozenset(
    {"", "?", "n/a", "nan", "null", "<na>", "\\n", "(null)", "(blank)"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
# Missing in numeric and date columns, but possibly a category in other columns.
AMBIGUOUS_MISSING_TOKENS = frozenset(
    {"na", "n.a.", "none", "nil", "nat", "missing", "unknown", "-", "--", "–", "—", "."}
)

_WHITESPACE = re.compile(r"[\s\0\u200b\ufeff]+")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)(e[+-]?\d{1,3})?", re.ASCII)
_INTERVAL = re.compile(r"([(\[])([^ ,]+), ([^ ,]+)([)\]])")
_BOOLEAN_DIGITS = {"true": "1", "false": "0"}
# A block of this many cells fits in the CPU cache.
_BLOCK_CELL_COUNT = 2**15


def normalize_whitespace(text: str) -> str:
    """Trim `text`, collapse whitespace and zero-width characters, and apply Unicode NFC."""
    if text.isascii() and text.isprintable() and "  " not in text:
        return text.strip()
    return unicodedata.normalize("NFC", _WHITESPACE.sub(" ", text).strip())


def normalize_spelling(text: str) -> str:
    """Return a key that is equal for variants of one word, such as `Yes`, `YES` and `yes.`."""
    key = unicodedata.normalize("NFKC", text).casefold().replace("’", "'").replace("–", "-")
    return key.removesuffix(".") or key


def normalize_value(text: str) -> str:
    """Extend `normalize_spelling` to variants of one value: `1`, `1.0`, `01` and `true`."""
    key = normalize_spelling(text)
    if _NUMBER.fullmatch(key):
        return str(decimal.Decimal(key.replace(",", ".")).normalize(decimal.Context(prec=60)))
    return convert_interval_bounds(key, normalize_value) or _BOOLEAN_DIGITS.get(key, key)


def convert_interval_bounds(text: str, convert_bound: Callable[[str], str]) -> str | None:
    """Apply `convert_bound` to both bounds if `text` is an interval such as `(0, 25]`.

    pandas writes that interval as `(0.0, 25.0]` if its column has a missing value.
    """
    if not (match := _INTERVAL.fullmatch(text)):
        return None
    return f"{match[1]}{convert_bound(match[2])}, {convert_bound(match[3])}{match[4]}"


def format_cell(value: Any) -> str | None:
    """Format a Python value as a text file would contain it. Return None if it is missing."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:  # Binary data, such as a UUID, has no text.
            return f"0x{value.hex()}"
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if is_missing(value):
        return None
    if isinstance(value, float | np.floating):
        return str(int(value)) if value.is_integer() and abs(float(value)) < 1e16 else str(value)
    if isinstance(value, datetime.timedelta):
        return format_cell(value.total_seconds())
    # The default `str` of an object is its memory address.
    has_no_text = type(value).__str__ is object.__str__ and type(value).__repr__ is object.__repr__
    if has_no_text or isinstance(value, dict | list | set | tuple | complex | np.ndarray):
        raise CellTypeError(
            "Every cell of the X argument must be a string, a date or a real number; "
            f"got a {type(value).__name__}."
        )
    return str(value).removesuffix(" 00:00:00")


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN, NaT or pandas' NA."""
    if value is None or type(value).__name__ == "NAType":
        return True
    return not isinstance(value, np.ndarray) and bool(value != value)


def is_string_array(cells: pa.Array) -> bool:
    """Return whether `cells` has the Arrow type `string` or `large_string`."""
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


def nullify_missing_tokens(
    cells: pa.Array, extra_tokens: Iterable[str] = ()
) -> tuple[pa.Array, frozenset[str]]:
    """Trim the cells of a numeric or date column, and replace missing-value tokens with null.

    Returns the cells and the tokens that occurred in them.
    """
    cells = pc.utf8_trim_whitespace(cells)
    tokens = [*MISSING_TOKENS, *AMBIGUOUS_MISSING_TOKENS, *map(str.lower, extra_tokens)]
    lowercase_cells = pc.utf8_lower(cells) if extra_tokens else pc.ascii_lower(cells)
    is_token = pc.is_in(lowercase_cells, pa.array(tokens, cells.type))
    if not is_token.true_count:
        return cells, frozenset()
    observed_tokens = frozenset(pc.unique(cells.filter(is_token)).to_pylist())
    return pc.if_else(is_token, None, cells), observed_tokens


def match_pattern(cells: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the cells that contain the regular expression. Null cells do not match."""
    return to_boolean_mask(pc.match_substring_regex(cells, pattern))


def parse_capture_group(matches: pa.StructArray, group_name: str) -> np.ndarray:
    """Return a group of `pyarrow.compute.extract_regex` as float64, with 0 where it is empty."""
    texts = pc.replace_substring(pc.utf8_lpad(matches.field(group_name), 1, "0"), ",", ".")
    return texts.cast(pa.float64()).to_numpy()


def to_boolean_mask(booleans: pa.Array) -> np.ndarray:
    """Convert an Arrow boolean array to NumPy, with null as False."""
    return booleans.fill_null(False).to_numpy(zero_copy_only=False)


def get_first_bytes(cells: pa.Array) -> np.ndarray:
    """Return each cell's first byte, or 0 if it is empty: a fast prefilter for comparing text."""
    if not (data_buffer := cells.buffers()[2]):
        return np.zeros(len(cells), np.uint8)
    offsets = get_byte_offsets(cells)
    is_nonempty = offsets[1:] > offsets[:-1]
    return np.frombuffer(data_buffer, np.uint8).take(offsets[:-1], mode="clip") * is_nonempty


def trim_whitespace(cells: pa.Array) -> pa.Array:
    """Trim ASCII whitespace. Boundary bytes are checked first, which is far faster than a copy."""
    data_bytes = np.frombuffer(cells.buffers()[2] or b" ", np.uint8)
    offsets = get_byte_offsets(cells)
    for start in range(0, len(offsets), _BLOCK_CELL_COUNT):
        block_offsets = offsets[start : start + _BLOCK_CELL_COUNT].astype(np.intp)
        for boundary_offsets in (block_offsets, block_offsets - 1):
            if data_bytes.take(boundary_offsets, mode="clip").min() <= ord(" "):
                return pc.ascii_trim_whitespace(cells)
    return cells


def get_byte_offsets(cells: pa.Array) -> np.ndarray:
    """Return each cell's start offset in the data buffer, followed by the last cell's end."""
    offset_dtype = np.int32 if pa.types.is_string(cells.type) else np.int64
    offset_count = cells.offset + len(cells) + 1
    return np.frombuffer(cells.buffers()[1], offset_dtype, offset_count)[cells.offset :]


def sample_cells(cells: pa.Array, sample_size: int = 1000) -> pa.Array:
    """Return at most `sample_size` evenly spaced non-null cells."""
    if len(cells) <= sample_size:
        return cells.drop_null()
    sample = cells.take(np.arange(sample_size) * len(cells) // sample_size).drop_null()
    return sample if 2 * len(sample) > sample_size else sample_cells(cells.drop_null(), sample_size)


def try_cast(cells: pa.Array, target_type: pa.DataType) -> pa.Array | None:
    """Cast `cells` to `target_type`. Return None if any cell is invalid for that type."""
    try:
        # A failing cast still visits every cell, slowly, so samples are cast first.
        if len(cells) > 100:
            cells[:8].cast(target_type)
        if len(cells) > 1000:
            sample_cells(cells, 200).cast(target_type)
        return cells.cast(target_type)
    except pa.ArrowInvalid:
        return None
