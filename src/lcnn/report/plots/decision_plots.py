"""Plots of what each threshold gains and costs, for two classes."""

import numpy as np
from matplotlib.axes import Axes

from lcnn.metrics.decision_rule import Costs
from lcnn.metrics.ranking import RankingCurve
from lcnn.report.findings import Findings
from lcnn.report.plots.style import BLUE, GRAY, RED, shorten_label, style_axes

_POINT_COUNT = 401


def plot_gains(ax: Axes, findings: Findings) -> None:
    """Plot the recall of the positive class against the fraction of rows predicted positive.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    findings : Findings
        The result of `examine`.

    Raises
    ------
    ValueError
        If the model has more than two classes, or no row is positive.
    """
    scores, is_positive, class_name = _get_binary_outcomes(findings)
    curve = RankingCurve.from_scores(scores, is_positive)
    fractions = np.linspace(0, 1, _POINT_COUNT)
    selected_fractions = np.r_[0, curve.predicted_positives / len(scores)]
    recalls = np.interp(fractions, selected_fractions, np.r_[0, curve.recalls])
    ax.plot(fractions, recalls, color=BLUE, label="model")
    ax.plot(
        [0, is_positive.mean(), 1], [0, 1, 1], color=GRAY, linewidth=0.8, label="perfect ranking"
    )
    ax.plot([0, 1], [0, 1], ":", color=GRAY, label="chance")
    is_selected = findings.predicted_labels == findings.positive_index
    fraction, recall = is_selected.mean(), is_selected[is_positive].mean()
    label = f"decision: {recall:.0%} in {fraction:.0%} of rows"
    ax.plot(fraction, recall, "o", color=RED, label=label)
    style_axes(ax, "Rows selected, by decreasing probability", f"Recall of {class_name}", "xy")
    if legend := ax.get_legend():
        legend.set_loc("lower right")


def plot_cost(ax: Axes, findings: Findings) -> None:
    """Plot the mean cost per row against the threshold. Without `costs`, each error costs 1.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    findings : Findings
        The result of `examine`.

    Raises
    ------
    ValueError
        If the model has more than two classes, or no row is positive.
    """
    scores, is_positive, class_name = _get_binary_outcomes(findings)
    rule = findings.decision_rule
    costs = rule.costs or Costs()
    positive_scores, negative_scores = np.sort(scores[is_positive]), np.sort(scores[~is_positive])

    def compute_costs(thresholds: np.ndarray) -> np.ndarray:
        false_negatives = np.searchsorted(positive_scores, thresholds)
        false_positives = len(negative_scores) - np.searchsorted(negative_scores, thresholds)
        total = costs.false_negative * false_negatives + costs.false_positive * false_positives
        return total / len(scores)

    thresholds = np.linspace(0, 1, _POINT_COUNT)
    ax.plot(thresholds, compute_costs(thresholds), color=BLUE, label="model")
    constant_cost = compute_costs(np.array([0, np.inf])).min()
    ax.axhline(constant_cost, linestyle=":", color=GRAY, label="best constant prediction")
    threshold = np.array([0.5 if rule.threshold is None else rule.threshold])
    (cost,) = compute_costs(threshold)
    ax.plot(threshold, cost, "o", color=RED, label=f"decision threshold: cost {cost:.3g}")
    ax.set_ylim(0, 2 * max(constant_cost, cost) or 1)  # A poor threshold can cost far more.
    style_axes(ax, f"Threshold on the probability of {class_name}", "Cost per row", "x")


def _get_binary_outcomes(findings: Findings) -> tuple[np.ndarray, np.ndarray, str]:
    if (index := findings.positive_index) is None or not findings.confusion[index].any():
        raise ValueError("This plot needs two classes, and at least one row of the positive class.")
    class_name = f"“{shorten_label(findings.classes[index], 20)}”"
    return findings.proba[:, index], findings.true_labels == index, class_name
