"""The text column type."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, repeat
from typing import Any, ClassVar, Self

import numpy as np

from lcnn.common.formatting import format_count
from lcnn.data.cells import MISSING_TOKENS, format_cell, is_missing
from lcnn.data.columns.base import (
    CellFeatures,
    ColumnFeatures,
    ColumnType,
    FittedColumn,
    OnnxGraph,
    ParseContext,
    ValueSummary,
)
from lcnn.data.columns.ignored import IgnoredColumn
from lcnn.data.parsing.categories import UNSEEN_CODE, factorize_cells
from lcnn.data.text.sentences import find_documents
from lcnn.data.text.tokens import MAX_TOKEN_LENGTH, MIN_TOKEN_ROW_COUNT
from lcnn.data.text.words import WordSplitter, count_words

# The column is also a category if this fraction of its non-missing rows have a repeated value.
_MIN_REPEATED_FRACTION = 0.2
_RE2_WHITESPACE = " \t\n\f\r"


@dataclass(frozen=True)
class TextColumn(ColumnType):
    """A column of text. Its values are normalized strings, with "" for a missing value.

    Attributes
    ----------
    alphabet : str
        The folded characters of at least three training rows. Any other separates words.
    categories : tuple of str
        The sorted values of at least three training rows, or none if few rows have such a value.
        With them, the column has a categorical feature too. Documents are excluded.
    """

    kind = "text"
    text_feature_count = 1
    onnx_description = 'text, "" if missing'
    file_keys: ClassVar[Mapping[str, str]] = {"alphabet": "alphabet", "categories": "categories"}

    alphabet: str = ""
    categories: tuple[str, ...] = ()

    @property
    def cardinalities(self) -> tuple[int, ...]:
        """The number of categories of the categorical feature, if there is one."""
        return (len(self.categories),) if self.categories else ()

    @cached_property
    def missing_pattern(self) -> str:
        """The RE2 expression that matches a missing cell in ONNX."""
        tokens = sorted({*MISSING_TOKENS, *self.missing_tokens})
        return rf"(?i)^\s*(?:{'|'.join(map(re.escape, tokens))})\s*$"

    @cached_property
    def word_splitter(self) -> WordSplitter:
        """The normalizer of the column's cells."""
        return WordSplitter(self.alphabet)

    def fit(self, context: ParseContext, column_index: int) -> FittedColumn:
        """Collect the alphabet and the categories. A column with neither becomes ignored."""
        texts, text_indices = self._factorize_cells(context, column_index)
        row_counts = np.bincount(text_indices, minlength=len(texts)).tolist()
        missing_count = sum(n for text, n in zip(texts, row_counts, strict=True) if not text)
        character_counts: Counter[str] = Counter()
        folding_table = WordSplitter()
        for text, row_count in zip(texts, row_counts, strict=True):
            characters = set("".join(set(text)).translate(folding_table)) - {" "}
            character_counts.update(list(characters) * min(row_count, MIN_TOKEN_ROW_COUNT))
        if not (alphabet := "".join(_select_frequent(character_counts))):
            reason = "empty" if missing_count == len(text_indices) else "too little text"
            return FittedColumn(IgnoredColumn(self.name, reason), text_indices, missing_count)
        column = replace(self, alphabet=alphabet)
        values = column._normalize_texts(texts)[text_indices]
        return FittedColumn(
            replace(column, categories=_select_categories(values)), values, missing_count
        )

    def parse_cells(self, context: ParseContext, column_index: int) -> np.ndarray:
        """Return the normalized text of each cell, as an object array."""
        texts, text_indices = self._factorize_cells(context, column_index)
        return self._normalize_texts(texts)[text_indices]

    def encode_values(self, values: np.ndarray) -> ColumnFeatures:
        """Return the texts, and their codes if the column has categories."""
        if not self.categories:
            return ColumnFeatures(texts=[values])
        codes = map(self._code_by_text.get, values.tolist(), repeat(UNSEEN_CODE), strict=False)
        return ColumnFeatures(codes=[np.fromiter(codes, np.int32, len(values))], texts=[values])

    def append_cell_features(self, cell: Any, features: CellFeatures) -> bool:
        """Append the features of a string or a missing value."""
        if not (isinstance(cell, str) or is_missing(cell)):
            return False
        (text,) = self._normalize_texts(self._clear_missing([format_cell(cell) or ""]))
        features.texts.append(text)
        if self.categories:
            features.codes.append(self._code_by_text.get(text, UNSEEN_CODE))
        return True

    @classmethod
    def add_onnx_nodes(cls, graph: OnnxGraph, values: str, columns: Sequence[Self]) -> list[str]:
        """Return no tensors: the export finds the categories in the same pass as the tokens."""
        return []

    def describe_values(self, values: np.ndarray) -> str:
        """Return the typical length of the texts, and the number of categories."""
        description = _describe_lengths(values)
        if not self.categories:
            return description
        return f"{description}; also {format_count(len(self.categories), 'repeated value')}"

    def summarize_values(self, features: ColumnFeatures) -> ValueSummary:
        """Return the typical length of the texts."""
        (texts,) = features.texts
        return ValueSummary(float(np.mean(texts == "")), _describe_lengths(texts))

    @cached_property
    def _code_by_text(self) -> dict[str, int]:
        return {text: code for code, text in enumerate([*self.categories, ""])}

    def _factorize_cells(
        self, context: ParseContext, column_index: int
    ) -> tuple[list[str], np.ndarray]:
        """Return the distinct cells as strings, with "" if missing, and each row's index."""
        texts, text_indices = factorize_cells(context.frame.get_cells(column_index))
        return self._clear_missing(texts), text_indices

    def _clear_missing(self, texts: Sequence[str]) -> list[str]:
        """Replace the `texts` that match `missing_pattern` with "", without compiling it."""
        tokens = MISSING_TOKENS | {token.lower() for token in self.missing_tokens}
        return ["" if text.strip(_RE2_WHITESPACE).lower() in tokens else text for text in texts]

    def _normalize_texts(self, texts: Sequence[str]) -> np.ndarray:
        words_by_text = map(self.word_splitter.split_words, texts)
        return np.fromiter(map(" ".join, words_by_text), object, len(texts))


def _select_frequent(row_counts: Counter[str]) -> list[str]:
    return sorted(text for text, count in row_counts.items() if count >= MIN_TOKEN_ROW_COUNT)


def _select_categories(values: np.ndarray) -> tuple[str, ...]:
    row_counts = Counter(filter(None, values))
    is_document = find_documents(list(row_counts), np.array(list(row_counts.values()), np.intp))
    documents = set(compress(row_counts, is_document))
    categories = [
        text
        for text in _select_frequent(row_counts)
        if len(text) <= MAX_TOKEN_LENGTH and text not in documents
    ]
    repeated_count = sum(row_counts[category] for category in categories)
    return (
        tuple(categories) if repeated_count >= _MIN_REPEATED_FRACTION * row_counts.total() else ()
    )


def _describe_lengths(texts: np.ndarray) -> str:
    word_counts = count_words(texts[texts != ""])
    if not len(word_counts):
        return ""
    median = np.quantile(word_counts, 0.5, method="nearest")
    return f"median {format_count(int(median), 'word')}, at most {word_counts.max():,}"
