"""The waterfall plot of one explained row."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lcnn.common.atomic_write import write_atomically
from lcnn.common.formatting import format_count
from lcnn.report.plots.style import BLUE, GRAY, RED, shorten_label, style_axes
from lcnn.tabular.explanation.explanation import Explanation


def plot_waterfall(
    ax: Axes, explanation: Explanation, row: int = 0, label: Any = None, max_columns: int = 8
) -> None:
    """Plot how the columns move one row's probability from the base value to the prediction.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    explanation : Explanation
        The result of `lcnn.explain`.
    row : int, default=0
        The index of the row in `explanation`.
    label : object, default=None
        The class to explain. None is the positive of two classes, or else the predicted class.
    max_columns : int, default=8
        The number of columns with their own bar. The others share one.
    """
    class_index = explanation.select_classes(label)[row]
    reasons = explanation.rank_contributions(row, class_index)
    shown, others = reasons[:max_columns], reasons[max_columns:]
    names = [shorten_label(reason.format_label(), 44) for reason in shown]
    steps = [reason.contribution for reason in shown]
    if others:
        names.append(format_count(len(others), "other column"))
        steps.append(sum(reason.contribution for reason in others))
    ends = np.cumsum([explanation.base_values[row, class_index], *steps])
    positions = np.arange(len(steps) + 2)
    colors = [RED if step > 0 else BLUE for step in steps]
    ax.barh(positions[1:-1], steps, left=ends[:-1], height=0.65, color=colors)
    ax.vlines(ends, positions[:-1], positions[1:], color=GRAY, linewidth=0.8, zorder=0.9)
    ax.plot(ends[[0, -1]], positions[[0, -1]], "o", color="black", markersize=5)
    texts = [f"{ends[0]:.1%}", *(f"{100 * step:+.1f}" for step in steps), f"{ends[-1]:.1%}"]
    anchors = [ends[0], *np.maximum(ends[:-1], ends[1:]), ends[-1]]
    for text, anchor, position in zip(texts, anchors, positions, strict=True):
        ax.annotate(
            text, (anchor, position), (5, 0), textcoords="offset points", va="center", size="small"
        )
    ax.set_yticks(positions, ["base value", *names, "this row"], parse_math=False)
    ax.set_ylim(len(positions) - 0.4, -0.6)
    width = max(np.ptp(ends), 0.01)
    ax.set_xlim(ends.min() - 0.05 * width, ends.max() + 0.25 * width)
    ax.locator_params(axis="x", nbins=5)
    class_name = shorten_label(explanation.classes[class_index], 20)
    style_axes(ax, f"Probability of “{class_name}”", "", "x")
    ax.grid(False, axis="y")


def save_waterfall(explanation: Explanation, label: Any, path: Path) -> None:
    """Write the plot of the first row, in the format that the suffix of `path` names."""
    figure = Figure((7.4, 3.8), layout="constrained")
    plot_waterfall(figure.subplots(), explanation, label=label)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format=path.suffix[1:], dpi=150)
