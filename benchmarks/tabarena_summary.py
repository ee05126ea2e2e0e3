"""Print the TabArena tables of the benchmark page, and plot error against fit time.

    python benchmarks/tabarena_summary.py DIRECTORY --results RESULTS.csv --plot PLOT.svg

The inputs are those of `tabarena.py`. Only methods that ran on every table are summarized.
"""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure
from scipy.stats import gmean
from tabarena import REFERENCE_METHOD, compute_error_ratios, load_published

PUBLISHED_METHODS = [
    "TabPFN-3 (default)",
    "TabICLv2 (default)",
    "AutoGluon 1.5 (extreme, 4h)",
    "TabPrep-TabM (tuned + ensemble)",
    "RealMLP (tuned + ensemble)",
    "CatBoost (tuned + ensemble)",
    REFERENCE_METHOD,
]
PLOTTED_LOCAL_METHODS = ["lcnn fast", "lcnn", "lcnn best", "LightGBM", "CatBoost bagged"]


def summarize_methods(results: pd.DataFrame, published: pd.DataFrame, time: str) -> pd.DataFrame:
    """Return each method's geometric mean error ratio, and that of the column `time`."""
    ratios = compute_error_ratios(results, published).apply(gmean)
    seconds = results.pivot_table(time, "table", "method").apply(gmean)
    return pd.DataFrame({"error ratio": ratios, "seconds": seconds}).dropna()


def plot_error_against_time(local: pd.DataFrame, published: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    local = local[local.index.isin(PLOTTED_LOCAL_METHODS)]
    is_lcnn = local.index.str.startswith("lcnn")
    for methods, label, style in (
        (local[is_lcnn], "lcnn's presets, CPU seconds", {"color": "C0"}),
        (local[~is_lcnn], "peers, CPU seconds on the same machine", {"color": "C1"}),
        (published, "published, timed on other machines", {"edgecolor": "gray", "color": "none"}),
    ):
        axes.scatter(methods["seconds"], methods["error ratio"], label=label, **style)
        for name, (ratio, seconds) in methods.iterrows():
            axes.annotate(name, (seconds, ratio), (6, -3), textcoords="offset points", size=8)
    axes.axhline(1, color="lightgray", zorder=0)
    axes.set(xscale="log", xlabel="fit time, seconds", ylabel=f"error over {REFERENCE_METHOD}")
    axes.set_xlim(right=5e6)  # Leaves room for the labels.
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with rc_context({"svg.hashsalt": "lcnn", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()

    results = pd.read_csv(options.results).query("repeat == 0 and fold == 0")
    published = load_published(options.directory)
    published = published[published["table"].isin(results["table"])]
    selected = published[published["method"].isin(PUBLISHED_METHODS)]
    local_summary = summarize_methods(results, published, "fit_cpu_seconds")
    published_summary = summarize_methods(selected, published, "fit_seconds")
    print(pd.concat([published_summary, local_summary]).sort_values("error ratio").round(3))
    print(compute_error_ratios(results, published).round(3).to_string())
    if options.plot:
        plot_error_against_time(local_summary, published_summary, options.plot)


if __name__ == "__main__":
    main()
