"""`lcnn.compress`: evaluate student sizes on held-out rows, then train the selected size."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy.sparse import csr_array, issparse

from lcnn.common.exceptions import DataError
from lcnn.common.formatting import format_list
from lcnn.common.parameter_validation import N_JOBS, POSITIVE_INTEGER, Number, validate_parameter
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.sampling.design import create_design
from lcnn.data.sampling.duplicates import drop_copies
from lcnn.data.sampling.fingerprint import compute_fingerprint, estimate_seen_fraction
from lcnn.data.sampling.splitting import encode_groups
from lcnn.data.sampling.time_order import parse_timestamps
from lcnn.data.summary.table_summary import TableSummary
from lcnn.engine.blas_threads import limit_blas_threads
from lcnn.tabular.compression.distillation import Distiller
from lcnn.tabular.compression.size_search import SizeSearch
from lcnn.tabular.compression.size_selection import HeldOutPredictions, select_size
from lcnn.tabular.compression.student import Student
from lcnn.tabular.compression.teacher import Teacher
from lcnn.tabular.compression.text import select_columns_and_tokens
from lcnn.tabular.estimators.base import SHARED_PARAMETERS, TableClassifier, derive_seed
from lcnn.tabular.estimators.classifier import LCNNClassifier
from lcnn.tabular.estimators.sample_weights import compute_row_weights, validate_sample_weight
from lcnn.tabular.features.derived.features import attach_derived_features
from lcnn.tabular.inference.ensemble import EnsembleMember, SingleNetworkModel
from lcnn.tabular.inspection.labeled_data import parse_labeled_data
from lcnn.tabular.training.config import CandidateConfig

DEFAULT_TOLERANCE = 0.005
MIN_ROWS = 10
# A tolerance of 0.5 or more was almost certainly meant in percentage points.
_TOLERANCE_CONSTRAINT = Number(0, 0.5).with_description(
    "a fraction in [0, 0.5), such as 0.01 for one point of accuracy"
)


class ToleranceWarning(UserWarning):
    """Issued by `compress` when no evaluated size keeps the accuracy loss within `tolerance`."""


def compress(
    model: TableClassifier,
    X: Any,
    y: Any,
    *,
    tolerance: float | None = None,
    max_parameters: int | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    timestamps: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    progress: Callable[[float], None] | None = None,
) -> LCNNClassifier:
    """Return the smallest single network that keeps a fitted model's accuracy.

    A student network is trained on the model's probabilities for real and synthetic rows. It is
    then halved repeatedly by pruning whole units, generated features and columns, and each size is
    scored on held-out rows. If the model was trained on those rows, its highest-weighted members
    are first retrained without them, as a surrogate teacher.

    The result keeps the model's `threshold_` and monotonic constraints. With a threshold or a rare
    class, it also keeps the ranking of the rows: its ROC AUC and its average precision.

    Parameters
    ----------
    model : LCNNClassifierCV or LCNNClassifier
        The fitted model. It is not modified.
    X : data frame, array or sparse matrix of shape (n_rows, n_columns)
        The rows to distill on, usually the model's training rows.
    y : array-like of shape (n_rows,)
        Their labels. Every class of the model must occur, and no other label.
    tolerance : float, default=None
        The accuracy that may be lost, in [0, 0.5); 0.01 is one percentage point. None means 0.005
        or, if `max_parameters` is given, the best network within that limit.
    max_parameters : int, default=None
        An upper limit on the result's `n_parameters_`.
    sample_weight : array-like of shape (n_rows,), default=None
        Row weights, as in `fit`. The model's `class_weight` also applies, and accuracy is weighted.
    groups : array-like of shape (n_rows,), default=None
        Group labels, as in `fit`. The rows of a group are held out together.
    timestamps : array-like of shape (n_rows,), default=None
        The time order, as in `fit`. The rows of a period are held out together.
    n_jobs : int, default=None
        The number of folds processed in parallel; -1 uses all cores. None uses the model's
        `n_jobs`, or -1 if it has none. It never changes the result.
    random_state : int, Generator, RandomState or None, default=0
        The seed for the folds, the synthetic rows and training.
    progress : callable, default=None
        Called with the completed fraction of the work.

    Returns
    -------
    LCNNClassifier
        A fitted network that ignores the pruned columns. Its `compression_` attribute is a dict:

        - `columns`: the names of the columns that it reads.
        - `accuracy`, `original_accuracy`: of the selected size and of `model`, on `n_rows`
          held-out rows. If rows recur, those are of new entities, distinct rows or new periods.
        - `stand_in`: whether `model` was trained on those rows, so that a surrogate was scored.
        - `n_training_rows`: the number of rows in `X`. If `model` itself is returned, that of its
          own compression, or else None.
        - `expected_loss`: the accuracy lost, if the probabilities of `model` are true.
        - `curve`: lists of `max_parameters`, `accuracy`, `log_loss` and `expected_loss`.
        - `average_precision`, `original_average_precision`: as for `accuracy`, and also in `curve`.
          They are present with a threshold or a rare class.
        - `chosen`: the selected index in those lists, or None if `model` itself is the smallest
          network, in which case a copy of it is returned.

    Raises
    ------
    TypeError
        If `model` is not an lcnn model for tables.
    ValueError
        If a parameter is invalid, `max_parameters` is below the smallest possible network, the
        labels in `y` are not exactly the model's classes, or fewer than 10 rows have weight.

    Warns
    -----
    ToleranceWarning
        If no evaluated size keeps the accuracy loss within `tolerance`.
    """
    if not isinstance(model, TableClassifier):
        raise TypeError(
            f"model must be a fitted lcnn model for tables; got {type(model).__name__}."
        )
    if tolerance is not None:
        validate_parameter("tolerance", tolerance, _TOLERANCE_CONSTRAINT)
    if max_parameters is not None:
        validate_parameter("max_parameters", max_parameters, POSITIVE_INTEGER)
    elif tolerance is None:
        tolerance = DEFAULT_TOLERANCE
    parsed, labels = _parse_training_data(model, X, y)
    sample_weight = validate_sample_weight(sample_weight, len(labels))
    row_weights = compute_row_weights(sample_weight, model.class_weight, model.classes_, labels)
    teacher = _create_teacher(model, parsed, labels, row_weights, groups, timestamps)
    seed = derive_seed(random_state)
    n_jobs = getattr(model, "n_jobs", -1) if n_jobs is None else n_jobs
    validate_parameter("n_jobs", n_jobs, N_JOBS)
    progress = progress or (lambda fraction: None)

    with limit_blas_threads():
        search = SizeSearch(teacher, max_parameters, seed)
        sizes, (all_predictions, predictions) = (
            search.sizes,
            search.evaluate_sizes(n_jobs, progress),
        )
        size_limit = min(max_parameters or np.inf, max(model.n_parameters_, sizes[-1]))
        allowed_mask = np.array(sizes) <= size_limit
        # The larger of the sizes that all rows and the novel rows alone need.
        size_index, is_within_tolerance = min(
            select_size(case, allowed_mask, tolerance) for case in (all_predictions, predictions)
        )
        can_keep_model = isinstance(model, LCNNClassifier) and model.n_parameters_ <= size_limit
        keep_model = can_keep_model and (
            tolerance is None or not is_within_tolerance or sizes[size_index] >= size_limit
        )
        if keep_model:
            compressed = copy.deepcopy(cast(LCNNClassifier, model))
        else:
            student, n_epochs = search.train_final_student(size_index)
            distinct_rows = drop_copies(teacher.parsed, teacher.design.duplicates)
            compressed = _build_estimator(student, search.distiller, model, distinct_rows)
            *_, selected_rows = select_columns_and_tokens(
                model.schema_, search.distiller.encoder, parsed, student.encoded_column_mask
            )
            compressed.training_summary_ = TableSummary.fit(
                compressed.schema_, selected_rows, labels, compressed.model_.compute_reference_proba
            )
            compressed.n_iter_, compressed.fingerprint_row_count_ = n_epochs, len(parsed)

    summary = _summarize_search(compressed, predictions, sizes, None if keep_model else size_index)
    compressed.compression_ = summary | {
        "stand_in": teacher.has_seen_rows,
        "n_training_rows": compressed.fingerprint_row_count_,
    }
    if not is_within_tolerance and not keep_model:
        warnings.warn(
            f"No network of up to {min(size_limit, sizes[0]):,.0f} parameters kept the accuracy "
            f"loss within tolerance={tolerance:g}. The returned network is among the best, with "
            f"{summary['accuracy']:.1%} accuracy on held-out rows against the model's "
            f"{summary['original_accuracy']:.1%}.",
            ToleranceWarning,
            stacklevel=2,
        )
    progress(1.0)
    return compressed


def _parse_training_data(model: TableClassifier, X: Any, y: Any) -> tuple[ParsedRows, np.ndarray]:
    """Return the rows, sparse only if the model's encoder is, and their class indices."""
    parsed, labels = parse_labeled_data(model, X, y)
    if n_unknown := (labels < 0).sum():
        raise DataError(
            f"{n_unknown:,} rows have a label that is not among the model's classes "
            f"({format_list(model.classes_.tolist())}). Remove them from X and y."
        )
    if absent_classes := np.delete(model.classes_, labels).tolist():
        raise DataError(
            f"No row has the label {format_list(absent_classes)}, so the compressed model could "
            "not learn it. Pass rows of every class, such as the training rows."
        )
    numbers = parsed.numbers
    if model.model_.encoder.sparse_feature_indices is not None:
        numbers = csr_array(numbers)
    elif issparse(numbers):
        numbers = csr_array(numbers).toarray()
    return replace(parsed, numbers=numbers), labels.astype(np.int32)


