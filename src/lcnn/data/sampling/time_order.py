"""The time order of rows: finding it, testing whether it matters, and splitting along it."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from lcnn.common.exceptions import DataError
from lcnn.data.cells import is_string_array
from lcnn.data.columns.dates import DateColumn
from lcnn.data.conversion import convert_input
from lcnn.data.frame import Frame, Notation
from lcnn.data.parsing.number_scan import scan_numbers
from lcnn.data.parsing.numbers import parse_number_column
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema
from lcnn.data.preprocessing.type_inference import ColumnTypeDetector
from lcnn.data.sampling.clustering import (
    build_class_indicators,
    measure_clustering,
    select_frequent_classes,
    standardize_numbers,
    sum_by_cluster,
)
from lcnn.data.sampling.splitting import MIN_VALIDATION_ROWS, Fold
from lcnn.data.sampling.subsampling import sample_row_indices

PERIOD_COUNT = 30
# The quantiles of time at which each forward fold's test rows start.
FORWARD_FOLD_STARTS = (0.55, 0.7, 0.85)

# Slow drift shows in a few long periods, and short-lived shocks in many short ones.
_TESTED_PERIOD_COUNTS = (6, PERIOD_COUNT, 150)
_MIN_PERIOD_ROW_COUNT = 5
# The minimum fraction of the label's variance that dates, or the row order, must explain.
_MIN_DATE_EFFECT, _MIN_ROW_ORDER_EFFECT = 0.002, 0.005
_BIRTH_DATE_NAME = re.compile(r"birth|born|\bdob\b|_dob|dob_", re.IGNORECASE)
# An unsorted column that spans more days than this is an attribute, such as a date of birth.
_MAX_UNSORTED_SPAN_DAYS = 30 * 365
_MIN_SORTED_FRACTION = 0.95
_TIME_NAME = re.compile(r"year|quarter|month|week|day|date|time|period", re.IGNORECASE)
_SORT_SAMPLE_ROW_COUNT, _MAX_BLOCK_COUNT = 2000, 5
# A file is sorted by label if each class's two longest runs have this fraction of its rows.
_MIN_LABEL_RUN_FRACTION = 0.6
# Labels are in blocks if they change at most this fraction as often as in a random order.
_MAX_BLOCK_CHANGE_RATIO = 0.3
# The numbers of earlier and recent periods that test a decline, and the one-sided 1% threshold.
_DECLINE_PERIOD_COUNTS, _MIN_DECLINE_T_STATISTIC = (10, 5), 2.65


def parse_timestamps(timestamps: Any, row_count: int) -> np.ndarray:
    """Convert dates, date strings or numbers to floats with the same order, and NaN if missing."""
    if np.shape(timestamps) != (row_count,):
        raise ValueError(
            f"timestamps must have shape ({row_count},), with a date or a number for each row; "
            f"got {np.shape(timestamps)}."
        )
    data = convert_input(np.asarray(timestamps)[:, None])
    cells = data.get_cells(0) if isinstance(data, Frame) else pa.array(data[:, 0])
    times = parse_time_cells(cells)
    if len(np.unique(times[~np.isnan(times)])) < 2:
        raise DataError(
            "timestamps must have at least 2 distinct dates or numbers, to order the rows; got "
            f"values such as {cells[0].as_py()!r}."
        )
    return times


def parse_time_cells(cells: pa.Array, notation: Notation | None = None) -> np.ndarray:
    """Parse a column as `parse_timestamps` does. Return only NaN unless it has dates or numbers."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if is_string_array(cells) and not scan_numbers(cells).unparsed_mask.any():
        return parse_number_column(_wrap_cells(cells, notation), 0)
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return cells.to_numpy(zero_copy_only=False).astype(float)
    fitted = ColumnTypeDetector(_wrap_cells(cells, notation)).fit_column(0)
    return fitted.values if fitted.column.is_ordinal else np.full(len(cells), np.nan)


