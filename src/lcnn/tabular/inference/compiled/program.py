"""`ProgramBuilder`, which packs the members of a model into the kernels' flat arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lcnn.engine.blas_threads import acquire_blas_lock
from lcnn.engine.kernels.arrays import allocate_aligned
from lcnn.engine.kernels.state import LANES
from lcnn.engine.network import Network, PiecewiseLinearEncoding
from lcnn.tabular.inference.kernels.layout import (
    PARTIAL_SUM_COUNT,
    TILE_UNITS,
    LayerRecord,
    MemberRecord,
    NetworkRecord,
    Program,
)
from lcnn.theory.calibration import Calibration

# A unit's output is max(z, floor) if the gate slope is 0, and otherwise
# (slope · z + intercept) · logistic(gate slope · z) + shift.
ACTIVATION_CONSTANTS = {
    # (floor, gate slope, slope, intercept, shift)
    "identity": (-np.inf, 0, 0, 0, 0),
    "relu": (0, 0, 0, 0, 0),
    "tanh": (-np.inf, 2, 0, 2, -1),
    "logistic": (-np.inf, 1, 0, 1, 0),
    "silu": (-np.inf, 1, 1, 0, 0),
}
# A piece in a table takes about as long as this many inputs of a matrix product.
_PIECE_COST = 4
# Smaller weights become 0, because denormal products are slow on some processors.
_MIN_WEIGHT = 1e-30


class FirstLayerInputs(NamedTuple):
    """The source of each row of a network's first weights, in the order of those rows.

    Attributes
    ----------
    dense_indices : ndarray
        The kernel input of each dense input. The rows of the segments follow these.
    sparse_number_count : int
    category_indices, category_offsets : ndarray
        The kernel input of each one-hot feature, and `Encoder.one_hot_offsets`.
    component_indices : ndarray
        The kernel input of each text component, if the network has no rows for tokens.
    projections : sequence of ndarray
        Each text feature's projection, from its tokens to its components.
    """

    dense_indices: np.ndarray
    sparse_number_count: int
    category_indices: np.ndarray
    category_offsets: np.ndarray
    component_indices: np.ndarray
    projections: Sequence[np.ndarray]


class ProgramBuilder:
    """Collects members, for blocks of `shared_input_count` inputs that are `stride` apart.

    Attributes
    ----------
    input_count : int
        The shared inputs, and those that the networks reuse for their segments.
    row_cost : int
        The approximate time of a row, in multiply-adds.
    """

    def __init__(self, class_count: int, shared_input_count: int, stride: int) -> None:
        self._class_count, self._stride = class_count, stride
        self._shared_input_count = self.input_count = shared_input_count
        self._members: list[MemberRecord] = []
        self._networks: list[NetworkRecord] = []
        self._layers: list[LayerRecord] = []
        self._constants: dict[int, np.ndarray] = {}
        self._indices: list[int] = []
        self._constant_count = self.row_cost = 0
        self._max_width = class_count

    def add_member(
        self,
        networks: Sequence[tuple[Network, FirstLayerInputs]],
        calibration: Calibration,
        weight: float,
    ) -> None:
        """Add a member or, if `networks` is empty, the calibration of the preceding mixture."""
        networks_start, class_count = len(self._networks), self._class_count
        is_mirrored = class_count == 2 and calibration.loss == "log"
        has_one_output = is_mirrored or any(len(network.biases[-1]) == 1 for network, _ in networks)
        for network, inputs in networks:
            weights, biases = list(network.weights), list(network.biases)
            for layers in (weights, biases):  # Two centered logits are each other's negative.
                layers[-1] = (np.diff(layers[-1]) / 2 if is_mirrored else layers[-1]) / len(
                    networks
                )
            self._add_network(network, weights, biases, inputs)
        floor_scale = 1 / calibration.compute_floor_width(class_count)
        constants = [
            weight,
            calibration.linear,
            calibration.inverse,
            calibration.penalty,
            floor_scale,
        ]
        offsets = np.broadcast_to(calibration.offsets or 0, class_count)
        self._members.append(
            MemberRecord(
                networks_start,
                len(self._networks),
                has_one_output,
                calibration.loss == "squared",
                self._add_constants(np.append(constants, offsets)),
            )
        )

    def build_program(self) -> Program:
        """Return the members that were added."""
        # A vector may extend beyond a table's last row.
        constants = allocate_aligned(self._constant_count + LANES)
        for start, values in self._constants.items():
            constants[start : start + values.size] = values.ravel()
        constants[abs(constants) < _MIN_WEIGHT] = 0
        return Program(
            np.array(self._members, np.int64),
            len(self._members),
            np.array(self._networks, np.int64),
            np.array(self._layers, np.int64),
            constants,
            np.array(self._indices, np.int64),
            self._class_count,
            self._max_width,
        )

    def _add_network(
        self,
        network: Network,
        weights: list[np.ndarray],
        biases: list[np.ndarray],
        inputs: FirstLayerInputs,
    ) -> None:
        encoding, unit_count = network.piecewise_encoding, len(biases[0])
        dense, segments, categories, components, sparse = _split_rows(weights[0], network, inputs)
        sources, stride = encoding.source_columns, self._stride
        strip_count = -(-unit_count // LANES)
        is_used = segments.any(axis=1)
        product_costs = (1 + np.bincount(sources[is_used], minlength=len(dense))) * unit_count
        is_tabulated = is_used & (product_costs[sources] > _PIECE_COST * strip_count * LANES)
        is_expanded = is_used & ~is_tabulated
        knot_counts, anchors, pieces = _tabulate_pieces(encoding, is_tabulated, dense, segments)
        is_read = np.logical_or.reduceat(categories.any(axis=1), inputs.category_offsets[:-1])
        if not (entry_count := 2 * len(knot_counts) + is_read.sum()) and not len(sparse):
            strip_count = 0

        # A narrow table is denser, so more of it stays in the cache.
        row_size = min(strip_count * LANES, 1 << (unit_count - 1).bit_length())
        table = np.concatenate([pieces, np.zeros_like(biases[0])[None], categories, sparse])
        table_start = self._add_constants(_pad_units(table, row_size)) if strip_count else 0
        columns = [(inputs.dense_indices[i] * stride, count) for i, count in knot_counts.items()]
        segment_inputs = self._shared_input_count + np.arange(is_expanded.sum())
        endpoints = np.column_stack([inputs.dense_indices[sources[is_expanded]], segment_inputs])
        bounds = np.column_stack([encoding.lower_bounds, encoding.upper_bounds, encoding.anchors])
        self._networks.append(
            NetworkRecord(
                layers_start=len(self._layers),
                layers_stop=len(self._layers) + len(weights),
                columns_start=self._add_indices(np.array(columns, int)),
                column_count=len(columns),
                anchors_start=self._add_constants(anchors),
                segments_start=self._add_indices(endpoints * stride),
                segment_count=len(endpoints),
                bounds_start=self._add_constants(bounds[is_expanded]),
                categories_start=self._add_indices(inputs.category_indices[is_read] * stride),
                category_count=is_read.sum(),
                sparse_count=len(sparse),
                strip_count=strip_count,
                row_size=row_size,
                piece_rows_start=table_start,
                category_rows_start=table_start + len(pieces) * row_size,
                sparse_rows_start=table_start + (len(table) - len(sparse)) * row_size,
            )
        )
        self.input_count = max(self.input_count, self._shared_input_count + len(endpoints))
        self._max_width = max(self._max_width, strip_count * LANES, int(entry_count))
        self.row_cost += _PIECE_COST // 2 * int(entry_count) * strip_count * LANES

        segments = segments[is_expanded] * encoding.slopes[is_expanded, None]
        weights[0] = np.concatenate([dense, segments, components])
        weights[0][list(knot_counts)] = 0  # The pieces include these.
        component_inputs = inputs.component_indices[: len(components)]
        offsets = np.concatenate([inputs.dense_indices, segment_inputs, component_inputs]) * stride
        for depth, parameters in enumerate(zip(weights, biases, strict=True)):
            activation = network.activation if depth < len(weights) - 1 else "identity"
            self._add_layer(*parameters, offsets, activation, depth == 0 and strip_count > 0)
            offsets = np.arange(len(biases[depth])) * LANES

    def _add_layer(
        self,
        weights: np.ndarray,
        biases: np.ndarray,
        offsets: np.ndarray,
        activation: str,
        adds_table_rows: bool,
    ) -> None:
        """Add a layer whose inputs are at `offsets`, without those whose weights are all 0."""
        is_used = weights.any(axis=1)
        parameters, offsets = np.concatenate([biases[None], weights[is_used]]), offsets[is_used]
        if len(biases) == 1:  # The padding repeats inputs, with weights of 0.
            tiles = np.append(parameters, np.zeros(-len(offsets) % PARTIAL_SUM_COUNT))
            offsets = np.resize(offsets, len(tiles) - 1)
        else:
            tiles = _pad_units(parameters, TILE_UNITS)
            tiles = tiles.reshape(len(tiles), -1, TILE_UNITS).swapaxes(0, 1)
        constants = np.concatenate(
            [ACTIVATION_CONSTANTS[activation], tiles], None, dtype=np.float32
        )
        start = self._add_indices(offsets)
        self._layers.append(
            LayerRecord(
                self._add_constants(constants),
                start,
                len(self._indices),
                len(biases),
                adds_table_rows,
            )
        )
        self._max_width = max(self._max_width, len(biases) + TILE_UNITS)
        self.row_cost += tiles.size

    def _add_constants(self, values: np.ndarray) -> int:
        """Return the index of `values` in the constants. It is at the start of a cache line."""
        start = self._constant_count
        self._constants[start] = values
        self._constant_count += values.size + -values.size % LANES
        return start

    def _add_indices(self, values: np.ndarray) -> int:
        self._indices += values.ravel().tolist()
        return len(self._indices) - values.size


def _split_rows(
    weights: np.ndarray, network: Network, inputs: FirstLayerInputs
) -> list[np.ndarray]:
    """Return the weights of the dense inputs, segments, categories, components and sparse inputs.

    If the network reads tokens, their weights absorb those of the components.
    """
    component_count = sum(projection.shape[1] for projection in inputs.projections)
    counts = [
        len(inputs.dense_indices),
        len(network.piecewise_encoding),
        inputs.sparse_number_count,
    ]
    counts += [inputs.category_offsets[-1], component_count]
    dense, segments, sparse, categories, components, tokens = np.split(weights, np.cumsum(counts))
    if network.reads_tokens and component_count:
        products = []
        for projection in inputs.projections:
            rows, components = np.split(components, [projection.shape[1]])
            with acquire_blas_lock(n_multiplications=len(projection) * rows.size):
                products.append(projection.astype(np.float32) @ rows)
        tokens = tokens + np.concatenate(products)
    return [dense, segments, categories, components, np.concatenate([sparse, tokens])]


def _pad_units(weights: np.ndarray, multiple: int) -> np.ndarray:
    row_count, unit_count = weights.shape
    padded = np.zeros((row_count, unit_count + -unit_count % multiple), np.float32)
    padded[:, :unit_count] = weights
    return padded


def _tabulate_pieces(
    encoding: PiecewiseLinearEncoding,
    segment_mask: np.ndarray,
    dense_weights: np.ndarray,
    segment_weights: np.ndarray,
) -> tuple[dict[int, int], np.ndarray, np.ndarray]:
    """Return each column's knot count, each piece's anchor, and its rows of values and slopes.

    A column and its segments add a piecewise linear function to each unit. A piece extends right
    from its anchor, except a column's first, which extends left.
    """
    if not segment_mask.any():
        return {}, np.empty(0), segment_weights[:0]
    sources, lower, upper = encoding.source_columns, encoding.lower_bounds, encoding.upper_bounds
    knots_by_column: dict[int, set[float]] = {}
    for column, *bounds in zip(
        *(a[segment_mask].tolist() for a in (sources, lower, upper)), strict=True
    ):
        knots_by_column.setdefault(column, set()).update(bounds)
    columns, anchors, starts = np.array(
        [
            (column, max(start, min(knots)), start)
            for column, knots in knots_by_column.items()
            for start in (-np.inf, *sorted(knots))
        ]
    ).T[..., None]
    slopes = (columns == sources) * encoding.slopes
    segment_values = (anchors.clip(lower, upper) - encoding.anchors) * slopes
    segment_slopes = ((lower <= starts) & (starts < upper)) * slopes
    column_weights = dense_weights[columns[:, 0].astype(int)]
    with acquire_blas_lock(n_multiplications=len(columns) * segment_weights.size):
        value_rows = anchors * column_weights + segment_values @ segment_weights
        slope_rows = column_weights + segment_slopes @ segment_weights
    pieces = np.stack([value_rows, slope_rows], axis=1, dtype=np.float32)
    knot_counts = {column: len(knots) for column, knots in knots_by_column.items()}
    return knot_counts, anchors, pieces.reshape(2 * len(anchors), -1)
