"""Text columns in compression. A student reads tokens, and prunes each like a column of its own."""

from dataclasses import replace

import numpy as np

from lcnn.data.columns.ignored import IgnoredColumn
from lcnn.data.columns.text import TextColumn
from lcnn.data.preprocessing.encoder import Encoder
from lcnn.data.preprocessing.feature_map import FeatureMap, select_columns
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema


def drop_components(encoder: Encoder) -> Encoder:
    """Return `encoder` without the text components, whose projection needs every token."""
    text_encoders = tuple(
        text_encoder.select_tokens(np.ones(len(text_encoder.tokens), bool))
        for text_encoder in encoder.text_encoders
    )
    return replace(encoder, text_encoders=text_encoders)


def add_token_sources(feature_map: FeatureMap, encoder: Encoder) -> FeatureMap:
    """Return `feature_map` with a column for each token of `encoder`, after those of the schema."""
    parameter_counts = feature_map.encoder_parameter_counts
    n_tokens = sum(len(text_encoder.tokens) for text_encoder in encoder.text_encoders)
    token_sources = len(parameter_counts) + np.arange(n_tokens)
    return feature_map._replace(
        sparse_sources=np.concatenate([feature_map.sparse_sources, token_sources]),
        encoder_parameter_counts=np.pad(parameter_counts, (0, n_tokens), constant_values=1),
    )


def select_columns_and_tokens(
    schema: Schema, encoder: Encoder, rows: ParsedRows, mask: np.ndarray
) -> tuple[Schema, Encoder, ParsedRows]:
    """Extend `select_columns` to a `mask` over the columns of `add_token_sources`.

    A text column's own entry in `mask` stands for its categories.
    """
    sizes = [len(schema.columns), *(len(text.tokens) for text in encoder.text_encoders)]
    column_mask, *token_masks = np.split(mask, np.cumsum(sizes)[:-1])
    selected_schema, selected_encoder, selected_rows = select_columns(
        schema, encoder, rows, column_mask
    )
    if not token_masks:
        return selected_schema, selected_encoder, selected_rows
    columns, text_encoders, text_indices = list(selected_schema.columns), [], []
    for text_index, column_index in enumerate(schema.text_feature_sources):
        column, token_mask = schema.columns[column_index], token_masks[text_index]
        assert isinstance(column, TextColumn)
        column = column if column_mask[column_index] else replace(column, categories=())
        if column.categories or token_mask.any():
            columns[column_index] = column
            text_encoders.append(encoder.text_encoders[text_index].select_tokens(token_mask))
            text_indices.append(text_index)
        else:
            columns[column_index] = IgnoredColumn(column.name, "not needed")
    return (
        Schema(columns, schema.has_column_names),
        replace(selected_encoder, text_encoders=tuple(text_encoders)),
        replace(selected_rows, texts=rows.texts[:, text_indices]),
    )
