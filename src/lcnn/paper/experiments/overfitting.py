"""Table 9 and Fig. 4 in the paper's regime: CIFAR-10 Quick, trained until it overfits as much."""

from dataclasses import dataclass, replace
from functools import partial

from lcnn.common.parameter_validation import OPEN_FRACTION
from lcnn.paper.experiments.convergence import add_convergence_results
from lcnn.paper.grid_search import (
    define_widenings_setting,
    describe_edges,
    execute_remaining_seeds,
    find_selected_rows,
    search_grid,
)
from lcnn.paper.image_datasets import ImageDataset, load_verified_images
from lcnn.paper.image_training import (
    PENALIZED,
    UNPENALIZED,
    build_caffe_network,
    compute_accuracies,
    score_splits,
    train_network,
)
from lcnn.paper.published import TABLES_8_AND_9
from lcnn.paper.runner.aggregation import (
    MISSING_CELL,
    format_column,
    format_gain,
    format_mean_std,
    get_column,
)
from lcnn.paper.runner.config import SAMPLE_SIZE, UNLIMITED, define_setting
from lcnn.paper.runner.result_rows import Row
from lcnn.paper.runner.result_store import ResultStore
from lcnn.paper.runner.summary import SEED_INTERVAL_NOTE, Summary

_TUNED, _ALL_LAYERS, _SMOOTHED = "S+W tuned", "S+W+LC-A", "S+W+LS"
_TUNED_METHODS = (_TUNED, PENALIZED, _ALL_LAYERS, _SMOOTHED)
_HYPERPARAMETER_TITLES = {"decay": "α", "strength": "λ", "smoothing": "smoothing"}
_PUBLISHED_TRAIN_ACCURACY = TABLES_8_AND_9[UNPENALIZED]["cifar10"][0] / 100


@dataclass(frozen=True)
class Settings:
    """The `--set` keys of `lcnn reproduce overfitting`."""

    seeds: int = define_setting(
        5, "Runs per method. The first selects the hyperparameters.", selects_runs=True
    )
    curve_seeds: int = define_setting(3, "Fig. 4: runs per curve.", selects_runs=True)
    schedules: tuple[int, ...] = define_setting(
        (6_000, 7_000, 8_000, 10_000),
        "Step counts. The one whose training accuracy is nearest to the paper's is used.",
    )
    decays: tuple[float, ...] = define_setting(
        (0.004, 0.01, 0.03), "Grid of weight decay. S+W and Fig. 4 use the first."
    )
    last_strengths: tuple[float, ...] = define_setting((0.003, 0.01, 0.03), "Grid of λ for LC-L.")
    all_strengths: tuple[float, ...] = define_setting((3e-4, 1e-3, 0.003), "Grid of λ for LC-A.")
    smoothings: tuple[float, ...] = define_setting(
        (0.03, 0.1, 0.3), "Grid of label smoothing.", OPEN_FRACTION
    )
    widenings: int = define_widenings_setting()
    max_images: int = define_setting(
        UNLIMITED, "Maximum number of training images, and of test images.", SAMPLE_SIZE
    )
    scored_images: int = define_setting(10_000, "Images on which training accuracy is measured.")


QUICK = {
    "seeds": 1,
    "curve_seeds": 1,
    "schedules": (4, 8),
    "decays": (0.004,),
    "last_strengths": (0.003, 0.03),
    "all_strengths": (1e-3,),
    "smoothings": (0.1,),
    "widenings": 0,
    "max_images": 300,
}
FULL = {"scored_images": UNLIMITED}


def run_experiment(settings: Settings, store: ResultStore) -> None:
    """Select the schedule, tune each method jointly with weight decay, and run the other seeds."""
    dataset = load_verified_images(store, "cifar10", settings.max_images)
    if dataset is None:
        return
    execute_run = partial(_execute_run, settings, store, dataset)
    defaults = {"decay": settings.decays[0], "strength": 0, "smoothing": 0}

    def create_key(method: str, steps: int) -> Row:
        return {"dataset": "cifar10", "method": method, "steps": steps}

    keys = [create_key(UNPENALIZED, steps) | defaults | {"seed": 0} for steps in settings.schedules]
    store.execute_sequentially("Selecting the schedule", keys, execute_run)
    steps = _select_steps(store)
    grids_by_method = {
        _TUNED: {},
        PENALIZED: {"strength": settings.last_strengths},
        _ALL_LAYERS: {"strength": settings.all_strengths},
        _SMOOTHED: {"smoothing": settings.smoothings},
    }
    keys = [create_key(UNPENALIZED, steps) | defaults]
    for method, method_grids in grids_by_method.items():
        key = create_key(method, steps)
        grids = {"decay": settings.decays, "strength": (0,), "smoothing": (0,)} | method_grids
        keys.append(key | search_grid(store, key, grids, execute_run, settings.widenings))
    execute_remaining_seeds(store, keys, settings.seeds, execute_run)
    curve_keys = [
        create_key(PENALIZED if strength else UNPENALIZED, steps)
        | defaults
        | {"strength": strength}
        for strength in (0, *settings.last_strengths)
    ]
    execute_remaining_seeds(store, curve_keys, settings.curve_seeds, execute_run)


