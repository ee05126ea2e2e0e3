"""`TableSummary`: a histogram of each feature, and a low-rank Gaussian copula of the columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, groupby
from typing import Any, Self

import numpy as np

from lcnn.common.lazy_modules import sparse, special
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema
from lcnn.data.sampling.subsampling import sample_row_indices
from lcnn.data.summary.features import Feature, iter_feature_values, list_features, scatter_columns
from lcnn.data.summary.histograms import (
    CategoryHistogram,
    Histogram,
    NumericHistogram,
    fit_numeric_histograms,
)

# Counts are stored as uint16.
MAX_ROW_COUNT = 10_000
MAX_SPARSE_FEATURE_COUNT = 256
_FACTOR_COUNT = 4
_COPULA_ROW_COUNT = 1000
_POWER_ITERATION_COUNT = 4
_LOADING_SCALE = 127
_VALUES_PER_BLOCK = 2**16


@dataclass(frozen=True, eq=False)
class TableSummary:
    """The distribution of a model's training rows, without any row or rare value.

    Attributes
    ----------
    histograms : dict of Feature to Histogram
        Computed on a sample of at most 10,000 rows.
    loadings : ndarray of shape (summarized_column_count, factor_count), int8
        The correlation of each column's ranks with each latent factor, times 127.
    class_frequencies : ndarray of shape (class_count,)
        The fraction of the rows in each class, without weights.
    mean_probabilities : ndarray of shape (class_count,)
        The model's mean prediction on the sample, which class and sample weights shift.
    sparse_feature_indices : ndarray of int32, or None
        For sparse rows, the numeric features that have a histogram: those with the most values.
    """

    histograms: dict[Feature, Histogram]
    loadings: np.ndarray
    class_frequencies: np.ndarray
    mean_probabilities: np.ndarray
    sparse_feature_indices: np.ndarray | None

    @classmethod
    def fit(
        cls,
        schema: Schema,
        rows: ParsedRows,
        labels: np.ndarray,
        predict_proba: Callable[[ParsedRows], np.ndarray],
    ) -> Self:
        """Summarize `rows`, their `labels` and the fitted model's `predict_proba` on them."""
        rows = rows.take_rows(sample_row_indices(len(rows), MAX_ROW_COUNT))
        sparse_indices = _select_sparse_features(rows.numbers)
        histograms: dict[Feature, Histogram] = {}
        binned_columns: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        for feature, histogram, bins in _fit_histograms(
            list_features(schema, sparse_indices), rows
        ):
            histograms[feature] = histogram
            binned_columns.setdefault(feature.column_index, (histogram.counts, bins.astype("u1")))
        loadings = _fit_loadings(
            _compute_normal_scores(*zip(*binned_columns.values(), strict=True))
        )
        frequencies = (np.bincount(labels) / len(labels)).astype(np.float32)
        probabilities = predict_proba(rows).mean(axis=0, dtype=float).astype(np.float32)
        return cls(histograms, loadings, frequencies, probabilities, sparse_indices)

    def sample_rows(self, schema: Schema, row_count: int, rng: np.random.Generator) -> ParsedRows:
        """Draw synthetic rows. A sparse feature without a histogram is 0, and texts are empty."""
        loadings = self.loadings / _LOADING_SCALE
        noise_scales = np.sqrt((1 - np.square(loadings).sum(axis=1, keepdims=True)).clip(0))
        scores = loadings @ rng.normal(size=(loadings.shape[1], row_count))
        scores += noise_scales * rng.normal(size=scores.shape)
        # The features of one column share a level, so that they are missing together.
        column_indices = dict.fromkeys(feature.column_index for feature in self.histograms)
        levels = dict(zip(column_indices, special.ndtr(scores), strict=True))
        values: dict[str, list[np.ndarray]] = {"numbers": [], "codes": [], "texts": []}
        for feature, histogram in self.histograms.items():
            values[feature.field].append(histogram.compute_quantiles(levels[feature.column_index]))
        numbers: Any = np.array(values["numbers"], np.float64).reshape(-1, row_count).T
        if self.sparse_feature_indices is not None:
            feature_count = len(schema.numeric_feature_sources)
            numbers = scatter_columns(numbers, self.sparse_feature_indices, feature_count)
        codes = np.array(values["codes"], np.int32).reshape(-1, row_count).T
        texts = np.full((row_count, len(schema.text_feature_sources)), "", object)
        return ParsedRows(numbers, codes, texts)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the model file's arrays. The keys are part of the file format."""
        histograms = self.histograms.values()
        arrays = {
            "summary.sizes": np.array([len(item.values) for item in histograms], np.uint8),
            "summary.values": np.concatenate([item.values for item in histograms], dtype=float),
            "summary.counts": np.concatenate([item.counts for item in histograms]).astype("u2"),
            "summary.loadings": self.loadings,
            "summary.classes": self.class_frequencies,
            "summary.probabilities": self.mean_probabilities,
        }
        if self.sparse_feature_indices is not None:
            arrays["summary.sparse_columns"] = self.sparse_feature_indices
        return arrays

    @classmethod
    def from_arrays(cls, schema: Schema, arrays: dict[str, np.ndarray]) -> Self | None:
        """Invert `to_arrays`. Return None for a file without a summary, as in format 1."""
        if "summary.sizes" not in arrays:
            return None
        sparse_indices = arrays.get("summary.sparse_columns")
        values, counts = arrays["summary.values"], arrays["summary.counts"].astype(np.int64)
        features = list_features(schema, sparse_indices)
        histograms: dict[Feature, Histogram] = {}
        for feature, size in zip(features, arrays["summary.sizes"].tolist(), strict=True):
            if (cardinality := feature.cardinality) is None:
                bin_count = NumericHistogram.get_bin_count(size)
                histograms[feature] = NumericHistogram(values[:size], counts[:bin_count])
            else:
                bin_count, codes = CategoryHistogram.get_bin_count(size), values[:size].astype(int)
                histograms[feature] = CategoryHistogram(codes, counts[:bin_count], cardinality)
            values, counts = values[size:], counts[bin_count:]
        loadings, class_frequencies = arrays["summary.loadings"], arrays["summary.classes"]
        probabilities = arrays["summary.probabilities"]
        return cls(histograms, loadings, class_frequencies, probabilities, sparse_indices)


