"""Two-sample tests of a feature against its training histogram, and the shift's correction."""

from typing import NamedTuple

import numpy as np
from scipy.stats import hypergeom, rankdata

from lcnn.data.summary.histograms import CategoryHistogram, Histogram, NumericHistogram


class Comparison(NamedTuple):
    """The difference between a feature's training distribution and that of new rows.

    Attributes
    ----------
    p_value : float
        Fisher's exact test of each subset of values, with Bonferroni's correction.
    distance : float
        The largest difference between the two fractions of rows in a subset.
    subset_index : int
        That subset. -1 is the missing values. For numbers, i is the bins up to i. For categories,
        i is `values[i]`, and -2 is the unseen categories.
    training_fraction, new_fraction : float
        The fractions of rows in that subset.
    """

    p_value: float
    distance: float
    subset_index: int
    training_fraction: float
    new_fraction: float


def compare_feature(histogram: Histogram, feature: np.ndarray) -> Comparison:
    """Test whether the values in `feature` have the distribution of `histogram`."""
    new_counts = np.bincount(histogram.assign_bins(feature), minlength=len(histogram.counts))
    counts = np.array([histogram.counts, new_counts])
    totals = counts.sum(axis=1, keepdims=True)
    if isinstance(histogram, NumericHistogram):
        cumulative_counts = counts[:, :-1].cumsum(axis=1)
        hits = np.hstack([cumulative_counts[:, :-1], counts[:, -1:]])
        # Values are compared among the rows where they are present.
        totals = np.hstack([cumulative_counts[:, -1:].repeat(hits.shape[1] - 1, axis=1), totals])
        test_count = hits.shape[1]
    else:
        # The listed categories were selected for their high training counts. So every category
        # counts as a test, and the remainder, which is biased low, is not tested.
        hits = np.delete(counts, -3, axis=1)
        totals = totals.repeat(hits.shape[1], axis=1)
        test_count = histogram.cardinality + 2
    training_fractions, new_fractions = hits / totals.clip(1)
    distances = np.abs(new_fractions - training_fractions) * totals.all(axis=0)
    if isinstance(histogram, CategoryHistogram) and new_fractions[-2] < training_fractions[-2]:
        distances[-2] = 0  # The training count includes rare categories, so it is an upper bound.
    parameters = totals.sum(axis=0).clip(1), hits.sum(axis=0), totals[1]
    tails = np.minimum(hypergeom.cdf(hits[1], *parameters), hypergeom.sf(hits[1] - 1, *parameters))
    p_values = np.where(distances > 0, 2 * test_count * tails, 1).clip(max=1)
    # Among the subsets that differ as significantly as any, select the largest difference.
    index = int(np.where(p_values <= np.sqrt(p_values.min()) + 1e-300, distances, -1).argmax())
    return Comparison(
        float(p_values.min()),
        float(distances[index]),
        index - len(distances) if index >= _count_value_subsets(histogram) else index,
        float(training_fractions[index]),
        float(new_fractions[index]),
    )


def correct_feature(
    histogram: Histogram, feature: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return `feature`, changed as little as possible to have the distribution of `histogram`."""
    fractions, offsets = histogram.counts / histogram.counts.sum(), rng.random(len(feature))
    if isinstance(histogram, CategoryHistogram):
        bins = histogram.assign_bins(feature)
        new_bins = _reassign_bins(bins, fractions, rng)
        return np.where(new_bins == bins, feature, histogram.select_codes(new_bins, offsets))
    is_present, present_fraction = ~np.isnan(feature), 1 - fractions[-1]
    order = rng.permutation(np.flatnonzero(is_present))  # Breaks ties at random.
    offsets[order] = (rankdata(feature[order], "ordinal") - 0.5) / max(1, len(order))
    corrected = histogram.compute_quantiles(offsets * present_fraction)
    stays_present = _reassign_bins(1 * is_present, np.array([fractions[-1], present_fraction]), rng)
    return np.where(stays_present, corrected, np.nan)


def _count_value_subsets(histogram: Histogram) -> int:
    return len(histogram.values) * (2 if isinstance(histogram, NumericHistogram) else 1)


def _reassign_bins(bins: np.ndarray, fractions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move random rows from the bins that exceed `fractions` to the bins that are below them."""
    observed = np.bincount(bins, minlength=len(fractions)) / len(bins)
    deficits = (fractions - observed).clip(0)
    if not deficits.any():
        return bins
    destinations = rng.choice(len(fractions), len(bins), p=deficits / deficits.sum())
    return np.where(rng.random(len(bins)) * observed[bins] < fractions[bins], bins, destinations)
