"""Detection of duplicated rows, such as those from a join, a repeated export or oversampling.

A duplicate in a test fold rewards memorization and inflates the score. But rows also repeat when
their columns have few values. New rows then repeat training rows too, and the folds must reflect
that. Equal rows therefore count as duplicates only if chance cannot explain them.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.sampling.fingerprint import hash_rows

# A smaller fraction of duplicated rows has a negligible effect on a score.
_MIN_DUPLICATE_FRACTION = 0.05
# Equal rows are duplicates if fewer matches than this are expected by chance. The threshold is low
# because real columns are dependent, which makes matches likelier than estimated.
_MAX_EXPECTED_MATCH_COUNT = 0.001
# A row with this many times the median repeat count consists of default values, and will recur.
_DEFAULT_ROW_RATIO = 10
# Duplicates are copies if at most this fraction differ from the original row's label, and their
# repeat counts are artificial or they are at least `_MIN_COPY_FRACTION` of the rows.
_MAX_LABEL_MISMATCH_FRACTION = 0.02
_MIN_COPY_FRACTION = 0.3
# The same limit within each class. A rare class can mismatch in all its rows and still be under
# the overall limit, and training would then drop it with the copies.
_MAX_CLASS_MISMATCH_FRACTION = 0.1
# A class with fewer expected repeats, at another class's rate, may have none by chance.
_MIN_EXPECTED_REPEAT_COUNT = 10


class DuplicateAnalysis(NamedTuple):
    """The result of `find_duplicates`.

    Attributes
    ----------
    groups : ndarray of int, or None
        A group index per row that is equal only for duplicates. None if there are no duplicates.
    are_copies : bool
        Whether the duplicates were made by copying rows with their labels, so that new rows are
        not expected to repeat them.
    is_oversampled : bool
        Whether only some classes have duplicates.
    """

    groups: np.ndarray | None = None
    are_copies: bool = False
    is_oversampled: bool = False


def find_duplicates(
    rows: ParsedRows, labels: np.ndarray, *, trust_repeat_counts: bool = False
) -> DuplicateAnalysis:
    """Group the duplicated rows.

    With `trust_repeat_counts`, repeat counts that independent draws cannot give are enough
    evidence, even if the columns have few values.
    """
    row_hashes = hash_rows(rows)
    if np.sum(np.diff(np.sort(row_hashes)) == 0) < _MIN_DUPLICATE_FRACTION * len(rows):
        return DuplicateAnalysis()
    _, first_rows, distinct_indices, counts = np.unique_all(row_hashes)
    has_spike = _has_repeat_count_spike(counts) or len(counts) == 1
    is_oversampled = _has_oversampled_class(counts, labels[first_rows])
    is_artificial = has_spike or is_oversampled
    is_duplicated = counts < _DEFAULT_ROW_RATIO * np.median(counts[counts > 1])
    if not (has_spike and trust_repeat_counts):
        distinct_rows = rows.take_rows(first_rows)
        log_probabilities = _estimate_log_probabilities(distinct_rows)
        is_unexplained = log_probabilities < np.log(_MAX_EXPECTED_MATCH_COUNT / len(first_rows))
        if not is_artificial:
            is_unexplained &= ~_find_rows_with_neighbors(distinct_rows)
        duplicate_count = (counts - 1)[is_duplicated & is_unexplained].sum()
        if duplicate_count < _MIN_DUPLICATE_FRACTION * len(rows):
            return DuplicateAnalysis()
    row_indices = np.arange(len(rows))
    originals = np.where(is_duplicated[distinct_indices], first_rows[distinct_indices], row_indices)
    fraction = np.mean(originals != row_indices)
    is_mismatch = labels[originals] != labels
    has_equal_labels = is_mismatch.mean() <= _MAX_LABEL_MISMATCH_FRACTION * fraction and np.all(
        np.bincount(labels, is_mismatch) <= _MAX_CLASS_MISMATCH_FRACTION * np.bincount(labels)
    )
    are_copies = has_equal_labels and (is_artificial or fraction >= _MIN_COPY_FRACTION)
    groups = np.unique(originals, return_inverse=True)[1]
    return DuplicateAnalysis(groups, bool(are_copies), is_oversampled)


def drop_copies(rows: ParsedRows, duplicates: DuplicateAnalysis) -> ParsedRows:
    """Return `rows` without the copies, which would make a fingerprint expect repeated rows."""
    if duplicates.groups is None or not duplicates.are_copies:
        return rows
    return rows.take_rows(find_first_rows(duplicates.groups))


def find_first_rows(groups: np.ndarray) -> np.ndarray:
    """Return the index of the first row of each group, in the order of the groups."""
    return np.unique(groups, return_index=True)[1]


def _has_repeat_count_spike(counts: np.ndarray) -> bool:
    """Return whether one repeat count is more frequent than independent draws can explain.

    Counts of independent draws follow a Poisson mixture. If h(k) distinct rows occur k times, then
    h(k)² ≤ 1.5 · h(k - 1) · h(k + 1) for k ≥ 2. The constants below add a margin for noise.
    """
    histogram = np.bincount(counts, minlength=counts.max() + 2).astype(float)
    return bool((histogram[2:-1] ** 2 > 6 * (histogram[1:-2] + 3) * (histogram[3:] + 3)).any())


def _has_oversampled_class(counts: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether 20% of one class's distinct rows repeat, and almost none of another's."""
    class_sizes = np.bincount(labels)
    repeat_fractions = np.bincount(labels, counts > 1) / class_sizes.clip(1)
    max_fraction = repeat_fractions.max()
    is_testable = class_sizes * max_fraction >= _MIN_EXPECTED_REPEAT_COUNT
    return bool(max_fraction >= 0.2 and (repeat_fractions[is_testable] < max_fraction / 20).any())


