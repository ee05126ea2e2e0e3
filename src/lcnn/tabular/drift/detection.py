"""`lcnn.detect_drift`: test each column, and measure the effect of those that moved."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from lcnn.common.exceptions import DataError
from lcnn.common.formatting import quote_value
from lcnn.common.parameter_validation import Number, validate_parameter
from lcnn.data.columns.base import ColumnType
from lcnn.data.columns.dates import DateColumn
from lcnn.data.columns.text import TextColumn
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema
from lcnn.data.sampling.subsampling import sample_row_indices
from lcnn.data.summary.comparison import Comparison, compare_feature, correct_feature
from lcnn.data.summary.features import Feature, iter_feature_values
from lcnn.data.summary.formatting import format_category, format_number
from lcnn.data.summary.histograms import CategoryHistogram, Histogram
from lcnn.data.summary.table_summary import TableSummary
from lcnn.tabular.drift.result import ColumnDrift, DriftReport
from lcnn.tabular.drift.synthetic_texts import sample_texts
from lcnn.tabular.inference.fitted_model import (
    FittedModel,
    check_fitted_model,
    get_training_summary,
)

DEFAULT_SIGNIFICANCE_LEVEL = 0.02
MAX_ROW_COUNT = 100_000
# With many rows, a difference can be significant and yet negligible.
MIN_DISTANCE = 0.02
# The effects of all drifted columns take about this many predictions.
_PREDICTION_COUNT = 100_000
_MIN_EFFECT_ROW_COUNT, _MAX_EFFECT_ROW_COUNT = 100, 4000


def detect_drift(
    model: Any, X: Any, *, significance_level: float = DEFAULT_SIGNIFICANCE_LEVEL
) -> DriftReport:
    """Find the columns whose distribution in `X` differs from that in the training rows.

    Parameters
    ----------
    model : LCNNClassifier or LCNNClassifierCV
        A fitted or loaded model.
    X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
        The new rows, without labels. Of more than 100,000, a random sample is compared.
    significance_level : float, default=0.02
        An upper bound on the probability that any column is reported although the rows are
        independent draws from the training distribution.

    Returns
    -------
    DriftReport
        Its `drifted_columns` are ranked by their effect on the predictions.

    Raises
    ------
    TypeError
        If `model` is not an lcnn model for tables.
    ValueError
        If `X` is empty or does not match the model's columns, or the model has format 1.
    """
    check_fitted_model(model, "detect_drift")
    validate_parameter("significance_level", significance_level, Number(0, 1))
    summary = get_training_summary(model, "Compress it with its training rows")
    rows = model.schema_.parse_rows(X, "the model")
    if not len(rows):
        raise DataError("The table has no rows to compare with the training rows.")
    # The model reads a date outside its training range as missing, but the comparison must not.
    schema = _remove_date_coverage(model.schema_)
    compared_rows = rows if schema is model.schema_ else schema.parse_rows(X, "the model")
    compared_rows = compared_rows.take_rows(sample_row_indices(len(rows), MAX_ROW_COUNT))
    columns = _compare_columns(schema, summary, compared_rows, significance_level)
    drifted = [index for index, column in columns.items() if column.is_drifted]
    row_count = _PREDICTION_COUNT // max(1, len(drifted))
    row_count = int(np.clip(row_count, _MIN_EFFECT_ROW_COUNT, _MAX_EFFECT_ROW_COUNT))
    sample = rows.take_rows(sample_row_indices(len(rows), row_count))
    proba = model.model_.predict_proba(sample)
    for column_index in drifted:
        effect = _measure_effect(model, summary, sample, proba, column_index)
        if column_index in schema.text_feature_sources:
            effect *= columns[column_index].distance
        columns[column_index] = replace(columns[column_index], effect=effect)
    labels = [str(label) for label in model.classes_]
    mean_proba = model.model_.predict_proba(rows.take_rows(sample_row_indices(len(rows)))).mean(0)
    positive_index = model.decision_rule_.positive_index
    return DriftReport(
        sorted(columns.values(), key=lambda item: (-item.is_drifted, -item.effect, item.p_value)),
        len(compared_rows),
        dict(zip(labels, summary.class_frequencies.tolist(), strict=True)),
        dict(zip(labels, mean_proba.tolist(), strict=True)),
        dict(zip(labels, summary.mean_probabilities.tolist(), strict=True)),
        None if positive_index is None else labels[positive_index],
    )


def _remove_date_coverage(schema: Schema) -> Schema:
    columns = [
        replace(column, coverage=()) if isinstance(column, DateColumn) else column
        for column in schema.columns
    ]
    return schema if columns == schema.columns else Schema(columns, schema.has_column_names)


def _compare_columns(
    schema: Schema, summary: TableSummary, rows: ParsedRows, significance_level: float
) -> dict[int, ColumnDrift]:
    """Return each column's result, without its effect, by its index in the schema."""
    results: dict[int, list[ColumnDrift]] = defaultdict(list)
    for feature, values in iter_feature_values(summary.histograms, rows):
        column, histogram = schema.columns[feature.column_index], summary.histograms[feature]
        comparison = compare_feature(histogram, values)
        p_value = min(1.0, comparison.p_value * len(summary.histograms))
        is_drifted = p_value < significance_level and comparison.distance >= MIN_DISTANCE
        is_first = not results[feature.column_index]
        description = _describe_change(column, feature, histogram, values, comparison, is_first)
        results[feature.column_index].append(
            ColumnDrift(column.name, is_drifted, 0.0, comparison.distance, p_value, description)
        )
    # A column's first feature is its value, which describes a change best.
    return {
        column_index: next((item for item in items if item.is_drifted), items[0])
        for column_index, items in results.items()
    }


