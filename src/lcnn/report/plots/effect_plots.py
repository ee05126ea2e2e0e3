"""Plots of the direction and shape of one column's contribution."""

from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes

from lcnn.data.columns.base import ColumnType
from lcnn.data.summary.features import Feature
from lcnn.data.summary.formatting import format_category, format_number
from lcnn.report.findings import Findings
from lcnn.report.plots.style import COLORS, GRAY, shorten_label, shorten_labels, style_axes

_MAX_CLASSES_SHOWN = 4
_MAX_BARS = 10
_BIN_COUNT = 10
_AXIS_LABEL = "Contribution (points)"

# The color, the legend label and each sampled row's contribution, for one class.
type Series = tuple[str, str, np.ndarray]


def plot_effect(ax: Axes, findings: Findings, column: str) -> None:
    """Plot a column's Shapley contribution against its value, over a sample of the rows.

    The contribution is to the positive of two classes, or else to the four most affected classes.
    For a text column, the plot shows the words with the largest total effect.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    findings : Findings
        The result of `examine`.
    column : str
        The name of a column that the model reads.

    Raises
    ------
    ValueError
        If the model does not read `column`.
    """
    schema = findings.model.schema_
    explanation, rows = findings.explanations.sample, findings.explanations.sample_rows
    if column not in [used_column.name for used_column in schema.used_columns]:
        raise ValueError(f"column must be a column that the model reads; got {column!r}.")
    index = explanation.feature_names.index(column)
    contributions = 100 * explanation.values[:, index]
    class_indices = np.argsort(-contributions.std(axis=0), kind="stable")[:_MAX_CLASSES_SHOWN]
    class_indices.sort()
    if findings.positive_index is not None:
        class_indices = np.array([findings.positive_index])
    groups: list[str] = []
    if column in explanation.word_values:
        pairs = [pair for values in explanation.word_values[column] for pair in values.items()]
        groups = [word for word, _ in pairs]
        contributions = 100 * np.reshape([value for _, value in pairs], (-1, len(findings.classes)))
    names = shorten_labels(findings.classes, 16)
    series = [
        # A class keeps its color in every plot, as far as the palette allows.
        (
            COLORS[class_index if len(names) <= len(COLORS) else rank],
            f"“{names[class_index]}”",
            contributions[:, class_index],
        )
        for rank, class_index in enumerate(class_indices)
    ]
    if len(series) == 1:
        series = [(COLORS[0], "", series[0][2])]
    if index in schema.numeric_feature_sources:
        values = Feature("numbers", schema.numeric_feature_sources.index(index), index)
        _plot_numbers(ax, schema.columns[index], values.get_values(rows), series)
        return
    if column not in explanation.word_values:
        codes = rows.codes[:, schema.categorical_feature_sources.index(index)]
        groups = [
            "(unseen)" if code < 0 else format_category(schema.columns[index], code)
            for code in codes
        ]
    _plot_groups(ax, groups, series)


def _plot_numbers(ax: Axes, column: ColumnType, values: np.ndarray, series: list[Series]) -> None:
    """Draw the rows, a line through the means of quantile bins, and the missing values' mean."""
    is_present = np.isfinite(values)
    present = values[is_present]
    edges = np.quantile(present, np.linspace(0, 1, _BIN_COUNT + 1)[1:-1]) if len(present) else []
    # A value that equals an edge is frequent, so it gets its own bin.
    bins = np.searchsorted(edges, present) + np.searchsorted(edges, present, "right")
    bin_masks = [bins == bin_index for bin_index in np.unique(bins)]
    for color, label, contributions in series:
        shown = contributions[is_present]
        ax.plot(present, shown, ".", color=color, alpha=0.25, markersize=4, markeredgewidth=0)
        centers, means = ([array[mask].mean() for mask in bin_masks] for array in (present, shown))
        ax.plot(centers, means, color=color, label=label)
        if not is_present.all():
            missing_label = "missing" if len(series) == 1 else ""
            mean = contributions[~is_present].mean()
            ax.axhline(mean, color=color, linestyle="--", linewidth=0.8, label=missing_label)
    if len(present):
        lowest, highest = np.quantile(present, [0.01, 0.99])
        if highest > lowest:  # Outliers would compress the other rows.
            ax.set_xlim(lowest - 0.04 * (highest - lowest), highest + 0.04 * (highest - lowest))
    ax.axhline(0, color=GRAY, linewidth=0.8, zorder=1)
    ax.locator_params(axis="x", nbins=4)
    ax.xaxis.set_major_formatter(lambda value, _: format_number(column, value))
    style_axes(ax, shorten_label(column.name), _AXIS_LABEL)


def _plot_groups(ax: Axes, groups: list[str], series: list[Series]) -> None:
    """Draw the mean contribution of the groups that have the largest total."""
    members: dict[str, list[int]] = defaultdict(list)
    for position, group in enumerate(groups):
        members[group].append(position)
    totals = {
        group: np.array([contributions[positions].sum() for *_, contributions in series])
        for group, positions in members.items()
    }
    shown = sorted(totals, key=lambda group: -np.abs(totals[group]).sum())[:_MAX_BARS]
    shown.sort(key=lambda group: -totals[group][0] / len(members[group]))
    height = 0.7 / len(series)
    for rank, (color, label, _) in enumerate(series):
        means = [totals[group][rank] / len(members[group]) for group in shown]
        positions = np.arange(len(shown)) + (rank + 0.5) * height - 0.35
        ax.barh(positions, means, height, color=color, label=label)
    ax.set_yticks(range(len(shown)), shorten_labels(shown, 20), parse_math=False)
    ax.set_ylim(max(1, len(shown)) - 0.3, -0.7)
    ax.axvline(0, color=GRAY, linewidth=0.8)
    style_axes(ax, _AXIS_LABEL, "")
    ax.grid(False, axis="y")
