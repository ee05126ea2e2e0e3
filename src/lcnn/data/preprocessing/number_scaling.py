"""Fitting of what `Encoder` applies to numbers: a quantile map if needed, a center and a scale."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lcnn.common.lazy_modules import sparse
from lcnn.data.preprocessing.quantile_map import Knots, QuantileMap, fit_knots
from lcnn.data.preprocessing.scaling import (
    estimate_dense_scales,
    estimate_sparse_scales,
    sample_quantile_rows,
    split_into_blocks,
)

# Scaled numbers approach ±CLIP_LIMIT smoothly, so an outlier keeps its rank but cannot dominate.
CLIP_LIMIT = 3.0
# Large enough to saturate the smooth clip, and small enough that its square fits in float32.
SATURATION_LIMIT = 1e12

# Of a sparse matrix, only this many features are checked for crowding: the most often nonzero.
_MAX_CHECKED_SPARSE_FEATURE_COUNT = 128


class NumberScaling(NamedTuple):
    """The centers and scales of features, after those in `knots_by_feature` are mapped."""

    centers: np.ndarray
    scales: np.ndarray
    knots_by_feature: dict[int, Knots]

    @classmethod
    def create_identity(cls, feature_count: int) -> NumberScaling:
        """Return the scaling that changes no value."""
        return cls(np.zeros(feature_count), np.ones(feature_count), {})


def fit_dense_scaling(numbers: np.ndarray) -> NumberScaling:
    """Fit the scaling of each column of `numbers`."""
    sample = sample_quantile_rows(numbers)
    centers, scales = estimate_dense_scales(sample)
    knots_by_feature = _fit_crowded_features(sample, centers, scales)
    if indices := list(knots_by_feature):
        mapped = [np.interp(sample[:, index], *knots_by_feature[index]) for index in indices]
        centers[indices], scales[indices] = estimate_dense_scales(np.array(mapped).T)
    return NumberScaling(centers, scales, knots_by_feature)


def fit_sparse_scaling(matrix: Any) -> NumberScaling:
    """Fit the scaling of each column of a CSR matrix. It maps 0 to 0."""
    scales = estimate_sparse_scales(matrix)
    stored_counts = np.bincount(matrix.indices)
    ranked_indices = np.argsort(-stored_counts, kind="stable")
    checked_indices = np.sort(ranked_indices[:_MAX_CHECKED_SPARSE_FEATURE_COUNT])
    sample = sample_quantile_rows(matrix)[:, checked_indices].toarray()
    checked_knots = _fit_crowded_features(
        sample, np.zeros(sample.shape[1]), scales[checked_indices]
    )
    knots_by_feature = {
        int(checked_indices[index]): knots._replace(outputs=knots.outputs - np.interp(0, *knots))
        for index, knots in checked_knots.items()
    }
    if knots_by_feature:
        quantile_map = QuantileMap.from_knots(knots_by_feature)
        scales = estimate_sparse_scales(quantile_map.transform_sparse(sparse.csr_array(matrix)))
    return NumberScaling(np.zeros(len(scales)), scales, knots_by_feature)


def _fit_crowded_features(
    sample: np.ndarray, centers: np.ndarray, scales: np.ndarray
) -> dict[int, Knots]:
    """Return the knots of the columns of `sample` that `centers` and `scales` would crowd."""
    knots_by_feature = {}
    for block in split_into_blocks(sample.shape[1], item_size=len(sample)):
        encode = partial(_encode_linearly, centers[block], scales[block])
        for index, knots in fit_knots(sample[:, block], encode).items():
            knots_by_feature[block.start + index] = knots
    return knots_by_feature


@np.errstate(over="ignore")
def _encode_linearly(centers: np.ndarray, scales: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the inputs that `Encoder` makes of `values` without a quantile map."""
    return CLIP_LIMIT * np.sin(np.arctan((values - centers) / scales / CLIP_LIMIT))
