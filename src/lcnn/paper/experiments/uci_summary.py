"""Tables 3-5 and the comparison with the published accuracies, from the stored `uci` runs."""

from collections import Counter, defaultdict
from statistics import fmean, median_low

import numpy as np
from scipy.stats import gmean

from lcnn.paper.baselines import METHOD_TITLES
from lcnn.paper.experiments.uci_scores import (
    SELECTION_TITLES,
    FoldAccuracies,
    RowsByRepeat,
    collect_accuracies,
    group_complete_repeats,
)
from lcnn.paper.experiments.uci_settings import Settings
from lcnn.paper.experiments.uci_significance import add_significance_tables
from lcnn.paper.published import (
    INCOMPARABILITY_REASONS,
    LEAKY_VARIANTS,
    get_uci_value,
    load_uci_table,
)
from lcnn.paper.runner.aggregation import (
    MISSING_CELL,
    append_published,
    format_mean_std,
    join_items,
)
from lcnn.paper.runner.result_rows import Row
from lcnn.paper.runner.result_store import ResultStore
from lcnn.paper.runner.summary import Summary
from lcnn.report.plots.style import BLUE, RED, shorten_label, style_axes

# The selection, method and marker style of each series that is compared with the published LCNN.
_LCNN_SERIES = {
    "LCNNClassifierCV()": ("inner", "lcnn_cv", {"color": BLUE, "marker": "o", "s": 34}),
    f"LCNN, {SELECTION_TITLES['inner']}": ("inner", "lcnn", {"color": RED, "marker": "s", "s": 14}),
    f"LCNN, {SELECTION_TITLES['test']}": (
        "test",
        "lcnn",
        {"color": "black", "marker": "|", "s": 60},
    ),
}
# Fit times are stored at this resolution. Clipping to it keeps zeros out of the ratios.
_MIN_FIT_SECONDS = 1e-4


def summarize_results(settings: Settings, store: ResultStore, summary: Summary) -> None:
    """Add Tables 3-5, the comparison with the published LCNN accuracies, and the notes."""
    repeats = group_complete_repeats(store.rows, settings.folds)
    accuracies = {
        selection: collect_accuracies(repeats, selection) for selection in SELECTION_TITLES
    }
    stored_methods = store.get_distinct_values("method")
    methods = [method for method in METHOD_TITLES if method in stored_methods]
    capped_names = {row["dataset"] for row in store.rows if row["unused_rows"]}
    labels = {name: _format_dataset_label(name, capped_names) for name in accuracies["inner"]}
    tested_names = [
        name for name in labels if name not in capped_names and name not in LEAKY_VARIANTS
    ]
    for selection in SELECTION_TITLES:
        _add_accuracy_table(summary, selection, accuracies[selection], methods, labels)
    _add_time_table(summary, store, methods, labels, tested_names)
    add_significance_tables(summary, accuracies, tested_names)
    _add_published_comparison(summary, accuracies, settings.max_rows)
    _add_protocol_notes(summary, settings, repeats)
    for name in store.get_distinct_values("dataset"):
        _add_dataset_notes(summary, settings, name, store.find_rows(dataset=name))


def _format_dataset_label(name: str, capped_names: set[str]) -> str:
    """Append the footnote markers that `_add_dataset_notes` explains."""
    incomparable_marker = "*" if name in INCOMPARABILITY_REASONS else ""
    capped_marker = "†" if name in capped_names else ""
    return name + incomparable_marker + capped_marker


def _add_accuracy_table(
    summary: Summary,
    selection: str,
    accuracies: FoldAccuracies,
    methods: list[str],
    labels: dict[str, str],
) -> None:
    def format_cell(name: str, method: str) -> str:
        cell = format_mean_std(accuracies[name].get(method, []), format_spec=".1f")
        return append_published(cell, get_uci_value(3, name, method))

    methods = [
        method for method in methods if any(method in accuracies[name] for name in accuracies)
    ]
    summary.add_table(
        f"table3_{selection}",
        f"Table 3, {SELECTION_TITLES[selection]}: accuracy in %, mean ± sd over folds (published)",
        ["data set", *(METHOD_TITLES[method] for method in methods)],
        [[labels[name], *(format_cell(name, method) for method in methods)] for name in accuracies],
    )


def _add_time_table(
    summary: Summary,
    store: ResultStore,
    methods: list[str],
    labels: dict[str, str],
    tested_names: list[str],
) -> None:
    seconds = {
        name: {
            method: max(fmean(fold_seconds), _MIN_FIT_SECONDS)
            for method, fold_seconds in store.get_fit_seconds(dataset=name).items()
        }
        for name in labels
    }
    methods = [method for method in methods if any(method in seconds[name] for name in labels)]

    def format_seconds(name: str, method: str) -> str:
        cell = f"{seconds[name][method]:.2g}" if method in seconds[name] else MISSING_CELL
        return append_published(cell, get_uci_value(4, name, method), ".4g")

    def format_ratio(method: str) -> str:
        names = [name for name in tested_names if seconds[name].keys() >= {method, "lcnn"}]
        if not names:
            return MISSING_CELL
        ratio = gmean([seconds[name][method] / seconds[name]["lcnn"] for name in names])
        published_ratios = [
            method_seconds / lcnn_seconds
            for name in names
            if (method_seconds := get_uci_value(4, name, method))
            and (lcnn_seconds := get_uci_value(4, name, "lcnn"))
        ]
        published_ratio = gmean(published_ratios) if published_ratios else None
        return append_published(f"{ratio:.2f}", published_ratio, ".2f")

    rows = [
        [label, *(format_seconds(name, method) for method in methods)]
        for name, label in labels.items()
    ]
    if "lcnn" in methods and tested_names:
        rows.append(["ratio to LCNN, geometric mean", *map(format_ratio, methods)])
    summary.add_table(
        "table4",
        "Table 4: CPU seconds to fit the selected model (published)",
        ["data set", *(METHOD_TITLES[method] for method in methods)],
        rows,
    )


