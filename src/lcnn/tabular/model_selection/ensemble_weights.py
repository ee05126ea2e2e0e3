"""Choosing each candidate's weight in the ensemble from its out-of-fold probabilities."""

from typing import NamedTuple

import numpy as np

from lcnn.tabular.model_selection.out_of_fold import OutOfFoldPredictions
from lcnn.tabular.model_selection.scoring import ScoreFunction
from lcnn.theory.calibration import Calibration

# The strength, in rows, of the prior that all candidates are equal. It matters only on tiny tables.
PRIOR_ROWS = 3
# A candidate with less weight than this does not justify its size.
MIN_WEIGHT = 0.03
MAX_NEWTON_STEPS = 50
# With a scorer, equal weights on this many of the best candidates are also tried.
TOP_CANDIDATE_COUNTS = (8, 4, 2, 1)


class EnsembleWeights(NamedTuple):
    """A weight for each candidate, and the calibration of their weighted mixture."""

    weights: np.ndarray
    calibration: Calibration

    def combine_probabilities(self, proba: np.ndarray) -> np.ndarray:
        """Mix and calibrate `proba`, of shape (n_candidates, n_rows, n_classes)."""
        return self.calibration.compute_probabilities(_compute_log_mixture(self.weights, proba))


def fit_ensemble_weights(predictions: OutOfFoldPredictions) -> np.ndarray:
    """Return the mixture weights that minimize the log-loss, found by Newton's method."""
    proba, labels, sample_weights = predictions
    likelihoods = proba[:, np.arange(len(labels)), labels].astype(np.float64)
    n_candidates, n_rows = likelihoods.shape
    row_weights = (
        np.ones(n_rows) if sample_weights is None else sample_weights / sample_weights.mean()
    )
    # Weaker for a long list, or a grid's many poor candidates would together get a large weight.
    prior = PRIOR_ROWS / max(n_candidates, 10)
    weights = np.full(n_candidates, 1 / n_candidates)
    for _ in range(MAX_NEWTON_STEPS):
        responsibilities = likelihoods * weights[:, None] / (weights @ likelihoods)
        # The last term makes the weights sum to 1 at the optimum, without a constraint.
        gradient = (
            responsibilities @ row_weights + prior - (n_rows + prior * n_candidates) * weights
        )
        hessian = (responsibilities * row_weights) @ responsibilities.T
        relative_step = np.linalg.solve(hessian + prior * np.eye(n_candidates), gradient)
        # No weight falls by more than 90% in one step, so all of them stay positive.
        weights *= 1 + relative_step / max(1, -relative_step.min() / 0.9)
        if gradient @ relative_step < 1e-3:
            break
    weights[weights < min(MIN_WEIGHT, weights.max() / 2)] = 0
    return weights / weights.sum()


def select_ensemble_weights(
    predictions: OutOfFoldPredictions, score_function: ScoreFunction | None
) -> EnsembleWeights:
    """Minimize the log-loss, unless equal weights on the top candidates have a higher score."""
    log_loss_ensemble = _calibrate_mixture(fit_ensemble_weights(predictions), predictions)
    all_proba, labels, sample_weights = predictions
    if score_function is None or len(all_proba) == 1:
        return log_loss_ensemble
    scores = np.array([score_function(proba, labels, sample_weights) for proba in all_proba])
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    top_ensembles = [
        _calibrate_mixture((ranks < count) / count, predictions)
        for count in TOP_CANDIDATE_COUNTS
        if count <= len(ranks)
    ]

    def score_ensemble(ensemble: EnsembleWeights) -> float:
        return score_function(ensemble.combine_probabilities(all_proba), labels, sample_weights)

    return max([log_loss_ensemble, *top_ensembles], key=score_ensemble)


def _calibrate_mixture(weights: np.ndarray, predictions: OutOfFoldPredictions) -> EnsembleWeights:
    log_mixture = _compute_log_mixture(weights, predictions.proba)
    calibration = Calibration(0.0).fit(log_mixture, predictions.labels, predictions.sample_weights)
    return EnsembleWeights(weights, calibration)


def _compute_log_mixture(weights: np.ndarray, proba: np.ndarray) -> np.ndarray:
    return np.log(np.einsum("c,cnk->nk", weights.astype(proba.dtype), proba))
