"""The steps of `ImageClassifier.fit` around the training loop, and its automatic defaults."""

import math
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from torch import nn

from lcnn.torch.device import DeviceContext
from lcnn.torch.networks import (
    CAFFE_SIZES,
    ImageNetwork,
    get_declared_min_size,
    get_native_size,
    has_fixed_size,
    validate_input_size,
)
from lcnn.torch.training import Observer, Step, predict_logits
from lcnn.torch.vision.datasets import ImageInput, ImageSource, resolve_labeled_images
from lcnn.torch.vision.image_io import ResizedImages
from lcnn.torch.vision.loading import (
    ProgressCallback,
    estimate_median_size,
    load_images,
    measure_pixel_range,
)
from lcnn.torch.vision.pixel_range import PixelRange

# A logit of this magnitude means that training has diverged.
MAX_LOGIT = 1e6
FULL_STRENGTH = 0.03
# The penalty helps by changing the features. With fewer images, fine-tuning barely changes them,
# and only the penalty's cost remains: flatter logits for the classes other than the most probable.
MIN_FINETUNING_IMAGES, MIN_FINETUNING_IMAGES_PER_CLASS = 2000, 200


class TrainingDefaults(NamedTuple):
    """The values that apply where `epochs`, `batch_size` or `learning_rate` is None."""

    n_epochs: int
    min_steps: int
    batch_size_per_rank: int
    learning_rate: float


class ProgressObserver(Observer):
    """Reports each training step to a progress callback."""

    def __init__(self, progress: ProgressCallback) -> None:
        self._progress = progress
        self._stage = ""

    def after_step(self, step: Step) -> None:
        """Report `step`, under a stage name that says whether the run was resumed."""
        if not self._stage:
            self._stage = "Training" if step.number == 1 else f"Resuming at step {step.number:,}"
        self._progress(self._stage, step.number, step.n_steps)


def get_training_defaults(network_name: str, is_pretrained: bool) -> TrainingDefaults:
    """Return the defaults for fine-tuning the network, or for training it from scratch."""
    if is_pretrained:
        # With frozen BatchNorm statistics, a ResNet's learning rate destabilizes a MobileNet.
        learning_rate = 3e-4 if network_name.startswith("timm/resnet") else 1e-4
        return TrainingDefaults(
            n_epochs=4, min_steps=20, batch_size_per_rank=32, learning_rate=learning_rate
        )
    if network_name in CAFFE_SIZES:
        return TrainingDefaults(
            n_epochs=20, min_steps=200, batch_size_per_rank=64, learning_rate=2e-3
        )
    return TrainingDefaults(n_epochs=20, min_steps=200, batch_size_per_rank=32, learning_rate=1e-3)


def select_strength(
    network: ImageNetwork, n_images: int, n_classes: int, layers: str, is_pretrained: bool
) -> float:
    """Return the default λ for training `network` on a dataset of `n_images` images."""
    min_images = max(MIN_FINETUNING_IMAGES, MIN_FINETUNING_IMAGES_PER_CLASS * n_classes)
    if is_pretrained and n_images < min_images:
        return 0.0
    strength = FULL_STRENGTH
    if layers == "all":  # The penalty sums over units, so λ is divided among them.
        n_units = sum(
            len(layer.weight) for layer in network.modules() if isinstance(layer, nn.Linear)
        )
        strength *= n_classes / max(n_units, n_classes)
    return float(f"{strength:.2g}")


def load_training_images(
    X: ImageInput, y: Any, network_name: str, size: int | None, progress: ProgressCallback | None
) -> tuple[ResizedImages, np.ndarray, PixelRange | None]:
    """Return the readable training images, resized for the network, their labels and range."""
    dataset = resolve_labeled_images(X, y, "train")
    check_classification_targets(dataset.labels)
    if len(classes := np.unique(dataset.labels)) < 2:
        raise ValueError(
            f"Training requires images of two or more classes, got {classes.tolist()}."
        )
    size = size or _select_input_size(network_name, dataset.source)
    validate_input_size(network_name, size)
    pixel_range = measure_pixel_range(dataset.source)
    images, readable_indices = load_images(
        dataset.source, size, progress=progress, pixel_range=pixel_range
    )
    labels = dataset.labels[readable_indices]
    if unreadable_classes := sorted(set(dataset.labels) - set(labels)):
        raise ValueError(f"The class {str(unreadable_classes[0])!r} has no readable image.")
    if network_name in CAFFE_SIZES and isinstance(images, np.ndarray) and _is_grayscale(images):
        images = np.ascontiguousarray(images[..., :1])
    return images, labels, pixel_range


def check_input_size(network: ImageNetwork, network_name: str) -> None:
    """Raise ValueError if `network` cannot run at its size, which only a forward pass reveals."""
    size, native_size = network.size, get_native_size(network_name)
    if size == native_size:
        return
    try:
        predict_logits(network, np.zeros((1, size, size, network.n_channels), np.uint8))
    except (AssertionError, RuntimeError) as error:
        min_size = get_declared_min_size(network_name) or 0
        minimum_text = f" Its minimum is {min_size}." if size < min_size else ""
        raise ValueError(
            f"{network_name} cannot take images of size={size}.{minimum_text} Use its native "
            f"size, {native_size}."
        ) from error


def compute_checked_logits(
    network: ImageNetwork, images: ResizedImages, indices: np.ndarray, device_context: DeviceContext
) -> np.ndarray:
    """Return the logits of `images[indices]` on every rank. Raise if they show divergence."""
    shard = np.array_split(indices, device_context.n_ranks)[device_context.rank]
    local_logits = predict_logits(network, images[shard]) if len(shard) else None
    logits_by_rank = device_context.gather_objects(local_logits)
    logits = np.concatenate([block for block in logits_by_rank if block is not None])
    if not (max_logit := np.abs(logits).max()) < MAX_LOGIT:
        raise FloatingPointError(
            f"Training diverged: a logit has magnitude {max_logit:g}. Lower the learning rate or "
            "the strength."
        )
    return logits


def _select_input_size(network_name: str, source: ImageSource) -> int:
    native_size = get_native_size(network_name)
    # A network with a minimum size also needs its feature maps to divide into attention blocks.
    if has_fixed_size(network_name) or get_declared_min_size(network_name):
        return native_size
    # Pretrained features need enough resolution, but upscaling further mostly adds time.
    return min(native_size, max(128, 32 * math.ceil(2 * estimate_median_size(source) / 32)))


def _is_grayscale(images: np.ndarray) -> bool:
    return all((image == image[..., :1]).all() for image in images)
