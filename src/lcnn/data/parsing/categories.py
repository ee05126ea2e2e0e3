"""Category parsing: grouping spelling variants and mapping cells to integer codes."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from lcnn.common.formatting import format_count, format_list, quote_value
from lcnn.data.cells import (
    AMBIGUOUS_MISSING_TOKENS,
    MISSING_TOKENS,
    format_cell,
    is_string_array,
    normalize_spelling,
    normalize_value,
    normalize_whitespace,
)

UNSEEN_CODE = -1

_MAX_CACHED_TEXT_COUNT = 2**14
_REGION_CODE = re.compile(r"(?!NO)[A-Z]{2}|A[MP][A-Z]{1,2}|ANZ|ASIA|EMEA|EUR|LATAM|MEN?A|ROW")
_NUMERIC_CODE = re.compile(r"[+-]?[\d.]+")
_BINARY_CELL = re.compile(r"0x((?:[0-9a-f]{2})+)")

type _Normalizer = Callable[[str], str]


def factorize_cells(cells: pa.Array) -> tuple[list[str], np.ndarray]:
    """Return the distinct `cells` as strings, then "" for null cells, and each row's index."""
    if pa.types.is_null(cells.type):
        cells = cells.cast(pa.string())
    encoded = cells.dictionary_encode()
    values, indices = encoded.dictionary, encoded.indices
    if pa.types.is_integer(values.type):
        values = values.cast(pa.string())
    texts = values.to_pylist()
    if values.null_count or not is_string_array(values):
        texts = [format_cell(value) or "" for value in texts]
    if indices.null_count or indices.type != pa.int32():
        indices = indices.cast(pa.int32()).fill_null(len(texts))
    return [*texts, ""], indices.to_numpy()


class FactorizedCells:
    """A column as its distinct `texts`, and each row's index in them as `indices`."""

    def __init__(self, cells: pa.Array) -> None:
        texts, self.indices = factorize_cells(cells)
        self.texts = list(map(normalize_whitespace, texts))

    def count_texts(self, missing_tokens: Collection[str] = ()) -> Counter[str]:
        """Count the rows of each text, excluding default and given missing-value tokens."""
        excluded_tokens = _extend_missing_tokens(missing_tokens)
        text_counts: Counter[str] = Counter()
        for text, count in zip(self.texts, np.bincount(self.indices).tolist(), strict=False):
            if count and text.lower() not in excluded_tokens:
                text_counts[text] += count
        return text_counts


class Vocabulary:
    """Maps k categories to the codes 0..k-1, missing values to k and other text to UNSEEN_CODE."""

    def __init__(self, categories: Sequence[str], missing_tokens: Collection[str] = ()) -> None:
        self.categories = categories
        self.missing_code = len(categories)
        self.code_by_category = {category: code for code, category in enumerate(categories)}
        self._missing_tokens = _extend_missing_tokens(missing_tokens)
        self._code_by_raw_text: dict[str, int] = {}

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        # The cache holds cells of the predicted rows, which do not belong in a pickle.
        return type(self), (self.categories, self._missing_tokens)

    def encode_raw_text(self, text: str) -> int:
        """Return the code of `text` with any whitespace. Recent results are cached."""
        if (code := self._code_by_raw_text.get(text)) is None:
            if len(self._code_by_raw_text) >= _MAX_CACHED_TEXT_COUNT:
                self._code_by_raw_text.clear()
            code = self._code_by_raw_text[text] = self.encode_text(normalize_whitespace(text))
        return code

    def encode_text(self, text: str) -> int:
        """Return the code of `text`, whose whitespace must already be normalized."""
        if text in self.code_by_category:
            return self.code_by_category[text]
        if text.lower() in self._missing_tokens:
            return self.missing_code
        if self._has_lossy_categories and (match := _BINARY_CELL.fullmatch(text)):
            text = normalize_whitespace(bytes.fromhex(match[1]).decode(errors="replace"))
        for normalize, code_by_key in self._fallback_tables:
            if (key := normalize(text)) in code_by_key:
                return code_by_key[key]
        return self.missing_code if text.lower() in AMBIGUOUS_MISSING_TOKENS else UNSEEN_CODE

    def encode_cells(self, cells: FactorizedCells) -> np.ndarray:
        """Return the int32 code of each row."""
        return np.array([self.encode_text(text) for text in cells.texts], np.int32)[cells.indices]

    @cached_property
    def _has_lossy_categories(self) -> bool:
        """Whether a category has U+FFFD, which format 1 stored for each invalid byte of a cell."""
        return any("\ufffd" in category for category in self.categories)

    @cached_property
    def _fallback_tables(self) -> list[tuple[_Normalizer, dict[str, int]]]:
        """Lookup tables of normalized categories. Keys that collide map to UNSEEN_CODE."""
        tables: list[tuple[_Normalizer, dict[str, int]]] = []
        for normalize in (normalize_spelling, normalize_value):
            code_by_key: dict[str, int] = {}
            for code, key in enumerate(map(normalize, self.categories)):
                code_by_key[key] = UNSEEN_CODE if key in code_by_key else code
            tables.append((normalize, code_by_key))
        return tables


