"""Two ways to cut a column's range into segments: at its quantiles, and as a decision tree does."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from lcnn.common.lazy_modules import special
from lcnn.data.sampling.subsampling import sample_row_indices
from lcnn.engine.dataset import EncodedDataset
from lcnn.engine.network import PiecewiseLinearEncoding
from lcnn.tabular.features.piecewise_linear import PiecewiseLinearGenerator

# The limit for each generator. Without it, a wide table's first layer would grow many times over.
MAX_FEATURES = 256
# A narrower segment would amplify float32 rounding errors.
MIN_SEGMENT_WIDTH = 1e-4
MAX_QUANTILE_ROWS = 5000
MAX_STEP_ROWS = 50_000
MAX_STEPS_PER_COLUMN = 24
# Steps are searched for between at most this many levels of a column.
MAX_LEVELS = 255
# The cost of finding steps is proportional to the number of classes, so further ones are merged.
MAX_CLASSES = 32
# Columns are searched for steps in blocks of about this many values.
BLOCK_SIZE = 2**20
# The log-likelihood that a step must gain for each unit of its description length.
STEP_PENALTY = 0.6


@dataclass(frozen=True, kw_only=True)
class BinGenerator(PiecewiseLinearGenerator):
    """Up to `n_bins` segments for each column, between neighboring quantiles."""

    n_bins: int

    def fit(self, dataset: EncodedDataset, rows: np.ndarray) -> Self:
        """Find the quantiles. They don't depend on the labels, so all rows are used."""
        return replace(self, encoding=find_quantile_bins(dataset.features.dense, self.n_bins))


@dataclass(frozen=True)
class StepGenerator(PiecewiseLinearGenerator):
    """A steep segment at each value of a column where the class distribution changes."""

    uses_labels: ClassVar[bool] = True

    def fit(self, dataset: EncodedDataset, rows: np.ndarray) -> Self:
        """Find the steps in `rows` of `dataset`."""
        return replace(self, encoding=find_steps(dataset, rows))


class _Steps(NamedTuple):
    """Parallel arrays with an element for each step."""

    column_indices: np.ndarray
    lower_bounds: np.ndarray
    upper_bounds: np.ndarray
    gains: np.ndarray


