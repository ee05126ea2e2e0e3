"""The accuracy loss of each student size on held-out rows, and the selection of a size."""

from typing import NamedTuple

import numpy as np
from scipy.special import entr, rel_entr

from lcnn.metrics.decision_rule import DecisionRule, find_rarer_class
from lcnn.metrics.ranking import RankingCurve, is_imbalanced
from lcnn.theory.calibration import compute_log_loss

# The KL divergence may rise by this multiple of `tolerance`, relative to the log-loss scale.
# Selecting by accuracy alone would discard a rare class at no apparent cost.
LOG_LOSS_PER_TOLERANCE = 12


class HeldOutPredictions(NamedTuple):
    """Probabilities on rows that neither the students nor their teacher were trained on."""

    student_proba: np.ndarray  # Shape (n_sizes, n_rows, n_classes), largest size first.
    teacher_proba: np.ndarray  # Shape (n_rows, n_classes).
    labels: np.ndarray
    weights: np.ndarray
    decision_rule: DecisionRule = DecisionRule()

    @property
    def needs_ranking(self) -> bool:
        """Whether there is a threshold or a rare class, so that accuracy is uninformative."""
        if self.teacher_proba.shape[1] != 2 or not np.ptp(self.labels):
            return False
        # Unweighted, because class weights would conceal that a class is rare.
        return self.decision_rule.threshold is not None or is_imbalanced(self.labels.mean())

    def reweight_rows(self, factors: np.ndarray) -> HeldOutPredictions:
        """Return the predictions with `weights` times `factors`, without the rows of weight 0."""
        rows = factors > 0
        return self._replace(
            student_proba=self.student_proba[:, rows],
            teacher_proba=self.teacher_proba[rows],
            labels=self.labels[rows],
            weights=(self.weights * factors)[rows],
        )

    def compute_accuracy(self, proba: np.ndarray) -> np.ndarray:
        """Return the weighted accuracy of `proba`, of shape (..., n_rows, n_classes)."""
        return self._average_rows(self._mark_correct_rows(proba))

    def compute_log_losses(self) -> list[float]:
        """Return the weighted log-loss of each student."""
        return [compute_log_loss(proba, self.labels, self.weights) for proba in self.student_proba]

    def compute_expected_losses(self) -> np.ndarray:
        """Return each student's accuracy loss, assuming the teacher's probabilities are true.

        Counting errors cannot resolve half a point on a few hundred rows. This estimate uses no
        labels, so its variance is far lower, and selecting by it does not bias the accuracy that
        is measured afterwards. With a threshold, the classes are weighted by their implied costs.
        """
        gains = self.teacher_proba * self._compute_class_weights()
        predicted_labels = self.decision_rule.predict_indices(self.student_proba)
        expected_accuracy = gains[np.arange(len(self.labels)), predicted_labels]
        return self._average_rows(gains.max(axis=1) - expected_accuracy)

    def compute_average_precisions(self) -> np.ndarray:
        """Return the average precision on the labels: the teacher's, then each student's."""
        curves = self._build_ranking_curves(self.labels == self._get_positive_index())
        return np.array([curve.compute_average_precision() for curve in curves])

    def compute_ranking_losses(self) -> np.ndarray:
        """Return each student's loss of AUC or of average precision, whichever is larger.

        Like `compute_expected_losses`, it takes the teacher's probabilities as true.
        """
        curves = self._build_ranking_curves(self.teacher_proba[:, self._get_positive_index()])
        scores = np.array(
            [(curve.compute_auc(), curve.compute_average_precision()) for curve in curves]
        )
        return (scores[0] - scores[1:]).max(axis=1)

    def compute_observed_losses(self, n_standard_errors: float = 0) -> np.ndarray:
        """Return each student's accuracy loss on the labels, minus `n_standard_errors`."""
        teacher_correct = self._mark_correct_rows(self.teacher_proba)
        row_losses = teacher_correct - self._mark_correct_rows(self.student_proba)
        row_losses *= self._compute_class_weights()[self.labels]
        mean_losses = self._average_rows(row_losses)
        normalized_weights = self.weights / self.weights.sum()
        variances = np.square(row_losses - mean_losses[:, None]) @ normalized_weights**2
        return mean_losses - n_standard_errors * np.sqrt(variances)

    def compute_divergences(self) -> np.ndarray:
        """Return the mean KL divergence of each student from the teacher."""
        return self._average_rows(rel_entr(self.teacher_proba, self.student_proba).sum(axis=2))

    def compute_log_loss_scale(self) -> float:
        """Return the teacher's expected log-loss, or its gain over the class prior if smaller."""
        teacher_entropy = self._average_rows(entr(self.teacher_proba).sum(axis=1))
        prior_entropy = entr(self._average_rows(self.teacher_proba.T)).sum()
        # Without the constant, a teacher with zero log-loss would require an exact copy.
        return float(min(teacher_entropy + 0.01, prior_entropy - teacher_entropy))

    def _get_positive_index(self) -> int:
        positive_index = self.decision_rule.positive_index
        return find_rarer_class(self.labels) if positive_index is None else positive_index

    def _build_ranking_curves(self, targets: np.ndarray) -> list[RankingCurve]:
        positive_index = self._get_positive_index()
        return [
            RankingCurve.from_scores(proba[:, positive_index], targets, self.weights)
            for proba in (self.teacher_proba, *self.student_proba)
        ]

    def _compute_class_weights(self) -> np.ndarray:
        """Return weights, of mean 1 over the rows, whose accuracy the decision rule maximizes."""
        class_weights = np.ones(self.teacher_proba.shape[1])
        if (threshold := self.decision_rule.threshold) is None:
            return class_weights
        class_weights *= threshold
        class_weights[self._get_positive_index()] = 1 - threshold
        return class_weights / self._average_rows(class_weights[self.labels])

    def _average_rows(self, values: np.ndarray) -> np.ndarray:
        return values @ self.weights / self.weights.sum()

    def _mark_correct_rows(self, proba: np.ndarray) -> np.ndarray:
        return (self.decision_rule.predict_indices(proba) == self.labels).astype(np.float64)


