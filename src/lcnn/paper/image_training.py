"""Resumable training and evaluation of the image experiments' networks.

PyTorch is imported inside functions, so that `--settings` and `--redraw` work without it.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lcnn.paper.image_datasets import IMAGE_SHAPES, ImageDataset, ImageSubset
from lcnn.paper.runner.result_rows import Row
from lcnn.paper.runner.result_store import ResultStore

if TYPE_CHECKING:
    from torch.nn import Module

    from lcnn.torch.device import Precision
    from lcnn.torch.networks import ImageNetwork
    from lcnn.torch.recipes import Recipe

UNPENALIZED, PENALIZED = "S+W", "S+W+LC-L"
# Caffe's network for each dataset.
CAFFE_NETWORKS = {"mnist": "lenet", "cifar10": "cifar10-quick"}
NETWORK_TITLES = {
    "lenet": "LeNet",
    "cifar10-quick": "CIFAR-10 Quick",
    "alexnet": "AlexNet",
    "vgg19": "VGG-19",
    "googlenet": "GoogLeNet",
    "dense": "dense network",
}
# A VGG-19 checkpoint is a gigabyte, so writing it takes longer than repeating a few steps.
_MIN_STEPS_FOR_CHECKPOINT = 50


class Accuracies(NamedTuple):
    """Top-1 and top-5 accuracy, as fractions."""

    top_1: float
    top_5: float


def build_caffe_network(
    name: str, train_images: ImageSubset, n_classes: int, **options: Any
) -> ImageNetwork:
    """Return LeNet or CIFAR-10 Quick, with Caffe's input scaling."""
    import torch

    from lcnn.torch.networks import build_network

    mean = torch.tensor(train_images.pixels.mean(axis=0), dtype=torch.float32).permute(2, 0, 1)
    return build_network(name, n_classes, n_channels=len(mean), mean_image=mean, **options)


def build_dense_network(widths: Sequence[int], n_classes: int) -> ImageNetwork:
    """Return a ReLU network for MNIST with hidden layers of `widths` units."""
    import torch
    from torch import nn

    from lcnn.torch.networks import ImageNetwork

    size, _ = IMAGE_SHAPES["mnist"]
    body = nn.Sequential(nn.Flatten())
    for n_inputs, n_units in zip((size**2, *widths), widths, strict=False):
        body.extend([nn.Linear(n_inputs, n_units), nn.ReLU()])
    body.append(nn.Linear(widths[-1], n_classes))
    return ImageNetwork(body, torch.zeros(1, size, size), torch.tensor(1 / 256), size)


def train_network(
    store: ResultStore,
    key: Row,
    network_factory: Callable[[], ImageNetwork],
    images: ImageSubset,
    recipe: Recipe,
    precision: Precision = "float32",
    **callbacks: Callable[[Any], Any],
) -> tuple[ImageNetwork, dict[str, list[float]]]:
    """Return the trained network and its history by metric, which is empty after divergence.

    `callbacks` replace the methods of an `Observer`. The default `precision` makes runs from
    different machines comparable.
    """
    from lcnn.torch.device import create_device_context
    from lcnn.torch.training import Observer, train

    observer: Any = Observer()
    vars(observer).update(callbacks)
    observer.after_step = lambda step: store.report_run_progress(step.number, step.n_steps)
    device_context = create_device_context(store.device, precision)
    record_device(store)
    with device_context.fork_random_state(recipe.seed):
        network = network_factory()
    needs_checkpoint = recipe.n_steps >= _MIN_STEPS_FOR_CHECKPOINT
    try:
        with warnings.catch_warnings():
            # The paper combines batch normalization with the penalty, which lcnn warns against.
            warnings.filterwarnings("ignore", ".*BatchNorm")
            history = train(
                network,
                *images,
                recipe,
                hardware=device_context,
                checkpoint=store.get_checkpoint_path(key) if needs_checkpoint else None,
                observer=observer,
            )
    except FloatingPointError:
        return network, {}
    return network, {metric: [epoch[metric] for epoch in history] for metric in history[0]}


def compute_accuracies(network: Module, images: ImageSubset) -> Accuracies:
    """Score `network` on `images`. A tie or a non-finite logit counts against the true label."""
    from lcnn.torch.training import predict_logits

    logits = predict_logits(network, images.pixels)
    true_logits = np.take_along_axis(logits, images.labels[:, None], axis=1)
    ranks = np.where(np.isfinite(logits).all(axis=1), (logits >= true_logits).sum(axis=1), np.inf)
    return Accuracies(float(np.mean(ranks <= 1)), float(np.mean(ranks <= 5)))


def score_splits(network: Module, dataset: ImageDataset, n_scored_images: int) -> Row:
    """Return the accuracy on the test, the validation and `n_scored_images` training images."""
    train_images, validation_images = dataset.train.split_validation()
    scored_images = train_images.slice_rows(0, n_scored_images)
    return {
        "accuracy": compute_accuracies(network, dataset.test).top_1,
        "train_accuracy": compute_accuracies(network, scored_images).top_1,
        "validation_accuracy": compute_accuracies(network, validation_images).top_1,
        "train_images": len(train_images.labels),
    }


def record_device(store: ResultStore) -> None:
    """Name the GPU, if `store.device` is one, as the processor of the runs that follow."""
    import torch

    from lcnn.torch.device import resolve_device

    if (device := resolve_device(store.device)).type == "cuda":
        store.processor_name = f"{torch.cuda.get_device_name(device)}, PyTorch {torch.__version__}"


def extract_penultimate_features(network: ImageNetwork, images: ImageSubset) -> np.ndarray:
    """Return the input of the last layer, of shape (n_images, n_features)."""
    from lcnn.torch.training import predict_logits

    head: Any = network.get_linear_head()
    batches = []
    with head.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[0].cpu().numpy())):
        predict_logits(network, images.pixels)
    return np.concatenate(batches)
