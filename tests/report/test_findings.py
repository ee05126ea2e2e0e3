import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.inspection import permutation_importance
from sklearn.metrics import confusion_matrix

from lcnn import LCNNClassifier, report


def test_confusion_matches_scikit_learn(examined_table):
    findings, X, y = examined_table
    assert (findings.confusion[:-1] == confusion_matrix(y, findings.model.predict(X))).all()


def test_importance_matches_scikit_learn(examined_table):
    findings, X, y = examined_table
    expected = permutation_importance(findings.model, X, y, scoring="neg_log_loss", random_state=0)
    actual = [findings.importance.columns[name].value for name in X]
    assert actual == pytest.approx(expected.importances_mean, rel=0.2, abs=0.02)


def test_importance_finds_informative_column_in_wide_sparse_matrix():
    X = sparse.random_array((300, 3000), density=0.003, rng=0).tolil()
    y = np.arange(300) % 2
    X[:, 1234] = y[:, None]
    model = LCNNClassifier((), max_iter=15, random_state=0).fit(X.tocsr(), y)
    importance = report.examine(model, X.tocsr(), y).importance
    assert next(iter(importance.columns)) == "x1234"
    assert len(importance.columns) + importance.n_screened_out == 3000


def test_learning_curves_use_model_hyperparameters(examined_table):
    findings, _, _ = examined_table
    curves = findings.retraining
    assert curves.params["hidden_layer_sizes"] == (8,)
    assert curves.by_penalty[0.01] == curves.by_rows[-1]


def test_column_summaries_give_missing_fraction_and_values(examined_table):
    findings, X, y = examined_table
    X = X[:4].assign(weak=["a", "a", None, "new"], strong=[1, 2, 3000, None])
    assert report.examine(findings.model, X, y[:4]).columns[:2] == [
        ("weak", "categorical", 0.25, "'a' 50%, new to the model 25.0%"),
        ("strong", "numeric", 0.25, "1 to 3,000, median 2"),
    ]


@pytest.mark.parametrize(
    "params",
    [
        {"monotonic_cst": {"debt": -1}, "numeric_features": ["debt"]},
        {"pos_label": "churn", "decision_metric": "f1", "class_weight": {"churn": 2}},
    ],
)
def test_learning_curves_accept_parameters_that_name_columns_or_labels(params):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 2)), columns=["debt", "age"])
    y = np.where(X["debt"] + X["age"] > 0, "churn", "stay")
    model = LCNNClassifier((4,), max_iter=15, random_state=0, **params).fit(X, y)
    assert report.examine(model, X, y).retraining.n_rows == 90
