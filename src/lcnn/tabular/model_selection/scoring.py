"""Applying a scikit-learn scorer to precomputed probabilities."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lcnn.metrics.decision_rule import DecisionRule
from lcnn.metrics.threshold_selection import DecisionObjective

# Takes probabilities, class indices and sample weights. Higher is better.
type ScoreFunction = Callable[[np.ndarray, np.ndarray, np.ndarray | None], float]


def build_score_function(
    scoring: Any, classes: np.ndarray, objective: DecisionObjective, *, is_weighted: bool
) -> ScoreFunction | None:
    """Validate `scoring` and wrap it. Return None for the log-loss, which is minimized directly."""
    if scoring is None or scoring == "neg_log_loss":
        return None
    # Importing scikit-learn is slow, and the default search does not need it.
    from sklearn.metrics import check_scoring

    from lcnn.tabular.model_selection.passthrough_classifier import PassthroughClassifier

    if not (isinstance(scoring, str) or callable(scoring)):
        raise ValueError(f"scoring must be a scorer, a scorer's name or None; got {scoring!r}.")
    # Named scorers such as "f1" take the label 1 as positive, so they get class indices.
    scorer_classes = np.arange(len(classes)) if isinstance(scoring, str) else classes
    swap_classes = isinstance(scoring, str) and objective.positive_index == 0
    if swap_classes:
        objective = replace(objective, positive_index=1)
    scorer = check_scoring(scoring=scoring)

    def compute_score(
        proba: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray | None
    ) -> float:
        if swap_classes:
            proba, labels = proba[:, ::-1], 1 - labels
        y, decision_rule = scorer_classes[labels], DecisionRule()
        if np.ptp(labels):  # One class alone determines no threshold.
            decision_rule = objective.fit_rule(proba, labels, sample_weights, warn=False)
        classifier = PassthroughClassifier(scorer_classes, decision_rule)
        options = {"sample_weight": sample_weights} if is_weighted else {}
        try:
            return float(scorer(classifier, proba, y, **options))
        except ValueError:
            present_indices = np.unique(labels)
            if len(present_indices) == len(classes):
                raise
        # A rare class is absent from these rows, and scorers of probabilities require every class.
        if len(present_indices) == 1:
            return np.nan
        proba = proba[:, present_indices] / proba[:, present_indices].sum(axis=1, keepdims=True)
        classifier = PassthroughClassifier(scorer_classes[present_indices], decision_rule)
        return float(scorer(classifier, proba, y, **options))

    _check_score_function(compute_score, scoring, len(classes), is_weighted)
    return compute_score


def _check_score_function(
    score_function: ScoreFunction, scoring: Any, n_classes: int, is_weighted: bool
) -> None:
    """Score synthetic rows, so that an unsuitable scorer fails before the search, not after it."""
    labels = np.arange(3 * n_classes) % n_classes
    proba = (np.eye(n_classes)[labels] + 1) / (n_classes + 1)
    try:
        score_function(proba, labels, np.ones(len(labels)) if is_weighted else None)
    except (TypeError, ValueError) as error:
        qualifier = " with weighted rows" if is_weighted else ""
        raise ValueError(
            f"scoring={scoring!r} cannot score {n_classes} classes{qualifier}: {error}"
        ) from error
