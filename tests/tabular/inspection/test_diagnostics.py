import numpy as np
import pytest
from sklearn.datasets import make_blobs

import lcnn
from lcnn import LCNNClassifier, LCNNClassifierCV

BASE_PARAMS = {"encoding": None, "early_stopping": False, "max_iter": 30, "random_state": 0}


def generate_blobs(n_classes, n_rows=120):
    centers = 3 * np.eye(n_classes, 4)
    return make_blobs(n_rows, centers=centers, cluster_std=0.2, random_state=0)


@pytest.mark.parametrize("loss", ["log", "squared"])
def test_diagnose_matches_manual_forward_pass(loss):
    X, y = generate_blobs(2, 2500)
    model = LCNNClassifier((6,), "tanh", loss=loss, **BASE_PARAMS | {"max_iter": 3}).fit(X, y)
    hidden_z = X @ model.coefs_[0] + model.intercepts_[0]
    u = np.c_[np.tanh(hidden_z), np.ones(len(X))]
    beta = np.vstack([model.coefs_[1], model.intercepts_[1]]) @ ([-1, 1] if loss == "log" else [1])
    signed = (2 * y - 1) * (u @ beta)
    margin = signed.min() / np.linalg.norm(beta)
    max_squared_norm = (u**2).sum(axis=1).max()
    theorem_3 = 1 + 4 * max_squared_norm * np.mean(signed**2) / (margin * signed.min()) ** 2

    diagnosis = lcnn.diagnose(model, X, y)
    assert diagnosis.bounds.margin == pytest.approx(margin, rel=1e-4)
    assert diagnosis.bounds.theorem_3_uncapped == pytest.approx(theorem_3, rel=1e-3)
    assert diagnosis.bounds.theorem_1 == 7
    assert diagnosis.layers[0].mean_square == pytest.approx(
        (hidden_z**2).sum(axis=1).mean(), rel=1e-4
    )
    assert diagnosis.mean_squared_logit == pytest.approx(model.mean_squared_logit_, rel=1e-4)


def test_diagnose_counts_idle_neurons_and_zero_weights():
    X, y = generate_blobs(2)
    model = LCNNClassifier((10,), **BASE_PARAMS).fit(X, y)
    model.coefs_[0][:], model.coefs_[1][:] = 1, 1
    model.coefs_[0][:, :2] = 0  # Two neurons are constant,
    model.intercepts_[0][:] = [5, 5, -99, *[0] * 7]  # and one is never active.
    diagnosis = lcnn.diagnose(model, X, y)
    assert (diagnosis.idle_share, diagnosis.near_zero_share) == (0.3, 8 / 60)


@pytest.mark.parametrize(
    ("loss", "contrasts"),
    [
        ("log", {("b", "a"), ("c", "a"), ("c", "b")}),
        ("squared", {("a", None), ("b", None), ("c", None)}),
    ],
)
def test_diagnose_contrasts_classes_pairwise_or_one_vs_rest(loss, contrasts):
    X, y = generate_blobs(3)
    y = np.array(list("abc"))[y]
    diagnosis = lcnn.diagnose(LCNNClassifier((6,), loss=loss, **BASE_PARAMS).fit(X, y), X, y)
    assert set(diagnosis.outputs) == contrasts
    assert all(bounds.separable for bounds in diagnosis.outputs.values())
    assert diagnosis.bounds.n_rows == (80 if loss == "log" else 120)


def test_diagnose_error_matches_score_of_linear_model_with_categories(mixed_table):
    X, y = mixed_table
    model = LCNNClassifier((), encoding="bins", calibration=None, max_iter=5, random_state=0)
    diagnosis = lcnn.diagnose(model.fit(X, y), X, y)
    assert diagnosis.bounds.error == pytest.approx(1 - model.score(X, y))
    assert diagnosis.bounds.theorem_1 == len(model.coefs_[0]) + 1
    explanation = " ".join(diagnosis.explain_findings().values())
    assert "not applicable" in explanation and "not guarantees" in explanation
    assert "idle" not in explanation


def test_explanation_reports_vacuous_bound_and_unseen_rows():
    X, y = generate_blobs(2)
    model = LCNNClassifier((30,), **BASE_PARAMS).fit(X, y)
    on_training_rows = lcnn.diagnose(model, X, y).explain_findings()
    on_new_rows = lcnn.diagnose(model, X + 0.01, y).explain_findings()
    assert "is vacuous" in on_training_rows["Risk bound"]
    assert (
        "most of these rows are not"
        in on_new_rows["Limitations"]
        != on_training_rows["Limitations"]
    )


def test_diagnose_selects_ensemble_network_by_index(mixed_table):
    X, y = mixed_table
    model = LCNNClassifierCV(2, candidates={"max_iter": [3, 4]}, n_jobs=1, random_state=0).fit(X, y)
    first, second = (lcnn.diagnose(model, X, y, network=index) for index in (0, 1))
    assert "ensemble" in str(first) and first.bounds != second.bounds
    with pytest.raises(ValueError, match="network must be from 0"):
        lcnn.diagnose(model, X, y, network=99)
    with pytest.raises(TypeError, match="does not accept the option 'layer'"):
        lcnn.diagnose(model, X, y, layer="head")
    with pytest.raises(ValueError, match=r"not in model\.classes_, in 1 row\."):
        lcnn.diagnose(model, X, ["unknown", *y[1:]])
