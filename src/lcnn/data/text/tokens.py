"""Tokens: the words, word pairs and character n-grams of normalized text.

Every token is a substring of the text with a space added at each end: " red " is a word,
" red wine " a pair, and " re" and "ine " are character n-grams. A token's count is its number of
occurrences as a substring, which ONNX's TfIdfVectorizer can compute.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count

import numpy as np

from lcnn.common.lazy_modules import CsrArray, sparse
from lcnn.data.text.sentences import find_documents

# A rarer token is never stored: it could identify a training row. A document counts as one row.
MIN_TOKEN_ROW_COUNT = 3
# A longer token or category is never stored, which bounds the depth of TfIdfVectorizer's trie.
MAX_TOKEN_LENGTH = 200
_NGRAM_LENGTHS = (3, 4)


def list_character_ngrams(word: str, length: int) -> list[str]:
    """Return the substrings of `length` characters of the padded `word`, except the whole."""
    padded = f" {word} "
    if len(padded) <= length:
        return []
    return [padded[start : start + length] for start in range(len(padded) - length + 1)]


def is_character_ngram(token: str) -> bool:
    """Return whether `token` is part of a word, as opposed to a word or a pair."""
    return not (token.startswith(" ") and token.endswith(" "))


def factorize_texts(texts: Sequence[str] | np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the distinct `texts` in order of appearance, and each text's index among them."""
    index_by_text: dict[str, int] = defaultdict(count().__next__)
    indices = np.fromiter(map(index_by_text.__getitem__, texts), np.intp, len(texts))
    return list(index_by_text), indices


def count_frequent_tokens(texts: np.ndarray) -> dict[str, int]:
    """Return the tokens of the normalized `texts` that may be stored, with their row counts."""
    distinct_texts, text_indices = factorize_texts(texts)
    index_by_token: dict[str, int] = defaultdict(count().__next__)
    counts = count_tokens(distinct_texts, index_by_token)
    text_counts, has_token = np.bincount(text_indices), counts > 0
    independent_counts = np.where(find_documents(distinct_texts, text_counts), 1, text_counts)
    is_frequent = independent_counts @ has_token >= MIN_TOKEN_ROW_COUNT
    row_counts = (text_counts @ has_token).tolist()
    return {
        token: row_count
        for token, row_count, is_stored in zip(index_by_token, row_counts, is_frequent, strict=True)
        if is_stored and len(token) <= MAX_TOKEN_LENGTH
    }


def count_tokens(texts: Sequence[str], index_by_token: dict[str, int]) -> CsrArray:
    """Return the float32 counts of the tokens in the normalized `texts`, one row for each text.

    A token that `index_by_token` lacks is skipped, or added if that is a defaultdict. Only distinct
    words and pairs are tokenized, and a sparse product sums their tokens for each text.
    """
    words_by_text = [text.split() for text in texts]
    words, word_indices = factorize_texts(list(chain.from_iterable(words_by_text)))
    rows = np.arange(len(texts)).repeat(list(map(len, words_by_text)))
    del words_by_text
    is_pair = rows[:-1] == rows[1:]
    pair_keys = (word_indices[:-1] * len(words) + word_indices[1:])[is_pair]
    distinct_pair_keys, pair_indices = np.unique(pair_keys, return_inverse=True)
    first_indices, second_indices = np.array(np.divmod(distinct_pair_keys, len(words))).tolist()
    pairs = zip(first_indices, second_indices, strict=True)

    # A term is a word or a pair.
    tokens_by_term = chain(
        map(_list_word_tokens, words), ([f" {words[i]} {words[j]} "] for i, j in pairs)
    )
    can_grow = isinstance(index_by_token, defaultdict)
    find_index = index_by_token.__getitem__ if can_grow else index_by_token.get
    token_indices, term_offsets = [], [0]
    for tokens in tokens_by_term:
        token_indices += [index for index in map(find_index, tokens) if index is not None]
        term_offsets.append(len(token_indices))
    term_count = len(term_offsets) - 1
    term_tokens = sparse.csr_array(
        (np.ones(len(token_indices), np.float32), np.array(token_indices, np.intp), term_offsets),
        shape=(term_count, len(index_by_token)),
    )
    term_rows = np.concatenate([rows, rows[1:][is_pair]])
    term_indices = np.concatenate([word_indices, len(words) + pair_indices])
    text_terms = sparse.csr_array(
        (np.ones(len(term_rows), np.float32), (term_rows, term_indices)),
        shape=(len(texts), term_count),
    )
    # Sorted indices give a row the same order of summation in any batch.
    return (text_terms @ term_tokens).sorted_indices()


def _list_word_tokens(word: str) -> list[str]:
    return [f" {word} ", *chain(*(list_character_ngrams(word, n) for n in _NGRAM_LENGTHS))]
