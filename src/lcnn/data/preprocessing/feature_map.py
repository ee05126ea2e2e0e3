"""The source column of every network input, and preprocessing for a subset of the columns."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from lcnn.data.columns.ignored import IgnoredColumn
from lcnn.data.preprocessing.encoder import Encoder
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.quantile_map import PARAMETERS_PER_KNOT
from lcnn.data.preprocessing.schema import Schema
from lcnn.engine.dataset import FeatureMatrix


class FeatureMap(NamedTuple):
    """Maps the inputs that an `Encoder` produces to the columns of a `Schema`.

    Attributes
    ----------
    dense_sources, sparse_sources : ndarray of int
        For each dense and each sparse input, the index of its source in `Schema.columns`.
        The tokens of text columns are not included.
    encoder_parameter_counts : ndarray of int
        For each column, the number of the encoder's parameters that belong to it.
    """

    dense_sources: np.ndarray
    sparse_sources: np.ndarray
    encoder_parameter_counts: np.ndarray

    @classmethod
    def from_encoder(cls, schema: Schema, encoder: Encoder) -> Self:
        """Return the map for an `encoder` that was fitted on rows parsed by `schema`."""
        numeric_sources = np.array(schema.numeric_feature_sources, np.intp)
        categorical_sources = np.array(schema.categorical_feature_sources, np.intp)
        sparse_indices = encoder.sparse_feature_indices
        dense_numbers = numeric_sources[: encoder.dense_number_count]
        sparse_numbers = numeric_sources[slice(0) if sparse_indices is None else sparse_indices]
        indicators = numeric_sources[encoder.missing_indicator_indices]
        binary_inputs = categorical_sources[encoder.binary_feature_indices]
        one_hot_inputs = categorical_sources[encoder.one_hot_feature_indices].repeat(
            np.diff(encoder.one_hot_offsets)
        )
        component_counts = [text.projection.shape[1] for text in encoder.text_encoders]
        components = np.array(schema.text_feature_sources, np.intp).repeat(component_counts)
        # Each scaled number has a center and a multiplier, and each indicator has an index.
        number_sources = np.r_[dense_numbers, sparse_numbers]
        knots = number_sources[encoder.quantile_map.knot_features].repeat(PARAMETERS_PER_KNOT)
        parameter_sources = np.r_[number_sources.repeat(2 * encoder.is_scaled), knots, indicators]
        return cls(
            dense_sources=np.concatenate([dense_numbers, indicators, binary_inputs]),
            sparse_sources=np.concatenate([sparse_numbers, one_hot_inputs, components]),
            encoder_parameter_counts=np.bincount(parameter_sources, minlength=len(schema.columns)),
        )

    def select_inputs(self, inputs: FeatureMatrix, column_mask: np.ndarray) -> FeatureMatrix:
        """Return the `inputs` whose source columns are marked in `column_mask`."""
        if column_mask.all():
            return inputs
        dense = inputs.dense.compress(column_mask[self.dense_sources], axis=1)
        sparse_indices = np.flatnonzero(column_mask[self.sparse_sources])
        if inputs.sparse is None or not len(sparse_indices):
            return FeatureMatrix(dense)
        return FeatureMatrix(dense, inputs.sparse[:, sparse_indices])


def select_columns(
    schema: Schema, encoder: Encoder, rows: ParsedRows, column_mask: np.ndarray
) -> tuple[Schema, Encoder, ParsedRows]:
    """Return the schema, encoder and rows of a model that reads only the marked columns."""
    numeric_mask = column_mask[schema.numeric_feature_sources]
    categorical_mask = column_mask[schema.categorical_feature_sources]
    selected_encoder = encoder.select_features(numeric_mask, categorical_mask)
    sparse_indices = encoder.sparse_feature_indices
    has_table_columns = encoder.dense_number_count > 0 or len(encoder.cardinalities) > 0
    if sparse_indices is not None and not has_table_columns:
        # A sparse matrix is passed whole: a schema that listed each of its columns would be huge.
        sparse_indices = sparse_indices[numeric_mask[sparse_indices]]
        return schema, replace(selected_encoder, sparse_feature_indices=sparse_indices), rows
    columns = [
        IgnoredColumn(column.name, "not needed") if column.is_used and not is_selected else column
        for column, is_selected in zip(schema.columns, column_mask, strict=True)
    ]
    return (
        Schema(columns, schema.has_column_names),
        selected_encoder,
        ParsedRows(rows.numbers[:, numeric_mask], rows.codes[:, categorical_mask]),
    )
