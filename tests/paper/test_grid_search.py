import math

import pytest

from lcnn.paper.grid_search import describe_edges, search_grid, widen_grid
from lcnn.paper.runner.result_store import ResultStore


@pytest.mark.parametrize(
    ("max_widenings", "expected", "expected_note"),
    [
        (9, {"decay": 3, "strength": 1e-4}, "inside its grid"),
        (1, {"decay": 1, "strength": 0.003}, "m decay=1, m strength=0.003"),
    ],
)
def test_search_widens_grids_until_optimum_is_inside(
    tmp_path, max_widenings, expected, expected_note
):
    def execute_run(key):
        distance = abs(math.log(key["decay"] / 3)) + abs(math.log(key["strength"] / 1e-4))
        return {"validation_accuracy": -distance, "accuracy": distance}

    store = ResultStore(tmp_path)
    store.load_results("test")
    grids = {"decay": (0.1, 0.3), "strength": (0.01, 0.03)}
    assert search_grid(store, {"method": "m"}, grids, execute_run, max_widenings) == expected
    assert expected_note in describe_edges(store, list(grids), ["m"])


def test_widened_dropout_stays_below_one():
    assert widen_grid("dropout", (0.3, 0.7), 0.7) == (0.3, 0.7, 0.85)
    assert widen_grid("dropout", (0.3, 0.7), 0.3) == (0.3, 0.7, 0.1)
