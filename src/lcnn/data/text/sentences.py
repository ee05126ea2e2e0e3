"""Sentences, whose copies count as one row when deciding what a model may store."""

from collections.abc import Sequence

import numpy as np

# Values of this many words are sentences.
MIN_SENTENCE_WORD_COUNT = 5
# A sentence in this many rows is a category label, such as a predefined answer, not a document.
_MIN_LABEL_ROW_COUNT = 50
# Fewer distinct sentences that all repeat share too few tokens to be distinguished by them.
_MIN_DISTINCT_COUNT = 30


def find_documents(texts: Sequence[str], row_counts: np.ndarray) -> np.ndarray:
    """Return a mask of the documents: the infrequent sentences of a column of mostly sentences.

    `texts` are a column's distinct normalized values, and `row_counts` their numbers of rows.
    """
    is_present = np.array([bool(text) for text in texts], bool)
    is_sentence = np.array([_is_sentence(text) for text in texts], bool)
    min_count = min(_MIN_DISTINCT_COUNT, row_counts[is_present].sum() / 2)
    if is_present.sum() < min_count or 2 * is_sentence.sum() <= is_present.sum():
        return np.zeros(len(texts), bool)
    return np.logical_and(is_sentence, row_counts < _MIN_LABEL_ROW_COUNT)


def _is_sentence(text: str) -> bool:
    """Return whether the normalized `text` has enough words, not counting ASCII punctuation."""
    words = text.split(maxsplit=4 * MIN_SENTENCE_WORD_COUNT)
    word_count = sum(len(word) > 1 or word.isalnum() or not word.isascii() for word in words)
    return word_count >= MIN_SENTENCE_WORD_COUNT
