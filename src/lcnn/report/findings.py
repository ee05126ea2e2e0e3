"""Computation of every value in a report. The plots and the page only render them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from lcnn.common.formatting import format_count, quote_value
from lcnn.common.html_tables import render_html_table
from lcnn.data.conversion import convert_input
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.sampling.subsampling import sample_row_indices
from lcnn.engine.blas_threads import limit_blas_threads
from lcnn.metrics.decision_rule import DecisionRule, find_rarer_class
from lcnn.metrics.effective_size import RowDependence, read_dependence
from lcnn.metrics.evaluation import Scores, score_model
from lcnn.metrics.intervals import Interval, compute_score_intervals
from lcnn.report.column_summaries import ColumnSummary, summarize_columns
from lcnn.report.explanations import (
    ReportExplanations,
    compute_report_explanations,
    select_examples,
)
from lcnn.report.learning_curves import LearningCurves, compute_learning_curves
from lcnn.tabular.drift.detection import detect_drift
from lcnn.tabular.drift.result import DriftReport
from lcnn.tabular.estimators.base import TableClassifier
from lcnn.tabular.inspection.diagnostics import diagnose_network
from lcnn.tabular.inspection.labeled_data import parse_labeled_data
from lcnn.tabular.inspection.permutation_importance import (
    PermutationImportance,
    compute_permutation_importance,
)
from lcnn.theory.diagnosis import Diagnosis

MAX_DIAGNOSED_ROWS = 50_000
_SCORE_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auc": "ROC AUC",
    "log_loss": "log-loss",
}


@dataclass(frozen=True, repr=False, eq=False)
class Findings:
    """A model's results on labeled rows, as returned by `examine`.

    Each result is computed on first access and then cached.

    Attributes
    ----------
    scores : Scores
        Accuracy, balanced accuracy, ROC AUC, log-loss, the error bound, and each class's
        precision and recall.
    intervals : dict of str to Interval
        The `value`, `low` and `high` of "accuracy", "balanced_accuracy", "auc" and "log_loss",
        at 95% confidence. A score that the rows leave undefined is omitted.
    confusion : ndarray of shape (n_classes + 1, n_classes)
        Row counts by true class and predicted class. The last row counts the labels that are not
        among the model's classes.
    importance : PermutationImportance
        The increase in log-loss when each column is shuffled.
    drift : DriftReport or None
        The result of `lcnn.detect_drift`. None for a model of format 1.
    retraining : LearningCurves or None
        The errors of small networks trained on a sample of the rows. None if there are fewer than
        60 rows, or fewer than two classes with three rows each.
    diagnosis : Diagnosis
        The result of `lcnn.diagnose` on up to 50,000 of the rows.
    """

    model: TableClassifier
    parsed: ParsedRows
    true_labels: np.ndarray  # Indices into `model.classes_`; negative for any other label.
    decision_rule: DecisionRule
    seed: int = 0
    progress: Callable[[float], None] = lambda fraction: None
    dependence: RowDependence = field(default_factory=RowDependence)
    data: Any = field(kw_only=True)  # The frame or matrix that `parsed` came from.

    @cached_property
    def classes(self) -> list[str]:
        """The model's class labels as strings."""
        return [str(label) for label in self.model.classes_]

    @cached_property
    def proba(self) -> np.ndarray:
        """The predicted probabilities, of shape (n_rows, n_classes)."""
        return self.model.predict_proba(self.parsed)

    @cached_property
    def predicted_labels(self) -> np.ndarray:
        """The index of each row's predicted class."""
        return self.decision_rule.predict_indices(self.proba)

    @cached_property
    def positive_index(self) -> int | None:
        """The index of the positive class, by default the rarer of two. None if multiclass."""
        if len(self.classes) > 2 or self.decision_rule.positive_index is not None:
            return self.decision_rule.positive_index
        return find_rarer_class(self.true_labels)

    @cached_property
    def scores(self) -> Scores:
        """The overall and per-class scores."""
        return score_model(
            self.model,
            self.parsed,
            self.true_labels,
            self.decision_rule,
            self.dependence,
            self.proba,
        )

    @property
    def on_training_rows(self) -> bool:
        """Whether the model was trained on these rows, which makes the scores optimistic."""
        return self.scores.error_bound is None

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        """The 95% confidence interval of each defined score."""
        return compute_score_intervals(
            self.scores, self.proba, self.true_labels, self.predicted_labels
        )

    @cached_property
    def confusion(self) -> np.ndarray:
        """Row counts by true and predicted class, with a last row for unknown labels."""
        n_classes = len(self.classes)
        matrix_rows = np.where(self.true_labels < 0, n_classes, self.true_labels)
        flat_indices = matrix_rows * n_classes + self.predicted_labels
        counts = np.bincount(flat_indices, minlength=(n_classes + 1) * n_classes)
        return counts.reshape(-1, n_classes)

    @cached_property
    def columns(self) -> list[ColumnSummary]:
        """The type, missing fraction and values of each column."""
        return summarize_columns(self.model.schema_, self.parsed)

    @cached_property
    def importance(self) -> PermutationImportance:
        """The permutation importance of each column."""
        # Here and below, the matrix products are too small to benefit from BLAS threads.
        with limit_blas_threads():
            return compute_permutation_importance(self.model, *self._known_class_data, self.seed)

    @cached_property
    def explanations(self) -> ReportExplanations:
        """The contributions in a sample of the rows, and in one row of each outcome."""
        labels = self.true_labels
        examples = select_examples(self.proba, labels, self.predicted_labels, self.positive_index)
        return compute_report_explanations(self.model, self.data, self.parsed, examples, labels)

    @cached_property
    def drift(self) -> DriftReport | None:
        """The columns that differ from training, or None if the model stores no summary."""
        return detect_drift(self.model, self.data) if self.model.training_summary_ else None

    @cached_property
    def retraining(self) -> LearningCurves | None:
        """The learning curves, or None if there are too few rows."""
        groups = self.dependence.groups
        groups = None if groups is None else groups[self.true_labels >= 0]
        with limit_blas_threads():
            return compute_learning_curves(
                self.model, *self._known_class_data, self.seed, self.progress, groups
            )

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """The complexity diagnostics of the model's first network."""
        parsed, labels = self._known_class_data
        rows = sample_row_indices(len(labels), MAX_DIAGNOSED_ROWS)
        with limit_blas_threads():
            return diagnose_network(self.model, parsed.take_rows(rows), labels[rows])

    def _repr_html_(self) -> str:
        rows = [
            (_SCORE_NAMES[key], f"{score.value:.3f}", f"{score.low:.3f} to {score.high:.3f}")
            for key, score in self.intervals.items()
        ]
        if (positive := self.scores.positive_class) and positive.is_headline:
            rows[:0] = [
                (f"{name} of {quote_value(positive.label)}", f"{value:.3f}", "")
                for name, value in (
                    ("average precision", positive.average_precision),
                    ("recall", positive.recall),
                    ("lift", positive.lift),
                )
            ]
        caveat = ", which the model was trained on" * self.on_training_rows
        caption = f"Scores on {format_count(len(self.true_labels), 'row')}{caveat}."
        return render_html_table(caption, ("score", "value", "95% interval"), rows, "<><")

    @cached_property
    def _known_class_data(self) -> tuple[ParsedRows, np.ndarray]:
        """The rows whose label is one of the model's classes, and their labels."""
        labels = self.true_labels
        rows = np.flatnonzero(labels >= 0) if labels.min() < 0 else slice(None)
        return self.parsed.take_rows(rows), labels[rows]


