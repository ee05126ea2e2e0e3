"""Estimating the ensemble's performance on new rows, by cross-validating its selection."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lcnn.common.html_tables import render_html_table
from lcnn.data.sampling.design import ValidationDesign
from lcnn.data.sampling.splitting import Fold, assign_stratified_folds
from lcnn.data.sampling.subsampling import sample_row_indices
from lcnn.data.sampling.time_order import has_recent_decline
from lcnn.data.sampling.validation_summary import ValidationSummary
from lcnn.metrics.decision_rule import DecisionRule
from lcnn.metrics.ranking import PositiveClassScores, score_positive_class
from lcnn.tabular.model_selection.candidate import SearchResult
from lcnn.tabular.model_selection.ensemble_weights import select_ensemble_weights
from lcnn.tabular.model_selection.out_of_fold import CalibratedCandidates, calibrate_candidates
from lcnn.tabular.model_selection.scoring import ScoreFunction
from lcnn.theory.calibration import compute_log_loss

# The number of folds in which the calibrations and ensemble weights are cross-validated.
N_SELECTION_FOLDS = 5


class Estimate(NamedTuple):
    """The performance to expect on new rows.

    Attributes
    ----------
    accuracy : float
        The fraction of rows that are classified correctly.
    log_loss : float
        The mean negative log-probability of the true class.
    majority_rate : float
        The accuracy of always predicting the most frequent class.
    n_rows : int
        The number of rows that these were measured on. No row is scored by a network, a
        calibration or ensemble weights that were fitted on it.
    positive_class : PositiveClassScores or None
        With two classes, the average precision, lift, recall and cost of the positive one.
    """

    accuracy: float
    log_loss: float
    majority_rate: float
    n_rows: int
    positive_class: PositiveClassScores | None = None

    def _repr_html_(self) -> str:
        rows = [
            ("accuracy", f"{self.accuracy:.1%}", f"{self.majority_rate:.1%}"),
            ("log-loss", f"{self.log_loss:.3f}", ""),
        ]
        if (scores := self.positive_class) and scores.is_headline:
            if scores.cost is not None:
                rows.insert(
                    0, ("cost per row", f"{scores.cost:.4g}", f"{scores.baseline_cost:.4g}")
                )
            rows[:0] = [
                (
                    f"average precision of {scores.label}",
                    f"{scores.average_precision:.3f}",
                    f"{scores.prevalence:.3f}",
                ),
                ("recall", f"{scores.recall:.1%}", ""),
                ("lift", f"{scores.lift:.1f}", "1.0"),
            ]
        caption = f"Expected on new rows, from cross-validation on {self.n_rows:,} rows."
        return render_html_table(caption, ("score", "model", "constant prediction"), rows, "<>>")


class HeldOutProbabilities(NamedTuple):
    """The ensemble's probabilities for the `rows` of a dataset, none of which it was fitted on."""

    rows: np.ndarray
    proba: np.ndarray