def find_quantile_bins(dense: np.ndarray, n_bins: int) -> PiecewiseLinearEncoding:
    """Cut each column of `dense` that has three or more values at `n_bins + 1` quantiles."""
    sorted_columns = np.sort(dense[sample_row_indices(len(dense), MAX_QUANTILE_ROWS)].T, axis=1)
    eligible_columns = np.flatnonzero((np.diff(sorted_columns) > 0).sum(axis=1) >= 2)
    n_bins = min(n_bins, MAX_FEATURES // max(1, len(eligible_columns)))
    if n_bins < 2:
        return PiecewiseLinearEncoding.create_empty()
    ranks = np.linspace(0, sorted_columns.shape[1] - 1, n_bins + 1).round().astype(int)
    quantiles = sorted_columns[eligible_columns][:, ranks]
    is_kept = np.diff(quantiles) > MIN_SEGMENT_WIDTH
    is_kept &= is_kept.sum(axis=1, keepdims=True) > 1  # A single bin would duplicate its column.
    column_indices, bin_indices = np.nonzero(is_kept)
    return PiecewiseLinearEncoding(
        eligible_columns[column_indices].astype(np.int32),
        quantiles[column_indices, bin_indices],
        quantiles[column_indices, bin_indices + 1],
    )


def find_steps(dataset: EncodedDataset, rows: np.ndarray) -> PiecewiseLinearEncoding:
    """Find where the class distribution of `rows` changes significantly along each dense input."""
    rows = rows[sample_row_indices(len(rows), MAX_STEP_ROWS)]
    dense, n_classes = dataset.features.dense, min(dataset.n_classes, MAX_CLASSES)
    labels = dataset.labels[rows] % n_classes
    columns_per_block = max(1, BLOCK_SIZE // max(len(rows), MAX_LEVELS * n_classes))
    steps_by_block = []
    for start in range(0, dense.shape[1], columns_per_block):
        columns = np.ascontiguousarray(dense[rows, start : start + columns_per_block].T)
        steps = _split_columns(columns, labels, n_classes)
        steps_by_block.append(steps._replace(column_indices=start + steps.column_indices))
    if not steps_by_block:
        return PiecewiseLinearEncoding.create_empty()
    steps = _Steps(*map(np.concatenate, zip(*steps_by_block, strict=True)))
    best_indices = np.sort(np.argsort(-steps.gains, kind="stable")[:MAX_FEATURES])
    upper_bounds = np.maximum(steps.upper_bounds, steps.lower_bounds + MIN_SEGMENT_WIDTH)
    return PiecewiseLinearEncoding(
        steps.column_indices[best_indices].astype(np.int32),
        steps.lower_bounds[best_indices],
        upper_bounds[best_indices],
    )


def _split_columns(columns: np.ndarray, labels: np.ndarray, n_classes: int) -> _Steps:
    """Split all `columns`, of shape (n_columns, n_rows), greedily and in parallel."""
    order = np.argsort(columns, axis=1)
    sorted_columns = np.take_along_axis(columns, order, axis=1)
    levels = _quantize_columns(sorted_columns)
    cumulative_counts = _count_rows_below_edges(levels, labels[order], n_classes)
    gains = _compute_split_gains(cumulative_counts, levels[:, -1] + 1, n_rows=len(labels))
    column_indices, edge_indices = np.nonzero(gains)
    ranks = cumulative_counts[:, column_indices, edge_indices].sum(axis=0)
    return _Steps(
        column_indices,
        sorted_columns[column_indices, ranks - 1],
        sorted_columns[column_indices, ranks],
        gains[column_indices, edge_indices],
    )


def _quantize_columns(sorted_columns: np.ndarray) -> np.ndarray:
    """Number each column's distinct values, merging neighbors to keep within `MAX_LEVELS`."""
    is_new_value = np.diff(sorted_columns, axis=1, prepend=sorted_columns[:, :1]) > 0
    value_indices = is_new_value.cumsum(axis=1)
    n_values = value_indices[:, -1:] + 1
    return value_indices * np.minimum(n_values, MAX_LEVELS) // n_values


def _count_rows_below_edges(levels: np.ndarray, labels: np.ndarray, n_classes: int) -> np.ndarray:
    """Return an array whose element [k, c, e] counts class k's rows below level e of column c."""
    n_columns, n_edges = len(levels), levels[:, -1].max() + 2
    flat_indices = (np.arange(n_columns)[:, None] * n_edges + levels + 1) * n_classes + labels
    counts = np.bincount(flat_indices.ravel(), minlength=n_columns * n_edges * n_classes)
    return counts.reshape(n_columns, n_edges, n_classes).cumsum(axis=1).transpose(2, 0, 1).copy()


def _compute_split_gains(
    cumulative_counts: np.ndarray, n_levels: np.ndarray, n_rows: int
) -> np.ndarray:
    """Return the penalized gain of each edge that greedy splitting selects, and 0 for the rest."""
    _, n_columns, n_edges = cumulative_counts.shape
    n_log_n = special.xlogy(np.arange(n_rows + 1), np.arange(n_rows + 1))

    def compute_log_likelihood(class_counts: np.ndarray) -> np.ndarray:
        return n_log_n[class_counts].sum(axis=0) - n_log_n[class_counts.sum(axis=0)]

    edges = np.arange(n_edges)
    split_gains = np.zeros((n_columns, n_edges))
    split_gains[:, [0, -1]] = np.inf  # The ends of a column bound its first interval.
    active_columns = np.flatnonzero(n_levels > 2)
    for _ in range(MAX_STEPS_PER_COLUMN):
        if not len(active_columns):
            break
        # Each edge would divide the interval between the nearest splits on its two sides.
        is_split = split_gains[active_columns] > 0
        starts = np.maximum.accumulate(np.where(is_split, edges, 0), axis=1)
        ends = np.minimum.accumulate(np.where(is_split, edges, n_edges)[:, ::-1], axis=1)[:, ::-1]
        counts = cumulative_counts[:, active_columns]
        left_counts = counts - cumulative_counts[:, active_columns[:, None], starts]
        right_counts = cumulative_counts[:, active_columns[:, None], ends] - counts
        total_counts = left_counts + right_counts
        gains = (
            compute_log_likelihood(left_counts)
            + compute_log_likelihood(right_counts)
            - compute_log_likelihood(total_counts)
        )
        # The description length covers the step's position and each class frequency it changes.
        gains -= STEP_PENALTY * (np.log(ends - starts + 1) + (total_counts > 0).sum(axis=0))
        best_edges = gains.argmax(axis=1)
        best_gains = gains[np.arange(len(active_columns)), best_edges]
        has_gain = best_gains > 0
        active_columns = active_columns[has_gain]
        split_gains[active_columns, best_edges[has_gain]] = best_gains[has_gain]
    split_gains[:, [0, -1]] = 0
    return split_gains