def merge_rare_spellings(text_counts: Counter[str]) -> tuple[Counter[str], list[str]]:
    """Merge rare spelling variants into the most frequent one. Return the counts and user notes."""
    variants_by_key = defaultdict(list)
    for text, _ in text_counts.most_common():
        variants_by_key[normalize_spelling(text)].append(text)
    merged_counts = text_counts.copy()
    replacements: dict[str, str] = {}
    unmerged_groups = []
    for most_frequent, *variants in variants_by_key.values():
        frequent_count = text_counts[most_frequent]
        max_rare_count = min(frequent_count / 3, max(3, frequent_count / 20))
        if any(text_counts[variant] > max_rare_count for variant in variants):
            unmerged_groups.append([most_frequent, *variants])
            continue
        for variant in variants:
            merged_counts[most_frequent] += merged_counts.pop(variant)
            replacements[variant] = most_frequent

    notes = []
    if replacements:
        example, *other_variants = replacements
        note = (
            f"{quote_value(example)} ({format_count(text_counts[example], 'cell')}) is read as "
            f"{quote_value(replacements[example])}"
        )
        if other_variants:
            note += f", and {format_list(other_variants, 3)} likewise"
        notes.append(note)
    if unmerged_groups:
        example_group, *other_groups = unmerged_groups
        note = f"{format_list(example_group, 4)} look alike but are kept apart as categories"
        if other_groups:
            note += f", as in {format_count(len(other_groups), 'more such case')}"
        notes.append(note)
    return merged_counts, notes


def infer_missing_tokens(
    texts: Collection[str], observed_missing_tokens: Collection[str]
) -> tuple[str, ...]:
    """Return the ambiguous tokens among a column's distinct `texts` that denote missing values.

    A token does if it is in `observed_missing_tokens`, those of the table's numeric and date
    columns. `NA` also does among numeric codes. The exceptions: `None` and `unknown` are too often
    valid categories, `NA` next to `EU` is a region, and `-` next to `+` is a sign.
    """
    all_tokens = MISSING_TOKENS | AMBIGUOUS_MISSING_TOKENS
    categories = [text for text in texts if text.lower() not in all_tokens]

    def matches_majority(pattern: re.Pattern[str]) -> bool:
        match_count = sum(bool(pattern.fullmatch(category)) for category in categories)
        return 2 * match_count >= max(len(categories), 1)

    missing_tokens = {token for token in observed_missing_tokens if token in texts}
    if "NA" in texts and matches_majority(_REGION_CODE):
        missing_tokens.discard("NA")
    elif "NA" in texts and matches_majority(_NUMERIC_CODE):
        missing_tokens.add("NA")
    excluded_tokens = {"none", "unknown", *MISSING_TOKENS} | ({"-"} if "+" in texts else set())
    return tuple(sorted(token for token in missing_tokens if token.lower() not in excluded_tokens))


def _extend_missing_tokens(extra_tokens: Collection[str]) -> frozenset[str]:
    return MISSING_TOKENS | {token.lower() for token in extra_tokens}