class EstimateScorer(NamedTuple):
    """The labels of a dataset, and how to score them. `sample_weight` excludes class weights."""

    labels: np.ndarray
    classes: np.ndarray
    decision_rule: DecisionRule
    sample_weight: np.ndarray | None

    def estimate_cases(
        self,
        design: ValidationDesign,
        folds: list[Fold],
        cross_validated: HeldOutProbabilities,
        forward: list[HeldOutProbabilities],
        predict_rows: Callable[[np.ndarray], np.ndarray],
    ) -> tuple[ValidationSummary, Estimate, Estimate | None]:
        """Return what was validated, and the estimates for novel rows and for recurring rows.

        `predict_rows` returns the final model's probabilities for indices into the dataset.
        """
        novel = self._score_rows(cross_validated, design.novel_weights)
        novel = novel or self._score_rows(cross_validated)
        assert novel is not None
        recurring: Estimate | None = novel
        if len(copy_rows := design.find_copy_rows()):
            copy_rows = copy_rows[sample_row_indices(len(copy_rows))]
            recurring = self._score_rows(HeldOutProbabilities(copy_rows, predict_rows(copy_rows)))
        elif (is_recurring := design.find_recurring_rows(folds)) is not None:
            recurring = self._score_rows(cross_validated, is_recurring)
        summary, later = self._score_forward_folds(design, forward)
        # A row order is only a proxy for time, so it must not raise the estimate.
        if later and (design.summary.time_order != "rows" or later.accuracy < novel.accuracy):
            return summary, later, recurring
        summary = design.summary._replace(time_order=None, time_column=None)
        return summary, novel, recurring if design.recurring_groups is not None else None

    def _score_forward_folds(
        self, design: ValidationDesign, forward: list[HeldOutProbabilities]
    ) -> tuple[ValidationSummary, Estimate | None]:
        """Score all forward folds together, or the last alone if the accuracy is declining."""
        if design.times is None or not forward:
            return design.summary, None
        pooled = HeldOutProbabilities(*map(np.concatenate, zip(*forward, strict=True)))
        is_correct = self.decision_rule.predict_indices(pooled.proba) == self.labels[pooled.rows]
        is_recent = np.isin(pooled.rows, forward[-1].rows)
        estimates = [self._score_rows(fold, design.distinct_weights) for fold in forward]
        is_declining = estimates[-1] is not None and has_recent_decline(
            design.times[pooled.rows], is_correct, is_recent
        )
        summary = design.summary._replace(
            period_accuracies=tuple(estimate.accuracy for estimate in estimates if estimate),
            is_declining=is_declining,
        )
        if is_declining:
            return summary, estimates[-1]
        return summary, self._score_rows(pooled, design.distinct_weights)

    def _score_rows(
        self, held_out: HeldOutProbabilities, row_weights: np.ndarray | None = None
    ) -> Estimate | None:
        """Score `held_out`, given a weight for each row of the dataset. None if all are 0."""
        rows, proba = held_out
        weights = np.ones(len(rows))
        for factors in (row_weights, self.sample_weight):
            if factors is not None:
                weights *= factors[rows]
        if not weights.any():
            return None
        is_scored = weights > 0
        rows, proba, weights = rows[is_scored], proba[is_scored], weights[is_scored]
        labels, rule = self.labels[rows], self.decision_rule
        class_totals = np.bincount(labels, weights)
        return Estimate(
            accuracy=float(np.average(rule.predict_indices(proba) == labels, weights=weights)),
            log_loss=compute_log_loss(proba, labels, weights),
            majority_rate=float(class_totals.max() / class_totals.sum()),
            n_rows=len(np.unique(rows)),  # A splitter may test a row more than once.
            positive_class=score_positive_class(proba, self.classes, labels, rule, weights),
        )


def cross_validate_selection(
    search_result: SearchResult,
    calibrated: CalibratedCandidates,
    score_function: ScoreFunction | None,
    groups: np.ndarray | None,
    seed: int,
) -> HeldOutProbabilities:
    """Predict each fold of the out-of-fold rows with calibrations and weights fitted on the rest.

    `calibrated` holds the finalists' predictions. Its calibrations cannot be reused: having been
    fitted on all rows, they flatten exactly the candidates that happened to be wrong on them.
    """
    dataset, folds = search_result.dataset, search_result.folds
    unbiased_indices = _find_unbiased_rows(search_result, calibrated.rows)
    rows = calibrated.rows[unbiased_indices]
    selection_folds = assign_stratified_folds(dataset.labels, groups, N_SELECTION_FOLDS, seed)[rows]
    proba = np.empty((len(rows), dataset.n_classes))
    for selection_fold in np.unique(selection_folds):
        is_test = selection_folds == selection_fold
        if is_test.all():  # No rows are left to fit the weights on.
            proba[:] = calibrated.predictions.proba[:, unbiased_indices].mean(axis=0)
            continue
        predictions = calibrate_candidates(
            search_result.finalists, dataset, folds, range(len(folds)), unbiased_indices[~is_test]
        ).predictions.select_rows(unbiased_indices)
        ensemble = select_ensemble_weights(predictions.select_rows(~is_test), score_function)
        proba[is_test] = ensemble.combine_probabilities(predictions.proba[:, is_test])
    return HeldOutProbabilities(rows, proba)


def _find_unbiased_rows(search_result: SearchResult, rows: np.ndarray) -> np.ndarray:
    """Return indices into `rows` that exclude the screening fold, unless no other row is left.

    Screening selected the finalists for their scores on that fold, which are therefore optimistic.
    """
    if search_result.used_screening:
        indices = np.flatnonzero(~np.isin(rows, search_result.folds[0].test_rows))
        if len(indices):
            return indices
    return np.arange(len(rows))
