"""Summarize a results file of `accuracy.py` as Markdown tables, and plot error against time.

python benchmarks/summary.py benchmarks/results/tables.csv --plot small-tables.svg
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from peers import PEERS

# Added before taking geometric means, so that one score of 0 does not dominate them.
OFFSET = 0.01
SCORE_COLUMNS = ["error", "log_loss", "auc"]
TIME_COLUMNS = ["fit_cpu_seconds", "predict_cpu_seconds"]


def average_by_table(results: pd.DataFrame) -> pd.DataFrame:
    """Average the folds that every method has run. The columns are (metric, method).

    Times are those of the first fold, and only of methods that ran it on lcnn's processor.
    """

    def average_folds(rows: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
        folds = rows.pivot_table(metrics, ["table", "max_rows", "fold"], "method")
        return folds.dropna().groupby("table").mean()

    first_folds, machine = results[results["fold"] == 0], ["processor", "threads"]
    lcnn_machine = first_folds.loc[first_folds["method"] == "lcnn", machine].drop_duplicates()
    times = average_folds(first_folds.merge(lcnn_machine), TIME_COLUMNS)
    return average_folds(results, SCORE_COLUMNS).join(times, how="inner")


def average_by_method(tables: pd.DataFrame) -> pd.DataFrame:
    """Return each method's means over `tables`: arithmetic for AUC, otherwise geometric."""

    def compute_geometric_mean(metric: str, offset: float = 0) -> pd.Series:
        return np.exp(np.log(tables[metric] + offset).mean())

    return pd.DataFrame(
        {
            "error": compute_geometric_mean("error", OFFSET),
            "log_loss": compute_geometric_mean("log_loss", OFFSET),
            "auc": tables["auc"].mean(),
            "fit": compute_geometric_mean("fit_cpu_seconds"),
            "predict": compute_geometric_mean("predict_cpu_seconds"),
        }
    ).sort_values("error")


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|")


def print_header(*names: str) -> None:
    """Start a Markdown table. All columns except the first are right-aligned."""
    print()
    print_row(*names)
    print_row("---", *["---:"] * (len(names) - 1))


def print_means(means: pd.DataFrame) -> None:
    """Print each method's means, and the ratio of lcnn's to them."""
    ratios = means.loc["lcnn"] / means
    print_header(
        "method", "error", "lcnn's ratio", "log-loss", "lcnn's ratio", "AUC", "fit, s",
        "lcnn's ratio", "predict, ms",
    )  # fmt: skip
    for method, mean in means.iterrows():
        ratio = ratios.loc[method]
        print_row(
            method, f"{mean.error:.4f}", f"{ratio.error:.3f}", f"{mean.log_loss:.3f}",
            f"{ratio.log_loss:.3f}", f"{mean.auc:.3f}", f"{mean.fit:.2f}", f"{ratio.fit:.2f}",
            f"{mean.predict * 1000:.1f}",
        )  # fmt: skip


def print_tables(tables: pd.DataFrame) -> None:
    """Print lcnn's error beside the best peer's on each table, largest deficit first."""
    lcnn_errors = tables["error"]["lcnn"] * 100
    peer_errors = tables["error"].drop(columns="lcnn") * 100
    print_header("table", "lcnn's error, %", "lowest peer's, %", "that peer", "lcnn's fit, s")
    for table in (lcnn_errors - peer_errors.min(axis=1)).sort_values(ascending=False).index:
        best_peer, best_error = peer_errors.loc[table].idxmin(), peer_errors.loc[table].min()
        note = " (far behind)" if lcnn_errors[table] > 1.25 * best_error + 1 else ""
        seconds = tables["fit_cpu_seconds"]["lcnn"][table]
        lcnn_cell = f"{lcnn_errors[table]:.2f}{note}"
        print_row(table, lcnn_cell, f"{best_error:.2f}", best_peer, f"{seconds:.1f}")


def plot_error_against_time(means: pd.DataFrame, n_tables: int, path: Path) -> None:
    """Write a scatter plot with one point for each method to `path`."""
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "lcnn"})
    figure, axes = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
    for index, (method, mean) in enumerate(means.sort_values("fit").iterrows()):
        point = mean.fit, (mean.error - OFFSET) * 100
        color = "C3" if method == "lcnn" else "0.35"
        axes.scatter(*point, color=color)
        offset = (0, -14 if index % 2 else 6)  # Adjacent labels would overlap on the same side.
        axes.annotate(method, point, offset, textcoords="offset points", ha="center", color=color)
    axes.set(xscale="log", xlabel="CPU seconds to fit", ylabel="Test error, %")
    axes.set_title(f"Geometric means over {n_tables} tables; lower left is better", fontsize=10)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.15)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path)
    parser.add_argument("--methods", nargs="+", default=list(PEERS), help="compared with lcnn")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    results = pd.read_csv(options.results)
    tables = average_by_table(results[results["method"].isin(["lcnn", *options.methods])])
    means = average_by_method(tables)
    print(f"{len(tables)} tables. Errors and log-losses are geometric means after adding {OFFSET}.")
    print_means(means)
    if set(options.methods) <= set(PEERS):
        print_tables(tables)
    if options.plot:
        plot_error_against_time(means, len(tables), options.plot)


if __name__ == "__main__":
    main()
