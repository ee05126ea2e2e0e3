"""The lines about the positive class and the constraints that `fit` and `evaluate` print."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lcnn.metrics.ranking import PositiveClassScores


def summarize_positive_class(
    scores: PositiveClassScores | None, qualifier: str = ""
) -> list[tuple[str, str]]:
    """Return (title, text) rows, or none where the accuracy is the better headline."""
    from lcnn.metrics.ranking import LIFT_FRACTION

    if scores is None or not scores.is_headline:
        return []
    precision = "no row is predicted positive"
    if scores.precision is not None:
        precision = f"precision {scores.precision:.1%}"
    threshold = "0.5; for a table, `lcnn fit --costs` or `--decision-metric` selects one"
    if scores.threshold is not None:
        threshold = f"{scores.threshold:.4g}"
    rows = [
        ("Positive class", f"{scores.label} ({scores.prevalence:.1%} of rows)"),
        (
            "Average precision",
            f"{scores.average_precision:.3f}{qualifier} (random ranking: {scores.prevalence:.3f})",
        ),
        ("Recall", f"{scores.recall:.1%} ({precision})"),
        (
            "Lift",
            f"{scores.lift:.1f}: the top {LIFT_FRACTION:.0%} of rows contain "
            f"{scores.lift * LIFT_FRACTION:.0%} of the positives",
        ),
        ("Threshold", threshold),
    ]
    if scores.cost is not None:
        cost = f"{scores.cost:.4g} per row (best constant prediction: {scores.baseline_cost:.4g})"
        rows.append(("Cost", cost))
    return rows


def summarize_constraints(model: Any) -> list[tuple[str, str]]:
    """Return a (title, text) row for each direction of an estimator's monotonic constraints."""
    from lcnn.tabular.training.monotonic_constraints import group_by_direction

    return [
        ("Monotonic", f"p_{model.classes_[1]} never {verb} with {', '.join(names)}")
        for verb, names in group_by_direction(model.monotonic_cst_).items()
    ]


def summarize_estimates(model: Any) -> list[tuple[str, str]]:
    """Return (title, text) rows about an ensemble's validation design and expected scores."""
    validation, estimate = model.validation_, model.estimate_
    qualifier = f" expected on {validation.describe_novel_rows()}"
    if validation.is_declining:
        qualifier = " in the latest period"
    rows = [
        ("Validation", validation.describe_design()),
        *summarize_positive_class(estimate.positive_class, qualifier),
        (
            "Accuracy",
            f"{estimate.accuracy:.1%}{qualifier} (majority class: {estimate.majority_rate:.1%}); "
            f"log-loss {estimate.log_loss:.3f}",
        ),
    ]
    if periods := validation.describe_periods():
        rows.append(("", periods))
    if (recurring := model.recurring_estimate_) is not None:
        case = validation.describe_recurring_rows()
        rows.append(("", f"{recurring.accuracy:.1%} on {case}; log-loss {recurring.log_loss:.3f}"))
    return rows