def examine(
    model: Any,
    X: Any,
    y: Any,
    *,
    positive: Any = None,
    threshold: float | None = None,
    random_state: int = 0,
) -> Findings:
    """Evaluate a fitted tabular model on labeled rows, for `write_page` and the plot functions.

    Parameters
    ----------
    model : LCNNClassifier or LCNNClassifierCV
        A fitted model.
    X : data frame, array or sparse matrix of shape (n_rows, n_columns)
        The rows, preferably ones that the model was not trained on.
    y : array-like of shape (n_rows,)
        Their labels. A label that is not among the model's classes counts as an error.
    positive : str, int or bool, default=None
        With two classes, the label that the curves describe. None is the model's `pos_label_`.
    threshold : float, default=None
        Predict `positive` wherever its probability is at least this value. None predicts as the
        model does.
    random_state : int, default=0
        The seed for the permutation importance and the learning curves.

    Returns
    -------
    Findings
        The results. Each is computed on first access.

    Raises
    ------
    TypeError
        If `model` is not an lcnn model for tables.
    ValueError
        If `X` and `y` differ in length, `y` contains none of the model's classes, `positive` is
        not one of exactly two classes, or `threshold` is outside [0, 1] or given without
        `positive` for a model that has no `threshold_`.
    """
    if not isinstance(model, TableClassifier):
        raise TypeError(f"model must be an lcnn model for tables; got {type(model).__name__}.")
    parsed, true_labels = parse_labeled_data(model, X, y)
    decision_rule = model.decision_rule_.apply_overrides(
        model.classes_, positive, threshold, option_prefix=""
    )
    dependence = read_dependence(model, X, len(parsed))
    return Findings(
        model,
        parsed,
        true_labels,
        decision_rule,
        random_state,
        dependence=dependence,
        data=convert_input(X),
    )
