"""The tables and figure of the `complexity` experiment's sweep over λ."""

from typing import Any

import numpy as np

from lcnn.paper.experiments.complexity_settings import PENALIZED_METHODS, UNPENALIZED, Settings
from lcnn.paper.runner.aggregation import (
    MISSING_CELL,
    format_column,
    format_gain,
    get_column,
    join_items,
)
from lcnn.paper.runner.result_rows import Row
from lcnn.paper.runner.result_store import ResultStore
from lcnn.paper.runner.summary import Summary, add_figure_legend
from lcnn.paper.statistics import estimate_epochs_to_target
from lcnn.report.plots.style import BLUE, COLORS, GRAY, RED, shorten_label, style_axes

# The target error is this multiple of the unpenalized network's lowest error.
_TARGET_ERROR_RATIO = 1.1
_FRACTION_TITLES = {
    "accuracy": "test accuracy",
    "generalization_gap": "train-test gap",
    "idle_share": "idle neurons",
    "near_zero_share": "near-zero weights",
}
_THEOREM_2, _THEOREM_3 = "theorem_2_uncapped", "theorem_3_uncapped"

# The rows of one dataset, by method and λ.
type Sweep = dict[tuple[str, float], list[Row]]


def summarize_results(settings: Settings, store: ResultStore, summary: Summary) -> None:
    """Add the tables of bounds and effects, the figure and the notes."""
    sweeps = {
        name: _group_rows(store.find_rows(dataset=name))
        for name in store.get_distinct_values("dataset")
    }
    bound_rows, effect_rows = [], []
    for name, sweep in sweeps.items():
        control_rows = sweep[UNPENALIZED, 0]
        for (method, strength), rows in sweep.items():
            key_cells = [name, method, f"{strength:g}"]
            bound_rows.append([*key_cells, *_format_bound_cells(rows)])
            effect_rows.append([*key_cells, *_format_effect_cells(settings, rows, control_rows)])
    header = ["data set", "penalty", "λ"]
    summary.add_table(
        "bounds",
        "Last-layer bounds: medians over folds (for Theorems 2-3, over the separable folds)",
        [*header, "Q", "separable", "Theorem 2", "Theorem 3", "VC bound", "risk bound"],
        bound_rows,
    )
    summary.add_table(
        "effects",
        "Test accuracy, gain ± 95% interval, train-test gap and sparsity, in %",
        [*header, "accuracy", "gain", "gap", "idle neurons", "near-zero weights", "epochs needed"],
        effect_rows,
    )
    with summary.add_figure("complexity", "Sweep over λ", len(sweeps), 6, (2.3, 2.1)) as axes:
        _plot_sweeps(axes, settings, sweeps)
    _add_notes(settings, summary, list(sweeps))


def _add_notes(settings: Settings, summary: Summary, dataset_names: list[str]) -> None:
    summary.add_note(
        "The paper claims a lower VC bound, better generalization, sparser networks and faster "
        "convergence. It publishes no values to compare with these."
    )
    summary.add_note(
        f"The networks have {settings.width} {settings.activation} units, squared error and no "
        f"weight decay. The datasets are {join_items(dataset_names)}. Every λ is reported, with "
        "no selection. All runs use lcnn's default learning rate, which can saturate the "
        "unpenalized network's outputs in a short schedule."
    )
    summary.add_note(
        "Q is the mean of z². Q and the bounds are computed for the output with the smallest "
        "margin. Theorems 2-3 are reported uncapped, and the VC bound is the minimum of those two "
        f"values and {settings.width + 1}. A risk bound of 1 or more is vacuous."
    )
    summary.add_note(
        "A neuron is idle if its range is below 1% of the largest range in its layer. A weight is "
        "near zero if its magnitude is below 1% of the largest weight in its layer."
    )
    summary.add_note(
        "Epochs needed is the schedule length at which the mean test error first reaches "
        f"{_TARGET_ERROR_RATIO} times the unpenalized network's lowest error. The intervals use "
        "Nadeau and Bengio's correction for the overlap between folds."
    )


def _group_rows(rows: list[Row]) -> Sweep:
    sweep: Sweep = {}
    methods = [UNPENALIZED, *PENALIZED_METHODS]
    for row in sorted(rows, key=lambda row: (methods.index(row["method"]), row["strength"])):
        extended_row = row | {"generalization_gap": row["train_accuracy"] - row["accuracy"]}
        sweep.setdefault((row["method"], row["strength"]), []).append(extended_row)
    return sweep


def _compute_schedule_errors(rows: list[Row]) -> np.ndarray:
    """Return the mean test error for each schedule length."""
    return 1 - np.mean([row["correct_by_schedule"] / row["test_rows"] for row in rows], axis=0)


def _aggregate_column(rows: list[Row], column: str) -> float:
    """Return the mean of a fraction or the median of a bound, or NaN if no row has `column`."""
    values = get_column(rows, column)
    if not len(values):
        return np.nan
    return float(values.mean() if column in _FRACTION_TITLES else np.median(values))


