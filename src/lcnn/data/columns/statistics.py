"""Statistics that several column types use."""

from collections.abc import Callable

import numpy as np

from lcnn.data.columns.base import ValueSummary

# In fewer rows, all values may differ by chance, so uniqueness does not indicate an identifier.
MIN_IDENTIFIER_ROW_COUNT = 10
# A model stores a column's fraction of missing or unseen values only from this size on.
MIN_STORED_FRACTION = 0.1


def round_stored_fraction(fraction: float) -> float:
    """Return `fraction` as a model stores it."""
    return round(float(fraction), 3) if fraction >= MIN_STORED_FRACTION else 0.0


def summarize_quantiles(
    values: np.ndarray, formatter: Callable[[list[float]], list[str]]
) -> ValueSummary:
    """Summarize the non-NaN `values`. `formatter` receives their minimum, median and maximum."""
    present_values = values[~np.isnan(values)]
    if not len(present_values):
        return ValueSummary(1.0, "")
    quantiles = np.quantile(present_values, [0, 0.5, 1], method="nearest").tolist()
    minimum, median, maximum = formatter(quantiles)
    missing_fraction = 1 - len(present_values) / len(values)
    return ValueSummary(missing_fraction, f"{minimum} to {maximum}, median {median}")
