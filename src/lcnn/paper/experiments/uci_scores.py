"""Per-fold accuracies of the `uci` experiment, under both hyperparameter selection protocols."""

from collections import defaultdict

import numpy as np

from lcnn.paper.experiments.uci_settings import DATASET_NAMES
from lcnn.paper.runner.result_rows import Row

# Each fold's accuracy, by dataset and method.
type FoldAccuracies = dict[str, dict[str, list[float]]]
# Each fold's row, by dataset, method and repeat.
type RowsByRepeat = dict[tuple[str, str, int], list[Row]]

SELECTION_TITLES = {
    "inner": "selected by inner CV",
    "test": "selected on the test folds (optimistic)",
}


def group_complete_repeats(rows: list[Row], n_folds: int) -> RowsByRepeat:
    """Group `rows` by repeat in the paper's dataset order, omitting repeats that lack a fold."""
    repeats = defaultdict(list)
    for row in rows:
        repeats[row["dataset"], row["method"], row["repeat"]].append(row)
    dataset_indices = {name: index for index, name in enumerate(DATASET_NAMES)}
    keys = sorted(repeats, key=lambda key: dataset_indices.get(key[0], len(dataset_indices)))
    return {key: repeats[key] for key in keys if len(repeats[key]) == n_folds}


def collect_accuracies(repeats: RowsByRepeat, selection: str) -> FoldAccuracies:
    """Return the test accuracies of the candidates that `selection`, "inner" or "test", selects."""
    accuracies: FoldAccuracies = {}
    for (dataset, method, _), rows in repeats.items():
        if selection == "test" and method == "lcnn_cv":
            continue
        if selection == "test":
            matrix = np.array([row["correct_by_candidate"] / row["test_rows"] for row in rows])
            values = matrix[:, matrix.mean(axis=0).argmax()].tolist()
        else:
            # Recover the exact ratio from the six stored digits.
            values = [round(row["accuracy"] * row["test_rows"]) / row["test_rows"] for row in rows]
        accuracies.setdefault(dataset, {}).setdefault(method, []).extend(values)
    return accuracies
