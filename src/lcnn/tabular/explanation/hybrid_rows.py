"""Rows that take some raw columns from one table and the remaining columns from another."""

from typing import Any

import numpy as np
from scipy import sparse

from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema
from lcnn.data.summary.features import scatter_columns


class RowMixer:
    """Combines `rows` with `background` rows, moving all features of a column together.

    Attributes
    ----------
    column_indices : ndarray of int
        The indices in `Schema.columns` of the columns that can differ. Masks refer to this order.
    """

    def __init__(self, schema: Schema, rows: ParsedRows, background: ParsedRows) -> None:
        numeric_sources = np.array(schema.numeric_feature_sources, np.intp)
        self._feature_count = len(numeric_sources)
        self._stored_features: np.ndarray | None = None
        numbers: list[Any] = [rows.numbers, background.numbers]
        if any(map(sparse.issparse, numbers)):  # Only features with a stored value can differ.
            numbers = list(map(sparse.csr_array, numbers))
            self._stored_features = np.union1d(*(matrix.indices for matrix in numbers))
            numbers = [matrix[:, self._stored_features].toarray() for matrix in numbers]
            numeric_sources = numeric_sources[self._stored_features]
        sources = [
            numeric_sources,
            np.array(schema.categorical_feature_sources, np.intp),
            np.array(schema.text_feature_sources, np.intp),
        ]
        self.column_indices = np.unique(np.concatenate(sources))
        self._mask_indices = [np.searchsorted(self.column_indices, indices) for indices in sources]
        self._field_pairs = [
            [np.ascontiguousarray(matrix) for matrix in pair]
            for pair in (numbers, (rows.codes, background.codes), (rows.texts, background.texts))
        ]
        self._shape = (len(rows), len(background), len(self.column_indices))

    def find_differences(self) -> np.ndarray:
        """Return a mask of shape (row_count, background_count, column_count) of unequal cells."""
        is_different = np.zeros(self._shape, bool)
        for (left, right), mask_indices in zip(self._field_pairs, self._mask_indices, strict=True):
            left = left[:, None]
            is_unequal = (left != right) & ((left == left) | (right == right))  # NaN equals NaN.
            row_indices, background_indices, feature_indices = np.nonzero(is_unequal)
            is_different[row_indices, background_indices, mask_indices[feature_indices]] = True
        return is_different

    def mix_rows(
        self, row_indices: np.ndarray, background_indices: np.ndarray, column_masks: np.ndarray
    ) -> ParsedRows:
        """Return the indexed rows where `column_masks` is true, and the background elsewhere.

        `column_masks` has the shape (mask_count, len(row_indices), column_count). The result has
        one row for each combination of its first two axes.
        """
        row_count = len(column_masks) * len(row_indices)
        numbers: Any
        numbers, *other_fields = (
            np.where(
                column_masks.take(mask_indices, axis=2),
                left[row_indices],
                right[background_indices],
            ).reshape(row_count, len(mask_indices))
            for (left, right), mask_indices in zip(
                self._field_pairs, self._mask_indices, strict=True
            )
        )
        if self._stored_features is not None:
            numbers = scatter_columns(numbers, self._stored_features, self._feature_count)
        return ParsedRows(numbers, *other_fields)
