import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from lcnn.engine.config import TrainingConfig
from lcnn.engine.dataset import EncodedDataset, FeatureMatrix
from lcnn.engine.network import PiecewiseLinearEncoding
from lcnn.engine.training_loop import DivergedError, train_network
from lcnn.theory.calibration import Calibration

ROWS = np.arange(600)
NO_ENCODING = PiecewiseLinearEncoding.create_empty()


@pytest.fixture
def dataset():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 6)).astype(np.float32)
    labels = (X[:, :3] * 1.5 + rng.gumbel(size=(800, 3))).argmax(axis=1).astype(np.int32)
    return EncodedDataset(FeatureMatrix(X), labels, 3)


def test_linear_network_reaches_logistic_regression_optimum(dataset):
    sample_weights = np.random.default_rng(1).uniform(0, 2, 800).astype(np.float32)
    dataset = dataset._replace(sample_weights=sample_weights)
    config = TrainingConfig(
        (), (0,), l2_penalty=0.05, learning_rate=0.05, batch_size=600, n_epochs=1000
    )
    network = train_network(dataset, ROWS, config, NO_ENCODING, 0).network
    reference = LogisticRegression(alpha=0.05 * sample_weights[ROWS].sum(), tol=1e-8)
    X = dataset.features.dense[ROWS].astype(float)
    reference.fit(X, dataset.labels[ROWS], sample_weights[ROWS])
    np.testing.assert_allclose(network.weights[0], reference.coef_.T, atol=2e-3)


def test_rare_sparse_columns_receive_full_l2_penalty():
    rng = np.random.default_rng(0)
    codes = rng.integers(40, size=600)
    labels = (rng.random(600) < np.linspace(0.1, 0.9, 40)[codes]).astype(np.int32)
    one_hot = np.eye(41, dtype=np.float32)[codes]
    features = FeatureMatrix(np.empty((600, 0), np.float32), csr_array(one_hot))
    dataset = EncodedDataset(features, labels, 2)
    config = TrainingConfig(
        (), (0,), l2_penalty=0.01, learning_rate=0.02, batch_size=8, n_epochs=300
    )
    weights = train_network(dataset, ROWS, config, NO_ENCODING, 0).network.weights[0]
    reference = LogisticRegression(alpha=0.01 * 600 / 2).fit(one_hot, labels)
    np.testing.assert_allclose(weights[:, 1] - weights[:, 0], reference.coef_[0], atol=0.1)
    assert not weights[40].any(), "a column that never occurred must have zero weights"


def test_record_history_does_not_change_weights(dataset):
    config = TrainingConfig((20, 20), (0.01, 0.01, 0.1), dropout=0.2, n_epochs=12)
    expected = train_network(dataset, ROWS, config, NO_ENCODING, 0).network
    network, _, history = train_network(dataset, ROWS, config, NO_ENCODING, 0, record_history=True)
    for weights, expected_weights in zip(network.weights, expected.weights, strict=True):
        np.testing.assert_array_equal(weights, expected_weights)
    assert history["gradient"].shape == (12, 3)
    assert (history["gradient"] > 0).all() and (history["penalty"] > 0).all()
    assert history["loss"][-1] < history["loss"][0]


def test_early_stopping_returns_best_epoch(dataset):
    validation_rows = np.arange(600, 800)
    config = TrainingConfig((200,), (0, 0), n_epochs=300)
    network, n_epochs, history = train_network(
        dataset, ROWS, config, NO_ENCODING, 0, validation_rows=validation_rows
    )
    assert len(history["validation_error"]) == n_epochs < 300
    logits = network.compute_logits(dataset.features, validation_rows)
    labels = dataset.labels[validation_rows]
    probabilities = Calibration(0).fit(logits, labels).compute_probabilities(logits)
    assert log_loss(labels, probabilities) == pytest.approx(history["validation_loss"].min())
    assert history["validation_loss"].min() < history["validation_loss"][-1]


def test_train_network_raises_on_divergence(dataset):
    config = TrainingConfig((20, 20), (0, 0, 1), learning_rate=1e12)
    with pytest.raises(DivergedError, match="learning_rate"):
        train_network(dataset, ROWS, config, NO_ENCODING, 0)


def test_check_cancelled_interrupts_long_schedule(dataset):
    call_count = 0

    def cancel_on_third_call():
        nonlocal call_count
        call_count += 1
        if call_count == 3:
            raise KeyboardInterrupt

    config = TrainingConfig((20,), (0, 0), n_epochs=10**9)
    with pytest.raises(KeyboardInterrupt):
        train_network(dataset, ROWS, config, NO_ENCODING, 0, check_cancelled=cancel_on_third_call)


def test_read_only_and_strided_arrays_give_same_weights(dataset):
    config = TrainingConfig((3,), (0, 0))
    expected = train_network(dataset, ROWS, config, NO_ENCODING, 0).network
    dataset = dataset._replace(features=FeatureMatrix(np.asfortranarray(dataset.features.dense)))
    dataset.labels.flags.writeable = False
    network = train_network(dataset, ROWS, config, NO_ENCODING, 0).network
    np.testing.assert_array_equal(network.weights[0], expected.weights[0])
