"""The gradients of the parameters, and Adam with the L2 penalty, a warm-up and a linear decay.

Each block of the gradient is applied while it is in the L1 cache. With input gates, the L2 penalty
on both a gate and its weights is a lasso on their product.
"""

import math

import numpy as np

from lcnn.engine.kernels.jit import compile_kernel
from lcnn.engine.kernels.matmul import TRANSPOSED, multiply_block, transpose_block
from lcnn.engine.kernels.state import (
    BLOCK_SIZE,
    LANES,
    AdamState,
    Batch,
    DatasetArrays,
    LayerLayout,
    StepBuffers,
)
from lcnn.engine.native.vectors import (
    Vector,
    broadcast_scalar,
    compute_magnitude,
    estimate_inverse_sqrt,
    get_first_lane,
    load_vector,
    prefetch_line,
    select_if_less,
    store_vector,
    sum_lanes,
)

# The decay rates of the first and second moments.
BETA_1, BETA_2 = 0.9, 0.95
EPSILON_SQUARED = 1e-16
WARM_UP_FRACTION = 0.05
# Unused weights and moments decay toward denormal numbers, which are many times slower.
FLUSH_TO_ZERO_THRESHOLD = 1e-15
# More weights and their moments do not stay in the L2 cache, so they are prefetched.
MAX_CACHED_WEIGHTS = 2**15
# The number of sparse columns by which prefetching runs ahead of the update.
PREFETCH_DISTANCE = 6


@compile_kernel
def advance_schedule(adam: AdamState, step: int, total_steps: int) -> None:
    """Set the step size of `step`."""
    schedule = adam.schedule
    if schedule[2] > FLUSH_TO_ZERO_THRESHOLD:
        schedule[1] *= BETA_1
        schedule[2] *= BETA_2
    warm_up = (step + 1) / (WARM_UP_FRACTION * total_steps + 1)
    decay = (total_steps - step) / total_steps
    bias_correction = math.sqrt(1 - schedule[2]) / (1 - schedule[1])
    schedule[0] = adam.learning_rate * (warm_up if warm_up < decay else decay) * bias_correction


@compile_kernel
def _compute_adam_update(
    value: Vector, gradient: Vector, first_moment: Vector, second_moment: Vector, step_size: Vector
) -> tuple[Vector, Vector, Vector]:
    """Return the new values and moments."""
    first_moment = BETA_1 * first_moment + (1 - BETA_1) * gradient
    second_moment = BETA_2 * second_moment + (1 - BETA_2) * (gradient * gradient + EPSILON_SQUARED)
    # One Newton iteration is accurate to 0.2%, and twice as fast as a square root and a division.
    estimate = estimate_inverse_sqrt(second_moment)
    correction = 3.0 - second_moment * estimate * estimate
    value -= 0.5 * step_size * first_moment * estimate * correction
    return (
        select_if_less(compute_magnitude(value), FLUSH_TO_ZERO_THRESHOLD, 0.0, value),
        select_if_less(compute_magnitude(first_moment), FLUSH_TO_ZERO_THRESHOLD, 0.0, first_moment),
        second_moment,
    )


@compile_kernel
def _update_vectors(
    adam: AdamState,
    offset: int,
    gradient: np.ndarray,
    n_vectors: int,
    step_size: float,
    l2_penalty: np.float32,
) -> None:
    """Update `n_vectors` consecutive vectors of parameters."""
    values, step_sizes = adam.parameters + offset, broadcast_scalar(step_size)
    first_moments, second_moments = adam.first_moments + offset, adam.second_moments + offset
    for i in range(n_vectors):
        index = i * LANES
        value = load_vector(values, index)
        value, first_moment, second_moment = _compute_adam_update(
            value,
            load_vector(gradient, index) + l2_penalty * value,
            load_vector(first_moments, index),
            load_vector(second_moments, index),
            step_sizes,
        )
        store_vector(values, index, value)
        store_vector(first_moments, index, first_moment)
        store_vector(second_moments, index, second_moment)


@compile_kernel
def _prefetch_state(adam: AdamState, offset: int, n_vectors: int) -> None:
    """Prefetch what `_update_vectors` reads for the same arguments."""
    for i in range(n_vectors):
        prefetch_line(adam.parameters, offset + i * LANES)
        prefetch_line(adam.first_moments, offset + i * LANES)
        prefetch_line(adam.second_moments, offset + i * LANES)


