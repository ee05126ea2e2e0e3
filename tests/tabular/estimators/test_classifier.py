import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import load_digits, make_moons
from sklearn.metrics import log_loss

from lcnn import LCNNClassifier, LCNNClassifierCV


def sample_known_distribution(n_rows, n_classes, seed):
    """Return rows, their sampled labels, and the true class probabilities."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    logits = 1.5 * X[:, :n_classes] + np.sin(2 * X[:, [3]]) * np.arange(n_classes) / 2
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), softmax(logits, axis=1)


@pytest.mark.parametrize("penalty", [0.01, 0.1, 1.0])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("loss", ["log", "squared"])
@pytest.mark.parametrize("protocol", ["early_stopping", "all_rows", "search"])
def test_predict_proba_approximates_true_probabilities(penalty, n_classes, loss, protocol):
    X, y, _ = sample_known_distribution(6000, n_classes, seed=0)
    X_test, y_test, true_proba = sample_known_distribution(4000, n_classes, seed=1)
    params = {"complexity_penalty": penalty, "loss": loss, "hidden_layer_sizes": 32, "max_iter": 20}
    model = LCNNClassifier(**params, early_stopping=protocol == "early_stopping")
    if protocol == "search":
        model = LCNNClassifierCV(candidates=[params])
    proba = model.set_params(random_state=0).fit(X, y).predict_proba(X_test)
    assert np.abs(proba - true_proba).mean() < 0.045
    assert log_loss(y_test, proba) < log_loss(y_test, true_proba) + 0.035


def test_complexity_penalty_flattens_uncalibrated_softmax():
    X, y, true_proba = sample_known_distribution(3000, 3, seed=0)
    model = LCNNClassifier(complexity_penalty=1, calibration=None, encoding=None, random_state=0)
    proba = model.set_params(early_stopping=False, max_iter=10).fit(X, y).predict_proba(X)
    (hidden_weights, output_weights), (hidden_bias, output_bias) = model.coefs_, model.intercepts_
    logits = np.maximum(X @ hidden_weights + hidden_bias, 0) @ output_weights + output_bias
    np.testing.assert_allclose(proba, softmax(logits, axis=1), atol=1e-5)
    assert model.mean_squared_logit_ == pytest.approx((logits**2).sum(axis=1).mean(), rel=1e-4)
    assert np.abs(proba - true_proba).mean() > 0.1


def test_complexity_penalty_shrinks_logits_monotonically():
    X, y = load_digits(return_X_y=True)
    penalties = (0, 0.001, 0.03, 1)
    models = [LCNNClassifier(complexity_penalty=penalty, max_iter=15) for penalty in penalties]
    mean_squares = [
        model.set_params(random_state=0).fit(X, y).mean_squared_logit_ for model in models
    ]
    assert mean_squares == sorted(mean_squares, reverse=True)


def test_hidden_penalty_applies_per_layer():
    X, y = make_moons(400, noise=0.2, random_state=0)

    def compute_first_layer_mean_square(hidden_penalty):
        model = LCNNClassifier((16, 16), hidden_penalty=hidden_penalty, encoding=None)
        model.set_params(random_state=0).fit(X, y)
        return np.mean((X @ model.coefs_[0] + model.intercepts_[0]) ** 2)

    assert (
        compute_first_layer_mean_square((0.05, 0)) < compute_first_layer_mean_square((0, 0.05)) / 3
    )


@pytest.mark.parametrize(("n_classes", "n_outputs"), [(2, 1), (3, 3)])
def test_squared_loss_has_paper_output_count(n_classes, n_outputs):
    X, y, _ = sample_known_distribution(200, n_classes, seed=0)
    model = LCNNClassifier(7, "tanh", loss="squared", max_iter=5, early_stopping=False).fit(X, y)
    assert [weights.shape for weights in model.coefs_] == [(4, 7), (7, n_outputs)]
    assert model.n_iter_ == 5


@pytest.mark.parametrize("encoding", ["bins", "steps", "bins+steps"])
def test_binned_encoding_lets_linear_model_fit_alternating_labels(encoding):
    X = np.random.default_rng(0).uniform(0, 5, size=(1500, 2))
    y = X[:, 0].astype(int) % 2
    model = LCNNClassifier((), encoding=encoding, n_bins=40, complexity_penalty=0.001)
    assert model.set_params(random_state=0).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.95


def test_history_has_entry_per_epoch():
    X, y = make_moons(400, noise=0.2, random_state=0)
    model = LCNNClassifier(record_history=True, max_iter=20, random_state=0).fit(X, y)
    names = {"loss", "penalty", "gradient", "validation_loss", "validation_error"}
    lengths = {name: len(values) for name, values in model.history_.items()}
    assert lengths == dict.fromkeys(names, model.n_iter_)


@pytest.mark.parametrize(
    "params",
    [
        {"hidden_layer_sizes": (10, 0)},
        {"activation": "gelu"},
        {"complexity_penalty": -1},
        {"complexity_penalty": float("nan")},
        {"hidden_penalty": (0.1, 0.1)},
        {"dropout": 1},
        {"batch_size": 0.5},
        {"encoding": "hashed"},
        {"learning_rate": 1e15},
    ],
)
def test_fit_names_invalid_parameter(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        LCNNClassifier(**params).fit(*make_moons(50))
