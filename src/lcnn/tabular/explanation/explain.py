"""`lcnn.explain`: from raw rows to an `Explanation`."""

from typing import Any

import numpy as np

from lcnn.common.exceptions import DataError
from lcnn.common.parameter_validation import POSITIVE_NUMBER, validate_parameter
from lcnn.data.conversion import convert_input
from lcnn.data.frame import Frame
from lcnn.data.preprocessing.data_checks import warn_about_new_rows
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema
from lcnn.tabular.explanation.background import get_default_background, reduce_background
from lcnn.tabular.explanation.explanation import Explanation
from lcnn.tabular.explanation.shapley import DEFAULT_TOLERANCE, compute_shapley_values
from lcnn.tabular.explanation.words import compute_word_values
from lcnn.tabular.inference.fitted_model import FittedModel, check_fitted_model


def explain(
    model: Any, X: Any, background: Any = None, *, tolerance: float = DEFAULT_TOLERANCE
) -> Explanation:
    """Compute each raw column's Shapley contribution to each class's probability.

    The contributions add up exactly to `predict_proba`, starting from the background's mean
    prediction. The result is deterministic.

    Parameters
    ----------
    model : LCNNClassifier or LCNNClassifierCV
        A fitted or loaded model.
    X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
        The rows to explain.
    background : array-like, sparse matrix or data frame, default=None
        The rows to compare with. Of more than 256, a representative 256 are used. None uses
        synthetic rows, drawn from the model's summary of its training columns.
    tolerance : float, default=0.04
        The expected sampling error, as a fraction of a row's mean absolute contribution. A larger
        value is faster.

    Returns
    -------
    Explanation
        Its `values` have the shape (n_rows, n_columns, n_classes).

    Raises
    ------
    TypeError
        If `model` is not an lcnn model for tables.
    ValueError
        If `X` or `background` is empty or does not match the model's columns, or if a model of
        format 1 gets no `background`.
    """
    check_fitted_model(model, "explain")
    data = convert_input(X)
    rows = model.schema_.parse_rows(data, "the model")
    _check_nonempty(rows, "X")
    warn_about_new_rows(X, rows, model.schema_, model.training_summary_)
    if background is not None:
        background = model.schema_.parse_rows(background, "the model")
    return explain_rows(model, data, rows, select_background(model, background), tolerance)


def select_background(model: FittedModel, rows: ParsedRows | None) -> ParsedRows:
    """Return a background of bounded size: from `rows` or, if it is None, from the summary."""
    if rows is None:
        return get_default_background(model)
    _check_nonempty(rows, "The background")
    return reduce_background(model.model_, rows)


def explain_rows(
    model: FittedModel,
    data: Any,
    rows: ParsedRows,
    background: ParsedRows,
    tolerance: float = DEFAULT_TOLERANCE,
) -> Explanation:
    """Explain `rows`, which were parsed from the frame or matrix `data`."""
    validate_parameter("tolerance", tolerance, POSITIVE_NUMBER)
    schema, predict = model.schema_, model.model_.predict_proba
    values, base_values, proba = compute_shapley_values(
        predict, schema, rows, background, tolerance
    )
    return Explanation(
        values=values,
        base_values=np.tile(base_values, (len(rows), 1)),
        probabilities=proba,
        feature_names=[column.name for column in schema.columns],
        classes=model.classes_,
        data=_collect_cells(schema, data),
        decision_rule=model.decision_rule_,
        word_values=compute_word_values(model, rows, proba),
    )


def _check_nonempty(rows: ParsedRows, subject: str) -> None:
    if not len(rows):
        raise DataError(f"{subject} has no rows. Pass at least one.")


def _collect_cells(schema: Schema, data: Any) -> np.ndarray:
    """Return the cells of `data` in the order of `schema.columns`."""
    data = convert_input(data)
    if not isinstance(data, Frame):
        return data.copy() if isinstance(data, np.ndarray) else data.toarray()
    cells = np.empty((data.row_count, len(schema.columns)), object)
    for column_index, frame_index in schema.locate_columns(data).items():
        cells[:, column_index] = data.get_cells(frame_index).to_pylist()
    return cells
