"""Deterministic subsampling of rows, for statistics that do not need all of them."""

import numpy as np

# Enough rows to estimate any quantile accurately.
DEFAULT_SAMPLE_ROW_COUNT = 20_000


def sample_row_indices(
    row_count: int, max_row_count: int = DEFAULT_SAMPLE_ROW_COUNT
) -> np.ndarray | slice:
    """Return an index of at most `max_row_count` rows, in order. Every call returns the same rows.

    The sample is random because a fixed stride could coincide with a period in the data.
    """
    if row_count <= max_row_count:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(row_count, max_row_count, replace=False))
