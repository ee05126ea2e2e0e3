"""Combining `sample_weight` and `class_weight` into one weight per row."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def validate_sample_weight(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Return `sample_weight` as `n_rows` float64 values with a mean of 1, or None for None."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},); got {weights.shape}.")
    return _normalize_weights(weights, "sample_weight")


def compute_row_weights(
    sample_weight: np.ndarray | None, class_weight: Any, classes: np.ndarray, labels: np.ndarray
) -> np.ndarray | None:
    """Return float32 weights with a mean of 1, or None if all rows have the same weight."""
    weights = sample_weight
    if class_weight is not None:
        class_totals = np.bincount(labels, sample_weight)
        class_weights = _compute_class_weights(class_weight, classes, class_totals)
        weights = class_weights[labels] * (1 if sample_weight is None else sample_weight)
        weights = _normalize_weights(weights, "class_weight")
    if weights is None or (weights == weights[0]).all():
        return None
    weights = weights.astype(np.float32)
    weighted_classes = classes[np.flatnonzero(np.bincount(labels, weights))].tolist()
    if len(weighted_classes) < 2:
        raise ValueError(
            f"sample_weight and class_weight leave only one class, {weighted_classes[0]!r}, with "
            "a positive weight. A classifier needs at least two."
        )
    return weights


def _compute_class_weights(
    class_weight: Any, classes: np.ndarray, class_totals: np.ndarray
) -> np.ndarray:
    if isinstance(class_weight, str) and class_weight == "balanced":
        return np.divide(1, class_totals, out=np.zeros(len(class_totals)), where=class_totals > 0)
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            "class_weight must be 'balanced', a dict from label to weight, or None; "
            f"got {class_weight!r}."
        )
    known_labels = list(classes)
    unknown_labels = [label for label in class_weight if label not in known_labels]
    # A class may be absent from a fold of an outer search. But if another class has no entry,
    # the unknown label is probably a misspelling of it.
    if unknown_labels and any(label not in class_weight for label in known_labels):
        raise ValueError(
            f"class_weight has the key {unknown_labels[0]!r}, which is not among the labels "
            f"{classes.tolist()}."
        )
    return np.array([class_weight.get(label, 1) for label in known_labels], np.float64)


def _normalize_weights(weights: np.ndarray, parameter_name: str) -> np.ndarray:
    is_valid = np.isfinite(weights) & (weights >= 0)
    if not is_valid.all():
        raise ValueError(
            f"{parameter_name} must contain finite numbers that are not negative; "
            f"got {weights[~is_valid][0]:g}."
        )
    if not weights.any():
        raise ValueError(
            f"{parameter_name} must contain at least one non-zero weight; got only zeros."
        )
    weights = weights / weights.max()  # The mean of large weights could overflow.
    return weights / weights.mean()
