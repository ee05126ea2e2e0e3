"""Text columns that only name an entity, whose tokens would let a network memorize the entities."""

from dataclasses import replace

import numpy as np

from lcnn.data.parsing.categories import UNSEEN_CODE
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema
from lcnn.data.sampling.clustering import build_class_indicators, measure_clustering
from lcnn.data.text.tokens import factorize_texts

# With more rows outside the categories, the tokens are needed to recognize misspellings.
_MAX_UNSEEN_FRACTION = 0.05


def clear_entity_names(
    schema: Schema, rows: ParsedRows, labels: np.ndarray, entity_column: str | None
) -> ParsedRows:
    """Return `rows` without the texts of `entity_column`, unless their words predict the label.

    A product's words generalize to a new product, but a patient's name does not generalize to a
    new patient. An encoder that is fitted on the result has no token for such a column.
    """
    names = [schema.columns[index].name for index in schema.text_feature_sources]
    if entity_column not in names:
        return rows
    text_index = names.index(entity_column)
    column_index = schema.text_feature_sources[text_index]
    if column_index not in schema.categorical_feature_sources:  # Documents have only their tokens.
        return rows
    code_index = schema.categorical_feature_sources.index(column_index)
    if np.mean(rows.codes[:, code_index] == UNSEEN_CODE) > _MAX_UNSEEN_FRACTION:
        return rows
    entity_names, first_rows = np.unique(rows.texts[:, text_index], return_index=True)
    words_by_entity = [sorted(set(name.split())) for name in entity_names]
    _, word_indices = factorize_texts([word for words in words_by_entity for word in words])
    entity_rows = first_rows.repeat(list(map(len, words_by_entity)))
    indicators = build_class_indicators(labels)[entity_rows]
    if measure_clustering(indicators, word_indices).is_significant.any():
        return rows
    texts = rows.texts.copy()
    texts[:, text_index] = ""
    return replace(rows, texts=texts)
