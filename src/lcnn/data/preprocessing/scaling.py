"""Outlier-resistant estimates of the center and scale of numeric features."""

from typing import Any

import numpy as np

from lcnn.data.sampling.subsampling import DEFAULT_SAMPLE_ROW_COUNT, sample_row_indices

# The number of values to process at once, so that temporary arrays stay in the CPU cache.
BLOCK_SIZE = 2**15

_WIDE_FEATURE_COUNT = 200
_WIDE_SAMPLE_ROW_COUNT = 5000
# A larger ratio of the mean to the geometric mean indicates that outliers dominate the mean.
_MAX_MEAN_RATIO = 5
# Within these bounds, a scale's reciprocal is finite and nonzero.
_MIN_SCALE, _MAX_SCALE = 1e-300, 1e300


def sample_quantile_rows(numbers: Any) -> Any:
    """Return enough rows of a dense or CSR matrix to estimate the quantiles of its features."""
    row_count, feature_count = numbers.shape
    is_wide = feature_count >= _WIDE_FEATURE_COUNT
    max_row_count = _WIDE_SAMPLE_ROW_COUNT if is_wide else DEFAULT_SAMPLE_ROW_COUNT
    return numbers[sample_row_indices(row_count, max_row_count)]


def estimate_dense_scales(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's median, and the upper quartile of its nonzero absolute deviations.

    Excluding zero deviations gives indicators and mostly-zero features a usable scale.
    """
    feature_count = sample.shape[1]
    centers, scales = np.empty(feature_count), np.empty(feature_count)
    for block in split_into_blocks(feature_count, item_size=len(sample)):
        features = np.array(sample[:, block].T, np.float64, order="C")
        features[np.isinf(features)] = np.nan
        centers[block] = _compute_row_quantiles(features, 0.5, default=0)
        with np.errstate(over="ignore"):
            deviations = np.abs(features - centers[block, None])
        deviations[deviations == 0] = np.nan
        scales[block] = _compute_row_quantiles(deviations, 0.75, default=1)
    return centers, scales.clip(_MIN_SCALE, _MAX_SCALE)


def estimate_sparse_scales(matrix: Any) -> np.ndarray:
    """Return the typical magnitude of each feature's nonzero values in a CSR matrix.

    It is their mean, or their upper quartile if outliers dominate the mean. There is no center,
    because centering would destroy sparsity.
    """
    feature_count, feature_indices = matrix.shape[1], matrix.indices
    magnitudes = np.nan_to_num(np.abs(matrix.data), copy=False, posinf=0)
    is_nonzero = magnitudes > 0
    nonzero_counts = np.bincount(feature_indices, is_nonzero, feature_count).clip(1)
    scales = np.bincount(feature_indices, magnitudes, feature_count) / nonzero_counts
    logarithms = np.log(magnitudes, out=np.zeros_like(magnitudes), where=is_nonzero)
    mean_logarithms = np.bincount(feature_indices, logarithms, feature_count) / nonzero_counts
    is_skewed = scales / _MAX_MEAN_RATIO > np.exp(mean_logarithms)
    if is_skewed.any():
        is_selected = is_nonzero & is_skewed[feature_indices]
        magnitudes, counts = magnitudes[is_selected], nonzero_counts[is_skewed].astype(np.intp)
        sorted_magnitudes = magnitudes[np.lexsort((magnitudes, feature_indices[is_selected]))]
        scales[is_skewed] = sorted_magnitudes[counts.cumsum() - counts + (counts - 1) * 3 // 4]
    return np.where(scales > 0, scales, 1).clip(_MIN_SCALE, _MAX_SCALE)


def split_into_blocks(item_count: int, item_size: int = 1) -> list[slice]:
    """Split `item_count` items of `item_size` values each into slices of about `BLOCK_SIZE`."""
    step = max(1, BLOCK_SIZE // max(1, item_size))
    return [slice(start, start + step) for start in range(0, item_count, step)]


def _compute_row_quantiles(rows: np.ndarray, quantile: float, default: float) -> np.ndarray:
    """Return each row's quantile without NaNs, or `default` if the row is all NaN."""
    # np.nanquantile loops over the rows in Python. Sorting places NaN last.
    counts = (~np.isnan(rows)).sum(axis=1)
    ranks = np.ceil(quantile * (counts - 1)).astype(np.intp).clip(0)
    return np.where(counts > 0, np.sort(rows, axis=1)[np.arange(len(rows)), ranks], default)
