"""Sums, differences, products and ratios of two numbers, scaled to a bounded range."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

# The names are part of the model file format.
OPERATORS: dict[str, np.ufunc] = {
    "difference": np.subtract,
    "ratio": np.divide,
    "product": np.multiply,
    "sum": np.add,
}
# Features approach ±FEATURE_LIMIT smoothly.
FEATURE_LIMIT = 2.0
# Large enough to saturate a feature. Clipping to it turns a division by 0 into a finite number.
MAX_DEVIATION = 1e12


class ArithmeticFeature(NamedTuple):
    """`(left OPERATOR right - center) * multiplier`, bounded. It is 0 if the result is NaN."""

    operator: str
    cell_indices: tuple[int, ...]
    center: float
    multiplier: float


# Two cells, an operator, a center and a multiplier.
PARAMETERS_PER_FEATURE = 5


@dataclass(frozen=True)
class MergedArithmetic:
    """Several `ArithmeticFeature`s as arrays with an element for each.

    `result_indices` selects each feature's result from those of all `OPERATORS` on all pairs.
    """

    left_indices: np.ndarray
    right_indices: np.ndarray
    result_indices: np.ndarray
    centers: np.ndarray
    multipliers: np.ndarray

    @classmethod
    def from_features(cls, features: Sequence[ArithmeticFeature]) -> Self:
        """Merge one or more `features`."""
        operators, cell_indices, centers, multipliers = zip(*features, strict=True)
        left_indices, right_indices = np.array(cell_indices).T
        operator_indices = np.array([list(OPERATORS).index(name) for name in operators])
        result_indices = operator_indices * len(features) + np.arange(len(features))
        scaling = np.array([centers, multipliers], np.float64)
        return cls(left_indices, right_indices, result_indices, *scaling)

    @np.errstate(all="ignore")
    def compute_features(self, cells: np.ndarray) -> np.ndarray:
        """Return the features of `cells`, of shape (n_rows, n_cells)."""
        left, right = cells.T[self.left_indices], cells.T[self.right_indices]
        results = np.concatenate([operator(left, right) for operator in OPERATORS.values()])
        deviations = (results[self.result_indices].T - self.centers) * self.multipliers
        deviations[np.isnan(deviations)] = 0
        deviations.clip(-MAX_DEVIATION, MAX_DEVIATION, out=deviations)
        return (FEATURE_LIMIT * deviations / (1 + abs(deviations))).astype(np.float32)
