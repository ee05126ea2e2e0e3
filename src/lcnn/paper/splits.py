"""Stratified splits of a dataset, and the paper's preprocessing of each split."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.impute import KNNImputer
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import MinMaxScaler


class Split(NamedTuple):
    """The features and labels to fit on and to evaluate on."""

    X_train: Any
    y_train: np.ndarray
    X_test: Any
    y_test: np.ndarray


def preprocess_split(
    X: np.ndarray, y: np.ndarray, train_indices: np.ndarray, test_indices: np.ndarray
) -> Split:
    """Scale to [-1, 1] and impute from the 5 nearest rows, fitting only on `train_indices`."""
    X = X[:, ~np.isnan(X[train_indices]).all(axis=0)]
    scaler = MinMaxScaler((-1, 1)).fit(X[train_indices])
    X_train, X_test = scaler.transform(X[train_indices]), scaler.transform(X[test_indices])
    if np.isnan(X_train).any() or np.isnan(X_test).any():
        imputer = KNNImputer(n_neighbors=5).fit(X_train)
        X_train, X_test = imputer.transform(X_train), imputer.transform(X_test)
    return Split(X_train, y[train_indices], X_test, y[test_indices])


def make_stratified_folds(
    labels: np.ndarray, n_folds: int, seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the training and test indices of each shuffled, stratified fold."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        splitter = StratifiedKFold(n_folds, shuffle=True, random_state=seed)
        return list(splitter.split(labels, labels))


def make_stratified_permutation(labels: np.ndarray, seed: int) -> np.ndarray:
    """Return a random permutation whose every contiguous slice has the class proportions."""
    rng = np.random.default_rng(seed)
    sort_keys = np.empty(len(labels))
    for label in np.unique(labels):
        indices = np.flatnonzero(labels == label)
        sort_keys[indices] = (rng.permutation(len(indices)) + rng.random()) / len(indices)
    return np.argsort(sort_keys, kind="stable")
