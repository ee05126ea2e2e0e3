"""Encoded rows, in the form that the engine reads."""

from typing import NamedTuple

import numpy as np

from lcnn.common.lazy_modules import CsrArray, sparse


class FeatureMatrix(NamedTuple):
    """Encoded float32 rows: a dense part, and a sparse part for categories and sparse columns.

    With text columns, `sparse_with_tokens` is `sparse` followed by the tokens. There are thousands
    of those, so only some networks read them.
    """

    dense: np.ndarray
    sparse: CsrArray | None = None
    sparse_with_tokens: CsrArray | None = None

    @property
    def n_sparse(self) -> int:
        """The number of sparse columns."""
        return 0 if self.sparse is None else self.sparse.shape[1]

    def select_rows(self, rows: np.ndarray | slice) -> FeatureMatrix:
        """Return the given rows of every part."""
        sparse_parts = (None if part is None else part[rows] for part in self[1:])
        return FeatureMatrix(self.dense[rows], *sparse_parts)

    def include_tokens(self) -> FeatureMatrix:
        """Return the features with the tokens, if there are any, in `sparse`."""
        if self.sparse_with_tokens is None:
            return self
        return FeatureMatrix(self.dense, self.sparse_with_tokens)


class MonotonicSigns(NamedTuple):
    """For each input, 1 or -1 if the last of two classes must rise or fall with it, or else 0.

    Inputs that are appended after those in `dense` or `sparse` are unconstrained.
    """

    dense: np.ndarray
    sparse: np.ndarray


class EncodedDataset(NamedTuple):
    """Features with int32 labels, and optional float32 sample weights and soft targets.

    `masked_features` is a second version of each row, which replaces it in a random part of the
    training steps.
    """

    features: FeatureMatrix
    labels: np.ndarray
    n_classes: int
    sample_weights: np.ndarray | None = None
    soft_targets: np.ndarray | None = None
    masked_features: FeatureMatrix | None = None
    monotonic_signs: MonotonicSigns | None = None

    def append_masked_rows(self) -> EncodedDataset:
        """Return the dataset with twice as many rows: its own, then their masked versions."""
        if self.masked_features is None:
            return self
        (dense, matrix, _), (masked_dense, masked_matrix, _) = self.features, self.masked_features
        features = FeatureMatrix(
            np.concatenate([dense, masked_dense]),
            None if matrix is None else sparse.vstack([matrix, masked_matrix], format="csr"),
        )
        sample_weights, soft_targets = (
            None if values is None else np.concatenate([values, values])
            for values in (self.sample_weights, self.soft_targets)
        )
        labels = np.tile(self.labels, 2)
        return self._replace(
            features=features,
            labels=labels,
            sample_weights=sample_weights,
            soft_targets=soft_targets,
            masked_features=None,
        )

    def include_tokens(self) -> EncodedDataset:
        """Apply `FeatureMatrix.include_tokens` to both versions of the rows."""
        masked_features = self.masked_features and self.masked_features.include_tokens()
        return self._replace(
            features=self.features.include_tokens(), masked_features=masked_features
        )

    def get_sample_weights(self, rows: np.ndarray) -> np.ndarray | None:
        """Return the float64 sample weights of `rows`, or None if the dataset is unweighted."""
        if self.sample_weights is None:
            return None
        return self.sample_weights[rows].astype(np.float64)
