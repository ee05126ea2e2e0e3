import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from lcnn.data.preprocessing.labels import encode_labels


@pytest.mark.parametrize(
    "labels",
    [
        ["yes", "no", "yes"],
        [3, -1, 3],
        [True, False, True],
        [1, "1", 1],
        [2.5, 1.5, 2.5, 1.5],
        [datetime.date(2024, 1, 2), datetime.date(2024, 1, 1)],
    ],
)
def test_encode_labels_preserves_values_and_types(labels):
    classes, class_indices = encode_labels(labels)
    decoded_labels = classes[class_indices].tolist()
    assert decoded_labels == labels
    assert list(map(type, decoded_labels)) == list(map(type, labels))
    assert class_indices.dtype == np.int32 and len(classes) == 2


@pytest.mark.parametrize("container", [pd.Series, pd.Categorical, pl.Series, pa.array])
def test_encode_labels_sorts_classes_for_any_container(container):
    classes, class_indices = encode_labels(container(["b", "a", "b"]))
    assert (classes.tolist(), class_indices.tolist()) == (["a", "b"], [1, 0, 1])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1.0, np.nan], "missing labels: 1 of them, the first in row 2"),
        (pd.array(["a", pd.NA, "b"]), "missing labels"),
        (["a", None], "missing labels"),
        ([1.0, np.inf], "infinity"),
        (np.linspace(0, 1, 30), "Unknown label type: continuous"),
        (np.arange(2000), "limit is 1,000"),
        (np.ones((3, 2)), "1d array"),
        (None, "requires y"),
        ("churn", r"Pass table\['churn'\]"),
    ],
)
def test_encode_labels_rejects_invalid_target(labels, message):
    with pytest.raises(ValueError, match=message):
        encode_labels(labels)
