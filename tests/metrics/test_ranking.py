import numpy as np
import pytest
from sklearn import metrics

from lcnn.metrics.decision_rule import Costs, DecisionRule
from lcnn.metrics.ranking import RankingCurve, score_positive_class


@pytest.mark.parametrize("seed", range(5))
def test_scores_match_scikit_learn_with_ties_and_weights(seed):
    rng = np.random.default_rng(seed)
    scores, weights = rng.random(300).round(1), rng.integers(0, 4, 300).astype(float)
    labels = (rng.random(300) < scores / 2).astype(int)
    rule = DecisionRule(1, 0.7, Costs(false_negative=9, false_positive=2))
    actual = score_positive_class(np.c_[1 - scores, scores], "ny", labels, rule, weights)
    predicted, options = scores >= 0.7, {"sample_weight": weights}
    _, false_positives, false_negatives, _ = metrics.confusion_matrix(
        labels, predicted, normalize="all", **options
    ).ravel()
    assert (actual.average_precision, actual.recall, actual.precision) == pytest.approx(
        (
            metrics.average_precision_score(labels, scores, **options),
            metrics.recall_score(labels, predicted, **options),
            metrics.precision_score(labels, predicted, **options),
        )
    )
    assert actual.cost == pytest.approx(9 * false_negatives + 2 * false_positives)
    assert RankingCurve.from_scores(scores, labels, weights).compute_auc() == pytest.approx(
        metrics.roc_auc_score(labels, scores, **options)
    )


def test_lift_is_the_top_decile_rate_over_the_prevalence():
    is_positive = np.isin(np.arange(100), [99, 95, 92, 40, 3])
    assert RankingCurve.from_scores(np.arange(100), is_positive).compute_lift() == pytest.approx(6)
    assert RankingCurve.from_scores(np.ones(100), is_positive).compute_lift() == pytest.approx(1)


def test_scores_are_undefined_without_both_classes():
    proba = np.full((4, 2), 0.5)
    assert score_positive_class(proba, "ny", np.zeros(4, int), DecisionRule(1)) is None
    assert score_positive_class(proba, "ny", np.zeros(4, int), DecisionRule()) is None


def test_overriding_the_positive_class_keeps_the_predictions_and_costs():
    scores = np.random.default_rng(0).random(200)
    proba, labels = np.c_[1 - scores, scores], np.arange(200) % 2
    rule = DecisionRule(1, 0.2, Costs(4, 1))
    swapped_rule = rule.apply_overrides(["no", "yes"], "no", None)
    np.testing.assert_array_equal(swapped_rule.predict_indices(proba), rule.predict_indices(proba))
    assert score_positive_class(proba, "ny", labels, swapped_rule).cost == pytest.approx(
        score_positive_class(proba, "ny", labels, rule).cost
    )
