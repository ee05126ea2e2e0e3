"""Histograms of one feature, which store no value that occurs in fewer than five rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lcnn.data.parsing.categories import UNSEEN_CODE
from lcnn.data.sorted_rows import search_sorted_rows

MIN_VALUE_COUNT = 5
MAX_CATEGORY_COUNT = 24
_KNOT_LEVELS = np.array([0.01, *np.arange(0.05, 1, 0.1), 0.99])
# Sums and differences of clipped values cannot overflow.
_MAX_MAGNITUDE = 1e300


@dataclass(frozen=True, eq=False)
class NumericHistogram:
    """Row counts below, at and between some quantiles of a numeric feature.

    Attributes
    ----------
    values : ndarray of shape (k,)
        The increasing knots. Each is a frequent value, or the mean of six neighboring values.
    counts : ndarray of shape (2k + 2,)
        The rows below the first knot, at it, between it and the next, and so on. The last two
        entries are the rows above the last knot, and the missing values.
    """

    values: np.ndarray
    counts: np.ndarray

    @staticmethod
    def get_bin_count(value_count: int) -> int:
        """Return the length of `counts`, given that of `values`."""
        return 2 * value_count + 2

    def assign_bins(self, feature: np.ndarray) -> np.ndarray:
        """Return the index in `counts` of each value."""
        return _assign_numeric_bins(feature[None], self.values[None])[0]

    def compute_quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return the value at each level in [0, 1). Missing values have the highest levels."""
        if not len(self.values):
            return np.full(len(levels), np.nan)
        bins, offsets = _locate_levels(self.counts, levels)
        lower = self.values[((bins - 1) // 2).clip(0, len(self.values) - 1)]
        upper = self.values[(bins // 2).clip(0, len(self.values) - 1)]
        quantiles = lower + offsets * (upper - lower)
        is_integral = (lower == np.rint(lower)) & (upper == np.rint(upper)) & (upper - lower > 1)
        quantiles = np.where(is_integral, np.rint(quantiles), quantiles)
        return np.where(bins == len(self.counts) - 1, np.nan, quantiles)

    def compute_median(self) -> float:
        """Return the approximate median of the values that are not missing."""
        level = self.counts[:-1].sum() / self.counts.sum() / 2
        return float(self.compute_quantiles(np.array([level]))[0])


@dataclass(frozen=True, eq=False)
class CategoryHistogram:
    """Row counts of the most frequent codes of a categorical feature.

    Attributes
    ----------
    values : ndarray of shape (k,)
        The codes, the most frequent first.
    counts : ndarray of shape (k + 3,)
        The rows of each of those codes, then of all other frequent codes, of rare or unseen
        categories, and of missing values.
    cardinality : int
        The number of categories, which is also the code of a missing value.
    """

    values: np.ndarray
    counts: np.ndarray
    cardinality: int

    @classmethod
    def fit(cls, feature: np.ndarray, cardinality: int) -> Self:
        """Return the histogram of the codes in `feature`."""
        code_counts = np.bincount(feature[feature >= 0], minlength=cardinality + 1)
        counts, missing_count = code_counts[:-1], code_counts[-1]
        frequent_codes = np.argsort(-counts, kind="stable")[: (counts >= MIN_VALUE_COUNT).sum()]
        codes, other_codes = np.split(frequent_codes, [MAX_CATEGORY_COUNT])
        rare_count = len(feature) - missing_count - counts[frequent_codes].sum()
        pooled_counts = [counts[other_codes].sum(), rare_count, missing_count]
        return cls(codes, np.concatenate([counts[codes], pooled_counts]), cardinality)

    @staticmethod
    def get_bin_count(value_count: int) -> int:
        """Return the length of `counts`, given that of `values`."""
        return value_count + 3

    def assign_bins(self, feature: np.ndarray) -> np.ndarray:
        """Return the index in `counts` of each code. A rare code counts as another code."""
        return self._bin_by_code[feature]

    def compute_quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return the code at each level in [0, 1), with the bins in the order of `counts`."""
        return self.select_codes(*_locate_levels(self.counts, levels))

    def select_codes(self, bins: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return a code of each bin. `offsets`, in [0, 1), select among the unlisted codes."""
        codes = np.array([*self.values, UNSEEN_CODE, UNSEEN_CODE, self.cardinality], np.int32)[bins]
        other_codes = np.flatnonzero(self._bin_by_code == len(self.values))
        if len(other_codes):
            is_other = bins == len(self.values)
            codes[is_other] = other_codes[(offsets[is_other] * len(other_codes)).astype(int)]
        return codes

    @cached_property
    def _bin_by_code(self) -> np.ndarray:
        listed_count = len(self.values)
        bins = np.full(self.cardinality + 2, listed_count)
        bins[self.values.astype(int)] = np.arange(listed_count)
        bins[UNSEEN_CODE], bins[self.cardinality] = listed_count + 1, listed_count + 2
        return bins


type Histogram = NumericHistogram | CategoryHistogram


def fit_numeric_histograms(
    features: np.ndarray, binned_rows: np.ndarray | slice
) -> Iterator[tuple[NumericHistogram, np.ndarray]]:
    """Yield the histogram of each row of `features`, and the bins of its `binned_rows`.

    NaN denotes a missing value.
    """
    sorted_values = np.sort(features.astype(np.float64).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE))
    present_counts = (~np.isnan(features)).sum(axis=1, keepdims=True)
    knots = _select_knots(sorted_values, present_counts)
    edges = _compute_bin_edges(knots)
    boundaries = search_sorted_rows(sorted_values, edges, "right")
    boundaries = np.where(np.isnan(edges), present_counts, boundaries)
    counts = np.diff(np.hstack([boundaries, present_counts, present_counts]), prepend=0)
    knot_counts = (~np.isnan(knots)).sum(axis=1)
    counts[np.arange(len(counts)), 2 * knot_counts + 1] = features.shape[1] - present_counts[:, 0]
    bins = _assign_numeric_bins(features[:, binned_rows], knots)
    for index, knot_count in enumerate(knot_counts.tolist()):
        bin_count = NumericHistogram.get_bin_count(knot_count)
        yield NumericHistogram(knots[index, :knot_count], counts[index, :bin_count]), bins[index]


def _select_knots(sorted_values: np.ndarray, present_counts: np.ndarray) -> np.ndarray:
    """Return each row's distinct quantiles, then NaNs. A local mean replaces each rare value."""
    window_size, last_index = MIN_VALUE_COUNT + 1, sorted_values.shape[1] - 1
    positions = (_KNOT_LEVELS * present_counts).astype(int)
    quantiles = np.take_along_axis(sorted_values, positions, axis=1)
    run_ends = search_sorted_rows(sorted_values, quantiles, "right")
    run_lengths = run_ends - search_sorted_rows(sorted_values, quantiles, "left")
    starts = np.minimum(positions - window_size // 2, present_counts - window_size).clip(0)
    windows = np.minimum(starts[..., None] + np.arange(window_size), last_index)
    means = np.take_along_axis(sorted_values[:, None], windows, axis=2).mean(axis=2)
    knots = np.sort(np.where(run_lengths >= MIN_VALUE_COUNT, quantiles, means))
    knots[(np.diff(knots, prepend=np.nan) == 0) | (present_counts < window_size)] = np.nan
    return np.sort(knots)


def _compute_bin_edges(knots: np.ndarray) -> np.ndarray:
    """Return an edge on each side of each knot, so that rounding does not change a value's bin."""
    spans = np.fmax.reduce(knots - knots[:, :1], axis=1, keepdims=True, initial=0)
    tolerances = np.minimum(1e-5 * np.abs(knots), np.where(spans > 0, 1e-3 * spans, np.inf))
    edges = np.stack([np.nextafter(knots - tolerances, -np.inf), knots + tolerances], axis=2)
    return np.maximum.accumulate(edges.reshape(len(knots), -1), axis=1)


def _assign_numeric_bins(features: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return the bins of each row of `features`, given its row of `knots`, which NaN may pad."""
    clipped = features.astype(np.float64).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    bins = np.zeros(features.shape, np.uint8)
    for edges in _compute_bin_edges(knots).T:  # There are too few for a binary search to gain.
        bins += edges[:, None] < clipped
    missing_bins = 2 * (~np.isnan(knots)).sum(axis=1, keepdims=True) + 1
    return np.where(np.isnan(features), missing_bins, bins)


def _locate_levels(counts: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the bin of each quantile level, and the level's relative offset within that bin."""
    ends = counts.cumsum()
    positions = levels.clip(0, 1 - 1e-9) * ends[-1]
    bins = np.searchsorted(ends, positions, "right")
    return bins, (positions - ends[bins] + counts[bins]) / counts[bins]
