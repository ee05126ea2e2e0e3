"""Time the default model's predictions beside CatBoost's, on real tables, through each interface.

    python benchmarks/prediction.py TABLE... --models DIRECTORY --results RESULTS.csv

Both models are fitted on at most 4,000 rows and cached in `--models`. Timings that are already in
the results file are skipped. The output is Markdown.
"""

import argparse
import json
import tempfile
import timeit
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
from accuracy import find_tables, load_table, make_folds
from catboost import CatBoostClassifier, Pool
from interfaces import Action, format_duration, get_cpu_seconds, make_process_action
from peers import create_catboost, fill_missing_categories, get_text_columns
from scipy.stats import gmean

import lcnn
from lcnn.tabular.inference.compiled.model import FORWARD_PASS_LIBRARY, TEXT_LIBRARY

MAX_TRAINING_ROWS = 4000
BATCH_ROW_COUNTS, FILE_ROW_COUNTS = (1, 1000, 100_000), (500, 200_000)
KEY_COLUMNS = ["table", "interface", "rows"]
# Each library's calls alternate in rounds of about this length, until they have used the total.
ROUND_SECONDS, TOTAL_SECONDS, MIN_ROUND_COUNT = 0.04, 0.3, 2
CATBOOST_SCRIPT = """
import sys, pandas as pd
from catboost import CatBoostClassifier
model = CatBoostClassifier().load_model(sys.argv[1])
X = pd.read_csv(sys.argv[2], engine="pyarrow", keep_default_na=False, na_values=[""])
X = X.fillna(dict.fromkeys(X.select_dtypes(exclude="number"), "(missing)"))
output = pd.DataFrame(model.predict_proba(X), columns=model.classes_)
output.insert(0, "prediction", model.classes_[output.to_numpy().argmax(axis=1)])
output.to_csv(sys.argv[3], index=False)
"""

# The interface, the row count, lcnn's call, and CatBoost's alternatives, whose fastest counts.
type Case = tuple[str, int, Action, list[Action]]


