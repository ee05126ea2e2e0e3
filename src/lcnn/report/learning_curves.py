"""Learning curves from newly trained small networks, since a model file stores no such curves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from joblib import Parallel, delayed

from lcnn.data.frame import Frame, generate_column_names
from lcnn.data.preprocessing.labels import declare_classes
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.sampling.design import create_design
from lcnn.data.sampling.splitting import Fold, assign_stratified_folds, create_folds
from lcnn.data.sampling.subsampling import sample_row_indices
from lcnn.engine.blas_threads import limit_blas_threads
from lcnn.metrics.intervals import Interval
from lcnn.tabular.estimators.base import SHARED_PARAMETERS
from lcnn.tabular.estimators.classifier import LCNNClassifier

MIN_ROWS, MAX_ROWS = 60, 3000
N_FOLDS = 3
PENALTIES = (0.0, 1e-4, 1e-3, 1e-2, 0.1, 1.0)
MAX_WIDTH = 128
# The model's `max_iter` may suit a far larger table, or take too long for a report.
MIN_EPOCHS, MAX_EPOCHS = 15, 60
# A limit on rows times columns, so that a wide table gives a smaller sample.
_MAX_CELLS = 600_000
# A fold's training rows are split into equal shards, and each curve point trains on the first few.
_N_SHARDS = 8
_SHARD_COUNTS = (1, 2, 4, _N_SHARDS)
_HISTORY_PARAMS = {"early_stopping": True, "validation_fraction": 0.25, "record_history": True}


@dataclass(frozen=True)
class CurvePoint:
    """The cross-validated errors of one penalty and training set size.

    Attributes
    ----------
    training_rows : int
        The mean number of training rows per fold.
    training_error : float
        The error on the training rows.
    held_out_error : Interval
        The error on the held-out rows.
    """

    training_rows: int
    training_error: float
    held_out_error: Interval


@dataclass(frozen=True)
class LearningCurves:
    """The results of small networks that use a model's hyperparameters.

    Attributes
    ----------
    params : dict
        The `LCNNClassifier` parameters of the networks.
    n_rows : int
        The number of rows sampled.
    by_penalty : dict of float to CurvePoint
        The errors for each `complexity_penalty`.
    by_rows : list of CurvePoint
        The errors for increasing training set sizes.
    history : dict of str to ndarray
        The `history_` of one network, by epoch.
    """

    params: dict[str, Any]
    n_rows: int
    by_penalty: dict[float, CurvePoint]
    by_rows: list[CurvePoint]
    history: dict[str, np.ndarray]


def compute_learning_curves(
    model: Any,
    parsed: ParsedRows,
    labels: np.ndarray,
    seed: int = 0,
    progress: Callable[[float], None] = lambda fraction: None,
    groups: np.ndarray | None = None,
) -> LearningCurves | None:
    """Train with the hyperparameters of `model` on a sample of the rows; None if too few."""
    n_characters = sum(map(len, parsed.texts.flat))  # A text has about one token per character.
    cells_per_row = (parsed.numbers.size + parsed.codes.size + n_characters) / len(labels)
    max_rows = int(np.clip(_MAX_CELLS / (cells_per_row + 1), 500, MAX_ROWS))
    sample = sample_row_indices(len(labels), max_rows)
    parsed, y = parsed.take_rows(sample), labels[sample]
    # Every fold must train on two classes.
    if len(y) < MIN_ROWS or (np.bincount(y) >= N_FOLDS).sum() < 2:
        return None
    params: dict[str, Any] = _derive_network_params(model) | {"random_state": seed}
    X = _convert_to_table(parsed)
    groups = None if groups is None else groups[sample]
    if groups is not None and len(np.unique(groups)) < N_FOLDS:
        return None
    folds = create_folds(
        N_FOLDS, y, create_design(model.schema_, parsed, y, groups=groups).groups, seed
    )

    model_penalty = params["complexity_penalty"]
    grid = sorted(
        {(penalty, _N_SHARDS) for penalty in PENALTIES}
        | {(model_penalty, n_shards) for n_shards in _SHARD_COUNTS}
    )
    results = Parallel(-1, backend="threading", return_as="generator")(
        delayed(_cross_validate)(params | {"complexity_penalty": penalty}, X, y, folds, n_shards)
        for penalty, n_shards in grid
    )
    by_penalty, by_rows = {}, []
    for n_done, (point, (penalty, n_shards)) in enumerate(zip(results, grid, strict=True), 1):
        if point is not None and n_shards == _N_SHARDS:
            by_penalty[penalty] = point
        if point is not None and penalty == model_penalty:
            by_rows.append(point)
        progress(n_done / len(grid))
    history = (
        LCNNClassifier(**params).set_params(**_HISTORY_PARAMS).fit(X, declare_classes(y)).history_
    )
    return LearningCurves(params, len(y), by_penalty, by_rows, history)


@limit_blas_threads()
def _cross_validate(
    params: dict[str, Any], X: Any, y: np.ndarray, folds: Sequence[Fold], n_shards: int
) -> CurvePoint | None:
    """Train on `n_shards` shards of each fold. Return None if they contain only one class."""
    n_training_rows = n_training_errors = n_test_errors = 0
    for train_rows, test_rows in folds:
        shards = assign_stratified_folds(y[train_rows], None, _N_SHARDS, params["random_state"])
        rows = train_rows[shards < n_shards]
        if len(np.unique(y[rows])) < 2:
            return None
        network = LCNNClassifier(**params).fit(_take_rows(X, rows), declare_classes(y[rows]))
        error_mask = network.predict(X) != y
        n_training_rows += len(rows)
        n_training_errors += error_mask[rows].sum()
        n_test_errors += error_mask[test_rows].sum()
    return CurvePoint(
        training_rows=n_training_rows // N_FOLDS,
        training_error=n_training_errors / n_training_rows,
        held_out_error=Interval.from_proportion(n_test_errors, len(y)),
    )


def _derive_network_params(model: Any) -> dict[str, Any]:
    """Return the parameters of `model` or of its best candidate, with width and epochs capped."""
    network = model if isinstance(model, LCNNClassifier) else LCNNClassifier(**model.best_params_)
    # The shared parameters name columns and labels, which the networks' input does not have.
    params = network.get_params() | dict.fromkeys(SHARED_PARAMETERS)
    class_weight = model.class_weight
    if isinstance(class_weight, dict):  # The networks are fitted on class indices.
        class_weight = {
            index: class_weight.get(label, 1) for index, label in enumerate(model.classes_)
        }
    widths = np.atleast_1d(params["hidden_layer_sizes"])
    return params | {
        "hidden_layer_sizes": tuple(min(int(width), MAX_WIDTH) for width in widths),
        "max_iter": int(np.clip(params["max_iter"], MIN_EPOCHS, MAX_EPOCHS)),
        "batch_size": "auto",
        "early_stopping": False,
        "record_history": False,
        "class_weight": class_weight,
    }


def _convert_to_table(parsed: ParsedRows) -> Any:
    """Return `parsed` as a typed estimator input, so that sampling cannot change a column type."""
    if not parsed.codes.shape[1] and not parsed.texts.shape[1]:
        return parsed.numbers
    categories = [pa.array(codes.astype(str)).dictionary_encode() for codes in parsed.codes.T]
    columns = [*parsed.numbers.T, *categories]
    text_indices = range(len(columns), len(columns) + parsed.texts.shape[1])
    columns += list(parsed.texts.T)
    table = pa.table(columns, names=generate_column_names(len(columns)))
    return Frame.from_arrow(table).mark_text(text_indices)


def _take_rows(X: Any, rows: np.ndarray) -> Any:
    return X.take_rows(rows) if isinstance(X, Frame) else X[rows]
