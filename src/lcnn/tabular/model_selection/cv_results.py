"""The `cv_results_` table. Its column names are public, and are stored in the model file."""

from typing import Any

import numpy as np

from lcnn.tabular.model_selection.candidate import SearchResult
from lcnn.tabular.model_selection.out_of_fold import OutOfFoldPredictions, calibrate_candidates
from lcnn.tabular.model_selection.scoring import ScoreFunction
from lcnn.theory.calibration import compute_log_loss


def build_cv_results(
    search_result: SearchResult,
    finalist_predictions: OutOfFoldPredictions,
    finalist_weights: np.ndarray,
    score_function: ScoreFunction | None,
) -> dict[str, Any]:
    """Return columns with a row for each candidate, scored on the folds that it was fitted on."""
    candidates, finalists = search_result.candidates, search_result.finalists
    results: dict[str, Any] = {
        "params": [candidate.params for candidate in candidates],
        "weight": np.zeros(len(candidates)),
        "n_folds": np.array([len(candidate.fold_results) for candidate in candidates]),
    }
    for name in ("mean_test_score", "log_loss", "error", "mean_fit_time"):
        results[name] = np.full(len(candidates), np.nan)
    results["weight"][[finalist.index for finalist in finalists]] = finalist_weights
    for candidate in candidates:
        if not candidate.fold_results:
            continue
        if candidate in finalists:
            all_proba, labels, weights = finalist_predictions
            proba = all_proba[finalists.index(candidate)]
        else:
            (proba,), labels, weights = calibrate_candidates(
                [candidate],
                search_result.dataset,
                search_result.folds,
                sorted(candidate.fold_results),
            ).predictions
        log_loss = compute_log_loss(proba, labels, weights)
        score = -log_loss if score_function is None else score_function(proba, labels, weights)
        error = np.average(proba.argmax(axis=1) != labels, weights=weights)
        fit_seconds = [result.fit_seconds for result in candidate.fold_results.values()]
        results["mean_test_score"][candidate.index] = score
        results["log_loss"][candidate.index] = log_loss
        results["error"][candidate.index] = error
        results["mean_fit_time"][candidate.index] = np.mean(fit_seconds)
    # Scores on different folds are not comparable, so candidates with more folds rank first.
    order = np.lexsort((-results["mean_test_score"], -results["n_folds"]))
    results["rank_test_score"] = np.argsort(order) + 1
    return results
