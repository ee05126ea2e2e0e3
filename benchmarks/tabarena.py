"""Run lcnn and its peers on TabArena's tables and folds, and store one row per fit.

    python benchmarks/tabarena.py DIRECTORY --results benchmarks/results/tabarena-test.csv

DIRECTORY holds `NAME.csv.gz` with the label in `target`, `folds/NAME.csv.gz` with each row's test
fold in `repeat0`, `repeat1`, ..., and TabArena's own results in `published.csv`. Fits that the
results file already holds are skipped. The error is 1 - AUC for two classes, otherwise log-loss.
"""

import argparse
import itertools
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from ablation import remove_penalty
from scipy.stats import gmean
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

import lcnn

REFERENCE_METHOD = "CatBoost (default)"
KEY_COLUMNS = ["table", "method", "repeat", "fold", "seed", "threads"]


class BaggedCatBoost:
    """TabArena's "CatBoost (default)": eight models, each early-stopped on its held-out fold."""

    def __init__(self, thread_count: int, seed: int) -> None:
        self.thread_count, self.seed = thread_count, seed

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> Self:
        from catboost import CatBoostClassifier

        self.categorical_columns = list(X.select_dtypes(exclude="number").columns)
        X, self.models = self._fill_missing_categories(X), []
        for train, test in StratifiedKFold(8, shuffle=True, random_state=self.seed).split(X, y):
            model = CatBoostClassifier(
                iterations=10_000,
                learning_rate=0.05,
                early_stopping_rounds=100,
                cat_features=self.categorical_columns,
                # With many categorical columns, the default's combinations take over 15 minutes.
                one_hot_max_size=10 if len(self.categorical_columns) >= 24 else None,
                thread_count=self.thread_count,
                random_seed=self.seed,
                verbose=False,
                allow_writing_files=False,
            )
            self.models.append(model.fit(X.iloc[train], y[train], eval_set=(X.iloc[test], y[test])))
        return self

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        X = self._fill_missing_categories(X)
        return np.mean([model.predict_proba(X) for model in self.models], axis=0)

    def _fill_missing_categories(self, X: pd.DataFrame) -> pd.DataFrame:
        return X.fillna(dict.fromkeys(self.categorical_columns, "(missing)"))


def build_lightgbm(thread_count: int, seed: int) -> Any:
    from lightgbm import LGBMClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    def declare_categories(X: pd.DataFrame) -> pd.DataFrame:
        dtypes = dict.fromkeys(X.select_dtypes(exclude="number").columns, "category")
        # LightGBM rejects punctuation in column names.
        return X.astype(dtypes).set_axis([f"x{index}" for index in range(X.shape[1])], axis=1)

    model = LGBMClassifier(n_jobs=thread_count, random_state=seed, verbose=-1)
    return make_pipeline(FunctionTransformer(declare_categories), model)


def build_lcnn(thread_count: int, seed: int, **params: Any) -> lcnn.LCNNClassifierCV:
    return lcnn.LCNNClassifierCV(n_jobs=thread_count, random_state=seed, **params)


METHODS: dict[str, Callable[[int, int], Any]] = {
    "lcnn": build_lcnn,
    "lcnn fast": partial(build_lcnn, preset="fast"),
    "lcnn best": partial(build_lcnn, preset="best"),
    "no penalty": partial(build_lcnn, candidates=remove_penalty),
    "no generators": partial(build_lcnn, feature_generators=None),
    "CatBoost bagged": BaggedCatBoost,
    "LightGBM": build_lightgbm,
}


def load_split(
    path: Path, repeat: int, fold: int
) -> tuple[pd.DataFrame, np.ndarray, pd.DataFrame, np.ndarray]:
    """Return the training features and labels, then the test features and labels."""
    frame = pd.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False)
    X, y = frame.drop(columns="target"), pd.factorize(frame["target"], sort=True)[0]
    is_test = pd.read_csv(path.parent / "folds" / path.name)[f"repeat{repeat}"].to_numpy() == fold
    return X[~is_test], y[~is_test], X[is_test], y[is_test]


def compute_error(labels: np.ndarray, probabilities: np.ndarray) -> float:
    if probabilities.shape[1] == 2:
        return 1 - roc_auc_score(labels, probabilities[:, 1])
    return log_loss(labels, probabilities, labels=range(probabilities.shape[1]))


def measure_fit(model: Any, path: Path, repeat: int, fold: int) -> dict[str, float]:
    X_train, y_train, X_test, y_test = load_split(path, repeat, fold)
    start, cpu_start = time.perf_counter(), time.process_time()
    model.fit(X_train, y_train)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    error = compute_error(y_test, model.predict_proba(X_test))
    return {"error": error, "fit_seconds": seconds, "fit_cpu_seconds": cpu_seconds}


def load_published(directory: Path) -> pd.DataFrame:
    """Return TabArena's results on repeat 0, fold 0, with `table` and `error` columns."""
    published = pd.read_csv(directory / "published.csv").rename(columns={"dataset": "table"})
    values = published["value"]
    return published.assign(error=values.where(published["metric"] != "roc_auc", 1 - values))


def compute_error_ratios(results: pd.DataFrame, published: pd.DataFrame) -> pd.DataFrame:
    """Return each method's error over the reference's: a row per table, a column per method."""
    reference = published[published["method"] == REFERENCE_METHOD].set_index("table")["error"]
    errors = results.pivot_table("error", "table", "method")
    return errors.div(reference[errors.index], axis=0)


def print_summary(results: pd.DataFrame, published: pd.DataFrame) -> None:
    results = results[(results["repeat"] == 0) & (results["fold"] == 0)]
    if results.empty:
        return
    ratios = compute_error_ratios(results, published)
    seconds = results.pivot_table("fit_cpu_seconds", "table", "method")
    summary = pd.concat({f"error over {REFERENCE_METHOD}": ratios, "CPU s": seconds}, axis=1)
    summary.loc["geometric mean"] = gmean(summary)  # NaN for a method that lacks a table.
    print(summary.round(3).to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=["lcnn"])
    parser.add_argument("--tables", nargs="+", help="table names; all by default")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--repeat", type=int, default=0)
    parser.add_argument("--fold", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    stored_keys = set()
    if options.results.exists():
        stored = pd.read_csv(options.results)
        stored_keys = set(stored[KEY_COLUMNS].itertuples(index=False, name=None))
    paths = sorted(options.directory.glob("*.csv.gz"), key=lambda path: path.stat().st_size)
    warm_up_rows = pd.DataFrame(np.random.default_rng(0).normal(size=(64, 3)), columns=list("abc"))
    for method in options.methods:  # Keeps imports and compilation out of the first timed fit.
        METHODS[method](options.threads, 0).fit(warm_up_rows, np.arange(64) % 2)

    for seed, path, method in itertools.product(options.seeds, paths, options.methods):
        table = path.name.removesuffix(".csv.gz")
        key = (table, method, options.repeat, options.fold, seed, options.threads)
        if key in stored_keys or (options.tables and table not in options.tables):
            continue
        with threadpool_limits(options.threads):
            model = METHODS[method](options.threads, seed)
            metrics = measure_fit(model, path, options.repeat, options.fold)
        row = pd.DataFrame([dict(zip(KEY_COLUMNS, key, strict=True)) | metrics])
        is_new_file = not options.results.exists()
        row.to_csv(options.results, mode="a", header=is_new_file, index=False, float_format="%.6g")
        print(*key, f"{metrics['error']:.4f} {metrics['fit_seconds']:.1f} s", flush=True)
    print_summary(pd.read_csv(options.results), load_published(options.directory))


if __name__ == "__main__":
    main()
