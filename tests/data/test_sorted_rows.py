import numpy as np
import pytest

from lcnn.data.sorted_rows import measure_run_lengths, search_sorted_rows


@pytest.mark.parametrize("length", [1, 2, 7, 8, 33])
def test_results_match_numpy_on_each_row(length):
    rng = np.random.default_rng(length)
    rows = np.sort(rng.choice([0, 1, 2, 3, np.nan], (20, length)))
    queries = rng.integers(-1, 9, (20, 6)) / 2
    for side in ("left", "right"):
        expected = [
            row.searchsorted(values, side) for row, values in zip(rows, queries, strict=True)
        ]
        np.testing.assert_array_equal(search_sorted_rows(rows, queries, side), expected)
    expected_lengths = (rows[:, :, None] == rows[:, None]).sum(axis=2).clip(1)
    np.testing.assert_array_equal(measure_run_lengths(rows), expected_lengths)
