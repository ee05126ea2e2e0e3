"""Measure what each feature generator contributes on TabArena's tables, and store one row per fit.

    python benchmarks/generated_features.py DIRECTORY --results benchmarks/results/generators.csv

DIRECTORY is as for `tabarena.py`. One fixed network is fitted without generated features, with
all generators, and with each generator alone. `--search` fits `LCNNClassifierCV` instead. Fits that
the results file already holds are skipped.
"""

import argparse
import itertools
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
from scipy.stats import gmean
from tabarena import load_split, measure_fit
from threadpoolctl import threadpool_limits

import lcnn

GENERATORS = ["values", "crosses", "subsets", "counts", "group_means", "arithmetic"]
SETTINGS: dict[str, Any] = {"none": None, "all": "all"} | {name: [name] for name in GENERATORS}
KEY_COLUMNS = ["table", "estimator", "generators", "fold"]


def build_network(n_rows: int) -> lcnn.LCNNClassifier:
    return lcnn.LCNNClassifier(
        (64, 64) if n_rows > 2000 else (64,),
        complexity_penalty=0.003,
        l2_penalty=1 / n_rows,
        input_gates="sparse",
        learning_rate=0.015,
        max_iter=round(40 * (n_rows / 500) ** -0.4),
        early_stopping=False,
        encoding="bins+steps",
    )


def print_summary(results: pd.DataFrame) -> None:
    for metric in ("error", "fit_cpu_seconds"):
        values = results.pivot_table(metric, "table", "generators", gmean, sort=False)
        ratios = values.div(values.pop("none"), axis=0)
        ratios.loc["geometric mean"] = gmean(ratios)
        print(f"\n{metric}, over that without generated features\n{ratios.round(3).to_string()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--search", action="store_true")
    parser.add_argument("--generators", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--tables", nargs="+", help="table names; all by default")
    parser.add_argument("--folds", nargs="+", type=int, default=[2])
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    estimator, stored_keys = "search" if options.search else "network", set()
    if options.results.exists():
        stored = pd.read_csv(options.results)
        stored_keys = set(stored[KEY_COLUMNS].itertuples(index=False, name=None))
    paths = sorted(options.directory.glob("*.csv.gz"), key=lambda path: path.stat().st_size)
    # Keeps imports and compilation out of the first timed fit.
    build_network(500).set_params(feature_generators="all").fit(*load_split(paths[0], 0, 0)[:2])
    for fold, path in itertools.product(options.folds, paths):
        table = path.name.removesuffix(".csv.gz")
        if options.tables and table not in options.tables:
            continue
        n_rows = len(load_split(path, 0, fold)[1])
        for name in options.generators:
            if (key := (table, estimator, name, fold)) in stored_keys:
                continue
            model = lcnn.LCNNClassifierCV(n_jobs=1) if options.search else build_network(n_rows)
            model.set_params(feature_generators=SETTINGS[name], random_state=0)
            with threadpool_limits(1):
                metrics = measure_fit(model, path, 0, fold)
            row = pd.DataFrame([dict(zip(KEY_COLUMNS, key, strict=True)) | metrics])
            is_new = not options.results.exists()
            row.to_csv(options.results, mode="a", header=is_new, index=False, float_format="%.6g")
            print(*key, f"{metrics['error']:.4f} {metrics['fit_seconds']:.1f} s", flush=True)
    results = pd.read_csv(options.results)
    print_summary(results[results["estimator"] == estimator])


if __name__ == "__main__":
    main()