def _create_teacher(
    model: TableClassifier,
    parsed: ParsedRows,
    labels: np.ndarray,
    row_weights: np.ndarray | None,
    groups: Any,
    timestamps: Any,
) -> Teacher:
    """Return a teacher for the rows of nonzero weight, with their validation design."""
    rows = np.arange(len(labels)) if row_weights is None else np.flatnonzero(row_weights)
    if len(rows) < MIN_ROWS:
        raise DataError(
            f"Compression needs at least {MIN_ROWS} rows of nonzero weight; got {len(rows)}."
        )
    has_seen_rows = estimate_seen_fraction(model.fingerprint_, parsed) > 0
    if (groups := encode_groups(groups, len(labels))) is not None:
        groups = groups[rows]
    if timestamps is not None:
        timestamps = parse_timestamps(timestamps, len(labels))[rows]
    elif model.validation_.time_order == "rows":
        timestamps = rows
    parsed, labels = parsed.take_rows(rows) if len(rows) < len(parsed) else parsed, labels[rows]
    design = create_design(model.schema_, parsed, labels, groups=groups, timestamps=timestamps)
    row_weights = None if row_weights is None else row_weights[rows]
    return Teacher(model, parsed, labels, row_weights, design, has_seen_rows)


def _build_estimator(
    student: Student, distiller: Distiller, original: TableClassifier, training_rows: ParsedRows
) -> LCNNClassifier:
    """Wrap `student` in a fitted estimator whose schema ignores the pruned columns."""
    schema, encoder, selected_rows = select_columns_and_tokens(
        original.schema_,
        distiller.encoder,
        training_rows,
        student.encoded_column_mask,
    )
    derived_features = student.columns.select_features(student.column_mask)
    network = attach_derived_features(student.network, derived_features)
    params = distiller.build_student_params(student.hidden_layer_sizes)
    network = replace(network, reads_tokens=bool(encoder.text_encoders))
    params["activation"] = student.network.activation  # Constraints may have replaced it.
    member = EnsembleMember([network], distiller.calibration, CandidateConfig(**params))
    shared_params = {name: copy.copy(getattr(original, name)) for name in SHARED_PARAMETERS}
    estimator = LCNNClassifier(**params, **shared_params)
    estimator._set_fitted_state(
        schema,
        original.classes_.copy(),
        compute_fingerprint(selected_rows),
        SingleNetworkModel(encoder, [member]),
        original.decision_rule_,
        training_summary=None,
    )
    dataset = distiller.dataset
    features = student.columns.append_derived_inputs(dataset.features, distiller.parsed)
    squared_norms = np.square(student.compute_logits(features)).sum(axis=1)
    estimator.mean_squared_logit_ = float(np.average(squared_norms, weights=dataset.sample_weights))
    estimator.history_, estimator.validation_ = {}, original.validation_
    estimator.monotonic_cst_ = dict(original.monotonic_cst_)
    if hasattr(original, "metadata_"):
        estimator.metadata_ = copy.deepcopy(original.metadata_)
    return estimator


