"""The training loop for image networks, on any device and any number of processes."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from torch import nn

from lcnn.common.atomic_write import PathLike
from lcnn.torch.data_parallel import use_data_parallel
from lcnn.torch.device import DeviceContext, create_device_context, retain_freed_memory
from lcnn.torch.global_state import use_full_precision, use_training_modes
from lcnn.torch.networks import ImageNetwork
from lcnn.torch.observer import Observer, Step
from lcnn.torch.penalty.attachment import attach
from lcnn.torch.penalty.layers import use_eval_mode
from lcnn.torch.penalty.regularizer import Regularizer
from lcnn.torch.recipes import Recipe
from lcnn.torch.steps import CudaGraphStepRunner, StepRunner, can_capture_step, use_capture_stream
from lcnn.torch.vision.batches import convert_to_network_input, generate_batches, prefetch_images
from lcnn.torch.vision.checkpoints import (
    CheckpointWriter,
    TrainingState,
    compute_run_id,
    restore_checkpoint,
)
from lcnn.torch.vision.image_io import ResizedImages

__all__ = ["Observer", "Step", "predict_logits", "train"]

# A prediction batch of this many pixels fits in a CPU's cache.
PREDICTION_BATCH_PIXELS = 2**17
# A smaller batch would not amortize the cost of reordering the weights.
MIN_PREDICTION_BATCH_SIZE = 8


def train(
    network: nn.Module,
    images: ResizedImages,
    labels: np.ndarray,
    recipe: Recipe,
    *,
    hardware: DeviceContext | None = None,
    checkpoint: PathLike | None = None,
    observer: Observer | None = None,
    cuda_graph: bool = False,
) -> list[dict[str, float]]:
    """Train `network` in place, and leave it in eval mode.

    Parameters
    ----------
    network : torch.nn.Module
        Maps pixels from 0 to 255, of shape (batch, channels, height, width), to logits.
    images : uint8 ndarray of shape (n_images, size, size, channels)
        The training images.
    labels : ndarray of shape (n_images,)
        The class index of each image, counting from 0.
    recipe : Recipe
        The hyperparameters.
    hardware : DeviceContext, optional
        The device and precision, from `lcnn.torch.device.create_device_context`. By default,
        both are selected automatically.
    checkpoint : str or path-like, optional
        A file for periodic checkpoints. Repeating an interrupted call resumes from it and gives
        the same weights. The caller deletes the file after saving the result.
    observer : Observer, optional
        Callbacks for each step and epoch.
    cuda_graph : bool, default=False
        On one GPU, replay the step from a CUDA graph if `network` has only standard layers and no
        hooks. `observer` must then not freeze, replace or reconfigure layers during the run.

    Returns
    -------
    list of dict
        For each epoch: "epoch", the mean "loss", "penalty" and "accuracy", and the metrics from
        `observer.after_epoch`.

    Raises
    ------
    ValueError
        If `labels` does not match `images`, `recipe.batch_size` is less than the number of
        processes, or `checkpoint` belongs to another run.
    FloatingPointError
        If training diverges.
    """
    device_context, observer = hardware or create_device_context(), observer or Observer()
    if len(images) != len(labels) or not len(labels):
        raise ValueError(
            "images and labels must have the same nonzero length, got "
            f"{len(images)} and {len(labels)}."
        )
    if recipe.batch_size < device_context.n_ranks:
        raise ValueError(
            f"batch_size must be at least the number of processes, {device_context.n_ranks}, got "
            f"{recipe.batch_size}."
        )
    retain_freed_memory()
    with use_training_modes(device_context.device):
        state = _create_training_state(network, recipe, device_context)
    checkpoint_writer = None
    if checkpoint is not None:
        run_id = compute_run_id(network, images, labels, recipe)
        restore_checkpoint(Path(checkpoint), state, run_id, device_context)
        if device_context.rank == 0:
            checkpoint_writer = CheckpointWriter(Path(checkpoint), run_id)

    with ExitStack() as stack:
        stack.enter_context(use_training_modes(device_context.device))
        stack.enter_context(device_context.fork_random_state(recipe.seed))
        runner_class = StepRunner
        if cuda_graph and can_capture_step(network, device_context):
            runner_class = CudaGraphStepRunner
            stack.enter_context(use_capture_stream(device_context.device))
        model = stack.enter_context(use_data_parallel(network, device_context))
        regularizer = None
        if recipe.strength:
            regularizer = stack.enter_context(_attach_penalty(network, recipe))
        runner = runner_class(state, model, regularizer, recipe, device_context)
        batches = generate_batches(images, labels, recipe, device_context, state.completed_steps)
        for batch in batches:
            step = runner.run_step(batch, observer)
            is_last_step = step.number == recipe.n_steps
            n_processed_images = step.number * recipe.batch_size
            if is_last_step or n_processed_images % len(images) < recipe.batch_size:
                metrics = {"epoch": n_processed_images / len(images), **_pop_epoch_metrics(state)}
                state.history.append(metrics | dict(observer.after_epoch(step)))
            if checkpoint_writer is not None and (is_last_step or checkpoint_writer.is_due()):
                checkpoint_writer.write_checkpoint(state)
            observer.after_step(step)
    network.zero_grad()
    network.eval()
    return state.history


def predict_logits(network: nn.Module, images: ResizedImages) -> np.ndarray:
    """Compute logits in eval mode and float32, so that an image's logits don't depend on its batch.

    Parameters
    ----------
    network : torch.nn.Module
        Maps pixels from 0 to 255, of shape (batch, channels, height, width), to logits. It runs on
        the device of its parameters.
    images : uint8 ndarray of shape (n_images, size, size, channels)
        The images to predict.

    Returns
    -------
    ndarray of shape (n_images, n_classes)
        The logits.
    """
    device, n_images = next(network.parameters()).device, len(images)
    batch_pixels = PREDICTION_BATCH_PIXELS * (1 if device.type == "cpu" else 32)
    batch_size = max(MIN_PREDICTION_BATCH_SIZE, batch_pixels // images.shape[1] ** 2)
    index_batches = (
        np.arange(start, min(start + batch_size, n_images))
        for start in range(0, n_images, batch_size)
    )
    retain_freed_memory()
    with use_eval_mode(network), use_full_precision(device):
        logit_batches = [
            network(convert_to_network_input(pixels, device)).cpu()
            for _, pixels in prefetch_images(images, index_batches)
        ]
    return torch.cat(logit_batches).numpy()


def _create_training_state(
    network: nn.Module, recipe: Recipe, device_context: DeviceContext
) -> TrainingState:
    device = device_context.device
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    network.train()
    for layer in network.modules():
        if recipe.freeze_batch_norm and isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.eval()
    scaler = torch.amp.GradScaler(device.type, enabled=device_context.dtype == torch.float16)
    metric_sums = torch.zeros(4, device=device)
    return TrainingState(network, recipe.create_optimizer(network), scaler, metric_sums)


def _attach_penalty(network: nn.Module, recipe: Recipe) -> Regularizer:
    if isinstance(recipe.strength, Mapping):
        return attach(network, recipe.strength)
    if isinstance(network, ImageNetwork) and recipe.layers == "last":
        return attach(network, network.get_head_strengths(recipe.strength))
    return attach(network, recipe.strength, recipe.layers)


def _pop_epoch_metrics(state: TrainingState) -> dict[str, float]:
    """Return the epoch's mean metrics and reset their sums. Raise if training has diverged."""
    loss, penalty, accuracy = (state.metric_sums[:3] / state.metric_sums[3]).tolist()
    state.metric_sums.zero_()
    magnitudes = [parameter.detach().abs().max() for parameter in state.network.parameters()]
    if not math.isfinite(loss + penalty + torch.stack(magnitudes).max().item()):
        raise FloatingPointError(
            f"Training diverged by step {state.completed_steps}: the loss or a weight is not "
            "finite. Lower the learning rate or the strength."
        )
    return {"loss": loss, "penalty": penalty, "accuracy": accuracy}
