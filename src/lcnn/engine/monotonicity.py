"""Weight signs that make a two-class network monotonic in some of its inputs.

Give each constrained input its direction, the last output +1, the other output -1, and each hidden
unit either sign. If every weight between two signed nodes has the product of their signs, and the
activation is nondecreasing, then every path from a constrained input moves the output in that
input's direction. With ReLU, units of opposite signs add convex and concave terms. The weights of
unconstrained inputs are free, so the network can be any function of those.
"""

from typing import NamedTuple

import numpy as np

from lcnn.engine.dataset import EncodedDataset
from lcnn.engine.network import PiecewiseLinearEncoding


class WeightConstraints(NamedTuple):
    """The signs of a network's inputs and units. 0 is unconstrained."""

    input_signs: np.ndarray
    unit_signs: list[np.ndarray]  # An array for each layer.


def constrain_weights(
    weights: list[np.ndarray], dataset: EncodedDataset, encoding: PiecewiseLinearEncoding
) -> WeightConstraints:
    """Derive the signs from `dataset` and the initial `weights`, and flip those to satisfy them.

    Weights that already satisfy the constraints, such as a pruned network's, keep their function.
    """
    if (signs := dataset.monotonic_signs) is None:
        unit_signs = [np.zeros(matrix.shape[1]) for matrix in weights]
        return WeightConstraints(np.zeros(len(weights[0])), unit_signs)
    dense_signs = np.pad(signs.dense, (0, dataset.features.dense.shape[1] - len(signs.dense)))
    # Each segment is a nondecreasing function of its source.
    row_signs = np.concatenate([dense_signs, dense_signs[encoding.source_columns], signs.sparse])
    input_rows = np.flatnonzero(row_signs)

    unit_signs = [np.array([-1, 1][-weights[-1].shape[1] :], np.float32)]
    for layer_weights in weights[:0:-1]:
        unit_signs.insert(0, np.sign(layer_weights @ unit_signs[0]))
    for layer_signs in unit_signs:
        layer_signs[layer_signs == 0] = 1  # No path leads from such a unit to an output.

    input_signs = row_signs[input_rows].astype(np.float32)
    weights[0][input_rows] = np.abs(weights[0][input_rows]) * np.outer(input_signs, unit_signs[0])
    for layer, layer_weights in enumerate(weights[1:]):
        np.copysign(layer_weights, np.outer(*unit_signs[layer : layer + 2]), out=layer_weights)
    return WeightConstraints(np.pad(row_signs, (0, len(weights[0]) - len(row_signs))), unit_signs)
