"""Measure how time and memory grow with the table, and the cost of the first compilation.

    python benchmarks/scaling.py network search compile

Each measurement runs in a new process. Fits run on one thread.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import lcnn

SHAPES = {
    "network": [(30_000, 20), (300_000, 20), (3_000_000, 20), (30_000, 200), (30_000, 2000)],
    "search": [(3000, 100), (3000, 1000), (30_000, 20), (300_000, 20), (3_000_000, 20)],
}


def create_model(kind: str) -> Any:
    """Return a single network if `kind` is "network", and otherwise the default search."""
    if kind == "network":
        return lcnn.LCNNClassifier(max_iter=3, random_state=0)
    return lcnn.LCNNClassifierCV(n_jobs=1, random_state=0)


def measure_fit(kind: str, n_rows: int, n_columns: int) -> str:
    """Return the CPU time and peak memory of one fit, as text."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns), np.float32)
    # The product and the ratio make the search generate features.
    y = 2 * X[:, 0] * X[:, 1] + X[:, 2] + np.tanh(X[:, 3] / X[:, 4]) + rng.logistic(size=n_rows) > 0
    create_model(kind).fit(X[:100, :3], y[:100])
    with threadpool_limits(1):
        tracemalloc.start()  # It traces every NumPy array, and the engine allocates nothing else.
        start = time.process_time()
        model = create_model(kind).fit(X, y)
        seconds, peak_bytes = time.process_time() - start, tracemalloc.get_traced_memory()[1]
    return (
        f"{seconds:.2f} s, {peak_bytes / 1e6:.0f} MB peak for {X.nbytes / 1e6:.0f} MB of data, "
        f"{len(model.generated_features_)} generated features in the model"
    )


def measure_compilation(cache_directory: str) -> str:
    """Return the wall time to compile what the search needs, or to load it from the cache."""
    os.environ["NUMBA_CACHE_DIR"] = cache_directory
    from lcnn.engine.native.library import load_libraries
    from lcnn.engine.trainer import TRAINING_KERNELS
    from lcnn.tabular.features.derived.screening import SCREENING_KERNELS

    start = time.perf_counter()
    load_libraries(TRAINING_KERNELS, SCREENING_KERNELS)
    return f"{time.perf_counter() - start:.3f} s"


def run_in_new_process(function: Callable[..., str], *arguments: object) -> str:
    """Return `function(*arguments)`, computed in a spawned process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="+", choices=[*SHAPES, "compile"])
    parser.add_argument("--rows", type=int, nargs="+", help="run only these numbers of rows")
    options = parser.parse_args()
    for name in options.names:
        for shape in SHAPES.get(name, []):
            if options.rows is None or shape[0] in options.rows:
                print(name, shape, run_in_new_process(measure_fit, name, *shape), flush=True)
        if name == "compile":
            with tempfile.TemporaryDirectory() as cache_directory:
                for label in ("compiling", "loading the compiled engine"):
                    print(label, run_in_new_process(measure_compilation, cache_directory))


if __name__ == "__main__":
    main()
