"""Derived features as inputs of the networks that are trained on one fold."""

from typing import NamedTuple

import numpy as np

from lcnn.engine.dataset import EncodedDataset, FeatureMatrix
from lcnn.tabular.features.derived.features import (
    NO_DERIVED_FEATURES,
    DerivedFeatures,
    append_dense,
)


class DerivedInputs(NamedTuple):
    """Fitted `features` and their `values` on a dataset, out-of-fold on the training rows.

    `max_z_score` is the evidence for the best feature. `replaced_inputs` marks the sparse inputs
    that class statistics replace, if there are any. `is_masked` marks the values that a row's
    masked version lacks, because they depend on a masked id.
    """

    features: DerivedFeatures = NO_DERIVED_FEATURES
    values: np.ndarray = np.empty((0, 0), np.float32)
    max_z_score: float = 0.0
    replaced_inputs: np.ndarray | None = None
    is_masked: np.ndarray | bool = False

    def augment_features(self, features: FeatureMatrix) -> FeatureMatrix:
        """Return the inputs of a network, given the encoded `features` of the dataset's rows."""
        if not self.features.n_features:
            return features
        return append_dense(drop_sparse_inputs(features, self.replaced_inputs), self.values)

    def augment_dataset(self, dataset: EncodedDataset) -> EncodedDataset:
        """Return `dataset` with the inputs that a network trains on."""
        if dataset.masked_features is not None:
            masked_inputs = self._replace(values=np.where(self.is_masked, 0, self.values))
            masked_features = masked_inputs.augment_features(dataset.masked_features)
            dataset = dataset._replace(masked_features=masked_features)
        return dataset._replace(features=self.augment_features(dataset.features))


def drop_sparse_inputs(features: FeatureMatrix, input_mask: np.ndarray | None) -> FeatureMatrix:
    """Remove the entries of the marked inputs. The engine gives such inputs weights of 0."""
    if input_mask is None or features.sparse is None:
        return features
    sparse = features.sparse.copy()
    sparse.data[np.isin(sparse.indices, np.flatnonzero(input_mask), kind="table")] = 0
    sparse.eliminate_zeros()
    return features._replace(sparse=sparse)
