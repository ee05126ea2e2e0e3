"""The state of one network during training: initialization, buffers and optimizer steps."""

import threading
import time
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from lcnn.engine.config import TrainingConfig
from lcnn.engine.dataset import EncodedDataset
from lcnn.engine.kernels.arrays import allocate_aligned, get_csr_arrays, make_read_only
from lcnn.engine.kernels.state import (
    BIASES_TASK,
    COUNTER_STRIDE,
    LANES,
    SPARSE_WEIGHTS_TASK,
    AdamState,
    Batch,
    DatasetArrays,
    Objective,
    StepBuffers,
    TaskQueue,
)
from lcnn.engine.monotonicity import constrain_weights
from lcnn.engine.native.library import NativeLibrary
from lcnn.engine.network import ACTIVATIONS, Network, PiecewiseLinearEncoding
from lcnn.engine.parameter_layout import ParameterLayout, Parameters, pad_to_lanes
from lcnn.theory.calibration import compute_log_prior

TRAINING_KERNELS = NativeLibrary("lcnn.engine.kernels.steps")

# For each value of `input_gates`: the gates' learning rate and L2 penalty, as multiples of the
# weights'.
_GATE_MULTIPLIERS = {None: (0, 0), "free": (4, 0), "sparse": (8, 4)}
# The probability that an epoch uses a row's masked version, if the dataset has one.
MASK_RATE = 0.3
# More rows reuse the weights in cache more often, and more tasks can occupy more threads.
_MAX_ROWS_PER_TASK = 64
# A thread that has waited long for another one releases its core for this long.
_BACKOFF_SECONDS = 1e-4