@dataclass
class FittedTable:
    """A table, the models that were fitted on it, and their files."""

    X: pd.DataFrame
    model: Any
    compressed_model: Any
    catboost: CatBoostClassifier
    model_path: Path
    catboost_path: Path

    def sample_rows(self, row_count: int) -> pd.DataFrame:
        """Repeat the shuffled table as needed. Free text stays distinct, so caches cannot help."""
        order = np.random.default_rng(0).permutation(len(self.X))
        rows = self.X.iloc[np.resize(order, row_count)].reset_index(drop=True)
        suffixes = (" " + (rows.index // len(self.X)).astype(str)).where(rows.index >= len(self.X))
        for name in get_text_columns(rows):
            if self.X[name].nunique() > len(self.X) / 2:
                rows[name] += suffixes.fillna("")
        return rows


def load_fitted_table(table: str, path: Path, directory: Path) -> FittedTable:
    """Load the models from `directory`, fitting those that it lacks."""
    X, y = load_table(path)
    train_rows, _ = next(make_folds(y, MAX_TRAINING_ROWS))
    X_train, y_train = X.iloc[train_rows], y[train_rows]
    model_path, catboost_path = directory / f"{table}.lcnn", directory / f"{table}.cbm"
    if not model_path.exists():
        lcnn.save(lcnn.LCNNClassifierCV(random_state=0).fit(X_train, y_train), model_path)
    model = lcnn.load(model_path)
    if not (compressed_path := directory / f"{table}-compressed.lcnn").exists():
        lcnn.save(lcnn.compress(model, X_train, y_train), compressed_path)
    if not catboost_path.exists():
        text_columns = [column.name for column in model.schema_.columns if column.kind == "text"]
        catboost = create_catboost(X, thread_count=-1)[-1].set_params(
            cat_features=[name for name in get_text_columns(X) if name not in text_columns],
            text_features=text_columns,
        )
        catboost.fit(fill_missing_categories(X_train), y_train).save_model(catboost_path)
    catboost = CatBoostClassifier().load_model(catboost_path)
    return FittedTable(X, model, lcnn.load(compressed_path), catboost, model_path, catboost_path)


def list_container_cases(
    interface: str, convert: Callable[[pd.DataFrame], Any], fitted: FittedTable, thread_count: int
) -> Iterator[Case]:
    """Yield `predict_proba` on each batch size. CatBoost's missing strings are already filled."""
    for row_count in BATCH_ROW_COUNTS:
        rows = fitted.sample_rows(row_count)
        predict = partial(fitted.catboost.predict_proba, convert(fill_missing_categories(rows)))
        thread_counts = {thread_count} if row_count > 1000 else {1, thread_count}
        catboost_calls = [partial(predict, thread_count=count) for count in thread_counts]
        yield (
            interface,
            row_count,
            partial(fitted.model.predict_proba, convert(rows)),
            catboost_calls,
        )


def list_onnx_cases(fitted: FittedTable, thread_count: int) -> Iterator[Case]:
    """Yield one row on one thread, with every input built beforehand."""
    row, catboost = fitted.sample_rows(1), fitted.catboost
    filled_row = fill_missing_categories(row)
    pool = Pool(
        filled_row,
        cat_features=catboost.get_cat_feature_indices(),
        text_features=catboost.get_text_feature_indices(),
    )
    catboost_calls = [
        partial(catboost.predict_proba, data, thread_count=1)
        for data in (filled_row.iloc[0].tolist(), filled_row.to_numpy(), pool)
    ]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for interface, model, packed in [
        ("onnxruntime", fitted.model, False),
        ("onnxruntime, packed", fitted.model, True),
        ("onnxruntime, compressed and packed", fitted.compressed_model, True),
    ]:
        with tempfile.TemporaryDirectory() as directory:
            lcnn.to_onnx(model, path := Path(directory, "model.onnx"), packed=packed)
            session = onnxruntime.InferenceSession(path, options)
        call = partial(session.run, ["probabilities"], make_feed(session, row))
        np.testing.assert_allclose(call()[0], model.predict_proba(row), atol=1e-4)
        yield interface, 1, call, catboost_calls


def make_feed(session: onnxruntime.InferenceSession, X: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the inputs of `session` for the rows of `X`."""
    metadata, feed = session.get_modelmeta().custom_metadata_map, {}
    for graph_input in session.get_inputs():
        name, is_text = graph_input.name, graph_input.type == "tensor(string)"
        cells = X[json.loads(metadata[name]) if name in metadata else [name]]
        feed[name] = (
            np.array(cells.astype(str).fillna(""), object) if is_text else np.array(cells, float)
        )
    return feed


def list_command_cases(fitted: FittedTable, thread_count: int) -> Iterator[Case]:
    """Yield whole processes that read a CSV file and write one."""
    for row_count in FILE_ROW_COUNTS:
        with tempfile.TemporaryDirectory() as directory:
            data_path, output_path = Path(directory, "data.csv"), Path(directory, "output.csv")
            pl.from_pandas(fitted.sample_rows(row_count)).write_csv(data_path)
            command = "-m", "lcnn", "predict", fitted.model_path, data_path, "-o", output_path
            script = "-c", CATBOOST_SCRIPT, fitted.catboost_path, data_path, output_path
            yield (
                "command",
                row_count,
                make_process_action(*command),
                [make_process_action(*script)],
            )


INTERFACES: dict[str, Callable[[FittedTable, int], Iterator[Case]]] = {
    "pandas": partial(list_container_cases, "pandas", pd.DataFrame.copy),
    "Polars": partial(list_container_cases, "Polars", pl.from_pandas),
    "array": partial(list_container_cases, "array", pd.DataFrame.to_numpy),
    "onnxruntime": list_onnx_cases,
    "command": list_command_cases,
}


def measure_seconds(actions: list[Action], clock: Callable[[], float]) -> list[float]:
    """Return each action's median time in its best round. The actions' rounds alternate."""
    best_seconds, spent_seconds, round_count = [np.inf] * len(actions), 0.0, 0
    while round_count < MIN_ROUND_COUNT or spent_seconds < TOTAL_SECONDS:
        for index, action in enumerate(actions):
            samples, start = [], clock()
            while not samples or clock() - start < ROUND_SECONDS:
                samples.append(timeit.timeit(action, timer=clock, number=1))
            best_seconds[index] = min(best_seconds[index], float(np.median(samples)))
            spent_seconds += clock() - start
        round_count += 1
    return best_seconds


def print_summary(results: pd.DataFrame) -> None:
    """Print CatBoost's time over lcnn's for each interface, then for each table."""
    results = results.assign(speedup=results["catboost_seconds"] / results["lcnn_seconds"])
    print("| interface | rows | geometric mean | worst table |\n| --- | ---: | ---: | --- |")
    for (interface, row_count), group in results.groupby(["interface", "rows"], sort=False):
        worst = group.loc[group["speedup"].idxmin()]
        cells = f"{gmean(group['speedup']):.1f} | {worst['speedup']:.2f}, `{worst['table']}`"
        print(f"| {interface} | {row_count:,} | {cells} |")
    for interface, group in results.groupby("interface", sort=False):
        row_counts = [f"{row_count:,}" for row_count in group["rows"].unique()]
        print(f"\n| {interface} | {' | '.join(row_counts)} |\n| --- |{' ---: |' * len(row_counts)}")
        for table, rows in group.groupby("table", sort=False):
            cells = [
                f"{format_duration(row.lcnn_seconds)} ({row.speedup:.1f}×)"
                for row in rows.itertuples()
            ]
            print(f"| `{table}` | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--interfaces", nargs="*", choices=INTERFACES, default=list(INTERFACES))
    parser.add_argument("--cpu", action="store_true", help="CPU time, with one CatBoost thread")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    options.models.mkdir(exist_ok=True)
    for library in (FORWARD_PASS_LIBRARY, TEXT_LIBRARY):  # Fills the disk cache before timing.
        library.load()
    clock = get_cpu_seconds if options.cpu else timeit.default_timer

    results = pd.DataFrame(columns=[*KEY_COLUMNS, "lcnn_seconds", "catboost_seconds"])
    if options.results.exists():
        results = pd.read_csv(options.results)
    for table, path in find_tables(options.tables).items():
        fitted = load_fitted_table(table, path, options.models)
        completed = set(results.loc[results["table"] == table, "interface"])
        for name in [name for name in options.interfaces if name not in completed]:
            cases = INTERFACES[name](fitted, 1 if options.cpu else -1)
            for interface, row_count, action, catboost_actions in cases:
                seconds, *catboost_seconds = measure_seconds([action, *catboost_actions], clock)
                results.loc[len(results)] = (
                    table,
                    interface,
                    row_count,
                    seconds,
                    min(catboost_seconds),
                )
            results.to_csv(options.results, index=False, float_format="%.4g")
    print_summary(results)


if __name__ == "__main__":
    main()
