"""Piecewise linear features, which let a network treat parts of a column's range differently."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from lcnn.data.columns.base import OnnxGraph
from lcnn.data.preprocessing.encoder import CLIP_LIMIT
from lcnn.engine.dataset import EncodedDataset, FeatureMatrix
from lcnn.engine.network import Network, PiecewiseLinearEncoding
from lcnn.tabular.features.generator import FeatureGenerator

# A segment stores its source column and its two bounds.
PARAMETERS_PER_FEATURE = 3

# File key -> field of `PiecewiseLinearEncoding`. The keys are part of the file format.
_ARRAY_FIELDS = {
    "ramp_source": "source_columns",
    "ramp_low": "lower_bounds",
    "ramp_high": "upper_bounds",
}


@dataclass(frozen=True)
class PiecewiseLinearGenerator(FeatureGenerator):
    """One feature for each segment of a fixed `encoding`. Subclasses choose the segments in `fit`.

    The engine takes `encoding` and expands it for each batch, so training never holds the
    features of all rows in memory.
    """

    encoding: PiecewiseLinearEncoding = field(default_factory=PiecewiseLinearEncoding.create_empty)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str = "") -> Self:
        """Invert `to_arrays`, whose keys appear in `arrays` after `prefix`."""
        if not any(prefix + key in arrays for key in _ARRAY_FIELDS):
            return cls()
        fields = {name: arrays[prefix + key] for key, name in _ARRAY_FIELDS.items()}
        return cls(PiecewiseLinearEncoding(**fields))

    @property
    def n_features(self) -> int:
        return len(self.encoding)

    @property
    def n_parameters(self) -> int:
        return PARAMETERS_PER_FEATURE * self.n_features

    @property
    def max_slope(self) -> float:
        return self.encoding.slopes.max(initial=0)

    def fit(self, dataset: EncodedDataset, rows: np.ndarray) -> Self:
        """Return this generator, whose segments are fixed."""
        return self

    def transform(self, features: FeatureMatrix) -> FeatureMatrix:
        """Return `features` with the value of each segment appended to the dense inputs."""
        return self.encoding.transform(features)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the segments' source columns and bounds, or no arrays if there is no segment."""
        if not self.n_features:
            return {}
        return {key: getattr(self.encoding, name) for key, name in _ARRAY_FIELDS.items()}

    def get_source_columns(self, dense_sources: np.ndarray) -> np.ndarray:
        """Return the source column of each segment, given that of each dense input."""
        return dense_sources[self.encoding.source_columns]

    def add_onnx_nodes(
        self,
        graph: OnnxGraph,
        numbers: str,
        number_scales: np.ndarray,
        number_weights: np.ndarray,
        feature_weights: np.ndarray,
        bias: np.ndarray,
    ) -> tuple[str, np.ndarray, np.ndarray]:
        """Add three nodes that evaluate the numbers and their segments together."""
        encoding, n_numbers = self.encoding, len(number_scales)
        segments = np.flatnonzero(encoding.source_columns < n_numbers)
        if not len(segments):
            return numbers, (number_scales[:, None] * number_weights).astype(np.float32), bias
        # A scaled number lies within ±CLIP_LIMIT, so it is itself a segment with those bounds.
        sources = np.concatenate([np.arange(n_numbers), encoding.source_columns[segments]])
        lower_bounds = np.concatenate(
            [np.full(n_numbers, -CLIP_LIMIT), encoding.lower_bounds[segments]]
        )
        slopes = np.concatenate([np.full(n_numbers, 0.5 / CLIP_LIMIT), encoding.slopes[segments]])
        weights = np.concatenate([2 * CLIP_LIMIT * number_weights, feature_weights[segments]])
        scales = number_scales[sources]
        values = graph.add_node("Gather", numbers, sources, axis=1)
        values = graph.add_scaler(values, slopes * scales, lower_bounds / scales)
        # The engine's features are 0 where their input is 0, and the clipped values are not.
        values_at_zero = (-lower_bounds * slopes).clip(0, 1)
        shifted_bias = (bias - values_at_zero @ weights).astype(np.float32)
        return graph.add_node("Clip", values, 0.0, 1.0), weights, shifted_bias

    def select_features(
        self, feature_mask: np.ndarray, dense_mask: np.ndarray
    ) -> PiecewiseLinearGenerator:
        """Keep the features in `feature_mask`, for a network that keeps the inputs in `dense_mask`.

        `dense_mask` must include the input of every feature that is kept.
        """
        new_input_indices = dense_mask.cumsum(dtype=np.int32) - 1
        return PiecewiseLinearGenerator(
            PiecewiseLinearEncoding(
                new_input_indices[self.encoding.source_columns[feature_mask]],
                self.encoding.lower_bounds[feature_mask],
                self.encoding.upper_bounds[feature_mask],
            )
        )


def get_feature_generator(network: Network) -> PiecewiseLinearGenerator:
    """Return the fitted generator of the features that `network` was trained with."""
    return PiecewiseLinearGenerator(network.piecewise_encoding)


def concatenate_generators(
    generators: Iterable[PiecewiseLinearGenerator],
) -> PiecewiseLinearGenerator:
    """Return a generator with the features of each of the fitted `generators`, in order."""
    encodings = [PiecewiseLinearEncoding.create_empty()]
    encodings += [generator.encoding for generator in generators]
    return PiecewiseLinearGenerator(
        PiecewiseLinearEncoding(
            np.concatenate([encoding.source_columns for encoding in encodings]),
            np.concatenate([encoding.lower_bounds for encoding in encodings]),
            np.concatenate([encoding.upper_bounds for encoding in encodings]),
        )
    )