def find_time_column(schema: Schema, rows: ParsedRows, labels: np.ndarray) -> int | None:
    """Return the index of the date column on which the labels depend, preferring a sorted one."""
    date_features = {
        column_index: schema.numeric_feature_sources.index(column_index)
        for column_index, column in enumerate(schema.columns)
        if isinstance(column, DateColumn) and column.coverage
    }
    if not date_features:
        return None
    sample = sample_row_indices(len(labels))
    indicators = build_class_indicators(labels[sample])
    date_sources = np.isin(schema.numeric_feature_sources, list(date_features))
    numbers = standardize_numbers(rows.take_rows(sample), np.flatnonzero(date_sources).tolist())
    candidates = []
    for column_index, feature_index in date_features.items():
        times = rows.numbers[:, feature_index]
        if np.isnan(times[sample]).mean() > 0.5:
            continue
        is_sorted = _is_sorted(times[~np.isnan(times)])
        if not is_sorted and _is_attribute(schema.columns[column_index].name, times):
            continue
        effect = _measure_time_effect(indicators, indicators, numbers, times[sample])
        if effect >= _MIN_DATE_EFFECT:
            candidates.append((is_sorted, effect, column_index))
    return max(candidates)[2] if candidates else None


def has_row_order_shift(
    rows: ParsedRows, labels: np.ndarray, proba: np.ndarray | None, row_indices: np.ndarray
) -> bool:
    """Return whether the labels shift along the sorted `row_indices`.

    Given out-of-fold `proba`, only the part of the shift that those fail to predict counts.
    """
    sample = row_indices[sample_row_indices(len(row_indices))]
    if _is_sorted_by_label(labels[sample]) or _has_label_blocks(rows, labels, row_indices):
        return False
    labels, times = labels[sample], np.arange(len(sample), dtype=float)
    indicators = build_class_indicators(labels)
    if proba is None:
        effect = _measure_time_effect(indicators, indicators, np.empty((len(sample), 0)), times)
    else:
        classes = select_frequent_classes(labels)
        residuals = (labels[:, None] == classes) - proba[sample][:, classes]
        numbers = standardize_numbers(rows.take_rows(sample), [])
        effect = _measure_time_effect(residuals, indicators, numbers, times)
    return effect >= _MIN_ROW_ORDER_EFFECT


def is_sorted_by_feature(schema: Schema, rows: ParsedRows) -> bool:
    """Return whether a feature other than a time sorts `rows`, or splits them into a few blocks."""
    sample = rows.take_rows(sample_row_indices(len(rows), _SORT_SAMPLE_ROW_COUNT))
    features = list(zip(schema.categorical_feature_sources, sample.codes.T, strict=True))
    if isinstance(sample.numbers, np.ndarray):
        features += zip(schema.numeric_feature_sources, sample.numbers.T, strict=True)
    for column_index, values in features:
        run_values = values[np.r_[True, values[1:] != values[:-1]]]
        if len(run_values) < 2 or _TIME_NAME.search(schema.columns[column_index].name):
            continue
        is_monotonic = (run_values[1:] > run_values[:-1]).all() or (
            run_values[1:] < run_values[:-1]
        ).all()
        if is_monotonic or len(run_values) <= _MAX_BLOCK_COUNT:
            return True
    return False


def assign_periods(times: np.ndarray, period_count: int = PERIOD_COUNT) -> np.ndarray:
    """Return each row's period index, or -1 for NaN. Periods have about equal row counts."""
    is_known = ~np.isnan(times)
    boundaries = np.quantile(
        times[is_known], np.arange(period_count) / period_count, method="lower"
    )
    return np.where(is_known, np.searchsorted(np.unique(boundaries), times, "right") - 1, -1)


def create_forward_folds(
    times: np.ndarray, labels: np.ndarray, groups: np.ndarray | None
) -> list[Fold]:
    """Return folds that test a period on the rows before it, omitting those that cannot train.

    No group is in both parts of a fold. A group with rows on both sides is tested in one of the
    folds, and trained on in the others.
    """
    second_time = times[times > np.nanmin(times)].min()  # The first must be trained on.
    starts = np.unique(np.nanquantile(times, FORWARD_FOLD_STARTS, method="lower").clip(second_time))
    folds = []
    for fold_index, (start, stop) in enumerate(zip(starts, [*starts[1:], np.inf], strict=True)):
        is_train, is_test = ~(times >= start), (times >= start) & (times < stop)
        if groups is not None:
            is_recurring = np.isin(groups, groups[is_train])
            is_test &= ~is_recurring | (groups % len(FORWARD_FOLD_STARTS) == fold_index)
            is_train &= ~np.isin(groups, groups[is_test])
        train_rows, test_rows = (
            np.flatnonzero(mask).astype(np.int32) for mask in (is_train, is_test)
        )
        has_enough_rows = len(train_rows) >= MIN_VALIDATION_ROWS and len(test_rows) > 0
        if has_enough_rows and np.ptp(labels[train_rows]) > 0:
            folds.append(Fold(train_rows, test_rows))
    return folds


