"""Compare the default search with LightGBM on tables with far more columns than rows.

    python benchmarks/wide_tables.py DIRECTORY --results benchmarks/results/wide.csv

DIRECTORY is `ISLP/data` of the ISLP package, which has the Khan and NCI60 gene expression tables.
Times are CPU seconds on one thread. Stored results are not computed again.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

from lcnn import LCNNClassifierCV

METHODS = {
    "lcnn": lambda: LCNNClassifierCV(n_jobs=1, random_state=0),
    "LightGBM": lambda: LGBMClassifier(n_jobs=1, verbose=-1),
}
SEED = 2  # The candidates were chosen on seeds 0 and 1.

type Splits = list[tuple[np.ndarray, np.ndarray]]


def simulate_table(n_informative: int, effect: float) -> tuple[np.ndarray, np.ndarray, Splits]:
    """Return 60 training and 600 test rows of 7,000 columns, correlated by ten latent factors."""
    rng = np.random.default_rng(SEED)
    X = rng.normal(size=(660, 7000)) + rng.normal(size=(660, 10)) @ rng.normal(0, 0.22, (10, 7000))
    y = np.arange(660) % 2
    X[:, :n_informative] += np.outer(y, rng.choice([-effect, effect], n_informative))
    return X, y, [(np.arange(60), np.arange(60, 660))]


def iter_tables(directory: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray, Splits]]:
    """Yield each table's name, features, labels and splits."""
    for n_informative, effect in [(5, 1.8), (50, 1.0), (1000, 0.3)]:
        yield f"{n_informative} informative", *simulate_table(n_informative, effect)
    khan_features, khan_labels = (
        pd.concat(pd.read_csv(directory / f"Khan_{name}{part}.csv") for part in ("train", "test"))
        for name in "xy"
    )
    nci_labels = pd.read_csv(directory / "NCI60labs.csv").iloc[:, -1]
    is_frequent = nci_labels.map(nci_labels.value_counts()) >= 5
    for name, X, labels in [
        ("Khan", khan_features.to_numpy(), khan_labels.iloc[:, -1]),
        ("NCI60", np.load(directory / "NCI60data.npy")[is_frequent], nci_labels[is_frequent]),
    ]:
        y = pd.factorize(labels)[0]
        yield name, X, y, list(StratifiedKFold(3, shuffle=True, random_state=SEED).split(X, y))


def measure_method(method: str, X: pd.DataFrame, y: np.ndarray, splits: Splits) -> dict[str, float]:
    """Return the error and log-loss over all test rows, and the mean fit time."""
    METHODS[method]().fit(X.iloc[:60, :3], np.arange(min(60, len(X))) % 2)  # Imports and compiles.
    seconds, probabilities = [], []
    for train_rows, test_rows in splits:
        X_train, start = X.iloc[train_rows], time.process_time()
        model = METHODS[method]().fit(X_train, y[train_rows])
        seconds.append(time.process_time() - start)
        probabilities.append(model.predict_proba(X.iloc[test_rows]))
    proba, labels = np.concatenate(probabilities), np.concatenate([y[rows] for _, rows in splits])
    return {
        "error": np.mean(proba.argmax(axis=1) != labels),
        "log_loss": log_loss(labels, proba),
        "fit_cpu_seconds": np.mean(seconds),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--results", type=Path, required=True)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    results = pd.read_csv(options.results).to_dict("records") if options.results.exists() else []
    for name, X, y, splits in iter_tables(options.directory):
        for method in METHODS:
            if not any((row["table"], row["method"]) == (name, method) for row in results):
                with threadpool_limits(1):
                    scores = measure_method(method, pd.DataFrame(X).add_prefix("x"), y, splits)
                shape = {"train_rows": len(splits[0][0]), "columns": X.shape[1]}
                results.append({"table": name, "method": method} | shape | scores)
                pd.DataFrame(results).round(4).to_csv(options.results, index=False)
    print(pd.DataFrame(results).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
