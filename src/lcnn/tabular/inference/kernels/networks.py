"""A network's layers for a panel of rows. A layer's outputs are consecutive vectors.

The first layer adds up table rows for categories, sparse inputs and piecewise linear columns, whose
cost is then nearly independent of their number of segments. All other inputs, and all later
layers, are matrix products in register tiles.
"""

from typing import Any

from lcnn.engine.kernels.state import LANES
from lcnn.engine.native.vectors import (
    broadcast_scalar,
    clip_vector,
    load_vector,
    select_if_less,
    store_vector,
)
from lcnn.tabular.inference.kernels.calibration import compute_exp
from lcnn.tabular.inference.kernels.intrinsics import (
    compile_exact_kernel,
    store_products,
    transpose_panel,
    view_as_int32,
)
from lcnn.tabular.inference.kernels.layout import (
    ACTIVATION_SIZE,
    PANEL_SIZE,
    PARTIAL_SUM_COUNT,
    TILE_UNITS,
    LayerRecord,
    NetworkRecord,
)


@compile_exact_kernel
def expand_segments(network: NetworkRecord, constants: Any, indices: Any, inputs: Any) -> None:
    """Write the inputs of the segments that are not in the table. The weights have their slopes."""
    bounds, endpoints = constants + network.bounds_start, indices + network.segments_start
    for i in range(network.segment_count):
        x = clip_vector(load_vector(inputs, endpoints[2 * i]), bounds[3 * i], bounds[3 * i + 1])
        store_vector(inputs, endpoints[2 * i + 1], x - bounds[3 * i + 2])


@compile_exact_kernel
def locate_table_rows(
    network: NetworkRecord, constants: Any, indices: Any, inputs: Any, entries: Any
) -> None:
    """Write two vectors of `entries` for each piecewise column, then one for each one-hot feature.

    The first is the offset of a row of the table, and the second the distance from its anchor.
    """
    anchors, columns = constants + network.anchors_start, indices + network.columns_start
    first_piece = 0
    for i in range(network.column_count):
        x, last_piece = load_vector(inputs, columns[2 * i]), first_piece + columns[2 * i + 1]
        pieces, starts = broadcast_scalar(last_piece), broadcast_scalar(anchors[last_piece])
        for piece in range(last_piece, first_piece, -1):
            starts = select_if_less(x, anchors[piece], anchors[piece - 1], starts)
            pieces -= select_if_less(x, anchors[piece], 1.0, 0.0)
        store_products(entries, pieces, 2 * network.row_size)
        store_vector(entries, LANES, x - starts)
        entries, first_piece = entries + 2 * LANES, last_piece + 1
    for i in range(network.category_count):
        rows = load_vector(inputs, indices[network.categories_start + i])
        store_products(entries + i * LANES, rows, network.row_size)


@compile_exact_kernel
def sum_table_rows(network: NetworkRecord, constants: Any, entries: Any, sums: Any) -> None:
    """Write the sums of the rows in `entries`: for each strip of units, a vector for each row."""
    piece_stop = 2 * LANES * network.column_count
    # Four rows at a time, so that the additions of one do not wait for each other.
    for lane in range(0, LANES, 4):
        offsets, distances = view_as_int32(entries + lane), entries + (LANES + lane)
        for strip in range(network.strip_count):
            values = constants + (network.piece_rows_start + strip * LANES)
            slopes = values + network.row_size
            sum0 = sum1 = sum2 = sum3 = broadcast_scalar(0.0)
            for i in range(0, piece_stop, 2 * LANES):
                a, b, c, d = offsets[i], offsets[i + 1], offsets[i + 2], offsets[i + 3]
                sum0 += load_vector(slopes, a) * distances[i] + load_vector(values, a)
                sum1 += load_vector(slopes, b) * distances[i + 1] + load_vector(values, b)
                sum2 += load_vector(slopes, c) * distances[i + 2] + load_vector(values, c)
                sum3 += load_vector(slopes, d) * distances[i + 3] + load_vector(values, d)
            values = constants + (network.category_rows_start + strip * LANES)
            for i in range(piece_stop, piece_stop + LANES * network.category_count, LANES):
                sum0 += load_vector(values, offsets[i])
                sum1 += load_vector(values, offsets[i + 1])
                sum2 += load_vector(values, offsets[i + 2])
                sum3 += load_vector(values, offsets[i + 3])
            out = sums + (strip * PANEL_SIZE + lane * LANES)
            store_vector(out, 0, sum0)
            store_vector(out, LANES, sum1)
            store_vector(out, 2 * LANES, sum2)
            store_vector(out, 3 * LANES, sum3)