def _format_bound_cells(rows: list[Row]) -> list[str]:
    def format_median(column: str) -> str:
        median = _aggregate_column(rows, column)
        if np.isnan(median):
            return MISSING_CELL
        return f"{median:,.0f}" if 100 <= median < 1e6 else f"{median:.3g}"

    separable_cell = f"{len(get_column(rows, _THEOREM_2))} of {len(rows)}"
    bound_columns = (_THEOREM_2, _THEOREM_3, "vc_dimension", "risk_bound")
    return [format_median("mean_square"), separable_cell, *map(format_median, bound_columns)]


def _format_effect_cells(settings: Settings, rows: list[Row], control_rows: list[Row]) -> list[str]:
    accuracy_cell, *fraction_cells = (
        format_column(rows, column, format_spec=".1f") for column in _FRACTION_TITLES
    )
    epochs_needed = estimate_epochs_to_target(
        _TARGET_ERROR_RATIO * _compute_schedule_errors(control_rows).min(),
        settings.schedule_lengths,
        _compute_schedule_errors(rows),
    )
    return [
        accuracy_cell,
        MISSING_CELL if rows is control_rows else format_gain(rows, control_rows, settings.folds),
        *fraction_cells,
        "never" if epochs_needed is None else f"{epochs_needed:.0f}",
    ]


def _plot_sweeps(axes: np.ndarray, settings: Settings, sweeps: dict[str, Sweep]) -> None:
    for row_axes, (name, sweep) in zip(axes, sweeps.items(), strict=True):
        bound_ax, *fraction_axes, convergence_ax = row_axes
        _plot_bound(bound_ax, sweep, settings.width + 1)
        bound_ax.set_ylabel(shorten_label(name), fontweight="bold", parse_math=False)
        for ax, column in zip(fraction_axes, _FRACTION_TITLES, strict=True):
            _plot_against_strength(ax, sweep, column)
            if column != "accuracy":
                ax.set_ylim(min(0, ax.get_ylim()[0]), max(0.01, ax.get_ylim()[1]))
            style_axes(ax, "", "", "y", show_legend=False)
        _plot_convergence(convergence_ax, sweep, settings.schedule_lengths)
    titles = ("Theorem 3's bound", *_FRACTION_TITLES.values(), "test error")
    for top_ax, bottom_ax, title in zip(axes[0], axes[-1], titles, strict=True):
        top_ax.set_title(title, fontsize="medium")
        bottom_ax.set_xlabel("λ")
    axes[-1, -1].set_xlabel("epochs in the schedule")
    axes[0, 0].figure.align_ylabels()
    add_figure_legend(axes[0, 0], "left")
    add_figure_legend(axes[0, -1], "right")


def _plot_against_strength(ax: Any, sweep: Sweep, column: str) -> None:
    for plotted_method, color in zip(PENALIZED_METHODS, (BLUE, RED), strict=True):
        curve = {
            strength: _aggregate_column(rows, column)
            for (method, strength), rows in sweep.items()
            if method == plotted_method
        }
        ax.plot([*curve], [*curve.values()], "o-", markersize=3, color=color, label=plotted_method)
    control_value = _aggregate_column(sweep[UNPENALIZED, 0], column)
    ax.axhline(control_value, color="black", linewidth=1, label="λ = 0")
    strengths = [strength for _, strength in sweep if strength] or [1]
    ax.set_xlim(min(strengths) / 2, max(strengths) * 2)
    ax.set_xscale("log")


def _plot_bound(ax: Any, sweep: Sweep, cap: int) -> None:
    _plot_against_strength(ax, sweep, _THEOREM_3)
    is_separable = any(_THEOREM_3 in row for rows in sweep.values() for row in rows)
    ax.axhline(cap if is_separable else np.nan, color=GRAY, ls="--", label=f"n + 1 = {cap}")
    if is_separable:
        ax.set_yscale("log")
    else:
        ax.text(0.5, 0.5, "never separable", ha="center", transform=ax.transAxes)
        ax.set_yticks([])
    style_axes(ax, "", "", show_legend=False)


def _plot_convergence(ax: Any, sweep: Sweep, schedule_lengths: list[int]) -> None:
    control_errors = _compute_schedule_errors(sweep[UNPENALIZED, 0])
    ax.plot(schedule_lengths, control_errors, color="black", linewidth=1)
    largest_strengths = [strength for method, strength in sweep if method == "LC-L"][-3:]
    for strength, color in zip(largest_strengths, COLORS[2:], strict=False):
        errors = _compute_schedule_errors(sweep["LC-L", strength])
        ax.plot(schedule_lengths, errors, color=color, label=f"LC-L {strength:g}")
    target_error = _TARGET_ERROR_RATIO * control_errors.min()
    ax.axhline(target_error, color=GRAY, linestyle=":", label="target error")
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter("{x:g}")
    style_axes(ax, "", "", "y", show_legend=False)
