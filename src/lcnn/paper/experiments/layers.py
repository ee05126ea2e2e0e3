"""The paper's closing proposal: a λ for each dense layer, against one λ for all of them."""

from dataclasses import dataclass, replace
from functools import partial

from lcnn.common.parameter_validation import Options
from lcnn.paper.grid_search import (
    define_widenings_setting,
    execute_remaining_seeds,
    find_selected_rows,
    search_grid,
)
from lcnn.paper.image_datasets import ImageDataset, load_verified_images
from lcnn.paper.image_training import (
    CAFFE_NETWORKS,
    NETWORK_TITLES,
    build_caffe_network,
    build_dense_network,
    score_splits,
    train_network,
)
from lcnn.paper.runner.aggregation import MISSING_CELL, format_column, format_gain
from lcnn.paper.runner.config import SAMPLE_SIZE, UNLIMITED, define_setting
from lcnn.paper.runner.result_rows import Row
from lcnn.paper.runner.result_store import ResultStore
from lcnn.paper.runner.summary import SEED_INTERVAL_NOTE, Summary

_UNPENALIZED, _GLOBAL, _PER_LAYER = "no penalty", "global", "per layer"
_DATASETS = {"cifar10-quick": "cifar10", "dense": "mnist"}
_DENSE_WIDTHS = (300, 100)
# Each network's dense layers, from the input to the output. The names are also result columns.
_LAYER_NAMES = {"cifar10-quick": ("body.fc1", "body.fc2"), "dense": ("body.1", "body.3", "body.5")}


@dataclass(frozen=True)
class Settings:
    """The `--set` keys of `lcnn reproduce layers`."""

    networks: tuple[str, ...] = define_setting(
        tuple(_DATASETS), "Networks to train.", Options(*_DATASETS), selects_runs=True
    )
    seeds: int = define_setting(5, "Runs per method. The first selects λ.", selects_runs=True)
    quick_steps: int = define_setting(5_000, "SGD steps of CIFAR-10 Quick.")
    dense_steps: int = define_setting(10_000, "SGD steps of the dense network.")
    strengths: tuple[float, ...] = define_setting((1e-4, 3e-4, 1e-3, 0.003), "Grid of global λ.")
    factors: tuple[float, ...] = define_setting(
        (0.1, 10.0, 100.0), "Multiples of its current λ that each layer tries, in addition to 1."
    )
    widenings: int = define_widenings_setting()
    max_images: int = define_setting(
        UNLIMITED, "Maximum number of training images, and of test images.", SAMPLE_SIZE
    )


QUICK = {
    "seeds": 1,
    "quick_steps": 4,
    "dense_steps": 20,
    "strengths": (1e-3,),
    "factors": (10.0,),
    "widenings": 0,
    "max_images": 300,
}
FULL: dict[str, object] = {}


def run_experiment(settings: Settings, store: ResultStore) -> None:
    """Tune a global λ, then from it each layer's in turn, and run both with the other seeds."""
    for network in settings.networks:
        if dataset := load_verified_images(store, _DATASETS[network], settings.max_images):
            _run_network(settings, store, dataset, network)


def _run_network(settings: Settings, store: ResultStore, dataset: ImageDataset, name: str) -> None:
    execute_run = partial(_execute_run, settings, store, dataset)

    def tune_method(method: str, grids: dict[str, tuple[float, ...]]) -> Row:
        key = {"dataset": _DATASETS[name], "method": method, "network": name}
        return key | search_grid(store, key, grids, execute_run, settings.widenings)

    unpenalized_key = tune_method(_UNPENALIZED, {"strength": (0,)})
    global_key = tune_method(_GLOBAL, {"strength": settings.strengths})
    layer_key: Row = dict.fromkeys(_LAYER_NAMES[name], global_key["strength"])
    for layer in reversed(_LAYER_NAMES[name]):
        grids = {other_layer: (layer_key[other_layer],) for other_layer in _LAYER_NAMES[name]}
        strengths = (float(f"{layer_key[layer] * factor:.6g}") for factor in settings.factors)
        layer_key = tune_method(_PER_LAYER, grids | {layer: (layer_key[layer], *strengths)})
    execute_remaining_seeds(store, [unpenalized_key, global_key], settings.seeds, execute_run)
    execute_remaining_seeds(store, [layer_key], settings.seeds, execute_run)


def _get_strengths(row: Row) -> dict[str, float]:
    return {layer: row.get(layer) or row["strength"] for layer in _LAYER_NAMES[row["network"]]}


def _execute_run(settings: Settings, store: ResultStore, dataset: ImageDataset, key: Row) -> Row:
    from lcnn.torch.recipes import CAFFE_RECIPES

    name, (train_images, _) = key["network"], dataset.train.split_validation()
    recipe = replace(
        CAFFE_RECIPES[CAFFE_NETWORKS[key["dataset"]]],
        n_steps=settings.dense_steps if name == "dense" else settings.quick_steps,
        strength=0.0 if key["method"] == _UNPENALIZED else _get_strengths(key),
        seed=key["seed"],
    )
    if name == "dense":
        network_factory = partial(build_dense_network, _DENSE_WIDTHS, dataset.n_classes)
    else:
        network_factory = partial(build_caffe_network, name, train_images, dataset.n_classes)
    network, history = train_network(store, key, network_factory, train_images, recipe)
    return score_splits(network, dataset, 10_000) | {"diverged": int(not history)}


def summarize_results(settings: Settings, store: ResultStore, summary: Summary) -> None:
    """Add the comparison of the methods, the search table and the notes."""
    table_rows = []
    for network in store.get_distinct_values("network"):
        rows_by_method = {
            method: find_selected_rows(
                store,
                _LAYER_NAMES[network] if method == _PER_LAYER else ["strength"],
                network=network,
                method=method,
            )
            for method in store.get_distinct_values("method", network=network)
        }
        for method, rows in rows_by_method.items():
            gains = (
                format_gain(rows, rows_by_method.get(control, []))
                if method not in (control, _UNPENALIZED)
                else MISSING_CELL
                for control in (_UNPENALIZED, _GLOBAL)
            )
            accuracy = format_column(rows, "accuracy")
            table_rows.append([*_format_candidate_cells(rows[0]), len(rows), accuracy, *gains])
    header = ["network", "method", "λ by layer"]
    summary.add_table(
        "strengths",
        "A λ for each layer: test accuracy in %, mean ± sd, and gains ± 95% interval",
        [*header, "seeds", "test", "over no penalty", "over global"],
        table_rows,
    )
    summary.add_table(
        "search",
        "Search on the first seed: accuracy in %",
        [*header, "validation"],
        [
            [*_format_candidate_cells(row), format_column([row], "validation_accuracy")]
            for row in store.find_rows(seed=0)
        ],
    )
    summary.add_note(
        f"CIFAR-10 Quick trains for {settings.quick_steps:,} steps. The dense network trains on "
        f"MNIST for {settings.dense_steps:,} steps of LeNet's solver. The per-layer search starts "
        "at the best global λ, and tunes one layer at a time from the output to the input, on 10% "
        "of the training images. Gains are paired by seed."
    )
    summary.add_note(SEED_INTERVAL_NOTE)


def _format_candidate_cells(row: Row) -> list[str]:
    strengths = " / ".join(f"{strength:g}" for strength in _get_strengths(row).values())
    return [NETWORK_TITLES[row["network"]], row["method"], strengths]
