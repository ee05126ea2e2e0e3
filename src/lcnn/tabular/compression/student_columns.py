"""The columns that pruning can remove from a student: the table's, and derived ones."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lcnn.data.preprocessing.feature_map import FeatureMap
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema
from lcnn.engine.dataset import FeatureMatrix
from lcnn.tabular.features.derived.arithmetic import PARAMETERS_PER_FEATURE
from lcnn.tabular.features.derived.features import DerivedFeatures


@dataclass(frozen=True)
class StudentColumns:
    """The columns of the encoded inputs, then one for each table and each arithmetic feature.

    Attributes
    ----------
    feature_map : FeatureMap
        Covers both kinds of column. A derived column's encoder parameters are its stored values.
    dependencies : ndarray of bool, of shape (n_derived_columns, n_encoded_columns)
        Marks the columns that each derived column reads.
    """

    schema: Schema
    features: DerivedFeatures
    feature_map: FeatureMap
    dependencies: np.ndarray

    @classmethod
    def from_features(
        cls, features: DerivedFeatures, schema: Schema, feature_map: FeatureMap
    ) -> Self:
        """Extend `feature_map`, that of the encoded inputs, with `features`."""
        n_arithmetic, n_columns = (
            len(features.arithmetic),
            len(feature_map.encoder_parameter_counts),
        )
        widths = [table.values.shape[1] for table in features.tables] + [1] * n_arithmetic
        sizes = [table.n_parameters for table in features.tables]
        sizes += [PARAMETERS_PER_FEATURE] * n_arithmetic
        derived_indices = np.arange(len(widths)).repeat(widths)
        dependencies = np.zeros((len(widths), n_columns), bool)
        for index, sources in zip(
            derived_indices, features.get_source_columns(schema), strict=True
        ):
            dependencies[index, sources] = True
        feature_map = feature_map._replace(
            dense_sources=np.r_[feature_map.dense_sources, n_columns + derived_indices],
            encoder_parameter_counts=np.r_[feature_map.encoder_parameter_counts, sizes].astype(int),
        )
        return cls(schema, features, feature_map, dependencies)

    @property
    def n_encoded_columns(self) -> int:
        """The number of columns that precede the derived ones."""
        return self.dependencies.shape[1]

    def append_derived_inputs(self, features: FeatureMatrix, rows: ParsedRows) -> FeatureMatrix:
        """Return the inputs of all columns, given the encoded `features` of `rows`."""
        return self.features.append_to(features, rows)

    def propagate_to_sources(self, values: np.ndarray) -> np.ndarray:
        """Raise each column's non-negative value to that of any derived column that reads it."""
        encoded_values, derived_values = np.split(values, [self.n_encoded_columns])
        maxima = (self.dependencies * derived_values[:, None]).max(axis=0, initial=0)
        return np.concatenate([np.maximum(encoded_values, maxima), derived_values])

    def select_features(self, column_mask: np.ndarray) -> DerivedFeatures:
        """Return the marked derived columns, for rows that have only the marked schema columns."""
        schema, features = self.schema, self.features
        table_mask, arithmetic_mask = np.split(
            column_mask[self.n_encoded_columns :], [len(features.tables)]
        )
        tables = [features.tables[index] for index in np.flatnonzero(table_mask)]
        arithmetic = [features.arithmetic[index] for index in np.flatnonzero(arithmetic_mask)]
        numeric_indices, is_numeric_kept = _reindex_features(
            features.numeric_indices, column_mask[schema.numeric_feature_sources]
        )
        categorical_indices, is_categorical_kept = _reindex_features(
            features.categorical_indices, column_mask[schema.categorical_feature_sources]
        )
        new_cell_indices = np.r_[is_numeric_kept, is_categorical_kept].cumsum() - 1

        def reindex_cells(cell_indices: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(new_cell_indices[list(cell_indices)].tolist())

        return DerivedFeatures(
            numeric_indices,
            categorical_indices,
            tuple(replace(item, cell_indices=reindex_cells(item.cell_indices)) for item in tables),
            tuple(
                item._replace(cell_indices=reindex_cells(item.cell_indices)) for item in arithmetic
            ),
        )


def _reindex_features(
    indices: tuple[int, ...], feature_mask: np.ndarray
) -> tuple[tuple[int, ...], np.ndarray]:
    """Return the kept `indices`, counted among the kept features, and a mask of which those are."""
    is_kept = feature_mask[list(indices)]
    return tuple((feature_mask.cumsum() - 1)[list(indices)][is_kept].tolist()), is_kept
