"""Validation forward in time: the ensemble's main members, refitted on earlier rows only."""

import numpy as np

from lcnn.data.sampling.splitting import Fold
from lcnn.tabular.model_selection.candidate import Candidate
from lcnn.tabular.model_selection.ensemble_builder import EnsembleSelection
from lcnn.tabular.model_selection.ensemble_weights import EnsembleWeights
from lcnn.tabular.model_selection.estimate import HeldOutProbabilities
from lcnn.tabular.model_selection.scheduler import FitScheduler, Stage

# The highest-weighted members stand for the ensemble, until they reach this weight or count.
MIN_TOTAL_WEIGHT, MAX_MEMBER_COUNT = 0.5, 3

FORWARD_STAGE = Stage(time_fraction=0.85, progress_fraction=0.9)


def predict_forward(
    selection: EnsembleSelection, folds: list[Fold], scheduler: FitScheduler
) -> list[HeldOutProbabilities]:
    """Return the probabilities of the test rows of each of `folds` that could be fitted."""
    if not folds:
        return []
    logits_by_fold = scheduler.fit_on_forward_folds(
        _select_members(selection), folds, FORWARD_STAGE
    )
    results = []
    for fold, member_logits in zip(folds, logits_by_fold, strict=True):
        if not member_logits:
            continue
        member_proba = [
            selection.member_calibrations[member].compute_probabilities(logits)
            for member, logits in member_logits.items()
        ]
        weights = np.array([selection.member_weights[member] for member in member_logits])
        ensemble = EnsembleWeights(weights / weights.sum(), selection.mixture_calibration)
        proba = ensemble.combine_probabilities(np.array(member_proba))
        results.append(HeldOutProbabilities(fold.test_rows, proba))
    return results


def _select_members(selection: EnsembleSelection) -> list[Candidate]:
    weights = selection.member_weights
    members = sorted(weights, key=lambda member: -weights[member])[:MAX_MEMBER_COUNT]
    total_weights = np.cumsum([weights[member] for member in members])
    return members[: np.searchsorted(total_weights, MIN_TOTAL_WEIGHT) + 1]