def _select_sparse_features(numbers: Any) -> np.ndarray | None:
    if not sparse.issparse(numbers):
        return None
    value_counts = np.bincount(numbers.indices, minlength=numbers.shape[1])
    selected_count = np.clip(np.count_nonzero(value_counts), 1, MAX_SPARSE_FEATURE_COUNT)
    return np.sort(np.argsort(-value_counts, kind="stable")[:selected_count]).astype(np.int32)


def _fit_histograms(
    features: list[Feature], rows: ParsedRows
) -> Iterator[tuple[Feature, Histogram, np.ndarray]]:
    """Yield each feature with its histogram, and the bins of the copula's sample of `rows`."""
    sample = sample_row_indices(len(rows), _COPULA_ROW_COUNT)
    all_values = iter_feature_values(features, rows)
    for cardinality, group in groupby(all_values, lambda item: item[0].cardinality):
        if cardinality is not None:
            for feature, codes in group:
                histogram = CategoryHistogram.fit(codes, cardinality)
                yield feature, histogram, histogram.assign_bins(codes[sample])
            continue
        for block in batched(group, max(1, _VALUES_PER_BLOCK // len(rows)), strict=False):
            block_features, values = zip(*block, strict=True)
            results = fit_numeric_histograms(np.array(values), sample)
            for feature, result in zip(block_features, results, strict=True):
                yield feature, *result


def _compute_normal_scores(counts: Sequence[np.ndarray], bins: Sequence[np.ndarray]) -> np.ndarray:
    """Return the normal quantile of the middle of each of a column's `bins`, for each column."""
    sizes = np.array([len(column_counts) for column_counts in counts])
    all_counts, row_count = np.concatenate(counts), counts[0].sum()
    earlier_rows = row_count * np.arange(len(counts)).repeat(sizes)
    levels = (all_counts.cumsum() - earlier_rows - all_counts / 2) / row_count
    scores = special.ndtri(levels.clip(1e-3, 1 - 1e-3)).astype(np.float32)
    return scores[(sizes.cumsum() - sizes)[:, None] + np.array(bins)]


def _fit_loadings(scores: np.ndarray) -> np.ndarray:
    """Fit probabilistic PCA to the correlations of `scores`, which has one row per column."""
    column_count, row_count = scores.shape
    factor_count = max(1, min(_FACTOR_COUNT, column_count - 1, row_count // 10))
    scores = scores - scores.mean(axis=1, keepdims=True)
    scores /= np.linalg.norm(scores, axis=1, keepdims=True).clip(1e-3)
    # Subspace iteration takes linear time, unlike a full decomposition.
    basis = np.random.default_rng(0).normal(size=(column_count, 2 * factor_count))
    for _ in range(_POWER_ITERATION_COUNT):
        basis = np.linalg.qr(scores @ (scores.T @ basis.astype(np.float32))).Q
    vectors, singular_values, _ = np.linalg.svd(basis.T @ scores, full_matrices=False)
    variances = np.square(singular_values[:factor_count])
    noise_variance = (column_count - variances.sum()) / max(1, column_count - factor_count)
    loadings = basis @ vectors[:, :factor_count] * np.sqrt((variances - noise_variance).clip(0))
    return np.trunc(_LOADING_SCALE * loadings.clip(-1, 1)).astype(np.int8)