class Trainer:
    """Trains a network on `rows` of `dataset`, without copying the dataset."""

    def __init__(
        self,
        dataset: EncodedDataset,
        rows: np.ndarray,
        config: TrainingConfig,
        piecewise_encoding: PiecewiseLinearEncoding,
        seed: int,
        initial_network: Network | None = None,
        records_metrics: bool = False,
    ) -> None:
        if dataset.monotonic_signs is not None and config.activation == "silu":
            config = replace(config, activation="relu")  # SiLU is not monotonic.
        self.config = config
        self.piecewise_encoding = piecewise_encoding
        self.n_rows = len(rows)
        self.batch_size = min(config.batch_size, len(rows))
        self.completed_steps = 0
        # The length of the learning rate schedule.
        self.total_steps = self.count_steps(int(config.n_epochs))

        features, self._rng = dataset.features, np.random.default_rng(seed)
        self.n_dense = features.dense.shape[1] + len(piecewise_encoding)
        widths = [self.n_dense, *config.hidden_layer_sizes, config.count_outputs(dataset.n_classes)]
        self.layout = ParameterLayout(widths, features.n_sparse, config.input_gates is not None)
        self._masked_row_offset = 0 if dataset.masked_features is None else len(dataset.labels)
        self.batch = self._create_batch(dataset, rows)
        if initial_network is None:
            weights, biases = self._initialize_parameters(dataset, rows)
        else:
            weights = [matrix.copy() for matrix in initial_network.weights]
            biases = initial_network.biases
            assert [matrix.shape for matrix in weights] == self.layout.weight_shapes
        self.adam = self._create_adam_state(dataset, weights, biases)
        self._update_tasks = self._list_update_tasks()
        self.buffers = self._create_step_buffers(records_metrics)
        objective = Objective(
            penalties=np.array(config.penalties, np.float32),
            activation=list(ACTIVATIONS).index(config.activation),
            uses_squared_loss=config.loss == "squared",
            dropout=np.float32(config.dropout),
            input_noise=np.float32(config.input_noise),
            label_smoothing=np.float32(config.label_smoothing),
        )
        self._run_tasks = TRAINING_KERNELS.get_function("run_training_steps").bind(
            _create_dataset_arrays(dataset.append_masked_rows(), piecewise_encoding),
            self.layout.offsets,
            objective,
            self.batch,
            self.buffers,
            self.adam,
        )

    def count_steps(self, n_epochs: int) -> int:
        """Return the number of steps in `n_epochs` epochs, rounded up."""
        return -(-n_epochs * self.n_rows // self.batch_size)

    def truncate_schedule(self, total_steps: int) -> None:
        """End the schedule after `total_steps`, so that the learning rate still decays to 0."""
        self.total_steps = min(self.total_steps, max(total_steps, self.completed_steps))

    def run_steps(self, n_steps: int, thread_count: int = 1) -> None:
        """Take `n_steps` more steps. The result does not depend on `thread_count`."""
        stop = self.completed_steps + n_steps
        queue = self._create_task_queue(thread_count)
        thread_count = min(thread_count, queue.n_row_tasks)
        while self.completed_steps < stop:
            next_step = min(stop, self._redraw_masks()) if self._masked_row_offset else stop
            run_thread = partial(self._run_thread, queue, thread_count, next_step)
            helpers = [
                threading.Thread(target=run_thread, args=(index,))
                for index in range(1, thread_count)
            ]
            for helper in helpers:
                helper.start()
            run_thread(0)
            for helper in helpers:
                helper.join()
            self.completed_steps = next_step

    def pop_metric_sums(self) -> np.ndarray:
        """Return and reset the sums of the loss, the penalty and each layer's mean |gradient|."""
        objective_sums, gradient_sums = self.buffers.objective_sums, self.buffers.gradient_sums
        layer_sums = np.bincount(self._update_tasks[:, 0], gradient_sums)
        weight_counts = np.prod(self.layout.weight_shapes, axis=1)
        sums = np.concatenate([objective_sums.sum(axis=0)[:2], layer_sums / weight_counts.clip(1)])
        objective_sums[:], gradient_sums[:] = 0, 0
        return sums

    def copy_network(self) -> Network:
        """Return a copy of the current network."""
        weights, biases, gates = self.layout.unpack_parameters(self.adam.parameters)
        weights[0] *= gates[:, None]
        # A sparse input that no batch contained keeps its random weights, which only add noise.
        weights[0][self.n_dense :][self.adam.last_update_steps == 0] = 0
        return Network(weights, biases, self.config.activation, self.piecewise_encoding)

    def _run_thread(
        self, queue: TaskQueue, thread_count: int, stop_step: int, thread_index: int
    ) -> None:
        workspace = allocate_aligned(2 * LANES * max(self.layout.padded_widths[1:]))
        arguments = *queue, workspace, thread_index, thread_count, stop_step, self.total_steps
        while not self._run_tasks(*arguments):
            time.sleep(_BACKOFF_SECONDS)

    def _redraw_masks(self) -> int:
        """Select the masked rows if an epoch starts, and return the next epoch's first step."""
        steps_per_epoch = self.count_steps(1)
        n_epochs, step_in_epoch = divmod(self.completed_steps, steps_per_epoch)
        if not step_in_epoch:
            rows = self.batch.permutation
            rows %= self._masked_row_offset
            rows += self._masked_row_offset * (self._rng.random(len(rows)) < MASK_RATE)
        return (n_epochs + 1) * steps_per_epoch

    def _initialize_parameters(
        self, dataset: EncodedDataset, rows: np.ndarray
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return each layer's weights and biases."""
        shapes = self.layout.weight_shapes
        weights = [self._rng.random(shape, np.float32) * 2 - 1 for shape in shapes]
        biases = [self._rng.random(n_units, np.float32) - 0.5 for _, n_units in shapes]
        sparse = dataset.features.sparse
        # The first layer's fan-in counts a row's nonzero sparse inputs, not the sparse columns.
        first_fan_in = self.n_dense + (0 if sparse is None else sparse.nnz / sparse.shape[0])
        for layer, layer_weights in enumerate(weights):
            layer_weights *= np.sqrt(3 / max(1, len(layer_weights) if layer else first_fan_in))
        weights[0][self.n_dense :] *= 0.3  # A rare category keeps much of its initial weights.
        # With large initial logits, the penalty would spend the first steps shrinking them.
        weights[-1] *= 0.3
        log_prior = compute_log_prior(
            dataset.labels[rows], dataset.get_sample_weights(rows), dataset.n_classes
        )
        # The penalized optimum is nearer to 0 than the log prior, and tanh saturates sooner.
        biases[-1][:] = log_prior[-len(biases[-1]) :] * (0.7 if self.config.loss == "log" else 0.2)
        return weights, biases

    def _create_batch(self, dataset: EncodedDataset, rows: np.ndarray) -> Batch:
        sample_weights = dataset.get_sample_weights(rows)
        mean_weight = 1 if sample_weights is None else sample_weights.mean()
        weight_normalizer = np.float32(1 / (self.batch_size * mean_weight))
        # With an odd number of blocks in a strip, neighboring strips use different cache sets.
        capacity = pad_to_lanes(self.batch_size) | LANES
        row_weights = allocate_aligned(capacity)
        row_weights[: self.batch_size] = weight_normalizer
        n_noisy_inputs = self.layout.padded_widths[0] if self.config.input_noise else 0
        n_dropout_units = self.layout.n_padded_units if self.config.dropout else 0
        draw_size = capacity * max(n_noisy_inputs, n_dropout_units)
        random_pool = _create_random_pool(max(2**15, 2 << draw_size.bit_length()))
        return Batch(
            size=self.batch_size,
            row_capacity=capacity,
            rows=np.full(capacity, rows[0], np.int64),
            row_weights=row_weights,
            weight_normalizer=weight_normalizer,
            permutation=rows.astype(np.int64),
            n_training_rows=len(rows),
            random_state=self._rng.integers(2**63, size=1, dtype=np.uint64),
            random_pool=random_pool,
            pool_offsets=np.zeros(2, np.int64),
            pool_offset_limit=len(random_pool) - draw_size if draw_size else 0,
        )

    def _create_adam_state(
        self, dataset: EncodedDataset, weights: list[np.ndarray], biases: list[np.ndarray]
    ) -> AdamState:
        layout, gates = self.layout, np.ones(len(weights[0]), np.float32)
        constraints = constrain_weights(weights, dataset, self.piecewise_encoding)
        gate_rate_multiplier, gate_l2_multiplier = _GATE_MULTIPLIERS[self.config.input_gates]
        return AdamState(
            parameters=layout.pack_parameters(Parameters(weights, biases, gates)),
            first_moments=allocate_aligned(layout.size),
            second_moments=allocate_aligned(layout.size),
            last_update_steps=np.zeros(layout.n_sparse, np.int64),
            schedule=np.ones(3),
            learning_rate=float(self.config.learning_rate),
            l2_penalty=np.float32(self.config.l2_penalty),
            gate_rate_multiplier=np.float32(gate_rate_multiplier),
            gate_l2_multiplier=np.float32(gate_l2_multiplier),
            input_signs=layout.pad_input_values(constraints.input_signs),
            unit_signs=layout.pad_unit_values(constraints.unit_signs),
            is_constrained=bool(constraints.input_signs.any()),
        )

    def _list_update_tasks(self) -> np.ndarray:
        tasks = [(0, SPARSE_WEIGHTS_TASK)] if self.layout.n_sparse else []
        for layer, n_inputs in enumerate(self.layout.widths[:-1]):
            tasks += [(layer, part) for part in (BIASES_TASK, *range(0, n_inputs, LANES))]
        return np.array(tasks, np.int64)

    def _create_task_queue(self, thread_count: int) -> TaskQueue:
        rows_per_task = min(pad_to_lanes(-(-self.batch_size // thread_count)), _MAX_ROWS_PER_TASK)
        if self.buffers.records_metrics:  # Their rounding depends on the division of the rows.
            rows_per_task = _MAX_ROWS_PER_TASK
        n_row_tasks = -(-self.batch_size // rows_per_task)
        n_tasks = 1 + n_row_tasks + len(self._update_tasks)
        counters = np.full((1 + n_tasks, COUNTER_STRIDE), self.completed_steps, np.int64)
        counters[0] *= n_tasks
        return TaskQueue(
            rows_per_task=rows_per_task,
            n_row_tasks=n_row_tasks,
            update_tasks=self._update_tasks,
            n_update_tasks=len(self._update_tasks),
            completed_count=counters[0],
            claim_counts=counters[1:],
        )

    def _create_step_buffers(self, records_metrics: bool) -> StepBuffers:
        layout, capacity = self.layout, self.batch.row_capacity
        n_input_values = capacity * layout.padded_widths[0]
        return StepBuffers(
            inputs=allocate_aligned(n_input_values),
            gated_inputs=allocate_aligned(n_input_values if self.config.input_gates else 0),
            pre_activations=allocate_aligned(capacity * layout.n_padded_units),
            activations=allocate_aligned(capacity * layout.n_padded_units),
            deltas=allocate_aligned(capacity * layout.n_padded_units),
            transposed_weights=layout.transpose_weights(self.adam.parameters),
            sparse_gradient=allocate_aligned(layout.n_sparse * layout.padded_widths[1]),
            active_columns=np.empty(layout.n_sparse + 1, np.int64),
            objective_sums=np.zeros((-(-self.batch_size // _MAX_ROWS_PER_TASK), COUNTER_STRIDE)),
            gradient_sums=np.zeros(len(self._update_tasks)),
            records_metrics=records_metrics,
        )


def _create_dataset_arrays(
    dataset: EncodedDataset, encoding: PiecewiseLinearEncoding
) -> DatasetArrays:
    sparse_offsets, sparse_columns, sparse_values = get_csr_arrays(dataset.features.sparse)
    segments = [encoding.lower_bounds, encoding.upper_bounds, encoding.anchors, encoding.slopes]
    return DatasetArrays(
        dense=make_read_only(dataset.features.dense, np.float32, ndim=2),
        n_dense=dataset.features.dense.shape[1],
        sparse_offsets=sparse_offsets,
        sparse_columns=sparse_columns,
        sparse_values=sparse_values,
        n_sparse=dataset.features.n_sparse,
        labels=make_read_only(dataset.labels, np.int32),
        n_classes=dataset.n_classes,
        soft_targets=make_read_only(dataset.soft_targets, np.float32, ndim=2),
        has_soft_targets=dataset.soft_targets is not None,
        sample_weights=make_read_only(dataset.sample_weights, np.float32),
        has_sample_weights=dataset.sample_weights is not None,
        segment_columns=make_read_only(encoding.source_columns, np.int32),
        segments=make_read_only(np.column_stack(segments), np.float32, ndim=2),
    )


@lru_cache(maxsize=4)
def _create_random_pool(size: int) -> np.ndarray:
    return make_read_only(np.random.default_rng(0).random(size, np.float32), np.float32)
