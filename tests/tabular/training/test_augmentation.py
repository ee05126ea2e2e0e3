import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from lcnn.data.preprocessing.schema import Schema
from lcnn.tabular.training.augmentation import augment_rows


def test_augment_rows_adds_distinct_rows_within_column_ranges(mixed_table):
    schema, real = Schema.fit(mixed_table[0])
    rows, parents = augment_rows(real, schema, 3000, np.random.default_rng(0))

    np.testing.assert_array_equal(rows.numbers[:400], real.numbers)
    np.testing.assert_array_equal(parents[:400], np.arange(400))
    assert len(pd.DataFrame(np.c_[rows.numbers, rows.codes]).drop_duplicates()) > 2500
    assert (np.nanmin(rows.numbers, axis=0) >= np.nanmin(real.numbers, axis=0) - 1e-9).all()
    assert (np.nanmax(rows.numbers, axis=0) <= np.nanmax(real.numbers, axis=0) + 1e-9).all()
    assert np.isnan(rows.numbers[:, 0]).mean() == pytest.approx(24 / 400, abs=0.02)
    assert (rows.codes == real.codes[parents]).mean() > 0.8


def test_augment_rows_preserves_density_and_values_of_sparse_matrix():
    X = sparse.csr_matrix(np.random.default_rng(0).random((200, 50)) < 0.3, dtype=float)
    schema, real = Schema.fit(X)
    rows, parents = augment_rows(real, schema, 2000, np.random.default_rng(0))

    assert set(np.unique(rows.numbers.toarray())) == {0, 1}
    assert rows.numbers.nnz / 2200 == pytest.approx(X.nnz / 200, rel=0.03)
    # A quarter of the cells are swapped, and two cells differ with probability 2 · 0.3 · 0.7.
    assert (rows.numbers != X[parents]).nnz / (2000 * 50) == pytest.approx(0.25 * 0.42, rel=0.1)
