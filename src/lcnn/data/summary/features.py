"""The features of `ParsedRows` that have a histogram."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from lcnn.common.lazy_modules import sparse
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema
from lcnn.data.text.words import count_words

# A text's vocabulary is summarized by the hash of one word per row, so no word is stored.
_WORD_BUCKET_COUNT = 16


class Feature(NamedTuple):
    """A numeric or categorical feature, or a statistic of a text feature.

    Attributes
    ----------
    field : {"numbers", "codes", "texts"}
        The field of `ParsedRows`.
    feature_index, column_index : int
        The indices in that field and in `Schema.columns`.
    cardinality : int or None
        The number of codes, or None if the values are numbers. A text's numbers are its word
        counts, and its codes are word hashes.
    """

    field: Literal["numbers", "codes", "texts"]
    feature_index: int
    column_index: int
    cardinality: int | None = None

    def get_values(self, rows: ParsedRows) -> np.ndarray:
        """Return the feature's value in each of `rows`."""
        matrix = getattr(rows, self.field)
        if sparse.issparse(matrix):
            return matrix[:, [self.feature_index]].toarray()[:, 0]
        values = matrix[:, self.feature_index]
        if self.field != "texts":
            return values
        if self.cardinality is None:
            return np.where(values == "", np.nan, count_words(values))
        return np.array([_hash_one_word(text) for text in values], np.int32)


def list_features(schema: Schema, sparse_indices: np.ndarray | None) -> list[Feature]:
    """List the features in the order of the file format. `sparse_indices` limit the numbers."""
    sources = schema.numeric_feature_sources
    numeric_indices = range(len(sources)) if sparse_indices is None else sparse_indices.tolist()
    return [
        *(Feature("numbers", index, sources[index]) for index in numeric_indices),
        *(
            Feature("codes", index, source, schema.cardinalities[index])
            for index, source in enumerate(schema.categorical_feature_sources)
        ),
        *(
            Feature("texts", index, source, cardinality)
            for index, source in enumerate(schema.text_feature_sources)
            for cardinality in (None, _WORD_BUCKET_COUNT)
        ),
    ]


def iter_feature_values(
    features: Iterable[Feature], rows: ParsedRows
) -> Iterator[tuple[Feature, np.ndarray]]:
    """Yield each feature with its values in `rows`."""
    numbers: Any = rows.numbers
    if sparse.issparse(numbers):  # Selecting a column of a CSR matrix scans every stored value.
        rows = replace(rows, numbers=numbers.tocsc())
    for feature in features:
        yield feature, feature.get_values(rows)


def scatter_columns(numbers: np.ndarray, feature_indices: np.ndarray, feature_count: int) -> Any:
    """Return a sparse matrix that has the columns of `numbers` at `feature_indices`."""
    compact = sparse.csr_array(numbers)
    return sparse.csr_array(
        (compact.data, feature_indices[compact.indices], compact.indptr),
        shape=(len(numbers), feature_count),
    )


def _hash_one_word(text: str) -> int:
    """Return the bucket of a pseudorandom word. One word per row keeps the counts independent."""
    if not (words := text.encode().split()):
        return _WORD_BUCKET_COUNT
    return zlib.crc32(words[zlib.adler32(text.encode()) % len(words)]) % _WORD_BUCKET_COUNT
