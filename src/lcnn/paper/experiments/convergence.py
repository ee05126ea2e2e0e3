"""Fig. 4: held-out accuracy by epoch for several λ, for `overfitting` and `imagenet`."""

from itertools import cycle

from lcnn.paper.runner.aggregation import MISSING_CELL, format_gain, format_mean_std, get_column
from lcnn.paper.runner.result_rows import Row
from lcnn.paper.runner.summary import Summary
from lcnn.paper.statistics import estimate_epochs_to_target
from lcnn.report.plots.style import COLORS, style_axes


def add_convergence_results(summary: Summary, rows: list[Row], subject: str) -> None:
    """Add the table, the figure and the note for those of `rows` that have a "curve"."""
    rows = [row for row in rows if "curve" in row]
    if not rows:
        return
    rows_by_strength = {
        strength: [row for row in rows if row["strength"] == strength]
        for strength in sorted({row["strength"] for row in rows})
    }
    epochs = rows[0]["epochs"]
    curves = {strength: get_column(rows, "curve") for strength, rows in rows_by_strength.items()}
    # The final learning rate drop raises all curves at once, so the final accuracy would be a
    # target that separates none of them.
    midpoint = (len(epochs) - 1) // 2
    target_accuracy = curves[min(curves)].mean(axis=0)[: midpoint + 1].max()
    table_rows = []
    for strength, strength_rows in rows_by_strength.items():
        errors = 1 - curves[strength].mean(axis=0)
        epochs_needed = estimate_epochs_to_target(1 - target_accuracy, epochs, errors)
        control_rows = rows_by_strength.get(0, [])
        table_rows.append(
            [
                f"{strength:g}",
                len(strength_rows),
                format_mean_std(curves[strength][:, midpoint]),
                format_mean_std(curves[strength][:, -1]),
                format_gain(strength_rows, control_rows) if strength else MISSING_CELL,
                "never" if epochs_needed is None else f"{epochs_needed:.1f}",
            ]
        )
    summary.add_table(
        "convergence",
        "Fig. 4: held-out accuracy in %, mean ± sd, and gain in test accuracy ± 95% interval",
        ["λ", "seeds", "halfway", "final", "test gain", "epochs to target"],
        table_rows,
    )
    with summary.add_figure("convergence", f"Fig. 4: {subject}", 1, 1, (5.5, 3.6)) as axes:
        ax, colors = axes[0, 0], cycle(COLORS)
        for strength, curve in curves.items():
            color, label = next(colors) if strength else "black", f"λ = {strength:g}"
            ax.plot(epochs, curve.mean(axis=0), "o-", markersize=3, color=color, label=label)
        style_axes(ax, "epoch", "held-out top-1 accuracy", "y")
    summary.add_note(
        f"Fig. 4 trains {subject} for {rows[0]['steps']:,} steps. The paper trains AlexNet on "
        "ImageNet, and reports that a good λ converges sooner and to a higher accuracy. The "
        f"target, {target_accuracy:.1%}, is the best accuracy of the first curve in the first half "
        "of training. Every λ is reported, so the best curve is slightly optimistic."
    )