def _find_rows_with_neighbors(distinct_rows: ParsedRows) -> np.ndarray:
    """Return a mask of the rows that equal another in all features but one.

    Where such neighbors occur, so do equal rows, however dependent the features are.
    """
    has_neighbor = np.zeros(len(distinct_rows), bool)
    if not isinstance(distinct_rows.numbers, np.ndarray):
        return has_neighbor
    features = [*distinct_rows.numbers.T, *distinct_rows.codes.T, *distinct_rows.texts.T]
    rng, terms = np.random.default_rng(0), []
    for feature in features:
        value_indices = np.unique(feature, return_inverse=True)[1]
        terms.append(rng.integers(2**63, size=value_indices.max() + 1)[value_indices])
    hashes = np.bitwise_xor.reduce(terms)
    # With one or two features, a neighbor is a weak predictor of the rest of the row.
    for term in terms if len(terms) > 2 else ():
        _, indices, counts = np.unique(hashes ^ term, return_inverse=True, return_counts=True)
        has_neighbor |= counts[indices] > 1
    return has_neighbor


def _estimate_log_probabilities(distinct_rows: ParsedRows) -> np.ndarray:
    """Return each row's log probability under the assumption of independent features."""
    row_count, numbers = len(distinct_rows), distinct_rows.numbers
    log_probabilities, features = np.zeros(row_count), list(distinct_rows.codes.T)
    features += list(distinct_rows.texts.T)
    if isinstance(numbers, np.ndarray):
        features += list(numbers.T)
    else:  # Only the sparsity pattern is used, which overestimates the probability.
        is_nonzero = csr_array(numbers != 0, dtype=float)
        log_probabilities += is_nonzero @ np.log(is_nonzero.sum(axis=0).clip(1) / row_count)
    for feature in features:
        _, value_indices, counts = np.unique(feature, return_inverse=True, return_counts=True)
        if len(counts) == 1:
            continue
        # The row itself is almost no evidence that its value recurs, so it is discounted.
        log_probabilities += np.log((counts - 0.95) / row_count)[value_indices]
    return log_probabilities
