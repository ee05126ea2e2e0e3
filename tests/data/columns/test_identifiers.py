import numpy as np
import pandas as pd
import pytest

from lcnn.data.preprocessing.schema import Schema

ROW_COUNT = 400
RNG = np.random.default_rng(0)
COUNTER = np.arange(1, ROW_COUNT + 1)
SCATTERED = RNG.choice(10**6, ROW_COUNT, replace=False)


def detect_kind(name, values):
    schema, _ = Schema.fit(pd.DataFrame({name: values, "x": np.sin(np.arange(len(values)))}))
    return schema.columns[0].kind


@pytest.mark.parametrize(
    "values",
    [
        np.where(COUNTER == 7, np.nan, COUNTER),
        COUNTER + 1000,
        np.delete(COUNTER, 50),
        COUNTER[::-1],
        np.sort(RNG.choice(2000, ROW_COUNT, replace=False)),
        np.r_[COUNTER[::2], COUNTER[1::2]],
        np.r_[COUNTER, 5],
        (COUNTER + 1000).astype(str),
    ],
    ids=["blank", "offset", "deletion", "descending", "sample", "two runs", "repeat", "text"],
)
def test_counter_is_ignored_under_any_name(values):
    assert detect_kind("entry", values) == "ignored"


@pytest.mark.parametrize(
    "name",
    [
        *(
            "ID",
            "userid",
            "JOBID",
            "photoid",
            "order_number",
            "InvoiceNo",
            "Customer No.",
            "id_client",
        ),
        *("index", "row_index", "Unnamed: 0", "__index_level_0__", "#", "patient_nbr", "order_key"),
    ],
)
def test_unique_integers_with_identifier_name_are_ignored(name):
    assert detect_kind(name, SCATTERED) == "ignored"


@pytest.mark.parametrize(
    "name", ["price_index", "amountpaid", "highest_bid", "uric_acid", "reynolds_number", "id_01"]
)
def test_unique_integers_with_measurement_name_are_numeric(name):
    assert detect_kind(name, SCATTERED) == "numeric"


@pytest.mark.parametrize(
    ("name", "values", "expected_kind"),
    [
        ("price_index", RNG.permutation(COUNTER), "numeric"),
        ("parcel_no", RNG.permutation(COUNTER), "ignored"),
        ("price", np.sort(SCATTERED), "numeric"),
        ("age", np.sort(RNG.integers(18, 90, ROW_COUNT)), "numeric"),
        ("season", np.arange(1950, 2020), "numeric"),
        ("hour", COUNTER % 24, "numeric"),
        ("unix_time", COUNTER * 3600, "numeric"),
        ("patient_id", RNG.permutation(COUNTER // 8), "categorical"),
        ("patient_id", COUNTER % 50 + 0.5, "numeric"),
    ],
)
def test_values_decide_between_identifier_and_number(name, values, expected_kind):
    assert detect_kind(name, values) == expected_kind
