import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics

import lcnn
from lcnn.report import examine

COSTS = {"false_negative": 9, "false_positive": 1}
CANDIDATES = [{"hidden_layer_sizes": (8,), "max_iter": 15}, {"hidden_layer_sizes": ()}]


def make_policies(seed, row_count=1500):
    """The rare class, "insurance", sorts first."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=list("abcd"))
    is_insured = rng.random(row_count) < expit(X["a"] + 0.7 * X["b"] - 3)
    return X, np.where(is_insured, "insurance", "noinsurance")


def fit_ensemble(**params):
    model = lcnn.LCNNClassifierCV(candidates=CANDIDATES, n_jobs=1, random_state=0, **params)
    return model.fit(*make_policies(0))


@pytest.fixture(scope="module")
def model():
    return fit_ensemble(costs=COSTS)


def test_costs_change_predictions_but_not_probabilities(model):
    X, y = make_policies(1)
    default_model = fit_ensemble()
    assert default_model.threshold_ is None
    assert model.pos_label_ == default_model.pos_label_ == "insurance"
    assert model.threshold_ == pytest.approx(0.1, abs=0.03)
    proba = model.predict_proba(X)
    np.testing.assert_array_equal(proba, default_model.predict_proba(X))
    np.testing.assert_array_equal(model.predict(X) == "insurance", proba[:, 0] >= model.threshold_)
    assert lcnn.certify(model, X, y).error == pytest.approx(1 - model.score(X, y))
    assert model.estimate_.accuracy == pytest.approx(model.score(X, y), abs=0.04)
    scores = examine(model, X, y).scores.positive_class
    assert model.estimate_.positive_class.cost == pytest.approx(scores.cost, abs=0.1)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_single_network_minimizes_the_unweighted_cost(class_weight):
    X, y = make_policies(0)
    network = lcnn.LCNNClassifier(8, costs=COSTS, class_weight=class_weight, random_state=0)
    predicted_rate = np.mean(network.set_params(max_iter=15).fit(X, y).predict(X) == "insurance")
    optimal_rate = np.mean(expit(X["a"] + 0.7 * X["b"] - 3) >= 0.1)
    assert predicted_rate == pytest.approx(optimal_rate, abs=0.07)


@pytest.mark.parametrize(
    ("pos_label", "expected_label"), [(None, "insurance"), ("noinsurance", "noinsurance")]
)
@pytest.mark.parametrize("scoring", ["recall", "average_precision"])
def test_named_scorers_use_the_positive_class(scoring, pos_label, expected_label):
    X, y = make_policies(0)
    model = lcnn.LCNNClassifierCV(
        candidates=CANDIDATES[1:], scoring=scoring, pos_label=pos_label, random_state=0
    )
    model.fit(X, y)
    scores = model.oof_proba_[:, model.classes_.tolist().index(expected_label)]
    expected = metrics.average_precision_score(y == expected_label, scores)
    if scoring == "recall":
        expected = metrics.recall_score(y == expected_label, scores > 0.5)
    assert model.cv_results_["mean_test_score"][0] == pytest.approx(expected, abs=0.03)


def test_scorer_of_labels_uses_the_threshold():
    model = fit_ensemble(scoring="recall", decision_metric={"min_recall": 0.8})
    np.testing.assert_allclose(model.cv_results_["mean_test_score"], 0.8, atol=0.02)


def test_minimum_recall_holds_for_new_entities():
    X, y = make_policies(0, 200)
    rows = np.arange(200).repeat(6)
    X = X.iloc[rows].assign(customer_id=[f"c{row}" for row in rows], e=np.arange(len(rows)) % 7 / 3)
    model = lcnn.LCNNClassifierCV(candidates=CANDIDATES, decision_metric={"min_recall": 0.8})
    model.set_params(random_state=0).fit(X, y[rows])
    assert model.validation_.entity_column == "customer_id"
    assert model.estimate_.positive_class.recall > 0.7


def test_model_file_keeps_the_threshold(model, tmp_path):
    lcnn.save(model, tmp_path / "model.lcnn")
    loaded = lcnn.load(tmp_path / "model.lcnn")
    assert loaded.decision_rule_ == model.decision_rule_
    assert loaded.estimate_ == model.estimate_


@pytest.mark.parametrize("labels", [("insurance", "none"), (7, 3), (True, False)])
def test_onnx_predicts_with_the_threshold(labels, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    X, y = make_policies(0, 400)
    network = lcnn.LCNNClassifier((), costs=COSTS, max_iter=10, random_state=0)
    network.fit(X, np.where(y == "insurance", *labels))
    lcnn.to_onnx(network, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (predicted,) = session.run(["prediction"], {name: X[[name]].to_numpy() for name in X})
    is_clear = np.abs(network.predict_proba(X) - network.threshold_).min(axis=1) > 1e-4
    assert predicted[is_clear].tolist() == network.predict(X)[is_clear].tolist()


def test_compress_keeps_the_threshold_and_the_ranking(model):
    small = lcnn.compress(model, *make_policies(0))
    assert (small.threshold_, small.pos_label_) == (model.threshold_, "insurance")
    X, y = make_policies(1, 5000)
    original_scores, scores = (examine(fitted, X, y).scores for fitted in (model, small))
    assert scores.auc > original_scores.auc - 0.015
    assert scores.positive_class.cost < 1.07 * original_scores.positive_class.cost
    assert "average_precision" in small.compression_


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"costs": {"fn": 9}}, r"costs must be a dict with the keys .* got \{'fn': 9\}"),
        ({"costs": {"false_negative": -1}}, r"costs\['false_negative'\] must be .* got -1"),
        ({"decision_metric": "recall"}, r"'min_recall'.* got 'recall'"),
        ({"decision_metric": {"min_recall": 80}}, r"in \(0, 1\]; got 80"),
        ({"costs": COSTS, "decision_metric": "f1"}, "only one"),
        ({"pos_label": "yes"}, "pos_label must be one of 'insurance', 'noinsurance'; got 'yes'"),
    ],
)
def test_invalid_parameters_are_named(params, message):
    with pytest.raises(ValueError, match=message):
        fit_ensemble(**params)


def test_threshold_needs_two_classes():
    with pytest.raises(ValueError, match="decision_metric='f1' needs two classes; y has 3"):
        lcnn.LCNNClassifier(decision_metric="f1").fit(np.eye(30), np.arange(30) % 3)


def test_examine_errors_name_python_parameters(model):
    with pytest.raises(ValueError, match=r"^positive must be one of"):
        examine(model, *make_policies(1), positive="yes")
    with pytest.raises(ValueError, match=r"^threshold must be a number in \[0, 1\]; got 2"):
        examine(model, *make_policies(1), threshold=2)
