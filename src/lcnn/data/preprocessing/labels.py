"""Validation of `y`, and encoding of labels of any type as class indices."""

import warnings
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from lcnn.common.exceptions import DataError
from lcnn.data.cells import is_missing
from lcnn.data.io.limits import MAX_CLASSES
from lcnn.data.preprocessing.class_check import reject_non_categorical

# Up to this many repeated non-integer values, such as ratings of 3.5, are classes.
_MAX_FRACTIONAL_CLASS_COUNT = 20


def encode_labels(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, with their original types, and each row's int32 class index."""
    labels = _convert_to_vector(y)
    if labels.dtype.kind == "O":
        classes, class_indices = _encode_objects(labels.tolist())
    else:
        classes, class_indices = np.unique(labels, return_inverse=True)
    _validate_classes(classes, class_indices)
    return classes, class_indices.astype(np.int32)


def check_training_labels(y: Any, classes: np.ndarray, class_indices: np.ndarray) -> None:
    """Raise DataError if `y` looks like an id or a measurement, unless its type is categorical."""
    type_name = str(getattr(y, "dtype", getattr(y, "type", ""))).lower()
    if not type_name.startswith(("categor", "enum", "dictionary")):
        class_counts = zip(map(str, classes), np.bincount(class_indices).tolist(), strict=True)
        remedy = "Discretize y into bins, or confirm its classes with pandas.Categorical(y)."
        reject_non_categorical(Counter(dict(class_counts)), "y", remedy)


def declare_classes(labels: np.ndarray) -> pa.Array:
    """Return `labels` in a type that `check_training_labels` accepts whatever their values."""
    return pa.array(labels).dictionary_encode()


def _convert_to_vector(y: Any) -> np.ndarray:
    """Return `y` as a 1D array, without changing the value or type of any label."""
    # scikit-learn's estimator checks match parts of these messages.
    if y is None:
        raise ValueError("The classifier requires y to be passed, but the target y is None.")
    if isinstance(y, str):
        raise ValueError(f"y must contain the labels, not a column name. Pass table[{y!r}].")
    labels = np.asarray(y)
    if isinstance(y, list | tuple) and labels.dtype.kind == "U":
        object_labels = np.asarray(y, dtype=object)
        if not all(isinstance(label, str) for label in object_labels.flat):
            labels = object_labels
    if labels.ndim == 2 and labels.shape[1] == 1:
        from sklearn.exceptions import DataConversionWarning  # Importing scikit-learn is slow.

        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Pass y.ravel().",
            DataConversionWarning,
            stacklevel=4,
        )
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(
            f"y should be a 1d array with one label per row; got shape {labels.shape}."
        )
    if labels.dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported: y must contain class labels; got dtype {labels.dtype}."
        )
    return labels


def _encode_objects(labels: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    classes = list(dict.fromkeys(labels))
    try:
        classes = sorted(classes)
    except TypeError:
        classes.sort(key=lambda label: (type(label).__name__, str(label)))
    index_by_label = {label: class_index for class_index, label in enumerate(classes)}
    class_indices = np.fromiter(map(index_by_label.__getitem__, labels), np.int32, len(labels))
    return np.fromiter(classes, object, len(classes)), class_indices


def _validate_classes(classes: np.ndarray, class_indices: np.ndarray) -> None:
    if missing_indices := [index for index, label in enumerate(classes) if is_missing(label)]:
        row_indices = np.flatnonzero(np.isin(class_indices, missing_indices))
        raise DataError(
            f"Input y contains NaN or missing labels: {len(row_indices):,} of them, the first in "
            f"row {row_indices[0] + 1}. Remove those rows."
        )
    non_integers = [
        float(label)
        for label in classes
        if isinstance(label, float | np.floating) and not label.is_integer()
    ]
    if np.isinf(non_integers).any():
        raise DataError("Input y contains infinity, which is not a valid class. Remove those rows.")
    if non_integers and len(classes) > min(_MAX_FRACTIONAL_CLASS_COUNT, len(class_indices) / 2):
        raise DataError(
            f"Unknown label type: continuous. y has {len(classes):,} distinct numbers, which "
            "suggests a regression target. lcnn predicts classes: discretize y into bins."
        )
    if len(classes) > MAX_CLASSES:
        raise DataError(
            f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. Merge rare classes."
        )
