"""Estimates, probabilities and bounds on tables whose rows are not independent."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import lcnn

pytestmark = pytest.mark.filterwarnings("ignore::lcnn.DataWarning")

CANDIDATES = [
    {"hidden_layer_sizes": (32,), "encoding": "bins+steps", "n_bins": 32, "max_iter": 20},
    {"hidden_layer_sizes": (), "max_iter": 15},
]


def fit_model(X, y, **fit_options):
    model = lcnn.LCNNClassifierCV(candidates=CANDIDATES, n_jobs=1, random_state=0)
    return model.fit(X, y, **fit_options)


def make_patients(prefix, patient_count, seed):
    """Return eight rows per patient with one label each. Without the id, 77% can be right."""
    rng, patients = np.random.default_rng(seed), np.arange(8 * patient_count) % patient_count
    y = rng.integers(2, size=patient_count)[patients]
    ids = [f"{prefix}{patient}" for patient in patients]
    return pd.DataFrame({"patient_id": ids, "x": rng.normal(1.5 * y)}), y


def make_dated_rows(days, log_odds, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=len(days))
    X = pd.DataFrame({"date": pd.to_datetime(18_262 + days, unit="D"), "x": x})
    return X, (rng.random(len(days)) < expit(x + log_odds)).astype(int)


def make_noisy_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 5))
    return X, (rng.random(row_count) < expit(X[:, 0])).astype(int)


@pytest.fixture(scope="module")
def patient_model():
    return fit_model(*make_patients("P", 200, seed=0))


@pytest.fixture(scope="module")
def trend_model():
    days = np.arange(1500) * 273 // 1500
    return fit_model(*make_dated_rows(days, 2 - days / 68))


def test_id_improves_known_patients_without_degrading_new_ones(patient_model):
    assert patient_model.validation_.entity_column == "patient_id"
    assert patient_model.estimate_.accuracy == pytest.approx(0.77, abs=0.05)
    assert patient_model.score(*make_patients("Q", 500, seed=1)) == pytest.approx(0.77, abs=0.03)
    assert patient_model.recurring_estimate_.accuracy > 0.95


@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray])
def test_numbered_entities_do_not_degrade_later_numbers(convert):
    def number_patients(first_number, patient_count, seed):
        X, y = make_patients("", patient_count, seed)
        return convert(X.assign(mrn=X["patient_id"].astype(int) + first_number)[["mrn", "x"]]), y

    model = fit_model(*number_patients(1, 150, seed=0))
    assert model.schema_.columns[0].kind == "categorical"
    assert model.score(*number_patients(151, 300, seed=1)) > 0.73
    assert model.recurring_estimate_.accuracy > 0.95


def test_integer_attribute_of_entities_remains_numeric():
    X, y = make_patients("", 150, seed=0)
    weights = 2 * X.pop("patient_id").astype(int) + 151 * y
    model = lcnn.LCNNClassifier((), max_iter=1).fit(X.assign(weight=weights), y)
    assert model.schema_.columns[1].kind == "numeric"


def test_words_of_a_name_do_not_degrade_new_patients():
    rng, syllables = np.random.default_rng(0), ["ka", "lo", "mi", "ne", "su", "ra", "ti", "bo"]

    def name_patients(X, y):
        codes, ids = pd.factorize(X["patient_id"])
        words = [["".join(rng.choice(syllables, 4)) for _ in range(2)] for _ in ids]
        return pd.DataFrame({"name": [" ".join(words[code]) for code in codes], "x": X["x"]}), y

    model = fit_model(*name_patients(*make_patients("P", 150, seed=0)))
    assert model.score(*name_patients(*make_patients("Q", 300, seed=1))) > 0.72


def test_validation_results_are_saved(patient_model, tmp_path):
    lcnn.save(patient_model, tmp_path / "model.lcnn")
    loaded = lcnn.load(tmp_path / "model.lcnn")
    assert loaded.validation_ == patient_model.validation_
    assert loaded.recurring_estimate_ == patient_model.recurring_estimate_


def test_single_network_does_not_rely_on_the_id():
    model = lcnn.LCNNClassifier(random_state=0).fit(*make_patients("P", 200, seed=0))
    assert model.score(*make_patients("Q", 500, seed=1)) > 0.73


def test_compression_keeps_and_reports_the_accuracy_on_new_patients(patient_model):
    compressed = lcnn.compress(patient_model, *make_patients("P", 200, seed=0))
    assert compressed.compression_["accuracy"] == pytest.approx(0.77, abs=0.07)
    assert compressed.score(*make_patients("Q", 500, seed=1)) > 0.73


def test_estimate_holds_on_new_rows_after_a_join():
    X, y = make_noisy_rows(600, seed=0)
    indices = np.arange(600).repeat(np.random.default_rng(0).geometric(0.35, 600))
    model = fit_model(X[indices], y[indices])
    assert model.validation_.duplicate_fraction == pytest.approx(1 - 600 / len(indices))
    accuracy = model.score(*make_noisy_rows(4000, seed=1))
    assert model.estimate_.accuracy == pytest.approx(accuracy, abs=0.05)
    assert accuracy > 0.63  # The best possible is 0.67.
    is_copy = np.diff(indices, prepend=-1) == 0
    assert model.recurring_estimate_.accuracy == pytest.approx(
        model.score(X[indices[is_copy]], y[indices[is_copy]])
    )
    assert np.isfinite(model.oof_proba_).all()


def test_copies_do_not_degrade_new_rows():
    X, y = make_noisy_rows(300, seed=0)
    indices = np.arange(300).repeat(np.random.default_rng(0).geometric(0.15, 300))
    X_new, y_new = make_noisy_rows(4000, seed=1)
    loss, distinct_loss = (
        log_loss(y_new, fit_model(X[rows], y[rows]).predict_proba(X_new))
        for rows in (indices, np.arange(300))
    )
    assert loss < distinct_loss + 0.01


def test_oversampled_class_keeps_its_weight_and_a_scorer_gets_no_weights():
    X, _ = make_noisy_rows(600, seed=0)
    y = np.arange(600) < 100
    indices = np.r_[np.arange(600), np.random.default_rng(0).integers(100, size=400)]
    model = lcnn.LCNNClassifierCV(
        candidates=CANDIDATES, scoring=lambda model, X, y: model.score(X, y), random_state=0
    )
    proba = model.fit(X[indices], y[indices]).predict_proba(make_noisy_rows(500, seed=1)[0])
    assert proba[:, 1].mean() == pytest.approx(0.5, abs=0.07)


def test_trend_is_used_within_the_training_period_and_never_extrapolated(trend_model, tmp_path):
    X, _ = make_dated_rows(np.array([5, 270, 300, 370, 5000]), 0)
    proba = trend_model.predict_proba(X.assign(x=0.0))[:, 1]
    assert proba[0] > 0.7 > 0.3 > proba[1]
    np.testing.assert_allclose(proba[2:], 0.5, atol=0.12)
    lcnn.save(trend_model, tmp_path / "model.lcnn")
    loaded = lcnn.load(tmp_path / "model.lcnn")
    np.testing.assert_array_equal(loaded.predict_proba(X), trend_model.predict_proba(X))
    assert loaded.validation_ == trend_model.validation_


def test_onnx_masks_the_same_dates(trend_model, tmp_path):
    pytest.importorskip("onnx")
    onnxruntime = pytest.importorskip("onnxruntime")
    days = np.arange(-20, 700, 3)
    X, _ = make_dated_rows(days, 0)
    lcnn.to_onnx(trend_model, tmp_path / "model.onnx")
    inputs = {"date": (18_262.0 + days[:, None]) * 86_400, "x": X[["x"]].to_numpy()}
    (proba,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    np.testing.assert_allclose(proba, trend_model.predict_proba(X), atol=1e-4)


def test_season_that_repeats_is_used_in_a_later_year():
    days = np.arange(4 * 365).repeat(2)
    X, y = make_dated_rows(days, 2 * np.sin(2 * np.pi * days / 365.25))
    is_train = days < 3 * 365
    model, undated_model = (
        fit_model(X.loc[is_train, names], y[is_train]) for names in (X.columns, ["x"])
    )
    loss, undated_loss = (
        log_loss(y[~is_train], estimator.predict_proba(X[~is_train]))
        for estimator in (model, undated_model)
    )
    assert loss < undated_loss - 0.05


def test_weekly_shocks_are_validated_forward_and_do_not_degrade_later_dates():
    days = np.arange(7 * 500).repeat(2)
    X, y = make_dated_rows(days, np.random.default_rng(1).normal(0, 2.5, 500)[days // 7])
    is_train = days < 7 * 110
    model, undated_model = (
        fit_model(X.loc[is_train, names], y[is_train]) for names in (X.columns, ["x"])
    )
    assert model.validation_.time_column == "date"
    assert not model.validation_.is_declining
    assert model.estimate_.accuracy == pytest.approx(
        model.score(X[~is_train], y[~is_train]), abs=0.07
    )
    loss, undated_loss = (
        log_loss(y[~is_train], estimator.predict_proba(X[~is_train]))
        for estimator in (model, undated_model)
    )
    assert loss < undated_loss + 0.02
    is_wrong = days[~is_train] // 100 % 2 == 1
    labels = model.predict(X[~is_train]) ^ is_wrong
    assert lcnn.certify(model, X[~is_train], labels).n_effective_rows < 150


@pytest.mark.parametrize("time_order", ["rows", "timestamps"])
def test_shift_along_the_rows_is_reported_with_the_forward_figure(time_order):
    X, y = make_noisy_rows(1200, seed=0)
    y[700:] = np.random.default_rng(0).random(500) < expit(-3 * X[700:, 0])
    y[:700] = X[:700, 0] > 0
    order = np.arange(1200) if time_order == "rows" else np.random.default_rng(0).permutation(1200)
    model = fit_model(X[order], y[order], timestamps=None if time_order == "rows" else order)
    assert model.validation_.time_order == time_order
    assert model.estimate_.accuracy < 0.4
    assert model.recurring_estimate_.accuracy > 0.45


def test_declining_accuracy_is_estimated_on_the_last_period():
    X, _ = make_noisy_rows(1500, seed=0)
    y = np.random.default_rng(1).random(1500) < np.where(np.arange(1500) < 1275, 0.04, 0.4)
    model = fit_model(X, y)
    assert model.validation_.is_declining
    np.testing.assert_allclose(model.validation_.period_accuracies, [0.96, 0.96, 0.6], atol=0.07)
    assert model.estimate_.accuracy == pytest.approx(1 - y[1275:].mean(), abs=0.02)


def test_file_sorted_by_label_is_validated_as_independent():
    X, y = make_noisy_rows(400, seed=0)
    model = fit_model(X[y.argsort()], np.sort(y))
    assert model.validation_.time_order is None
    assert model.recurring_estimate_ is None


@pytest.mark.parametrize("model", [lcnn.LCNNClassifier(random_state=0), LogisticRegression()])
def test_certify_counts_repeated_rows_once(model):
    X, _ = make_noisy_rows(310, seed=0)
    model.fit(X[10:], X[10:, 0] > 0)
    X_repeated = np.tile(X[:10], (100, 1))
    certificate = lcnn.certify(model, X_repeated, model.predict(X_repeated))
    assert certificate.upper_bound == pytest.approx(1 - 0.05**0.1)


def test_certify_counts_each_entity_once(patient_model):
    X, y = make_patients("Q", 30, seed=1)
    assert lcnn.certify(patient_model, X, y).n_effective_rows == 30
    assert lcnn.certify(patient_model, X, y, groups=np.arange(240) % 12).n_effective_rows == 12


@pytest.mark.parametrize("column_count", [1, 5, 200])
@pytest.mark.parametrize("decimals", [6, 4])
def test_certify_rejects_rounded_training_rows(column_count, decimals):
    X = np.random.default_rng(0).normal(size=(400, column_count))
    y = X[:, 0] > 0
    model = lcnn.LCNNClassifier((), max_iter=2, random_state=0).fit(X[:200], y[:200])
    with pytest.raises(ValueError, match="were training rows"):
        lcnn.certify(model, X[:200].round(decimals), y[:200])
    assert lcnn.certify(model, X[200:].round(decimals), y[200:]).n_effective_rows is None


def test_compressing_a_compressed_model_keeps_its_training_row_count():
    X = np.random.default_rng(0).normal(size=(500, 4))
    X[:, 0] = X[:, 0] > 0
    y = X[:, 0] > 0
    model = lcnn.LCNNClassifier(random_state=0).fit(X[:300], y[:300])
    compressed = lcnn.compress(model, X[:300], y[:300], max_parameters=12)
    recompressed = lcnn.compress(compressed, X[:300], y[:300], max_parameters=12)
    assert recompressed.compression_["chosen"] is None
    assert recompressed.compression_["n_training_rows"] == 300
    assert lcnn.certify(recompressed, X[300:], y[300:]).n_rows == 200


def test_measurement_is_rejected_as_label_unless_declared_categorical():
    rng = np.random.default_rng(0)
    X, ages = rng.normal(size=(400, 2)), rng.integers(20, 66, 400)
    model = lcnn.LCNNClassifier((), max_iter=1)
    with pytest.raises(ValueError, match="y looks like a measurement, with 46 distinct numbers"):
        model.fit(X, ages)
    assert model.fit(X, pd.Categorical(ages)).classes_.tolist() == list(range(20, 66))
    assert len(model.fit(X, ages - 20.0).classes_) == 46


def test_rare_label_among_equal_rows_is_trained_on():
    customers = np.random.default_rng(0).normal(size=(80, 4))
    has_churned = customers[:, 0] > 1.1
    y = np.zeros((80, 12), int)
    y[has_churned, -1] = 1  # Only a customer's last month is positive.
    proba = fit_model(customers.repeat(12, axis=0), y.ravel()).predict_proba(customers)[:, 1]
    assert proba[has_churned].mean() > 2 * proba[~has_churned].mean()


def test_copies_are_trained_on_if_their_first_rows_have_no_weight():
    X, y = make_noisy_rows(100, seed=0)
    model = fit_model(np.tile(X, (2, 1)), np.tile(y, 2), sample_weight=np.repeat([0, 1], 100))
    assert model.validation_.duplicate_fraction == 0.5
    assert model.estimate_.accuracy < 0.85


def test_groups_that_are_copies_of_the_first_group_fill_the_folds():
    X, y = make_noisy_rows(60, seed=0)
    model = fit_model(np.tile(X, (5, 1)), np.tile(y, 5), groups=np.arange(300) // 60)
    assert model.estimate_.n_rows == 300


@pytest.mark.parametrize(("constrained_name", "kind"), [("x", "categorical"), ("mrn", "numeric")])
def test_numbered_entities_remain_numeric_only_if_constrained(constrained_name, kind):
    X, y = make_patients("", 150, seed=0)
    X.insert(0, "mrn", X.pop("patient_id").astype(int) + 1)
    model = lcnn.LCNNClassifier((), max_iter=1, monotonic_cst={constrained_name: 1}).fit(X, y)
    assert model.schema_.columns[0].kind == kind
