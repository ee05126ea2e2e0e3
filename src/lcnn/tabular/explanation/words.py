"""The effect of each word of a text cell, measured by deleting it."""

import numpy as np

from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.text.words import format_words
from lcnn.tabular.inference.fitted_model import FittedModel

# Of a longer text, only the first distinct words are measured.
MAX_WORD_COUNT = 200
_ROWS_PER_BLOCK = 32


def compute_word_values(
    model: FittedModel, rows: ParsedRows, proba: np.ndarray
) -> dict[str, list[dict[str, np.ndarray]]]:
    """Return `Explanation.word_values`, given the predictions `proba` for `rows`."""
    schema = model.schema_
    word_values: dict[str, list[dict[str, np.ndarray]]] = {}
    for feature_index, column_index in enumerate(schema.text_feature_sources):
        row_values = word_values[schema.columns[column_index].name] = []
        for start in range(0, len(rows), _ROWS_PER_BLOCK):
            block = slice(start, start + _ROWS_PER_BLOCK)
            row_values += _delete_words(model, rows.take_rows(block), proba[block], feature_index)
    return word_values


def _delete_words(
    model: FittedModel, rows: ParsedRows, proba: np.ndarray, feature_index: int
) -> list[dict[str, np.ndarray]]:
    deletions = [
        (row_index, deleted_word, " ".join(word for word in words if word != deleted_word))
        for row_index, words in enumerate(text.split() for text in rows.texts[:, feature_index])
        for deleted_word in list(dict.fromkeys(words))[:MAX_WORD_COUNT]
    ]
    row_values: list[dict[str, np.ndarray]] = [{} for _ in range(len(rows))]
    if deletions:
        row_indices, deleted_words, texts = map(list, zip(*deletions, strict=True))
        variants = rows.take_rows(np.array(row_indices))
        variants.texts[:, feature_index] = texts
        decreases = proba[row_indices] - model.model_.predict_proba(variants)
        for row_index, word, decrease in zip(row_indices, deleted_words, decreases, strict=True):
            row_values[row_index][format_words(word)] = decrease
    return row_values
