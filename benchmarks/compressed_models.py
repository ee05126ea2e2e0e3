"""Compress the default ensemble on the folds of `accuracy.py`, and summarize the cost.

    python benchmarks/compressed_models.py PATH... --results benchmarks/results/compression.csv

Each PATH is a table or a directory of tables. Folds already in the results file are skipped, so
without a PATH the file is only summarized. The first fold of each table also measures CatBoost's
file size. `--variants` instead compresses each fold to one size with several configurations.
Times are CPU seconds on one thread; `--clock` measures only wall-clock times, on all cores.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import peers
from ablation import remove_penalty
from accuracy import find_tables, load_table, make_folds
from summary import OFFSET, print_header, print_row
from threadpoolctl import threadpool_limits

import lcnn
from lcnn.engine.training_loop import compile_engine
from lcnn.tabular.compression import distillation
from lcnn.theory.calibration import Calibration

type LabeledRows = tuple[pd.DataFrame, np.ndarray]

MAX_ROWS = 4000
METRICS = ("error", "log_loss")
VARIANT_MAX_PARAMETERS = 400
BASELINE_VARIANT = "default"
# Each variant is a context manager that overrides constants of the distillation module.
STUDENT_VARIANTS = {
    BASELINE_VARIANT: nullcontext(),
    "student with λ = 0.01 on the logits": patch.multiple(
        distillation,
        STUDENT_PARAMS=distillation.STUDENT_PARAMS | {"complexity_penalty": 0.01},
        STUDENT_CALIBRATION=Calibration(penalty=0.01),
    ),
    "student with λ = 0.001 on hidden layers": patch.dict(
        distillation.STUDENT_PARAMS, hidden_penalty=0.001
    ),
    "no synthetic rows": patch.object(distillation, "SYNTHETIC_ROW_RANGE", (0, 0)),
}


def time_call[T](
    function: Callable[[], T], clock: Callable[[], float] = time.process_time
) -> tuple[T, float]:
    """Return the result of `function`, and its duration in seconds according to `clock`."""
    start = clock()
    return function(), clock() - start


def measure_file_size(save: Callable[[str], object]) -> int:
    """Return the size in bytes of the file that `save(path)` writes."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model")
        save(str(path))
        return path.stat().st_size


def score_model(model: Any, test: LabeledRows, prefix: str = "") -> dict[str, float]:
    """Return the error and log-loss of `model`, with `prefix` prepended to their keys."""
    X, y = test
    proba, label_mask = model.predict_proba(X), y[:, None] == model.classes_
    return {
        f"{prefix}error": np.mean(model.classes_[proba.argmax(axis=1)] != y),
        f"{prefix}log_loss": -np.log((proba * label_mask).sum(axis=1).clip(1e-6)).mean(),
    }


def fit_models(train: LabeledRows, with_catboost: bool = True) -> dict[str, Any]:
    """Return the ensemble, its compressed network and the peers, with lcnn's times in "costs"."""
    estimator = lcnn.LCNNClassifierCV(n_jobs=1, random_state=0)
    ensemble, fit_seconds = time_call(lambda: estimator.fit(*train))
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", lcnn.ToleranceWarning)
        compressed, compress_seconds = time_call(lambda: lcnn.compress(ensemble, *train))
    return {
        "ensemble": ensemble,
        "compressed": compressed,
        "LightGBM": peers.create_lightgbm(train[0], 1).fit(*train),
        "CatBoost": peers.create_catboost(train[0], 1).fit(*train) if with_catboost else None,
        "costs": {
            "fit_cpu_seconds": fit_seconds,
            "cpu_seconds": compress_seconds,
            "warned": len(caught_warnings),
        },
    }


def measure_models(models: dict[str, Any], test: LabeledRows) -> dict[str, float]:
    """Return the sizes, test scores and times of the result of `fit_models`."""
    compressed, ensemble = models["compressed"], models["ensemble"]
    lightgbm, catboost = models["LightGBM"], models["CatBoost"]
    return {
        "parameters": compressed.n_parameters_,
        "ensemble_parameters": ensemble.n_parameters_,
        "column_fraction": len(compressed.compression_["columns"]) / compressed.n_features_in_,
        "reported_error": 1 - compressed.compression_["accuracy"],
        **score_model(compressed, test),
        **score_model(ensemble, test, "ensemble_"),
        **score_model(lightgbm, test, "lightgbm_"),
        "bytes": measure_file_size(lambda path: lcnn.save(compressed, path)),
        "lightgbm_bytes": measure_file_size(lightgbm[-1].booster_.save_model),
        "catboost_bytes": measure_file_size(catboost[-1].save_model) if catboost else np.nan,
        **models["costs"],
    }


def measure_variants(train: LabeledRows, test: LabeledRows) -> Iterator[dict[str, Any]]:
    """Yield the test scores of each student variant, and of a teacher without the penalty."""
    default_teacher, unpenalized_teacher = (
        lcnn.LCNNClassifierCV(candidates=candidates, n_jobs=1, random_state=0).fit(*train)
        for candidates in (None, remove_penalty)
    )
    runs = [(name, default_teacher, override) for name, override in STUDENT_VARIANTS.items()]
    runs.append(("teacher without λ", unpenalized_teacher, nullcontext()))
    for name, teacher, override in runs:
        with override:
            compressed = lcnn.compress(teacher, *train, max_parameters=VARIANT_MAX_PARAMETERS)
        yield {"variant": name, **score_model(compressed, test)}


