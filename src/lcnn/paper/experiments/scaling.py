"""Figs 2-3: fit time and accuracy as the training set grows to 100,000 rows."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from lcnn.common.parameter_validation import Options
from lcnn.paper.baselines import (
    FULL_GRIDS,
    METHOD_TITLES,
    QUICK_GRIDS,
    Candidate,
    GridSettings,
    build_model,
    evaluate_model,
    format_candidate,
    get_solver_row_limit,
    select_best_candidate,
)
from lcnn.paper.datasets import TabularDataset, load_table
from lcnn.paper.published import get_uci_value
from lcnn.paper.runner.aggregation import MISSING_CELL, format_mean_std, get_column, join_items
from lcnn.paper.runner.config import SAMPLE_SIZE, UNLIMITED, define_setting
from lcnn.paper.runner.result_rows import Row
from lcnn.paper.runner.result_store import ResultStore, Run
from lcnn.paper.runner.summary import Summary, add_figure_legend
from lcnn.paper.splits import Split, make_stratified_permutation, preprocess_split
from lcnn.report.plots.style import COLORS, style_axes

_METHODS = ("lcnn", "nn_reg", "svm_linear", "svm_kernel", "mcm_linear", "mcm_kernel")

# The value of a metric in each run, by training set size and method.
type MetricBySize = dict[int, dict[str, Any]]


@dataclass(frozen=True)
class Settings(GridSettings):
    """The `--set` keys of `lcnn reproduce scaling`."""

    widths: tuple[int, ...] = define_setting(
        (64,), "Grid of hidden unit counts. A single value makes the networks' times comparable."
    )
    datasets: tuple[str, ...] = define_setting(
        ("miniboone", "flights"), "Dataset names. The first available one is used."
    )
    sizes: tuple[int, ...] = define_setting(
        (1_000, 2_000, 5_000, 10_000, 20_000, 50_000, 100_000),
        "Training set sizes.",
        SAMPLE_SIZE,
        selects_runs=True,
    )
    methods: tuple[str, ...] = define_setting(
        _METHODS[:4], "Methods to compare.", Options(*_METHODS), selects_runs=True
    )
    seeds: int = define_setting(3, "Random samples of the rows.", selects_runs=True)
    kernel_rows: int = define_setting(
        20_000, "Maximum training set size for the RBF SVM.", selects_runs=True
    )
    test_rows: int = define_setting(30_064, "Test rows, limited to a third of the dataset.")
    tuning_rows: int = define_setting(
        20_000, "Larger sizes reuse the hyperparameters selected at this size.", SAMPLE_SIZE
    )
    kernel_tuning_rows: int = define_setting(
        2_000, "Replaces tuning_rows for the RBF SVM and the MCMs.", SAMPLE_SIZE
    )


QUICK = QUICK_GRIDS | {"sizes": (100, 200, 400), "seeds": 1, "test_rows": 500}
FULL = FULL_GRIDS | dict.fromkeys(("kernel_rows", "tuning_rows", "kernel_tuning_rows"), UNLIMITED)


@dataclass(frozen=True, eq=False)
class _Sample:
    """A shuffled dataset: `n_test` test rows, followed by the nested training sets."""

    dataset: TabularDataset
    permutation: np.ndarray
    n_test: int
    seed: int

    def make_split(self, size: int, for_tuning: bool = False) -> Split:
        """Return `size` training rows and the test rows, or for tuning a 3:1 split of `size`."""
        train_indices = self.permutation[self.n_test :][:size]
        test_indices = self.permutation[: self.n_test]
        if for_tuning:
            train_indices, test_indices = np.split(train_indices, [size * 3 // 4])
        X, y = self.dataset.features, self.dataset.labels
        return preprocess_split(X, y, train_indices, test_indices)


def run_experiment(settings: Settings, store: ResultStore) -> None:
    """Tune, fit and test each method at each size, on the first available dataset."""
    # Runs that began on a substitute dataset resume on it.
    for name in store.get_distinct_values("dataset") or settings.datasets:
        dataset = store.load_dataset(name, partial(load_table, store.data_directories, name))
        if dataset is not None:
            break
    else:
        return
    n_rows, n_features = dataset.features.shape
    n_test = min(settings.test_rows, n_rows // 3)
    sizes = sorted({min(size, n_rows - n_test) for size in settings.sizes})
    row_limits = {method: get_solver_row_limit(method, n_features) for method in _METHODS}
    row_limits["svm_kernel"] = settings.kernel_rows
    for seed in range(settings.seeds):
        sample = _Sample(dataset, make_stratified_permutation(dataset.labels, seed), n_test, seed)
        runs = [
            Run(
                {"dataset": name, "method": method, "train_rows": size, "seed": seed},
                partial(_execute_run, settings, sample, method, size),
            )
            for size in sizes
            for method in settings.methods
            if size <= row_limits[method]
        ]
        store.execute_in_parallel(f"Sample {seed + 1} of {settings.seeds}", runs)


def _execute_run(settings: Settings, sample: _Sample, method: str, size: int) -> Row:
    scales_linearly = method in ("lcnn", "nn_reg", "svm_linear")
    max_tuning_rows = settings.tuning_rows if scales_linearly else settings.kernel_tuning_rows
    best_candidate = _tune_method(settings, sample, method, min(size, max_tuning_rows))
    split = sample.make_split(size)
    model = build_model(method, best_candidate, split, settings.epochs, sample.seed)
    result = evaluate_model(model, split)
    return {
        "accuracy": result.n_correct / sample.n_test,
        "fit_seconds": result.fit_seconds,
        "test_rows": sample.n_test,
        "majority_rate": np.bincount(split.y_test).max() / sample.n_test,
        "chosen": format_candidate(best_candidate),
    }


@lru_cache(maxsize=len(_METHODS) * 2)
def _tune_method(settings: Settings, sample: _Sample, method: str, size: int) -> Candidate:
    split = sample.make_split(size, for_tuning=True)
    model_factory = partial(
        build_model, method, split=split, epochs=settings.epochs, seed=sample.seed
    )
    return select_best_candidate(settings.list_candidates(method), model_factory, split)


def summarize_results(settings: Settings, store: ResultStore, summary: Summary) -> None:
    """Add the tables of fit time and accuracy, their figure and the notes."""
    sizes = sorted(store.get_distinct_values("train_rows"))
    methods = [method for method in _METHODS if store.find_rows(method=method)]
    seconds: MetricBySize = {size: store.get_fit_seconds(train_rows=size) for size in sizes}
    accuracies: MetricBySize = {
        size: {
            method: get_column(store.find_rows(method=method, train_rows=size), "accuracy")
            for method in methods
        }
        for size in sizes
    }
    header = ["training rows", *(METHOD_TITLES[method] for method in methods)]
    for name, title, metric, scale, format_spec in (
        ("time", "Fig. 2: CPU seconds to fit", seconds, 1, ".3f"),
        ("accuracy", "Fig. 3: test accuracy in %", accuracies, 100, ".2f"),
    ):
        rows = [
            [f"{size:,}"]
            + [format_mean_std(values.get(method, []), scale, format_spec) for method in methods]
            for size, values in metric.items()
        ]
        summary.add_table(name, f"{title}, mean ± sd over samples", header, rows)

    first_row = store.rows[0]
    title = f"Figs 2-3, on {first_row['dataset']}"
    with summary.add_figure("scaling", title, 1, 2, (4.4, 3.5)) as axes:
        time_ax, accuracy_ax = axes[0]
        _plot_metric(time_ax, seconds, methods)
        time_ax.set_yscale("log")
        time_ax.yaxis.set_major_formatter("{x:g}")
        style_axes(time_ax, "training rows", "CPU seconds to fit", show_legend=False)
        _plot_metric(accuracy_ax, accuracies, methods)
        majority_rate = first_row["majority_rate"]
        accuracy_ax.axhline(majority_rate, color="black", ls=":", lw=1, label="majority class")
        style_axes(accuracy_ax, "training rows", "test accuracy", "y", show_legend=False)
        add_figure_legend(accuracy_ax)
    _add_notes(settings, store, summary, methods, sizes[-1])


def _plot_metric(ax: Any, metric: MetricBySize, methods: list[str]) -> None:
    for method in methods:
        means = {
            size: np.mean(values[method])
            for size, values in metric.items()
            if len(values.get(method, []))
        }
        style = "x--" if method == "nn_reg" else "o-"  # Its time curve overlaps LCNN's.
        color = COLORS[_METHODS.index(method)]
        ax.plot([*means], [*means.values()], style, ms=4, color=color, label=METHOD_TITLES[method])
    ax.set_xscale("log")
    ax.xaxis.set(major_formatter=StrMethodFormatter("{x:,.0f}"), minor_formatter=NullFormatter())
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))


def _add_notes(
    settings: Settings, store: ResultStore, summary: Summary, methods: list[str], max_size: int
) -> None:
    first_row = store.rows[0]
    published_results = join_items(
        f"{METHOD_TITLES[method]} {get_uci_value(3, 'miniboone', method)}% in "
        f"{get_uci_value(4, 'miniboone', method):g} s"
        for method in methods
    )
    summary.add_note(
        "The paper reports that LCNN is the most accurate method, as fast as the network with "
        "weight decay, and faster than the SVMs. Its results on all of MiniBooNE are: "
        f"{published_results}."
    )
    if first_row["dataset"] != "miniboone":
        summary.add_note(
            f"These runs use {first_row['dataset']} as a substitute for MiniBooNE, so only the "
            "ranking of the methods is comparable with the paper."
        )
    summary.add_note(
        f"Random samples: {len(store.get_distinct_values('seed'))}, each with "
        f"{first_row['test_rows']:,} test rows. The times for each size come from one invocation, "
        "on one thread, and exclude hyperparameter search."
    )
    summary.add_note(
        "Hyperparameters are selected with 25% of the training rows held out. The linear SVM uses "
        f"LIBLINEAR and the RBF SVM uses LIBSVM. A cell marked {MISSING_CELL} was not run."
    )
    if max_size > min(settings.tuning_rows, settings.kernel_tuning_rows):
        summary.add_note(
            f"Sizes above {settings.tuning_rows:,} rows reuse the hyperparameters selected at that "
            f"size. For the RBF SVM and the MCMs, the limit is {settings.kernel_tuning_rows:,}."
        )
