import numpy as np
import pytest
from scipy.sparse import csr_array

from lcnn.engine.config import TrainingConfig
from lcnn.engine.dataset import EncodedDataset, FeatureMatrix, MonotonicSigns
from lcnn.engine.monotonicity import constrain_weights
from lcnn.engine.network import ACTIVATIONS, PiecewiseLinearEncoding
from lcnn.engine.training_loop import train_network

# Three dense inputs, then two sparse ones.
SIGNS = np.array([1, -1, 0, 1, 0], np.int8)
ENCODING = PiecewiseLinearEncoding(
    np.int32([0, 1, 2]), np.float32([-1, 0, 0]), np.float32([0, 1, 1])
)


def split_features(X):
    X = X.astype(np.float32)
    return FeatureMatrix(X[:, :3].copy(), csr_array(X[:, 3:]))


def train_random_network(rng):
    """Train a random configuration on labels that contradict `SIGNS` in half of each range."""
    X = rng.normal(size=(400, 5))
    labels = (np.sin(2 * X).sum(axis=1) > 0).astype(np.int32)
    signs = MonotonicSigns(SIGNS[:3], SIGNS[3:])
    dataset = EncodedDataset(split_features(X), labels, 2, monotonic_signs=signs)
    widths = tuple(rng.integers(1, 20, rng.integers(4)).tolist())
    config = TrainingConfig(
        hidden_layer_sizes=widths,
        penalties=(0.01,) * (len(widths) + 1),
        activation=rng.choice(list(ACTIVATIONS)),
        loss=rng.choice(["log", "squared"]),
        dropout=rng.choice([0, 0.2]),
        input_gates=rng.choice([None, "free", "sparse"]),
        learning_rate=rng.choice([0.01, 0.2]),
        n_epochs=10,
    )
    return train_network(dataset, np.arange(400), config, ENCODING, seed=0).network, dataset


def compute_margins(network, X):
    logits = network.compute_logits(split_features(X))
    return logits[:, -1] - logits[:, :-1].sum(axis=1)


@pytest.mark.parametrize("seed", range(40))
def test_any_configuration_is_monotonic_on_any_input(seed):
    rng = np.random.default_rng(seed)
    network, _ = train_random_network(rng)
    X = rng.normal(size=(500, 5)) * rng.choice([0.3, 1, 10], (500, 1))
    increments = SIGNS * rng.exponential(size=X.shape) * rng.integers(2, size=X.shape)
    before, after = compute_margins(network, X), compute_margins(network, X + increments)
    assert (after - before >= -1e-5 * (1 + np.abs(before))).all()


@pytest.mark.parametrize("seed", range(10))
def test_constraining_a_constrained_network_keeps_its_function(seed):
    rng = np.random.default_rng(seed)
    network, dataset = train_random_network(rng)
    X = rng.normal(size=(100, 5))
    expected = compute_margins(network, X)
    constrain_weights(network.weights, dataset, ENCODING)
    np.testing.assert_allclose(compute_margins(network, X), expected, atol=1e-5)
