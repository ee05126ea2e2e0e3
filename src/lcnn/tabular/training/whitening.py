"""Decorrelated copies of the dense inputs, which exist only during training.

Where columns are correlated, the label often depends on their small differences. Those need large
weights, which Adam reaches slowly and the L2 penalty discourages. A whitened copy is linear in the
inputs, so its weights are merged into theirs afterwards, and prediction costs nothing extra.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lcnn.data.sampling.subsampling import sample_row_indices
from lcnn.engine.blas_threads import acquire_blas_lock
from lcnn.engine.dataset import EncodedDataset, FeatureMatrix
from lcnn.engine.network import Network
from lcnn.tabular.features.derived.features import append_dense

# Added to each variance, as a fraction of the mean variance. It limits the amplification.
RIDGE = 0.02
GAIN = 0.7
# A direction with less relative variance is an exact dependency, from which nothing is learned.
MIN_VARIANCE = 1e-6
# With fewer rows for each input, the small variances are mostly sampling noise.
MIN_ROWS_PER_INPUT = 4
# These bound the cost of the eigenvectors, and the memory of each training thread's copy.
MAX_INPUTS, MAX_VALUES = 256, 2**23
MAX_COVARIANCE_ROWS = 10_000


class Whitening(NamedTuple):
    """The additional inputs `x @ matrix + offsets`, where x is the first dense inputs."""

    matrix: np.ndarray
    offsets: np.ndarray

    def augment_dataset(self, dataset: EncodedDataset) -> EncodedDataset:
        """Return `dataset` with the whitened inputs after its dense inputs."""
        masked_features = dataset.masked_features and self._append_inputs(dataset.masked_features)
        return dataset._replace(
            features=self._append_inputs(dataset.features), masked_features=masked_features
        )

    def merge_weights(self, network: Network, dense_count: int) -> Network:
        """Return an equivalent of `network` that reads only the first `dense_count` inputs."""
        rows = slice(dense_count, dense_count + len(self.offsets))
        whitened_weights = network.weights[0][rows]
        weights = np.delete(network.weights[0], rows, axis=0)
        with acquire_blas_lock():
            weights[: len(self.matrix)] += self.matrix @ whitened_weights
            biases = network.biases[0] + self.offsets @ whitened_weights
        return replace(
            network, weights=[weights, *network.weights[1:]], biases=[biases, *network.biases[1:]]
        )

    def _append_inputs(self, features: FeatureMatrix) -> FeatureMatrix:
        with acquire_blas_lock():
            values = features.dense[:, : len(self.matrix)] @ self.matrix
        values += self.offsets
        return append_dense(features, values)


def count_whitened_inputs(dataset: EncodedDataset, row_count: int) -> int:
    """Return the number of inputs that `fit_whitening` adds for `row_count` training rows."""
    dense, count = dataset.features.dense, len(_find_unconstrained_inputs(dataset))
    max_count = min(MAX_INPUTS, row_count // MIN_ROWS_PER_INPUT)
    return count if 2 <= count <= max_count and dense.size <= MAX_VALUES else 0


def fit_whitening(dataset: EncodedDataset, rows: np.ndarray) -> Whitening | None:
    """Fit a ZCA transform to `rows`, or return None if the table's shape rules it out.

    ZCA keeps each copy close to one column, so that input gates can still select columns.
    """
    if not count_whitened_inputs(dataset, len(rows)):
        return None
    dense, indices = dataset.features.dense, _find_unconstrained_inputs(dataset)
    sample = dense[rows[sample_row_indices(len(rows), MAX_COVARIANCE_ROWS)]][:, indices]
    with acquire_blas_lock():
        variances, directions = np.linalg.eigh(np.cov(sample.T))
        if not variances.mean() > 0:
            return None
        variances = variances.clip(0) / variances.mean()
        # The original inputs already cover the directions of large variance.
        factors = GAIN * ((variances + RIDGE) ** -0.5 - (variances + 1) ** -0.5)
        factors[variances < MIN_VARIANCE] = 0
        matrix = np.zeros((dense.shape[1], len(indices)), np.float32)
        matrix[indices] = directions * factors @ directions.T
        offsets = -sample.mean(axis=0, dtype=np.float64) @ matrix[indices]
    return Whitening(matrix, offsets.astype(np.float32))


def _find_unconstrained_inputs(dataset: EncodedDataset) -> np.ndarray:
    """Return the dense inputs that may be mixed: a copy would bypass a monotonic constraint."""
    is_unconstrained = np.ones(dataset.features.dense.shape[1], bool)
    if (signs := dataset.monotonic_signs) is not None:
        is_unconstrained[np.flatnonzero(signs.dense)] = False
    return np.flatnonzero(is_unconstrained)
