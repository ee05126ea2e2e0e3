"""Plots of a model's predictions against the true labels."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from sklearn.metrics import auc, roc_curve

from lcnn.metrics.intervals import Interval
from lcnn.report.findings import Findings
from lcnn.report.plots.style import (
    BLUE,
    COLORS,
    GRAY,
    RED,
    compute_error_bars,
    shorten_labels,
    style_axes,
)

MAX_CLASSES_SHOWN = 30
_MAX_CURVE_POINTS = 400
_N_PROBABILITY_BINS = 10
_MIN_ROWS_PER_BIN = 15


def plot_confusion(ax: Axes, findings: Findings) -> None:
    """Plot the confusion matrix, shading each cell by its fraction of the true class.

    With more than 30 classes, only the 30 with the most errors are shown.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    findings : Findings
        The result of `examine`.
    """
    class_indices = _select_shown_classes(findings)
    names = shorten_labels([findings.classes[index] for index in class_indices], 18)
    has_unknown_labels = bool(findings.confusion[-1].any())
    rows = findings.confusion[[*class_indices, -1] if has_unknown_labels else class_indices]
    counts = rows[:, class_indices]
    n_rows, n_columns = counts.shape
    fractions = counts / rows.sum(axis=1, keepdims=True).clip(1)
    # Readers look for rare errors, which a linear scale would leave white.
    norm = PowerNorm(0.6, vmin=0, vmax=1)
    ax.pcolormesh(np.arange(n_columns), np.arange(n_rows), fractions, cmap="Blues", norm=norm)
    cell_points = ax.bbox.width * 72 / ax.figure.dpi / n_rows
    font_size = min(12, 1.15 * cell_points / max(2.5, len(f"{counts.max():,}")))
    for (row, column), count in np.ndenumerate(counts):
        if count or n_columns <= 10:
            color = "white" if fractions[row, column] > 0.45 else "black"
            text = f"{count:,}"
            ax.text(column, row, text, ha="center", va="center", color=color, size=font_size)
    tick_style: dict[str, Any] = {"parse_math": False, "size": min(10, 0.7 * cell_points)}
    labels_overlap = 7 * max(map(len, names)) > cell_points
    rotated_style = tick_style | {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(n_columns), names, **(rotated_style if labels_overlap else tick_style))
    ax.set_yticks(range(n_rows), names + ["(other labels)"] * has_unknown_labels, **tick_style)
    ax.set_ylim(n_rows - 0.5, -0.5)
    style_axes(ax, "Predicted class", "True class")
    ax.grid(False)


def plot_roc(ax: Axes, findings: Findings) -> None:
    """Plot the ROC curve of the positive class, or of each class against the rest.

    With more than six classes, only the six with the lowest AUC are colored and labeled.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    findings : Findings
        The result of `examine`.
    """
    positive_index = findings.positive_index
    class_indices = _select_shown_classes(findings) if positive_index is None else [positive_index]
    curves = []
    for class_index in class_indices:
        class_mask = findings.true_labels == class_index
        if 0 < class_mask.sum() < len(class_mask):
            fpr, tpr, _ = roc_curve(class_mask, findings.proba[:, class_index])
            points = np.linspace(0, len(tpr) - 1, min(len(tpr), _MAX_CURVE_POINTS)).astype(int)
            curves.append((auc(fpr, tpr), class_index, fpr[points], tpr[points]))
    for rank, (area, class_index, fpr, tpr) in enumerate(sorted(curves)):
        if rank < len(COLORS):
            label = f"{_format_class_name(findings, class_index)}, AUC {area:.3f}"
            ax.plot(fpr, tpr, color=COLORS[rank], label=label)
        else:
            ax.plot(fpr, tpr, color=GRAY, linewidth=0.6, zorder=1)
    ax.plot([0, 1], [0, 1], ":", color=GRAY, label="chance")
    style_axes(ax, "False positive rate", "True positive rate", "xy")
    if legend := ax.get_legend():
        legend.set_loc("lower right")  # Only a curve worse than chance passes there.


def plot_precision_recall(ax: Axes, findings: Findings) -> None:
    """Plot precision and recall against the decision threshold.

    With more than two classes, both are micro-averaged.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    findings : Findings
        The result of `examine`.
    """
    proba, true_labels = findings.proba, findings.true_labels
    positive_index = findings.positive_index
    if positive_index is None:
        known_mask = true_labels >= 0
        all_scores, positive_scores = proba, proba[known_mask, true_labels[known_mask]]
        n_positives, class_name = len(true_labels), "a class"
    else:
        all_scores = proba[:, positive_index]
        positive_scores = all_scores[true_labels == positive_index]
        n_positives, class_name = len(positive_scores), _format_class_name(findings, positive_index)
    thresholds = np.linspace(0, 1, 201)
    n_predicted_positives, n_true_positives = (
        np.histogram(scores, thresholds)[0][::-1].cumsum()[::-1]
        for scores in (all_scores, positive_scores)
    )
    with np.errstate(invalid="ignore"):
        precision, recall = n_true_positives / n_predicted_positives, n_true_positives / n_positives
    ax.plot(thresholds[:-1], precision, color=BLUE, label="precision")
    ax.plot(thresholds[:-1], recall, color=RED, label="recall")
    if positive_index is not None:
        threshold = findings.decision_rule.threshold
        position = 0.5 if threshold is None else threshold
        ax.axvline(position, linestyle=":", color=GRAY, label="decision threshold")
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    style_axes(ax, f"Threshold on the probability of {class_name}", "", "xy")


def plot_reliability(ax: Axes, findings: Findings) -> None:
    """Plot the observed frequency against the predicted probability, with 95% intervals.

    The probability is that of the positive class or, with more than two classes, the highest.
    It is divided into ten equal bins, and a bin with under 15 rows is merged with a neighbor.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    findings : Findings
        The result of `examine`.
    """
    proba, true_labels = findings.proba, findings.true_labels
    positive_index = findings.positive_index
    if positive_index is None:
        probabilities, outcomes = proba.max(axis=1), proba.argmax(axis=1) == true_labels
        class_name = "the predicted class"
    else:
        probabilities, outcomes = proba[:, positive_index], true_labels == positive_index
        class_name = _format_class_name(findings, positive_index)
    bin_masks = _bin_probabilities(probabilities)
    frequencies = [Interval.from_proportion(outcomes[mask].sum(), mask.sum()) for mask in bin_masks]
    ax.plot([0, 1], [0, 1], ":", color=GRAY, label="perfect calibration")
    ax.errorbar(
        [probabilities[mask].mean() for mask in bin_masks],
        [frequency.value for frequency in frequencies],
        compute_error_bars(frequencies),
        fmt="o-",
        color=BLUE,
        elinewidth=0.8,
        markersize=4,
        label="model",
    )
    style_axes(ax, f"Predicted probability of {class_name}", "Observed frequency", "xy")


def _bin_probabilities(probabilities: np.ndarray) -> list[np.ndarray]:
    """Return a row mask per bin. A bin with too few rows is merged with its smaller neighbor."""
    edges = list(np.linspace(0, 1, _N_PROBABILITY_BINS + 1)[1:-1])
    while True:
        bin_indices = np.digitize(probabilities, edges)
        bin_sizes = np.bincount(bin_indices, minlength=len(edges) + 1)
        if not edges or bin_sizes.min() >= _MIN_ROWS_PER_BIN:
            return [bin_indices == bin_index for bin_index in range(len(bin_sizes))]
        smallest_bin = int(bin_sizes.argmin())
        adjacent = [edge for edge in (smallest_bin - 1, smallest_bin) if 0 <= edge < len(edges)]
        del edges[min(adjacent, key=lambda edge: bin_sizes[edge] + bin_sizes[edge + 1])]


def _format_class_name(findings: Findings, class_index: int) -> str:
    # The quotes also stop Matplotlib from hiding a label that starts with an underscore.
    return f"“{shorten_labels(findings.classes, 20)[class_index]}”"


def _select_shown_classes(findings: Findings) -> list[int]:
    """Return the sorted indices of the `MAX_CLASSES_SHOWN` classes with the most errors."""
    counts = findings.confusion[:-1]
    error_counts = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
    return sorted(np.argsort(-error_counts, kind="stable")[:MAX_CLASSES_SHOWN].tolist())
