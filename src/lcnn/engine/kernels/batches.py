"""Sampling a batch, and expanding its rows into network inputs and targets."""

import math

import numpy as np

from lcnn.engine.kernels.jit import compile_kernel
from lcnn.engine.kernels.matmul import transpose_block
from lcnn.engine.kernels.state import LANES, Batch, DatasetArrays
from lcnn.engine.native.vectors import clip_vector, load_vector, store_vector

_MULTIPLIER, _INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)
_HALF_BITS = np.uint64(32)
# The width of a uniform distribution whose standard deviation is 1.
_UNIFORM_WIDTH = math.sqrt(12)


@compile_kernel
def draw_integer(random_state: np.ndarray, limit: int) -> int:
    """Return a random integer in [0, `limit`), from Knuth's 64-bit linear congruential generator.

    Only the high bits are used, because the low bits have short periods.
    """
    state = random_state[0] = random_state[0] * _MULTIPLIER + _INCREMENT
    return np.int64(((state >> _HALF_BITS) * np.uint64(limit)) >> _HALF_BITS)  # type: ignore[return-value]


@compile_kernel
def draw_batch(dataset: DatasetArrays, batch: Batch, step: int) -> None:
    """Fill `batch` from a Fisher-Yates shuffle that wraps around, so that every batch is full."""
    permutation, n_rows = batch.permutation, batch.n_training_rows
    index = step * batch.size % n_rows
    for i in range(batch.size):
        swap_index = index + draw_integer(batch.random_state, n_rows - index)
        row = batch.rows[i] = permutation[swap_index]
        permutation[swap_index] = permutation[index]
        permutation[index] = row
        index = index + 1 if index + 1 < n_rows else 0
        if dataset.has_sample_weights:
            batch.row_weights[i] = dataset.sample_weights[row] * batch.weight_normalizer
    for i in range(2 if batch.pool_offset_limit else 0):
        batch.pool_offsets[i] = draw_integer(batch.random_state, batch.pool_offset_limit)


@compile_kernel
def fill_inputs(
    dataset: DatasetArrays,
    rows: np.ndarray,
    n_inputs: int,
    input_noise: np.float32,
    random_values: np.ndarray,
    inputs: np.ndarray,
    workspace: np.ndarray,
) -> None:
    """Write a vector to `inputs` for each dense column and each segment of `LANES` `rows`."""
    dense, n_dense = dataset.dense, dataset.n_dense
    n_blocks = n_dense // LANES
    for block in range(n_blocks):
        for i in range(LANES):
            values = load_vector(dense, rows[i] * n_dense + block * LANES)
            store_vector(workspace, i * LANES, values)
        transpose_block(workspace, inputs + block * LANES * LANES)
    for column in range(n_blocks * LANES, n_dense):
        for i in range(LANES):
            inputs[column * LANES + i] = dense[rows[i] * n_dense + column]
    if input_noise > 0:
        for column in range(n_dense):
            offset = column * LANES
            noise = (load_vector(random_values, offset) - 0.5) * (input_noise * _UNIFORM_WIDTH)
            store_vector(inputs, offset, load_vector(inputs, offset) + noise)
    for index in range(n_inputs - n_dense):
        segment = dataset.segments + 4 * index
        values = load_vector(inputs, dataset.segment_columns[index] * LANES)
        values = (clip_vector(values, segment[0], segment[1]) - segment[2]) * segment[3]
        store_vector(inputs, (n_dense + index) * LANES, values)


@compile_kernel
def fill_targets(
    dataset: DatasetArrays, rows: np.ndarray, label_smoothing: np.float32, targets: np.ndarray
) -> None:
    """Write a vector to `targets` for each class of `LANES` `rows`."""
    n_classes, label_weight = dataset.n_classes, np.float32(1) - label_smoothing
    for k in range(n_classes):
        store_vector(targets, k * LANES, label_smoothing / n_classes)
    for i in range(LANES):
        if dataset.has_soft_targets:
            for k in range(n_classes):
                soft_target = dataset.soft_targets[rows[i] * n_classes + k]
                targets[k * LANES + i] += label_weight * soft_target
        else:
            targets[dataset.labels[rows[i]] * LANES + i] += label_weight
