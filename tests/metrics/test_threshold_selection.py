import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn import metrics

from lcnn.metrics.decision_rule import Costs
from lcnn.metrics.threshold_selection import DecisionObjective


def make_predictions(row_count, seed=0, slope=1.0, offset=0.0):
    """Return probabilities whose logits are the true ones times `slope` plus `offset`."""
    rng = np.random.default_rng(seed)
    true_logits = rng.normal(-2.5, 1.5, row_count)
    scores = expit(slope * true_logits + offset)
    return np.c_[1 - scores, scores], (rng.random(row_count) < expit(true_logits)).astype(int)


@pytest.mark.parametrize(("slope", "offset"), [(1, 0), (1, 2.5), (1.6, 0), (0.6, -1)])
def test_cost_threshold_is_the_bayes_threshold_despite_miscalibration(slope, offset):
    proba, labels = make_predictions(30_000, slope=slope, offset=offset)
    threshold = DecisionObjective(1, Costs(9, 1)).fit_rule(proba, labels, None).threshold
    assert expit((logit(threshold) - offset) / slope) == pytest.approx(0.1, abs=0.012)


def test_cost_threshold_is_stable_on_few_rows():
    objective = DecisionObjective(1, Costs(9, 1))
    for seed in range(10):
        assert 0.06 < objective.fit_rule(*make_predictions(400, seed), None).threshold < 0.16


@pytest.mark.parametrize("metric", ["f1", "balanced_accuracy"])
def test_metric_is_near_the_maximum_of_a_grid_search(metric):
    proba, labels = make_predictions(5000)
    compute_score = getattr(metrics, f"{metric}_score")
    rule = DecisionObjective(1, metric=metric).fit_rule(proba, labels, None)
    best_score = max(compute_score(labels, proba[:, 1] >= t) for t in np.linspace(0.02, 0.6, 30))
    assert compute_score(labels, rule.predict_indices(proba)) > best_score - 0.015


@pytest.mark.parametrize("seed", range(3))
def test_minimum_scores_are_met_with_the_best_trade_off(seed):
    proba, labels = make_predictions(1000, seed)
    precisions, recalls, _ = metrics.precision_recall_curve(labels, proba[:, 1])
    rule = DecisionObjective(1, None, "min_recall", 0.8).fit_rule(proba, labels, None)
    recall = metrics.recall_score(labels, rule.predict_indices(proba))
    assert recall == pytest.approx(recalls[recalls >= 0.8].min())
    rule = DecisionObjective(1, None, "min_precision", 0.4).fit_rule(proba, labels, None)
    predicted = rule.predict_indices(proba)
    assert metrics.precision_score(labels, predicted) >= 0.4
    assert metrics.recall_score(labels, predicted) == pytest.approx(
        recalls[precisions >= 0.4].max()
    )


def test_unreachable_precision_warns():
    proba, labels = np.full((100, 2), 0.5), np.arange(100) % 2
    with pytest.warns(UserWarning, match=r"min_precision=0\.9.*50\.0%"):
        DecisionObjective(1, None, "min_precision", 0.9).fit_rule(proba, labels, None)


@pytest.mark.parametrize("metric", ["f1", "balanced_accuracy"])
def test_separable_classes_stay_separated(metric):
    labels = (np.arange(200) < 20).astype(int)
    scores = np.where(labels, 1 - 1e-12, 1e-12)
    proba = np.c_[1 - scores, scores]
    rule = DecisionObjective(1, metric=metric).fit_rule(proba, labels, None)
    np.testing.assert_array_equal(rule.predict_indices(proba), labels)


def test_untested_and_zero_weight_rows_are_ignored():
    proba, labels = make_predictions(900)
    objective = DecisionObjective(1, metric="f1")
    expected = objective.fit_rule(proba[:300], labels[:300], None)
    proba[300:600] = np.nan
    assert objective.fit_rule(proba, labels, (np.arange(900) < 600).astype(float)) == expected
