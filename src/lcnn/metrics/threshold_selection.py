"""Choosing a decision threshold from out-of-fold probabilities.

The threshold with the best observed score overfits, because few rows lie near it. Costs, F1 and
balanced accuracy are each optimized by predicting positive above some true probability, so this
module estimates the true probability as a smooth function of the model's, and inverts it there.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit

from lcnn.common.formatting import format_list
from lcnn.common.parameter_validation import (
    POSITIVE_NUMBER,
    Constraint,
    Number,
    Options,
    validate_parameter,
)
from lcnn.metrics.decision_rule import Costs, DecisionRule, find_class_index, find_rarer_class
from lcnn.metrics.ranking import RankingCurve

# The recalibration has a knot at each of these quantiles of the positive rows' logits.
KNOT_QUANTILES = (0.02, 0.2, 0.4, 0.6, 0.8, 0.98)
# The prior standard deviations of its corrections. Class weights shift all logits, so the
# intercept's is wide.
INTERCEPT_STD, SLOPE_STD, KNOT_STD = 3.0, 0.1, 0.1
# Thresholds lie within these logits, which keeps them distinct from 0 and 1 in float32.
MAX_LOGIT = 16.0

_MINIMUM_SCORE = (Number(0, 1, include_minimum=False) | Options(1)).with_description(
    "a number in (0, 1]"
)


def _is_dict_with_keys(value: Any, keys: tuple[str, ...]) -> bool:
    return isinstance(value, Mapping) and len(value) > 0 and set(value) <= set(keys)


_COSTS = Constraint(
    lambda value: _is_dict_with_keys(value, Costs._fields),
    "a dict with the keys 'false_negative' and 'false_positive'",
)
_DECISION_METRIC = Options("f1", "balanced_accuracy") | Constraint(
    lambda value: _is_dict_with_keys(value, ("min_recall", "min_precision")) and len(value) == 1,
    "a dict with the key 'min_recall' or 'min_precision'",
)


@dataclass(frozen=True)
class DecisionObjective:
    """The validated `pos_label`, `costs` and `decision_metric` of an estimator."""

    positive_index: int | None = None
    costs: Costs | None = None
    metric: str | None = None
    minimum_score: float = 0.0  # For the metrics "min_recall" and "min_precision".

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        classes: np.ndarray,
        labels: np.ndarray,
        sample_weights: np.ndarray | None,
    ) -> Self:
        """Validate the parameters of `estimator`. `sample_weights` excludes the class weights."""
        pos_label, costs, metric = estimator.pos_label, estimator.costs, estimator.decision_metric
        if len(classes) != 2:
            for name in ("costs", "decision_metric", "pos_label"):
                if (value := getattr(estimator, name)) is not None:
                    raise ValueError(
                        f"{name}={value!r} needs two classes; y has {len(classes)}: "
                        f"{format_list(classes.tolist())}."
                    )
            return cls()
        if pos_label is None:
            positive_index = find_rarer_class(labels, sample_weights)
        else:
            positive_index = find_class_index(classes, pos_label, "pos_label")
        if costs is not None and metric is not None:
            raise ValueError(
                f"costs={costs!r} and decision_metric={metric!r} each select the threshold. Pass "
                "only one of them."
            )
        if costs is not None:
            validate_parameter("costs", costs, _COSTS)
            for name, cost in costs.items():
                validate_parameter(f"costs[{name!r}]", cost, POSITIVE_NUMBER)
            return cls(positive_index, Costs(**{name: float(costs[name]) for name in costs}))
        if metric is not None:
            validate_parameter("decision_metric", metric, _DECISION_METRIC)
        if not isinstance(metric, Mapping):
            return cls(positive_index, metric=metric)
        ((name, minimum_score),) = metric.items()
        validate_parameter(f"decision_metric[{name!r}]", minimum_score, _MINIMUM_SCORE)
        return cls(positive_index, metric=name, minimum_score=float(minimum_score))

    @property
    def needs_threshold(self) -> bool:
        """Whether the estimator has `costs` or a `decision_metric`."""
        return self.costs is not None or self.metric is not None

    def combine_weights(
        self, sample_weights: np.ndarray | None, novel_weights: np.ndarray | None
    ) -> np.ndarray | None:
        """Return the weights for `fit_rule`. A minimum must hold in the hard case, novel rows."""
        if not self.minimum_score or novel_weights is None:
            return sample_weights
        return novel_weights if sample_weights is None else novel_weights * sample_weights

    def fit_rule(
        self,
        proba: np.ndarray,
        labels: np.ndarray,
        sample_weights: np.ndarray | None,
        *,
        warn: bool = True,
    ) -> DecisionRule:
        """Return the rule for held-out `proba`, ignoring rows that are NaN.

        With `warn`, issue a warning if no threshold reaches the minimum precision.
        """
        if not self.needs_threshold:
            return DecisionRule(self.positive_index)
        weights = np.ones(len(labels)) if sample_weights is None else sample_weights
        rows = np.flatnonzero(~np.isnan(proba[:, 0]) & (weights > 0))
        scores = proba[rows, self.positive_index].astype(np.float64)
        is_positive, weights = labels[rows] == self.positive_index, weights[rows]
        if is_positive.all() or not is_positive.any():
            raise ValueError(
                f"All {len(rows):,} held-out rows have the same class, so no threshold can be "
                "selected. Add rows of the other class, or remove costs and decision_metric."
            )
        if self.minimum_score:
            curve = RankingCurve.from_scores(scores, is_positive, weights)
            threshold = self._select_constrained_threshold(curve, warn)
        else:
            threshold = self._select_optimal_threshold(scores, is_positive, weights)
        return DecisionRule(self.positive_index, threshold, self.costs)

    def _select_optimal_threshold(
        self, scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray
    ) -> float:
        logits = logit(scores).clip(-MAX_LOGIT, MAX_LOGIT)
        grid, true_logits = _fit_recalibration(logits, is_positive, weights / weights.mean())
        if self.costs:
            cutoff = self.costs.false_positive / sum(self.costs)
        elif self.metric == "balanced_accuracy":
            cutoff = float(np.average(is_positive, weights=weights))
        else:  # A row raises the expected F1 if its probability exceeds half the maximum F1.
            true_proba = expit(np.interp(logits, grid, true_logits))
            _, true_positives, predicted = RankingCurve.from_scores(scores, true_proba, weights)
            cutoff = (true_positives / (predicted + true_positives[-1])).max()
        return float(expit(np.interp(logit(cutoff), true_logits, grid)))

    def _select_constrained_threshold(self, curve: RankingCurve, warn: bool) -> float:
        """Return the highest threshold with enough recall, or the lowest with enough precision."""
        minimum_score = self.minimum_score - 1e-9  # Weighted sums have rounding errors.
        if self.metric == "min_recall":
            index = np.flatnonzero(curve.recalls >= minimum_score)[0]
        elif (is_feasible := curve.precisions >= minimum_score).any():
            # Lower thresholds with the same recall only add false positives.
            index = np.where(is_feasible, curve.recalls, -1).argmax()
        else:
            index = curve.precisions.argmax()
            if warn:
                warnings.warn(
                    f"No threshold reaches min_precision={self.minimum_score:g} on the held-out "
                    f"rows. threshold_ gives the highest precision, {curve.precisions[index]:.1%}, "
                    f"with a recall of {curve.recalls[index]:.1%}.",
                    stacklevel=4,
                )
        # The midpoint, so that rounding cannot move tied rows across the threshold.
        return float(np.r_[curve.thresholds, 0][index : index + 2].mean())


def _fit_recalibration(
    logits: np.ndarray, is_positive: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid of logits, and a nondecreasing estimate of the true log-odds at each.

    The estimate is a linear spline, fitted by logistic regression and shrunk toward the identity.
    """
    from scipy.optimize import minimize  # Slow to import, and most fits select no threshold.

    knots = np.unique(np.quantile(logits[is_positive], KNOT_QUANTILES))
    center = np.median(knots)

    def compute_basis(values: np.ndarray) -> np.ndarray:
        """Scale each function by its prior, so that the coefficients are standard normal."""
        splines = [KNOT_STD * np.interp(values, knots, row) for row in np.eye(len(knots))]
        intercept = np.full(len(values), INTERCEPT_STD)
        return np.array([intercept, SLOPE_STD * (values - center), *splines])

    # Rounding merges the rows into a few thousand bins, however many there are.
    bin_logits, codes = np.unique(logits.round(2), return_inverse=True)
    totals, positives = np.bincount(codes, weights), np.bincount(codes, weights * is_positive)
    basis = compute_basis(bin_logits)

    def evaluate_objective(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        z = bin_logits + coefficients @ basis
        loss = totals @ np.logaddexp(0, z) - positives @ z + coefficients @ coefficients / 2
        return loss, basis @ (totals * expit(z) - positives) + coefficients

    coefficients = minimize(evaluate_objective, np.zeros(len(basis)), jac=True).x
    grid = np.unique(np.r_[-MAX_LOGIT, knots, MAX_LOGIT])
    return grid, np.maximum.accumulate(grid + coefficients @ compute_basis(grid))