def _add_published_comparison(
    summary: Summary, accuracies: dict[str, FoldAccuracies], max_rows: int
) -> None:
    """Compare the three LCNN series with the published one, on datasets with the same data."""
    published_rows = load_uci_table(3)
    names = [
        name
        for name in accuracies["inner"]
        if name in published_rows and name not in INCOMPARABILITY_REASONS
    ]
    differences_by_series: dict[str, dict[str, float]] = defaultdict(dict)
    for series, (selection, method, _) in _LCNN_SERIES.items():
        for name in names:
            if fold_accuracies := accuracies[selection].get(name, {}).get(method):
                difference = 100 * fmean(fold_accuracies) - float(published_rows[name]["lcnn_mean"])
                differences_by_series[series][name] = round(difference, 2)
    if not differences_by_series:
        return
    title = "Accuracy minus the published LCNN accuracy, in percentage points, on comparable data"
    if any(max_rows < int(published_rows[name]["rows"]) for name in names):
        title += " (these runs used a sample of the rows)"
    summary.add_table(
        "against_paper",
        title,
        ["method", "sets", "as high", "mean", "median", "as high on"],
        [
            [series, *_format_difference_cells(differences)]
            for series, differences in differences_by_series.items()
        ],
    )
    _add_difference_figure(summary, differences_by_series, names)


def _format_difference_cells(differences: dict[str, float]) -> list[object]:
    matched_names = [name for name, difference in differences.items() if difference >= 0]
    values = list(differences.values())
    return [
        len(values),
        len(matched_names),
        f"{np.mean(values):+z.2f}",
        f"{np.median(values):+z.2f}",
        join_items(matched_names) or MISSING_CELL,
    ]


def _add_difference_figure(
    summary: Summary, differences_by_series: dict[str, dict[str, float]], names: list[str]
) -> None:
    def compute_mean_difference(name: str) -> float:
        values = [by_name[name] for by_name in differences_by_series.values() if name in by_name]
        return float(np.mean(values or 0))

    names = sorted(names, key=compute_mean_difference)
    title = "Table 3: accuracy minus the published LCNN accuracy"
    with summary.add_figure("against_paper", title, 1, 1, (7, 1.6 + 0.2 * len(names))) as axes:
        ax = axes[0, 0]
        ax.axvline(0, color="black", linewidth=0.8)
        for series, differences in differences_by_series.items():
            *_, style = _LCNN_SERIES[series]
            ax.scatter(
                [*differences.values()], [*map(names.index, differences)], label=series, **style
            )
        ax.set_yticks(range(len(names)), [shorten_label(name) for name in names], fontsize="small")
        style_axes(ax, "accuracy minus published LCNN, percentage points", "", show_legend=False)
        ax.figure.legend(loc="outside upper right", frameon=False, fontsize="small")


def _add_protocol_notes(summary: Summary, settings: Settings, repeats: RowsByRepeat) -> None:
    counts_by_method: dict[str, Counter[str]] = defaultdict(Counter)
    for dataset, method, _ in repeats:
        counts_by_method[method][dataset] += 1
    titles_by_count = defaultdict(list)
    for method, title in METHOD_TITLES.items():
        if method in counts_by_method:
            titles_by_count[median_low(counts_by_method[method].values())].append(title)
    repeat_counts = [
        f"{count} for {join_items(titles)}" if len(titles_by_count) > 1 else str(count)
        for count, titles in titles_by_count.items()
    ]
    summary.add_note(
        f"Complete repeats of {settings.folds}-fold CV, median over datasets: "
        f"{'; '.join(repeat_counts) or 'none'}. The paper uses 10. All methods use the same folds."
    )
    summary.add_note(
        "Text columns are one-hot encoded. Scaling to [-1, 1] and 5-nearest-neighbor imputation "
        "are fitted on the training rows only. LCNNClassifierCV() receives the raw table."
    )
    summary.add_note(
        f"Inner CV has {settings.inner_folds} folds. Each network selects its epochs and learning "
        "rate on them, then its penalty, then its width. In each repeat, the optimistic table "
        "keeps those schedules and selects the candidate with the highest mean test accuracy."
    )
    summary.add_note(
        "The times in each row of Table 4 come from one invocation, on one thread. Only "
        "LCNNClassifierCV's time includes hyperparameter search. The geometric mean is over the "
        "datasets that the significance tests use."
    )


def _add_dataset_notes(summary: Summary, settings: Settings, name: str, rows: list[Row]) -> None:
    n_rows = sum(rows[0][column] for column in ("train_rows", "unused_rows", "test_rows"))
    if n_rows > settings.large_rows:
        summary.add_note(
            f"{name} has more than {settings.large_rows:,} rows, so it uses one inner split, and "
            f"its repeats are limited to {settings.large_repeats}."
        )
    if row_caps := {row["method"]: row["train_rows"] for row in rows if row["unused_rows"]}:
        caps = join_items(f"{METHOD_TITLES[method]} {cap:,}" for method, cap in row_caps.items())
        summary.add_note(
            f"{name}† is excluded from the significance tests because training rows were capped: "
            f"{caps}."
        )
    if name in INCOMPARABILITY_REASONS:
        summary.add_note(
            f"{name}* is not comparable with the paper: {INCOMPARABILITY_REASONS[name]}."
        )
    if name in LEAKY_VARIANTS:
        summary.add_note(
            f"{name} keeps the paper's label leak, and is excluded from the significance tests."
        )
