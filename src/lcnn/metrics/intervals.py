"""95% confidence intervals for the scores, computed without resampling."""

from typing import NamedTuple, Self

import numpy as np

from lcnn.metrics.evaluation import Scores, compute_percentile_ranks
from lcnn.theory.certificate import compute_proportion_interval

Z_95 = 1.96


class Interval(NamedTuple):
    """An estimate with its 95% confidence interval.

    Attributes
    ----------
    value : float
        The point estimate.
    low, high : float
        The limits of the interval.
    """

    value: float
    low: float
    high: float

    @classmethod
    def from_proportion(cls, count: float, total: float) -> Self:
        """Return `count / total` with its exact Clopper-Pearson interval."""
        return cls(count / total, *compute_proportion_interval(count, total))


def compute_score_intervals(
    scores: Scores, proba: np.ndarray, true_labels: np.ndarray, predicted_labels: np.ndarray
) -> dict[str, Interval]:
    """Return an interval for each of `scores` that is not None, keyed by its field name."""
    label_codes = np.unique(true_labels, return_inverse=True)[1]
    class_sizes = np.bincount(label_codes)
    correct_counts = np.bincount(label_codes, predicted_labels == true_labels)
    # Smoothing by half a row gives a small class without errors a nonzero variance.
    recalls = (correct_counts + 0.5) / (class_sizes + 1)
    recall_variance = np.sum(recalls * (1 - recalls) / class_sizes) / len(class_sizes) ** 2
    intervals = {
        "accuracy": Interval.from_proportion(correct_counts.sum(), len(true_labels)),
        "balanced_accuracy": _approximate_as_proportion(
            scores.balanced_accuracy, recall_variance, recalls.mean()
        ),
    }
    if scores.auc is not None:
        # The variance would vanish at an AUC of 0 or 1, so the AUC is smoothed likewise.
        min_class_size = class_sizes.min()
        smoothed_auc = (scores.auc * min_class_size + 0.5) / (min_class_size + 1)
        auc_variance = _compute_auc_variance(proba, true_labels)
        if scores.auc in (0, 1):
            auc_variance = max(smoothed_auc * (1 - smoothed_auc) / min_class_size, auc_variance)
        intervals["auc"] = _approximate_as_proportion(scores.auc, auc_variance, smoothed_auc)
    if scores.log_loss is not None:
        known_mask = true_labels >= 0
        row_losses = -np.log(proba[known_mask, true_labels[known_mask]])
        intervals["log_loss"] = _compute_skewed_mean_interval(row_losses)
    if scores.effective_rows is None:
        return intervals
    factor = np.sqrt(scores.rows / scores.effective_rows)
    intervals = {
        name: Interval(
            value,
            max(0, value - factor * (value - low)),
            min(np.inf if name == "log_loss" else 1, value + factor * (high - value)),
        )
        for name, (value, low, high) in intervals.items()
    }
    accuracy = Interval.from_proportion(
        scores.accuracy * scores.effective_rows, scores.effective_rows
    )
    return intervals | {"accuracy": accuracy}


def _compute_skewed_mean_interval(losses: np.ndarray) -> Interval:
    """Apply Hall's cubic correction to the t statistic, since confident errors skew `losses`."""
    mean, std, sqrt_n_rows = losses.mean(), losses.std() + 1e-300, np.sqrt(len(losses))
    skew = max(np.mean(((losses - mean) / std) ** 3) / sqrt_n_rows, 1e-6)
    t_quantiles = 3 / skew * (np.cbrt(1 + skew * (np.array([Z_95, -Z_95]) - skew / 6)) - 1)
    return Interval(mean, *(mean - t_quantiles * std / sqrt_n_rows).clip(0))


def _approximate_as_proportion(value: float, variance: float, smoothed_value: float) -> Interval:
    """Return the exact interval of a proportion whose sample size would give it `variance`."""
    effective_n_rows = smoothed_value * (1 - smoothed_value) / max(variance, 1e-12)
    return Interval(value, *compute_proportion_interval(value * effective_n_rows, effective_n_rows))


def _compute_auc_variance(proba: np.ndarray, true_labels: np.ndarray) -> float:
    """Return DeLong's variance, from each row's influence on the mean AUC over classes."""
    present_labels = np.unique(true_labels[true_labels >= 0])
    influence = np.zeros(len(true_labels))
    for label in present_labels:
        scores, class_mask = proba[:, label], true_labels == label
        for row_mask, sign in ((class_mask, 1), (~class_mask, -1)):
            ranks = compute_percentile_ranks(scores[row_mask], scores[~row_mask])
            influence[row_mask] += sign * (ranks - ranks.mean()) / row_mask.sum()
    return float(np.sum((influence / len(present_labels)) ** 2))
