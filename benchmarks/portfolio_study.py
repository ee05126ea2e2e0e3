"""Select the search's default candidates from a pool of random configurations.

    python benchmarks/portfolio_study.py fit TABLE... --cache DIRECTORY
    python benchmarks/portfolio_study.py select --cache DIRECTORY

`fit` trains each configuration on a small and a large sample of each table, and stores its
calibrated probabilities on held-out rows. It resumes. `select` extends each base portfolio with
the configurations that most reduce the ensemble's error for their cost. Use tuning tables only.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from lcnn.data.preprocessing.encoder import Encoder
from lcnn.data.preprocessing.schema import Schema
from lcnn.engine.dataset import EncodedDataset
from lcnn.engine.training_loop import DivergedError
from lcnn.tabular.features.cache import GeneratorCache
from lcnn.tabular.model_selection.ensemble_weights import fit_ensemble_weights
from lcnn.tabular.model_selection.out_of_fold import OutOfFoldPredictions
from lcnn.tabular.model_selection.portfolio import LARGE_TABLE_BASE, SMALL_TABLE_BASE, Template
from lcnn.tabular.training.config import CandidateConfig
from lcnn.tabular.training.network_fitting import fit_network
from lcnn.theory.calibration import Calibration

BASE_PORTFOLIOS = {"small": SMALL_TABLE_BASE, "large": LARGE_TABLE_BASE}
BASE_TEMPLATES = list(dict.fromkeys([*SMALL_TABLE_BASE, *LARGE_TABLE_BASE]))
# The minimum and maximum number of training rows of each sample size.
TRAINING_ROW_RANGES = {"small": (0, 600), "large": (1400, 6000)}
MAX_HELD_OUT_ROWS, CALIBRATION_ROWS = 4000, 1500
# A configuration of average cost must reduce the error by this fraction more than a free one.
COST_PENALTY = 0.0005
TRIAL_WEIGHTS = np.array([0, 0.1, 0.25, 0.45, 0.7, 0.95], np.float32)
# Added to each error, so that nearly solved tables do not dominate the geometric mean.
ERROR_OFFSET = 0.01


def draw_template(index: int) -> Template:
    """Return the pool's configuration at `index`: the base templates, then random ones."""
    if index < len(BASE_TEMPLATES):
        return BASE_TEMPLATES[index]
    rng = np.random.default_rng(index)

    def draw_option[T](*options: T) -> T:
        return options[rng.integers(len(options))]

    def draw_log_uniform(low: float, high: float) -> float:
        return float(f"{np.exp(rng.uniform(np.log(low), np.log(high))):.2g}")

    deep_sizes = [(32, 32), (64, 64), (64, 64), (128, 64), (128, 128), (64, 64, 64)]
    return Template(
        hidden_layer_sizes=draw_option((32,), (64,), (128,), (256,), *deep_sizes),
        activation=draw_option("relu", "relu", "silu", "silu", "tanh"),
        encoding=draw_option("scaled", "steps", "bins", "bins+steps", "bins+steps"),
        input_gates=draw_option(None, "free", "free", "sparse", "sparse"),
        complexity_penalty=draw_log_uniform(3e-4, 0.05),
        l2_penalty=draw_log_uniform(0.01, 4),
        dropout=draw_option(0, 0, 0.1, 0.25, 0.4, 0.6),
        input_noise=draw_option(0, 0, 0, 0.03, 0.08, 0.2),
        learning_rate=draw_log_uniform(0.003, 0.07),
        max_iter=int(draw_log_uniform(10, 120)),
        n_bins=draw_option(4, 8, 16, 32),
        hidden_penalty=draw_option(0, 0, 0, 1e-5, 1e-4),
        batch_size=draw_option(1, 2),
    )


