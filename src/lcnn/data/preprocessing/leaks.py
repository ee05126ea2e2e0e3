"""Detection of target leakage: a single column that determines the label."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from lcnn.data.columns.base import FittedColumn
from lcnn.data.preprocessing.schema import Schema

_MAX_SAMPLE_ROW_COUNT = 10_000
_SCREENING_ROW_COUNT = 500
# The maximum ratio of observed label mismatches between neighbors to those expected by chance.
_MAX_MISMATCH_RATIO = 0.025
_MIN_EXPECTED_MISMATCH_COUNT = 10


def find_target_leaks(fitted_columns: Sequence[FittedColumn], labels: np.ndarray) -> list[str]:
    """Return the names of the columns that determine `labels` across independent rows."""
    used_columns = [fitted for fitted in fitted_columns if fitted.column.is_used]
    leaks = [
        fitted
        for fitted in used_columns
        if is_target_leak(fitted.values, labels, fitted.column.is_ordinal)
    ]
    if not leaks:
        return []
    rows = _select_independent_rows(used_columns, labels)
    class_count = len(np.unique(labels))
    return [
        fitted.column.name
        for fitted in leaks
        # One value per class is a copy of the label, even if there are too few groups to test it.
        if len(np.unique(fitted.values)) <= class_count + (fitted.missing_count > 0)
        or is_target_leak(fitted.values[rows], labels[rows], fitted.column.is_ordinal)
    ]


def is_target_leak(values: np.ndarray, labels: np.ndarray, is_ordinal: bool) -> bool:
    """Return whether rows that are neighbors in `values` nearly always have the same label.

    Neighbors are adjacent in sorted order. Unless `is_ordinal`, they must also be equal.
    """
    row_indices = _sample_rows(len(values))
    # A small sample rules out nearly every column.
    screened = row_indices[:_SCREENING_ROW_COUNT]
    mismatch_count, expected_count, _ = _count_mismatches(
        values[screened], labels[screened], is_ordinal
    )
    if mismatch_count > expected_count / 4 + _MIN_EXPECTED_MISMATCH_COUNT:
        return False
    mismatch_count, expected_count, pair_count = _count_mismatches(
        values[row_indices], labels[row_indices], is_ordinal
    )
    has_evidence = expected_count >= _MIN_EXPECTED_MISMATCH_COUNT and 2 * pair_count >= len(
        row_indices
    )
    return bool(has_evidence and mismatch_count <= _MAX_MISMATCH_RATIO * expected_count)


def _select_independent_rows(
    fitted_columns: Sequence[FittedColumn], labels: np.ndarray
) -> np.ndarray:
    """Return the index of one row per label of each entity or group of duplicates."""
    # Prediction imports this module, and does not need the validation design.
    from lcnn.data.sampling.design import create_design
    from lcnn.data.sampling.duplicates import find_first_rows

    schema = Schema([fitted.column for fitted in fitted_columns], has_column_names=True)
    groups = create_design(schema, schema.stack_columns(fitted_columns), labels).recurring_groups
    if groups is None:
        return np.arange(len(labels))
    return find_first_rows(groups * (int(labels.max()) + 1) + labels)


@lru_cache(maxsize=1)
def _sample_rows(row_count: int) -> np.ndarray:
    # Without shuffling, equal values in a file sorted by label would appear to agree.
    sample_size = min(row_count, _MAX_SAMPLE_ROW_COUNT)
    return np.random.default_rng(0).choice(row_count, sample_size, replace=False)


def _count_mismatches(
    values: np.ndarray, labels: np.ndarray, is_ordinal: bool
) -> tuple[int, float, int]:
    """Return the number of neighbors whose labels differ, that expected by chance, and of all."""
    order = np.argsort(values, kind="stable")
    values, labels = values[order], labels[order]
    class_fractions = np.bincount(labels) / len(labels)
    is_mismatch = labels[1:] != labels[:-1]
    if is_ordinal:
        # Even a perfect predictor has one mismatch at each class boundary.
        mismatch_count = is_mismatch.sum() - (np.count_nonzero(class_fractions) - 1)
    else:
        is_mismatch = is_mismatch[values[1:] == values[:-1]]
        mismatch_count = is_mismatch.sum()
    pair_count = len(is_mismatch)
    mismatch_probability = 1 - float(class_fractions @ class_fractions)
    return int(mismatch_count), pair_count * mismatch_probability, pair_count
