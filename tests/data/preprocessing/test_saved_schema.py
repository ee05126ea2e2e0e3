"""A saved model must parse raw cells exactly as the fitted model does."""

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

import lcnn

ROW_COUNT = 40
COLUMN_FACTORIES = {
    "float": lambda integers: integers / 7,
    "decimal comma": lambda integers: [f"{integer},25" for integer in integers],
    "thousands": lambda integers: [f"${integer * 333.5:,}" for integer in integers],
    "day first": lambda integers: [f"{integer + 1:02}/03/2024" for integer in integers],
    "größe": lambda integers: [["01", "1", "None", None][integer % 4] for integer in integers],
    "flag": lambda integers: integers > 9,
}


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    column_names=st.lists(st.sampled_from(list(COLUMN_FACTORIES)), min_size=1, unique=True),
    classes=st.sampled_from([["no", "yes"], [-1, 0, 7], [False, True]]),
    seed=st.integers(0, 1000),
)
def test_loaded_model_matches_on_single_rows_with_reordered_columns(
    tmp_path_factory, column_names, classes, seed
):
    rng = np.random.default_rng(seed)
    table = pa.table(
        {name: COLUMN_FACTORIES[name](rng.permutation(ROW_COUNT) % 20) for name in column_names}
    )
    model = lcnn.LCNNClassifier(max_iter=3, random_state=seed)
    model.fit(table, (classes * ROW_COUNT)[:ROW_COUNT])
    path = tmp_path_factory.mktemp("saved") / "model.lcnn"
    lcnn.save(model, path)
    loaded_model, reordered_table = lcnn.load(path), table.select(column_names[::-1])
    probabilities = np.vstack(
        [loaded_model.predict_proba(reordered_table.slice(row_index, 1)) for row_index in range(10)]
    )
    np.testing.assert_allclose(probabilities, model.predict_proba(table)[:10], atol=1e-4)
    assert loaded_model.classes_.tolist() == classes
