"""Time lcnn beside scikit-learn's MLPClassifier, in one run, on an idle machine.

    python benchmarks/speed.py fit predict grid cores --data DIRECTORY

DIRECTORY holds `tabular/NAME.csv.gz`, and MNIST's idx files in `vision/mnist/`.
"""

import argparse
import gzip
import time
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from accuracy import load_table
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from lcnn import LCNNClassifier, LCNNClassifierCV


def measure_seconds(action: Callable[[], object], n_repeats: int, n_calls: int = 1) -> float:
    """Return the time per call in the fastest of `n_repeats` runs of `n_calls` calls."""
    return min(timeit.repeat(action, repeat=n_repeats, number=n_calls)) / n_calls


def load_arrays(data_directory: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return scaled float32 features, on which MLPClassifier is fastest, and the labels."""
    if name == "mnist":
        images, labels = (
            gzip.decompress((data_directory / f"vision/mnist/train-{part}-ubyte.gz").read_bytes())
            for part in ("images-idx3", "labels-idx1")
        )
        pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784)
        return pixels / np.float32(255), np.frombuffer(labels, np.uint8, offset=8)
    if name == "synthetic":
        X, y = make_classification(5000, 36, n_informative=12, n_classes=6, random_state=0)
    elif name == "noisy":
        X, y = make_classification(2000, 20, n_informative=6, flip_y=0.2, random_state=0)
    else:
        X, y = load_table(data_directory / f"tabular/{name}.csv.gz")
    return StandardScaler().fit_transform(X).astype(np.float32), y


def create_model_pair(
    widths: tuple[int, ...], activation: str, batch_size: int, n_epochs: int
) -> tuple[LCNNClassifier, MLPClassifier]:
    """Return both classifiers with the same architecture, and without early stopping."""
    params = {"batch_size": batch_size, "max_iter": n_epochs, "random_state": 0}
    return (
        LCNNClassifier(widths, activation, early_stopping=False, **params),
        MLPClassifier(widths, activation, n_iter_no_change=n_epochs, **params),
    )


def time_fit(data_directory: Path) -> None:
    """Compare the fit times and test accuracies of single networks."""
    print("table, network, batch, epochs | lcnn s, MLP s, ratio | test accuracy: lcnn, MLP")
    for name, widths, batch_size, n_epochs, n_repeats in [
        ("pima", (50,), 32, 150, 3),
        ("australian", (100,), 64, 150, 3),
        ("synthetic", (128, 128), 128, 30, 2),
        ("letter", (256, 256), 256, 20, 1),
        ("mnist", (256, 256), 256, 10, 1),
    ]:
        X, X_test, y, y_test = train_test_split(
            *load_arrays(data_directory, name), test_size=0.2, random_state=0
        )
        for activation in ("relu", "tanh"):
            models = create_model_pair(widths, activation, batch_size, n_epochs)
            lcnn_seconds, mlp_seconds = (
                measure_seconds(partial(model.fit, X, y), n_repeats) for model in models
            )
            print(
                f"{name} {X.shape} {widths} {activation} {batch_size} {n_epochs} | "
                f"{lcnn_seconds:.3f} {mlp_seconds:.3f} {mlp_seconds / lcnn_seconds:.1f}x |",
                *(f"{model.score(X_test, y_test):.4f}" for model in models),
            )


def time_predict(data_directory: Path) -> None:
    """Compare the prediction times for one row and for many."""
    print("table, network, rows | lcnn µs, MLP µs, ratio")
    for name, widths in [("australian", (100,)), ("letter", (256, 256))]:
        X, y = load_arrays(data_directory, name)
        models = [model.fit(X, y) for model in create_model_pair(widths, "relu", 256, 1)]
        for n_rows, n_calls in [(1, 500), (100_000, 1)]:
            rows = np.resize(X, (n_rows, X.shape[1]))
            lcnn_seconds, mlp_seconds = (
                measure_seconds(partial(model.predict_proba, rows), 5, n_calls) for model in models
            )
            print(
                f"{name} {widths} {n_rows} | {lcnn_seconds * 1e6:.0f} {mlp_seconds * 1e6:.0f} "
                f"{mlp_seconds / lcnn_seconds:.2f}x"
            )


def time_grid_search(data_directory: Path) -> None:
    """Compare `LCNNClassifierCV` with `GridSearchCV` on the same grid and folds."""
    print("table | lcnn s, GridSearchCV s, ratio | best held-out accuracy: lcnn, MLP")
    widths, alphas = [(25,), (50,), (100,)], [1e-4, 1e-2, 1]
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    grid = {"hidden_layer_sizes": widths, "batch_size": [64], "max_iter": [150]}
    l2_penalties = [alpha / 64 for alpha in alphas]  # MLPClassifier divides by the batch size.
    lcnn_search = LCNNClassifierCV(folds, candidates=grid | {"l2_penalty": l2_penalties})
    mlp = MLPClassifier(n_iter_no_change=150)
    mlp_search = GridSearchCV(mlp, grid | {"alpha": alphas}, cv=folds, n_jobs=-1)
    # Starts the worker processes before timing.
    GridSearchCV(MLPClassifier(max_iter=1), {}, n_jobs=-1).fit(*load_arrays(data_directory, "iris"))
    for name in ("iris", "heart_statlog", "pima"):
        X, y = load_arrays(data_directory, name)
        lcnn_seconds = measure_seconds(partial(lcnn_search.fit, X, y), 2)
        mlp_seconds = measure_seconds(partial(mlp_search.fit, X, y), 1)
        print(
            f"{name} | {lcnn_seconds:.2f} {mlp_seconds:.2f} {mlp_seconds / lcnn_seconds:.1f}x | "
            f"{1 - lcnn_search.cv_results_['error'].min():.3f} {mlp_search.best_score_:.3f}"
        )


def time_cores(data_directory: Path) -> None:
    """Compare the default search's times on one core and on two, and apply Amdahl's law."""
    print("table | one core s, two cores s, ratio | serial fraction, ratio implied for 16 cores")
    for name, n_repeats in [("heart_statlog", 5), ("pima", 5), ("noisy", 2), ("synthetic", 1)]:
        X, y = load_arrays(data_directory, name)
        models = [LCNNClassifierCV(n_jobs=n_jobs, random_state=0) for n_jobs in (1, 2)]
        runs = [
            [measure_seconds(partial(model.fit, X, y), 1) for model in models]
            for _ in range(n_repeats)
        ]
        serial_seconds, parallel_seconds = np.min(runs, axis=0)
        speedup = serial_seconds / parallel_seconds
        serial_fraction = max(0, 2 / speedup - 1)
        print(
            f"{name} {X.shape} | {serial_seconds:.2f} {parallel_seconds:.2f} {speedup:.2f}x | "
            f"{serial_fraction:.2f} {1 / (serial_fraction + (1 - serial_fraction) / 16):.1f}x"
        )


BENCHMARKS = {
    "fit": time_fit,
    "predict": time_predict,
    "grid": time_grid_search,
    "cores": time_cores,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--data", type=Path, required=True)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    LCNNClassifier(max_iter=1).fit([[0], [1]], [0, 1])  # Compiles the engine before timing.
    for name in options.names:
        start = time.perf_counter()
        BENCHMARKS[name](options.data)
        print(f"({name} took {time.perf_counter() - start:.0f} s)\n", flush=True)


if __name__ == "__main__":
    main()
