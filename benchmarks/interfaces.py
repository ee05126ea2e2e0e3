"""Time each tabular feature through each interface, beside CatBoost and LightGBM.

    python benchmarks/interfaces.py commands frames functions [--cpu]

The table is generated here, and nothing was tuned on it. Commands are timed as whole processes,
so their times include starting Python and importing. The output is Markdown.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import peer_commands
import polars as pl
import pyarrow as pa
from scipy.sparse import csr_array

import lcnn

PEERS = ("CatBoost", "LightGBM")
# The numbers of training rows and of test rows.
SIZES = {"small": (500, 500), "large": (10_000, 200_000)}

type Action = Callable[[], object]


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and its finished children."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def format_duration(seconds: float) -> str:
    """Return `seconds` to three digits, in seconds or milliseconds."""
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"


class Timer:
    """Measures actions in wall-clock time or CPU time."""

    def __init__(self, use_cpu_time: bool, min_runs: int) -> None:
        self.min_runs = min_runs
        self.clock = get_cpu_seconds if use_cpu_time else time.perf_counter

    def measure_seconds(self, action: Action) -> float:
        """Return the minimum over the runs that fit in about a second, or over `min_runs`."""
        first_seconds = timeit.timeit(action, timer=self.clock, number=1)
        n_calls = max(1, int(0.02 / first_seconds))
        n_repeats = max(self.min_runs - 1, min(10, int(1 / (first_seconds * n_calls))))
        totals = timeit.repeat(action, timer=self.clock, repeat=n_repeats, number=n_calls)
        return min([first_seconds, *(seconds / n_calls for seconds in totals)])

    def print_comparison(
        self, label: str, lcnn_action: Action, peer_actions: dict[str, Action] | None = None
    ) -> None:
        """Print a Markdown row with lcnn's time, and each peer's time and its ratio to lcnn's."""
        lcnn_seconds, cells = self.measure_seconds(lcnn_action), []
        for peer in PEERS:
            peer_action = (peer_actions or {}).get(peer)
            seconds = self.measure_seconds(peer_action) if peer_action else None
            cells.append(
                f"{format_duration(seconds)} ({seconds / lcnn_seconds:.1f}×)" if seconds else ""
            )
        print(f"| {label} | {format_duration(lcnn_seconds)} | {' | '.join(cells)} |", flush=True)


