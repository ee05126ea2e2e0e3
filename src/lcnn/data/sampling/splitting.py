"""Stratified, group-aware splits: cross-validation folds and validation sets."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lcnn.data.cells import format_cell
from lcnn.data.parsing.categories import FactorizedCells

# A score on fewer validation rows is mostly noise, so they are more useful for training.
MIN_VALIDATION_ROWS = 10


class Fold(NamedTuple):
    """The row indices of one cross-validation split."""

    train_rows: np.ndarray
    test_rows: np.ndarray


def encode_groups(groups: Any, row_count: int) -> np.ndarray | None:
    """Map group labels of any type to consecutive integers from 0. None is passed through.

    Each row with a missing label is a separate group.
    """
    if groups is None:
        return None
    values = np.asarray(groups)
    if values.shape != (row_count,):
        raise ValueError(f"groups must have shape ({row_count},); got {values.shape}.")
    if values.dtype.kind in "OU":
        return encode_group_cells(pa.array([format_cell(value) for value in values.tolist()]))
    codes = np.unique(values, return_inverse=True)[1]
    return separate_ungrouped_rows(np.where(values == values, codes, -1))


def encode_group_cells(cells: pa.Array, missing_tokens: Sequence[str] = ()) -> np.ndarray:
    """Return `encode_groups` of a table's column, in which `missing_tokens` are missing too."""
    factorized = FactorizedCells(cells)
    texts = sorted(factorized.count_texts(missing_tokens))
    code_by_text = {text: code for code, text in enumerate(texts)}
    codes = np.array([code_by_text.get(text, -1) for text in factorized.texts])
    return separate_ungrouped_rows(codes[factorized.indices])


def separate_ungrouped_rows(codes: np.ndarray) -> np.ndarray:
    """Return consecutive group indices from 0, with a new group for each row whose code is -1."""
    codes = np.where(codes < 0, codes.max() + 1 + np.arange(len(codes)), codes)
    return np.unique(codes, return_inverse=True)[1]


def assign_stratified_folds(
    labels: np.ndarray, groups: np.ndarray | None, fold_count: int, seed: int
) -> np.ndarray:
    """Return a random fold index per row, balanced within each class and equal within a group."""
    if groups is not None:
        return _assign_groups_to_folds(labels, groups, fold_count, seed)[groups]
    ranks = np.arange(len(labels))
    fold_indices = np.empty(len(labels), np.int32)
    fold_indices[_shuffle_within_classes(ranks, labels, seed)] = ranks % fold_count
    return fold_indices


def create_folds(cv: Any, labels: np.ndarray, groups: Any, seed: int, X: Any = None) -> list[Fold]:
    """Return folds of int32 row indices for `cv`: a fold count, a splitter or a list of splits.

    A splitter receives `X`, because it may split by a column.
    """
    if not isinstance(cv, Integral):
        return _create_custom_folds(cv, labels, groups, X)
    if int(cv) < 2:
        raise ValueError(f"cv must be 2 or more folds, a splitter or a list of splits; got {cv}.")
    if np.bincount(labels).max() < 2:
        raise ValueError(
            "Cross-validation requires a class with at least 2 rows, but each class in y has only "
            "1. Add more rows."
        )
    group_indices = encode_groups(groups, len(labels))
    if group_indices is not None and group_indices.max() == 0:
        raise ValueError(
            f"All {len(labels):,} rows are in one group, so no test rows can be held out. "
            "Pass groups with at least 2 distinct values."
        )
    fold_indices = assign_stratified_folds(labels, group_indices, int(cv), seed)
    row_indices = np.arange(len(labels), dtype=np.int32)
    return [
        Fold(row_indices[fold_indices != fold_index], row_indices[fold_indices == fold_index])
        for fold_index in range(fold_indices.max() + 1)
    ]


def check_class_coverage(folds: list[Fold], labels: np.ndarray) -> None:
    """Raise ValueError if most test rows have a class that is absent from their training rows.

    Every network would fail on such folds, and calibration would learn to ignore all networks.
    """
    uncovered_count = sum(
        np.isin(labels[fold.test_rows], labels[fold.train_rows], invert=True).sum()
        for fold in folds
    )
    test_row_count = sum(len(fold.test_rows) for fold in folds)
    if uncovered_count > test_row_count / 2:
        raise ValueError(
            f"{uncovered_count:,} of the {test_row_count:,} test rows belong to a class that their "
            "fold never trains on, so the folds cannot evaluate a model. Shuffle rows that are "
            "sorted by class, and give each class several groups."
        )


