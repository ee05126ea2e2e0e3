import numpy as np
import pytest
from scipy.sparse import csr_array

from lcnn import LCNNClassifier
from lcnn.engine.dataset import EncodedDataset, FeatureMatrix, MonotonicSigns
from lcnn.engine.network import Network, PiecewiseLinearEncoding
from lcnn.tabular.features.derived.features import append_dense
from lcnn.tabular.training.whitening import fit_whitening


def make_correlated_rows(row_count, seed=0):
    """Return six nearly equal columns, and labels that depend on two of their differences."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 1)) + 0.1 * rng.normal(size=(row_count, 6))
    return X.astype(np.float32), ((X[:, 0] > X[:, 1]) ^ (X[:, 2] > X[:, 3])).astype(np.int32)


def make_dataset(X, y, **fields):
    return EncodedDataset(FeatureMatrix(X), y, n_classes=2, **fields)


@pytest.mark.parametrize("seed", range(3))
def test_merged_network_computes_the_same_logits(seed):
    rng = np.random.default_rng(seed)
    X, y = make_correlated_rows(100, seed)
    whitening = fit_whitening(make_dataset(X + 2, y), np.arange(80))
    features = FeatureMatrix(X + 2, csr_array(np.eye(3, dtype=np.float32)[y]))
    features = append_dense(features, rng.normal(size=(100, 2)).astype(np.float32))
    segment = PiecewiseLinearEncoding(np.array([1]), *np.array([[1], [3]], np.float32))
    # The first layer reads 6 columns, 2 derived inputs, 6 copies, 1 segment and 3 categories.
    weights = [rng.normal(size=shape).astype(np.float32) for shape in [(18, 5), (5, 2)]]
    network = Network(weights, [layer[0] for layer in weights], "tanh", segment)

    augmented = whitening.augment_dataset(EncodedDataset(features, y, 2)).features
    merged = whitening.merge_weights(network, dense_count=8)

    assert merged.weights[0].shape == (12, 5)
    np.testing.assert_allclose(
        merged.compute_logits(features), network.compute_logits(augmented), atol=1e-3
    )


def test_whitening_finds_a_label_in_small_differences():
    X, y = make_correlated_rows(2400)
    errors = {
        whiten: 1
        - LCNNClassifier(32, max_iter=30, early_stopping=False, whiten=whiten, random_state=0)
        .fit(X[:400], y[:400])
        .score(X[400:], y[400:])
        for whiten in (False, True)
    }
    assert errors[True] < 0.15
    assert errors[True] < errors[False] / 2


def test_whitening_reads_only_the_training_rows():
    X, y = make_correlated_rows(100)
    changed = np.concatenate([X[:60], 5 * X[60:]])
    first, second = (fit_whitening(make_dataset(rows, y), np.arange(60)) for rows in (X, changed))
    np.testing.assert_array_equal(first.matrix, second.matrix)


def test_an_exact_dependency_is_not_amplified():
    X, y = make_correlated_rows(100)
    X[:, 1] = X[:, 0]
    matrix = fit_whitening(make_dataset(X, y), np.arange(100)).matrix
    np.testing.assert_allclose(matrix[0], matrix[1], atol=1e-4)


def test_a_monotonic_input_is_not_copied():
    X, y = make_correlated_rows(100)
    signs = MonotonicSigns(np.array([0, 1, 0, 0, -1, 0]), np.empty(0))
    matrix = fit_whitening(make_dataset(X, y, monotonic_signs=signs), np.arange(100)).matrix
    assert matrix.any(axis=1).tolist() == [True, False, True, True, False, True]


@pytest.mark.parametrize("X", [np.ones((40, 3)), np.eye(40)[:, :1], np.eye(40)[:, :11]])
def test_constant_single_and_too_many_inputs_are_not_whitened(X):
    dataset = make_dataset(X.astype(np.float32), np.arange(40) % 2)
    assert fit_whitening(dataset, np.arange(40)) is None
