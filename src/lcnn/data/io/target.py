"""Parsing and validating the label column of a file."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from lcnn.common.exceptions import DataError
from lcnn.common.formatting import quote_value
from lcnn.data.cells import format_cell, normalize_whitespace
from lcnn.data.frame import Frame
from lcnn.data.io.limits import MAX_CLASSES
from lcnn.data.parsing.categories import (
    FactorizedCells,
    Vocabulary,
    infer_missing_tokens,
    merge_rare_spellings,
)
from lcnn.data.preprocessing.class_check import reject_non_categorical

_ZERO_FRACTION_PATTERN = re.compile(r"(-?\d+)[.,]0+")


@dataclass(frozen=True)
class Target:
    """A parsed label column. `codes` indexes `classes`, and is -1 in an unlabeled row."""

    name: str
    classes: np.ndarray
    codes: np.ndarray
    missing_tokens: tuple[str, ...]
    notes: list[str]

    @property
    def class_counts(self) -> dict[str, int]:
        """The row count of each class, keyed by the label as text."""
        counts = np.bincount(self.codes[self.codes >= 0], minlength=len(self.classes))
        return dict(zip(map(str, self.classes), counts.tolist(), strict=True))


def parse_target(
    name: str,
    cells: pa.Array,
    missing_tokens: Sequence[str],
    observed_missing_tokens: Collection[str],
) -> Target:
    """Find the classes in the label column `cells` and encode its rows.

    `missing_tokens` are always missing labels. `observed_missing_tokens`, found in the table's
    numeric and date columns, may be too if at least two classes remain without them.
    """
    factorized = FactorizedCells(cells)
    texts = set(factorized.texts)
    # "1.0" is the class "1" only in a column that has both forms.
    if any(
        (match := _ZERO_FRACTION_PATTERN.fullmatch(text)) and match[1] in texts for text in texts
    ):
        factorized.texts = [_strip_zero_fraction(text) for text in factorized.texts]
    extended_tokens = (*missing_tokens, *infer_missing_tokens(texts, observed_missing_tokens))
    if len(factorized.count_texts(extended_tokens)) > 1:
        missing_tokens = extended_tokens
    label_counts, notes = merge_rare_spellings(factorized.count_texts(missing_tokens))
    labels = _convert_labels(list(label_counts), cells.type)
    order = np.argsort(labels)
    vocabulary = Vocabulary(np.array(list(label_counts), object)[order].tolist(), missing_tokens)
    codes = vocabulary.encode_cells(factorized)
    codes[codes == vocabulary.missing_code] = -1
    return Target(name, labels[order], codes, tuple(missing_tokens), notes)


def validate_target(target: Target, is_declared_categorical: bool) -> None:
    """Raise DataError unless `target` holds between 2 and `MAX_CLASSES` classes.

    Unless `is_declared_categorical`, also reject what looks like an id or a continuous value.
    """
    class_counts = Counter(target.class_counts)
    class_count, name = len(class_counts), quote_value(target.name)
    if class_count < 2:
        content = "no labels"
        if class_counts:
            content = f"only the label {quote_value(next(iter(class_counts)))}"
            if missing_count := int((target.codes < 0).sum()):
                content += f", and {missing_count:,} missing cells (blank, N/A, null or similar)"
        raise DataError(f"The target {name} has {content}. It needs at least two classes.")
    if not is_declared_categorical:
        remedy = f"Choose another --target, or confirm it with --categorical {name}."
        reject_non_categorical(class_counts, f"The target {name}", remedy)
    if class_count > MAX_CLASSES:
        raise DataError(
            f"The target {name} has {class_count:,} classes; the limit is {MAX_CLASSES:,}."
        )


def describe_unlabeled_rows(frame: Frame, row_indices: np.ndarray) -> list[str]:
    """Return a note about the skipped rows `row_indices`, or no note if there are none."""
    if not len(row_indices):
        return []
    location = frame.describe_row_location(row_indices[0])
    if len(row_indices) == 1:
        return [f"Skipped 1 row without a label: {location}."]
    return [f"Skipped {len(row_indices):,} rows without a label; the first is {location}."]


def build_class_vocabulary(
    classes: Sequence[Any], missing_tokens: Sequence[str] = ()
) -> Vocabulary:
    """Return the vocabulary that maps the label text of a file to indices of `classes`."""
    texts = [normalize_whitespace(format_cell(label) or "") for label in classes]
    return Vocabulary(texts, missing_tokens)


def _strip_zero_fraction(text: str) -> str:
    return match[1] if (match := _ZERO_FRACTION_PATTERN.fullmatch(text)) else text


def _convert_labels(texts: list[str], cell_type: pa.DataType) -> np.ndarray:
    """Return `texts` as booleans or integral numbers if that round-trips, otherwise as strings."""
    if pa.types.is_boolean(cell_type):
        return np.array([text == "true" for text in texts])
    for dtype in (np.int64, np.float64):
        try:
            values = np.array(texts, dtype)
        except ValueError, OverflowError:
            continue
        if list(map(str, values)) == texts and (values % 1 == 0).all():
            return values
    return np.array(texts, object)