@compile_kernel
def _project_vector(values: np.ndarray, offset: int, signs: Vector) -> None:
    """Set to 0 each value whose sign is opposite to that in `signs`."""
    vector = load_vector(values, offset)
    store_vector(values, offset, select_if_less(vector * signs, 0.0, 0.0, vector))


@compile_kernel
def update_biases(
    layout: LayerLayout,
    batch: Batch,
    buffers: StepBuffers,
    adam: AdamState,
    layer: int,
    workspace: np.ndarray,
) -> None:
    """Update the biases of `layer`."""
    first_unit, n_strips = layout.unit_offsets[layer], layout.padded_widths[layer + 1] // LANES
    for strip in range(n_strips):
        deltas = buffers.deltas + (first_unit + strip * LANES) * batch.row_capacity
        total = broadcast_scalar(0.0)
        for row in range(0, batch.size, 4):  # The rows of padding have a δ of 0.
            rows = deltas + row * LANES
            first_pair = load_vector(rows, 0) + load_vector(rows, LANES)
            total += first_pair + (load_vector(rows, 2 * LANES) + load_vector(rows, 3 * LANES))
        store_vector(workspace, strip * LANES, total)
    offset = layout.bias_offset + first_unit
    _update_vectors(adam, offset, workspace, n_strips, adam.schedule[0], np.float32(0))


@compile_kernel
def update_weights(
    layout: LayerLayout,
    batch: Batch,
    buffers: StepBuffers,
    adam: AdamState,
    layer: int,
    first_input: int,
    workspace: np.ndarray,
) -> float:
    """Update the weights of up to `LANES` inputs of `layer`, and their gates if there are any.

    The result is the sum of the gradient's magnitudes if `buffers.records_metrics` is true.
    """
    capacity, first_unit = batch.row_capacity, layout.unit_offsets[layer]
    n_padded_inputs, n_padded_units = layout.padded_widths[layer], layout.padded_widths[layer + 1]
    n_rows = layout.widths[layer] - first_input
    n_rows = n_rows if n_rows < LANES else LANES
    if layer == 0:
        inputs, strip_size = buffers.inputs + first_input * LANES, n_padded_inputs * LANES
        input_signs = adam.input_signs + first_input
    else:
        input_unit = layout.unit_offsets[layer - 1] + first_input
        inputs, strip_size = buffers.activations + input_unit * capacity, TRANSPOSED
        input_signs = adam.unit_signs + input_unit
    parameters, step_size = adam.parameters, adam.schedule[0]
    has_gates, gate_offset = layout.has_gates & (layer == 0), layout.gate_offset + first_input
    gradient, gate_terms = workspace, workspace + BLOCK_SIZE
    zeros = magnitudes = broadcast_scalar(0.0)
    if has_gates:
        for i in range(LANES):
            store_vector(gate_terms, i * LANES, zeros)
    for unit in range(0, n_padded_units, LANES):
        deltas = buffers.deltas + (first_unit + unit) * capacity
        offset = layout.weight_offsets[layer] + unit * n_padded_inputs + first_input * LANES
        weights = parameters + offset
        if layout.bias_offset > MAX_CACHED_WEIGHTS:
            _prefetch_state(adam, offset, n_rows)
        multiply_block(inputs, strip_size, deltas, batch.size, n_rows, zeros, gradient)
        if buffers.records_metrics:
            for i in range(n_rows):
                magnitudes += compute_magnitude(load_vector(gradient, i * LANES))
        if has_gates:
            for i in range(n_rows):
                index = i * LANES
                row_gradient = load_vector(gradient, index)
                term = row_gradient * load_vector(weights, index)
                store_vector(gate_terms, index, load_vector(gate_terms, index) + term)
                store_vector(gradient, index, row_gradient * parameters[gate_offset + i])
        _update_vectors(adam, offset, gradient, n_rows, step_size, adam.l2_penalty)
        if adam.is_constrained:
            unit_signs = load_vector(adam.unit_signs, first_unit + unit)
            for i in range(n_rows):
                _project_vector(weights, i * LANES, unit_signs * input_signs[i])
        if layer > 0:
            offset = layout.weight_offsets[layer] + first_input * n_padded_units + unit * LANES
            transpose_block(weights, buffers.transposed_weights + offset)
    if has_gates:
        transpose_block(gate_terms, gradient)
        total = zeros
        for i in range(LANES):
            total += load_vector(gradient, i * LANES)
        store_vector(gradient, 0, total)
        step_size *= adam.gate_rate_multiplier
        l2_penalty = adam.gate_l2_multiplier * adam.l2_penalty
        _update_vectors(adam, gate_offset, gradient, np.int64(1), step_size, l2_penalty)
        _project_vector(parameters, gate_offset, compute_magnitude(load_vector(input_signs, 0)))
    return sum_lanes(magnitudes)


