"""Table 7 and Fig. 4: the three ImageNet networks, and convergence for several λ."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from lcnn.common.parameter_validation import Integer, Options
from lcnn.paper.datasets import find_path
from lcnn.paper.experiments.convergence import add_convergence_results
from lcnn.paper.image_datasets import (
    ImageDataset,
    load_image_directory,
    load_named_images,
    load_verified_images,
)
from lcnn.paper.image_training import (
    CAFFE_NETWORKS,
    NETWORK_TITLES,
    PENALIZED,
    UNPENALIZED,
    build_caffe_network,
    compute_accuracies,
    train_network,
)
from lcnn.paper.published import TABLE_7
from lcnn.paper.runner.aggregation import (
    MISSING_CELL,
    append_published,
    join_items,
)
from lcnn.paper.runner.config import SAMPLE_SIZE, UNLIMITED, define_setting
from lcnn.paper.runner.result_rows import Row
from lcnn.paper.runner.result_store import DatasetNotFoundError, ResultStore
from lcnn.paper.runner.summary import Summary

_NETWORKS = tuple(TABLE_7)
# The values of the result column "part".
_TABLE_PART, _FIGURE_PART = "Table 7", "Fig. 4"
_SUBSTITUTE_DATASET = "cifar10-enlarged"
_DATASET_TITLES = {
    "imagenet": "the --data directory",
    "cifar10": "CIFAR-10",
    _SUBSTITUTE_DATASET: "upscaled CIFAR-10",
}
_IMAGENET_CLASSES, _MIN_IMAGENET_IMAGES = 1_000, 1_200_000


@dataclass(frozen=True)
class Settings:
    """The `--set` keys of `lcnn reproduce imagenet`."""

    networks: tuple[str, ...] = define_setting(
        _NETWORKS, "Table 7: networks to train.", Options(*_NETWORKS), selects_runs=True
    )
    strength: float = define_setting(0.003, "Table 7: λ, which the paper omits.")
    steps: int = define_setting(30, "Table 7: SGD steps, or 0 for Caffe's.", Integer(minimum=0))
    batch_size: int = define_setting(
        16, "Table 7: batch size, or 0 for Caffe's.", Integer(minimum=0)
    )
    size: int = define_setting(
        64, "Table 7: image size in pixels, at least 64, or 0 for native.", Integer(minimum=0)
    )
    max_images: int = define_setting(
        500, "Table 7: maximum number of training images, and of test images.", SAMPLE_SIZE
    )
    curves_on: tuple[str, ...] = define_setting(
        ("cifar10", "imagenet"),
        "Fig. 4: the first available dataset is used. cifar10 trains CIFAR-10 Quick, and imagenet "
        "trains AlexNet with Table 7's settings.",
        Options("cifar10", "imagenet"),
    )
    curve_strengths: tuple[float, ...] = define_setting(
        (0.003, 0.03, 0.3), "Fig. 4: values of λ, in addition to 0.", selects_runs=True
    )
    curve_seeds: int = define_setting(1, "Fig. 4: runs per curve.", selects_runs=True)
    curve_steps: int = define_setting(3_000, "Fig. 4: SGD steps on CIFAR-10.")
    curve_images: int = define_setting(
        UNLIMITED, "Fig. 4: maximum number of CIFAR-10 images.", SAMPLE_SIZE
    )


QUICK = {
    "steps": 2,
    "batch_size": 4,
    "max_images": 20,
    "curve_strengths": (0.003, 0.03),
    "curve_steps": 12,
    "curve_images": 300,
}
FULL = {
    "steps": 0,
    "batch_size": 0,
    "size": 0,
    "max_images": UNLIMITED,
    "curves_on": ("imagenet",),
    "curve_strengths": (1e-4, 1e-3, 0.01, 0.1),
    "curve_steps": 5_000,
}


def run_experiment(settings: Settings, store: ResultStore) -> None:
    """Train the networks of Table 7, then those of Fig. 4."""

    def run_part(
        part: str, network: str, names: Sequence[str], strengths: Sequence[float], n_seeds: int
    ) -> None:
        # A part that began on a substitute dataset resumes on it.
        for name in store.get_distinct_values("dataset", part=part) or names:
            if (dataset := _load_dataset(settings, store, name, network)) is not None:
                break
        else:
            return
        keys = [
            {
                "dataset": name,
                "method": PENALIZED if strength else UNPENALIZED,
                "part": part,
                "network": CAFFE_NETWORKS.get(name, network),
                "strength": strength,
                "seed": seed,
            }
            for seed in range(n_seeds)
            for strength in (0, *strengths)
        ]
        store.execute_sequentially(part, keys, partial(_execute_run, settings, store, dataset))

    # A substitute only shows that the networks train, so Caffe's months-long schedules skip it.
    dataset_names = ("imagenet", _SUBSTITUTE_DATASET) if settings.steps else ("imagenet",)
    for network in settings.networks:
        run_part(_TABLE_PART, network, dataset_names, [settings.strength], 1)
    run_part(
        _FIGURE_PART, "alexnet", settings.curves_on, settings.curve_strengths, settings.curve_seeds
    )


def _load_dataset(
    settings: Settings, store: ResultStore, name: str, network: str
) -> ImageDataset | None:
    from lcnn.torch.networks import get_native_size, validate_input_size

    if name == "cifar10":
        return load_verified_images(store, name, settings.curve_images)
    size = settings.size or get_native_size(network)
    validate_input_size(network, size)
    if name == _SUBSTITUTE_DATASET:
        loader = partial(load_named_images, store, "cifar10", settings.max_images, (size, 3))
    else:
        loader = partial(_load_imagenet, store, size, settings.max_images)
    return store.load_dataset(name, loader, variant=f" at {size}")


def _load_imagenet(store: ResultStore, image_size: int, max_images: int) -> ImageDataset:
    relative_paths = ("vision/imagenet/train", "imagenet/train", "train")
    train_directory = find_path(store.data_directories, *relative_paths)
    if train_directory is None:
        raise DatasetNotFoundError(
            "Pass a --data directory that contains train/CLASS/ and val/CLASS/."
        )
    return load_image_directory(store, train_directory.parent, image_size, max_images)


def _execute_run(settings: Settings, store: ResultStore, dataset: ImageDataset, key: Row) -> Row:
    from lcnn.torch.networks import build_network
    from lcnn.torch.recipes import CAFFE_RECIPES

    name = key["network"]
    recipe = replace(CAFFE_RECIPES[name], strength=key["strength"], seed=key["seed"])
    if name in _NETWORKS:
        image_size = dataset.train.pixels.shape[1]
        network_factory = partial(build_network, name, dataset.n_classes, size=image_size)
        recipe = replace(
            recipe,
            n_steps=settings.steps or recipe.n_steps,
            batch_size=settings.batch_size or recipe.batch_size,
        )
    else:
        network_factory = partial(build_caffe_network, name, dataset.train, dataset.n_classes)
        recipe = replace(recipe, n_steps=settings.curve_steps)

    def score_epoch(step: Any) -> dict[str, float]:
        if key["part"] != _FIGURE_PART:
            return {}
        return {"curve": compute_accuracies(step.network, dataset.test).top_1}

    network, history = train_network(
        store, key, network_factory, dataset.train, recipe, after_epoch=score_epoch
    )
    accuracies = compute_accuracies(network, dataset.test)
    row: Row = {
        "accuracy": accuracies.top_1,
        "top_5_accuracy": accuracies.top_5,
        "classes": dataset.n_classes,
        "train_images": len(dataset.train.labels),
        "steps": recipe.n_steps,
        "diverged": int(not history),
    }
    if "curve" in history:
        row |= {"epochs": history["epoch"], "curve": history["curve"]}
    return row


def summarize_results(settings: Settings, store: ResultStore, summary: Summary) -> None:
    """Add Table 7 and Fig. 4, if they have runs."""
    if rows := store.find_rows(part=_TABLE_PART):
        _add_error_table(settings, rows, summary)
    else:
        summary.add_note("Table 7 was not run.")
    if rows := store.find_rows(part=_FIGURE_PART):
        subject = f"{NETWORK_TITLES[rows[0]['network']]} on {_DATASET_TITLES[rows[0]['dataset']]}"
        add_convergence_results(summary, rows, subject)
    if diverged_networks := store.get_distinct_values("network", diverged=1):
        summary.add_note(
            f"Some runs of {join_items(diverged_networks)} diverged. They have diverged=1 in "
            "results.csv."
        )


def _add_error_table(settings: Settings, rows: list[Row], summary: Summary) -> None:
    n_classes, n_images = rows[0]["classes"], rows[0]["train_images"]
    is_imagenet = n_classes == _IMAGENET_CLASSES and n_images >= _MIN_IMAGENET_IMAGES
    is_full_run = is_imagenet and not (settings.steps or settings.batch_size or settings.size)
    title = "Table 7" if is_full_run else "Table 7 was not run. Trial of its networks"
    summary.add_table(
        "table7",
        f"{title}: error in % (published, on ImageNet)",
        ["network", "method", "top-5", "top-1"],
        map(_format_error_cells, rows),
    )
    summary.add_note(
        "Table 7 uses torchvision's networks with Caffe's solvers and an untuned λ = "
        f"{settings.strength:g}, on {n_images:,} images of {n_classes:,} classes from "
        f"{_DATASET_TITLES[rows[0]['dataset']]}."
    )
    if not is_full_run:
        summary.add_note(
            "This trial shows only that the networks train. It does not test the paper's claim, "
            "which needs ImageNet and --full. In the settings of --full, 0 selects Caffe's step "
            "count, batch size and image size."
        )


def _format_error_cells(row: Row) -> list[str]:
    published_top_5, published_top_1 = TABLE_7[row["network"]][row["method"]]
    top_5_cell = f"{100 * (1 - row['top_5_accuracy']):.1f}" if row["classes"] > 5 else MISSING_CELL
    return [
        NETWORK_TITLES[row["network"]],
        row["method"],
        append_published(top_5_cell, published_top_5, ".1f"),
        append_published(f"{100 * (1 - row['accuracy']):.1f}", published_top_1, ".1f"),
    ]
