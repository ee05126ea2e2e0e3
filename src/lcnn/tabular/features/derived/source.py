"""The training rows that derived features are computed from, and their label-free summaries."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from lcnn.data.preprocessing.encoder import Encoder
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.text_encoder import TextEncoder
from lcnn.tabular.features.derived.features import gather_cells
from lcnn.tabular.features.derived.group_tables import tokenize_cells

# A number that fewer rows have identifies no group, so no table holds it, even as a hash.
MIN_VALUE_ROWS = 3
# Class statistics replace the one-hot inputs of a feature with more categories than this. A network
# with both could subtract a row's out-of-fold rate from the memorized one, and read its label.
MAX_ONE_HOT_CATEGORIES = 50


class ColumnGroups(NamedTuple):
    """The rows of one feature, grouped by value."""

    groups: np.ndarray  # The int32 group of each row, or -1 if its value is a rare number.
    tokens: np.ndarray  # The token of each group.


@dataclass(eq=False)
class FeatureSource:
    """The rows of a dataset before encoding, and the features that generators may read.

    A column is an index into the features at `numeric_indices`, then `categorical_indices`.

    Attributes
    ----------
    clusters : ndarray of int, or None
        The statistics that a training row receives exclude all rows with the same code, so
        that they are no more informative than a new cluster's will be.
    masked_rows : ParsedRows or None
        The rows that `EncodedDataset.masked_features` encodes.
    high_cardinality_inputs : ndarray of bool, or None
        Marks the sparse inputs of features with more than `MAX_ONE_HOT_CATEGORIES` categories.
    text_encoders : tuple of TextEncoder
        Those that encoded the dataset's text features.
    """

    rows: ParsedRows
    numeric_indices: np.ndarray
    categorical_indices: np.ndarray
    clusters: np.ndarray | None = None
    masked_rows: ParsedRows | None = None
    high_cardinality_inputs: np.ndarray | None = None
    text_encoders: tuple[TextEncoder, ...] = ()
    _column_groups: dict[int, ColumnGroups] = field(default_factory=dict, init=False)

    @classmethod
    def from_encoder(
        cls,
        rows: ParsedRows,
        encoder: Encoder,
        clusters: np.ndarray | None = None,
        masked_rows: ParsedRows | None = None,
        *,
        excluded_numbers: Collection[int] = (),
        excluded_codes: Collection[int] = (),
    ) -> Self:
        """Offer the dense numbers and the categorical features, except the excluded indices."""
        numeric_indices = np.setdiff1d(np.arange(encoder.dense_number_count), [*excluded_numbers])
        categorical_indices = np.setdiff1d(np.arange(len(encoder.cardinalities)), [*excluded_codes])
        one_hot_features = encoder.one_hot_feature_indices
        is_replaced = encoder.cardinalities[one_hot_features] > MAX_ONE_HOT_CATEGORIES
        is_replaced &= np.isin(one_hot_features, categorical_indices)
        n_sparse_numbers = len(encoder.center) - encoder.dense_number_count
        input_mask = np.pad(
            is_replaced.repeat(np.diff(encoder.one_hot_offsets)), (n_sparse_numbers, 0)
        )
        high_cardinality_inputs = input_mask if input_mask.any() else None
        return cls(
            rows,
            numeric_indices,
            categorical_indices,
            clusters,
            masked_rows,
            high_cardinality_inputs,
            encoder.text_encoders,
        )

    @property
    def n_numbers(self) -> int:
        """The number of numeric columns, which come first."""
        return len(self.numeric_indices)

    @property
    def n_columns(self) -> int:
        """The number of columns."""
        return self.n_numbers + len(self.categorical_indices)

    def get_feature_indices(self, columns: list[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the indices in `ParsedRows.numbers` and `codes` of the sorted `columns`."""
        indices = np.r_[self.numeric_indices, self.categorical_indices][columns].astype(int)
        numeric, categorical = np.split(indices, [np.searchsorted(columns, self.n_numbers)])
        return tuple(numeric.tolist()), tuple(categorical.tolist())

    def get_values(self, column: int) -> np.ndarray:
        """Return the numbers or the category codes of `column` as float64."""
        return gather_cells(self.rows, *self.get_feature_indices([column]))[:, 0]

    def group_rows(self, column: int) -> ColumnGroups:
        """Group all rows by their value of `column`. The result is cached."""
        if column not in self._column_groups:
            tokens, indices, counts = np.unique(
                tokenize_cells(self.get_values(column)), return_inverse=True, return_counts=True
            )
            is_kept = counts >= (MIN_VALUE_ROWS if column < self.n_numbers else 1)
            groups = np.where(is_kept, is_kept.cumsum() - 1, -1).astype(np.int32)
            self._column_groups[column] = ColumnGroups(groups[indices], tokens[is_kept])
        return self._column_groups[column]
