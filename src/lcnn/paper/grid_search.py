"""Hyperparameter search on validation images, which widens a grid whose best value is an edge."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from lcnn.common.parameter_validation import Integer
from lcnn.paper.baselines import Candidate, expand_grid
from lcnn.paper.runner.config import define_setting
from lcnn.paper.runner.result_rows import Row
from lcnn.paper.runner.result_store import ResultStore

# The hyperparameters that must stay below 1.
_FRACTIONS = ("dropout", "smoothing")


def define_widenings_setting() -> Any:
    """Return the setting for `search_grid`'s `max_widenings`."""
    return define_setting(
        4, "Times that a grid is widened while its best value is an edge.", Integer(minimum=0)
    )


def search_grid(
    store: ResultStore,
    base_key: Row,
    grids: Mapping[str, Sequence[float]],
    execute_run: Callable[[Row], Row],
    max_widenings: int,
) -> Candidate:
    """Run the product of `grids` with seed 0, and return the most accurate on validation images.

    A grid of two or more values is widened while its best value is its smallest or its largest.
    """
    grids = dict(grids)
    for _ in range(max_widenings + 1):
        candidates = expand_grid(**grids)
        keys = [base_key | candidate | {"seed": 0} for candidate in candidates]
        store.execute_sequentially("Searching" if keys[1:] else "Seed 1", keys, execute_run)
        rows = [
            row
            for row in store.find_rows(**base_key, seed=0)
            if {name: row[name] for name in grids} in candidates
        ]
        best_candidate = select_candidate(rows, grids)
        grids = {name: widen_grid(name, grids[name], best_candidate[name]) for name in grids}
    return best_candidate


def execute_remaining_seeds(
    store: ResultStore, keys: Sequence[Row], n_seeds: int, execute_run: Callable[[Row], Row]
) -> None:
    """Run each of `keys` with the seeds from 1 to `n_seeds` - 1."""
    for seed in range(1, n_seeds):
        seeded_keys = [key | {"seed": seed} for key in keys]
        store.execute_sequentially(f"Seed {seed + 1} of {n_seeds}", seeded_keys, execute_run)


def select_candidate(rows: Iterable[Row], names: Iterable[str]) -> Candidate:
    """Return the columns `names` of the first row with the highest validation accuracy."""
    best_row = max(rows, key=lambda row: row["validation_accuracy"])
    return {name: best_row[name] for name in names}


def find_selected_rows(store: ResultStore, names: Iterable[str], **filters: Any) -> list[Row]:
    """Return the rows, for every seed, of the candidate that seed 0 selects, if there is one."""
    search_rows = store.find_rows(**filters, seed=0)
    return store.find_rows(**filters, **select_candidate(search_rows, names)) if search_rows else []


def describe_edges(store: ResultStore, names: Sequence[str], methods: Iterable[str]) -> str:
    """Return a note that lists the selected values which are at an edge of their grid."""
    edges = []
    for method in methods:
        rows = store.find_rows(method=method, seed=0)
        for name, value in select_candidate(rows, names).items() if rows else ():
            values = {row[name] for row in rows}
            if len(values) > 1 and value in (min(values), max(values)):
                edges.append(f"{method} {name}={value:g}")
    if not edges:
        return "Every selected value is inside its grid."
    return f"These selected values are at an edge of their grid: {', '.join(edges)}."


def widen_grid(name: str, grid: Sequence[float], best_value: float) -> Sequence[float]:
    """If `best_value` is an edge of `grid`, append the next value of ..., 0.1, 0.3, 1, 3, ...."""
    if len(grid) < 2 or not best_value or min(grid) < best_value < max(grid):
        return grid
    direction = 1 if best_value == max(grid) else -1
    half_decades = round(2 * math.log10(best_value)) + direction
    new_value = float(f"{10 ** (half_decades / 2):.0e}")
    if name in _FRACTIONS:
        new_value = min(new_value, round((1 + best_value) / 2, 4))
    return (*grid, new_value)
