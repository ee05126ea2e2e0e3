"""The categorical column type."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, product
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from lcnn.common.exceptions import CellTypeError
from lcnn.common.formatting import format_list, quote_value
from lcnn.data.cells import (
    AMBIGUOUS_MISSING_TOKENS,
    MISSING_TOKENS,
    convert_interval_bounds,
    format_cell,
    normalize_whitespace,
)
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
from lcnn.data.columns.statistics import MIN_IDENTIFIER_ROW_COUNT, round_stored_fraction
from lcnn.data.columns.text import TextColumn
from lcnn.data.parsing.categories import (
    UNSEEN_CODE,
    FactorizedCells,
    Vocabulary,
    factorize_cells,
    infer_missing_tokens,
    merge_rare_spellings,
)
from lcnn.data.text.detection import is_text

_MAX_DESCRIPTION_LENGTH = 36
_SUMMARY_CATEGORY_COUNT = 3
_BOOLEAN_SYNONYMS = {"true": "1", "false": "0", "1": "true", "0": "false"}
_CASE_CONVERSIONS: tuple[Callable[[str], str], ...] = (str, str.lower, str.upper, str.capitalize)


@dataclass(frozen=True)
class CategoricalColumn(ColumnType):
    """A column of categories. Its values are the int32 codes of `vocabulary`.

    Attributes
    ----------
    categories : tuple of str
        The sorted categories of the training cells.
    unseen_fraction : float
        The expected fraction of new rows with another category, or 0 if it is small.
    """

    kind = "categorical"
    onnx_description = 'text, "" if missing'
    file_keys: ClassVar[Mapping[str, str]] = {
        "categories": "categories",
        "unseen_fraction": "unseen_fraction",
    }

    categories: tuple[str, ...] = ()
    unseen_fraction: float = 0.0

    @property
    def cardinalities(self) -> tuple[int, ...]:
        """The number of categories of the only feature."""
        return (len(self.categories),)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The mapping from text to codes."""
        return Vocabulary(self.categories, self.missing_tokens)

    def fit(self, context: ParseContext, column_index: int) -> FittedColumn:
        """Collect the categories. Text becomes a `TextColumn`, and an unusable column ignored."""
        cells = context.frame.get_cells(column_index)
        factorized = FactorizedCells(cells)
        missing_tokens = (
            *self.missing_tokens,
            *infer_missing_tokens(set(factorized.texts), context.observed_missing_tokens),
        )
        text_counts = factorized.count_texts(missing_tokens)
        missing_count = len(cells) - text_counts.total()
        is_declared = pa.types.is_dictionary(cells.type)
        if not is_declared and is_text(text_counts):
            return TextColumn(self.name, missing_tokens=missing_tokens).fit(context, column_index)
        if reason := _get_exclusion_reason(text_counts, missing_count, is_declared):
            return FittedColumn(IgnoredColumn(self.name, reason), factorized.indices, missing_count)
        text_counts, notes = merge_rare_spellings(text_counts)
        categories = _select_categories(text_counts)
        # The Good-Turing estimate: new values are as frequent as those that occurred once.
        singleton_count = sum(count == 1 for count in text_counts.values())
        column = replace(
            self,
            categories=categories,
            missing_tokens=missing_tokens,
            unseen_fraction=round_stored_fraction(singleton_count / len(cells)),
        )
        codes = column.vocabulary.encode_cells(factorized)
        return FittedColumn(column, codes, missing_count, notes)

    def parse_cells(self, context: ParseContext, column_index: int) -> np.ndarray:
        """Return the code of each cell."""
        texts, indices = factorize_cells(context.frame.get_cells(column_index))
        return np.fromiter(map(self.vocabulary.encode_raw_text, texts), np.int32).take(indices)

    def encode_values(self, values: np.ndarray) -> ColumnFeatures:
        """Return the codes as the only feature."""
        return ColumnFeatures(codes=[values])

    def append_cell_features(self, cell: Any, features: CellFeatures) -> bool:
        """Append the code of any scalar."""
        try:
            text = format_cell(cell)
        except CellTypeError:
            return False
        features.codes.append(self.vocabulary.encode_raw_text(text or ""))
        return True

    @classmethod
    def add_onnx_nodes(cls, graph: OnnxGraph, values: str, columns: Sequence[Self]) -> list[str]:
        """Look up all columns in one table, whose keys are prefixed with the column's index.

        The result is 0 for an unseen category. Otherwise it is the code plus the column's offset:
        each column takes one index per category and one for missing values, starting at 1.
        """
        prefixes = [""]
        if len(columns) > 1:
            prefixes = [f"{column_index}:" for column_index in range(len(columns))]
            values = graph.add_node("StringConcat", np.array(prefixes, object), values)
        index_by_key, offset = {}, 1
        for prefix, column in zip(prefixes, columns, strict=True):
            for spelling in column._list_spellings():
                code = column.vocabulary.encode_text(normalize_whitespace(spelling))
                if code != UNSEEN_CODE:
                    index_by_key[prefix + spelling] = offset + code
            offset += len(column.categories) + 1
        table = {"keys_strings": list(index_by_key), "values_int64s": list(index_by_key.values())}
        return [graph.add_node("LabelEncoder", values, default_int64=0, **table)]

    def describe_values(self, values: np.ndarray) -> str:
        """Return as many categories as fit in `_MAX_DESCRIPTION_LENGTH` characters."""
        lengths = accumulate(len(quote_value(category)) + 2 for category in self.categories)
        shown_count = sum(length <= _MAX_DESCRIPTION_LENGTH for length in lengths)
        return format_list(self.categories, max(1, shown_count))

    def summarize_values(self, features: ColumnFeatures) -> ValueSummary:
        """Return the frequencies of the most frequent categories and of unseen ones."""
        (codes,) = features.codes
        is_unseen = codes == UNSEEN_CODE
        code_counts = np.bincount(codes[~is_unseen], minlength=len(self.categories) + 1)
        counts, missing_count = code_counts[:-1], code_counts[-1]
        ranked_codes = [code for code in np.argsort(-counts, kind="stable") if counts[code]]
        parts = [
            f"{quote_value(self.categories[code])} {counts[code] / len(codes):.0%}"
            for code in ranked_codes[:_SUMMARY_CATEGORY_COUNT]
        ]
        if len(ranked_codes) > _SUMMARY_CATEGORY_COUNT:
            parts.append(f"{len(ranked_codes) - _SUMMARY_CATEGORY_COUNT:,} more")
        if unseen_fraction := is_unseen.mean():
            parts.append(f"new to the model {unseen_fraction:.1%}")
        return ValueSummary(missing_count / len(codes), ", ".join(parts))

    def _list_spellings(self) -> list[str]:
        """List common spellings of the categories and missing values: ONNX matches exactly."""
        texts = {*self.categories, *self.missing_tokens, ""}
        for category in self.categories:
            texts.add(_BOOLEAN_SYNONYMS.get(category.lower(), category))
            for convert_number in (_format_as_integer, _format_as_float):
                texts.add(convert_interval_bounds(category, convert_number) or category)
                texts.add(convert_number(category))
        paddings = ("", " ")
        spellings = {
            left + convert_case(text) + right
            for text, convert_case, left, right in product(
                texts, _CASE_CONVERSIONS, paddings, paddings
            )
        }
        for token in MISSING_TOKENS | AMBIGUOUS_MISSING_TOKENS:
            spellings.update(convert_case(token) for convert_case in _CASE_CONVERSIONS)
        return sorted(spellings | {"NaN", "NaT", " ?"})