def select_size(
    predictions: HeldOutPredictions, allowed_mask: np.ndarray, tolerance: float | None
) -> tuple[int, bool]:
    """Return the index of the size to use, and whether its accuracy loss is within `tolerance`.

    Only sizes where `allowed_mask` is true are considered. If `tolerance` is None, the size with
    the lowest divergence from the teacher is selected.
    """
    divergences = np.where(allowed_mask, predictions.compute_divergences(), np.inf)
    if tolerance is None:
        return int(divergences.argmin()), True
    # The observed loss guards against a teacher whose probabilities understate the loss.
    losses = np.maximum(
        predictions.compute_expected_losses(),
        predictions.compute_observed_losses(n_standard_errors=2),
    )
    min_loss = losses[allowed_mask].min()
    max_loss = tolerance if min_loss <= tolerance else min_loss + tolerance / 2
    accurate_mask = allowed_mask & (losses <= max_loss)
    if predictions.needs_ranking:
        ranking_losses = predictions.compute_ranking_losses()
        accurate_mask &= ranking_losses <= ranking_losses[accurate_mask].min() + tolerance / 2
    slack = LOG_LOSS_PER_TOLERANCE * tolerance * max(predictions.compute_log_loss_scale(), 0)
    low_divergence_mask = divergences <= divergences[accurate_mask].min() + slack
    size_index = int(np.flatnonzero(accurate_mask & low_divergence_mask)[-1])
    # The expected loss includes the teacher's noise, so a low observed loss also suffices.
    loss = min(losses[size_index], predictions.compute_observed_losses()[size_index])
    return size_index, bool(loss <= tolerance)
