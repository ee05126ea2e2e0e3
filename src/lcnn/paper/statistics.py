"""Statistics for comparing methods: rank tests, confidence intervals and convergence speed."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

# Maps each method to one score per dataset.
type Scores = Mapping[str, Sequence[float] | np.ndarray]

# Equal means can differ by rounding error, which must not break a tie.
_TIE_DECIMALS = 9


class FriedmanResult(NamedTuple):
    """The result of a Friedman test. In `mean_ranks`, 1 is the best rank."""

    statistic: float
    p_value: float
    mean_ranks: dict[str, float]


class WilcoxonResult(NamedTuple):
    """The result of a two-sided Wilcoxon test. A win is a higher score for the control."""

    n_wins: int
    n_ties: int
    n_losses: int
    mean_difference: float
    p_value: float
    holm_p_value: float


def run_friedman_test(scores: Scores) -> FriedmanResult:
    """Test whether three or more methods have equal mean ranks."""
    matrix = np.round(np.array(list(scores.values()), float), _TIE_DECIMALS)
    mean_ranks = stats.rankdata(-matrix, axis=0).mean(axis=1)
    has_differences = np.ptp(matrix, axis=0).any()
    statistic, p_value = stats.friedmanchisquare(*matrix) if has_differences else (0, 1)
    return FriedmanResult(
        float(statistic), float(p_value), dict(zip(scores, mean_ranks.tolist(), strict=True))
    )


def run_wilcoxon_tests(scores: Scores, control: str) -> dict[str, WilcoxonResult]:
    """Test each other method against `control`, with the paper's normal approximation."""
    differences_by_method = {
        method: np.round(np.subtract(scores[control], method_scores), _TIE_DECIMALS)
        for method, method_scores in scores.items()
        if method != control
    }
    p_values = [
        stats.wilcoxon(differences, method="approx").pvalue if differences.any() else 1
        for differences in differences_by_method.values()
    ]
    return {
        method: WilcoxonResult(
            n_wins=int((differences > 0).sum()),
            n_ties=int((differences == 0).sum()),
            n_losses=int((differences < 0).sum()),
            mean_difference=differences.mean(),
            p_value=p_value,
            holm_p_value=holm_p_value,
        )
        for (method, differences), p_value, holm_p_value in zip(
            differences_by_method.items(), p_values, apply_holm_correction(p_values), strict=True
        )
    }


def apply_holm_correction(p_values: Sequence[float]) -> np.ndarray:
    """Adjust `p_values` for multiple comparisons by Holm's step-down method."""
    order = np.argsort(p_values)
    multipliers = np.arange(len(p_values), 0, -1)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * multipliers)
    return adjusted.clip(max=1)


def compute_interval_half_width(differences: Sequence[float], n_folds: int | None = None) -> float:
    """Return the half-width of the 95% interval for the mean of two or more paired differences.

    Cross-validation folds have overlapping training rows, so they vary less than independent
    samples. If `n_folds` is given, the variance gets the correction of Nadeau and Bengio (2003).
    """
    n_pairs = len(differences)
    test_train_ratio = 1 / (n_folds - 1) if n_folds else 0
    quantile = stats.t.ppf(0.975, n_pairs - 1)
    return quantile * np.std(differences, ddof=1) * np.sqrt(1 / n_pairs + test_train_ratio)


def estimate_epochs_to_target(
    target_error: float, epochs: Sequence[float], errors: np.ndarray
) -> float | None:
    """Return the epoch where `errors` first reaches `target_error`, interpolating log(epochs)."""
    is_reached = errors <= target_error
    if not is_reached.any():
        return None
    index = int(is_reached.argmax())
    if index == 0:
        return epochs[0]
    fraction = (errors[index - 1] - target_error) / (errors[index - 1] - errors[index])
    return epochs[index - 1] * (epochs[index] / epochs[index - 1]) ** fraction
