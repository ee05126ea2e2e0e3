"""The error and speed of `lcnn.explain`, beside shap's explainers and CatBoost's TreeSHAP.

    python benchmarks/explanations.py TABLE.csv.gz ...

Each table is cut to its first ten columns, so that all coalitions can be enumerated. shap explains
the same model against the same background through lcnn's fastest path, parsed arrays. Its budget is
doubled until its error is below lcnn's, and its time at equal error is interpolated, up to the time
of exact enumeration. Times are CPU seconds on one thread.
Finished tables are skipped, so a run can be resumed.
"""

import argparse
import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import shap
from catboost import CatBoostClassifier, Pool
from threadpoolctl import threadpool_limits

import lcnn
from lcnn.data.preprocessing.parsed_rows import ParsedRows

RESULTS_PATH = Path(__file__).parent / "results" / "explanations.csv"
COLUMN_COUNT, TRAINING_ROW_COUNT, EXPLAINED_ROW_COUNT = 10, 1500, 8
# shap's default.
BACKGROUND_ROW_COUNT = 100
# A smaller error counts as exact.
MIN_ERROR = 1e-3


def measure_call[T](function: Callable[..., T], *arguments: object) -> tuple[T, float]:
    """Return the result, and the CPU milliseconds per explained row."""
    start_time = time.process_time()
    result = function(*arguments)
    return result, 1000 * (time.process_time() - start_time) / EXPLAINED_ROW_COUNT