def fit_pool(path: Path, size: str, pool_size: int, cache_directory: Path) -> None:
    """Store the held-out probabilities of every configuration on one sample of a table."""
    output_path = cache_directory / f"{path.name.split('.')[0]}.{size}.npz"
    frame = pd.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False)
    min_rows, max_rows = TRAINING_ROW_RANGES[size]
    row_count = min(max_rows, len(frame) * 2 // 3)
    if output_path.exists() or row_count < min_rows:
        return
    frame = frame.sample(frac=1, random_state=1)[: row_count + MAX_HELD_OUT_ROWS]
    labels = pd.factorize(frame.pop("target"), sort=True)[0].astype(np.int32)
    schema, training_rows = Schema.fit(frame[:row_count])
    features = Encoder.fit(training_rows, schema.cardinalities).transform(schema.parse_rows(frame))
    dataset = EncodedDataset(features, labels, int(labels.max()) + 1)
    rows, held_out_rows = np.split(np.arange(len(frame), dtype=np.int32), [row_count])
    labels, cache = labels[held_out_rows], GeneratorCache(dataset)
    probabilities = np.empty((pool_size, len(labels), dataset.n_classes), np.float32)
    seconds = np.empty(pool_size)
    for index in range(pool_size):
        config = CandidateConfig.from_params(draw_template(index).build_params(row_count))
        start = time.process_time()
        try:
            network = fit_network(config, dataset, rows, index, generator_cache=cache).network
        except DivergedError:
            probabilities[index] = 1 / dataset.n_classes
        else:
            logits = network.compute_logits(features, held_out_rows)
            calibration = Calibration(config.complexity_penalty).fit(
                logits[:CALIBRATION_ROWS], labels[:CALIBRATION_ROWS], None
            )
            probabilities[index] = calibration.compute_probabilities(logits)
        seconds[index] = time.process_time() - start
    np.savez(
        output_path, probabilities=probabilities, labels=labels, seconds=seconds, rows=row_count
    )


class Task:
    """The pool's predictions on one sample of a table.

    Ensemble weights are fitted on half of the held-out rows and scored on the other half, in turn.
    """

    def __init__(self, path: Path) -> None:
        stored = np.load(path)
        self.probabilities, self.labels = stored["probabilities"], stored["labels"]
        self.relative_costs = stored["seconds"] / stored["seconds"].mean()
        first, second = np.array_split(np.arange(len(self.labels)), 2)
        # A real search has as many out-of-fold rows as training rows.
        self.splits = [(first[: stored["rows"]], second), (second[: stored["rows"]], first)]
        self.tie_breakers = 1e-5 * np.random.default_rng(0).random(len(self.labels), np.float32)

    def score_portfolio(self, indices: Sequence[int]) -> float:
        """Return the log of the ensemble's error."""
        return np.mean(
            [
                self._compute_log_error(self._mix(indices, fit_rows)[test_rows], test_rows)
                for fit_rows, test_rows in self.splits
            ]
        )

    def score_additions(self, indices: Sequence[int]) -> np.ndarray:
        """Return the log of the error after adding each configuration at its best weight."""
        log_errors = []
        for fit_rows, test_rows in self.splits:
            mixture, fit_labels = self._mix(indices, fit_rows), self.labels[fit_rows]
            current = mixture[fit_rows, fit_labels]
            added = self.probabilities[:, fit_rows, fit_labels]
            likelihoods = [np.log(current + w * (added - current)).sum(1) for w in TRIAL_WEIGHTS]
            weights = (TRIAL_WEIGHTS @ softmax(likelihoods, axis=0))[:, None, None]
            trials = (1 - weights) * mixture[test_rows] + weights * self.probabilities[:, test_rows]
            log_errors.append(self._compute_log_error(trials, test_rows))
        return np.mean(log_errors, axis=0)

    def _mix(self, indices: Sequence[int], fit_rows: np.ndarray) -> np.ndarray:
        members = self.probabilities[indices]
        predictions = OutOfFoldPredictions(members[:, fit_rows], self.labels[fit_rows], None)
        return np.tensordot(fit_ensemble_weights(predictions).astype(np.float32), members, 1)

    def _compute_log_error(self, probabilities: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Use the log-loss and, for two classes, blend it with the noisier 1 - AUC."""
        labels = self.labels[rows]
        log_loss = -np.log(probabilities[..., np.arange(len(rows)), labels]).mean(axis=-1)
        if probabilities.shape[-1] > 2:
            return np.log(log_loss + ERROR_OFFSET)
        sorted_labels = labels[np.argsort(probabilities[..., 1] + self.tie_breakers[rows])]
        inversions = (sorted_labels.cumsum(axis=-1) * (1 - sorted_labels)).sum(axis=-1)
        auc_error = inversions / labels.sum() / (len(labels) - labels.sum())
        return 0.3 * np.log(log_loss + ERROR_OFFSET) + 0.7 * np.log(auc_error + ERROR_OFFSET)


def extend_portfolio(tasks: Sequence[Task], base: list[int], addition_count: int) -> list[int]:
    indices, costs = list(base), np.mean([task.relative_costs for task in tasks], axis=0)
    for _ in range(addition_count):
        objective = np.mean([task.score_additions(indices) for task in tasks], axis=0)
        objective[indices] = np.inf
        indices.append(int(np.argmin(objective + COST_PENALTY * costs)))
    return indices


def compute_error_ratio(tasks: Sequence[Task], indices: list[int], base: list[int]) -> float:
    differences = [task.score_portfolio(indices) - task.score_portfolio(base) for task in tasks]
    return float(np.exp(np.mean(differences)))


def print_selection(size: str, cache_directory: Path, addition_count: int) -> None:
    tasks = [Task(path) for path in sorted(cache_directory.glob(f"*.{size}.npz"))]
    base = [BASE_TEMPLATES.index(template) for template in BASE_PORTFOLIOS[size]]
    indices = extend_portfolio(tasks, base, addition_count)
    print(f"{size} samples of {len(tasks)} tables; error over the base portfolio's:")
    for count in range(len(base) + 1, len(indices) + 1):
        values = tuple(draw_template(indices[count - 1]))
        print(f"  {compute_error_ratio(tasks, indices[:count], base):.3f}  Template{values},")
    ratios = [
        compute_error_ratio(tasks[1 - half :: 2], extend_portfolio(tasks[half::2], base, 5), base)
        for half in (0, 1)
    ]
    print(f"  five additions, selected on the other half of the tables: {np.mean(ratios):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["fit", "select"])
    parser.add_argument("tables", nargs="*", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--pool-size", type=int, default=200)
    parser.add_argument("--additions", type=int, default=16)
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    with threadpool_limits(1):
        for size in BASE_PORTFOLIOS:
            if options.command == "select":
                print_selection(size, options.cache, options.additions)
            for path in options.tables:
                fit_pool(path, size, options.pool_size, options.cache)


if __name__ == "__main__":
    main()