def _summarize_search(
    compressed: LCNNClassifier,
    predictions: HeldOutPredictions,
    sizes: list[int],
    size_index: int | None,
) -> dict[str, Any]:
    """Return entries of `compression_`, rounded because the model file stores them as JSON."""
    curve: dict[str, Any] = {
        "accuracy": predictions.compute_accuracy(predictions.student_proba),
        "log_loss": predictions.compute_log_losses(),
        "expected_loss": predictions.compute_expected_losses(),
    }
    ranking_summary = {}
    if predictions.needs_ranking:
        original, *students = predictions.compute_average_precisions().round(4).tolist()
        curve["average_precision"] = students
        ranking_summary = {
            "average_precision": original if size_index is None else students[size_index],
            "original_average_precision": original,
        }
    curve = {name: np.round(values, 4).tolist() for name, values in curve.items()}
    original_accuracy = round(float(predictions.compute_accuracy(predictions.teacher_proba)), 4)
    columns = compressed.schema_.columns
    if (sparse_indices := compressed.model_.encoder.sparse_feature_indices) is not None:
        columns = [columns[index] for index in sparse_indices]
    return {
        "columns": [column.name for column in columns if column.is_used],
        "accuracy": original_accuracy if size_index is None else curve["accuracy"][size_index],
        "original_accuracy": original_accuracy,
        "expected_loss": 0.0 if size_index is None else curve["expected_loss"][size_index],
        **ranking_summary,
        "n_rows": len(predictions.labels),
        "curve": {"max_parameters": sizes, **curve},
        "chosen": size_index,
    }
