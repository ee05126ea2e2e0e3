import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import balanced_accuracy_score

import lcnn
from lcnn import LCNNClassifier, LCNNClassifierCV, ToleranceWarning, compress
from lcnn.model_file import read_model_file

OVERFITTING_PARAMS = {"hidden_layer_sizes": (64,), "l2_penalty": 0, "early_stopping": False}


def generate_customers(seed, n_rows):
    """Return a frame, labels and true probabilities. Only columns c and city are informative."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 6)), columns=list("abcdef"))
    frame["city"] = rng.choice(["Oslo", "Lima", "Pune"], n_rows)
    frame["shop"] = rng.choice(list("stuvwxyz"), n_rows)
    true_proba = 1 / (1 + np.exp(1 - 3 * frame["c"] - 3 * (frame["city"] == "Lima")))
    frame.loc[::15, "a"] = np.nan
    return frame, np.where(rng.random(n_rows) < true_proba, "yes", "no"), true_proba.to_numpy()


@pytest.fixture(scope="module")
def data():
    return generate_customers(0, 800)[:2]


@pytest.fixture(scope="module")
def model(data):
    return LCNNClassifierCV(n_jobs=1, random_state=0).fit(*data)


@pytest.fixture(scope="module")
def compressed(model, data):
    return compress(model, *data)


def test_compress_returns_small_accurate_calibrated_network(model, compressed):
    X, y, true_proba = generate_customers(1, 5000)
    assert type(compressed) is LCNNClassifier
    assert compressed.n_parameters_ <= 200 < model.n_parameters_ / 10
    assert compressed.score(X, y) > model.score(X, y) - 0.01
    assert np.abs(compressed.predict_proba(X)[:, 1] - true_proba).mean() < 0.045
    assert compressed.compression_["accuracy"] == pytest.approx(compressed.score(X, y), abs=0.035)


def test_compressed_model_predicts_without_pruned_columns(model, data):
    X, _ = data
    compressed = compress(model, *data, max_parameters=25)
    assert {"c", "city"} <= set(compressed.compression_["columns"])
    X_kept = X[compressed.compression_["columns"]]
    assert X_kept.shape[1] <= 4
    np.testing.assert_array_equal(compressed.predict_proba(X_kept), compressed.predict_proba(X))
    with pytest.raises(ValueError, match="lacks the column 'city'"):
        compressed.predict(X_kept.drop(columns="city"))


def test_saved_file_contains_counted_parameters_and_summary(compressed, data, tmp_path):
    lcnn.save(compressed, tmp_path / "compressed.lcnn")
    loaded = lcnn.load(tmp_path / "compressed.lcnn")
    _, arrays = read_model_file(tmp_path / "compressed.lcnn")
    non_parameter_keys = ("fingerprint", "encoder.cardinalities", "summary.")
    n_stored = sum(arrays[name].size for name in arrays if not name.startswith(non_parameter_keys))
    assert n_stored + 3 == compressed.n_parameters_  # The calibration is in the header.
    assert loaded.compression_ == compressed.compression_
    np.testing.assert_array_equal(loaded.predict_proba(data[0]), compressed.predict_proba(data[0]))


def test_compressed_model_detects_training_rows_and_can_be_refitted(compressed, data):
    with pytest.raises(ValueError, match="training rows"):
        lcnn.certify(compressed, *data)
    assert lcnn.certify(compressed, *generate_customers(2, 500)[:2]).upper_bound < 0.2
    refitted = clone(compressed).fit(*data)
    assert refitted.score(*data) > 0.8


def test_certify_accepts_new_rows_that_duplicate_training_rows_on_kept_columns():
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(2, size=(500, 2)), rng.normal(size=(500, 3))]
    y = (X[:, 0] + X[:, 1] > 0) ^ (rng.random(500) < 0.03)
    model = LCNNClassifier((8,), random_state=0).fit(X[:300], y[:300])
    compressed = compress(model, X[:300], y[:300], max_parameters=15)
    assert compressed.compression_["columns"] == ["x0", "x1"]
    assert lcnn.certify(compressed, X[300:], y[300:]).upper_bound < 0.1
    with pytest.raises(ValueError, match="training rows"):
        lcnn.certify(compressed, X[:300], y[:300])


def test_compress_is_deterministic_across_n_jobs_and_does_not_modify_model(
    model, compressed, data, tmp_path
):
    lcnn.save(model, tmp_path / "before.lcnn")
    progress_values = []
    repeated = compress(
        lcnn.load(tmp_path / "before.lcnn"), *data, n_jobs=2, progress=progress_values.append
    )
    lcnn.save(model, tmp_path / "after.lcnn")
    assert (tmp_path / "after.lcnn").read_bytes() == (tmp_path / "before.lcnn").read_bytes()
    np.testing.assert_array_equal(
        repeated.predict_proba(data[0]), compressed.predict_proba(data[0])
    )
    assert pickle.loads(pickle.dumps(repeated)).compression_ == compressed.compression_
    assert progress_values == sorted(progress_values) and progress_values[-1] == 1


def test_compress_reports_chance_accuracy_for_memorized_random_labels():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 20)), rng.integers(2, size=300)
    model = LCNNClassifier(**OVERFITTING_PARAMS, random_state=0).fit(X, y)
    assert model.score(X, y) > 0.98
    summary = compress(model, X, y, tolerance=0.3).compression_
    assert max(summary["original_accuracy"], *summary["curve"]["accuracy"]) < 0.6


def test_groups_prevent_near_duplicates_from_inflating_accuracy():
    rng = np.random.default_rng(0)
    groups = np.arange(100).repeat(4)
    X, y = rng.normal(size=(100, 10))[groups], rng.integers(2, size=100)[groups]
    X += 1e-3 * rng.normal(size=X.shape)
    model = LCNNClassifier(**OVERFITTING_PARAMS, random_state=0).fit(X, y)
    grouped = compress(model, X, y, tolerance=0.3, groups=groups).compression_
    ungrouped = compress(model, X, y, tolerance=0.3).compression_
    assert max(grouped["curve"]["accuracy"]) < 0.65 < 0.85 < max(ungrouped["curve"]["accuracy"])


def test_compress_scores_original_model_on_unseen_rows(model):
    X, y, _ = generate_customers(3, 300)
    summary = compress(model, X, y).compression_
    assert summary["n_rows"] == 300 and not summary["stand_in"]
    assert summary["original_accuracy"] == pytest.approx(model.score(X, y), abs=1e-4)


def test_compress_enforces_max_parameters_and_warns_when_tolerance_is_exceeded():
    X = np.random.default_rng(0).normal(size=(400, 4))
    y = (X[:, 0] * X[:, 1] > 0) + 2 * (X[:, 2] > 0)
    model = LCNNClassifier(random_state=0).fit(X, y)
    with pytest.warns(ToleranceWarning, match="tolerance=0.01"):
        compressed = compress(model, X, y, tolerance=0.01, max_parameters=20)
    assert compressed.n_parameters_ <= 20
    assert compressed.compression_["accuracy"] == pytest.approx(compressed.score(X, y), abs=0.1)


def test_compress_returns_copy_of_incompressible_network():
    X = np.random.default_rng(0).normal(size=(300, 8))
    y = X.sum(axis=1) > 0
    model = LCNNClassifier((), random_state=0).fit(X, y)
    lossless = compress(model, X, y, tolerance=0)
    assert lossless.n_parameters_ <= model.n_parameters_ and lossless.score(X, y) > 0.95
    unchanged = compress(model, X, y, max_parameters=1000)
    assert unchanged.compression_["chosen"] is None and not hasattr(model, "compression_")
    np.testing.assert_array_equal(unchanged.predict_proba(X), model.predict_proba(X))


def test_compress_applies_class_weight_of_model():
    rng = np.random.default_rng(0)
    y = rng.random(4000) < 0.06
    X = rng.normal(size=(4000, 4)) + 1.5 * y[:, None] * [1, 0, 0, 0]
    model = LCNNClassifier(class_weight="balanced", random_state=0).fit(X[:1000], y[:1000])
    compressed = compress(model, X[:1000], y[:1000], max_parameters=50)
    assert balanced_accuracy_score(y[1000:], compressed.predict(X[1000:])) > 0.72


def test_compress_ignores_rows_of_zero_weight(model, data):
    X, y = data
    weights = np.arange(len(y)) % 2
    flipped_labels = np.where(weights, y, np.where(y == "yes", "no", "yes"))
    expected = compress(model, X, y, sample_weight=weights)
    actual = compress(model, X, flipped_labels, sample_weight=weights)
    np.testing.assert_array_equal(actual.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize("fit_sparse", [True, False])
def test_compress_accepts_sparse_rows_for_dense_model_and_vice_versa(fit_sparse):
    dense = (np.random.default_rng(0).random((900, 120)) < 0.15).astype(float)
    y = dense[:, [5, 50, 100]].any(axis=1)
    csr = sparse.csr_array(dense)
    X_fit, X_compress = (csr, dense) if fit_sparse else (dense, csr)
    model = LCNNClassifier((16,), input_gates="sparse", random_state=0).fit(X_fit[:600], y[:600])
    compressed = compress(model, X_compress[:600], y[:600])
    assert {"x5", "x50", "x100"} <= set(compressed.compression_["columns"])
    assert compressed.n_parameters_ < model.n_parameters_ / 4
    assert min(compressed.score(X[600:], y[600:]) for X in (X_fit, X_compress)) > 0.98


@pytest.mark.parametrize("params", [{"encoding": None}, {"loss": "squared"}, {"encoding": "steps"}])
def test_compress_accepts_single_network_and_compressed_model(mixed_table, params):
    X, y = mixed_table
    if "encoding" in params:
        X = X.drop(columns="joined")
    model = LCNNClassifier(**params, random_state=0).fit(X, y)
    compressed = compress(model, X, y, max_parameters=150)
    recompressed = compress(compressed, X, y, max_parameters=40)
    assert (
        recompressed.n_parameters_ <= 40
        and min(compressed.score(X, y), recompressed.score(X, y)) > 0.88
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tolerance": 0.5}, "such as 0.01 for one point"),
        ({"tolerance": -0.1}, "tolerance must be"),
        ({"max_parameters": 100.5}, "max_parameters must be an integer"),
        ({"max_parameters": 5}, r"max_parameters must be at least \d+, .*; got 5\."),
        ({"groups": np.zeros(800)}, "one group"),
        ({"sample_weight": np.arange(800) < 5}, "at least 10 rows|one class"),
        ({"y": ["yes"] * 800}, "No row has the label 'no'"),
        ({"y": ["yes", "no", "no", "maybe"] * 200}, "200 rows have a label that is not among"),
        ({"y": ["yes", "no"]}, "800 rows and y has 2"),
    ],
)
def test_compress_rejects_invalid_input(model, data, options, message):
    with pytest.raises(ValueError, match=message):
        compress(model, **{"X": data[0], "y": data[1]} | options)


def test_compress_requires_fitted_tabular_model(data):
    with pytest.raises(NotFittedError):
        compress(LCNNClassifierCV(), *data)
    with pytest.raises(TypeError, match="lcnn model for tables"):
        compress("model.lcnn", *data)