def compute_exact_values(predict: Callable, rows: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Apply the definition of the Shapley value."""
    column_count = rows.shape[1]
    coalitions = np.arange(2**column_count)
    masks = (coalitions[:, None] >> np.arange(column_count)) & 1 == 1
    weights = np.array([1 / math.comb(column_count - 1, size) for size in range(column_count)])
    values = []
    for row in rows:
        proba = predict(np.where(masks[:, None], row, background).reshape(-1, column_count))
        payoffs = proba.reshape(len(masks), len(background), -1).mean(axis=1)
        for column in range(column_count):
            others = coalitions[~masks[:, column]]
            gains = payoffs[others + 2**column] - payoffs[others]
            values.append(weights[masks[others].sum(axis=1)] @ gains / column_count)
    return np.reshape(values, (len(rows), column_count, -1))


def compute_relative_error(values: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(values - expected).mean() / np.abs(expected).mean())


def measure_at_equal_error(
    explain: Callable[[int], np.ndarray],
    budget: int,
    exact: np.ndarray,
    target_error: float,
    max_milliseconds: float,
) -> float:
    """Return the milliseconds per row at which `explain(budget)` reaches `target_error`."""
    points, target_error = [], max(target_error, MIN_ERROR)
    while not points or points[-1][0] > target_error:
        if points and points[-1][1] >= max_milliseconds:
            return max_milliseconds
        values, milliseconds = measure_call(explain, budget)
        points.append((max(compute_relative_error(values, exact), MIN_ERROR), milliseconds))
        budget *= 2
    log_errors, log_times = np.log(points[-2:][::-1]).T
    return min(max_milliseconds, np.exp(np.interp(np.log(target_error), log_errors, log_times)))


def measure_table(path: Path) -> dict[str, float]:
    X = pd.read_csv(path).sample(frac=1, random_state=0)[: TRAINING_ROW_COUNT + EXPLAINED_ROW_COUNT]
    y = X.pop("target")[EXPLAINED_ROW_COUNT:]
    X = X.iloc[:, :COLUMN_COUNT]
    new, training = X[:EXPLAINED_ROW_COUNT], X[EXPLAINED_ROW_COUNT:]
    background = training[:BACKGROUND_ROW_COUNT]
    model = lcnn.LCNNClassifierCV(n_jobs=1, random_state=0).fit(training, y)
    schema = model.schema_
    numeric_sources, code_sources = (
        schema.numeric_feature_sources,
        schema.categorical_feature_sources,
    )

    # shap sees one number per column: the index of a row of `parsed`, or of an equal cell.
    frame = pd.concat([new, background])
    parsed = schema.parse_rows(frame)
    codes = [pd.factorize(frame[name], use_na_sentinel=False)[0] for name in frame]
    cells = np.column_stack([np.unique(code, return_index=True)[1][code] for code in codes])
    rows, background_rows = np.split(cells.astype(float), [EXPLAINED_ROW_COUNT])

    def predict(matrix: np.ndarray) -> np.ndarray:
        indices = matrix.astype(np.intp)
        return model.model_.predict_proba(
            ParsedRows(
                np.take_along_axis(parsed.numbers, indices[:, numeric_sources], axis=0),
                np.take_along_axis(parsed.codes, indices[:, code_sources], axis=0),
            )
        )

    exact, exact_time = measure_call(compute_exact_values, predict, rows, background_rows)
    explanation, lcnn_time = measure_call(lcnn.explain, model, new, background)
    error = compute_relative_error(explanation.values, exact)
    lcnn.explain(model, new[:1])  # The first call draws the default background.
    default_explanation, default_time = measure_call(lcnn.explain, model, new)
    reference = lcnn.explain(model, new, training).values

    permutation = shap.PermutationExplainer(predict, background_rows, seed=0)
    permutation(rows[:1], max_evals=2 * COLUMN_COUNT + 1, silent=True)  # Compiles its kernels.
    kernel = shap.KernelExplainer(predict, background_rows)
    np.random.seed(0)  # noqa: NPY002 - The kernel explainer has no other seed.
    result = {"columns": X.shape[1], "classes": len(model.classes_), "error": error}
    result |= {"lcnn_ms": lcnn_time, "exact_ms": exact_time}
    result["permutation_ms"] = measure_at_equal_error(
        lambda budget: permutation(rows, max_evals=budget, silent=True).values,
        2 * X.shape[1] + 2,
        exact,
        error,
        exact_time,
    )
    result["kernel_ms"] = measure_at_equal_error(
        lambda budget: kernel.shap_values(rows, nsamples=budget, l1_reg=False, silent=True),
        4 * X.shape[1],
        exact,
        error,
        exact_time,
    )
    categorical_names = list(X.select_dtypes(exclude="number"))
    X = X.fillna(dict.fromkeys(categorical_names, ""))
    trees = CatBoostClassifier(thread_count=1, verbose=False, allow_writing_files=False)
    trees.fit(X[EXPLAINED_ROW_COUNT:], y, cat_features=categorical_names)
    # TreeSHAP has a fixed cost per call, so it gets many rows.
    pool = Pool(X, cat_features=categorical_names)
    _, tree_time = measure_call(
        lambda: trees.get_feature_importance(pool, type="ShapValues", thread_count=1)
    )
    return result | {
        "treeshap_ms": tree_time * EXPLAINED_ROW_COUNT / len(X),
        "default_background_ms": default_time,
        "default_background_difference": compute_relative_error(
            default_explanation.values, reference
        ),
        "sample_background_difference": compute_relative_error(exact, reference),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", type=Path)
    parser.add_argument("--output", type=Path, default=RESULTS_PATH)
    arguments = parser.parse_args()
    results = pd.read_csv(arguments.output).to_dict("records") if arguments.output.exists() else []
    for path in arguments.tables:
        name = path.name.partition(".")[0]
        if name not in {result["table"] for result in results}:
            with threadpool_limits(1):
                results.append({"table": name, **measure_table(path)})
            pd.DataFrame(results).round(4).to_csv(arguments.output, index=False)
    table = pd.DataFrame(results).set_index("table")
    for method in ("permutation", "kernel"):
        table[f"{method}_ratio"] = table[f"{method}_ms"] / table["lcnn_ms"]
    table.loc["geometric mean"] = np.exp(np.log(table.clip(1e-4)).mean())
    print(table.round(3).T.to_string())


if __name__ == "__main__":
    main()
