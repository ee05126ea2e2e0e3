"""Detection of integer columns that identify rows or entities instead of measuring something."""

import re

import numpy as np

from lcnn.data.columns.statistics import MIN_IDENTIFIER_ROW_COUNT

_WORD_BOUNDARY = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_NUMBER_WORD = "(no|nr|nbr|num|number|code|ref)"
_ENTITY_WORD = (
    "(row|record|serial|case|customer|client|account|acct|order|invoice|ticket|transaction|policy"
    "|claim|loan|member|employee|patient|subject|student|user|contract|booking|receipt|reference"
    "|tracking|application|phone|sample|respondent|participant)"
)
# The patterns below match lowercase words that are joined by spaces.
_IDENTIFIER_NAME = re.compile(
    rf"(id|key)$|^id [a-z]|\b{_ENTITY_WORD} ?({_NUMBER_WORD}|index|idx)$"
    rf"|^({_NUMBER_WORD}|pk|row|row ?names?|index|idx|index level \d|level 0|s no|sl no|sr no)$"
)
_ORDINARY_WORD_ENDING = re.compile(
    r"(paid|acid|valid|lipid|quid|fluid|[lmnpr]oid|humid|covid|solid|rapid|hybrid|turkey|hockey"
    r"|\b(aid|bid|grid|kid|laid|mid|void))$"
)
# Such a name may also be a measurement's, as in `mach_number`, so the values must decide.
_POSSIBLE_IDENTIFIER_NAME = re.compile(rf"\b{_NUMBER_WORD}$")
# The names that pandas, the reader and spreadsheet users give to a column of row numbers.
_PLACEHOLDER_NAME = re.compile(r"(unnamed.*|column \d+|)")
# A table with one row per year or per age has consecutive values that are measurements.
_YEAR_NAME = re.compile(r"\b(year|yr|age)\b")

_MIN_YEAR, _MAX_YEAR = 1850, 2040
_MIN_UNIQUE_FRACTION = 0.95
_MIN_COUNTER_ROW_COUNT = 30
_MIN_ORDERED_FRACTION = 0.9
# Unique values are evidence only if this many pairs of random values would be equal.
_MIN_EXPECTED_COLLISION_COUNT = 10
# An id with fewer distinct values is a code, such as that of a region, and not an entity's.
_MIN_ENTITY_COUNT = 20


def has_identifier_name(name: str) -> bool:
    """Return whether `name` is like `ID`, `userid`, `patient_id` or `order_number`."""
    words = _normalize_name(name)
    return bool(_IDENTIFIER_NAME.search(words)) and not _ORDINARY_WORD_ENDING.search(words)


def is_row_identifier(name: str, integers: np.ndarray) -> bool:
    """Return whether a column's non-missing `integers`, in row order, are row ids or a counter."""
    if len(integers) < MIN_IDENTIFIER_ROW_COUNT:
        return False
    words = _normalize_name(name)
    is_named_identifier = has_identifier_name(name) or _PLACEHOLDER_NAME.fullmatch(words)
    may_be_counter = len(integers) >= _MIN_COUNTER_ROW_COUNT and (
        _POSSIBLE_IDENTIFIER_NAME.search(words)
        or (_are_ordered(integers) and not _YEAR_NAME.search(words) and not _are_years(integers))
    )
    if not (is_named_identifier or may_be_counter):
        return False
    distinct_values = np.unique(integers)
    if len(distinct_values) < _MIN_UNIQUE_FRACTION * len(integers):
        return False
    return bool(is_named_identifier) or _are_counter_values(distinct_values, len(integers))


def is_entity_identifier(name: str, integers: np.ndarray) -> bool:
    """Return whether `integers` name many entities, such as patients, and so have no order."""
    return has_identifier_name(name) and len(np.unique(integers)) >= _MIN_ENTITY_COUNT


def _normalize_name(name: str) -> str:
    return " ".join(_WORD_BOUNDARY.split(name)).lower().strip()


def _are_years(integers: np.ndarray) -> bool:
    return bool(integers.min() >= _MIN_YEAR and integers.max() <= _MAX_YEAR)


def _are_ordered(integers: np.ndarray) -> bool:
    ordered_count = max((integers[1:] > integers[:-1]).sum(), (integers[1:] < integers[:-1]).sum())
    return bool(ordered_count >= _MIN_ORDERED_FRACTION * (len(integers) - 1))


def _are_counter_values(distinct_values: np.ndarray, row_count: int) -> bool:
    """Return whether the values are too close together to have been drawn with so few repeats."""
    gaps = np.diff(distinct_values)
    expected_collision_count = row_count / (2 * np.median(gaps))
    collision_count = row_count - len(distinct_values)
    min_expected_count = max(_MIN_EXPECTED_COLLISION_COUNT, 5 * collision_count)
    return bool(gaps.min() == 1 and expected_collision_count >= min_expected_count)
