"""The LCNN learning rule: each layer's δ, on a range of a batch's rows, for

    E = mean loss + Σ over layers of (λ/2) · mean ‖z‖²

It is backpropagation with one more term: λz is added to each layer's δ. The ranges start and stop
at multiples of `LANES`.
"""

import numpy as np

from lcnn.engine.kernels.activations import compute_activation
from lcnn.engine.kernels.batches import fill_inputs, fill_targets
from lcnn.engine.kernels.jit import compile_kernel
from lcnn.engine.kernels.losses import differentiate_log_loss, differentiate_squared_loss
from lcnn.engine.kernels.matmul import TRANSPOSED, multiply_block, transpose_block
from lcnn.engine.kernels.state import (
    LANES,
    Batch,
    DatasetArrays,
    LayerLayout,
    Objective,
    StepBuffers,
)
from lcnn.engine.native.vectors import (
    broadcast_scalar,
    load_vector,
    select_if_less,
    store_vector,
    sum_lanes,
)

# Numba would compile a function again for each literal argument.
_ALL_ROWS = np.int64(LANES)


@compile_kernel
def run_forward_pass(
    dataset: DatasetArrays,
    layout: LayerLayout,
    objective: Objective,
    batch: Batch,
    buffers: StepBuffers,
    parameters: np.ndarray,
    start: int,
    stop: int,
    workspace: np.ndarray,
) -> None:
    """Fill the inputs, pre-activations, activations and derivatives in `buffers`."""
    capacity, n_padded_inputs = batch.row_capacity, layout.padded_widths[0]
    inputs, gates = buffers.inputs, parameters + layout.gate_offset
    for row in range(start, stop, LANES):
        offset, n_inputs = row * n_padded_inputs, layout.widths[0]
        noise = objective.input_noise, batch.random_pool + (batch.pool_offsets[0] + offset)
        fill_inputs(dataset, batch.rows + row, n_inputs, *noise, inputs + offset, workspace)
        if layout.has_gates:
            for i in range(n_inputs):
                index = offset + i * LANES
                store_vector(buffers.gated_inputs, index, load_vector(inputs, index) * gates[i])
    inputs = buffers.gated_inputs if layout.has_gates else inputs
    strip_size, row_size = TRANSPOSED, n_padded_inputs
    for layer in range(layout.n_layers):
        is_hidden, first_unit = layer < layout.n_layers - 1, layout.unit_offsets[layer]
        needs_z = not is_hidden or objective.penalties[layer] > 0
        z = buffers.pre_activations if needs_z else buffers.activations
        for unit in range(0, layout.padded_widths[layer + 1], LANES):
            weights = parameters + (
                layout.weight_offsets[layer] + unit * layout.padded_widths[layer]
            )
            biases = load_vector(parameters, layout.bias_offset + first_unit + unit)
            for row in range(start, stop, LANES):
                offset = (first_unit + unit) * capacity + row * LANES
                left, n_inputs = inputs + row * row_size, layout.widths[layer]
                multiply_block(left, strip_size, weights, n_inputs, _ALL_ROWS, biases, z + offset)
                if layer == 0 and dataset.n_sparse > 0:
                    rows = batch.rows + row
                    _add_sparse_inputs(dataset, layout, parameters, rows, unit, z + offset)
                if is_hidden:
                    _activate_block(
                        objective,
                        z + offset,
                        batch.random_pool + (batch.pool_offsets[1] + offset),
                        buffers.activations + offset,
                        buffers.deltas + offset,
                    )
        inputs = buffers.activations + first_unit * capacity
        strip_size, row_size = capacity * LANES, LANES


@compile_kernel
def _add_sparse_inputs(
    dataset: DatasetArrays,
    layout: LayerLayout,
    parameters: np.ndarray,
    rows: np.ndarray,
    unit: int,
    z: np.ndarray,
) -> None:
    weights, n_units = parameters + (layout.sparse_offset + unit), layout.padded_widths[1]
    gates = parameters + (layout.gate_offset + layout.padded_widths[0])
    for i in range(LANES):
        total = load_vector(z, i * LANES)
        for entry in range(dataset.sparse_offsets[rows[i]], dataset.sparse_offsets[rows[i] + 1]):
            column, value = dataset.sparse_columns[entry], dataset.sparse_values[entry]
            if layout.has_gates:
                value *= gates[column]
            total += load_vector(weights, column * n_units) * value
        store_vector(z, i * LANES, total)


