"""Scoring of predicted probabilities against true labels.

Labels are indices into the model's classes. A negative label is one that the model does not have,
and always counts as an error.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.metrics.decision_rule import DecisionRule
from lcnn.metrics.effective_size import RowDependence
from lcnn.metrics.ranking import PositiveClassScores, score_positive_class
from lcnn.metrics.training_overlap import TrainingOverlap, estimate_training_overlap
from lcnn.theory.certificate import compute_error_upper_bound


# The field names of both dataclasses are the keys that `lcnn evaluate --json` prints.
@dataclass(frozen=True)
class ClassScores:
    """The scores of one class. A score that the rows leave undefined is None.

    Attributes
    ----------
    rows : int
        The number of rows whose true label is this class.
    precision : float or None
        The fraction of the predictions of this class that are correct.
    recall : float or None
        The fraction of the rows of this class that are predicted correctly.
    """

    rows: int
    precision: float | None
    recall: float | None


@dataclass(frozen=True)
class Scores:
    """A model's scores on labeled rows. A score that the rows leave undefined is None.

    Attributes
    ----------
    rows : int
        The number of rows scored.
    accuracy : float
        The fraction of rows predicted correctly.
    majority_rate : float
        The accuracy of always predicting the most frequent label of these rows.
    balanced_accuracy : float
        The mean recall over the labels that occur.
    log_loss : float or None
        The mean over the rows whose label is one of the model's classes.
    auc : float or None
        The mean one-vs-rest ROC AUC over the classes that occur.
    seen_share : float
        The estimated fraction of rows that equal a training row.
    error_bound : float or None
        A one-sided 95% upper bound on the error. None on training rows, where it would not hold.
    classes : dict of str to ClassScores
        The scores of each class, by label.
    positive_class : PositiveClassScores or None
        With two classes, the average precision, lift, recall and cost of the positive one.
    effective_rows : float or None
        The effective sample size of dependent rows. None if they are independent.
    """

    rows: int
    accuracy: float
    majority_rate: float
    balanced_accuracy: float
    log_loss: float | None
    auc: float | None
    seen_share: float
    error_bound: float | None
    classes: dict[str, ClassScores]
    positive_class: PositiveClassScores | None = None
    effective_rows: float | None = None


def score_model(
    model: Any,
    parsed: ParsedRows,
    true_labels: np.ndarray,
    decision_rule: DecisionRule,
    dependence: RowDependence,
    proba: np.ndarray | None = None,
) -> Scores:
    """Score a fitted tabular `model` on `parsed`, whose probabilities may be given as `proba`."""
    proba = model.predict_proba(parsed) if proba is None else proba
    overlap = estimate_training_overlap(model, parsed)
    scores = score_probabilities(proba, model.classes_, true_labels, decision_rule, overlap)
    is_error = decision_rule.predict_indices(proba) != true_labels
    if (row_count := dependence.count_effective_rows(parsed, is_error)) >= scores.rows:
        return scores
    bound = compute_error_upper_bound(is_error.mean() * row_count, row_count)
    return replace(
        scores, error_bound=bound if overlap.is_unseen else None, effective_rows=row_count
    )


def score_probabilities(
    proba: np.ndarray,
    classes: Any,
    true_labels: np.ndarray,
    decision_rule: DecisionRule,
    overlap: TrainingOverlap,
) -> Scores:
    """Score `proba`, of shape (n_rows, n_classes), whose columns are labeled by `classes`."""
    n_rows, n_classes = proba.shape
    predicted_labels = decision_rule.predict_indices(proba)
    known_mask, correct_mask = true_labels >= 0, predicted_labels == true_labels
    true_counts, predicted_counts, correct_counts = (
        np.bincount(labels, minlength=n_classes).tolist()
        for labels in (true_labels[known_mask], predicted_labels, predicted_labels[correct_mask])
    )
    class_scores = {
        str(label): ClassScores(
            rows=n_true,
            precision=_divide_or_none(n_correct, n_predicted),
            recall=_divide_or_none(n_correct, n_true),
        )
        for label, n_true, n_predicted, n_correct in zip(
            classes, true_counts, predicted_counts, correct_counts, strict=True
        )
    }
    recalls = [scores.recall for scores in class_scores.values() if scores.recall is not None]
    label_counts = np.unique(true_labels, return_counts=True)[1]
    total_log_loss = -np.log(proba[known_mask, true_labels[known_mask]], dtype=float).sum()
    n_errors = int((~correct_mask).sum())
    return Scores(
        rows=n_rows,
        accuracy=float(correct_mask.mean()),
        majority_rate=float(label_counts.max() / n_rows),
        balanced_accuracy=sum(recalls) / len(label_counts),
        log_loss=_divide_or_none(total_log_loss, int(known_mask.sum())),
        auc=_compute_mean_auc(proba, true_labels),
        seen_share=overlap.seen_fraction,
        error_bound=compute_error_upper_bound(n_errors, n_rows) if overlap.is_unseen else None,
        classes=class_scores,
        positive_class=score_positive_class(proba, classes, true_labels, decision_rule),
    )


def compute_percentile_ranks(scores: np.ndarray, reference_scores: np.ndarray) -> np.ndarray:
    """Return the fraction of `reference_scores` below each score, counting a tie as one half.

    The mean rank of the positives' scores among the negatives' scores is the ROC AUC.
    """
    ordered = np.sort(reference_scores)
    doubled_ranks = ordered.searchsorted(scores) + ordered.searchsorted(scores, "right")
    return doubled_ranks / (2 * len(ordered))


def _divide_or_none(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


def _compute_mean_auc(proba: np.ndarray, true_labels: np.ndarray) -> float | None:
    present_labels = np.unique(true_labels)
    if len(present_labels) < 2 or present_labels[-1] < 0:
        return None
    aucs = []
    for label in present_labels[present_labels >= 0]:
        scores, class_mask = proba[:, label], true_labels == label
        aucs.append(compute_percentile_ranks(scores[class_mask], scores[~class_mask]).mean())
    return float(np.mean(aucs))
