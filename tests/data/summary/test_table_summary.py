import numpy as np
import pytest

from lcnn.data.preprocessing.schema import Schema
from lcnn.data.summary.histograms import MIN_VALUE_COUNT, fit_numeric_histograms
from lcnn.data.summary.table_summary import TableSummary


@pytest.mark.parametrize("row_count", [1, 5, 6, 7, 30, 1000])
def test_histogram_counts_all_rows_and_stores_no_rare_value(row_count):
    rng = np.random.default_rng(row_count)
    values = rng.choice([0, np.nan, np.inf, 1], row_count, p=[0.3, 0.1, 0.1, 0.5]) * rng.lognormal(
        size=row_count
    )
    [(histogram, _)] = fit_numeric_histograms(values[None], slice(None))
    bin_counts = np.bincount(histogram.assign_bins(values), minlength=len(histogram.counts))
    np.testing.assert_array_equal(histogram.counts, bin_counts)
    for knot in histogram.values:
        assert not 0 < np.sum(values == knot) < MIN_VALUE_COUNT


def test_synthetic_rows_have_training_marginals_and_correlations():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=2000)
    X = {
        "a": 1e9 + factor,
        "b": 0.5 * rng.normal(size=2000) - factor,
        "count": rng.poisson(2, 2000),
        "plan": rng.choice(["x", "y", "z"], 2000, p=[0.1, 0.6, 0.3]),
    }
    schema, rows = Schema.fit(X)
    summary = TableSummary.fit(schema, rows, np.arange(2000) % 2, lambda _: np.eye(2))
    arrays = summary.to_arrays()
    assert sum(array.nbytes for array in arrays.values()) < 150 * len(X)
    sample = TableSummary.from_arrays(schema, arrays).sample_rows(schema, 4000, rng)
    for statistic in (np.mean, np.std):
        expected = statistic(rows.numbers, axis=0)
        np.testing.assert_allclose(statistic(sample.numbers, axis=0), expected, atol=0.1, rtol=0)
    np.testing.assert_allclose(np.corrcoef(sample.numbers.T), np.corrcoef(rows.numbers.T), atol=0.1)
    np.testing.assert_allclose(np.bincount(sample.codes[:, -1]) / 4000, [0.1, 0.6, 0.3], atol=0.04)
    assert set(sample.numbers[:, 2]) <= set(X["count"])
