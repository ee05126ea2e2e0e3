"""Extreme inputs give either valid probabilities or a clear error."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

from lcnn import LCNNClassifier, LCNNClassifierCV

X, y = load_wine(return_X_y=True)


def assert_valid_probabilities(proba):
    assert (proba > 0).all()
    np.testing.assert_allclose(proba.sum(axis=1), 1)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("extreme_value", [np.inf, -1e300, 1e6])
def test_fit_tolerates_one_extreme_row(make_estimator, container, extreme_value):
    corrupted_X = scale(X).clip(0)
    corrupted_X[0] = extreme_value
    model = make_estimator().fit(container(corrupted_X), y)
    assert model.score(container(corrupted_X), y) > 0.9
    assert_valid_probabilities(model.predict_proba(container(np.r_[corrupted_X, -corrupted_X])))


@pytest.mark.parametrize("loss", ["log", "squared"])
def test_unscaled_extreme_values_fail_in_fit_but_not_in_predict(loss):
    corrupted_X, model = scale(X), LCNNClassifier(loss=loss, encoding=None, random_state=0)
    corrupted_X[::9, 2], corrupted_X[::7, 3] = np.inf, -1e300
    assert_valid_probabilities(model.fit(scale(X), y).predict_proba(corrupted_X))
    with pytest.raises(ValueError, match="scale the inputs"):
        model.fit(corrupted_X, y)


@pytest.mark.parametrize("learning_rate", [1e3, 1e5, 1e300])
@pytest.mark.parametrize("early_stopping", [True, False])
@pytest.mark.parametrize(
    "params",
    [{}, {"loss": "squared", "activation": "tanh"}, {"loss": "squared", "complexity_penalty": 0}],
)
def test_fit_reports_divergence_without_overflow(learning_rate, early_stopping, params):
    model = LCNNClassifier(learning_rate=learning_rate, early_stopping=early_stopping, **params)
    with pytest.raises(ValueError, match="diverged at learning_rate"):
        model.set_params(max_iter=20, random_state=0).fit(X, y)


@pytest.mark.parametrize("early_stopping", [True, False])
@pytest.mark.parametrize(
    "params",
    [{}, {"loss": "squared", "activation": "tanh"}, {"loss": "squared", "complexity_penalty": 0}],
)
def test_fit_reports_divergence_for_every_seed(early_stopping, params):
    """A diverging run is chaotic, so another processor's rounding acts as another seed."""
    model = LCNNClassifier(learning_rate=1e3, max_iter=20, early_stopping=early_stopping, **params)
    for seed in range(30):
        with pytest.raises(ValueError, match="diverged at learning_rate"):
            model.set_params(random_state=seed).fit(X, y)


@pytest.mark.parametrize("params", [{}, {"loss": "squared", "activation": "tanh"}])
def test_fit_accepts_high_learning_rate_that_converges(params):
    model = LCNNClassifier(learning_rate=1, max_iter=20, early_stopping=False, **params)
    assert model.set_params(random_state=0).fit(X, y).score(X, y) > 0.9


def test_fit_does_not_report_divergence_on_random_labels():
    shuffled_labels = np.random.default_rng(0).permutation(y)
    for penalty in (0, 0.01, 100):
        model = LCNNClassifier(complexity_penalty=penalty, max_iter=1, random_state=0)
        assert_valid_probabilities(model.fit(X, shuffled_labels).predict_proba(X))


def test_two_rows_suffice_for_network_but_not_for_search():
    rows, labels = [[0.0], [1.0]], ["a", "b"]
    assert LCNNClassifier(random_state=0).fit(rows, labels).predict(rows).tolist() == labels
    with pytest.raises(ValueError, match="Add more rows"):
        LCNNClassifierCV().fit(rows, labels)


@pytest.mark.parametrize(
    "uninformative_X", [np.ones((40, 2)), np.full((40, 2), np.nan), sparse.csr_array((40, 2))]
)
def test_uninformative_columns_give_class_frequencies(make_estimator, uninformative_X):
    proba = (
        make_estimator().fit(uninformative_X, np.arange(40) % 4 == 0).predict_proba(uninformative_X)
    )
    np.testing.assert_allclose(proba[:, 1], 0.25, atol=0.03)


@pytest.mark.parametrize("params", [{"batch_size": 1}, {"hidden_layer_sizes": 20_000}])
def test_fit_handles_batch_size_one_and_very_wide_layer(params):
    assert LCNNClassifier(**params, max_iter=5, random_state=0).fit(X, y).score(X, y) > 0.9


def test_search_handles_hundreds_of_classes_with_two_rows_each():
    rng, labels = np.random.default_rng(0), np.arange(600) % 300
    X_train, X_test = rng.normal(size=(300, 20))[labels] + 0.2 * rng.normal(size=(2, 600, 20))
    model = LCNNClassifierCV(3, candidates=[{"max_iter": 15}], random_state=0).fit(X_train, labels)
    assert model.score(X_test, labels) > 0.95
