import numpy as np
import pytest
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax

from lcnn.theory.calibration import Calibration, compute_log_loss


def compute_tolerance(penalty):
    """The smooth floor raises small probabilities slightly, and widens with `penalty`."""
    return 1e-3 + 3e-3 * penalty


def find_optimal_logits(probabilities, penalty):
    def compute_objective(z):
        return -probabilities @ log_softmax(z) + penalty / 2 * z @ z

    return minimize(compute_objective, np.zeros(len(probabilities)), tol=1e-12).x


@pytest.mark.parametrize("penalty", [0.001, 0.1, 1.0])
def test_inverse_recovers_probabilities_for_log_loss(penalty):
    expected = np.array([0.7, 0.25, 0.05])
    z = find_optimal_logits(expected, penalty)[None]
    probabilities = Calibration(penalty).compute_probabilities(z + 3)
    np.testing.assert_allclose(probabilities[0], expected, atol=compute_tolerance(penalty))
    uncalibrated = Calibration.create_uncalibrated().compute_probabilities(z)
    np.testing.assert_allclose(uncalibrated, softmax(z, axis=1))


@pytest.mark.parametrize("penalty", [0.001, 0.1, 1.0])
@pytest.mark.parametrize("p", [0.1, 0.5, 0.8])
def test_inverse_recovers_probabilities_for_squared_loss(penalty, p):
    def compute_objective(z):
        return (p * (1 - np.tanh(z)) ** 2 + (1 - p) * (1 + np.tanh(z)) ** 2 + penalty * z**2) / 2

    z = minimize_scalar(compute_objective, bounds=(-3, 3), options={"xatol": 1e-9}).x
    probabilities = Calibration(penalty, "squared").compute_probabilities(np.array([[z]]))
    np.testing.assert_allclose(probabilities[0], [1 - p, p], atol=compute_tolerance(penalty))


@pytest.mark.parametrize("loss", ["log", "squared"])
@pytest.mark.parametrize("penalty", [0, 0.01, 1])
def test_probabilities_are_positive_and_ordered_for_extreme_logits(loss, penalty):
    z = np.random.default_rng(0).normal(size=(60, 4)) * np.geomspace(1e-3, 1e30, 60)[:, None]
    probabilities = Calibration(penalty, loss).compute_probabilities(z)
    assert (probabilities > 0).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert (np.diff(np.take_along_axis(probabilities, z.argsort(axis=1), axis=1)) >= 0).all()


@pytest.mark.parametrize("penalty", [0, 0.1])
def test_fit_corrects_overconfidence(penalty):
    rng = np.random.default_rng(0)
    true_logits = rng.normal(size=(5000, 3)) * 1.5
    labels = (true_logits + rng.gumbel(size=(5000, 3))).argmax(axis=1)
    calibration = Calibration(penalty).fit(4 * true_logits, labels)
    probabilities = calibration.compute_probabilities(4 * true_logits)
    assert np.abs(probabilities - softmax(true_logits, axis=1)).max() < 0.04


def test_fit_returns_weighted_prior_for_uninformative_logits():
    rng = np.random.default_rng(0)
    z, labels = rng.normal(size=(4000, 2)), np.arange(4000) % 2
    probabilities = Calibration(0.1).fit(z, labels, 1 + 8.0 * labels).compute_probabilities(z)
    np.testing.assert_allclose(probabilities[:, 1], 0.9, atol=0.03)


def test_fit_is_finite_and_improves_on_inverse_for_separable_rows():
    z, labels = np.array([[1.0, -1], [-1, 1]] * 20), np.array([0, 1] * 20)
    inverse = Calibration(0.01)
    fitted = inverse.fit(z, labels)
    assert fitted.linear + fitted.inverse < 10
    fitted_loss = compute_log_loss(fitted.compute_probabilities(z), labels, None)
    assert fitted_loss < compute_log_loss(inverse.compute_probabilities(z), labels, None)
