"""Formatting of user-supplied values for messages."""

import re
from collections.abc import Callable, Sequence

_MAX_QUOTED_LENGTH = 60
# Control characters, bidirectional overrides, and surrogates and noncharacters, which file
# formats reject.
_UNSAFE_CHARACTERS = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def quote_value(value: object) -> str:
    """Return `str(value)` as a single-line quoted literal, truncated to 60 characters."""
    text = str(value)
    if len(text) > _MAX_QUOTED_LENGTH:
        text = text[: _MAX_QUOTED_LENGTH - 3] + "..."
    return repr(text)


def format_list(
    values: Sequence[str], max_items: int = 8, formatter: Callable[[str], str] = quote_value
) -> str:
    """Join the first `max_items` of `values` with commas, and count the omitted items."""
    n_omitted = len(values) - max_items
    suffix = f" and {n_omitted:,} more" if n_omitted > 0 else ""
    return ", ".join(map(formatter, values[:max_items])) + suffix


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Return `count` with `noun` in the matching number, such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def escape_control_characters(value: object) -> str:
    """Escape the characters that would control a terminal, invalidate HTML or reverse text."""
    return _UNSAFE_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], str(value))
