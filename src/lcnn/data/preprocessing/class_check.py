"""The check, for Python and the command line, that labels are not ids or measurements."""

import re
from collections import Counter

import numpy as np

from lcnn.common.exceptions import DataError

_NUMBER_PATTERN = re.compile(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?")
# Up to this many distinct numbers are accepted as classes, whatever their values.
_MAX_ARBITRARY_NUMERIC_CLASSES = 20


def reject_non_categorical(class_counts: Counter[str], subject: str, remedy: str) -> None:
    """Raise DataError if the labels look like an id or a measurement.

    `class_counts` has the row count of each label's text. The message starts with `subject`, the
    name of the labels, and ends with `remedy`.
    """
    class_count, row_count = len(class_counts), class_counts.total()
    is_mostly_unique = row_count >= 10 and class_count > row_count / 2
    numeric_count = sum(bool(_NUMBER_PATTERN.fullmatch(text)) for text in class_counts)
    is_numeric = 10 * numeric_count >= 9 * class_count
    if is_numeric and (is_mostly_unique or not _are_class_numbers(class_counts)):
        description = "an id or a measurement" if class_count == row_count else "a measurement"
        raise DataError(
            f"{subject} looks like {description}, with {class_count:,} distinct numbers in "
            f"{row_count:,} rows, but lcnn only predicts classes. {remedy}"
        )
    if is_mostly_unique:
        raise DataError(
            f"{subject} looks like an id, with {class_count:,} distinct values in "
            f"{row_count:,} rows. {remedy}"
        )


def _are_class_numbers(class_counts: Counter[str]) -> bool:
    """Return whether numeric labels are few, or count up from 0 or 1 with several rows each."""
    if len(class_counts) <= _MAX_ARBITRARY_NUMERIC_CLASSES:
        return True
    texts = [text.removesuffix(".0") for text in class_counts]
    if not all(text.isdecimal() for text in texts):
        return False
    numbers = [int(text) for text in texts]
    counts = list(class_counts.values())
    has_repeated_labels = bool(np.median(counts) >= 4 or min(counts) >= 2)
    return min(numbers) <= 1 and len(numbers) >= 0.9 * max(numbers) and has_repeated_labels
