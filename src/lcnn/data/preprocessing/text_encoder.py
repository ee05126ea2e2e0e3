"""`TextEncoder`, which turns one text feature into weighted tokens and their low-rank form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from lcnn.common.lazy_modules import CsrArray, sparse
from lcnn.data.sampling.subsampling import sample_row_indices
from lcnn.data.text.tokens import (
    count_frequent_tokens,
    count_tokens,
    factorize_texts,
    is_character_ngram,
)
from lcnn.data.text.words import count_words
from lcnn.engine.blas_threads import limit_blas_threads

# A token's value is divided by this power of the text's word count. Unlike the L2 norm, that does
# not depend on the other tokens, so compression can remove each by itself. Saved models use it.
LENGTH_EXPONENT = 1 / 3

# The vocabulary of all columns together has this many tokens per row, within these limits.
_TOKENS_PER_ROW, _VOCABULARY_SIZE_RANGE = 3, (20_000, 60_000)
# When the vocabulary is cut, a word or a pair counts as this many times as frequent as an n-gram.
_WORD_PRIORITY = 10
# A word has about ten character n-grams, so each has a lower weight than the word.
_NGRAM_WEIGHT = 0.5
# The root mean square norm of a text's token values, and the components' scale relative to them.
_TOKEN_NORM, _COMPONENT_SCALE = 2.0, 1.5
_MAX_COMPONENTS_PER_COLUMN, _MIN_COMPONENTS_PER_COLUMN, _MAX_COMPONENTS = 32, 8, 192
_MAX_VOCABULARY_ROWS, _MAX_COMPONENT_ROWS = 100_000, 10_000


class TextInputs(NamedTuple):
    """The network inputs of text features, as float32 CSR matrices."""

    components: CsrArray
    tokens: CsrArray


@dataclass(frozen=True, eq=False)
class TextEncoder:
    """The vocabulary of one text feature. Only its class scores depend on the labels.

    Attributes
    ----------
    tokens : tuple of str
        The words, pairs and character n-grams, as defined in `lcnn.data.text.tokens`.
    weights : ndarray of shape (token_count,), float32
        A token's value is `weight * log(1 + count) / word_count ** LENGTH_EXPONENT`.
    projection : ndarray of shape (token_count, component_count + score_count), float16
        The leading right singular vectors of the token values, then the tokens' class log-ratios,
        both scaled.
    score_count : int
        The number of class scores, which `lcnn.tabular.features.text_scores` fits.
    """

    tokens: tuple[str, ...]
    weights: np.ndarray
    projection: np.ndarray
    score_count: int = 0

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        # Cached properties are not pickled.
        return type(self), (self.tokens, self.weights, self.projection, self.score_count)

    @property
    def parameter_count(self) -> int:
        """The number of fitted numbers."""
        return self.weights.size + self.projection.size

    @property
    def score_mask(self) -> np.ndarray:
        """Marks the columns of `projection` that are class scores."""
        return np.arange(self.projection.shape[1], 0, -1) <= self.score_count

    @cached_property
    def index_by_token(self) -> dict[str, int]:
        """The index of each token in `tokens`."""
        return {token: index for index, token in enumerate(self.tokens)}

    def transform(self, texts: np.ndarray) -> TextInputs:
        """Return the inputs of the normalized `texts`. Each distinct text is encoded once."""
        distinct_texts, text_indices = factorize_texts(texts)
        values = self._compute_token_values(distinct_texts)
        components = sparse.csr_array(values @ self._float32_projection)
        return TextInputs(components[text_indices], values[text_indices])

    def replace_scores(self, log_ratios: np.ndarray) -> Self:
        """Return an encoder whose class scores are the token values times `log_ratios`."""
        blocks = [self.projection[:, ~self.score_mask], log_ratios]
        projection = np.concatenate(blocks, axis=1, dtype=np.float16)
        return replace(self, projection=projection, score_count=log_ratios.shape[1])

    def select_tokens(self, token_mask: np.ndarray) -> Self:
        """Return an encoder of the marked tokens, with no components or scores."""
        tokens = tuple(np.array(self.tokens, object)[token_mask])
        return type(self)(tokens, self.weights[token_mask], self.projection[token_mask, :0])

    @cached_property
    def _float32_projection(self) -> np.ndarray:
        return self.projection.astype(np.float32)

    def _compute_token_values(self, texts: Sequence[str]) -> CsrArray:
        values = count_tokens(texts, self.index_by_token)
        length_factors = count_words(texts).clip(1) ** -LENGTH_EXPONENT
        np.log1p(values.data, out=values.data)
        values.data *= self.weights[values.indices]
        values.data *= length_factors.astype(np.float32).repeat(np.diff(values.indptr))
        return values


def fit_text_encoders(texts: np.ndarray) -> tuple[TextEncoder, ...]:
    """Fit an encoder to each column of `texts`. The columns share one limit on the vocabulary."""
    row_count, column_count = texts.shape
    if not column_count:
        return ()
    columns = texts[sample_row_indices(row_count, _MAX_VOCABULARY_ROWS)].T
    row_counts_by_column = list(map(count_frequent_tokens, columns))
    total_size = int(np.clip(_TOKENS_PER_ROW * row_count, *_VOCABULARY_SIZE_RANGE))
    max_size = _compute_size_limit(list(map(len, row_counts_by_column)), total_size)
    component_count = np.clip(
        _MAX_COMPONENTS // column_count, _MIN_COMPONENTS_PER_COLUMN, _MAX_COMPONENTS_PER_COLUMN
    )
    return tuple(
        _fit_text_encoder(column, row_counts, max_size, int(component_count))
        for column, row_counts in zip(columns, row_counts_by_column, strict=True)
    )


def encode_texts(encoders: Sequence[TextEncoder], texts: np.ndarray) -> TextInputs:
    """Return the inputs of all columns of `texts`, side by side."""
    inputs = [encoder.transform(column) for encoder, column in zip(encoders, texts.T, strict=True)]
    return TextInputs(
        *(sparse.hstack(blocks, format="csr") for blocks in zip(*inputs, strict=True))
    )


def _compute_size_limit(sizes: Sequence[int], total_size: int) -> int:
    """Return the largest limit on each of `sizes` that keeps their sum within `total_size`."""
    limits = np.arange(total_size + 1)
    return int(limits[sum(limits.clip(max=size) for size in sizes) <= total_size][-1])


def _fit_text_encoder(
    texts: np.ndarray, row_counts: Mapping[str, int], max_size: int, component_count: int
) -> TextEncoder:
    from sklearn.utils.extmath import randomized_svd  # Prediction does not import scikit-learn.

    def get_rank(token: str) -> tuple[int, str]:
        return -row_counts[token] * (1 if is_character_ngram(token) else _WORD_PRIORITY), token

    tokens = tuple(sorted(row_counts, key=get_rank)[:max_size])
    inverse_frequencies = len(texts) / np.array([row_counts[token] for token in tokens])
    weights = np.sqrt(1 + np.log(inverse_frequencies), dtype=np.float32)
    weights[list(map(is_character_ngram, tokens))] *= _NGRAM_WEIGHT
    encoder = TextEncoder(tokens, weights, np.empty((len(tokens), 0), np.float16))
    texts = texts[texts != ""]
    values = encoder.transform(texts[sample_row_indices(len(texts), _MAX_COMPONENT_ROWS)]).tokens
    if not values.nnz:
        return encoder
    scale = _TOKEN_NORM * np.sqrt(values.shape[0] / np.square(values.data, dtype=float).sum())
    with limit_blas_threads():
        _, singular_values, vectors = randomized_svd(
            values, min(component_count, *values.shape), n_iter=2, random_state=0
        )
    # Beyond the rank, the vectors are rounding noise.
    vectors = vectors[singular_values > 1e-3 * singular_values[0]]
    projection = np.ascontiguousarray(_COMPONENT_SCALE * vectors.T, np.float16)
    return TextEncoder(tokens, (scale * weights).astype(np.float32), projection)