@compile_exact_kernel
def add_sparse_rows(
    network: NetworkRecord,
    constants: Any,
    row_count: int,
    row_offsets: Any,
    columns: Any,
    values: Any,
    sums: Any,
) -> None:
    """Add the table rows of the first `row_count` rows of a CSR matrix to `sums`."""
    for lane in range(row_count):
        for strip in range(network.strip_count):
            weights = constants + (network.sparse_rows_start + strip * LANES)
            total = load_vector(sums, strip * PANEL_SIZE + lane * LANES)
            for i in range(row_offsets[lane], row_offsets[lane + 1]):
                if columns[i] >= network.sparse_count:  # The rest are tokens that it ignores.
                    break
                total += load_vector(weights, columns[i] * network.row_size) * values[i]
            store_vector(sums, strip * PANEL_SIZE + lane * LANES, total)


@compile_exact_kernel
def transpose_sums(network: NetworkRecord, sums: Any, z: Any) -> None:
    """Write `sums` to `z` as a vector for each unit."""
    for strip in range(network.strip_count):
        transpose_panel(sums + strip * PANEL_SIZE, z + strip * PANEL_SIZE)


@compile_exact_kernel
def apply_layer(layer: LayerRecord, constants: Any, indices: Any, x: Any, z: Any) -> None:
    """Write the layer's outputs to `z`, given its inputs `x`."""
    activation = constants + layer.constants_start
    floor, weights = activation[0], activation + ACTIVATION_SIZE
    if layer.unit_count == 1:
        z0, weights = broadcast_scalar(weights[0]), weights + 1
        z1 = z2 = z3 = broadcast_scalar(0.0)
        if layer.adds_table_rows:
            z1 = load_vector(z, 0)
        for i in range(layer.inputs_start, layer.inputs_stop, PARTIAL_SUM_COUNT):
            z0 += load_vector(x, indices[i]) * weights[0]
            z1 += load_vector(x, indices[i + 1]) * weights[1]
            z2 += load_vector(x, indices[i + 2]) * weights[2]
            z3 += load_vector(x, indices[i + 3]) * weights[3]
            weights = weights + PARTIAL_SUM_COUNT
        z0 += z1 + (z2 + z3)
        store_vector(z, 0, select_if_less(z0, floor, floor, z0))

    for unit in range(0, layer.unit_count if layer.unit_count > 1 else 0, TILE_UNITS):
        out = z + unit * LANES
        z0, z1 = broadcast_scalar(weights[0]), broadcast_scalar(weights[1])
        z2, z3 = broadcast_scalar(weights[2]), broadcast_scalar(weights[3])
        z4, z5 = broadcast_scalar(weights[4]), broadcast_scalar(weights[5])
        if layer.adds_table_rows:
            z0, z1 = z0 + load_vector(out, 0), z1 + load_vector(out, LANES)
            z2, z3 = z2 + load_vector(out, 2 * LANES), z3 + load_vector(out, 3 * LANES)
            z4, z5 = z4 + load_vector(out, 4 * LANES), z5 + load_vector(out, 5 * LANES)
        for i in range(layer.inputs_start, layer.inputs_stop):
            weights, values = weights + TILE_UNITS, load_vector(x, indices[i])
            z0, z1 = z0 + values * weights[0], z1 + values * weights[1]
            z2, z3 = z2 + values * weights[2], z3 + values * weights[3]
            z4, z5 = z4 + values * weights[4], z5 + values * weights[5]
        weights = weights + TILE_UNITS
        store_vector(out, 0, select_if_less(z0, floor, floor, z0))
        store_vector(out, LANES, select_if_less(z1, floor, floor, z1))
        store_vector(out, 2 * LANES, select_if_less(z2, floor, floor, z2))
        store_vector(out, 3 * LANES, select_if_less(z3, floor, floor, z3))
        store_vector(out, 4 * LANES, select_if_less(z4, floor, floor, z4))
        store_vector(out, 5 * LANES, select_if_less(z5, floor, floor, z5))

    gate_slope, slope, intercept, shift = activation[1], activation[2], activation[3], activation[4]
    for unit in range(layer.unit_count if gate_slope else 0):
        z0 = load_vector(z, unit * LANES)
        z0 = (z0 * slope + intercept) / (compute_exp(z0 * -gate_slope) + 1.0) + shift
        store_vector(z, unit * LANES, z0)
