"""From a `SearchResult` to the ensemble. Nothing in this module trains a network."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lcnn.data.preprocessing.encoder import Encoder
from lcnn.engine.network import Network
from lcnn.metrics.decision_rule import DecisionRule
from lcnn.metrics.threshold_selection import DecisionObjective
from lcnn.tabular.inference.ensemble import BLOCK_ROWS, EnsembleMember, EnsembleModel
from lcnn.tabular.model_selection.candidate import Candidate, SearchResult
from lcnn.tabular.model_selection.cv_results import build_cv_results
from lcnn.tabular.model_selection.dead_units import remove_dead_units
from lcnn.tabular.model_selection.ensemble_weights import EnsembleWeights, select_ensemble_weights
from lcnn.tabular.model_selection.estimate import HeldOutProbabilities, cross_validate_selection
from lcnn.tabular.model_selection.out_of_fold import calibrate_candidates
from lcnn.tabular.model_selection.scoring import ScoreFunction
from lcnn.theory.calibration import Calibration


class EnsembleSelection(NamedTuple):
    """The candidates that become members, and the out-of-fold results of their ensemble."""

    member_weights: dict[Candidate, float]
    member_calibrations: dict[Candidate, Calibration]
    mixture_calibration: Calibration
    # Only the estimate needs this, so it can overlap the refits.
    cross_validate: Callable[[], HeldOutProbabilities]
    cv_results: dict[str, Any]
    oof_proba: np.ndarray
    decision_rule: DecisionRule


def select_ensemble(
    search_result: SearchResult,
    score_function: ScoreFunction | None,
    *,
    objective: DecisionObjective,
    groups: np.ndarray | None,
    sample_weight: np.ndarray | None,
    seed: int,
) -> EnsembleSelection:
    """Calibrate and weight the finalists, select the threshold, and prepare the estimate."""
    finalists, folds = search_result.finalists, search_result.folds
    calibrated = calibrate_candidates(finalists, search_result.dataset, folds, range(len(folds)))
    weights, mixture_calibration = select_ensemble_weights(calibrated.predictions, score_function)
    member_indices = np.flatnonzero(weights)
    calibrations = {finalists[index]: calibrated.calibrations[index] for index in member_indices}
    ensemble_weights = EnsembleWeights(weights[member_indices], mixture_calibration)
    oof_proba = _predict_out_of_fold(search_result, calibrations, ensemble_weights)
    decision_rule = objective.fit_rule(oof_proba, search_result.dataset.labels, sample_weight)
    return EnsembleSelection(
        member_weights={finalists[index]: float(weights[index]) for index in member_indices},
        member_calibrations=calibrations,
        mixture_calibration=mixture_calibration,
        cross_validate=partial(
            cross_validate_selection, search_result, calibrated, score_function, groups, seed
        ),
        cv_results=build_cv_results(search_result, calibrated.predictions, weights, score_function),
        oof_proba=oof_proba,
        decision_rule=decision_rule,
    )


def build_ensemble(
    encoder: Encoder,
    selection: EnsembleSelection,
    networks_by_candidate: Mapping[Candidate, list[Network]],
) -> EnsembleModel:
    """Return the model whose members are the selected candidates with their final networks."""
    members = []
    for candidate, weight in selection.member_weights.items():
        networks = networks_by_candidate[candidate]
        if encoder.is_scaled:  # Unscaled inputs can be large enough to activate any unit.
            networks = [remove_dead_units(network) for network in networks]
        calibration = selection.member_calibrations[candidate]
        members.append(EnsembleMember(networks, calibration, candidate.config, weight))
    return EnsembleModel(encoder, members, selection.mixture_calibration)


def _predict_out_of_fold(
    search_result: SearchResult,
    calibrations: Mapping[Candidate, Calibration],
    ensemble_weights: EnsembleWeights,
) -> np.ndarray:
    """Return each row's mean probabilities over the folds that test it, or NaN if none does."""
    dataset = search_result.dataset
    oof_proba = np.zeros((len(dataset.labels), dataset.n_classes))
    for fold_index, (_, test_rows) in enumerate(search_result.folds):
        for start in range(0, len(test_rows), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            member_proba = [
                calibration.compute_probabilities(
                    member.fold_results[fold_index].test_logits[block]
                )
                for member, calibration in calibrations.items()
            ]
            oof_proba[test_rows[block]] += ensemble_weights.combine_probabilities(
                np.array(member_proba)
            )
    with np.errstate(invalid="ignore"):
        oof_proba /= oof_proba.sum(axis=1, keepdims=True)
    return oof_proba
