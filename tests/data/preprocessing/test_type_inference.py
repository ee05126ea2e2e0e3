import datetime
import decimal

import numpy as np
import pandas as pd
import pytest

from lcnn.data.preprocessing.schema import Schema


@pytest.mark.parametrize(
    ("name", "values", "expected_kind"),
    [
        ("user_id", np.arange(40)[::-1] * 7, "ignored"),
        ("PassengerId", np.arange(40) + 900, "ignored"),
        ("n", np.arange(40) + 1, "ignored"),
        ("year", np.arange(40) + 1980, "numeric"),
        ("paid", np.arange(40) * 7, "numeric"),
        ("shop_id", np.arange(40) % 5, "numeric"),
        ("constant", ["x"] * 40, "ignored"),
        ("flag", ["x", None] * 20, "categorical"),
        ("nothing", [None] * 40, "ignored"),
        ("zip", ["01234", "90210"] * 20, "categorical"),
        ("age", ["05", *map(str, range(20, 59))], "numeric"),
        ("doors", ["2", "3", "4", "5more"] * 10, "categorical"),
        ("rownames", np.arange(40) * 7, "ignored"),
        ("grade", ["9", "10", "11", "12"] * 200 + ["other"] * 5, "categorical"),
        ("place", ["1st", "2nd", "3rd", "4th"] * 10, "categorical"),
        ("rooms", pd.Categorical([1, 2] * 20), "categorical"),
        ("price", [decimal.Decimal("1.50"), decimal.Decimal(2)] * 20, "numeric"),
        ("wait", pd.to_timedelta([1, 2] * 20, "s"), "numeric"),
        ("day", [datetime.date(2024, 1, 31), None] * 20, "date"),
        ("clock", [datetime.time(9, 30), datetime.time(17)] * 20, "date"),
        ("mixed", [1, "2.5", None, 4.0] * 10, "numeric"),
        ("band", pd.cut(np.arange(40), 3), "categorical"),
    ],
)
def test_type_inference_detects_column_kind(name, values, expected_kind):
    schema, _ = Schema.fit(pd.DataFrame({name: values, "x": 0.5, "z": 1.5}))
    assert schema.columns[0].kind == expected_kind
