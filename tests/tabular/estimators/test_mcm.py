from contextlib import nullcontext

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from sklearn.datasets import load_iris, make_circles
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import parametrize_with_checks

import lcnn
from lcnn import MCMClassifier


def solve_primal(features, signs, C):
    """Return the optimum of the published program over w, b, q and h, by interior point."""
    n_rows, n_features = features.shape
    constraints, upper_bounds = [], []
    for index, sign in enumerate(signs):
        margin_coefficients = np.r_[sign * features[index], sign, np.eye(n_rows)[index]]
        constraints += [np.r_[-margin_coefficients, 0], np.r_[margin_coefficients, -1]]
        upper_bounds += [-1, 0]
    bounds = [(None, None)] * (n_features + 1) + [(0, None)] * n_rows + [(None, None)]
    costs = np.r_[np.zeros(n_features + 1), np.full(n_rows, C), 1]
    result = linprog(costs, constraints, upper_bounds, bounds=bounds, method="highs-ipm")
    assert result.success
    return result.fun


def compute_objective(outputs, signs, C):
    slack = np.maximum(0, 1 - signs * outputs)
    return (signs * outputs + slack).max() + C * slack.sum()


def make_noisy_data(seed, n_rows=50, n_columns=3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    return X, np.where(X[:, 0] + rng.normal(0, seed % 3 / 2, n_rows) > 0.3, 1, -1)


@pytest.mark.parametrize("C", [0.01, 0.3, 100])
@pytest.mark.parametrize("seed", range(4))
def test_linear_objective_matches_primal(seed, C):
    X, y = make_noisy_data(seed)
    model = MCMClassifier(C=C).fit(X, y)
    expected = solve_primal(X, y, C)
    assert compute_objective(model.decision_function(X), y, C) == pytest.approx(expected, rel=1e-6)
    assert model.objective_ == pytest.approx([expected], rel=1e-6)


@pytest.mark.parametrize("C", [0.05, 5])
@pytest.mark.parametrize("seed", range(3))
def test_rbf_objective_matches_primal_with_conflicting_rows(seed, C):
    X, y = make_noisy_data(seed, 30)
    X, y = np.r_[X, X[:8], X[:3]], np.r_[y, -y[:8], y[:3]]
    model = MCMClassifier("rbf", C, gamma=0.8).fit(X, y)
    expected = solve_primal(rbf_kernel(X, gamma=0.8), y, C)
    assert expected > 1.5
    assert compute_objective(model.decision_function(X), y, C) == pytest.approx(expected, rel=1e-5)
    assert len(model.support_vectors_) == 30


def test_invertible_kernel_interpolates_labels():
    X, y = make_noisy_data(2)
    model = MCMClassifier("rbf", 0.01, gamma=1).fit(X, y)
    assert model.decision_function(X) == pytest.approx(y, abs=1e-6)
    assert model.h_ == pytest.approx([1])


def test_rbf_with_tiny_gamma_matches_linear():
    X, y = make_noisy_data(1, 200)
    model = MCMClassifier("rbf", gamma=1e-7).fit(X, y)
    assert model.objective_ == pytest.approx(MCMClassifier().fit(X, y).objective_, rel=1e-3)


def test_rbf_learns_nonlinear_boundary():
    X, y = make_circles(300, noise=0.08, factor=0.4, random_state=0)
    assert MCMClassifier("rbf", gamma=1e-3).fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.95
    assert MCMClassifier().fit(X[:200], y[:200]).score(X[200:], y[200:]) < 0.75


def test_small_cost_predicts_majority_class():
    X, y = make_noisy_data(0, 100)[0], np.arange(100) % 20 == 0
    model = MCMClassifier(C=1e-3).fit(X, y)
    assert not model.predict(X).any()
    assert model.objective_ == pytest.approx([1 + 2e-3 * 5])


def test_objective_is_invariant_to_units_and_redundant_columns():
    X, y = make_noisy_data(1)
    X_rescaled = np.c_[X * [1e-9, 1, 1e9] + [0, 1e6, 0], np.full(len(X), 7), X[:, 1]]
    expected = MCMClassifier().fit(X, y).objective_
    assert MCMClassifier().fit(X_rescaled, y).objective_ == pytest.approx(expected, rel=1e-5)
    assert MCMClassifier().fit(sparse.csr_array(X), y).objective_ == pytest.approx(expected)


def test_multiclass_fit_is_one_vs_rest():
    X, y = load_iris(return_X_y=True)
    labels = np.array(["c", "a", "b"])[y]
    model = MCMClassifier().fit(X, labels)
    expected = [solve_primal(X, np.where(labels == label, 1, -1), 1) for label in "abc"]
    assert model.objective_ == pytest.approx(expected, rel=1e-6)
    assert model.score(X, labels) > 0.9


def test_refit_discards_previous_kernel_state():
    X, y = make_noisy_data(2)
    assert MCMClassifier().fit(X, y).set_params(kernel="rbf").fit(X, y).score(X, y) == 1


@pytest.mark.parametrize(
    ("kernel", "shape"), [("rbf", (2001, 2)), ("linear", (700_000, 10)), ("linear", (501, 501))]
)
def test_fit_rejects_oversized_input(kernel, shape):
    with pytest.raises(ValueError, match=rf"{shape[0]:,} rows.*too large.*at most"):
        MCMClassifier(kernel).fit(sparse.csr_array(shape), np.arange(shape[0]) % 2)


@pytest.mark.parametrize(
    "parameters", [{"kernel": "poly"}, {"C": 0}, {"C": np.nan}, {"gamma": "auto"}, {"tol": 1}]
)
def test_fit_rejects_invalid_parameter(parameters):
    with pytest.raises(ValueError, match=f"^{next(iter(parameters))} must"):
        MCMClassifier(**parameters).fit(*make_noisy_data(0))


@parametrize_with_checks([MCMClassifier(), MCMClassifier("rbf", gamma=5.0)])
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_saved_model_has_equal_state_and_outputs(kernel, tmp_path):
    X, y = load_iris(return_X_y=True, as_frame=True)
    model = MCMClassifier(kernel, C=2.0).fit(X[::4], y[::4].astype(str))
    with pytest.warns(UserWarning, match="training rows") if kernel == "rbf" else nullcontext():
        lcnn.save(model, tmp_path / "model.lcnn")
    loaded = lcnn.load(tmp_path / "model.lcnn")
    np.testing.assert_equal(vars(loaded), vars(model))
    np.testing.assert_allclose(loaded.decision_function(X), model.decision_function(X), atol=1e-6)
