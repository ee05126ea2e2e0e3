"""Detection of columns that identify an entity with several rows, such as a patient.

A category with many levels, such as a zip code, also predicts the label, but new rows are draws
from the same levels. So a column identifies entities only with further evidence: its name, or row
counts, a row order or labels that independent draws would not give.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lcnn.data.columns.identifiers import has_identifier_name
from lcnn.data.columns.numeric import NumericColumn
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema
from lcnn.data.sampling.clustering import (
    build_class_indicators,
    measure_clustering,
    standardize_numbers,
    sum_by_cluster,
)
from lcnn.data.sampling.masking import ColumnMask
from lcnn.data.text.sentences import find_documents
from lcnn.data.text.tokens import factorize_texts

_ENTITY_NAME = re.compile(
    r"(patient|subject|participant|person|speaker|user|customer|client|member|student|employee"
    r"|account|household|device|session|animal|player|driver|author)"
    r"[\W_]*(id|no|nr|nbr|num|number|code|key|name)?\W*",
    re.IGNORECASE,
)
# The minimum number of levels, if the name is that of an entity and otherwise.
_MIN_NAMED_LEVEL_COUNT, _MIN_LEVEL_COUNT = 8, 25
# The minimum fraction of rows whose entity has another row.
_MIN_RECURRING_FRACTION = 0.2
# A level with this many times the mean row count is a placeholder such as "unknown".
_PLACEHOLDER_SIZE_RATIO = 20
# From this intraclass correlation of the label, a network may rely on the column alone.
_MIN_LABEL_CORRELATION = 0.1
# Labels are constant within entities if they differ this fraction as often as between any two rows.
_MAX_LABEL_MISMATCH_RATIO = 0.1
# The variance of the row counts over their mean minus 1 is at least 1 for independent draws.
_MAX_EQUAL_COUNT_DISPERSION = 0.3
_MAX_UNNAMED_NUMERIC_COLUMNS = 100
# Columns whose level counts are within this ratio describe the same entities.
_MAX_LEVEL_COUNT_RATIO = 1.05
# Integers are a measurement, not ids, if they are further apart or the label has a trend in them.
_MAX_ID_GAP, _MIN_TREND_Z_SCORE = 20, 3


class EntityColumn(NamedTuple):
    """A column that identifies entities, and each row's entity index, or -1 if it has none."""

    column_index: int
    codes: np.ndarray


class EntityAnalysis(NamedTuple):
    """The result of `find_entities`.

    Attributes
    ----------
    entity : EntityColumn or None
        The column whose entities a validation split must keep together.
    masks : list of ColumnMask
        The categorical columns that a network could memorize.
    """

    entity: EntityColumn | None
    masks: list[ColumnMask]


def find_entities(schema: Schema, rows: ParsedRows, labels: np.ndarray) -> EntityAnalysis:
    """Find the columns whose repeated values make `rows` dependent. `rows` has no duplicates."""
    indicators, masks = build_class_indicators(labels), []
    candidates: list[tuple[float, int, EntityColumn]] = []
    for column_index, feature_index, codes in _iter_repeating_columns(schema, rows):
        sizes, name = np.bincount(codes[codes >= 0]), schema.columns[column_index].name
        correlation = float(measure_clustering(indicators, codes).correlations.max())
        has_id_name = _has_id_name(name)
        is_numeric = isinstance(schema.columns[column_index], NumericColumn)
        if is_numeric and not has_id_name and correlation:
            correlation -= _measure_neighbor_correlation(indicators, codes)
        is_predictive = correlation >= _MIN_LABEL_CORRELATION
        if has_id_name:
            is_entity = correlation > 0 or _are_numbers_clustered(schema, rows, column_index, codes)
        else:
            is_entity = is_predictive and (
                has_constant_labels(codes, labels) or _has_panel_layout(codes, sizes)
            )
        if is_entity:
            candidates.append((correlation, len(sizes), EntityColumn(column_index, codes)))
        if feature_index is not None and (is_entity or is_predictive):
            text_features = [
                index
                for index, source in enumerate(schema.text_feature_sources)
                if source == column_index
                and is_entity
                and not _are_words_predictive(rows.texts[:, index], codes, indicators)
            ]
            masks.append(ColumnMask((), [feature_index], text_features))
    if not candidates:
        return EntityAnalysis(None, masks)
    # Of nested entities that explain the label about equally, the largest contain the others.
    min_correlation = 0.8 * max(correlation for correlation, *_ in candidates)
    candidates = [candidate for candidate in candidates if candidate[0] >= min_correlation]
    max_level_count = _MAX_LEVEL_COUNT_RATIO * min(candidate[1] for candidate in candidates)
    # An attribute such as an income has slightly fewer levels than the id if entities share one.
    *_, entity = min(
        (candidate for candidate in candidates if candidate[1] <= max_level_count),
        key=lambda candidate: (
            not _has_id_name(schema.columns[candidate[2].column_index].name),
            candidate[2].column_index not in schema.categorical_feature_sources,
            candidate[1],
        ),
    )
    return EntityAnalysis(entity, masks)