def split_validation_rows(
    row_indices: np.ndarray,
    labels: np.ndarray,
    fraction: float,
    seed: int,
    groups: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Split `row_indices` into training rows and a stratified `fraction` of validation rows.

    Every class keeps at least one training row. The validation rows are None if there would be
    fewer than `MIN_VALIDATION_ROWS` rows, or groups if `groups` is given.
    """
    if groups is not None:
        first_rows = row_indices[np.unique(groups[row_indices], return_index=True)[1]]
        _, selected_first_rows = split_validation_rows(first_rows, labels, fraction, seed)
        if selected_first_rows is None:
            return row_indices, None
        is_validation = np.isin(groups[row_indices], groups[selected_first_rows])
        is_validation &= np.isin(labels[row_indices], labels[row_indices[~is_validation]])
        return row_indices[~is_validation], row_indices[is_validation]
    shuffled_rows = _shuffle_within_classes(row_indices, labels, seed)
    # Systematic sampling, which skips the first row of each class.
    is_validation = np.diff((np.arange(len(row_indices) + 1) * fraction).astype(np.intp)) > 0
    is_validation &= np.diff(labels[shuffled_rows], prepend=-1) == 0
    if is_validation.sum() < MIN_VALIDATION_ROWS:
        return row_indices, None
    return shuffled_rows[~is_validation], np.sort(shuffled_rows[is_validation])


def draw_validation_mask(
    labels: np.ndarray, groups: np.ndarray, fraction: float, seed: int, min_class_size: int
) -> np.ndarray:
    """Return a row mask that selects `fraction` of the groups of each class.

    Unlike `split_validation_rows`, this rounds per class: each class with at least
    `min_class_size` groups has a group on both sides. A group's class is that of its first row.
    """
    _, first_rows, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    rng = np.random.default_rng(seed)
    is_validation_group = np.zeros(len(first_rows), bool)
    for label in np.unique(labels):
        class_groups = np.flatnonzero(labels[first_rows] == label)
        if fraction and len(class_groups) >= min_class_size:
            count = np.clip(round(fraction * len(class_groups)), 1, len(class_groups) - 1)
            is_validation_group[rng.choice(class_groups, count, replace=False)] = True
    return is_validation_group[group_indices]


def _create_custom_folds(cv: Any, labels: np.ndarray, groups: Any, X: Any) -> list[Fold]:
    from sklearn.model_selection import check_cv  # Importing scikit-learn is slow.

    row_indices = np.arange(len(labels), dtype=np.int32)
    if not (hasattr(X, "shape") or isinstance(X, list)):
        X = row_indices[:, None]
    splits = check_cv(cv, labels, classifier=True).split(X, labels, groups)
    folds = [Fold(row_indices[train], row_indices[test]) for train, test in splits]
    for fold_index, fold in enumerate(folds):
        if np.isin(fold.test_rows, fold.train_rows).any():
            raise ValueError(
                f"Split {fold_index} of cv tests rows it trains on. Make the training and test "
                "rows disjoint."
            )
    split_sizes = [(len(fold.train_rows), len(fold.test_rows)) for fold in folds]
    if not folds or not all(map(all, split_sizes)):
        raise ValueError(
            "cv must give at least one split, each with training and test rows; got the "
            f"(training, test) sizes {split_sizes}."
        )
    return folds


def _assign_groups_to_folds(
    labels: np.ndarray, groups: np.ndarray, fold_count: int, seed: int
) -> np.ndarray:
    """Assign each group, largest first, to the fold with the fewest rows of its majority class."""
    group_sizes, class_count = np.bincount(groups), int(labels.max()) + 1
    pair_keys, pair_counts = np.unique(groups * class_count + labels, return_counts=True)
    ranked_keys = pair_keys[np.lexsort((-pair_counts, pair_keys // class_count))]
    top_ranks = np.unique(ranked_keys // class_count, return_index=True)[1]
    majority_classes = ranked_keys[top_ranks] % class_count
    group_order = np.random.default_rng(seed).permutation(len(group_sizes))
    group_order = group_order[np.argsort(-group_sizes[group_order], kind="stable")]

    fold_sizes = [0] * fold_count
    fold_sizes_by_class = [[0] * fold_count for _ in range(class_count)]
    fold_indices = np.empty(len(group_sizes), np.int32)
    queue = np.column_stack([group_order, group_sizes[group_order], majority_classes[group_order]])
    for group, group_size, label in queue.tolist():
        class_fold_sizes = fold_sizes_by_class[label]
        *_, fold_index = min(zip(class_fold_sizes, fold_sizes, range(fold_count), strict=True))
        fold_indices[group] = fold_index
        class_fold_sizes[fold_index] += group_size
        fold_sizes[fold_index] += group_size
    return fold_indices


def _shuffle_within_classes(row_indices: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Return `row_indices` sorted by class, in random order within each class."""
    shuffled_rows = np.random.default_rng(seed).permutation(row_indices)
    # NumPy's stable sort of 16-bit integers is a linear-time radix sort.
    return shuffled_rows[np.argsort(labels[shuffled_rows].astype(np.int16), kind="stable")]