def _describe_change(
    column: ColumnType,
    feature: Feature,
    histogram: Histogram,
    values: np.ndarray,
    comparison: Comparison,
    is_first_feature: bool,
) -> str:
    fractions = f"{comparison.new_fraction:.0%} of rows, was {comparison.training_fraction:.0%}"
    if comparison.subset_index == -1:
        if isinstance(column, TextColumn):
            return f"missing or without any known character in {fractions}"
        return f"missing in {fractions}"
    if isinstance(histogram, CategoryHistogram):
        if feature.field == "texts":
            return "other word frequencies"
        if comparison.subset_index == -2:
            return f"an unseen category in {fractions}"
        category = format_category(column, histogram.values[comparison.subset_index])
        return f"{quote_value(category)} in {fractions}"
    if feature.field == "numbers" and not is_first_feature:
        return "other seasons, weekdays or hours"
    if not comparison.distance:
        return "unchanged"
    unit = " words" if feature.field == "texts" else ""
    medians = np.array([np.nanquantile(values, 0.5, method="nearest"), histogram.compute_median()])
    new_median, training_median = (format_number(column, median) for median in medians)
    if np.ptp(histogram.assign_bins(medians)) > 2 and new_median != training_median:
        return f"median {new_median}{unit}, was {training_median}"
    knot_index, is_inclusive = divmod(comparison.subset_index, 2)
    knot = format_number(column, histogram.values[knot_index])
    return f"{'at most' if is_inclusive else 'below'} {knot}{unit} in {fractions}"


def _measure_effect(
    model: FittedModel,
    summary: TableSummary,
    rows: ParsedRows,
    proba: np.ndarray,
    column_index: int,
) -> float:
    """Return the mean change in `proba` if one column had its training distribution.

    Training texts cannot be reconstructed, so a text column gets random words of its vocabulary.
    """
    for feature, histogram in summary.histograms.items():
        if feature.column_index != column_index:
            continue
        rng = np.random.default_rng(0)
        if feature.field != "texts":
            values = correct_feature(histogram, feature.get_values(rows), rng)
        elif feature.cardinality is None:
            encoder = model.model_.encoder.text_encoders[feature.feature_index]
            values = sample_texts(encoder, histogram.compute_quantiles(rng.random(len(rows))), rng)
        else:  # Word hashes cannot be inverted.
            continue
        rows = _replace_feature(rows, feature, values)
    change = np.abs(proba - model.model_.predict_proba(rows)).sum(axis=1).mean() / 2
    return float(change)


def _replace_feature(rows: ParsedRows, feature: Feature, values: np.ndarray) -> ParsedRows:
    matrix = getattr(rows, feature.field)
    is_sparse = sparse.issparse(matrix)
    matrix = matrix.tolil() if is_sparse else matrix.copy()
    matrix[:, [feature.feature_index]] = values[:, None]
    return replace(rows, **{feature.field: matrix.tocsr() if is_sparse else matrix})
