import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from lcnn.data.preprocessing.schema import Schema


def test_categorical_column_omits_many_singletons():
    names = [f"person {index}" for index in range(50)] + ["nobody"] * 50
    schema, rows = Schema.fit(pd.DataFrame({"name": names}))
    assert schema.columns[0].categories == ("nobody",)
    assert_array_equal(rows.codes[:, 0], [-1] * 50 + [0] * 50)


def test_categorical_column_encodes_every_null_type_as_missing():
    cabins = pd.Series(["a", pd.NA, None, np.nan, "b"], dtype=object)
    _, rows = Schema.fit(pd.DataFrame({"age": [20, 30, 40, 50, 60], "cabin": cabins}))
    assert_array_equal(rows.codes[:, 0], [0, 2, 2, 2, 1])
    assert_array_equal(rows.numbers[:, 0], [20, 30, 40, 50, 60])


@pytest.mark.parametrize("repeat_count", [1, 20])
def test_categorical_column_matches_categories_across_dtypes(repeat_count):
    schema, _ = Schema.fit(pd.DataFrame({"c": pd.Categorical([1, 3]), "b": [False, True]}))
    X = pd.DataFrame(
        {"c": [3.0, np.nan, 2.0] * repeat_count, "b": ["TRUE", "0", "?"] * repeat_count}
    )
    assert_array_equal(schema.parse_rows(X).codes[:3], [[1, 1], [2, 0], [-1, 2]])


def test_categorical_column_merges_only_rare_spellings():
    schema, rows = Schema.fit([[text] for text in ["Red"] * 9 + ["RED"] + ["hid", "hId"] * 5])
    assert schema.columns[0].categories == ("Red", "hId", "hid")
    assert_array_equal(rows.codes[8:12, 0], [0, 0, 2, 1])


@pytest.mark.parametrize(
    ("cells", "expected_categories"),
    [
        (["red", "blue", "NA"], ("blue", "red")),
        (["EU", "APAC", "NA"], ("APAC", "EU", "NA")),
        (["MALE", "FEMALE", "NA"], ("FEMALE", "MALE")),
        (["YES", "NO", "NA"], ("NO", "YES")),
        (["TRUE", "FALSE", "NA"], ("FALSE", "TRUE")),
        (["EMEA", "LATAM", "NA"], ("EMEA", "LATAM", "NA")),
        (["Mild", "Severe", "None"], ("Mild", "None", "Severe")),
    ],
)
def test_categorical_column_infers_missing_tokens_from_numeric_columns(cells, expected_categories):
    schema, _ = Schema.fit(pd.DataFrame({"category": cells, "x": ["1.5", "NA", "None"]}))
    assert schema.columns[0].categories == expected_categories
