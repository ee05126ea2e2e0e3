import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from lcnn.data.preprocessing.encoder import Encoder
from lcnn.data.preprocessing.feature_map import FeatureMap, select_columns
from lcnn.data.preprocessing.schema import Schema

TABLE = pd.DataFrame(
    {
        "city": ["Lima", "Oslo", "Pune", "Lima"],
        "amount": [1.5, np.nan, 2.5, 4.0],
        "constant": "x",
        "member": [True, False, True, True],
        "joined": ["2024-01-01", "2024-03-05", "2024-06-09", "2024-08-20"],
    }
)
SPARSE_MATRIX = sparse.csr_matrix([[1.0, 0, 0, 2, 0], [0, 3, 0, 4, 5]])


def fit_preprocessing(X, scale=True):
    schema, rows = Schema.fit(X)
    return schema, Encoder.fit(rows, schema.cardinalities, scale), rows


@pytest.mark.parametrize(
    ("X", "expected_dense", "expected_sparse"),
    [(TABLE, [1, 4, 4, 4, 4, 1, 3], [0, 0, 0, 0]), (SPARSE_MATRIX, [], [0, 1, 3, 4])],
    ids=["table", "sparse"],
)
@pytest.mark.parametrize("scale", [True, False])
def test_feature_map_gives_source_of_every_input(X, expected_dense, expected_sparse, scale):
    schema, encoder, _ = fit_preprocessing(X, scale)
    feature_map = FeatureMap.from_encoder(schema, encoder)
    assert feature_map.dense_sources.tolist() == expected_dense
    assert feature_map.sparse_sources.tolist() == expected_sparse
    assert feature_map.encoder_parameter_counts.sum() == encoder.parameter_count


@pytest.mark.parametrize("X", [TABLE, SPARSE_MATRIX], ids=["table", "sparse"])
@pytest.mark.parametrize("column_indices", [[0, 1], [0, 3, 4]])
def test_select_columns_matches_select_inputs(X, column_indices):
    schema, encoder, rows = fit_preprocessing(X)
    column_mask = np.isin(np.arange(5), column_indices)
    feature_map = FeatureMap.from_encoder(schema, encoder)
    expected = feature_map.select_inputs(encoder.transform(rows), column_mask)
    new_schema, new_encoder, new_rows = select_columns(schema, encoder, rows, column_mask)
    for parsed_rows in (new_rows, new_schema.parse_rows(X)):
        inputs = new_encoder.transform(parsed_rows)
        assert_array_equal(inputs.dense, expected.dense)
        assert_array_equal(inputs.sparse.toarray(), expected.sparse.toarray())
