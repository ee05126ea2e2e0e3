"""Tables 10-11: a one-layer network on the LIBSVM datasets, with a control that the paper lacks."""

from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from lcnn.common.parameter_validation import NON_NEGATIVE_NUMBER
from lcnn.paper.baselines import (
    Candidate,
    evaluate_model,
    expand_grid,
    format_candidate,
    make_log_grid,
    select_best_candidate,
)
from lcnn.paper.datasets import SparseDataset, load_libsvm
from lcnn.paper.paper_network import build_paper_network
from lcnn.paper.published import TABLE_10, TABLE_11
from lcnn.paper.runner.aggregation import (
    MISSING_CELL,
    append_published,
    format_column,
    format_gain,
    join_items,
)
from lcnn.paper.runner.config import SAMPLE_SIZE, UNLIMITED, define_setting
from lcnn.paper.runner.result_rows import Row
from lcnn.paper.runner.result_store import ResultStore, Run
from lcnn.paper.runner.summary import SEED_INTERVAL_NOTE, Summary
from lcnn.paper.splits import Split, make_stratified_permutation

# Maps each method to its control: the same method without the complexity penalty.
_CONTROL_BY_METHOD = {"SE": None, "SE+LC-L": "SE", "SE+W": None, "SE+W+LC-A": "SE+W"}
# Duplicate rows also arise by chance. Above this fraction, the test set is a copy of other rows.
_MAX_DUPLICATE_FRACTION = 0.9


@dataclass(frozen=True)
class Settings:
    """The `--set` keys of `lcnn reproduce fnn`."""

    datasets: tuple[str, ...] = define_setting(
        tuple(TABLE_10), "LIBSVM dataset names.", selects_runs=True
    )
    seeds: int = define_setting(
        5, "Runs per method, each with a separate validation split and search.", selects_runs=True
    )
    epochs: int = define_setting(30, "Training epochs.")
    widths: tuple[int, ...] = define_setting((16, 64), "Grid of hidden unit counts.")
    strengths: tuple[float, ...] = define_setting(
        make_log_grid(0, -4), "Grid of λ for LC-L and LC-A.", NON_NEGATIVE_NUMBER
    )
    decays: tuple[float, ...] = define_setting(
        make_log_grid(-2, -5), "Grid of α for W.", NON_NEGATIVE_NUMBER
    )
    max_rows: int = define_setting(
        UNLIMITED, "Maximum rows in each of the training, validation and test sets.", SAMPLE_SIZE
    )


QUICK = {
    "seeds": 1,
    "epochs": 10,
    "widths": (8,),
    "strengths": (0.01, 1e-4),
    "decays": (1e-4,),
    "max_rows": 1_000,
}
FULL = {
    "epochs": 100,
    "widths": (16, 64, 256),
    "strengths": make_log_grid(0, -6),
    "decays": make_log_grid(0, -5),
}


def run_experiment(settings: Settings, store: ResultStore) -> None:
    """Tune and test each method on each dataset, once per seed."""
    datasets = {
        name: store.load_dataset(name, partial(load_libsvm, store.data_directories, name))
        for name in settings.datasets
    }
    runs = [
        Run(
            {"dataset": name, "method": method, "seed": seed},
            partial(_execute_run, settings, name, dataset, method, seed),
        )
        for seed in range(settings.seeds)
        for name, dataset in datasets.items()
        if dataset is not None
        for method in _CONTROL_BY_METHOD
    ]
    store.execute_in_parallel("Training", runs)


