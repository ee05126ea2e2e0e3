"""Figs 8-9: gradients of the last two layers, and test error, by epoch on MNIST."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from lcnn.common.parameter_validation import Options
from lcnn.paper.image_datasets import ImageDataset, load_verified_images
from lcnn.paper.image_training import (
    NETWORK_TITLES,
    PENALIZED,
    UNPENALIZED,
    build_caffe_network,
    build_dense_network,
    compute_accuracies,
    train_network,
)
from lcnn.paper.published import FIGURES_8_AND_9
from lcnn.paper.runner.aggregation import (
    append_published,
    format_gain,
    format_mean_std,
    get_column,
    index_by_seed,
    join_items,
)
from lcnn.paper.runner.config import SAMPLE_SIZE, UNLIMITED, define_setting
from lcnn.paper.runner.result_rows import Row
from lcnn.paper.runner.result_store import ResultStore
from lcnn.paper.runner.summary import SEED_INTERVAL_NOTE, Summary, add_figure_legend
from lcnn.report.plots.style import BLUE, RED, style_axes

if TYPE_CHECKING:
    from torch import Tensor

    from lcnn.torch.training import Step

_NETWORKS = tuple(FIGURES_8_AND_9)
_LAYERS = ("penultimate", "last")
_TERMS = ("total", "loss", "penalty")
_GRADIENT_COLUMNS = [f"{layer}_{term}" for term in _TERMS for layer in _LAYERS]


@dataclass(frozen=True)
class Settings:
    """The `--set` keys of `lcnn reproduce gradients`."""

    networks: tuple[str, ...] = define_setting(
        _NETWORKS, "Networks to train.", Options(*_NETWORKS), selects_runs=True
    )
    seeds: int = define_setting(3, "Runs per network and method.", selects_runs=True)
    strength: float = define_setting(0.01, "λ: the paper's C, with the penalty taken as a mean.")
    lenet_epochs: int = define_setting(170, "Training epochs of LeNet.")
    dense_epochs: int = define_setting(150, "Training epochs of the dense network.")
    widths: tuple[int, ...] = define_setting((300, 100), "ReLU layer widths of the dense network.")
    every: int = define_setting(100, "Steps between gradient measurements.")
    max_images: int = define_setting(
        UNLIMITED, "Maximum number of training images, and of test images.", SAMPLE_SIZE
    )


QUICK = {"seeds": 1, "lenet_epochs": 3, "dense_epochs": 3, "every": 2, "max_images": 500}
FULL = {"every": 1}


def run_experiment(settings: Settings, store: ResultStore) -> None:
    """Train each network with and without the penalty, recording its gradients."""
    dataset = load_verified_images(store, "mnist", settings.max_images)
    if dataset is None:
        return
    keys = [
        {"dataset": "mnist", "method": method, "network": network, "seed": seed}
        for seed in range(settings.seeds)
        for network in settings.networks
        for method in (UNPENALIZED, PENALIZED)
    ]
    store.execute_sequentially("Training", keys, partial(_execute_run, settings, store, dataset))


def compute_gradient_magnitudes(step: Step) -> Tensor:
    """Return the mean |gradient| of the last two layers' weights, of shape (3, 2).

    The rows are the total, the loss and the penalty.
    """
    import torch

    layers = [layer for layer in step.network.modules() if isinstance(layer, torch.nn.Linear)]
    weights = [layer.weight for layer in layers[-2:]]
    loss_gradients = torch.autograd.grad(step.loss, weights, retain_graph=True)
    penalty_gradients: Sequence[torch.Tensor] = [torch.zeros_like(weight) for weight in weights]
    if step.penalty.requires_grad:
        penalty_gradients = torch.autograd.grad(step.penalty, weights, retain_graph=True)
    total_gradients = list(map(torch.add, loss_gradients, penalty_gradients, strict=True))
    gradients = (*total_gradients, *loss_gradients, *penalty_gradients)
    return torch.stack([gradient.abs().mean() for gradient in gradients]).view(3, 2)


def _execute_run(settings: Settings, store: ResultStore, dataset: ImageDataset, key: Row) -> Row:
    import torch

    from lcnn.torch.recipes import CAFFE_RECIPES

    n_images, recipe = len(dataset.train.labels), CAFFE_RECIPES["lenet"]
    n_epochs = settings.lenet_epochs if key["network"] == "lenet" else settings.dense_epochs
    recipe = replace(
        recipe,
        n_steps=math.ceil(n_epochs * n_images / recipe.batch_size),
        strength=settings.strength if key["method"] == PENALIZED else 0.0,
        seed=key["seed"],
    )
    magnitudes: list[Tensor] = []

    def summarize_epoch(step: Step) -> dict[str, float]:
        means = torch.stack(magnitudes).mean(0).flatten().tolist()
        magnitudes.clear()
        test_error = 1 - compute_accuracies(step.network, dataset.test).top_1
        return dict(zip(_GRADIENT_COLUMNS, means, strict=True)) | {"test_error": test_error}

    if key["network"] == "dense":
        network_factory = partial(build_dense_network, settings.widths, dataset.n_classes)
    else:
        network_factory = partial(build_caffe_network, "lenet", dataset.train, dataset.n_classes)
    network, history = train_network(
        store,
        key,
        network_factory,
        dataset.train,
        recipe,
        needs_before_backward=lambda number: number % settings.every == 0 or not magnitudes,
        before_backward=lambda step: magnitudes.append(compute_gradient_magnitudes(step)),
        after_epoch=summarize_epoch,
    )
    return {
        "accuracy": compute_accuracies(network, dataset.test).top_1,
        "train_images": n_images,
        "diverged": int(not history),
        **{column: history.get(column) for column in (*_GRADIENT_COLUMNS, "test_error")},
    }


def summarize_results(settings: Settings, store: ResultStore, summary: Summary) -> None:
    """Add the tables of test errors and gradient ratios, the figure and the notes."""
    networks = store.get_distinct_values("network")
    error_rows, ratio_rows = [], []
    for network in networks:
        title = NETWORK_TITLES[network]
        control_rows = store.find_rows(network=network, method=UNPENALIZED)
        penalized_rows = store.find_rows(network=network, method=PENALIZED)
        error_cells = (
            append_published(format_mean_std(1 - get_column(rows, "accuracy")), published_error)
            for rows, published_error in zip(
                (control_rows, penalized_rows), FIGURES_8_AND_9[network], strict=True
            )
        )
        gain_cell = format_gain(penalized_rows, control_rows)
        error_rows.append([title, len(penalized_rows), *error_cells, gain_cell])
        for layer in _LAYERS:
            control_curves = index_by_seed(control_rows, f"{layer}_total")
            ratio_cells = (
                _format_ratio(index_by_seed(penalized_rows, f"{layer}_{term}"), control_curves)
                for term in _TERMS
            )
            ratio_rows.append([title, layer, *ratio_cells])
    summary.add_table(
        "errors",
        "Figs 8-9: final test error in %, mean ± sd (published), and accuracy gain ± 95% interval",
        ["network", "seeds", UNPENALIZED, PENALIZED, "gain"],
        error_rows,
    )
    summary.add_table(
        "ratios",
        "Mean |gradient| over the last 20% of training, as a multiple of the unpenalized network's",
        ["network", "layer", "total (the paper: nearly 10)", "from the loss", "from the penalty"],
        ratio_rows,
    )
    with summary.add_figure("gradients", "Figs 8-9: means over seeds", len(networks), 3) as axes:
        for network, row_axes in zip(networks, axes, strict=True):
            _plot_network(store, network, row_axes)
        add_figure_legend(axes[0, 0])
    _add_notes(settings, store, summary)


def _add_notes(settings: Settings, store: ResultStore, summary: Summary) -> None:
    summary.add_note(
        f"LeNet trains for {settings.lenet_epochs} epochs (the paper uses 170). The dense ReLU "
        f"network, with widths {join_items(settings.widths)}, trains for {settings.dense_epochs} "
        "epochs (the paper uses 150). Both use Caffe's LeNet solver, including its weight decay, "
        f"on {store.rows[0]['train_images']:,} images. λ = {settings.strength:g} is not tuned."
    )
    summary.add_note(
        "Gradients are measured per batch and exclude weight decay. The loss gradient and the "
        "penalty gradient can cancel in the total."
    )
    summary.add_note(SEED_INTERVAL_NOTE)
    if diverged_networks := store.get_distinct_values("network", diverged=1):
        summary.add_note(
            f"Some runs of {join_items(diverged_networks)} diverged. They have no curves."
        )


def _format_ratio(curves: dict[Any, np.ndarray], control_curves: dict[Any, np.ndarray]) -> str:
    def compute_tail_mean(curve: np.ndarray) -> float:
        return curve[len(curve) * 4 // 5 :].mean()

    ratios = [
        compute_tail_mean(curve) / compute_tail_mean(control_curves[seed])
        for seed, curve in curves.items()
        if seed in control_curves
    ]
    return format_mean_std(ratios, scale=1)


def _plot_network(store: ResultStore, network: str, axes: Any) -> None:
    def plot_curve(ax: Any, method: str, column: str, style: str = "-", label: str = "") -> None:
        curves = get_column(store.find_rows(network=network, method=method), column)
        if len(curves):
            mean_curve, color = curves.mean(axis=0), BLUE if method == UNPENALIZED else RED
            ax.plot(np.arange(len(mean_curve)) + 1, mean_curve, style, color=color, label=label)
            ax.set_yscale("log" if mean_curve.min() > 0 else "linear")

    *gradient_axes, error_ax = axes
    for ax, layer in zip(gradient_axes, _LAYERS, strict=True):
        plot_curve(ax, UNPENALIZED, f"{layer}_total", label="λ = 0")
        plot_curve(ax, PENALIZED, f"{layer}_total", label="LC-L")
        plot_curve(ax, PENALIZED, f"{layer}_loss", "--", "LC-L, from the loss")
        plot_curve(ax, PENALIZED, f"{layer}_penalty", ":", "LC-L, from the penalty")
        ax.set_title(f"{NETWORK_TITLES[network]}, {layer} layer", fontsize="medium")
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_major_formatter("{x:g}")
        style_axes(ax, "epoch", "mean |gradient|", show_legend=False)
    for method in (UNPENALIZED, PENALIZED):
        plot_curve(error_ax, method, "test_error")
    error_ax.set_title(NETWORK_TITLES[network], fontsize="medium")
    error_ax.yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 4, 6, 8)))
    style_axes(error_ax, "epoch", "test error", "y", show_legend=False)
    for ax in axes:
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        ax.yaxis.set_minor_formatter(NullFormatter())
