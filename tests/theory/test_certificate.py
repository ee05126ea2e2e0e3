import numpy as np
import pytest
from scipy.stats import binom, binomtest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

import lcnn
from lcnn.theory.certificate import compute_error_upper_bound, compute_proportion_interval


def draw_rows(rng, n_rows):
    X = rng.normal(size=(n_rows, 3))
    return X, np.where(X[:, 0] + 0.5 * rng.normal(size=n_rows) > 0, "yes", "no")


@pytest.fixture(scope="module")
def training_data():
    return draw_rows(np.random.default_rng(0), 300)


@pytest.fixture(scope="module")
def model(training_data):
    return lcnn.LCNNClassifier((8,), max_iter=10, random_state=0).fit(*training_data)


@pytest.mark.parametrize(("n_errors", "n_rows"), [(0, 1), (0, 300), (7, 50), (49, 50), (50, 50)])
def test_bounds_match_scipy_binomtest(n_errors, n_rows):
    one_sided = binomtest(n_errors, n_rows, alternative="less").proportion_ci(0.9)
    assert compute_error_upper_bound(n_errors, n_rows, 0.9) == pytest.approx(one_sided.high)
    two_sided = binomtest(n_errors, n_rows).proportion_ci()
    assert compute_proportion_interval(n_errors, n_rows) == pytest.approx(tuple(two_sided))


@pytest.mark.parametrize("n_rows", [5, 40, 400])
def test_upper_bound_minimum_coverage_equals_confidence(n_rows):
    counts, true_rates = np.arange(n_rows + 1), np.linspace(0.001, 0.999, 999)[:, None]
    bounds = np.array([compute_error_upper_bound(count, n_rows) for count in counts])
    coverage = (binom.pmf(counts, n_rows, true_rates) * (bounds >= true_rates)).sum(axis=1)
    assert 0.95 <= coverage.min() < 0.952


def test_certify_covers_true_error_in_simulation(model):
    rng = np.random.default_rng(1)
    true_error = 1 - model.score(*draw_rows(rng, 200_000))
    bounds = [
        lcnn.certify(model, *draw_rows(rng, 150), confidence=0.8).upper_bound for _ in range(300)
    ]
    assert 0.76 < np.mean(np.array(bounds) >= true_error) < 0.93


def test_certify_rejects_training_rows_even_among_new_rows(model, training_data):
    X, y = training_data
    X_new, y_new = draw_rows(np.random.default_rng(2), 400)
    for data in [(X, y), (np.r_[X[:100], X_new], np.r_[y[:100], y_new])]:
        with pytest.raises(ValueError, match="were training rows"):
            lcnn.certify(model, *data)
    certificate = lcnn.certify(model, X, y, assume_unseen=True)
    assert certificate.error == pytest.approx(1 - model.score(X, y))


def test_certify_accepts_any_classifier_and_counts_unknown_labels_as_errors(model, training_data):
    X, y = draw_rows(np.random.default_rng(3), 200)
    y[:10] = "odd"
    for classifier in (model, LogisticRegression().fit(*training_data)):
        certificate = lcnn.certify(classifier, X, y)
        assert certificate.n_errors == np.sum(classifier.predict(X) != y)
        assert f"at most {certificate.upper_bound:.2%}" in str(certificate)


def test_certify_reports_invalid_arguments(model):
    X, y = draw_rows(np.random.default_rng(4), 20)
    with pytest.raises(ValueError, match="confidence"):
        lcnn.certify(model, X, y, confidence=95)
    with pytest.raises(ValueError, match="20 rows and y has 19"):
        lcnn.certify(model, X, y[1:])
    with pytest.raises(ValueError, match="none of the model's classes"):
        lcnn.certify(model, X, (y == "yes").astype(int))
    with pytest.raises(NotFittedError):
        lcnn.certify(lcnn.LCNNClassifier(), X, y)
    with pytest.raises(TypeError, match="classifier"):
        lcnn.certify("model.lcnn", X, y)
