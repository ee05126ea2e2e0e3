"""Exact binomial bounds on the error rate, from unseen rows. They hold for any model."""

from dataclasses import dataclass

from scipy.special import betaincinv

from lcnn.common.parameter_validation import OPEN_FRACTION, validate_parameter

_CONFIDENCE = OPEN_FRACTION.with_description(f"{OPEN_FRACTION.description}, such as 0.95")


@dataclass(frozen=True)
class Certificate:
    """With probability `confidence` or more, the true error rate is at most `upper_bound`.

    Attributes
    ----------
    n_errors : int
        The number of misclassified rows.
    n_rows : int
        The number of rows that were classified.
    confidence : float
        The confidence level of `upper_bound`, in (0, 1).
    n_effective_rows : float or None
        The effective sample size of duplicated or otherwise dependent rows, from which
        `upper_bound` is computed. None means `n_rows`.
    """

    n_errors: int
    n_rows: int
    confidence: float = 0.95
    n_effective_rows: float | None = None

    def __post_init__(self) -> None:
        validate_confidence(self.confidence)

    @property
    def error(self) -> float:
        """The observed error rate."""
        return self.n_errors / self.n_rows

    @property
    def upper_bound(self) -> float:
        """The one-sided Clopper-Pearson upper bound on the true error rate."""
        scale = (self.n_effective_rows or self.n_rows) / self.n_rows
        return compute_error_upper_bound(
            scale * self.n_errors, scale * self.n_rows, self.confidence
        )

    def __repr__(self) -> str:
        return (
            f"Certificate(error={self.error:.4g}, upper_bound={self.upper_bound:.4g}, "
            f"confidence={self.confidence}, n_rows={self.n_rows})"
        )

    def __str__(self) -> str:
        return (
            f"{self.n_errors:,} of {self.n_rows:,} rows are misclassified ({self.error:.2%}). With "
            f"{100 * self.confidence:g}% confidence, the error rate on rows from the same "
            f"distribution is at most {self.upper_bound:.2%}."
        ) + (
            f" The rows are dependent, with effective sample size {self.n_effective_rows:,.0f}."
            if self.n_effective_rows is not None
            else ""
        )


def compute_error_upper_bound(n_errors: float, n_rows: float, confidence: float = 0.95) -> float:
    """Return the one-sided Clopper-Pearson upper bound on the true error rate.

    It holds with probability `confidence` or more, if the rows are independent samples that were
    used neither to fit nor to select the model.
    """
    validate_confidence(confidence)
    if n_errors >= n_rows:
        return 1.0
    return float(betaincinv(n_errors + 1, n_rows - n_errors, confidence))


def compute_proportion_interval(
    count: float, total: float, confidence: float = 0.95
) -> tuple[float, float]:
    """Return the two-sided Clopper-Pearson interval around `count / total`."""
    one_sided_confidence = (1 + confidence) / 2
    return (
        1 - compute_error_upper_bound(total - count, total, one_sided_confidence),
        compute_error_upper_bound(count, total, one_sided_confidence),
    )


def validate_confidence(confidence: float) -> None:
    """Raise a `ValueError` unless 0 < `confidence` < 1."""
    validate_parameter("confidence", confidence, _CONFIDENCE)