def find_numeric_entity_id(
    schema: Schema, rows: ParsedRows, labels: np.ndarray, entity_column: str | None
) -> int | None:
    """Return the index of `entity_column` if it is numeric but only numbers the entities.

    As a number, it would give every later id the label of the last entity.
    """
    names = [schema.columns[index].name for index in schema.numeric_feature_sources]
    if entity_column not in names:
        return None
    feature_index = names.index(entity_column)
    values = rows.numbers[:, feature_index]
    present_rows = np.flatnonzero(np.isfinite(values))
    ids, first_indices = np.unique(values[present_rows], return_index=True)
    if (ids != np.floor(ids)).any():
        return None
    if not _has_id_name(names[feature_index]):
        indicators = build_class_indicators(labels[present_rows[first_indices]])
        ranks = np.arange(len(ids)) - (len(ids) - 1) / 2
        standard_errors = np.sqrt(ranks @ ranks * indicators.var(axis=0))
        has_trend = (np.abs(ranks @ indicators) > _MIN_TREND_Z_SCORE * standard_errors).any()
        if has_trend or np.median(np.diff(ids)) > _MAX_ID_GAP:
            return None
    return schema.numeric_feature_sources[feature_index]


def _has_id_name(name: str) -> bool:
    return bool(_ENTITY_NAME.fullmatch(name)) or has_identifier_name(name)


def _iter_repeating_columns(
    schema: Schema, rows: ParsedRows
) -> Iterator[tuple[int, int | None, np.ndarray]]:
    """Yield the column index, categorical feature index and codes of each possible entity."""
    for feature_index, column_index in enumerate(schema.categorical_feature_sources):
        min_level_count = _get_min_level_count(schema.columns[column_index].name)
        if (cardinality := schema.cardinalities[feature_index]) >= min_level_count:
            codes = rows.codes[:, feature_index]
            codes = _remove_placeholders(np.where(codes < cardinality, codes, -1))
            if _has_recurring_levels(codes, min_level_count):
                yield column_index, feature_index, codes
    for column_index, texts in zip(schema.text_feature_sources, rows.texts.T, strict=True):
        distinct_texts, codes = factorize_texts(texts)
        if find_documents(distinct_texts, np.bincount(codes)).any():  # They have no category.
            codes = _remove_placeholders(np.where(texts == "", -1, codes))
            min_level_count = _get_min_level_count(schema.columns[column_index].name)
            if _has_recurring_levels(codes, min_level_count):
                yield column_index, None, codes
    if not isinstance(rows.numbers, np.ndarray):
        return
    for feature_index, column_index in enumerate(schema.numeric_feature_sources):
        column = schema.columns[column_index]
        min_level_count = _get_min_level_count(column.name)
        is_skipped = (
            feature_index >= _MAX_UNNAMED_NUMERIC_COLUMNS and min_level_count == _MIN_LEVEL_COUNT
        )
        if is_skipped or not isinstance(column, NumericColumn):
            continue
        values = rows.numbers[:, feature_index]
        sorted_values = np.sort(values)
        level_count = np.count_nonzero(sorted_values[1:] > sorted_values[:-1]) + 1
        if min_level_count <= level_count <= (1 - _MIN_RECURRING_FRACTION / 2) * len(values):
            codes = np.where(np.isnan(values), -1, np.unique(values, return_inverse=True)[1])
            codes = _remove_placeholders(codes)
            if _has_recurring_levels(codes, min_level_count):
                yield column_index, None, codes


