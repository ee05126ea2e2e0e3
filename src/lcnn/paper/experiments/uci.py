"""Tables 3-5: six methods and `LCNNClassifierCV`, by repeated cross-validation on 31 datasets."""

from dataclasses import dataclass
from functools import cache, lru_cache, partial

import numpy as np

from lcnn.paper.baselines import (
    Candidate,
    FitResult,
    build_model,
    evaluate_model,
    format_candidate,
    get_solver_row_limit,
)
from lcnn.paper.datasets import TabularDataset, load_table
from lcnn.paper.experiments.uci_settings import FULL, QUICK, Settings
from lcnn.paper.experiments.uci_summary import summarize_results
from lcnn.paper.runner.config import UNLIMITED
from lcnn.paper.runner.result_rows import Row
from lcnn.paper.runner.result_store import ResultStore, Run
from lcnn.paper.splits import (
    Split,
    make_stratified_folds,
    make_stratified_permutation,
    preprocess_split,
)
from lcnn.tabular.estimators.classifier_cv import LCNNClassifierCV

__all__ = ["FULL", "QUICK", "Settings", "run_experiment", "summarize_results"]


@dataclass(frozen=True, eq=False)
class _OuterFold:
    dataset: TabularDataset
    train_indices: np.ndarray
    test_indices: np.ndarray
    seed: int
    is_large: bool


def run_experiment(settings: Settings, store: ResultStore) -> None:
    """Run nested cross-validation of each method on each dataset."""
    datasets = sorted(_load_datasets(settings, store).items(), key=lambda item: len(item[1].labels))
    # Repeats are the outer loop, so that an interrupted experiment still covers every dataset.
    for repeat in range(settings.repeats):
        runs = [
            Run(
                {"dataset": name, "method": method, "repeat": repeat, "fold": fold_index},
                partial(_execute_run, settings, fold, method),
            )
            for name, dataset in datasets
            for fold_index, fold in enumerate(_make_outer_folds(settings, dataset, repeat))
            for method in settings.methods
            if repeat < settings.mcm_repeats or not method.startswith("mcm")
        ]
        store.execute_in_parallel(f"Repeat {repeat + 1} of {settings.repeats}", runs)


def _load_datasets(settings: Settings, store: ResultStore) -> dict[str, TabularDataset]:
    datasets: dict[str, TabularDataset] = {}
    for name in settings.datasets:
        if len(datasets) == settings.max_datasets:
            break
        dataset = store.load_dataset(name, partial(load_table, store.data_directories, name))
        if dataset is not None:
            sample_indices = make_stratified_permutation(dataset.labels, 0)[: settings.max_rows]
            datasets[name] = dataset.take_rows(np.sort(sample_indices))
    return datasets


def _make_outer_folds(settings: Settings, dataset: TabularDataset, repeat: int) -> list[_OuterFold]:
    is_large = len(dataset.labels) > settings.large_rows
    if is_large and repeat >= settings.large_repeats:
        return []
    folds = make_stratified_folds(dataset.labels, settings.folds, repeat)
    return [
        _OuterFold(dataset, train_indices, test_indices, repeat * settings.folds + index, is_large)
        for index, (train_indices, test_indices) in enumerate(folds)
    ]


def _execute_run(settings: Settings, fold: _OuterFold, method: str) -> Row:
    """Select a candidate on the inner folds and test it.

    The test scores of the method's whole grid are stored for the optimistic table. For a network,
    that is every width and penalty, with the selected epochs and learning rate.
    """
    if method == "lcnn_cv":
        train = fold.dataset.take_rows(fold.train_indices)
        test = fold.dataset.take_rows(fold.test_indices)
        model = LCNNClassifierCV(n_jobs=1, random_state=fold.seed)
        split = Split(train.table, train.labels, test.table, test.labels)
        return _build_row(fold, split, evaluate_model(model, split))

    n_rows = _count_training_rows(settings, fold, method)
    outer_split, *inner_splits = _preprocess_splits(fold, n_rows, settings.inner_folds)

    def evaluate_candidate(candidate: Candidate, split: Split) -> FitResult:
        model = build_model(method, candidate, split, settings.epochs, fold.seed)
        return evaluate_model(model, split)

    @cache  # Each stage repeats the previous stage's best candidate.
    def count_correct(**candidate: float) -> int:
        return sum(evaluate_candidate(candidate, split).n_correct for split in inner_splits)

    best_candidate, stages = settings.plan_search(method, fold.is_large)
    for stage in stages:
        candidates = [best_candidate | values for values in stage]
        best_candidate = max(candidates, key=lambda candidate: count_correct(**candidate))
    candidates = [best_candidate | values for values in settings.list_candidates(method)]
    test_results = [evaluate_candidate(candidate, outer_split) for candidate in candidates]
    best_result = test_results[candidates.index(best_candidate)]
    return _build_row(fold, outer_split, best_result) | {
        "chosen": format_candidate(best_candidate),
        "correct_by_candidate": [result.n_correct for result in test_results],
    }


def _build_row(fold: _OuterFold, split: Split, result: FitResult) -> Row:
    return {
        "accuracy": result.n_correct / len(split.y_test),
        "fit_seconds": round(result.fit_seconds, 4),
        "train_rows": len(split.y_train),
        "unused_rows": len(fold.train_indices) - len(split.y_train),
        "test_rows": len(split.y_test),
    }


def _count_training_rows(settings: Settings, fold: _OuterFold, method: str) -> int:
    large_dataset_limits = {
        "svm_kernel": settings.svm_kernel_rows,
        "mcm_linear": settings.mcm_linear_rows,
        "mcm_kernel": settings.mcm_kernel_rows,
    }
    configured_limit = large_dataset_limits.get(method, UNLIMITED) if fold.is_large else UNLIMITED
    solver_limit = get_solver_row_limit(method, fold.dataset.features.shape[1])
    return min(len(fold.train_indices), configured_limit, solver_limit)


@lru_cache(maxsize=1)  # A fold's methods run consecutively, and imputation is slow.
def _preprocess_splits(fold: _OuterFold, n_rows: int, n_inner_folds: int) -> list[Split]:
    """Return the outer split with `n_rows` training rows, followed by the inner splits."""
    X, y = fold.dataset.features, fold.dataset.labels
    permutation = make_stratified_permutation(y[fold.train_indices], fold.seed)
    train_indices = fold.train_indices[permutation[:n_rows]]
    inner_folds = make_stratified_folds(y[train_indices], n_inner_folds, fold.seed)
    index_pairs = [(train_indices, fold.test_indices)] + [
        (train_indices[inner_train], train_indices[inner_test])
        for inner_train, inner_test in inner_folds[: 1 if fold.is_large else n_inner_folds]
    ]
    return [preprocess_split(X, y, *index_pair) for index_pair in index_pairs]
