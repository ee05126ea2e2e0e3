"""The training loop of one network, with early stopping, a timeout and per-epoch history."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from lcnn.engine.blas_threads import acquire_blas_lock, get_blas_thread_count
from lcnn.engine.config import TrainingConfig
from lcnn.engine.dataset import EncodedDataset
from lcnn.engine.native.library import load_libraries
from lcnn.engine.network import Network, PiecewiseLinearEncoding
from lcnn.engine.thread_tuning import ThreadTuner
from lcnn.engine.trainer import TRAINING_KERNELS, Trainer
from lcnn.theory.calibration import Calibration, compute_log_loss

# Python regains control about this often, for Ctrl-C, timeouts and progress.
SECONDS_PER_KERNEL_CALL = 0.03
# No processor is this many times as fast as `TrainingConfig.estimate_seconds_per_row`.
MAX_SPEEDUP_OVER_ESTIMATE = 5
# Early stopping ends training when the validation loss has not improved for this fraction of the
# epochs, or for the minimum number of epochs if that is more.
NO_IMPROVEMENT_FRACTION, MIN_NO_IMPROVEMENT_EPOCHS = 0.3, 10
# A parameter of this magnitude means that training has diverged.
MAX_PARAMETER_MAGNITUDE = 1e8


class DivergedError(ValueError):
    """Training diverged."""

    @classmethod
    def from_learning_rate(cls, learning_rate: float) -> Self:
        """Return the error for a run at `learning_rate`."""
        return cls(
            f"Training diverged at learning_rate={learning_rate:g}. Lower learning_rate, or scale "
            "the inputs if encoding=None."
        )


class TrainingResult(NamedTuple):
    """A trained network, the number of epochs that ran, and the metrics of each epoch."""

    network: Network
    n_epochs: int
    history: dict[str, np.ndarray]


def compile_engine() -> None:
    """Compile the training kernels, or load them from the cache."""
    load_libraries(TRAINING_KERNELS)


def train_network(
    dataset: EncodedDataset,
    rows: np.ndarray,
    config: TrainingConfig,
    piecewise_encoding: PiecewiseLinearEncoding,
    seed: int,
    *,
    initial_network: Network | None = None,
    validation_rows: np.ndarray | None = None,
    record_history: bool = False,
    timeout_seconds: float = np.inf,
    check_cancelled: Callable[[], None] = lambda: None,
    count_available_threads: Callable[[], int] = get_blas_thread_count,
) -> TrainingResult:
    """Train one network.

    Parameters
    ----------
    dataset : EncodedDataset
        The training and validation data.
    rows : ndarray of int
        The indices of the training rows.
    config : TrainingConfig
        The architecture, objective and schedule.
    piecewise_encoding : PiecewiseLinearEncoding
        The additional inputs that the network derives from the dense features.
    seed : int
        The seed of the initial weights, the batches, dropout and input noise.
    initial_network : Network, optional
        The network whose weights training starts from. By default they are random.
    validation_rows : ndarray of int, optional
        If given, stop early and return the network of the epoch with the lowest loss on these
        rows. The history then has `validation_loss` and `validation_error`.
    record_history : bool, default=False
        Whether to record each epoch's mean `loss`, `penalty` and, for every layer, mean absolute
        weight `gradient`, all without the L2 term.
    timeout_seconds : float, default=inf
        A schedule that would take longer than this is truncated to fit.
    check_cancelled : callable, optional
        Called many times a second. It may raise an exception to cancel training.
    count_available_threads : callable, optional
        Returns the number of threads that training may use at present. By default it is the limit
        of BLAS. The result does not depend on it.

    Returns
    -------
    TrainingResult

    Raises
    ------
    DivergedError
        If a parameter becomes NaN or reaches `MAX_PARAMETER_MAGNITUDE`.
    """
    compile_engine()
    trainer = Trainer(
        dataset, rows, config, piecewise_encoding, seed, initial_network, record_history
    )
    start_time = time.perf_counter()
    seconds_per_row = config.estimate_seconds_per_row(dataset, len(piecewise_encoding))
    seconds_per_step = seconds_per_row * trainer.batch_size
    steps_per_call = 1 + int(SECONDS_PER_KERNEL_CALL / seconds_per_step)
    if timeout_seconds < np.inf:
        # Truncate before the first step, or the timeout might expire during the warm-up.
        max_steps = int(MAX_SPEEDUP_OVER_ESTIMATE * timeout_seconds / seconds_per_step)
        trainer.truncate_schedule(steps_per_call + max_steps)
    tuner = ThreadTuner(seconds_per_step)

    def train_through_epoch(epoch: int) -> None:
        stop_step = trainer.count_steps(epoch)
        while remaining_steps := min(stop_step, trainer.total_steps) - trainer.completed_steps:
            check_cancelled()
            max_steps = min(remaining_steps, steps_per_call)
            n_steps, thread_count = tuner.plan_run(max_steps, count_available_threads())
            run_start_time = time.perf_counter()
            trainer.run_steps(n_steps, thread_count)
            tuner.record_run(n_steps, thread_count, time.perf_counter() - run_start_time)
            if timeout_seconds < np.inf:
                steps_per_second = trainer.completed_steps / (time.perf_counter() - start_time)
                trainer.truncate_schedule(int(timeout_seconds * steps_per_second))
        if not np.abs(trainer.adam.parameters).max() < MAX_PARAMETER_MAGNITUDE:
            raise DivergedError.from_learning_rate(config.learning_rate)

    if validation_rows is None and not record_history:
        train_through_epoch(config.n_epochs)
        return TrainingResult(trainer.copy_network(), config.n_epochs, {})

    history = defaultdict(list)
    best_network, best_loss, best_epoch = None, np.inf, 0
    no_improvement_limit = max(MIN_NO_IMPROVEMENT_EPOCHS, NO_IMPROVEMENT_FRACTION * config.n_epochs)
    for epoch in range(1, config.n_epochs + 1):
        first_step = trainer.completed_steps
        train_through_epoch(epoch)
        if record_history:
            means = trainer.pop_metric_sums() / (trainer.completed_steps - first_step)
            for name, mean in (("loss", means[0]), ("penalty", means[1]), ("gradient", means[2:])):
                history[name].append(mean)
        if validation_rows is not None:
            network = trainer.copy_network()
            loss, error = _evaluate_network(network, dataset, validation_rows, config)
            history["validation_loss"].append(loss)
            history["validation_error"].append(error)
            if loss < best_loss:
                best_network, best_loss, best_epoch = network, loss, epoch
            elif epoch - best_epoch >= no_improvement_limit:
                break
        if trainer.completed_steps == trainer.total_steps:
            break
    history_arrays = {name: np.array(values) for name, values in history.items()}
    return TrainingResult(best_network or trainer.copy_network(), epoch, history_arrays)


def _evaluate_network(
    network: Network, dataset: EncodedDataset, rows: np.ndarray, config: TrainingConfig
) -> tuple[float, float]:
    """Return the log-loss and the error rate on `rows`.

    Both follow calibration, because overconfidence alone increases the uncalibrated loss.
    """
    labels, sample_weights = dataset.labels[rows], dataset.get_sample_weights(rows)
    calibration = Calibration(config.penalties[-1], config.loss)
    with acquire_blas_lock():
        logits = network.compute_logits(dataset.features, rows)
        calibration = calibration.fit(logits, labels, sample_weights)
    probabilities = calibration.compute_probabilities(logits)
    error = np.average(probabilities.argmax(axis=1) != labels, weights=sample_weights)
    return compute_log_loss(probabilities, labels, sample_weights), float(error)
