import numpy as np
import pytest
from sklearn.feature_selection import f_classif

import lcnn
from lcnn.engine.dataset import EncodedDataset, FeatureMatrix
from lcnn.tabular.training.input_selection import select_dense_inputs


def make_wide_table(n_rows, n_columns, seed=0):
    """Return rows whose label depends on the last three columns."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n_rows, n_columns)).astype(np.float32), np.arange(n_rows) % 2
    X[:, -3:] += 2 * y[:, None]
    return X, y


def test_selection_matches_f_test_on_training_rows_repeated_by_weight():
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(90, 200)).astype(np.float32), rng.integers(3, size=90)
    weights, rows = rng.integers(1, 4, 90), np.arange(10, 70)
    repeated_rows = rows.repeat(weights[rows])
    expected = np.sort(np.argsort(-f_classif(X[repeated_rows], labels[repeated_rows])[0])[:12])
    X = np.column_stack([X, np.full(90, 0.1, np.float32)])
    dataset = EncodedDataset(FeatureMatrix(X), labels, 3, weights.astype(np.float32))
    np.testing.assert_array_equal(select_dense_inputs(dataset, rows, 12).indices, expected)


@pytest.mark.parametrize("options", [{}, {"whiten": True}, {"monotonic_cst": [0] * 99 + [1]}])
def test_network_equals_one_fitted_on_selected_columns(options):
    X, y = make_wide_table(80, 100)
    params = {"encoding": "bins+steps", "early_stopping": False, "max_iter": 5, "random_state": 0}
    model = lcnn.LCNNClassifier(8, max_inputs=3, **params, **options).fit(X, y)
    if "monotonic_cst" in options:
        options = {"monotonic_cst": [0, 0, 1]}
    expected = lcnn.LCNNClassifier(8, **params, **options).fit(X[:, -3:], y)
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X[:, -3:]), atol=1e-5)


def test_search_finds_few_informative_columns_of_wide_table(tmp_path):
    model = lcnn.LCNNClassifierCV(random_state=0).fit(*make_wide_table(50, 1000))
    assert model.cv_results_["params"][0]["max_inputs"] == 128
    lcnn.save(model, tmp_path / "model.lcnn")
    assert lcnn.load(tmp_path / "model.lcnn").score(*make_wide_table(300, 1000, seed=1)) > 0.85