@compile_kernel
def update_sparse_weights(
    dataset: DatasetArrays,
    layout: LayerLayout,
    batch: Batch,
    buffers: StepBuffers,
    adam: AdamState,
    step: int,
) -> float:
    """Do the same as `update_weights` for the sparse columns that occur in the batch."""
    n_units, last_update_steps = layout.padded_widths[1], adam.last_update_steps
    n_strips, n_active_columns, magnitudes = n_units // LANES, 0, broadcast_scalar(0.0)
    for i in range(batch.size):
        row, deltas = batch.rows[i], buffers.deltas + i * LANES
        for entry in range(dataset.sparse_offsets[row], dataset.sparse_offsets[row + 1]):
            column, value = dataset.sparse_columns[entry], dataset.sparse_values[entry]
            # The complement marks a column as active. A branch here would be mispredicted.
            last_step = last_update_steps[column]
            last_update_steps[column] = last_step ^ (~last_step >> 63)
            buffers.active_columns[n_active_columns] = column
            n_active_columns += last_step >= 0
            gradient = buffers.sparse_gradient + column * n_units
            for strip in range(n_strips):
                unit = strip * LANES
                term = load_vector(deltas, unit * batch.row_capacity) * value
                store_vector(gradient, unit, load_vector(gradient, unit) + term)

    parameters, step_size = adam.parameters, adam.schedule[0]
    for i in range(n_active_columns):
        if i + PREFETCH_DISTANCE < n_active_columns:
            column = buffers.active_columns[i + PREFETCH_DISTANCE]
            _prefetch_state(adam, layout.sparse_offset + column * n_units, n_strips)
        column = buffers.active_columns[i]
        # Include the L2 term of every skipped step, or rare columns would be under-penalized.
        l2_penalty = adam.l2_penalty * np.float32(step + 1 - ~last_update_steps[column])
        last_update_steps[column] = step + 1
        offset = layout.sparse_offset + column * n_units
        gradient = buffers.sparse_gradient + column * n_units
        input_index = layout.padded_widths[0] + column
        gate_index = layout.gate_offset + input_index
        sign = adam.input_signs[input_index] if adam.is_constrained else np.float32(0)
        gate = parameters[gate_index] if layout.has_gates else np.float32(1)
        gate_terms = broadcast_scalar(0.0)
        for strip in range(n_strips):
            strip_gradient = load_vector(gradient, strip * LANES)
            magnitudes += compute_magnitude(strip_gradient)
            gate_terms += strip_gradient * load_vector(parameters, offset + strip * LANES)
            store_vector(gradient, strip * LANES, strip_gradient * gate)
        _update_vectors(adam, offset, gradient, n_strips, step_size, l2_penalty)
        for strip in range(n_strips):
            unit = strip * LANES
            store_vector(gradient, unit, 0.0)
            if sign != 0:
                _project_vector(
                    parameters, offset + unit, load_vector(adam.unit_signs, unit) * sign
                )
        if layout.has_gates:
            gates, first_moments, second_moments = _compute_adam_update(
                broadcast_scalar(gate),
                broadcast_scalar(
                    sum_lanes(gate_terms) + adam.gate_l2_multiplier * l2_penalty * gate
                ),
                broadcast_scalar(adam.first_moments[gate_index]),
                broadcast_scalar(adam.second_moments[gate_index]),
                broadcast_scalar(adam.gate_rate_multiplier * step_size),
            )
            parameters[gate_index] = get_first_lane(
                select_if_less(gates * (sign * sign), 0.0, 0.0, gates)
            )
            adam.first_moments[gate_index] = get_first_lane(first_moments)
            adam.second_moments[gate_index] = get_first_lane(second_moments)
    return sum_lanes(magnitudes)
