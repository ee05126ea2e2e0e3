"""A trained network as plain arrays, and its forward pass in NumPy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from lcnn.engine.dataset import FeatureMatrix

# Rows are processed in blocks of about this many values, so that each layer stays in cache.
VALUES_PER_BLOCK = 2**17


@dataclass(frozen=True)
class PiecewiseLinearEncoding:
    """Additional network inputs, one for each segment of a dense column's range.

    The input of segment i increases by 1 as the column `source_columns[i]` goes from
    `lower_bounds[i]` to `upper_bounds[i]`, and is constant elsewhere. It is 0 where the column is
    0, which is the column's center and also encodes a missing value.
    """

    source_columns: np.ndarray
    lower_bounds: np.ndarray
    upper_bounds: np.ndarray

    @classmethod
    def create_empty(cls) -> Self:
        """Return the encoding with no segments."""
        return cls(np.empty(0, np.int32), np.empty(0, np.float32), np.empty(0, np.float32))

    def __len__(self) -> int:
        return len(self.source_columns)

    @cached_property
    def anchors(self) -> np.ndarray:
        """The point of each segment that is nearest to 0."""
        return np.zeros_like(self.lower_bounds).clip(self.lower_bounds, self.upper_bounds)

    @cached_property
    def slopes(self) -> np.ndarray:
        """The reciprocal of each segment's length."""
        return 1 / (self.upper_bounds - self.lower_bounds)

    @cached_property
    def cache_key(self) -> bytes:
        """A hashable value that is equal for equal encodings."""
        arrays = self.source_columns, self.lower_bounds, self.upper_bounds
        return b"".join(array.tobytes() for array in arrays)

    def transform(self, features: FeatureMatrix) -> FeatureMatrix:
        """Return `features` with one dense column appended for each segment."""
        if not len(self):
            return features
        values = features.dense.take(self.source_columns, axis=1)
        np.maximum(values, self.lower_bounds, out=values)
        np.minimum(values, self.upper_bounds, out=values)
        values -= self.anchors
        values *= self.slopes
        return features._replace(dense=np.concatenate([features.dense, values], axis=1))


def _compute_logistic(z: np.ndarray) -> np.ndarray:
    result = np.tanh(z * 0.5)  # Unlike exp, tanh cannot overflow.
    result *= 0.5
    result += 0.5
    return result


# Each function may overwrite its argument. The kernels identify them by their index here.
ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    # NumPy's maximum is several times slower against a scalar than against a row.
    "relu": lambda z: np.maximum(z, np.zeros(z.shape[1], z.dtype), out=z),
    "tanh": lambda z: np.tanh(z, out=z),
    "logistic": _compute_logistic,
    "silu": lambda z: np.multiply(z, _compute_logistic(z), out=z),
}


@dataclass(frozen=True)
class Network:
    """Dense layers, with weights of shape (n_inputs, n_units).

    The first layer's weights have rows for the dense features, then for the segments of
    `piecewise_encoding`, then for the sparse features, which include the tokens if `reads_tokens`.
    """

    weights: list[np.ndarray]
    biases: list[np.ndarray]
    activation: str
    piecewise_encoding: PiecewiseLinearEncoding
    reads_tokens: bool = field(default=False, kw_only=True)

    @property
    def n_parameters(self) -> int:
        """The number of weights and biases, plus three values for each segment."""
        n_layer_parameters = sum(array.size for array in self.weights + self.biases)
        return n_layer_parameters + 3 * len(self.piecewise_encoding)

    @cached_property
    def rows_per_block(self) -> int:
        """The number of rows that the forward pass processes at a time."""
        max_width = max(len(self.piecewise_encoding), *map(len, self.biases))
        return max(256, VALUES_PER_BLOCK // max_width)

    def compute_logits(self, features: FeatureMatrix, rows: np.ndarray | None = None) -> np.ndarray:
        """Return the last layer's pre-activations for `rows`, or for all rows if it is None."""
        n_rows, rows_per_block = len(features.dense if rows is None else rows), self.rows_per_block
        if rows is None and n_rows <= rows_per_block:
            *_, logits = self.iter_pre_activations(features)
            return logits
        logits = np.empty((n_rows, len(self.biases[-1])), np.float32)
        for start in range(0, n_rows, rows_per_block):
            block = slice(start, start + rows_per_block)
            block_features = features.select_rows(block if rows is None else rows[block])
            logits[block] = self.compute_logits(block_features)
        return logits

    def iter_pre_activations(self, features: FeatureMatrix) -> Iterator[np.ndarray]:
        """Yield each layer's pre-activations z. Advancing overwrites the previous layer's."""
        features = features.include_tokens() if self.reads_tokens else features
        dense, first_weights = self.piecewise_encoding.transform(features).dense, self.weights[0]
        z = dense @ first_weights[: dense.shape[1]]
        if features.sparse is not None:
            z += features.sparse @ first_weights[dense.shape[1] :]
        z += self.biases[0]
        yield z
        for weights, biases in zip(self.weights[1:], self.biases[1:], strict=True):
            z = ACTIVATIONS[self.activation](z) @ weights
            z += biases
            yield z
