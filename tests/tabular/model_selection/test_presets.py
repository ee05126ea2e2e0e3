import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import lcnn


def make_split(row_count):
    X, y = make_classification(
        row_count + 2000, 6, n_informative=4, n_clusters_per_class=3, random_state=0
    )
    return X[:row_count], y[:row_count], X[row_count:], y[row_count:]


def test_presets_increase_effort_and_beat_linear_model():
    X, y, X_test, y_test = make_split(300)
    linear_loss = log_loss(y_test, LogisticRegression().fit(X, y).predict_proba(X_test))
    models = [
        lcnn.LCNNClassifierCV(preset=preset, random_state=0).fit(X, y)
        for preset in ("fast", "default", "best")
    ]
    fast, default, best = (log_loss(y_test, model.predict_proba(X_test)) for model in models)
    assert max(default, best) < fast < linear_loss
    candidate_counts = [len(model.cv_results_["params"]) for model in models]
    assert 1 == candidate_counts[0] < candidate_counts[1] < candidate_counts[2]


def test_fast_preset_tests_every_row_and_survives_saving(tmp_path):
    X, y, X_test, y_test = make_split(2500)
    model = lcnn.LCNNClassifierCV(preset="fast", random_state=0).fit(X, y)
    assert model.estimate_.n_rows == len(y)
    assert model.estimate_.accuracy == pytest.approx(model.score(X_test, y_test), abs=0.04)
    lcnn.save(model, tmp_path / "model.lcnn")
    loaded = lcnn.load(tmp_path / "model.lcnn")
    assert loaded.preset == "fast"
    np.testing.assert_array_equal(loaded.predict_proba(X_test), model.predict_proba(X_test))


def test_time_limit_truncates_best_preset():
    X, y, X_test, _ = make_split(2500)
    model = lcnn.LCNNClassifierCV(preset="best", time_limit=0.01, random_state=0).fit(X, y)
    assert np.count_nonzero(model.cv_results_["n_folds"]) < len(model.cv_results_["params"]) / 2
    np.testing.assert_allclose(model.predict_proba(X_test).sum(axis=1), 1)


def test_unknown_preset_is_rejected():
    with pytest.raises(ValueError, match=r"preset.*'slow'"):
        lcnn.LCNNClassifierCV(preset="slow").fit(*make_split(20)[:2])
