"""Compare lcnn's thresholds and monotonic constraints with its peers', and store one row per fit.

    python benchmarks/decisions.py thresholds TABLE... --results benchmarks/results/thresholds.csv
    python benchmarks/decisions.py monotonic TABLE... --results benchmarks/results/monotonic.csv

A table is a CSV file with two classes in `target`. Each seed draws one stratified training sample,
and all other rows are tested. Fits that the results file already holds are skipped.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from accuracy import find_tables, load_table
from peers import create_catboost, create_lightgbm, fill_missing_categories, get_text_columns
from scipy.stats import gmean
from sklearn.metrics import make_scorer, roc_auc_score
from sklearn.model_selection import TunedThresholdClassifierCV, train_test_split
from threadpoolctl import threadpool_limits

import lcnn

COSTS = {"false_negative": 9, "false_positive": 1}
BAYES_THRESHOLD = COSTS["false_positive"] / sum(COSTS.values())
# The direction of the probability of default, from what each column means.
CONSTRAINTS = {
    "GiveMeSomeCredit": {
        "RevolvingUtilizationOfUnsecuredLines": 1,
        "NumberOfTime30-59DaysPastDueNotWorse": 1,
        "NumberOfTime60-89DaysPastDueNotWorse": 1,
        "NumberOfTimes90DaysLate": 1,
        "DebtRatio": 1,
        "MonthlyIncome": -1,
    },
    "credit_default": {
        **{f"PAY_{month}": 1 for month in (0, 2, 3, 4, 5, 6)},
        **{f"PAY_AMT{month}": -1 for month in range(1, 7)},
        "LIMIT_BAL": -1,
    },
}
# A probability that moves against its constraint by more than rounding error is a violation.
VIOLATION_TOLERANCE = 1e-6
SWEEP_ROWS, SWEEP_POINTS = 200, 25


class Split(NamedTuple):
    """Training and test rows. The label 1 is the rarer class."""

    X_train: pd.DataFrame
    X_test: pd.DataFrame
    y_train: np.ndarray
    y_test: np.ndarray


type Results = Iterator[dict[str, Any]]


def load_split(path: Path, max_rows: int, seed: int) -> Split:
    X, y = load_table(path)
    y = (y == np.bincount(y).argmin()).astype(int)
    train_size = min(max_rows, len(y) * 2 // 3)
    return Split(*train_test_split(X, y, train_size=train_size, stratify=y, random_state=seed))


def measure_fit_seconds(model: Any, split: Split) -> float:
    start = time.process_time()
    model.fit(split.X_train, split.y_train)
    return time.process_time() - start


def compute_cost(labels: np.ndarray, predicted: np.ndarray) -> float:
    false_negatives, false_positives = np.mean(labels > predicted), np.mean(labels < predicted)
    return COSTS["false_negative"] * false_negatives + COSTS["false_positive"] * false_positives


def score_thresholds(name: str, model: Any, split: Split, thresholds: dict[str, float]) -> Results:
    scores = model.predict_proba(split.X_test)[:, 1]
    for rule, threshold in thresholds.items():
        yield {
            "method": f"{name}, {rule}",
            "threshold": threshold,
            "cost": compute_cost(split.y_test, scores >= threshold),
            "auc": roc_auc_score(split.y_test, scores),
        }


def run_lcnn_thresholds(table: str, split: Split, seed: int) -> Results:
    model = lcnn.LCNNClassifierCV(costs=COSTS, n_jobs=1, random_state=seed)
    seconds = measure_fit_seconds(model, split)
    oof_scores = model.oof_proba_[:, 1]
    grid = np.nanquantile(oof_scores, np.linspace(0, 1, 500))
    best_observed = min(grid, key=lambda value: compute_cost(split.y_train, oof_scores >= value))
    thresholds = {
        "tuned": model.threshold_,
        "best observed": best_observed,
        "Bayes": BAYES_THRESHOLD,
        "0.5": 0.5,
    }
    for result in score_thresholds("lcnn", model, split, thresholds):
        yield result | {"fit_cpu_seconds": seconds}


def run_catboost_thresholds(table: str, split: Split, seed: int) -> Results:
    split = split._replace(
        X_train=fill_missing_categories(split.X_train), X_test=fill_missing_categories(split.X_test)
    )
    catboost = create_catboost(split.X_train, 1)[-1]
    # scikit-learn cannot clone a CatBoost model whose `cat_features` is a list.
    catboost.set_params(cat_features=tuple(get_text_columns(split.X_train)))
    model = TunedThresholdClassifierCV(
        catboost, scoring=make_scorer(compute_cost, greater_is_better=False), random_state=seed
    )
    seconds = measure_fit_seconds(model, split)
    thresholds = {"tuned": model.best_threshold_, "Bayes": BAYES_THRESHOLD}
    for result in score_thresholds("CatBoost", model, split, thresholds):
        yield result | {"fit_cpu_seconds": seconds}


def measure_violations(
    model: Any, X: pd.DataFrame, constraints: dict[str, int]
) -> dict[str, float]:
    """Sweep each constrained column over its quantiles and far beyond, for a sample of rows."""
    rows = X.iloc[np.arange(SWEEP_ROWS).repeat(SWEEP_POINTS + 2)]
    decreases = []
    for name, sign in constraints.items():
        values = np.r_[-1e9, X[name].quantile(np.linspace(0, 1, SWEEP_POINTS)), 1e9]
        swept_rows = rows.assign(**{name: np.tile(values, SWEEP_ROWS)})
        scores = sign * model.predict_proba(swept_rows)[:, 1].reshape(SWEEP_ROWS, -1)
        decreases.append((np.maximum.accumulate(scores, axis=1) - scores).max(axis=1))
    return {
        "violating_fraction": np.mean(np.array(decreases) > VIOLATION_TOLERANCE),
        "max_violation": np.max(decreases),
    }


def score_constraints(method: str, model: Any, table: str, split: Split, seconds: float) -> dict:
    return {
        "method": method,
        "auc": roc_auc_score(split.y_test, model.predict_proba(split.X_test)[:, 1]),
        **measure_violations(model, split.X_test, CONSTRAINTS[table]),
        "fit_cpu_seconds": seconds,
    }


def run_lcnn_unconstrained(table: str, split: Split, seed: int) -> Results:
    model = lcnn.LCNNClassifierCV(n_jobs=1, random_state=seed)
    seconds = measure_fit_seconds(model, split)
    yield score_constraints("lcnn, unconstrained", model, table, split, seconds)


def run_lcnn_monotonic(table: str, split: Split, seed: int) -> Results:
    model = lcnn.LCNNClassifierCV(monotonic_cst=CONSTRAINTS[table], n_jobs=1, random_state=seed)
    yield score_constraints("lcnn", model, table, split, measure_fit_seconds(model, split))
    start = time.process_time()
    small = lcnn.compress(model, split.X_train, split.y_train)
    yield score_constraints("lcnn, compressed", small, table, split, time.process_time() - start)


def run_lightgbm_monotonic(table: str, split: Split, seed: int) -> Results:
    from lightgbm import early_stopping

    signs = [CONSTRAINTS[table].get(name, 0) for name in split.X_train]
    model = create_lightgbm(split.X_train, 1)
    model[-1].set_params(monotone_constraints=signs, monotone_constraints_method="intermediate")
    yield score_constraints("LightGBM", model, table, split, measure_fit_seconds(model, split))

    # A stronger peer: a low learning rate, with the number of trees selected on held-out rows.
    start = time.process_time()
    model[-1].set_params(n_estimators=3000, learning_rate=0.02, num_leaves=15)
    X_fit, X_valid, y_fit, y_valid = train_test_split(
        model[0].transform(split.X_train), split.y_train, stratify=split.y_train, random_state=seed
    )
    callbacks = [early_stopping(100, verbose=False)]
    model[-1].fit(X_fit, y_fit, eval_set=[(X_valid, y_valid)], callbacks=callbacks)
    model[-1].set_params(n_estimators=model[-1].best_iteration_)
    model.fit(split.X_train, split.y_train)
    seconds = time.process_time() - start
    yield score_constraints("LightGBM, early-stopped", model, table, split, seconds)


RUNNERS: dict[str, dict[str, Callable[[str, Split, int], Results]]] = {
    "thresholds": {"lcnn": run_lcnn_thresholds, "CatBoost": run_catboost_thresholds},
    "monotonic": {
        "lcnn": run_lcnn_monotonic,
        "LightGBM": run_lightgbm_monotonic,
        "unconstrained": run_lcnn_unconstrained,
    },
}


def print_summary(results: pd.DataFrame) -> None:
    tabulate = partial(results.pivot_table, index="table", columns="method")
    for metric in results.columns.intersection(["cost", "auc", "fit_cpu_seconds"]):
        table = tabulate(metric)
        table.loc["geometric mean"] = gmean(table)
        print(f"\n{metric}\n{table.round(4).to_string()}")
    for metric in results.columns.intersection(["violating_fraction", "max_violation"]):
        print(f"\n{metric}\n{tabulate(metric, aggfunc='max').to_string()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("experiment", choices=RUNNERS)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--libraries", nargs="*", help="keys of RUNNERS; all by default")
    parser.add_argument("--max-rows", type=int, default=10**9, help="of the training sample")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    stored_keys = set()
    if options.results.exists():
        stored = pd.read_csv(options.results)[["table", "rows", "seed", "library"]]
        stored_keys = set(stored.itertuples(index=False, name=None))
    lcnn.LCNNClassifier(max_iter=1).fit(np.eye(4), [0, 1, 0, 1])  # Compiles the engine.
    for seed in options.seeds:
        for table, path in find_tables(options.tables).items():
            split = load_split(path, options.max_rows, seed)
            for library, run_library in RUNNERS[options.experiment].items():
                key = {"table": table, "rows": len(split.y_train), "seed": seed, "library": library}
                is_selected = options.libraries is None or library in options.libraries
                if not is_selected or tuple(key.values()) in stored_keys:
                    continue
                with threadpool_limits(1):
                    rows = pd.DataFrame(key | result for result in run_library(table, split, seed))
                is_new_file = not options.results.exists()
                rows.to_csv(
                    options.results, mode="a", header=is_new_file, index=False, float_format="%.5g"
                )
    print_summary(pd.read_csv(options.results))


if __name__ == "__main__":
    main()
