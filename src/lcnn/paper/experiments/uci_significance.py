"""The Friedman test and Table 5's Wilcoxon tests, on the `uci` experiment's accuracies."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from lcnn.paper import published
from lcnn.paper.baselines import METHOD_TITLES
from lcnn.paper.experiments.uci_scores import SELECTION_TITLES, FoldAccuracies
from lcnn.paper.runner.aggregation import MISSING_CELL
from lcnn.paper.runner.summary import Summary
from lcnn.paper.statistics import Scores, run_friedman_test, run_wilcoxon_tests


def add_significance_tables(
    summary: Summary, accuracies: dict[str, FoldAccuracies], dataset_names: list[str]
) -> None:
    """Add both tests, over those of `dataset_names` that have results for all six methods."""
    inner_accuracies = accuracies["inner"]
    names = [
        name for name in dataset_names if inner_accuracies[name].keys() >= {*published.METHODS}
    ]
    if len(names) < 2:
        summary.add_note(
            "The significance tests are omitted. They need at least two datasets on which all six "
            "methods used every row."
        )
        return
    scores_by_source = {
        SELECTION_TITLES[selection]: {
            method: [fmean(fold_accuracies[name][method]) for name in names]
            for method in published.METHODS
        }
        for selection, fold_accuracies in accuracies.items()
    }
    if all(name in published.load_uci_table(3) for name in names):
        scores_by_source["published Table 3, same datasets"] = {
            method: [(published.get_uci_value(3, name, method) or 0) / 100 for name in names]
            for method in published.METHODS
        }
    _add_friedman_table(summary, scores_by_source, len(names))
    comparisons = [(source, "lcnn", scores) for source, scores in scores_by_source.items()]
    if all("lcnn_cv" in inner_accuracies[name] for name in names):
        source = SELECTION_TITLES["inner"]
        cv_scores = {"lcnn_cv": [fmean(inner_accuracies[name]["lcnn_cv"]) for name in names]}
        comparisons.append((source, "lcnn_cv", scores_by_source[source] | cv_scores))
    _add_wilcoxon_table(summary, comparisons, len(names))


def _add_friedman_table(
    summary: Summary, scores_by_source: Mapping[str, Scores], n_datasets: int
) -> None:
    rows = []
    for source, scores in scores_by_source.items():
        result = run_friedman_test(scores)
        rank_cells = (f"{rank:.2f}" for rank in result.mean_ranks.values())
        rows.append([source, f"{result.statistic:.2f}", f"{result.p_value:.2g}", *rank_cells])
    published_cells = (f"{value:g}" for value in published.FRIEDMAN.values())
    rows.append(["published test", *published_cells, *[MISSING_CELL] * len(published.METHODS)])
    summary.add_table(
        "friedman",
        f"Friedman test and mean ranks, over {n_datasets} datasets",
        ["accuracies", "χ²", "p", *(METHOD_TITLES[method] for method in published.METHODS)],
        rows,
    )


def _add_wilcoxon_table(
    summary: Summary, comparisons: Sequence[tuple[str, str, Scores]], n_datasets: int
) -> None:
    summary.add_table(
        "table5",
        f"Table 5: two-sided Wilcoxon tests, over {n_datasets} datasets",
        ["accuracies", "method", "against", "won/tied/lost", "gain", "p", "Holm's p", "printed p"],
        [
            [
                source,
                METHOD_TITLES[control],
                METHOD_TITLES[baseline],
                f"{result.n_wins}/{result.n_ties}/{result.n_losses}",
                f"{100 * result.mean_difference:+z.2f}",
                f"{result.p_value:.2g}",
                f"{result.holm_p_value:.2g}",
                f"{published.TABLE_5[baseline]:.3g}" if control == "lcnn" else MISSING_CELL,
            ]
            for source, control, scores in comparisons
            for baseline, result in run_wilcoxon_tests(scores, control).items()
        ],
    )
