"""The scikit-learn estimator contract, for both estimators."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from lcnn import LCNNClassifier, LCNNClassifierCV

WEIGHT_EQUIVALENCE_REASON = (
    "Rows are sampled uniformly, so weighting and repeating rows agree only on average."
)


@parametrize_with_checks(
    [LCNNClassifier(), LCNNClassifierCV()],
    expected_failed_checks=lambda estimator: {
        "check_sample_weight_equivalence_on_dense_data": WEIGHT_EQUIVALENCE_REASON,
        "check_sample_weight_equivalence_on_sparse_data": WEIGHT_EQUIVALENCE_REASON,
    },
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_estimator_supports_pipeline_grid_search_clone_and_pickle(make_estimator):
    X, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), make_estimator())
    grid = {f"{pipeline.steps[-1][0]}__class_weight": [None, "balanced"]}
    search = GridSearchCV(pipeline, grid, cv=3).fit(X, y)
    assert search.best_score_ > 0.9
    best_estimator = search.best_estimator_
    for duplicate in (pickle.loads(pickle.dumps(best_estimator)), clone(best_estimator).fit(X, y)):
        np.testing.assert_array_equal(duplicate.predict_proba(X), best_estimator.predict_proba(X))


def test_fit_gives_same_model_for_every_container(make_estimator, mixed_table):
    frame, y = mixed_table
    expected = make_estimator().fit(frame, y).predict_proba(frame)
    string_frame = frame.assign(count=frame["count"].astype(str))
    for X in (pl.from_pandas(frame), pa.Table.from_pandas(frame), string_frame):
        np.testing.assert_allclose(make_estimator().fit(X, y).predict_proba(X), expected, atol=1e-6)


def test_estimator_handles_raw_frame_and_unseen_categories(make_estimator, mixed_table):
    frame, y = mixed_table
    model = make_estimator().fit(frame[:300], y[:300])
    assert model.score(frame[300:], y[300:]) > 0.85
    unseen_rows = frame[300:].assign(city="Atlantis", amount=1e300)
    assert (model.predict_proba(unseen_rows) > 0).all()


def test_predict_proba_is_independent_of_batch(make_estimator, mixed_table):
    frame, y = mixed_table
    model = make_estimator().fit(frame, y)
    rows = np.random.default_rng(0).integers(len(frame), size=20_000)
    batch = model.predict_proba(frame.iloc[rows])
    for index in range(0, 20_000, 1800):
        np.testing.assert_allclose(
            model.predict_proba(frame.iloc[[rows[index]]]), batch[[index]], atol=1e-4
        )


def test_fit_does_not_densify_sparse_input(make_estimator):
    rng, n_rows = np.random.default_rng(0), 500
    y = rng.integers(2, size=n_rows)
    columns = np.c_[
        y * 10 + rng.integers(10, size=n_rows), rng.integers(20, 10**7, size=(n_rows, 2))
    ]
    X = sparse.csr_array((np.ones(3 * n_rows), np.sort(columns).ravel(), np.arange(n_rows + 1) * 3))
    X = X[:, np.r_[:20, np.unique(columns[:, 1:]), :0]]
    X = sparse.hstack([X, sparse.csr_array((n_rows, 200_000))], format="csr")
    model = make_estimator().fit(X[:400], y[:400])
    assert model.score(X[400:], y[400:]) > 0.95
    assert model.n_parameters_ < 10**7
    np.testing.assert_allclose(
        model.predict_proba(X[400:402].toarray()), model.predict_proba(X[400:402]), atol=1e-5
    )


@pytest.mark.parametrize(
    "labels",
    [
        [False, True],
        [-1, 7],
        [0.0, 2.5],
        ["a", 1],
        [b"a", b"b"],
        [(1, 2), (2, 1)],
        pd.to_datetime(["2020-01-01", "2021-01-01"]),
        pd.to_datetime(["2020-01-01", "2021-01-01"], utc=True),
    ],
)
def test_predict_preserves_label_values(make_estimator, labels):
    X = np.repeat([[0.0], [1.0]], 20, axis=0)
    y = pd.Series([labels[0]] * 20 + [labels[1]] * 20)
    model = make_estimator().fit(X, y)
    assert (pd.Series(model.predict(X)) == y).all()
    assert model.score(X[10:], y[:30], sample_weight=[1] * 10 + [2] * 20) == pytest.approx(0.6)


def test_score_rejects_labels_of_different_type():
    X, y = load_iris(return_X_y=True)
    with pytest.raises(ValueError, match="same type"):
        LCNNClassifier(max_iter=1).fit(X, y).score(X, y.astype(str))


def test_fit_ignores_zero_weight_rows(make_estimator):
    X = np.random.default_rng(0).normal(size=(600, 2))
    true_labels, weights = X[:, 0] > 0, np.arange(600) % 3 == 0
    model = make_estimator().fit(X, true_labels == weights, sample_weight=weights)
    assert model.score(X, true_labels) > 0.95


def test_sample_weight_is_equivalent_to_repeating_rows():
    X, y = load_iris(return_X_y=True)
    repeats = np.random.default_rng(0).integers(1, 4, len(y))
    model = LCNNClassifier(early_stopping=False, encoding=None, batch_size=999, random_state=0)
    model.set_params(activation="tanh", max_iter=300, learning_rate=0.003, l2_penalty=1e-4)
    weighted = clone(model).fit(X, y, repeats).predict_proba(X)
    repeated = model.fit(X.repeat(repeats, axis=0), y.repeat(repeats)).predict_proba(X)
    np.testing.assert_allclose(weighted, repeated, atol=0.01)


def test_concurrent_fits_match_serial_fit(make_estimator):
    X, y = load_iris(return_X_y=True)
    expected = make_estimator().fit(X, y).predict_proba(X)
    with ThreadPoolExecutor(3) as pool:
        for model in pool.map(lambda _: make_estimator().fit(X, y), range(3)):
            np.testing.assert_array_equal(model.predict_proba(X), expected)


def test_search_runs_inside_worker_processes():
    X, y = load_iris(return_X_y=True)
    assert cross_val_score(LCNNClassifierCV(random_state=0), X, y, cv=2, n_jobs=2).mean() > 0.9


@pytest.mark.parametrize(
    ("fit_params", "message"),
    [
        ({"y": ["a"] * 4}, "one class"),
        ({"y": [0, 1, 0]}, "4 rows but y has 3"),
        ({"sample_weight": [1, -1, 1, 1]}, "not negative"),
        ({"sample_weight": [1, 0, 1, 0]}, "one class"),
    ],
)
def test_failed_fit_names_cause_and_keeps_previous_model(make_estimator, fit_params, message):
    X, y = [[0.0], [1], [0], [1]], [0, 1, 0, 1]
    model = make_estimator().fit(X, y)
    expected = model.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        model.fit(X, **{"y": y} | fit_params)
    np.testing.assert_array_equal(model.predict_proba(X), expected)


def test_fit_rejects_misspelled_class_weight_key(make_estimator, mixed_table):
    with pytest.raises(ValueError, match="'Yes'"):
        make_estimator(class_weight={"Yes": 3}).fit(*mixed_table)
