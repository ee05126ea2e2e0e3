import numpy as np
import pytest
from scipy.sparse import random_array

from lcnn.engine.config import TrainingConfig
from lcnn.engine.dataset import EncodedDataset, FeatureMatrix
from lcnn.engine.network import ACTIVATIONS, PiecewiseLinearEncoding
from lcnn.engine.thread_tuning import ThreadTuner
from lcnn.engine.trainer import Trainer

N_ROWS = 300
ENCODING = PiecewiseLinearEncoding(np.int32([0, 0]), np.float32([-1, 0]), np.float32([0, 1]))


def create_random_trainer(seed, records_metrics=False, **overrides):
    rng = np.random.default_rng(seed)
    dense = rng.normal(size=(N_ROWS, rng.integers(1, 40))).astype(np.float32)
    sparse = random_array((N_ROWS, 30), density=0.1, format="csr", dtype=np.float32, rng=rng)
    n_classes = int(rng.integers(2, 20))
    labels = rng.integers(n_classes, size=N_ROWS).astype(np.int32)
    widths = tuple(rng.integers(1, 70, rng.integers(3)).tolist())
    options = {
        "activation": rng.choice(list(ACTIVATIONS)),
        "dropout": rng.choice([0, 0.2]),
        "input_noise": rng.choice([0, 0.1]),
        "input_gates": rng.choice([None, "sparse"]),
        "batch_size": int(rng.integers(17, N_ROWS)),
    }
    config = TrainingConfig(widths, (0.01,) * (len(widths) + 1), **options | overrides)
    dataset = EncodedDataset(FeatureMatrix(dense, sparse), labels, n_classes)
    return Trainer(dataset, np.arange(N_ROWS), config, ENCODING, seed, None, records_metrics)


@pytest.mark.parametrize("seed", range(10))
def test_weights_and_metrics_do_not_depend_on_thread_count(seed):
    expected, trainer = (create_random_trainer(seed, seed % 2 == 0) for _ in range(2))
    expected.run_steps(40)
    for thread_count in (2, 1, 5, 2):
        trainer.run_steps(10, thread_count)
    np.testing.assert_array_equal(trainer.adam.parameters, expected.adam.parameters)
    np.testing.assert_array_equal(trainer.pop_metric_sums(), expected.pop_metric_sums())


@pytest.mark.parametrize("seed", range(5))
def test_update_matches_adam_formula(seed):
    trainer = create_random_trainer(seed, input_gates=None, learning_rate=0.01, batch_size=N_ROWS)
    trainer.run_steps(9)
    adam = trainer.adam
    previous_parameters = adam.parameters.copy()
    trainer.run_steps(1)
    step_size = 0.01 * (50 - 9) / 50 * np.sqrt(1 - 0.95**10) / (1 - 0.9**10)
    expected = step_size * adam.first_moments / np.sqrt(adam.second_moments + 1e-30)
    np.testing.assert_allclose(previous_parameters - adam.parameters, expected, 3e-3, 2e-7)


@pytest.mark.parametrize(("parallel_seconds", "expected_count"), [(0.6e-3, 4), (2e-3, 1)])
def test_tuner_gives_most_steps_to_faster_thread_count(parallel_seconds, expected_count):
    tuner, step_counts = ThreadTuner(seconds_per_step=1e-3), {1: 0, 4: 0}
    for _ in range(100):
        n_steps, thread_count = tuner.plan_run(30, available_threads=4)
        seconds_per_step = parallel_seconds if thread_count > 1 else 1e-3
        tuner.record_run(n_steps, thread_count, n_steps * seconds_per_step)
        step_counts[thread_count] += n_steps
    assert step_counts[expected_count] > 0.95 * sum(step_counts.values())
    assert min(step_counts.values()) > 0