def _format_as_integer(text: str) -> str:
    return text.removesuffix(".0")


def _format_as_float(text: str) -> str:
    return f"{text}.0" if text.lstrip("-").isdigit() else text


def _select_categories(text_counts: Counter[str]) -> tuple[str, ...]:
    """Return the sorted texts, without the singletons if there are many.

    Many singletons, such as names, are uninformative and do not belong in a model file.
    """
    singleton_count = sum(count == 1 for count in text_counts.values())
    min_count = 2 if singleton_count > max(20, text_counts.total() / 5) else 1
    return tuple(sorted(text for text, count in text_counts.items() if count >= min_count))


def _get_exclusion_reason(text_counts: Counter[str], missing_count: int, is_declared: bool) -> str:
    """Return why the column is unusable, or "". A declared categorical is used unless empty."""
    present_count = text_counts.total()
    if not present_count:
        return "empty"
    if is_declared:
        return ""
    if len(text_counts) == 1 and not missing_count:
        return "constant"
    singletons = [text for text, count in text_counts.items() if count == 1]
    word_counts = [text.count(" ") + 1 for text in singletons[:1000]]
    if len(singletons) > present_count / 2 and np.mean(word_counts) >= 5:
        return "free text"
    if present_count >= MIN_IDENTIFIER_ROW_COUNT and len(singletons) > 0.9 * present_count:
        return "an id"
    return ""
