"""Scores that describe one positive class: how it is ranked, and how much of it is predicted."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from lcnn.metrics.decision_rule import DecisionRule, find_rarer_class

# Below this prevalence, always predicting the other class has an accuracy that looks high.
MAX_RARE_PREVALENCE = 0.25
# Lift is measured on this fraction of the rows, taking the highest probabilities.
LIFT_FRACTION = 0.1


class RankingCurve(NamedTuple):
    """The weight of the rows whose score is at least each distinct score, in decreasing order."""

    thresholds: np.ndarray
    true_positives: np.ndarray
    predicted_positives: np.ndarray

    @classmethod
    def from_scores(
        cls, scores: np.ndarray, targets: np.ndarray, sample_weights: np.ndarray | None = None
    ) -> Self:
        """Rank by `scores`. `targets` are booleans, or each row's probability of being positive."""
        weights = np.ones(len(scores)) if sample_weights is None else sample_weights
        rows = np.flatnonzero(weights)
        negated_scores, codes = np.unique(-scores[rows], return_inverse=True)
        return cls(
            -negated_scores,
            np.bincount(codes, (weights * targets)[rows]).cumsum(),
            np.bincount(codes, weights[rows]).cumsum(),
        )

    @property
    def precisions(self) -> np.ndarray:
        """The precision at each threshold. The last one is the prevalence."""
        return self.true_positives / self.predicted_positives

    @property
    def recalls(self) -> np.ndarray:
        """The recall at each threshold."""
        return self.true_positives / self.true_positives[-1]

    def compute_average_precision(self) -> float:
        """Return the mean precision, weighted by the increase in recall."""
        return float(np.diff(self.recalls, prepend=0) @ self.precisions)

    def compute_auc(self) -> float:
        """Return the area under the ROC curve."""
        false_positives = self.predicted_positives - self.true_positives
        return float(
            np.trapezoid(np.r_[0, self.recalls], np.r_[0, false_positives / false_positives[-1]])
        )

    def compute_lift(self) -> float:
        """Return the precision of the top `LIFT_FRACTION` of the rows over the prevalence."""
        fractions = np.r_[0, self.predicted_positives / self.predicted_positives[-1]]
        return float(np.interp(LIFT_FRACTION, fractions, np.r_[0, self.recalls]) / LIFT_FRACTION)


# File key -> field of `PositiveClassScores`. The keys are part of the file format.
_SCORE_FIELDS = {
    "label": "label",
    "prevalence": "prevalence",
    "average_precision": "average_precision",
    "lift": "lift",
    "recall": "recall",
    "precision": "precision",
    "threshold": "threshold",
    "cost": "cost",
    "baseline_cost": "baseline_cost",
}


# The field names are keys of `lcnn evaluate --json`.
@dataclass(frozen=True)
class PositiveClassScores:
    """The scores of the positive one of two classes.

    Attributes
    ----------
    label : str
        The positive class.
    prevalence : float
        Its fraction of the rows, which is the average precision of a random ranking.
    average_precision : float
        The area under the precision-recall curve.
    lift : float
        Its rate in the 10% of rows with the highest probabilities, divided by `prevalence`.
    recall : float
        The fraction of its rows that are predicted positive.
    precision : float or None
        The fraction of positive predictions that are correct. None if there are none.
    threshold : float or None
        The lowest probability that is predicted positive. None means the most probable class.
    cost, baseline_cost : float or None
        The mean cost per row of the predictions, and of the better constant prediction. None if
        the model has no `costs`.
    """

    label: str
    prevalence: float
    average_precision: float
    lift: float
    recall: float
    precision: float | None
    threshold: float | None
    cost: float | None
    baseline_cost: float | None

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Invert `to_json`."""
        return cls(**{name: stored[key] for key, name in _SCORE_FIELDS.items()})

    def to_json(self) -> dict[str, Any]:
        """Return the model file's representation."""
        return {key: getattr(self, name) for key, name in _SCORE_FIELDS.items()}

    @property
    def is_headline(self) -> bool:
        """Whether these scores should be shown before the accuracy, which would mislead."""
        return self.threshold is not None or is_imbalanced(self.prevalence)


def is_imbalanced(prevalence: float) -> bool:
    """Return whether one of two classes is rare, given the `prevalence` of either."""
    return min(prevalence, 1 - prevalence) < MAX_RARE_PREVALENCE


def score_positive_class(
    proba: np.ndarray,
    classes: Any,
    true_labels: np.ndarray,
    decision_rule: DecisionRule,
    sample_weights: np.ndarray | None = None,
) -> PositiveClassScores | None:
    """Score the rule's positive class or, if it has none, the rarer class in `true_labels`.

    Return None unless there are two classes, and both positive and other rows.
    """
    if len(classes) != 2:
        return None
    positive_index = decision_rule.positive_index
    if positive_index is None:
        positive_index = find_rarer_class(true_labels, sample_weights)
    is_positive = true_labels == positive_index
    is_predicted = decision_rule.predict_indices(proba) == positive_index
    prevalence, predicted_rate, true_positive_rate = (
        float(np.average(mask, weights=sample_weights))
        for mask in (is_positive, is_predicted, is_positive & is_predicted)
    )
    if not 0 < prevalence < 1:
        return None
    cost = baseline_cost = None
    if costs := decision_rule.costs:
        cost = costs.false_negative * (prevalence - true_positive_rate)
        cost += costs.false_positive * (predicted_rate - true_positive_rate)
        baseline_cost = min(
            costs.false_negative * prevalence, costs.false_positive * (1 - prevalence)
        )
    curve = RankingCurve.from_scores(proba[:, positive_index], is_positive, sample_weights)
    return PositiveClassScores(
        label=str(classes[positive_index]),
        prevalence=prevalence,
        average_precision=curve.compute_average_precision(),
        lift=curve.compute_lift(),
        recall=true_positive_rate / prevalence,
        precision=true_positive_rate / predicted_rate if predicted_rate else None,
        threshold=decision_rule.threshold,
        cost=cost,
        baseline_cost=baseline_cost,
    )
