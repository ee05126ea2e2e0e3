"""Plots of a model's column importance and learning curves."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from lcnn.report.findings import Findings
from lcnn.report.learning_curves import MIN_ROWS, N_FOLDS, CurvePoint, LearningCurves
from lcnn.report.plots.style import BLUE, GRAY, RED, compute_error_bars, shorten_label, style_axes

MAX_COLUMNS_SHOWN = 20
MIN_ROWS_MESSAGE = (
    f"These curves need at least {MIN_ROWS} rows, with {N_FOLDS} or more in each of two classes."
)


def plot_importance(ax: Axes, findings: Findings) -> None:
    """Plot the increase in log-loss when each column is shuffled, with 95% intervals.

    At most 20 columns are shown, the most important first.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    findings : Findings
        The result of `examine`.
    """
    top_columns = list(findings.importance.columns.items())[:MAX_COLUMNS_SHOWN]
    names, increases = zip(*top_columns, strict=True)
    positions = np.arange(len(names))
    ax.barh(
        positions,
        [increase.value for increase in increases],
        height=0.65,
        xerr=compute_error_bars(increases),
        color=BLUE,
        error_kw={"elinewidth": 0.8},
    )
    ax.set_yticks(positions, [shorten_label(name) for name in names], parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)
    style_axes(ax, "Increase in log-loss when the column is shuffled", "")
    ax.grid(False, axis="y")


def plot_penalty(ax: Axes, findings: Findings) -> None:
    """Plot the training and held-out error of small networks against `complexity_penalty`.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    findings : Findings
        The result of `examine`.

    Raises
    ------
    ValueError
        If `findings` has too few rows to train on, so that `findings.retraining` is None.
    """
    curves = _get_learning_curves(findings)
    penalties = list(curves.by_penalty)
    # A log scale cannot show 0, so it is drawn one decade left of the next penalty.
    positions = np.log10(np.maximum(penalties, penalties[1] / 10))
    _plot_error_curves(ax, positions.tolist(), list(curves.by_penalty.values()))
    model_position = positions[penalties.index(curves.params["complexity_penalty"])]
    ax.axvline(model_position, linestyle=":", color=GRAY, label="model's penalty")
    exponents = np.arange(np.ceil(positions[1]), positions[-1] + 0.5)
    tick_labels = ["none", *(f"{10**exponent:g}" for exponent in exponents)]
    ax.set_xticks([positions[0], *exponents], tick_labels)
    style_axes(ax, "Strength of the complexity penalty, λ", "Error", "y")


def plot_error_by_rows(ax: Axes, findings: Findings) -> None:
    """Plot the training and held-out error of small networks against the training set size.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    findings : Findings
        The result of `examine`.

    Raises
    ------
    ValueError
        If `findings` has too few rows to train on, so that `findings.retraining` is None.
    """
    points = _get_learning_curves(findings).by_rows
    row_counts = [point.training_rows for point in points]
    positions = np.log2(row_counts).tolist()
    _plot_error_curves(ax, positions, points)
    ax.set_xticks(positions, [f"{row_count:,}" for row_count in row_counts])
    style_axes(ax, "Training rows", "Error", "y")


def plot_loss_by_epoch(ax: Axes, findings: Findings) -> None:
    """Plot the training and held-out loss of one small network after each epoch.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    findings : Findings
        The result of `examine`.

    Raises
    ------
    ValueError
        If `findings` has too few rows to train on, so that `findings.retraining` is None.
    """
    curves = _get_learning_curves(findings)
    history, loss_name = curves.history, curves.params["loss"]
    epochs = np.arange(1, len(history["loss"]) + 1)
    ax.plot(epochs, history["loss"], color=RED, label=f"training rows, {loss_name} loss")
    if "validation_loss" in history:
        label = "held-out rows, calibrated log loss"
        ax.plot(epochs, history["validation_loss"], color=BLUE, label=label)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_ylim(0, 1.08 * ax.get_ylim()[1])
    style_axes(ax, "Epoch", "Loss")


def _get_learning_curves(findings: Findings) -> LearningCurves:
    if findings.retraining is None:
        raise ValueError(f"{MIN_ROWS_MESSAGE} findings has {len(findings.true_labels):,} rows.")
    return findings.retraining


def _plot_error_curves(ax: Axes, positions: Sequence[float], points: Sequence[CurvePoint]) -> None:
    held_out_errors, low, high = np.array([point.held_out_error for point in points]).T
    training_errors = [point.training_error for point in points]
    ax.fill_between(positions, low, high, color=BLUE, alpha=0.15, linewidth=0)
    ax.plot(positions, held_out_errors, "o-", color=BLUE, markersize=4, label="held-out rows")
    ax.plot(
        positions,
        training_errors,
        "o-",
        color=RED,
        markersize=4,
        label="training rows",
        clip_on=False,
    )
    ax.set_ylim(0, 1.08 * ax.get_ylim()[1])
