"""Synthetic texts, which substitute for the training texts that a model does not store."""

import numpy as np

from lcnn.data.preprocessing.text_encoder import TextEncoder
from lcnn.data.text.tokens import is_character_ngram

# Bounds the time to encode the texts.
_MAX_WORD_COUNT = 200


def sample_texts(
    encoder: TextEncoder, word_counts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a normalized text of random known words for each of `word_counts`, or "" for NaN."""
    if not encoder.tokens:
        return np.full(len(word_counts), "", object)
    is_word = np.array([not is_character_ngram(t) and t.count(" ") == 2 for t in encoder.tokens])
    # Compression may have kept only pairs and character n-grams.
    token_indices = np.flatnonzero(is_word) if is_word.any() else np.arange(len(is_word))
    words = np.array([encoder.tokens[index].strip() for index in token_indices], object)
    # A squared weight is proportional to 1 - log(frequency). The highest frequency is taken as 1.
    weights = encoder.weights[token_indices].astype(np.float64)
    frequencies = np.exp(1 - np.square(weights / weights.min()))
    lengths = np.rint(np.nan_to_num(word_counts)).clip(0, _MAX_WORD_COUNT).astype(np.intp)
    sample = rng.choice(words, int(lengths.sum()), p=frequencies / frequencies.sum())
    return np.array([" ".join(part) for part in np.split(sample, lengths.cumsum()[:-1])], object)