def _select_steps(store: ResultStore) -> int:
    rows = store.find_rows(method=UNPENALIZED, seed=0)
    return min(rows, key=lambda row: abs(row["train_accuracy"] - _PUBLISHED_TRAIN_ACCURACY))[
        "steps"
    ]


def _execute_run(settings: Settings, store: ResultStore, dataset: ImageDataset, key: Row) -> Row:
    from lcnn.torch.recipes import CAFFE_RECIPES

    train_images, validation_images = dataset.train.split_validation()
    recipe = replace(
        CAFFE_RECIPES["cifar10-quick"],
        n_steps=key["steps"],
        weight_decay=key["decay"],
        strength=key["strength"],
        layers="all" if key["method"] == _ALL_LAYERS else "last",
        label_smoothing=key["smoothing"],
        seed=key["seed"],
    )
    has_curve = key["method"] in (UNPENALIZED, PENALIZED) and key["decay"] == settings.decays[0]
    network, history = train_network(
        store,
        key,
        partial(build_caffe_network, "cifar10-quick", train_images, dataset.n_classes),
        train_images,
        recipe,
        after_epoch=lambda step: (
            {"curve": compute_accuracies(step.network, validation_images).top_1}
            if has_curve
            else {}
        ),
    )
    row = score_splits(network, dataset, settings.scored_images) | {"diverged": int(not history)}
    if "curve" in history:
        row |= {"epochs": history["epoch"], "curve": history["curve"]}
    return row


def summarize_results(settings: Settings, store: ResultStore, summary: Summary) -> None:
    """Add the comparison of the methods, Fig. 4 and the search table."""
    steps, names = _select_steps(store), list(_HYPERPARAMETER_TITLES)
    rows_by_method = {
        method: find_selected_rows(store, names, method=method, steps=steps)
        for method in (UNPENALIZED, *_TUNED_METHODS)
    }
    controls = [rows_by_method[method] for method in (UNPENALIZED, _TUNED, _SMOOTHED)]
    header = ["method", *_HYPERPARAMETER_TITLES.values()]
    summary.add_table(
        "table9",
        "Table 9 in the paper's regime: accuracy in %, mean ± sd, and gains ± 95% interval",
        [*header, "seeds", "train", "test", "gap", "over S+W", "over tuned", "over LS"],
        [_format_result_cells(rows, controls) for rows in rows_by_method.values() if rows],
    )
    curve_rows = [
        row
        for row in store.find_rows(steps=steps)
        if row["strength"] in (0, *settings.last_strengths) and row["seed"] < settings.curve_seeds
    ]
    add_convergence_results(summary, curve_rows, "CIFAR-10 Quick on CIFAR-10")
    summary.add_table(
        "search",
        "Selection of the schedule and the hyperparameters on the first seed: accuracy in %",
        [*header, "steps", "train", "validation"],
        [
            [
                *_format_candidate_cells(row),
                row["steps"],
                format_column([row], "train_accuracy"),
                format_column([row], "validation_accuracy"),
            ]
            for row in store.find_rows(seed=0)
        ],
    )
    summary.add_note(
        f"Every method uses Caffe's solver, stretched to {steps:,} steps: the schedule on which "
        f"the training accuracy of S+W is nearest to the paper's {_PUBLISHED_TRAIN_ACCURACY:.1%}. "
        "S+W keeps the first weight decay α of the grid. The other methods select α, together "
        "with λ or the label smoothing (LS), on 10% of the training images. Gains are paired by "
        "seed."
    )
    summary.add_note(describe_edges(store, names, _TUNED_METHODS))
    summary.add_note(SEED_INTERVAL_NOTE)


def _format_candidate_cells(row: Row) -> list[str]:
    cells = (f"{row[name]:g}" if row[name] else MISSING_CELL for name in _HYPERPARAMETER_TITLES)
    return [row["method"], *cells]


def _format_result_cells(rows: list[Row], controls: list[list[Row]]) -> list[str]:
    train, test = get_column(rows, "train_accuracy"), get_column(rows, "accuracy")
    return [
        *_format_candidate_cells(rows[0]),
        str(len(rows)),
        *map(format_mean_std, (train, test, train - test)),
        *(MISSING_CELL if rows is control else format_gain(rows, control) for control in controls),
    ]
