"""The state that the training kernels operate on. A kernel receives each array as a pointer.

A matrix is stored in strips of `LANES` columns: all rows of one strip, then those of the next.
Widths are padded with zeros to a multiple of `LANES`. So each row of a strip is one SIMD vector,
and each block of `LANES` rows of a strip is contiguous.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

LANES = 16
BLOCK_SIZE = LANES * LANES
# An update task is a layer and the first of `LANES` inputs, or one of these in place of the input.
BIASES_TASK, SPARSE_WEIGHTS_TASK = -1, -2
# The int64 counters that threads write are this many elements apart, in separate cache lines.
COUNTER_STRIDE = 8


class DatasetArrays(NamedTuple):
    """The whole dataset, read-only and shared between threads. An absent array is empty."""

    dense: NDArray[np.float32]
    n_dense: int
    sparse_offsets: NDArray[np.int64]
    sparse_columns: NDArray[np.int32]
    sparse_values: NDArray[np.float32]
    n_sparse: int
    labels: NDArray[np.int32]
    n_classes: int
    soft_targets: NDArray[np.float32]  # Shape (n_rows, n_classes). Overrides `labels`.
    has_soft_targets: bool
    sample_weights: NDArray[np.float32]
    has_sample_weights: bool
    segment_columns: NDArray[np.int32]  # The source columns of the piecewise linear encoding.
    segments: NDArray[np.float32]  # Four columns: lower bounds, upper bounds, anchors, slopes.


class LayerLayout(NamedTuple):
    """The shape of the network, and the offsets of its parts in the flat parameter array."""

    n_layers: int
    widths: NDArray[np.int64]  # The number of dense inputs and segments, then each layer's units.
    padded_widths: NDArray[np.int64]
    weight_offsets: NDArray[np.int64]
    # Relative to `bias_offset` and, times `Batch.row_capacity`, into `StepBuffers`.
    unit_offsets: NDArray[np.int64]
    bias_offset: int
    gate_offset: int  # The gates of the padded dense inputs, then those of the sparse inputs.
    sparse_offset: int  # The sparse inputs' weights, which are row-major and not in strips.
    has_gates: bool  # Whether each input is multiplied by a trained gate.


class Objective(NamedTuple):
    """The options of the forward and backward passes."""

    penalties: NDArray[np.float32]
    activation: int
    uses_squared_loss: bool
    dropout: np.float32
    input_noise: np.float32
    label_smoothing: np.float32


class Batch(NamedTuple):
    """The rows of one step, and the state of the random numbers that it uses."""

    size: int
    row_capacity: int  # The number of rows in a strip of `StepBuffers`.
    rows: NDArray[np.int64]  # Padded to a multiple of `LANES` with rows whose weight is 0.
    row_weights: NDArray[np.float32]  # Each row's sample weight times `weight_normalizer`.
    weight_normalizer: np.float32  # The reciprocal of a batch's expected total weight.
    permutation: NDArray[np.int64]
    n_training_rows: int
    random_state: NDArray[np.uint64]
    random_pool: NDArray[np.float32]  # Uniform on [0, 1). A slice at a random offset is a new draw.
    pool_offsets: NDArray[np.int64]  # This step's offsets for the input noise and for dropout.
    pool_offset_limit: int  # 0 without noise and dropout.


class StepBuffers(NamedTuple):
    """The intermediate results of one step."""

    # Transposed, so that the segments vectorize: a strip holds `LANES` rows of every input.
    inputs: NDArray[np.float32]
    gated_inputs: NDArray[np.float32]
    # These three hold a matrix for each layer. A hidden layer without a penalty needs no z.
    pre_activations: NDArray[np.float32]
    activations: NDArray[np.float32]
    deltas: NDArray[np.float32]  # Until the backward pass, the activation's derivatives.
    transposed_weights: NDArray[np.float32]  # Those of the layers after the first.
    sparse_gradient: NDArray[np.float32]  # Zero between steps.
    active_columns: NDArray[np.int64]  # The sparse columns that occur in this batch, and a spare.
    # Each task adds to its own elements, so the totals do not depend on the order of the tasks.
    objective_sums: NDArray[np.float64]  # The loss and the penalty for each row task.
    gradient_sums: NDArray[np.float64]  # The sum of |gradient| for each update task.
    records_metrics: bool


class AdamState(NamedTuple):
    """The optimizer's state, and the sign constraints that it projects the weights onto."""

    parameters: NDArray[np.float32]
    first_moments: NDArray[np.float32]
    second_moments: NDArray[np.float32]
    last_update_steps: NDArray[np.int64]  # For each sparse column, the step count at its last use.
    schedule: NDArray[np.float64]  # This step's step size, then both decay rates to its power.
    learning_rate: float
    l2_penalty: np.float32
    gate_rate_multiplier: np.float32
    gate_l2_multiplier: np.float32
    input_signs: NDArray[np.float32]  # In the order of the gates; 0 is unconstrained.
    unit_signs: NDArray[np.float32]  # In the order of the biases.
    is_constrained: bool


class TaskQueue(NamedTuple):
    """The tasks of a step: one draws the batch, then come the row tasks, then the update tasks."""

    rows_per_task: int
    n_row_tasks: int
    update_tasks: NDArray[np.int64]
    n_update_tasks: int
    completed_count: NDArray[np.int64]  # The number of tasks completed in all steps.
    claim_counts: NDArray[np.int64]  # For each task, the number of steps that have started it.
