"""Run lcnn and its peers on the same folds and threads, and store one row for each fit.

    python benchmarks/accuracy.py DIRECTORY_OR_TABLE... --results benchmarks/results/tables.csv

A table is a CSV file, optionally gzipped, with the labels in the column `target`. Fits that are
already in the results file are skipped, so a run resumes and each peer runs once. `summary.py`
reads that file, and compares times only between fits on the same processor: on a new processor,
start with --folds 1 --again.
"""

import argparse
import logging
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ablation import remove_penalty, replace_penalty_with_label_smoothing
from peers import PEERS, EstimatorFactory
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

import lcnn
from lcnn.paper.runner.result_store import get_processor_name

# Folds run until this many rows are tested: all five of a small table, one of a large table.
MIN_TEST_ROWS = 1500
KEY_COLUMNS = ["table", "max_rows", "threads", "method", "fold"]


def create_lcnn(X: pd.DataFrame, thread_count: int, **params: Any) -> lcnn.LCNNClassifierCV:
    """Return the seeded self-tuning classifier."""
    return lcnn.LCNNClassifierCV(n_jobs=thread_count, random_state=0, **params)


METHODS: dict[str, EstimatorFactory] = {
    "lcnn": create_lcnn,
    "no penalty": partial(create_lcnn, candidates=remove_penalty),
    "label smoothing": partial(create_lcnn, candidates=replace_penalty_with_label_smoothing),
    **PEERS,
}


def find_tables(paths: list[Path]) -> dict[str, Path]:
    """Return the CSV files that are in `paths` or in its directories, by name, smallest first."""
    files = [file for path in paths for file in (path.glob("*.csv*") if path.is_dir() else [path])]
    files.sort(key=lambda file: file.stat().st_size)
    return {file.name.split(".")[0]: file for file in files}


def load_table(path: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table's features and its labels as class indices."""
    frame = pd.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False)
    return frame.drop(columns="target"), pd.factorize(frame["target"], sort=True)[0]


def make_folds(y: np.ndarray, max_rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield training and test rows. `max_rows=0` keeps every training row."""
    n_test_rows = 0
    for train_rows, test_rows in StratifiedKFold(5, shuffle=True, random_state=0).split(y, y):
        yield np.random.default_rng(0).permutation(train_rows)[: max_rows or None], test_rows
        n_test_rows += len(test_rows)
        if n_test_rows >= MIN_TEST_ROWS:
            return


def measure_fold(
    create_estimator: EstimatorFactory,
    X: pd.DataFrame,
    y: np.ndarray,
    fold: tuple[np.ndarray, np.ndarray],
    thread_count: int,
) -> dict[str, float]:
    """Fit and test one estimator on `fold`, and return its scores and times."""
    train_rows, test_rows = fold
    X_train, X_test, y_test = X.iloc[train_rows], X.iloc[test_rows], y[test_rows]
    train_classes, y_train = np.unique(y[train_rows], return_inverse=True)
    model = create_estimator(X_train, thread_count)
    with threadpool_limits(thread_count):
        start, cpu_start = time.perf_counter(), time.process_time()
        model.fit(X_train, y_train)
        fit_end, cpu_fit_end = time.perf_counter(), time.process_time()
        train_class_probabilities = model.predict_proba(X_test)
        predict_end, cpu_predict_end = time.perf_counter(), time.process_time()
        predicted_labels = train_classes[np.ravel(model.predict(X_test))]
    probabilities = np.zeros((len(test_rows), y.max() + 1))
    probabilities[:, train_classes] = train_class_probabilities
    aucs = [roc_auc_score(y_test == label, probabilities[:, label]) for label in np.unique(y_test)]
    return {
        "train_rows": len(train_rows),
        "test_rows": len(test_rows),
        "error": np.mean(predicted_labels != y_test),
        # Without the clip, one probability of exactly 0 from a forest would dominate a table.
        "log_loss": -np.log(probabilities[np.arange(len(test_rows)), y_test].clip(1e-6)).mean(),
        "auc": np.mean(aucs),
        "fit_seconds": fit_end - start,
        "fit_cpu_seconds": cpu_fit_end - cpu_start,
        "predict_seconds": predict_end - fit_end,
        "predict_cpu_seconds": cpu_predict_end - cpu_fit_end,
    }


def warm_up_estimator(create_estimator: EstimatorFactory, thread_count: int) -> None:
    """Fit a tiny table, so that the first timed fit excludes imports and compilation."""
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=list("abc"))
    create_estimator(X, thread_count).fit(X, np.arange(60) % 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["lcnn", *PEERS])
    parser.add_argument("--rows", type=int, default=4000, help="maximum training rows; 0 for all")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--folds", type=int, default=5, help="maximum number of folds")
    parser.add_argument("--again", action="store_true", help="delete these fits' results first")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)

    tables, completed_keys = find_tables(options.tables), set()
    machine = {"processor": get_processor_name()}
    if options.results.exists():
        stored = pd.read_csv(options.results)
        if options.again:
            is_selected = stored["method"].isin(options.methods) & stored["table"].isin(tables)
            stored = stored[~(is_selected & (stored["fold"] < options.folds))]
            stored.to_csv(options.results, index=False)
        completed_keys = set(stored[KEY_COLUMNS].itertuples(index=False, name=None))

    for method in options.methods:
        warm_up_estimator(METHODS[method], options.threads)
    for table, path in tables.items():
        X, y = load_table(path)
        for fold_index, fold in enumerate(list(make_folds(y, options.rows))[: options.folds]):
            for method in options.methods:
                key = (table, options.rows, options.threads, method, fold_index)
                if key in completed_keys:
                    continue
                scores = measure_fold(METHODS[method], X, y, fold, options.threads)
                row = pd.DataFrame([dict(zip(KEY_COLUMNS, key, strict=True)) | scores | machine])
                needs_header = not options.results.exists()
                row.to_csv(
                    options.results, mode="a", header=needs_header, index=False, float_format="%.5g"
                )
                print(*key, f"{scores['error']:.4f} {scores['fit_seconds']:.1f} s", flush=True)


if __name__ == "__main__":
    main()
