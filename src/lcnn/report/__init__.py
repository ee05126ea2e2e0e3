"""The HTML report, and its plots as functions that draw on Matplotlib axes."""

from lcnn.report.findings import Findings, examine
from lcnn.report.page import write_page
from lcnn.report.plots.decision_plots import plot_cost, plot_gains
from lcnn.report.plots.effect_plots import plot_effect
from lcnn.report.plots.model_plots import (
    plot_error_by_rows,
    plot_importance,
    plot_loss_by_epoch,
    plot_penalty,
)
from lcnn.report.plots.score_plots import (
    plot_confusion,
    plot_precision_recall,
    plot_reliability,
    plot_roc,
)
from lcnn.report.plots.waterfall import plot_waterfall

__all__ = [
    "Findings",
    "examine",
    "plot_confusion",
    "plot_cost",
    "plot_effect",
    "plot_error_by_rows",
    "plot_gains",
    "plot_importance",
    "plot_loss_by_epoch",
    "plot_penalty",
    "plot_precision_recall",
    "plot_reliability",
    "plot_roc",
    "plot_waterfall",
    "write_page",
]
