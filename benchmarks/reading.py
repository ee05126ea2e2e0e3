"""Time `lcnn.read_table` beside `pandas.read_csv`, and measure `predict`'s memory and `--help`.

python benchmarks/reading.py [reading] [memory] [help] [--rows N]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import lcnn

LCNN_COMMAND = [sys.executable, "-m", "lcnn"]
# A child's peak memory includes its parent's, so this small process is the parent.
PEAK_MEMORY_SCRIPT = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def make_table(kind: str, n_rows: int) -> pa.Table:
    """Return a labeled table of floats if `kind` is "numbers", and otherwise of mixed types."""
    rng = np.random.default_rng(0)

    def draw_categories(prefix: str, n_categories: int) -> pa.Array:
        categories = pa.array([f"{prefix}{index}" for index in range(n_categories)])
        return categories.take(rng.integers(0, n_categories, n_rows))

    n_floats = 10 if kind == "numbers" else 3
    columns = {f"x{index}": rng.normal(50, 20, n_rows).round(4) for index in range(n_floats)}
    if kind != "numbers":
        columns |= {
            "count": rng.integers(0, 5000, n_rows),
            "nullable": pa.array(rng.normal(size=n_rows).round(2), mask=rng.random(n_rows) < 0.1),
            "color": draw_categories("color ", 8),
            "city": draw_categories("city ", 300),
            "day": np.datetime64("2020-01-01") + rng.integers(0, 1500, n_rows),
            "id": [f"c{index}" for index in range(n_rows)],
        }
    return pa.table(columns | {"label": np.where(columns["x0"] > 50, "yes", "no")})


def write_table(directory: Path, kind: str, n_rows: int) -> Path:
    """Write the result of `make_table` to a CSV file in `directory`, and return its path."""
    path = directory / f"{kind}-{n_rows}.csv"
    pyarrow.csv.write_csv(make_table(kind, n_rows), path)
    return path


def measure_seconds(action: Callable[[], object]) -> float:
    """Return the wall-clock time of one call."""
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def time_reading(directory: Path, n_rows: int) -> None:
    """Print the median times of both readers on each kind of table."""
    print("table     pandas, s  lcnn, s  ratio")
    for kind in ("numbers", "mixed", "european"):
        path = write_table(directory, kind, n_rows)
        pandas_options = {}
        if kind == "european":
            path.write_bytes(path.read_bytes().translate(bytes.maketrans(b",.", b";,")))
            pandas_options = {"sep": ";", "decimal": ","}
        readers = (partial(pd.read_csv, path, **pandas_options), partial(lcnn.read_table, path))
        runs = [list(map(measure_seconds, readers)) for _ in range(9)]
        pandas_seconds, lcnn_seconds = np.median(runs, axis=0)
        ratio = lcnn_seconds / pandas_seconds
        print(f"{kind:9} {pandas_seconds:9.2f} {lcnn_seconds:8.2f} {ratio:6.2f}")


def measure_predict_memory(directory: Path, n_rows: int) -> None:
    """Print the peak memory of `lcnn predict` on files of three sizes."""
    model_path, train_path = directory / "model.lcnn", write_table(directory, "mixed", 1000)
    fit_command = [*LCNN_COMMAND, "fit", train_path, "--target", "label", "-o", model_path]
    subprocess.run(fit_command, check=True, capture_output=True)
    print("rows       file, MB  peak memory of predict, MB")
    for row_count in (n_rows // 4, n_rows, n_rows * 4):
        path = write_table(directory, "mixed", row_count)
        predict_command = [*LCNN_COMMAND, "predict", model_path, path, "-o", os.devnull]
        command = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, *predict_command]
        max_rss = int(subprocess.run(command, check=True, capture_output=True).stdout)
        peak_bytes = max_rss if sys.platform == "darwin" else max_rss * 1024
        print(f"{row_count:<10,} {path.stat().st_size / 1e6:8.0f}  {peak_bytes / 1e6:.0f}")


def time_help(directory: Path, n_rows: int) -> None:
    """Print the median time of `lcnn --help`."""
    run_help = partial(subprocess.run, [*LCNN_COMMAND, "--help"], check=True, capture_output=True)
    print(f"lcnn --help: {statistics.median(measure_seconds(run_help) for _ in range(9)):.2f} s")


BENCHMARKS = {"reading": time_reading, "memory": measure_predict_memory, "help": time_help}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(BENCHMARKS))
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for name in options.names:
            BENCHMARKS[name](Path(directory), options.rows)


if __name__ == "__main__":
    main()
