"""`ParsedRows`, the array form of a table that `Schema` produces and `Encoder` consumes."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from lcnn.data.frame import Matrix


@dataclass(frozen=True, slots=True)
class ParsedRows:
    """The numeric, categorical and text features of a batch of rows.

    Attributes
    ----------
    numbers : ndarray or CSR matrix of shape (row_count, numeric_feature_count), float32 or float64
        NaN denotes a missing value. This may be the caller's array, so it must not be modified.
    codes : ndarray of shape (row_count, categorical_feature_count), int32
        0..k-1 for a feature's k categories, k for a missing value and -1 for an unseen category.
    texts : ndarray of shape (row_count, text_feature_count), object
        Normalized strings: folded words, separated by single spaces. "" denotes a missing value.
    """

    numbers: Matrix
    codes: np.ndarray
    texts: np.ndarray = field(default_factory=lambda: np.empty((0, 0), object))

    def __post_init__(self) -> None:
        if not self.texts.shape[1]:
            object.__setattr__(self, "texts", np.empty((len(self.codes), 0), object))

    @classmethod
    def from_matrix(cls, matrix: Matrix) -> Self:
        """Wrap a matrix of numeric features, without copying it."""
        return cls(matrix, np.empty((matrix.shape[0], 0), np.int32))

    def __len__(self) -> int:
        return len(self.codes)

    def take_rows(self, row_indices: np.ndarray | slice) -> ParsedRows:
        """Return the rows at `row_indices`."""
        return ParsedRows(
            self.numbers[row_indices], self.codes[row_indices], self.texts[row_indices]
        )
