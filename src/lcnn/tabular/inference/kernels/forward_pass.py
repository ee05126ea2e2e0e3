"""The entry point: from parsed cells to probabilities, one block of rows at a time.

A block is large enough to amortize loading each network into the cache.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lcnn.engine.kernels.state import LANES
from lcnn.engine.native.vectors import load_vector, store_vector
from lcnn.tabular.inference.kernels.calibration import calibrate_panel, compute_log
from lcnn.tabular.inference.kernels.derived_features import derive_features
from lcnn.tabular.inference.kernels.encoding import encode_cells
from lcnn.tabular.inference.kernels.intrinsics import (
    compile_exact_kernel,
    define_record_loader,
    get_address,
    view_as_float64,
    view_as_int64,
)
from lcnn.tabular.inference.kernels.layout import (
    BlockLayout,
    Derivation,
    Encoding,
    LayerRecord,
    MemberRecord,
    NetworkRecord,
    Program,
)
from lcnn.tabular.inference.kernels.networks import (
    add_sparse_rows,
    apply_layer,
    expand_segments,
    locate_table_rows,
    sum_table_rows,
    transpose_sums,
)

_load_member, _load_network, _load_layer = map(
    define_record_loader, (MemberRecord, NetworkRecord, LayerRecord)
)


@compile_exact_kernel
def _mix_members(
    program: Program,
    row_count: int,
    inputs: Any,
    row_offsets: Any,
    sparse_columns: Any,
    sparse_values: Any,
    buffers: Any,
    logits: Any,
    mixture: Any,
) -> None:
    """Write a block's probabilities to `mixture`: for each panel, a vector for each class."""
    constants, indices, class_count = program.constants, program.indices, program.class_count
    for member_index in range(program.member_count):
        member = _load_member(program.members, member_index)
        for network_index in range(member.networks_start, member.networks_stop):
            network = _load_network(program.networks, network_index)
            for row in range(0, row_count, LANES):
                x, z, spare = inputs + row, buffers, buffers + program.max_width * LANES
                expand_segments(network, constants, indices, x)
                locate_table_rows(network, constants, indices, x, z)
                sum_table_rows(network, constants, z, spare)
                if network.sparse_count:
                    lane_count = LANES if row + LANES < row_count else row_count - row
                    offsets, columns, values = row_offsets + row, sparse_columns, sparse_values
                    add_sparse_rows(network, constants, lane_count, offsets, columns, values, spare)
                transpose_sums(network, spare, z)
                for layer_index in range(network.layers_start, network.layers_stop):
                    apply_layer(_load_layer(program.layers, layer_index), constants, indices, x, z)
                    x, z, spare = z, spare, z
                for k in range(class_count):
                    offset = row * class_count + k * LANES
                    term = load_vector(x, 0 if member.has_one_output else k * LANES)
                    if member.has_one_output and k == 0:
                        term = 0.0 - term
                    if network_index > member.networks_start:
                        term += load_vector(logits, offset)
                    store_vector(logits, offset, term)

        is_mixture = member.networks_start == member.networks_stop
        member_constants = constants + member.constants_start
        for row in range(0, row_count, LANES):
            z, total = logits + row * class_count, mixture + row * class_count
            for k in range(class_count if is_mixture else 0):
                store_vector(z, k * LANES, compute_log(load_vector(total, k * LANES)))
            calibrate_panel(member, member_constants, class_count, z, buffers)
            for k in range(class_count):
                term = load_vector(z, k * LANES) * member_constants[0]
                if member_index and not is_mixture:
                    term += load_vector(total, k * LANES)
                store_vector(total, k * LANES, term)


@compile_exact_kernel
def predict_rows(
    layout: BlockLayout,
    encoding: Encoding,
    derivation: Derivation,
    program: Program,
    cells: NDArray[np.float64],
    cell_stride: int,
    row_count: int,
    workspace: NDArray[np.float32],
    probabilities: NDArray[np.float64],
    row_offsets: NDArray[np.int64],
    sparse_columns: NDArray[np.int32],
    sparse_values: NDArray[np.float32],
    components: NDArray[np.float32],
) -> None:
    """Fill `probabilities`. `cells` has a row for each cell, padded to whole panels.

    The sparse inputs are a CSR matrix. `CompiledModel` computes the size of `workspace`.
    """
    stride, class_count = layout.stride, program.class_count
    # Aligning the vectors keeps each in one cache line.
    inputs = workspace + (-get_address(workspace) % 64 // 4)
    logits = inputs + layout.input_count * stride
    mixture = logits + class_count * stride
    buffers = mixture + class_count * stride
    for start in range(0, row_count, stride):
        count = stride if start + stride < row_count else row_count - start
        block, padded_count = cells + start, count + -count % LANES
        encode_cells(
            encoding, block, cell_stride, padded_count, view_as_float64(buffers), inputs, stride
        )
        derive_features(
            derivation, block, cell_stride, padded_count, view_as_int64(buffers), inputs, stride
        )
        for row in range(padded_count):
            source = components + (start + (row if row < count else 0)) * layout.component_count
            for i in range(layout.component_count):
                inputs[(layout.first_component + i) * stride + row] = source[i]
        offsets, columns, values = row_offsets + start, sparse_columns, sparse_values
        _mix_members(program, count, inputs, offsets, columns, values, buffers, logits, mixture)
        for row in range(count):
            source = mixture + ((row & -LANES) * class_count + (row & LANES - 1))
            total = 0.0
            for k in range(class_count):
                total += source[k * LANES]
            for k in range(class_count):
                probabilities[(start + row) * class_count + k] = source[k * LANES] / total


ENTRY_POINTS = [predict_rows]
