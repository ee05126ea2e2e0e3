"""Column lookup by name, tolerant of differences in case and word separators."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from lcnn.common.exceptions import DataError
from lcnn.common.formatting import format_list, quote_value
from lcnn.data.cells import normalize_spelling, normalize_whitespace

_WORD_SEPARATORS = re.compile(r"[\s_]+|(?<=\w)[-.](?=[^\W\d])")


def normalize_column_name(name: str) -> str:
    """Return a key that is equal for `unit_price`, `Unit Price` and `unitPrice`."""
    return _WORD_SEPARATORS.sub("", normalize_spelling(normalize_whitespace(name)))


def match_column_names(
    requested_names: Sequence[str], column_names: Sequence[str]
) -> list[int | None]:
    """Return the index in `column_names` of each requested name, or None if it has no match.

    Exact matches take precedence. A match between normalized names must be one-to-one.
    """
    index_by_name = {name: column_index for column_index, name in enumerate(column_names)}
    matches = [index_by_name.get(name) for name in requested_names]
    if None not in matches:
        return matches
    matched_indices = set(matches)
    candidates_by_key = defaultdict(list)
    for column_index, name in enumerate(column_names):
        if column_index not in matched_indices:
            candidates_by_key[normalize_column_name(name)].append(column_index)
    unmatched_keys = {
        request_index: normalize_column_name(name)
        for request_index, name in enumerate(requested_names)
        if matches[request_index] is None
    }
    request_counts = Counter(unmatched_keys.values())
    for request_index, key in unmatched_keys.items():
        if len(candidates_by_key[key]) == 1 and request_counts[key] == 1:
            matches[request_index] = candidates_by_key[key][0]
    return matches


def validate_column_names(parameter_name: str, names: object) -> list[str]:
    """Return a parameter that is None or lists column names. Raise ValueError for another value."""
    if names is None:
        return []
    if isinstance(names, Iterable) and not isinstance(names, str):
        names = list(names)
        if all(isinstance(name, str) for name in names):
            return names
    raise ValueError(f"{parameter_name} must be a list of column names or None; got {names!r}.")


def find_column_index(requested_name: str, column_names: Sequence[str]) -> int:
    """Return the index of the column with this name, or with this 1-based number."""
    (column_index,) = match_column_names([requested_name], column_names)
    if column_index is not None:
        return column_index
    if requested_name.isdecimal() and 1 <= int(requested_name) <= len(column_names):
        return int(requested_name) - 1
    similar_name = find_similar_name(requested_name, column_names)
    hint = (
        f"The columns are {format_list(column_names)}."
        if similar_name is None
        else f"Did you mean {quote_value(similar_name)}?"
    )
    raise DataError(f"There is no column {quote_value(requested_name)}. {hint}")


def find_column_indices(requested_names: Sequence[str], column_names: Sequence[str]) -> list[int]:
    """Apply `find_column_index` to each name. `a,b` is two names unless a column has that name."""
    column_indices = []
    for requested_name in requested_names:
        is_column_name = match_column_names([requested_name], column_names) != [None]
        names = [requested_name] if is_column_name else requested_name.split(",")
        column_indices += [find_column_index(name.strip() or name, column_names) for name in names]
    return column_indices


def find_similar_name(requested_name: str, column_names: Sequence[str]) -> str | None:
    """Return the column name closest to `requested_name`, or None if no name is similar."""
    name_by_key = {normalize_column_name(name): name for name in column_names}
    close_keys = difflib.get_close_matches(normalize_column_name(requested_name), name_by_key, n=1)
    return name_by_key[close_keys[0]] if close_keys else None


def check_unique_names(required_names: Sequence[str], column_names: Sequence[str]) -> None:
    """Raise DataError if any of `required_names` occurs more than once in `column_names`."""
    name_counts = Counter(column_names)
    for name in required_names:
        if name_counts[name] > 1:
            first_number, second_number, *_ = (
                number for number, column_name in enumerate(column_names, 1) if column_name == name
            )
            raise DataError(
                f"The column name {quote_value(name)} is repeated, in columns {first_number} and "
                f"{second_number}. Rename one of them."
            )
