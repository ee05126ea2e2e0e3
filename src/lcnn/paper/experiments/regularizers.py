"""Tables 8-9 and Fig. 5: runs of eleven regularizer combinations, for `mnist` and `cifar10`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from sklearn.manifold import TSNE
from sklearn.metrics import silhouette_score

from lcnn.common.parameter_validation import NON_NEGATIVE_NUMBER, OPEN_FRACTION, Options
from lcnn.paper.baselines import make_log_grid
from lcnn.paper.grid_search import define_widenings_setting, execute_remaining_seeds, search_grid
from lcnn.paper.image_datasets import ImageDataset, load_verified_images
from lcnn.paper.image_training import (
    CAFFE_NETWORKS,
    build_caffe_network,
    extract_penultimate_features,
    score_splits,
    train_network,
)
from lcnn.paper.published import TABLES_8_AND_9
from lcnn.paper.runner.config import SAMPLE_SIZE, UNLIMITED, define_setting
from lcnn.paper.runner.result_rows import Row
from lcnn.paper.runner.result_store import ResultStore

METHODS = tuple(TABLES_8_AND_9)
TSNE_METHODS = ("S+W", "S+W+LC-A")
CAFFE_STEPS = {"mnist": 10_000, "cifar10": 5_000}
HYPERPARAMETER_TITLES = {"decay": "α", "rate": "BN rate", "dropout": "dropout", "strength": "λ"}
_TSNE_IMAGES_PER_CLASS = 50


@dataclass(frozen=True)
class Settings:
    """The `--set` keys of `lcnn reproduce mnist`, which `cifar10` inherits."""

    methods: tuple[str, ...] = define_setting(
        METHODS, "Regularizer combinations.", Options(*METHODS), selects_runs=True
    )
    seeds: int = define_setting(
        3, "Runs per method. The first selects the hyperparameters.", selects_runs=True
    )
    steps: int = define_setting(CAFFE_STEPS["mnist"], "SGD steps.")
    search: str = define_setting(
        "shared",
        "shared: tune each regularizer once, in isolation. each: tune every method separately.",
        Options("shared", "each"),
    )
    decays: tuple[float, ...] = define_setting(
        (1e-4, 5e-4, 1e-3), "Grid of weight decay.", NON_NEGATIVE_NUMBER
    )
    rates: tuple[float, ...] = define_setting(
        (0.01, 0.03, 0.1), "Grid of the learning rate with BN. Other methods use Caffe's."
    )
    dropouts: tuple[float, ...] = define_setting(
        (0.3, 0.5, 0.7), "Grid of dropout rates.", OPEN_FRACTION
    )
    last_strengths: tuple[float, ...] = define_setting((0.003, 0.01, 0.03), "Grid of λ for LC-L.")
    all_strengths: tuple[float, ...] = define_setting((1e-4, 3e-4, 1e-3), "Grid of λ for LC-A.")
    widenings: int = define_widenings_setting()
    max_images: int = define_setting(
        UNLIMITED, "Maximum number of training images, and of test images.", SAMPLE_SIZE
    )
    scored_images: int = define_setting(10_000, "Images on which training accuracy is measured.")


QUICK = {
    "seeds": 1,
    "steps": 20,
    "widenings": 0,
    "decays": (5e-4,),
    "rates": (0.01,),
    "dropouts": (0.5,),
    "last_strengths": (0.003, 0.03),
    "all_strengths": (1e-3,),
    "max_images": 300,
}
FULL = {
    "search": "each",
    "decays": make_log_grid(-3, 1),
    "last_strengths": make_log_grid(-5, 0),
    "all_strengths": make_log_grid(-5, 0),
    "scored_images": UNLIMITED,
}


def run_on_dataset(dataset_name: str, settings: Settings, store: ResultStore) -> None:
    """Tune each method on seed 0, then run its best candidate with the remaining seeds."""
    dataset = load_verified_images(store, dataset_name, settings.max_images)
    if dataset is None:
        return

    execute_run = partial(_execute_run, settings, store, dataset)

    @cache
    def tune_method(method: str) -> Row:
        key, grids = (
            {"dataset": dataset_name, "method": method},
            _list_grids(settings, method, tune_method),
        )
        return key | search_grid(store, key, grids, execute_run, settings.widenings)

    keys = [tune_method(method) for method in settings.methods]
    execute_remaining_seeds(store, keys, settings.seeds, execute_run)


def _list_grids(
    settings: Settings, method: str, tune_method: Callable[[str], Row]
) -> dict[str, tuple[float, ...]]:
    components = set(method.split("+"))
    # Each hyperparameter's grid, and the method that tunes it when the search is shared.
    searches = {"decay": (settings.decays, "S+W")}
    if "BN" in components:
        searches["rate"] = settings.rates, "S+W+BN"
    if components & {"D", "D-A"}:
        searches["dropout"] = settings.dropouts, "S+W+D"
    if "LC-L" in components:
        searches["strength"] = settings.last_strengths, "S+W+LC-L"
    if "LC-A" in components:
        # BN changes the scale of the hidden pre-activations, and with it the best λ.
        tuning_method = "S+W+BN+LC-A" if "BN" in components else "S+W+LC-A"
        searches["strength"] = settings.all_strengths, tuning_method
    grids: dict[str, tuple[float, ...]] = dict.fromkeys(HYPERPARAMETER_TITLES, (0,))
    for name, (grid, tuning_method) in searches.items():
        uses_full_grid = settings.search == "each" or tuning_method == method or len(grid) == 1
        grids[name] = grid if uses_full_grid else (tune_method(tuning_method)[name],)
    return grids


def _execute_run(settings: Settings, store: ResultStore, dataset: ImageDataset, key: Row) -> Row:
    from lcnn.torch.recipes import CAFFE_RECIPES

    network_name, components = CAFFE_NETWORKS[key["dataset"]], key["method"].split("+")
    train_images, _ = dataset.train.split_validation()
    recipe = replace(
        CAFFE_RECIPES[network_name],
        n_steps=settings.steps,
        learning_rate=key["rate"] or CAFFE_RECIPES[network_name].learning_rate,
        weight_decay=key["decay"],
        strength=key["strength"],
        layers="all" if "LC-A" in components else "last",
        seed=key["seed"],
    )
    network_factory = partial(
        build_caffe_network,
        network_name,
        train_images,
        dataset.n_classes,
        dropout=key["dropout"],
        dropout_at="all" if "D-A" in components else "hidden",
        batch_norm="BN" in components,
    )
    network, history = train_network(store, key, network_factory, train_images, recipe)
    row = score_splits(network, dataset, settings.scored_images) | {"diverged": int(not history)}
    if history and key["method"] in TSNE_METHODS:
        sample = dataset.test.slice_rows(0, _TSNE_IMAGES_PER_CLASS * dataset.n_classes)
        features = extract_penultimate_features(network, sample)
        row |= _measure_class_separation(features, sample.labels, key["seed"])
    return row


def _measure_class_separation(features: np.ndarray, labels: np.ndarray, seed: int) -> Row:
    """Return the silhouette scores of `features` and of their t-SNE embedding, if defined."""
    if not (2 <= len(np.unique(labels)) < len(features) and np.ptp(features, axis=0).any()):
        return {}
    perplexity = min(30, len(features) / 4)
    embedding = TSNE(perplexity=perplexity, random_state=seed).fit_transform(features)
    row: Row = {
        "silhouette": silhouette_score(features, labels),
        "map_silhouette": silhouette_score(embedding, labels),
    }
    if seed == 0:
        row["arrays"] = {"points": embedding.astype(np.float16), "labels": labels}
    return row
