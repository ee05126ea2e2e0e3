"""Bugs that users have reported in similar libraries."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lcnn


def test_predict_matches_columns_by_name(make_estimator, mixed_table):
    frame, y = mixed_table
    model = make_estimator().fit(frame, y)
    expected = model.predict_proba(frame)
    assert_array_equal(model.predict_proba(frame[frame.columns[::-1]]), expected)
    assert_array_equal(model.predict_proba(frame.assign(extra=3)), expected)
    with pytest.raises(ValueError, match="amount"):
        model.predict_proba(frame.drop(columns="amount"))


def test_missing_values_do_not_affect_other_columns(make_estimator):
    frame = pd.DataFrame({"age": [20, 30, 40, 50] * 20, "cabin": [None, "C", None, "C"] * 20})
    y = frame["age"] > 35
    assert_array_equal(make_estimator().fit(frame, y).predict(frame), y)


def test_none_nan_and_na_are_equally_missing(make_estimator):
    cells = pd.Series(["a", pd.NA, None, np.nan, "b"] * 20, dtype=object)
    frame = pd.DataFrame({"text": cells})
    model = make_estimator().fit(frame, [0, 1, 1, 1, 2] * 20)
    proba = model.predict_proba(frame[:5])
    assert_allclose(proba[2:4], proba[[1, 1]], atol=1e-6)
    assert proba.argmax(axis=1).tolist() == [0, 1, 1, 1, 2]


def test_fit_ignores_all_missing_frame_column(make_estimator, mixed_table):
    frame, y = mixed_table
    model = make_estimator().fit(frame.assign(empty=np.nan), y)
    expected = model.predict_proba(frame.assign(empty=np.nan))
    assert_array_equal(model.predict_proba(frame.assign(empty=5.0)), expected)
    assert model.score(frame.assign(empty=np.nan), y) > 0.85


def test_fit_ignores_all_missing_array_column(make_estimator):
    X = np.c_[np.random.default_rng(0).normal(size=200), np.full(200, np.nan)]
    model = make_estimator().fit(X, X[:, 0] > 0)
    assert_allclose(model.predict_proba(np.nan_to_num(X, nan=50)), model.predict_proba(X))


def test_missing_category_predicts_same_alone_and_in_batch(make_estimator, mixed_table):
    frame, y = mixed_table
    model = make_estimator().fit(frame, y)
    single_row = frame.iloc[[23]].assign(city=np.nan)
    assert_allclose(model.predict_proba(single_row)[0], model.predict_proba(frame)[23], atol=1e-5)


def test_missing_value_in_integer_column_does_not_affect_other_rows(make_estimator):
    frame = pd.DataFrame({"n": [1, 2, 3] * 30, "x": np.random.default_rng(0).normal(size=90)})
    model = make_estimator().fit(frame, frame["n"] == 3)
    proba = model.predict_proba(pd.read_csv(io.StringIO("n,x\n1,0\n,0\n3,0\n")))
    assert_allclose(proba[::2], model.predict_proba(pd.DataFrame({"n": [1, 3], "x": 0})), atol=1e-5)
    assert proba[::2].argmax(axis=1).tolist() == [0, 1]
    assert np.isfinite(proba).all()


def test_predict_returns_string_labels(make_estimator, mixed_table):
    frame, y = mixed_table
    predicted_labels = make_estimator().fit(frame, y).predict(frame)
    assert predicted_labels.dtype == y.dtype
    assert set(predicted_labels) == {"no", "yes"}


def test_calibration_preserves_effect_of_class_weight(make_estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 1))
    y = np.where(X[:, 0] + rng.logistic(size=1500) > 1, "yes", "no")
    unweighted, weighted = (
        make_estimator().fit(X, y),
        make_estimator(class_weight={"yes": 9, "no": 1}).fit(X, y),
    )
    assert (weighted.predict(X) == "yes").mean() > (unweighted.predict(X) == "yes").mean() + 0.4
    # At x = 1 the classes are equally likely, so the weighted odds are 9 to 1.
    assert weighted.predict_proba([[1.0]])[0, 1] == pytest.approx(0.9, abs=0.06)


def test_predict_proba_has_columns_for_rare_classes(make_estimator):
    y = np.repeat(np.arange(5), [50, 50, 50, 2, 1])
    X = y[:, None] + np.random.default_rng(0).normal(size=(len(y), 2)) / 5
    proba = make_estimator().fit(X, y).predict_proba(X)
    assert proba.shape == (153, 5)
    assert (proba > 0).all()


def test_loaded_model_predicts_same_in_new_process_without_numba(
    make_estimator, mixed_table, tmp_path
):
    frame, y = mixed_table
    model = make_estimator().fit(frame, y)
    lcnn.save(model, tmp_path / "model.lcnn")
    frame.to_parquet(tmp_path / "rows.parquet")
    script = (
        "import sys, lcnn, numpy\n"
        "model = lcnn.load('model.lcnn')\n"
        "numpy.save('proba', model.predict_proba(lcnn.read_table('rows.parquet')))\n"
        "assert not {'numba', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_allclose(np.load(tmp_path / "proba.npy"), model.predict_proba(frame), atol=1e-6)
