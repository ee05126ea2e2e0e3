import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from lcnn.data.preprocessing.encoder import CLIP_LIMIT, Encoder
from lcnn.data.preprocessing.parsed_rows import ParsedRows


def encode_matrix(matrix, scale=True):
    rows = ParsedRows.from_matrix(matrix)
    return Encoder.fit(rows, [], scale).transform(rows)


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-200), (0, 1e200), (-5, 3)])
def test_encoder_is_invariant_to_offset_and_scale(offset, scale):
    values = np.random.default_rng(0).normal(size=(200, 3))
    expected = encode_matrix(values).dense
    assert_allclose(encode_matrix(values * scale + offset).dense, expected, atol=1e-5)


def test_encoder_bounds_outliers_and_preserves_inlier_variance():
    values = np.r_[np.linspace(-1, 1, 100), 50, 1e308, -1e308][:, None]
    encoded = encode_matrix(values).dense[:, 0]
    assert np.abs(encoded).max() == pytest.approx(CLIP_LIMIT)
    assert encoded[99] < encoded[100] < encoded[101]
    assert encoded[:100].std() > 0.5


def test_encoder_adds_missing_indicators_and_zeroes_constant_features():
    values = np.array([[1, 7, np.nan], [np.nan, 7, np.nan], [3, 7, np.nan], [2, 7, np.nan]])
    dense = encode_matrix(values).dense
    assert dense[1, 0] == dense[3, 0] == 0
    assert not dense[:, 1:3].any()
    assert dense[:, 3].tolist() == [0, 1, 0, 0]


def test_encoder_preserves_numbers_without_scaling():
    values = np.array([[100.0, -2], [300, 5]])
    assert_array_equal(encode_matrix(values, scale=False).dense, values)


def test_encoder_distinguishes_known_missing_and_unseen_categories():
    rows = ParsedRows(np.empty((5, 0)), np.int32([[0, 0], [1, 1], [2, 2], [-1, 3], [0, -1]]))
    inputs = Encoder.fit(rows, [2, 3]).transform(rows)
    assert inputs.dense[:, 0].tolist() == [-0.5, 0.5, 0, 0, -0.5]
    assert_array_equal(inputs.sparse.toarray(), np.eye(5, 4))


def test_encoder_keeps_matrix_sparse_and_drops_empty_features():
    matrix = sparse.csr_matrix(([10.0, 30, -2], ([0, 1, 2], [5, 5, 999_999])), shape=(3, 10**6))
    inputs = encode_matrix(matrix)
    assert inputs.dense.shape == (3, 0)
    assert np.sign(inputs.sparse.toarray()).tolist() == [[1, 0], [1, 0], [0, -1]]


def test_encoder_combines_table_features_with_sparse_block():
    rng = np.random.default_rng(0)
    numbers = np.where(rng.random((50, 2)) < 0.1, np.nan, rng.normal(5, size=(50, 2)))
    codes = rng.integers([2, 4], size=(50, 2), dtype=np.int32)
    sparse_block = sparse.csr_matrix(rng.poisson([0.2, 0, 0.3], (50, 3)), dtype=float)
    table_rows = ParsedRows(numbers, codes)
    table_inputs = Encoder.fit(table_rows, [2, 4]).transform(table_rows)

    rows = ParsedRows(sparse.hstack([numbers, sparse_block], format="csr"), codes)
    inputs = Encoder.fit(rows, [2, 4], dense_number_count=2).transform(rows)

    assert_array_equal(inputs.dense, table_inputs.dense)
    expected_sparse = sparse.hstack([encode_matrix(sparse_block).sparse, table_inputs.sparse])
    assert_array_equal(inputs.sparse.toarray(), expected_sparse.toarray())
