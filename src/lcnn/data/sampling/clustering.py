"""A test of whether rows in the same cluster have more similar values than independent rows."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtrc

from lcnn.data.preprocessing.parsed_rows import ParsedRows

# A fit runs several tests, and a false positive would change its validation design.
_SIGNIFICANCE_LEVEL = 1e-4
_MAX_CLASS_COUNT = 5
_MAX_NUMBER_COUNT = 24
_MAX_STANDARD_SCORE = 2.0


class Clustering(NamedTuple):
    """The similarity of rows in the same cluster, with one entry per variable.

    Attributes
    ----------
    covariances : ndarray
        The mean product of the centered values of two rows in the same cluster.
    variances : ndarray
        The variance of the values.
    is_significant : ndarray of bool
        Whether the covariance exceeds what chance explains, allowing for the number of variables.
    """

    covariances: np.ndarray
    variances: np.ndarray
    is_significant: np.ndarray

    @property
    def correlations(self) -> np.ndarray:
        """The intraclass correlations, with 0 for those that are not significant."""
        zeros = np.zeros_like(self.covariances)
        return np.divide(self.covariances, self.variances, out=zeros, where=self.is_significant)


def measure_clustering(values: np.ndarray, clusters: np.ndarray) -> Clustering:
    """Test each column of `values`, given each row's cluster index, or -1 for no cluster.

    The statistic sums products over the pairs of rows in a cluster. It is divided by the root sum
    of the squared products, which keeps it valid for rare classes and heavy tails.
    """
    values = values - values.mean(axis=0)
    squares = values**2
    membership = _build_membership_matrix(clusters)
    sizes, square_sums = membership.sum(axis=1), membership @ squares
    product_sums = ((membership @ values) ** 2 - square_sums).sum(axis=0)
    null_variances = 2 * (square_sums**2 - membership @ squares**2).sum(axis=0)
    z_scores = product_sums / np.sqrt(null_variances.clip(1e-30))
    pair_counts = sizes * (sizes - 1)
    degrees_of_freedom = max(1, pair_counts.sum() ** 2 / max(1, pair_counts @ pair_counts) - 1)
    statistics = degrees_of_freedom + z_scores.clip(0) * np.sqrt(2 * degrees_of_freedom)
    p_values = chdtrc(degrees_of_freedom, statistics) * values.shape[1]
    variances = squares.mean(axis=0)
    is_significant = (p_values < _SIGNIFICANCE_LEVEL) & (variances > 1e-12)
    return Clustering(product_sums / max(1, pair_counts.sum()), variances, is_significant)


def sum_by_cluster(values: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Return the sum of the rows of `values` in each cluster. The index -1 is no cluster."""
    return _build_membership_matrix(clusters) @ values


def select_frequent_classes(labels: np.ndarray) -> np.ndarray:
    """Return the indices of the largest classes: a few, or one if there are only two."""
    classes = np.argsort(-np.bincount(labels), kind="stable")
    return classes[: np.clip(len(classes) - 1, 1, _MAX_CLASS_COUNT)]


def build_class_indicators(labels: np.ndarray) -> np.ndarray:
    """Return a centered indicator column for each class of `select_frequent_classes`."""
    indicators = labels[:, None] == select_frequent_classes(labels)
    return indicators - indicators.mean(axis=0)


def standardize_numbers(rows: ParsedRows, excluded_features: list[int]) -> np.ndarray:
    """Return clipped standard scores of the first dense numeric features, with 0 for NaN."""
    if not isinstance(rows.numbers, np.ndarray):
        return np.empty((len(rows), 0))
    features = np.setdiff1d(np.arange(rows.numbers.shape[1]), excluded_features)
    numbers = np.ma.masked_invalid(rows.numbers[:, features[:_MAX_NUMBER_COUNT]].astype(float))
    with np.errstate(all="ignore"):
        scores = (numbers - numbers.mean(axis=0)) / numbers.std(axis=0)
    return scores.filled(0).clip(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)


def _build_membership_matrix(clusters: np.ndarray) -> csr_array:
    rows = np.flatnonzero(clusters >= 0)
    shape = (max(1, clusters.max() + 1), len(clusters))
    return csr_array((np.ones(len(rows)), (clusters[rows], rows)), shape=shape)
