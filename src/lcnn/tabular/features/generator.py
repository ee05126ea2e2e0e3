"""The interface between generated features and the code that stores, exports and prunes them."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np

from lcnn.data.columns.base import OnnxGraph
from lcnn.engine.dataset import EncodedDataset, FeatureMatrix


class FeatureGenerator(ABC):
    """Derives additional dense inputs of a network from its encoded inputs.

    A generator is immutable, so threads can share it: `fit` returns a new one.
    """

    # A generator that reads the labels is fitted on each fold's training rows, to avoid leakage.
    uses_labels: ClassVar[bool] = False

    @property
    @abstractmethod
    def n_features(self) -> int:
        """The number of generated features."""

    @property
    @abstractmethod
    def n_parameters(self) -> int:
        """The number of stored values that `transform` needs."""

    @property
    @abstractmethod
    def max_slope(self) -> float:
        """The largest factor by which a feature amplifies the rounding error of its input."""

    @abstractmethod
    def fit(self, dataset: EncodedDataset, rows: np.ndarray) -> Self:
        """Return a copy fitted on `dataset`, reading no labels but those of `rows`."""

    @abstractmethod
    def transform(self, features: FeatureMatrix) -> FeatureMatrix:
        """Return `features` with the generated features appended to the dense inputs."""

    @abstractmethod
    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the fitted state, keyed by its names in the model file."""

    @abstractmethod
    def get_source_columns(self, dense_sources: np.ndarray) -> np.ndarray:
        """Return the source column of each feature, given that of each dense input."""

    @abstractmethod
    def add_onnx_nodes(
        self,
        graph: OnnxGraph,
        numbers: str,
        number_scales: np.ndarray,
        number_weights: np.ndarray,
        feature_weights: np.ndarray,
        bias: np.ndarray,
    ) -> tuple[str, np.ndarray, np.ndarray]:
        """Add the nodes that compute the features of the numeric inputs to `graph`.

        The first layer's weights pass through this method so that linear steps can be folded
        into them: for a single row, a node's fixed cost outweighs its arithmetic.

        Parameters
        ----------
        graph : OnnxGraph
            The graph under construction.
        numbers : str
            The name of a tensor of shape (n_rows, n_numbers).
        number_scales : ndarray of shape (n_numbers,)
            The factors that turn `numbers` into the first `n_numbers` dense inputs.
        number_weights : ndarray of shape (n_numbers, n_units)
            The first layer's weights for those inputs.
        feature_weights : ndarray of shape (at least n_features, n_units)
            The first layer's weights, starting at the first generated feature.
        bias : ndarray of shape (n_units,)
            The first layer's bias.

        Returns
        -------
        tuple of (str, ndarray, ndarray)
            A tensor name, weights and a bias such that `tensor @ weights + bias` is the first
            layer's pre-activation when every non-numeric input is 0.
        """