def _get_min_level_count(name: str) -> int:
    return _MIN_NAMED_LEVEL_COUNT if _ENTITY_NAME.fullmatch(name) else _MIN_LEVEL_COUNT


def _remove_placeholders(codes: np.ndarray) -> np.ndarray:
    """Replace the codes of oversized levels with -1."""
    sizes = np.bincount(codes + 1)
    mean_size = sizes[1:].sum() / max(1, int(np.count_nonzero(sizes[1:])))
    max_size = max(_PLACEHOLDER_SIZE_RATIO * mean_size, 0.02 * len(codes))
    return np.where(sizes[codes + 1] > max_size, -1, codes)


def _has_recurring_levels(codes: np.ndarray, min_level_count: int) -> bool:
    sizes = np.bincount(codes[codes >= 0]).astype(float)
    if sizes[sizes > 1].sum() < _MIN_RECURRING_FRACTION * len(codes):
        return False
    # Kish's effective count, which is small if a few levels have most of the rows.
    return bool(sizes.sum() ** 2 / (sizes @ sizes) >= 0.8 * min_level_count)


def has_constant_labels(codes: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether rows of the same level almost always have the same label."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(codes >= 0))
    order = order[np.argsort(codes[order], kind="stable")]
    is_pair = np.diff(codes[order]) == 0
    first_labels, second_labels = labels[order][:-1][is_pair], labels[order][1:][is_pair]
    class_fractions = np.bincount(first_labels) / len(first_labels)
    chance_mismatch = 1 - class_fractions @ class_fractions
    return bool(
        np.mean(first_labels != second_labels) < _MAX_LABEL_MISMATCH_RATIO * chance_mismatch
    )


def _has_panel_layout(codes: np.ndarray, sizes: np.ndarray) -> bool:
    """Return whether the levels have about equal row counts, or each has consecutive rows."""
    sizes = sizes[sizes > 0]
    run_count = np.count_nonzero(np.diff(codes[codes >= 0])) + 1
    has_equal_counts = sizes.var() < _MAX_EQUAL_COUNT_DISPERSION * (sizes.mean() - 1)
    return bool(has_equal_counts or run_count - len(sizes) <= 0.05 * (sizes - 1).sum())


def _measure_neighbor_correlation(indicators: np.ndarray, codes: np.ndarray) -> float:
    """Return the label correlation of rows with adjacent values, which a smooth effect explains."""
    sums, sizes = sum_by_cluster(indicators, codes), np.bincount(codes[codes >= 0])
    covariances = (sums[1:] * sums[:-1]).sum(axis=0) / max(1, sizes[1:] @ sizes[:-1])
    return max(0.0, float((covariances / indicators.var(axis=0).clip(1e-12)).max()))


def _are_words_predictive(texts: np.ndarray, codes: np.ndarray, indicators: np.ndarray) -> bool:
    """Return whether entities that share a word have similar labels, as people's names do not."""
    first_rows = np.unique(codes, return_index=True)[1]
    pairs = [(row, word) for row in first_rows for word in sorted(set(texts[row].lower().split()))]
    if not pairs:
        return False
    pair_rows, words = zip(*pairs, strict=True)
    word_indices = np.unique(words, return_inverse=True)[1]
    return bool(measure_clustering(indicators[list(pair_rows)], word_indices).is_significant.any())


def _are_numbers_clustered(
    schema: Schema, rows: ParsedRows, column_index: int, codes: np.ndarray
) -> bool:
    """Return whether the other columns identify the entity, as a speaker's recordings do."""
    own_features = np.flatnonzero(np.equal(schema.numeric_feature_sources, column_index))
    numbers = standardize_numbers(rows, own_features.tolist())
    return bool(numbers.size and measure_clustering(numbers, codes).is_significant.any())