def measure_wall_clock(train: LabeledRows, test: LabeledRows) -> Iterator[dict[str, float]]:
    """Yield the wall-clock seconds to fit and to compress."""
    estimator = lcnn.LCNNClassifierCV(random_state=0)
    model, fit_seconds = time_call(lambda: estimator.fit(*train), time.perf_counter)
    _, compress_seconds = time_call(lambda: lcnn.compress(model, *train), time.perf_counter)
    yield {"fit_seconds": fit_seconds, "seconds": compress_seconds}


def compute_geometric_mean(values: pd.Series) -> float:
    """Return the geometric mean of `values`, skipping NaN."""
    return np.exp(np.log(values).mean())


def print_summary(results: pd.DataFrame) -> None:
    """Print each model's size and scores, then statistics of the per-table measurements."""
    tables = results.groupby("table").mean()
    print(f"{len(tables)} tables, {len(results)} folds; {results['warned'].sum()} warned.")
    print_header("model", "median parameters", "mean error, %", "error", "log-loss")
    for name, prefix in (("compressed", ""), ("ensemble", "ensemble_"), ("LightGBM", "lightgbm_")):
        sizes = tables.get(prefix + "parameters")
        means = (compute_geometric_mean(tables[prefix + metric] + OFFSET) for metric in METRICS)
        print_row(
            name,
            "" if sizes is None else f"{sizes.median():,.0f}",
            f"{100 * tables[prefix + 'error'].mean():.2f}",
            *map("{:.4f}".format, means),
        )
    first_folds = results[results["fold"] == 0].set_index("table")
    errors, file_sizes = tables["error"], first_folds["bytes"]
    measurements = {
        "parameters": tables["parameters"],
        "fraction of columns kept": tables["column_fraction"],
        "error minus the ensemble's, points": 100 * (errors - tables["ensemble_error"]),
        "reported error minus test error, points": 100 * (tables["reported_error"] - errors),
        "file size, kB": file_sizes / 1000,
        "file size / LightGBM's": file_sizes / first_folds["lightgbm_bytes"],
        "file size / CatBoost's": file_sizes / first_folds["catboost_bytes"],
        "compress time / fit time": tables["cpu_seconds"] / tables["fit_cpu_seconds"],
    }
    print_header("per table", "median", "mean", "maximum", "table with maximum")
    for name, values in measurements.items():
        statistics = values.agg(["median", "mean", "max"])
        print_row(name, *map("{:.4g}".format, statistics), values.idxmax())


def print_variants(results: pd.DataFrame) -> None:
    """Print each variant's score ratios to the baseline, with standard errors over tables."""
    print_header("variant", "error", "log-loss")
    log_scores = np.log(results.pivot_table(list(METRICS), "table", "variant") + OFFSET)
    for name in results["variant"].unique()[1:]:
        log_ratios = [
            log_scores[metric][name] - log_scores[metric][BASELINE_VARIANT] for metric in METRICS
        ]
        print_row(name, *(f"{np.exp(logs.mean()):.3f} ± {logs.sem():.3f}" for logs in log_ratios))


def print_wall_clock(results: pd.DataFrame) -> None:
    """Print the ratio of the wall-clock times to compress and to fit."""
    ratios = results["seconds"] / results["fit_seconds"]
    print(
        f"Compress time / fit time: median {ratios.median():.2f}, maximum {ratios.max():.2f}, "
        f"above 1 on {(ratios > 1).sum()} of {len(ratios)} tables."
    )


def parse_arguments() -> argparse.Namespace:
    """Parse the command line. `study` is a measuring function, or None for the main benchmark."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", type=Path)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--folds", type=int, default=5, help="run at most this many folds")
    studies = parser.add_mutually_exclusive_group()
    studies.add_argument("--variants", action="store_const", dest="study", const=measure_variants)
    studies.add_argument("--clock", action="store_const", dest="study", const=measure_wall_clock)
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    warnings.simplefilter("ignore")
    compile_engine()

    path, completed_folds = options.results, set()
    if path.exists():
        completed_folds = set(pd.read_csv(path, index_col=["table", "fold"]).index)
    for table, table_path in find_tables(options.tables).items():
        X, y = load_table(table_path)
        for fold, split in enumerate(make_folds(y, MAX_ROWS)):
            if (table, fold) in completed_folds or fold >= options.folds:
                continue
            train, test = ((X.iloc[rows], y[rows]) for rows in split)
            if options.study:
                records = list(options.study(train, test))
            else:
                models = fit_models(train, with_catboost=fold == 0)
                records = [measure_models(models, test)]
            frame = pd.DataFrame([{"table": table, "fold": fold} | record for record in records])
            frame.to_csv(path, mode="a", header=not path.exists(), index=False, float_format="%.6g")
    printers = {
        None: print_summary,
        measure_variants: print_variants,
        measure_wall_clock: print_wall_clock,
    }
    printers[options.study](pd.read_csv(path))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
