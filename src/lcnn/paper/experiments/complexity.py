"""Section 3: the effect of λ on the VC bound, generalization, sparsity and convergence."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from lcnn.api import diagnose
from lcnn.paper.baselines import evaluate_model
from lcnn.paper.datasets import TabularDataset, load_table
from lcnn.paper.experiments.complexity_settings import (
    FULL,
    PENALIZED_METHODS,
    QUICK,
    UNPENALIZED,
    Settings,
)
from lcnn.paper.experiments.complexity_summary import summarize_results
from lcnn.paper.paper_network import build_paper_network
from lcnn.paper.runner.result_rows import Row
from lcnn.paper.runner.result_store import ResultStore, Run
from lcnn.paper.splits import (
    Split,
    make_stratified_folds,
    make_stratified_permutation,
    preprocess_split,
)

__all__ = ["FULL", "QUICK", "Settings", "run_experiment", "summarize_results"]


def run_experiment(settings: Settings, store: ResultStore) -> None:
    """Cross-validate each penalty and λ on each dataset."""
    datasets = {
        name: store.load_dataset(name, partial(load_table, store.data_directories, name))
        for name in settings.datasets
    }
    for seed in range(settings.seeds):
        runs = [
            run
            for name, dataset in datasets.items()
            if dataset is not None
            for run in _generate_runs(settings, name, dataset, seed)
        ]
        store.execute_in_parallel(f"Repeat {seed + 1} of {settings.seeds}", runs)


def _generate_runs(
    settings: Settings, name: str, dataset: TabularDataset, seed: int
) -> Iterator[Run]:
    penalties = [(UNPENALIZED, 0), *product(PENALIZED_METHODS, settings.strengths)]
    sample = dataset.take_rows(make_stratified_permutation(dataset.labels, 0)[: settings.max_rows])
    for fold_index, fold in enumerate(make_stratified_folds(sample.labels, settings.folds, seed)):
        split = preprocess_split(sample.features, sample.labels, *fold)
        fold_seed = seed * settings.folds + fold_index
        for method, strength in penalties:
            key = {
                "dataset": name,
                "method": method,
                "strength": strength,
                "seed": seed,
                "fold": fold_index,
            }
            yield Run(key, partial(_execute_run, settings, split, method, strength, fold_seed))


def _execute_run(settings: Settings, split: Split, method: str, strength: float, seed: int) -> Row:
    correct_counts = []
    # The learning rate decays to 0, so a short schedule is not a prefix of a long one.
    for epochs in settings.schedule_lengths:
        network = build_paper_network(
            settings.width,
            epochs,
            seed,
            strength,
            activation=settings.activation,
            hidden_penalty=strength if method == "LC-A" else 0,
        )
        correct_counts.append(evaluate_model(network, split).n_correct)
    diagnosis = diagnose(network, split.X_train, split.y_train)
    return {
        "accuracy": correct_counts[-1] / len(split.y_test),
        "train_accuracy": network.score(split.X_train, split.y_train),
        "mean_square": diagnosis.bounds.mean_square,
        "vc_dimension": diagnosis.bounds.vc_dimension,
        "theorem_2_uncapped": diagnosis.bounds.theorem_2_uncapped,
        "theorem_3_uncapped": diagnosis.bounds.theorem_3_uncapped,
        "risk_bound": diagnosis.bounds.risk_bound,
        "idle_share": diagnosis.idle_share,
        "near_zero_share": diagnosis.near_zero_share,
        "test_rows": len(split.y_test),
        "correct_by_schedule": correct_counts,
    }
