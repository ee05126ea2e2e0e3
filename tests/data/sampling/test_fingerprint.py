import numpy as np
import pytest
from scipy import sparse

from lcnn.data.preprocessing.schema import Schema
from lcnn.data.sampling.fingerprint import (
    compute_fingerprint,
    estimate_seen_fraction,
    get_repeat_fraction,
)


def parse_rows(X):
    return Schema.fit(X)[1]


@pytest.mark.parametrize("row_count", [400, 100_000])
@pytest.mark.parametrize("seen_fraction", [0, 0.5, 1])
def test_fingerprint_recovers_seen_fraction_at_fixed_size(row_count, seen_fraction):
    X = np.random.default_rng(0).normal(size=(2 * row_count, 3))
    fingerprint = compute_fingerprint(parse_rows(X[:row_count]))
    start = round((1 - seen_fraction) * row_count)
    estimate = estimate_seen_fraction(fingerprint, parse_rows(X[start : start + row_count]))
    assert estimate == pytest.approx(seen_fraction, abs=0.03)
    assert fingerprint.nbytes == 4098 + X.shape[1]


def test_fingerprint_is_invariant_to_precision_and_sparsity():
    X = np.random.default_rng(0).normal(size=(50, 4)).clip(0) + np.eye(50, 4)
    fingerprint = compute_fingerprint(parse_rows(X))
    assert estimate_seen_fraction(fingerprint, parse_rows(X.astype(np.float32))) == 1
    assert estimate_seen_fraction(fingerprint, parse_rows(sparse.csr_array(X))) == 1
    assert estimate_seen_fraction(fingerprint, parse_rows(X + 1)) == 0


def test_fingerprint_depends_on_categories():
    schema, rows = Schema.fit([[index / 3, "ab"[index % 2]] for index in range(50)])
    swapped_rows = schema.parse_rows([[index / 3, "ba"[index % 2]] for index in range(50)])
    assert estimate_seen_fraction(compute_fingerprint(rows), swapped_rows) == 0


def test_repeat_fraction_predicts_overlap_of_new_rows():
    X_train, X_new = np.random.default_rng(0).integers(0, 2000, (2, 1000, 1)).astype(float)
    fingerprint = compute_fingerprint(parse_rows(X_train))
    expected = np.isin(X_new, X_train).mean()
    assert get_repeat_fraction(fingerprint) == pytest.approx(expected, abs=0.05)
