"""The compiled entry point for training, which any number of threads can run at once.

A step has three phases: drawing the batch, the passes over its rows, and the updates. The tasks of
a phase write to disjoint memory, so the result does not depend on which thread runs them. A thread
claims a task only when it can start it, so no thread waits for one that is merely not running.
"""

import numpy as np
from numpy.typing import NDArray

from lcnn.engine.kernels.backpropagation import run_backward_pass, run_forward_pass
from lcnn.engine.kernels.batches import draw_batch
from lcnn.engine.kernels.jit import compile_kernel
from lcnn.engine.kernels.optimizer import (
    advance_schedule,
    update_biases,
    update_sparse_weights,
    update_weights,
)
from lcnn.engine.kernels.state import (
    BIASES_TASK,
    COUNTER_STRIDE,
    SPARSE_WEIGHTS_TASK,
    AdamState,
    Batch,
    DatasetArrays,
    LayerLayout,
    Objective,
    StepBuffers,
    TaskQueue,
)
from lcnn.engine.native.atomics import add_atomically, compare_and_swap, load_atomically

# About 0.3 ms. After a longer wait, the other thread has probably been preempted.
MAX_SPIN_COUNT = 1_000_000


@compile_kernel
def run_training_steps(
    dataset: DatasetArrays,
    layout: LayerLayout,
    objective: Objective,
    batch: Batch,
    buffers: StepBuffers,
    adam: AdamState,
    queue: TaskQueue,
    workspace: NDArray[np.float32],
    thread_index: int,
    thread_count: int,
    stop_step: int,
    total_steps: int,
) -> bool:
    """Run tasks until `stop_step` steps are complete, or return False after a long wait."""
    first_update_task = 1 + queue.n_row_tasks
    n_tasks = first_update_task + queue.n_update_tasks
    while True:
        completed_count = load_atomically(queue.completed_count)
        step = completed_count // n_tasks
        if step >= stop_step:
            return True
        task = completed_count - step * n_tasks
        first_task = 0 if task == 0 else 1 if task < first_update_task else first_update_task
        stop_task = 1 if task == 0 else first_update_task if task < first_update_task else n_tasks
        # A thread starts at the same task in each step, whose data is then in its cache.
        task = first_task + (stop_task - first_task) * thread_index // thread_count
        n_claimed_tasks = 0
        for _ in range(first_task, stop_task):
            claim_count = queue.claim_counts + task * COUNTER_STRIDE
            if load_atomically(claim_count) == step and compare_and_swap(
                claim_count, step, step + 1
            ):
                n_claimed_tasks += 1
                if task == 0:
                    draw_batch(dataset, batch, step)
                    advance_schedule(adam, step, total_steps)
                elif task < first_update_task:
                    start, stop = (task - 1) * queue.rows_per_task, task * queue.rows_per_task
                    stop = stop if stop < batch.size else batch.size
                    state = dataset, layout, objective, batch, buffers
                    run_forward_pass(*state, adam.parameters, start, stop, workspace)
                    objective_sums = buffers.objective_sums + (task - 1) * COUNTER_STRIDE
                    run_backward_pass(*state, start, stop, objective_sums, workspace)
                else:
                    index = task - first_update_task
                    layer, part = queue.update_tasks[2 * index], queue.update_tasks[2 * index + 1]
                    magnitude = 0.0
                    if part == BIASES_TASK:
                        update_biases(layout, batch, buffers, adam, layer, workspace)
                    elif part == SPARSE_WEIGHTS_TASK:
                        magnitude = update_sparse_weights(
                            dataset, layout, batch, buffers, adam, step
                        )
                    else:
                        magnitude = update_weights(
                            layout, batch, buffers, adam, layer, part, workspace
                        )
                    if buffers.records_metrics:
                        buffers.gradient_sums[index] += magnitude
            task = task + 1 if task + 1 < stop_task else first_task
        if n_claimed_tasks > 0:
            add_atomically(queue.completed_count, n_claimed_tasks)
        spin_count = 0
        while load_atomically(queue.completed_count) < step * n_tasks + stop_task:
            spin_count += 1
            if spin_count > MAX_SPIN_COUNT:
                return False


ENTRY_POINTS = [run_training_steps]
