"""Aggregation of result rows into the cells of summary tables."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from lcnn.paper.runner.result_rows import Row
from lcnn.paper.statistics import compute_interval_half_width

MISSING_CELL = "-"


def get_column(rows: Iterable[Row], column: str) -> np.ndarray:
    """Return the values of `column`, skipping the rows that lack it."""
    return np.array([row[column] for row in rows if column in row])


def index_by_seed(rows: Iterable[Row], column: str) -> dict[tuple[int, int | None], Any]:
    """Return the values of `column` keyed by (seed, fold), for pairing runs."""
    return {(row["seed"], row.get("fold")): row[column] for row in rows if column in row}


def format_mean_std(values: Any, scale: float = 100, format_spec: str = ".2f") -> str:
    """Format `scale * values` as "mean ± sd", ignoring NaN. A single value has no sd."""
    scaled = scale * np.asarray(values, float)
    scaled = scaled[~np.isnan(scaled)]
    if not len(scaled):
        return MISSING_CELL
    mean = f"{scaled.mean():z{format_spec}}"
    if len(scaled) == 1 or np.isinf(scaled).any():
        return mean
    return f"{mean} ± {scaled.std(ddof=1):{format_spec}}"


def format_column(
    rows: Iterable[Row], column: str, scale: float = 100, format_spec: str = ".2f"
) -> str:
    """Format the mean and standard deviation of `column`, by default as a percentage."""
    return format_mean_std(get_column(rows, column), scale, format_spec)


def append_published(cell: str, published_value: float | None, format_spec: str = "g") -> str:
    """Append the paper's value, if there is one, to `cell` in parentheses."""
    return cell if published_value is None else f"{cell} ({published_value:{format_spec}})"


def format_gain(
    rows: Iterable[Row], control_rows: Iterable[Row], n_folds: int | None = None
) -> str:
    """Format the mean paired accuracy difference, in percentage points, and its 95% interval."""
    accuracies = index_by_seed(rows, "accuracy")
    control_accuracies = index_by_seed(control_rows, "accuracy")
    gains = [
        100 * (accuracy - control_accuracies[key])
        for key, accuracy in accuracies.items()
        if key in control_accuracies
    ]
    if not gains:
        return MISSING_CELL
    mean = f"{np.mean(gains):+z.2f}"
    if len(gains) == 1:
        return mean
    return f"{mean} ± {compute_interval_half_width(gains, n_folds):.2f}"


def join_items(items: Iterable[Any]) -> str:
    """Join all `items` with commas."""
    return ", ".join(map(str, items))
