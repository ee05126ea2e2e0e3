"""Rows as the model sees them when their id is unseen or their date is later than any trained on.

A network trains on both versions of each row, so that it uses an id or a date where that helps, and
is as accurate as a network without the column elsewhere.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lcnn.data.columns.date_coverage import compute_coverage
from lcnn.data.columns.dates import DateColumn, are_times_of_day
from lcnn.data.parsing.categories import UNSEEN_CODE
from lcnn.data.parsing.date_scan import SECONDS_PER_DAY
from lcnn.data.preprocessing.encoder import Encoder
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema
from lcnn.data.sampling.clustering import build_class_indicators, sum_by_cluster

_YEAR_DAY_INDEX, _WEEKDAY_INDEX, _HOUR_INDEX = 1, 2, 3
# The width of the bins in which the class rates of each cyclic calendar feature are compared.
_BIN_WIDTHS = {_YEAR_DAY_INDEX: 14, _WEEKDAY_INDEX: 1, _HOUR_INDEX: 2}
# The fraction of rows whose bin must occur in another cycle too, for a pattern to be testable.
_MIN_REPLICATED_FRACTION = 0.7
# The fraction of the label's variance that a periodic feature may cost on other cycles.
_MAX_PERIODIC_LOSS = 0.002
# With several maskable columns, the probability that a masked row hides each of them.
_COLUMN_MASK_RATE = 0.6


class ColumnMask(NamedTuple):
    """The features that one column loses, as indices into the arrays of `ParsedRows`.

    A text is replaced by a random row's, because an unseen name has tokens too.
    """

    numeric_features: Sequence[int] = ()
    categorical_features: Sequence[int] = ()
    text_features: Sequence[int] = ()


def restrict_dates(schema: Schema, rows: ParsedRows, labels: np.ndarray) -> Schema:
    """Return `schema` with each date column restricted to the dates and seasons of `rows`."""
    columns = list(schema.columns)
    for column_index, column in enumerate(columns):
        if isinstance(column, DateColumn):
            start = schema.numeric_feature_sources.index(column_index)
            features = rows.numbers[:, start : start + column.numeric_feature_count]
            is_known = ~np.isnan(features[:, 0])
            features, indicators = features[is_known].T, build_class_indicators(labels[is_known])
            if not are_times_of_day(features[0] * SECONDS_PER_DAY):
                periodic_features = [
                    index for index in _BIN_WIDTHS if _is_periodic(features, index, indicators)
                ]
                columns[column_index] = replace(
                    column,
                    coverage=compute_coverage(list(features)),
                    periodic_features=tuple(periodic_features),
                )
    return schema if columns == schema.columns else Schema(columns, schema.has_column_names)


def list_date_masks(schema: Schema) -> list[ColumnMask]:
    """Return the features of each date column that are missing on a later date."""
    masks = []
    for column_index, column in enumerate(schema.columns):
        if isinstance(column, DateColumn) and column.coverage:
            start = schema.numeric_feature_sources.index(column_index)
            offsets = set(range(column.numeric_feature_count)) - set(column.periodic_features)
            masks.append(ColumnMask([start + offset for offset in sorted(offsets)]))
    return masks


def add_mask_indicators(encoder: Encoder, masks: Sequence[ColumnMask]) -> Encoder:
    """Return `encoder` with an input that distinguishes each masked date from the median date."""
    features = [feature for mask in masks for feature in mask.numeric_features[:1]]
    indices = np.union1d(encoder.missing_indicator_indices, features).astype(np.int32)
    return replace(encoder, missing_indicator_indices=indices)


def apply_masks(
    rows: ParsedRows, masks: Sequence[ColumnMask], is_masked: np.ndarray | None = None
) -> ParsedRows:
    """Return a copy of `rows` with `masks` applied.

    `is_masked`, of shape (len(masks), len(rows)), selects the rows of each mask. None selects all.
    """
    has_numbers = any(mask.numeric_features for mask in masks)
    numbers, codes = rows.numbers.copy() if has_numbers else rows.numbers, rows.codes.copy()
    texts = rows.texts.copy()
    for index, mask in enumerate(masks):
        selection = slice(None) if is_masked is None else is_masked[index]
        for feature_index in mask.numeric_features:
            numbers[selection, feature_index] = np.nan
        for feature_index in mask.categorical_features:
            codes[selection, feature_index] = UNSEEN_CODE
        for feature_index in mask.text_features:
            shuffled_texts = np.random.default_rng(0).permutation(rows.texts[:, feature_index])
            texts[selection, feature_index] = shuffled_texts[selection]
    return replace(rows, numbers=numbers, codes=codes, texts=texts)


def draw_mask_selection(mask_count: int, row_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `is_masked` for `apply_masks`, with a random nonempty subset of masks for each row."""
    draws = rng.random((mask_count, row_count), np.float32)
    return (draws < _COLUMN_MASK_RATE) | (draws == draws.min(axis=0))


def _is_periodic(features: np.ndarray, index: int, indicators: np.ndarray) -> bool:
    """Return whether the class rates along a calendar feature carry over to another cycle.

    A network fits the rates of all training cycles pooled. On a new cycle that gains twice their
    covariance with the new rates, and loses their variance.
    """
    days, values = features[0], features[index]
    cycle_starts = np.floor(days) - values if index != _HOUR_INDEX else np.floor(days)
    cycles = np.unique(cycle_starts, return_inverse=True)[1]
    bins = (values // _BIN_WIDTHS[index]).astype(np.intp)
    cells = np.unique(cycles * (bins.max() + 1) + bins, return_inverse=True)[1]
    bin_sizes, cell_sizes = np.bincount(bins), np.bincount(cells)
    if np.mean(bin_sizes[bins] > cell_sizes[cells]) < _MIN_REPLICATED_FRACTION:
        return False
    bin_products, cell_products = (
        np.square(sum_by_cluster(indicators, clusters)).sum() for clusters in (bins, cells)
    )
    square_sum, bin_pair_count = np.square(indicators).sum(), bin_sizes @ bin_sizes
    pooled_variance = (bin_products - square_sum) / (bin_pair_count - len(bins))
    covariance = (bin_products - cell_products) / (bin_pair_count - cell_sizes @ cell_sizes)
    return bool(2 * covariance - pooled_variance >= -_MAX_PERIODIC_LOSS * square_sum / len(bins))
