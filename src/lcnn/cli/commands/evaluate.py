"""`lcnn evaluate`: score a model on a labeled table."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from lcnn.cli.options import (
    DataArgument,
    JsonOption,
    ModelArgument,
    PositiveOption,
    TargetOption,
    ThresholdOption,
    add_read_options,
)
from lcnn.cli.paths import open_table_for_model
from lcnn.cli.score_summaries import summarize_positive_class
from lcnn.cli.terminal import print_stderr, print_stdout, print_table

if TYPE_CHECKING:
    from lcnn.data.io.read_options import ReadOptions
    from lcnn.metrics.decision_rule import DecisionRule
    from lcnn.metrics.evaluation import Scores


@add_read_options
def evaluate_model(
    model_path: ModelArgument,
    data_path: DataArgument,
    target: TargetOption = None,
    positive_label: PositiveOption = None,
    threshold: ThresholdOption = None,
    as_json: JsonOption = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Score a model on a labeled table."""
    from lcnn.api import load_tabular_predictor

    model = load_tabular_predictor(model_path)
    decision_rule = model.decision_rule_.apply_overrides(model.classes_, positive_label, threshold)
    scores = score_file(model, data_path, read_options, decision_rule, target)
    if as_json:
        print(json.dumps(asdict(scores), indent=2))
    else:
        print_scores(scores)


def score_file(
    model: Any,
    data_path: str,
    read_options: ReadOptions,
    decision_rule: DecisionRule,
    target: str | None = None,
) -> Scores:
    """Score `model` on the table at `data_path`, and print notes about it to standard error."""
    from lcnn.metrics.effective_size import read_dependence
    from lcnn.metrics.evaluation import score_model

    with open_table_for_model(data_path, model, read_options, target) as table:
        frame, true_labels = table.read_labeled_rows(model.classes_)
        dependence = read_dependence(model, frame, len(true_labels))
        scores = score_model(model, table.parse_rows(frame), true_labels, decision_rule, dependence)
        print_stderr(*table.collect_notes())
    if scores.seen_share:
        explanation = (
            "were training rows, so the scores are optimistic. Evaluate on held-out rows"
            if scores.error_bound is None
            else "equal a training row, consistent with the duplicates in the training table"
        )
        print_stderr(f"About {scores.seen_share:.0%} of these rows {explanation}.")
    return scores


def print_scores(scores: Scores) -> None:
    """Print the overall metrics, then a table of per-class metrics."""
    error_bound = "not available, because the data overlaps the training set"
    if scores.error_bound is not None:
        error_bound = (
            f"at most {scores.error_bound:.2%} on data from the same distribution, with 95% "
            "confidence"
        )
    row_count = f"{scores.rows:,}"
    if scores.effective_rows is not None:
        row_count += f", dependent (effective sample size {scores.effective_rows:,.0f})"
    summary = [
        ("Rows", row_count),
        *summarize_positive_class(scores.positive_class),
        ("Accuracy", f"{scores.accuracy:.2%} (majority class: {scores.majority_rate:.2%})"),
        ("Balanced accuracy", f"{scores.balanced_accuracy:.2%}"),
        ("Log-loss", _format_metric(scores.log_loss, ".4f")),
        ("ROC AUC", _format_metric(scores.auc, ".4f")),
        ("Error bound", error_bound),
    ]
    print_table(summary, "<<")
    print_stdout()
    class_rows = [
        (
            label,
            f"{class_scores.rows:,}",
            _format_metric(class_scores.precision, ".1%"),
            _format_metric(class_scores.recall, ".1%"),
        )
        for label, class_scores in scores.classes.items()
    ]
    print_table([("class", "rows", "precision", "recall"), *class_rows], "<>>>")


def _format_metric(value: float | None, format_spec: str) -> str:
    return "-" if value is None else format(value, format_spec)
