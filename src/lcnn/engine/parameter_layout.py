"""Conversion between a network's matrices and the flat array that the kernels train."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lcnn.engine.kernels.arrays import allocate_aligned
from lcnn.engine.kernels.state import LANES, LayerLayout


class Parameters(NamedTuple):
    """Each layer's weights and biases, and each input's gate. Sparse inputs follow dense ones."""

    weights: list[np.ndarray]
    biases: list[np.ndarray]
    gates: np.ndarray


def pad_to_lanes[Size: (int, np.ndarray)](size: Size) -> Size:
    """Return `size` rounded up to a multiple of `LANES`."""
    return -(-size // LANES) * LANES


class ParameterLayout:
    """The positions of the parameters. `widths` starts with the number of dense inputs."""

    def __init__(self, widths: Sequence[int], n_sparse: int, has_gates: bool) -> None:
        self.widths, self.n_sparse = list(widths), n_sparse
        self.weight_shapes = list(pairwise([widths[0] + n_sparse, *widths[1:]]))
        padded = self.padded_widths = [pad_to_lanes(width) for width in widths]
        self._weight_offsets = np.cumsum([0, *(rows * units for rows, units in pairwise(padded))])
        self._unit_offsets = np.cumsum([0, *padded[1:]])
        self.n_padded_units = int(self._unit_offsets[-1])
        bias_offset = int(self._weight_offsets[-1])
        gate_offset = bias_offset + self.n_padded_units
        sparse_offset = gate_offset + padded[0] + pad_to_lanes(n_sparse)
        self.size = sparse_offset + n_sparse * padded[1]
        self.offsets = LayerLayout(
            n_layers=len(widths) - 1,
            widths=np.array(widths, np.int64),
            padded_widths=np.array(padded, np.int64),
            weight_offsets=self._weight_offsets,
            unit_offsets=self._unit_offsets,
            bias_offset=bias_offset,
            gate_offset=gate_offset,
            sparse_offset=sparse_offset,
            has_gates=has_gates,
        )

    def pack_parameters(self, parameters: Parameters) -> np.ndarray:
        """Return the flat array of `parameters`."""
        flat, offsets = allocate_aligned(self.size), self.offsets
        for layer, (n_inputs, n_units) in enumerate(pairwise(self.widths)):
            strips = self._view_strips(flat, layer)
            matrix = np.zeros((n_inputs, self.padded_widths[layer + 1]), np.float32)
            matrix[:, :n_units] = parameters.weights[layer][:n_inputs]
            strips[:n_inputs] = matrix.reshape(n_inputs, *strips.shape[1:])
        self._view_sparse_weights(flat)[:] = parameters.weights[0][self.widths[0] :]
        flat[offsets.bias_offset : offsets.gate_offset] = self.pad_unit_values(parameters.biases)
        flat[offsets.gate_offset : offsets.sparse_offset] = self.pad_input_values(parameters.gates)
        return flat

    def unpack_parameters(self, flat: np.ndarray) -> Parameters:
        """Return copies of the parameters in `flat`."""
        weights, biases = [], []
        for layer, (n_inputs, n_units) in enumerate(pairwise(self.widths)):
            strips = self._view_strips(flat, layer)[:n_inputs]
            parts = [strips.reshape(n_inputs, self.padded_widths[layer + 1])[:, :n_units]]
            matrix = np.empty(self.weight_shapes[layer], flat.dtype)
            np.concatenate(
                parts if layer else [*parts, self._view_sparse_weights(flat)], out=matrix
            )
            weights.append(matrix)
            biases.append(
                flat[self.offsets.bias_offset + self._unit_offsets[layer] :][:n_units].copy()
            )
        gates = flat[self.offsets.gate_offset :]
        sparse_gates = gates[self.padded_widths[0] :][: self.n_sparse]
        return Parameters(weights, biases, np.concatenate([gates[: self.widths[0]], sparse_gates]))

    def pad_unit_values(self, values_by_layer: Sequence[np.ndarray]) -> np.ndarray:
        """Return a value for each unit in the order of the biases, with 0 for the padding."""
        padded = np.zeros(self.n_padded_units, np.float32)
        for offset, values in zip(self._unit_offsets, values_by_layer, strict=False):
            padded[offset : offset + len(values)] = values
        return padded

    def pad_input_values(self, values: np.ndarray) -> np.ndarray:
        """Return a value for each input in the order of the gates, with 0 for the padding."""
        padded = np.zeros(self.offsets.sparse_offset - self.offsets.gate_offset, np.float32)
        padded[: self.widths[0]] = values[: self.widths[0]]
        padded[self.padded_widths[0] :][: self.n_sparse] = values[self.widths[0] :]
        return padded

    def transpose_weights(self, flat: np.ndarray) -> np.ndarray:
        """Return the transposed weights of the layers after the first, at their usual offsets."""
        transposed = allocate_aligned(self.offsets.bias_offset)
        for layer in range(1, len(self.weight_shapes)):
            strips = self._view_strips(flat, layer)
            start, stop = self._weight_offsets[layer : layer + 2]
            blocks = strips.reshape(len(strips) // LANES, LANES, -1)
            transposed[start:stop] = blocks.transpose(0, 2, 1).ravel()
        return transposed

    def _view_strips(self, flat: np.ndarray, layer: int) -> np.ndarray:
        """Return the dense weights of `layer` with the shape (n_padded_inputs, n_strips, LANES)."""
        start, stop = self._weight_offsets[layer : layer + 2]
        n_inputs, n_units = self.padded_widths[layer : layer + 2]
        return flat[start:stop].reshape(n_units // LANES, n_inputs, LANES).transpose(1, 0, 2)

    def _view_sparse_weights(self, flat: np.ndarray) -> np.ndarray:
        rows = flat[self.offsets.sparse_offset :].reshape(self.n_sparse, self.padded_widths[1])
        return rows[:, : self.widths[1]]
