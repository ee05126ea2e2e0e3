"""Operations on a matrix whose rows are each sorted, so that no Python loop runs over features."""

import numpy as np


def search_sorted_rows(sorted_rows: np.ndarray, queries: np.ndarray, side: str) -> np.ndarray:
    """Apply `np.searchsorted` to each row and its row of `queries`. NaN exceeds every query."""
    compare = np.less if side == "left" else np.less_equal
    counts, length = np.zeros(queries.shape, np.intp), sorted_rows.shape[1]
    flat_values, row_starts = sorted_rows.ravel(), length * np.arange(len(sorted_rows))[:, None]
    for bit in reversed(range(length.bit_length())):
        candidates = np.minimum(counts + (1 << bit), length)
        values = flat_values[row_starts + candidates - 1]
        np.copyto(counts, candidates, where=compare(values, queries))
    return counts


def measure_run_lengths(sorted_rows: np.ndarray) -> np.ndarray:
    """Return how often each value occurs in its row. Each NaN is distinct."""
    is_start = np.ones(sorted_rows.shape, bool)
    is_start[:, 1:] = sorted_rows[:, 1:] != sorted_rows[:, :-1]
    if is_start.all():
        return np.broadcast_to(1, sorted_rows.shape)
    lengths = np.diff(np.flatnonzero(is_start), append=is_start.size)
    return lengths.repeat(lengths).reshape(sorted_rows.shape)
