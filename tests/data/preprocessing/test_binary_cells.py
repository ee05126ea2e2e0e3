import numpy as np
import pandas as pd

from lcnn.data.columns.categorical import CategoricalColumn
from lcnn.data.preprocessing.schema import Schema


def test_bytes_that_are_not_utf8_remain_distinct():
    rng, names = np.random.default_rng(0), [b"K\xf6ln", b"K\xe4ln", "Köln".encode()]
    X = pd.DataFrame({"city": names * 40, "key": [rng.bytes(16) for _ in range(120)]})
    schema, rows = Schema.fit(X)
    assert [column.kind for column in schema.columns] == ["categorical", "ignored"]
    assert len(np.unique(rows.codes)) == 3
    assert "Köln" in schema.columns[0].categories


def test_lossy_category_of_format_1_matches_its_bytes():
    schema = Schema([CategoricalColumn("city", categories=("Bonn", "K\ufffdln"))], True)
    rows = schema.parse_rows(pd.DataFrame({"city": [b"K\xf6ln", b"Bonn", b"\xff"]}))
    assert rows.codes[:, 0].tolist() == [1, 0, -1]