def has_recent_decline(times: np.ndarray, is_correct: np.ndarray, is_recent: np.ndarray) -> bool:
    """Return whether the recent rows have a significantly lower accuracy than the earlier rows.

    The t-test compares periods, not rows, so that a short-lived shock is not taken for a trend.
    """
    samples = []
    for mask, period_count in zip((~is_recent, is_recent), _DECLINE_PERIOD_COUNTS, strict=True):
        if mask.sum() < _MIN_PERIOD_ROW_COUNT * period_count:
            return False
        periods = assign_periods(times[mask], period_count)
        samples.append(np.bincount(periods, is_correct[mask]) / np.bincount(periods))
    earlier, recent = samples
    if min(len(earlier), len(recent)) < 3:
        return False
    square_sum = sum(len(sample) * sample.var() for sample in samples)
    variance = square_sum / (len(earlier) + len(recent) - 2) * (1 / len(earlier) + 1 / len(recent))
    return bool(earlier.mean() - recent.mean() > _MIN_DECLINE_T_STATISTIC * np.sqrt(variance))


def _wrap_cells(cells: pa.Array, notation: Notation | None) -> Frame:
    frame = convert_input(pa.table({"timestamps": cells}))
    assert isinstance(frame, Frame)
    return frame if notation is None else replace(frame, notation=notation)


def _is_sorted_by_label(labels: np.ndarray) -> bool:
    """Return whether most classes form one or two runs, or a block of one class was appended."""
    run_starts = np.flatnonzero(np.diff(labels, prepend=-1))
    run_lengths, run_labels = np.diff(run_starts, append=len(labels)), labels[run_starts]
    class_runs = (run_lengths[run_labels == label] for label in np.unique(run_labels))
    fractions = [np.sort(lengths)[-2:].sum() / lengths.sum() for lengths in class_runs]
    last_run_probability = np.mean(labels == labels[-1]) ** run_lengths[-1]
    has_appended_block = run_lengths[-1] >= 0.1 * len(labels) and last_run_probability < 1e-9
    return bool(np.mean(fractions) >= _MIN_LABEL_RUN_FRACTION or has_appended_block)


def _has_label_blocks(rows: ParsedRows, labels: np.ndarray, row_indices: np.ndarray) -> bool:
    """Return whether labels come in long runs, as in many sorted files that were joined.

    So do the states of a time series, but there consecutive rows also have similar numbers.
    """
    labels = labels[row_indices]
    class_fractions = np.bincount(labels) / len(labels)
    is_change = labels[1:] != labels[:-1]
    if is_change.mean() > _MAX_BLOCK_CHANGE_RATIO * (1 - class_fractions @ class_fractions):
        return False
    row_indices, labels = row_indices[:_SORT_SAMPLE_ROW_COUNT], labels[:_SORT_SAMPLE_ROW_COUNT]
    numbers = standardize_numbers(rows.take_rows(row_indices), [])
    class_means = sum_by_cluster(numbers, labels) / np.bincount(labels).clip(1)[:, None]
    deviations = numbers - class_means[labels]
    return bool(np.sum(deviations[1:] * deviations[:-1]) <= 0.5 * np.square(deviations).sum())


def _is_sorted(times: np.ndarray) -> bool:
    steps = np.diff(times)
    return bool(max((steps >= 0).mean(), (steps <= 0).mean()) >= _MIN_SORTED_FRACTION)


def _is_attribute(name: str, days: np.ndarray) -> bool:
    span_days = np.ptp(np.nanquantile(days, [0.05, 0.95]))
    return bool(_BIRTH_DATE_NAME.search(name) or span_days > _MAX_UNSORTED_SPAN_DAYS)


def _measure_time_effect(
    residuals: np.ndarray, indicators: np.ndarray, numbers: np.ndarray, times: np.ndarray
) -> float:
    """Return the largest significant fraction of the label's variance that periods explain.

    The products with `numbers` reveal a feature's effect changing while the class rates do not.
    """
    values = np.hstack([residuals, residuals[:, :1] * numbers])
    label_variances = indicators.var(axis=0).clip(1e-12)
    variances = np.concatenate([label_variances, label_variances[:1].repeat(numbers.shape[1])])
    effect = 0.0
    for period_count in _TESTED_PERIOD_COUNTS:
        if len(times) >= _MIN_PERIOD_ROW_COUNT * period_count:
            clustering = measure_clustering(values, assign_periods(times, period_count))
            effects = clustering.covariances / variances * clustering.is_significant
            effect = max(effect, float(effects.max()))
    return effect