def _partition_rows(name: str, dataset: SparseDataset, seed: int) -> list[np.ndarray]:
    """Return the training, validation and test indices.

    A partition that has no file is split from the training rows.
    """
    permutation = make_stratified_permutation(dataset.labels, seed)
    train, validation, test = (
        permutation[dataset.partitions[permutation] == partition]
        for partition in ("train", "validation", "test")
    )
    if not len(train):
        train, validation, test = permutation, permutation[:0], permutation[:0]
    if not len(test):
        test, train = np.split(train, [len(train) // 5])
    if not len(validation):
        n_train, n_validation, _ = TABLE_10.get(name, (4, 1, 0))
        validation_fraction = n_validation / (n_train + n_validation)
        validation, train = np.split(train, [round(validation_fraction * len(train))])
    return [train, validation, test]


def _execute_run(
    settings: Settings, name: str, dataset: SparseDataset, method: str, seed: int
) -> Row:
    def build_network(candidate: Candidate) -> Any:
        hidden_penalty = candidate["strength"] if "LC-A" in method else 0
        return build_paper_network(
            epochs=settings.epochs, seed=seed, hidden_penalty=hidden_penalty, **candidate
        )

    X, y = dataset.features, dataset.labels
    train_indices, validation_indices, test_indices = (
        indices[: settings.max_rows] for indices in _partition_rows(name, dataset, seed)
    )
    validation_split, test_split = (
        Split(X[train_indices], y[train_indices], X[indices], y[indices])
        for indices in (validation_indices, test_indices)
    )
    candidates = expand_grid(
        width=settings.widths,
        strength=settings.strengths if "LC" in method else [0],
        decay=settings.decays if "W" in method else [0],
    )
    best_candidate = select_best_candidate(candidates, build_network, validation_split)
    result = evaluate_model(build_network(best_candidate), test_split)
    return {
        "accuracy": result.n_correct / len(test_indices),
        "chosen": format_candidate(best_candidate),
        "features": X.shape[1],
        "classes": y.max() + 1,
        "train_rows": len(train_indices),
        "validation_rows": len(validation_indices),
        "test_rows": len(test_indices),
        "majority_rate": np.bincount(test_split.y_test).max() / len(test_indices),
        "repeated_share": _compute_duplicate_fraction(X, test_indices),
    }


def _compute_duplicate_fraction(X: Any, test_indices: np.ndarray) -> float:
    """Return the fraction of test rows of the CSR matrix `X` that also occur in its other rows."""

    def serialize_rows(indices: np.ndarray) -> list[bytes]:
        spans = (slice(X.indptr[index], X.indptr[index + 1]) for index in indices)
        return [X.indices[span].tobytes() + X.data[span].tobytes() for span in spans]

    other_rows = set(serialize_rows(np.setdiff1d(np.arange(X.shape[0]), test_indices)))
    return float(np.mean([row in other_rows for row in serialize_rows(test_indices)]))


def summarize_results(settings: Settings, store: ResultStore, summary: Summary) -> None:
    """Add Tables 10-11 and the notes."""
    names = store.get_distinct_values("dataset")
    first_rows = [store.find_rows(dataset=name)[0] for name in names]
    size_titles = ["train/val/test", "the paper's"]
    summary.add_table(
        "table10",
        "Table 10: the datasets",
        [
            "data set",
            "features",
            "classes",
            *size_titles,
            "repeated test rows",
            "majority",
            "state",
        ],
        map(_format_dataset_cells, first_rows),
    )
    table_rows = []
    for name, (method, control) in product(names, _CONTROL_BY_METHOD.items()):
        rows = store.find_rows(dataset=name, method=method)
        published_accuracy = TABLE_11.get(name, {}).get(method)
        accuracy_cell = append_published(format_column(rows, "accuracy"), published_accuracy)
        gain_cell = format_gain(rows, store.find_rows(dataset=name, method=control))
        table_rows.append([name, method, len(rows), accuracy_cell, gain_cell])
    summary.add_table(
        "table11",
        "Table 11: test accuracy in %, mean ± sd (published), and gain ± 95% interval",
        ["data set", "method", "seeds", "accuracy", "gain"],
        table_rows,
    )
    comparable_names = [row["dataset"] for row in first_rows if not _list_defects(row)]
    summary.add_note(
        "Datasets that are comparable with the paper (same row counts, test set not duplicated): "
        f"{join_items(comparable_names) or 'none'}."
    )
    summary.add_note(
        "SE is squared error on tanh units, and W is weight decay. The gain of SE+W+LC-A is "
        "relative to SE+W, which the paper does not run. Width, λ and α are selected on the "
        "validation rows."
    )
    summary.add_note(SEED_INTERVAL_NOTE)


def _get_partition_sizes(row: Row) -> tuple[int, ...]:
    return row["train_rows"], row["validation_rows"], row["test_rows"]


def _list_defects(row: Row) -> list[str]:
    defects = []
    if _get_partition_sizes(row) != TABLE_10.get(row["dataset"]):
        defects.append("row counts differ from the paper's")
    if row["repeated_share"] > _MAX_DUPLICATE_FRACTION:
        defects.append("test rows duplicate other rows")
    return defects


def _format_dataset_cells(row: Row) -> list[Any]:
    return [
        row["dataset"],
        row["features"],
        row["classes"],
        "/".join(map(str, _get_partition_sizes(row))),
        "/".join(map(str, TABLE_10.get(row["dataset"], [MISSING_CELL]))),
        f"{row['repeated_share']:.0%}",
        f"{row['majority_rate']:.1%}",
        "; ".join(_list_defects(row)) or "comparable",
    ]
