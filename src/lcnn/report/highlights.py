"""The summary sentences at the top of a report."""

import numpy as np
from scipy.stats import spearmanr

from lcnn.common.formatting import format_count
from lcnn.data.summary.features import Feature
from lcnn.report.findings import Findings
from lcnn.report.plots.style import shorten_label
from lcnn.tabular.training.monotonic_constraints import group_by_direction

_MAX_ITEMS_LISTED = 3
# An effect has a direction if its rank correlation with the values is at least this.
_MIN_CORRELATION, _MIN_CORRELATED_ROWS = 0.7, 10


def build_highlights(findings: Findings) -> list[str]:
    """Return sentences on the model's errors, main columns, constraints, drift and confidence."""
    return [
        *_describe_errors(findings),
        _describe_importance(findings),
        *_describe_constraints(findings),
        *_describe_drift(findings),
        _describe_confidence(findings),
    ]


def describe_effect(findings: Findings, column_index: int) -> str:
    """Return a sentence on the direction of a numeric column's effect, or "" if it has none."""
    sources, explanations = findings.model.schema_.numeric_feature_sources, findings.explanations
    if findings.positive_index is None or column_index not in sources:
        return ""
    feature = Feature("numbers", sources.index(column_index), column_index)
    values = feature.get_values(explanations.sample_rows)
    contributions = explanations.sample.values[:, column_index, findings.positive_index]
    samples = np.array([values, contributions])[:, ~np.isnan(values)]
    if samples.shape[1] < _MIN_CORRELATED_ROWS or not np.ptp(samples, axis=1).all():
        return ""
    if abs(correlation := spearmanr(*samples).statistic) < _MIN_CORRELATION:
        return ""
    class_name = _quote_name(findings.classes[findings.positive_index])
    return (
        f"Higher values {'raise' if correlation > 0 else 'lower'} the probability of {class_name}."
    )


def _describe_constraints(findings: Findings) -> list[str]:
    label = _quote_name(findings.classes[-1])
    return [
        f"By construction, the probability of {label} never {verb} with "
        f"{_join_phrases([_quote_name(name) for name in names])}."
        for verb, names in group_by_direction(findings.model.monotonic_cst_).items()
    ]


def _describe_drift(findings: Findings) -> list[str]:
    if findings.drift is None or not (names := findings.drift.drifted_columns):
        return []
    phrases = [_quote_name(name) for name in names[:_MAX_ITEMS_LISTED]]
    if other_count := len(names) - len(phrases):
        phrases.append(format_count(other_count, "other column"))
    return [f"These rows differ from its training rows in {_join_phrases(phrases)}."]


def _describe_errors(findings: Findings) -> list[str]:
    counts = findings.confusion[:-1]
    names = [_quote_name(label) for label in findings.classes]
    if findings.positive_index is None:
        return _describe_multiclass_errors(counts, names)
    return _describe_binary_errors(counts, names, findings.positive_index)


def _describe_binary_errors(counts: np.ndarray, names: list[str], positive: int) -> list[str]:
    negative, class_sizes = 1 - positive, counts.sum(axis=1)
    if not class_sizes[positive]:
        return []
    return [
        f"It correctly predicts {counts[positive, positive]:,} of the {class_sizes[positive]:,} "
        f"rows of class {names[positive]}, and misclassifies {counts[negative, positive]:,} of "
        f"the {class_sizes[negative]:,} rows of class {names[negative]}."
    ]


def _describe_multiclass_errors(counts: np.ndarray, names: list[str]) -> list[str]:
    error_counts, class_sizes = counts - np.diag(counts.diagonal()), counts.sum(axis=1)
    top_cells = np.argsort(-error_counts, axis=None, kind="stable")[:_MAX_ITEMS_LISTED]
    errors = [
        f"{names[true]} predicted as {names[predicted]} "
        f"({error_counts[true, predicted]:,} of {class_sizes[true]:,})"
        for true, predicted in zip(*np.unravel_index(top_cells, counts.shape), strict=True)
        if error_counts[true, predicted]
    ]
    return [f"Its most frequent errors: {_join_phrases(errors)}."] if errors else []


def _describe_importance(findings: Findings) -> str:
    significant_names = [
        _quote_name(name)
        for name, loss_increase in findings.importance.columns.items()
        if loss_increase.low > 0
    ]
    if not significant_names:
        return "On these rows, no single column has significant importance."
    return f"Its most important columns: {_join_phrases(significant_names[:_MAX_ITEMS_LISTED])}."


def _describe_confidence(findings: Findings) -> str:
    predicted_labels = findings.predicted_labels
    confidence = findings.proba[np.arange(len(predicted_labels)), predicted_labels].mean()
    accuracy = findings.intervals["accuracy"]
    comparison = "consistent with"
    if not accuracy.low <= confidence <= accuracy.high:
        comparison = "above" if confidence > accuracy.high else "below"
    return (
        f"The mean probability of its predicted class is {confidence:.1%}, {comparison} its "
        "accuracy."
    )


def _quote_name(text: str) -> str:
    # Unicode isolates stop a right-to-left name from reordering the sentence around it.
    name = shorten_label(text)
    return f"“{name}”" if name.isascii() else f"“\u2068{name}\u2069”"


def _join_phrases(phrases: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))