def make_table(n_rows: int, seed: int) -> pd.DataFrame:
    """Return 14 numeric columns, 5 categorical ones and a date, some missing, and a label."""
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(n_rows, 14))
    codes = rng.integers((2, 4, 12, 30, 200), size=(n_rows, 5))
    days = rng.integers(2000, size=n_rows)
    score = numbers[:, 0] * numbers[:, 1] + np.sin(2 * numbers[:, 2]) + (numbers[:, 3] > 0.5)
    score += numbers[:, 4] + np.cos(codes[:, 1:4]).sum(axis=1) / 2 + days / 1000 - 1.5
    numbers[:, 7:] = np.exp(numbers[:, 7:]) * 100
    table = pd.DataFrame(numbers.round(3)).add_prefix("number_")
    table = table.join(("kind " + pd.DataFrame(codes).astype(str)).add_prefix("text_"))
    nullable_columns = ["number_4", "number_9", "text_2"]
    table[nullable_columns] = table[nullable_columns].mask(rng.random((n_rows, 3)) < 0.05)
    table["opened"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    table["label"] = np.where(score + rng.logistic(size=n_rows) / 3 > 0, "yes", "no")
    return table


def split_target(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """Return the features and the labels."""
    return table.drop(columns="label"), table["label"]


def make_process_action(*arguments: object) -> Action:
    """Return an action that runs Python with `arguments` in a subprocess."""
    command = [sys.executable, *map(str, arguments)]
    return partial(subprocess.run, command, check=True, capture_output=True)


def time_commands(timer: Timer, directory: Path, n_train: int, n_test: int) -> None:
    """Time each command as a whole process."""
    train_path, test_path = directory / "train.csv", directory / "test.csv"
    model_path, output_path = directory / "model.lcnn", directory / "output"
    make_table(n_train, 0).to_csv(train_path, index=False)
    make_table(n_test, 1).to_csv(test_path, index=False)
    for command, data_path, arguments in [
        ("inspect", test_path, [test_path, "-t", "label"]),
        ("fit", train_path, [train_path, "-t", "label", "-o", model_path]),
        ("evaluate", test_path, [model_path, test_path]),
        ("report", test_path, [model_path, test_path, "-o", output_path]),
        ("compress", train_path, [model_path, train_path, "-o", output_path]),
        ("export", train_path, [model_path, "-o", output_path]),
    ]:
        peer_actions = {
            peer: make_process_action(
                peer_commands.__file__, peer, command, data_path, directory / peer, output_path
            )
            for peer in PEERS
            if command not in ("compress", "export")
        }
        label = f"`{command}`, {n_test if data_path == test_path else n_train:,} rows"
        lcnn_action = make_process_action("-m", "lcnn", command, *arguments)
        timer.print_comparison(label, lcnn_action, peer_actions)


def time_frames(timer: Timer, directory: Path, n_train: int, n_test: int) -> None:
    """Time one network on each input container. The arrays hold only the numeric columns."""
    (X, y), (X_test, _) = split_target(make_table(n_train, 0)), split_target(make_table(n_test, 1))
    category_dtypes = dict.fromkeys(X.filter(like="text"), "category")
    converters = {
        "pandas": lambda frame: frame,
        "pandas, categories": lambda frame: frame.astype(category_dtypes),
        "Polars": pl.from_pandas,
        "Arrow": partial(pa.Table.from_pandas, preserve_index=False),
        "objects": lambda frame: frame.to_numpy(object),
        "array": lambda frame: frame.filter(like="number").to_numpy(),
        "sparse": lambda frame: csr_array(frame.filter(like="number").fillna(0).to_numpy()),
    }
    for name, convert_frame in converters.items():
        model = lcnn.LCNNClassifier(max_iter=10, random_state=0)
        actions = [
            partial(model.fit, convert_frame(X), y),
            partial(model.predict_proba, convert_frame(X_test[:1])),
            partial(model.predict_proba, convert_frame(X_test)),
        ]
        cells = " | ".join(format_duration(timer.measure_seconds(action)) for action in actions)
        print(f"| {name}, {n_train:,} and {n_test:,} rows | {cells} |", flush=True)


def time_functions(timer: Timer, directory: Path, n_train: int, n_test: int) -> None:
    """Time the Python API."""
    X, y = split_target(make_table(n_train, 0))
    X_test, y_test = split_target(make_table(n_test, 1))
    model, model_path = lcnn.LCNNClassifierCV(random_state=0), directory / "model.lcnn"
    peer_models = {}
    print_comparison = timer.print_comparison

    def fit_peer(peer: str) -> None:
        features = peer_commands.prepare_features(peer, X)
        peer_models[peer] = peer_commands.fit_model(peer, features, y)

    def save_peer(peer: str) -> None:
        peer_commands.save_model(peer, peer_models[peer], str(directory / peer))

    def load_peer(peer: str) -> None:
        peer_commands.load_model(peer, str(directory / peer))

    def bind_peers(function: Callable[[str], object]) -> dict[str, Action]:
        return {peer: partial(function, peer) for peer in PEERS}

    label = f"`LCNNClassifierCV.fit`, {n_train:,} rows"
    print_comparison(label, partial(model.fit, X, y), bind_peers(fit_peer))
    print_comparison("`save`", partial(lcnn.save, model, model_path), bind_peers(save_peer))
    print_comparison("`load`", partial(lcnn.load, model_path), bind_peers(load_peer))
    print_comparison(f"`certify`, {n_test:,} rows", partial(lcnn.certify, model, X_test, y_test))
    print_comparison(f"`diagnose`, {n_train:,} rows", partial(lcnn.diagnose, model, X, y))
    print_comparison(f"`compress`, {n_train:,} rows", partial(lcnn.compress, model, X, y))
    print_comparison("`to_onnx`", partial(lcnn.to_onnx, model, directory / "model.onnx"))
    errors = [1 - model.score(X_test, y_test)]
    peer_frames = {peer: peer_commands.prepare_features(peer, X_test) for peer in PEERS}
    errors += [(peer_models[peer].predict(peer_frames[peer]) != y_test).mean() for peer in PEERS]
    print("| error on the new rows |", " | ".join(f"{error:.1%}" for error in errors), "|")


BENCHMARKS = {"commands": time_commands, "frames": time_frames, "functions": time_functions}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--cpu", action="store_true", help="measure CPU time, on a busy machine")
    parser.add_argument("--runs", type=int, default=1, help="the minimum runs of each action")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    lcnn.LCNNClassifier(max_iter=1).fit([[0], [1]], [0, 1])  # Compiles the engine before timing.
    for name in options.names:
        columns = ("fit", "one row", "new rows") if name == "frames" else ("lcnn", *PEERS)
        print(f"\n| {name} | {' | '.join(columns)} |\n| --- | ---: | ---: | ---: |")
        for size in options.sizes:
            with tempfile.TemporaryDirectory() as directory:
                BENCHMARKS[name](Timer(options.cpu, options.runs), Path(directory), *SIZES[size])


if __name__ == "__main__":
    main()
