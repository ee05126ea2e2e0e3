"""A student network and its size, counted as the `n_parameters_` of the resulting estimator."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lcnn.data.preprocessing.feature_map import FeatureMap
from lcnn.engine.dataset import EncodedDataset, FeatureMatrix, MonotonicSigns
from lcnn.engine.network import Network
from lcnn.tabular.compression.student_columns import StudentColumns
from lcnn.tabular.features.piecewise_linear import PARAMETERS_PER_FEATURE

# A student's calibration stores a penalty and two coefficients.
CALIBRATION_SIZE = 3


@dataclass(frozen=True)
class Student:
    """A network that reads only the raw and derived `columns` where `column_mask` is true."""

    network: Network
    columns: StudentColumns
    column_mask: np.ndarray

    @property
    def feature_map(self) -> FeatureMap:
        """The source of each input among `columns`."""
        return self.columns.feature_map

    @property
    def encoded_column_mask(self) -> np.ndarray:
        """`column_mask` without the derived columns."""
        return self.column_mask[: self.columns.n_encoded_columns]

    @property
    def size(self) -> int:
        """The number of parameters of the network, its encoder and its calibration."""
        encoder_size = int(self.feature_map.encoder_parameter_counts[self.column_mask].sum())
        return self.network.n_parameters + encoder_size + CALIBRATION_SIZE

    @property
    def hidden_layer_sizes(self) -> tuple[int, ...]:
        """The number of units in each hidden layer."""
        return tuple(len(biases) for biases in self.network.biases[:-1])

    def select_features(self, features: FeatureMatrix) -> FeatureMatrix:
        """Return the inputs that the network reads, given the `features` of all columns."""
        return self.feature_map.select_inputs(features, self.column_mask)

    def select_dataset(self, dataset: EncodedDataset) -> EncodedDataset:
        """Return `dataset` with only the inputs that the network reads, and their constraints."""
        if (signs := dataset.monotonic_signs) is not None:
            dense_mask = self.column_mask[self.feature_map.dense_sources[: len(signs.dense)]]
            sparse_mask = self.column_mask[self.feature_map.sparse_sources[: len(signs.sparse)]]
            signs = MonotonicSigns(signs.dense[dense_mask], signs.sparse[sparse_mask])
        features = self.select_features(dataset.features)
        return dataset._replace(features=features, monotonic_signs=signs)

    def compute_logits(self, features: FeatureMatrix) -> np.ndarray:
        """Return the network's logits, given the `features` of all columns."""
        return self.network.compute_logits(self.select_features(features))


def compute_full_size(
    feature_map: FeatureMap, n_generated_features: int, layer_sizes: Sequence[int]
) -> int:
    """Return the size of a student that reads every column. `layer_sizes` includes the output."""
    n_encoded_features = len(feature_map.dense_sources) + len(feature_map.sparse_sources)
    shapes = pairwise([n_encoded_features + n_generated_features, *layer_sizes])
    n_weights = sum((n_inputs + 1) * n_outputs for n_inputs, n_outputs in shapes)
    generator_size = PARAMETERS_PER_FEATURE * n_generated_features
    encoder_size = int(feature_map.encoder_parameter_counts.sum())
    return n_weights + generator_size + encoder_size + CALIBRATION_SIZE


def compute_min_sizes(feature_map: FeatureMap, n_hidden_layers: int, n_classes: int) -> np.ndarray:
    """Return, per column, the size of a student with only that column and one unit per layer.

    The size is infinite for a column that has no features.
    """
    encoder_sizes = feature_map.encoder_parameter_counts
    sources = np.concatenate([feature_map.dense_sources, feature_map.sparse_sources])
    n_inputs = np.bincount(sources, minlength=len(encoder_sizes))
    sizes = n_inputs + encoder_sizes + 2 * n_hidden_layers - 1 + 2 * n_classes
    return np.where(n_inputs > 0, sizes + CALIBRATION_SIZE, np.inf)
