"""Training on the dense inputs that best separate the classes, for tables with thousands."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lcnn.data.sampling.subsampling import sample_row_indices
from lcnn.engine.blas_threads import acquire_blas_lock
from lcnn.engine.dataset import EncodedDataset, FeatureMatrix
from lcnn.engine.network import Network

MAX_SCORED_ROWS = 5000


class InputSelection(NamedTuple):
    """The increasing `indices` that are kept of the first `dense_count` dense inputs.

    Dense inputs that are appended after those, and sparse inputs, are always kept.
    """

    indices: np.ndarray
    dense_count: int

    def reduce_dataset(self, dataset: EncodedDataset) -> EncodedDataset:
        """Return `dataset` without the other inputs."""
        if len(self.indices) == self.dense_count:
            return dataset
        if (signs := dataset.monotonic_signs) is not None:
            signs = signs._replace(dense=signs.dense[self.indices[self.indices < len(signs.dense)]])
        return dataset._replace(
            features=self._reduce_features(dataset.features),
            masked_features=dataset.masked_features
            and self._reduce_features(dataset.masked_features),
            monotonic_signs=signs,
        )

    def expand_network(self, network: Network) -> Network:
        """Return an equivalent of `network` that reads every input, with weights of 0 added."""
        if len(self.indices) == self.dense_count:
            return network
        selected_weights, later_weights = np.split(network.weights[0], [len(self.indices)])
        weights = np.zeros((self.dense_count + len(later_weights), len(network.biases[0])), "f4")
        weights[self.indices], weights[self.dense_count :] = selected_weights, later_weights
        encoding = network.piecewise_encoding
        encoding = replace(encoding, source_columns=self.indices[encoding.source_columns])
        return replace(
            network, weights=[weights, *network.weights[1:]], piecewise_encoding=encoding
        )

    def _reduce_features(self, features: FeatureMatrix) -> FeatureMatrix:
        appended_indices = np.arange(self.dense_count, features.dense.shape[1])
        dense = features.dense.take(np.concatenate([self.indices, appended_indices]), axis=1)
        return features._replace(dense=dense)


def select_dense_inputs(
    dataset: EncodedDataset, rows: np.ndarray, max_count: int | None
) -> InputSelection:
    """Keep the inputs whose variance in `rows` is most explained by the class, as in an F-test."""
    dense_count = dataset.features.dense.shape[1]
    if max_count is None or dense_count <= max_count:
        return InputSelection(np.arange(dense_count, dtype=np.int32), dense_count)
    rows = rows[sample_row_indices(len(rows), MAX_SCORED_ROWS)]
    sample_weights = dataset.get_sample_weights(rows)
    weights = np.ones(len(rows)) if sample_weights is None else sample_weights
    weights = (weights / weights.sum()).astype(np.float32)
    class_weights = (dataset.labels[rows] == np.unique(dataset.labels[rows])[:, None]) * weights
    deviations = dataset.features.dense[rows]
    deviations -= deviations[0].copy()  # A constant input then has no rounding error to explain.
    with acquire_blas_lock():
        deviations -= weights @ deviations
        explained = (1 / class_weights.sum(axis=1)) @ np.square(class_weights @ deviations)
        variances = weights @ np.square(deviations, out=deviations)
    scores = explained / variances.clip(np.finfo(np.float32).tiny)
    indices = np.sort(np.argsort(-scores, kind="stable")[:max_count])
    return InputSelection(indices.astype(np.int32), dense_count)