@compile_kernel
def _activate_block(
    objective: Objective,
    z: np.ndarray,
    random_values: np.ndarray,
    outputs: np.ndarray,
    derivatives: np.ndarray,
) -> None:
    """Apply the activation and dropout, which zeroes the units whose random value is low."""
    rate = objective.dropout
    scale = broadcast_scalar(1 / (1 - rate))
    for i in range(LANES):
        output, derivative = compute_activation(objective.activation, load_vector(z, i * LANES))
        if rate > 0:
            mask = select_if_less(load_vector(random_values, i * LANES), rate, 0.0, scale)
            output, derivative = output * mask, derivative * mask
        store_vector(outputs, i * LANES, output)
        store_vector(derivatives, i * LANES, derivative)


@compile_kernel
def run_backward_pass(
    dataset: DatasetArrays,
    layout: LayerLayout,
    objective: Objective,
    batch: Batch,
    buffers: StepBuffers,
    start: int,
    stop: int,
    objective_sums: np.ndarray,
    workspace: np.ndarray,
) -> None:
    """Fill `buffers.deltas`, and record the loss and the penalty in `objective_sums` if asked."""
    capacity, n_layers, zeros = batch.row_capacity, layout.n_layers, broadcast_scalar(0.0)
    n_outputs, n_classes = layout.widths[n_layers], dataset.n_classes
    logits, targets = workspace, workspace + layout.padded_widths[n_layers] * LANES
    for row in range(start, stop, LANES):
        offset = layout.unit_offsets[n_layers - 1] * capacity + row * LANES
        for unit in range(0, n_outputs, LANES):
            block = buffers.pre_activations + (offset + unit * capacity)
            transpose_block(block, logits + unit * LANES)
        fill_targets(dataset, batch.rows + row, objective.label_smoothing, targets)
        if objective.uses_squared_loss:
            losses = differentiate_squared_loss(logits, targets, n_classes, n_outputs)
        else:
            losses = differentiate_log_loss(logits, targets, n_classes, buffers.records_metrics)
        row_weights = load_vector(batch.row_weights, row)
        if buffers.records_metrics:
            objective_sums[0] += sum_lanes(losses * row_weights)
        for k in range(layout.padded_widths[n_layers]):
            deltas = load_vector(targets, k * LANES) * row_weights if k < n_outputs else zeros
            store_vector(targets, k * LANES, deltas)
        for unit in range(0, n_outputs, LANES):
            transpose_block(targets + unit * LANES, buffers.deltas + (offset + unit * capacity))

    for layer in range(n_layers - 1, -1, -1):
        penalty, squares = objective.penalties[layer], zeros
        for unit in range(0, layout.padded_widths[layer + 1], LANES):
            offset = (layout.unit_offsets[layer] + unit) * capacity
            deltas = buffers.deltas + offset
            if layer < n_layers - 1:
                next_deltas = buffers.deltas + layout.unit_offsets[layer + 1] * capacity
                weights = buffers.transposed_weights + (
                    layout.weight_offsets[layer + 1] + unit * layout.padded_widths[layer + 2]
                )
                n_next_units, strip_size = layout.widths[layer + 2], capacity * LANES
                for row in range(start, stop, LANES):
                    left = next_deltas + row * LANES
                    multiply_block(
                        left, strip_size, weights, n_next_units, _ALL_ROWS, zeros, workspace
                    )
                    for i in range(LANES):
                        index = (row + i) * LANES
                        product = load_vector(workspace, i * LANES) * load_vector(deltas, index)
                        store_vector(deltas, index, product)
            if penalty > 0:
                for row in range(start, stop):
                    z = load_vector(buffers.pre_activations, offset + row * LANES)
                    term = z * (penalty * batch.row_weights[row])
                    store_vector(deltas, row * LANES, load_vector(deltas, row * LANES) + term)
                    squares += term * z
        if buffers.records_metrics:
            objective_sums[1] += 0.5 * sum_lanes(squares)
