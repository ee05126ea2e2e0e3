"""Checkpoints: the complete state of a training run in one pickle-free file."""

import hashlib
import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lcnn.common.exceptions import ModelFileError
from lcnn.model_file import read_model_file, write_model_file
from lcnn.torch.device import DeviceContext
from lcnn.torch.recipes import Recipe
from lcnn.torch.vision.image_io import ResizedImages, hash_images

DEFAULT_INTERVAL_SECONDS = 30.0

type _Checkpoint = tuple[dict[str, Any], dict[str, np.ndarray]]


class CheckpointMismatchError(ValueError):
    """The checkpoint is corrupt, or belongs to a run with other images, recipe or network."""


@dataclass
class TrainingState:
    """The mutable state of a training run."""

    network: nn.Module
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler
    # The weighted sums of the loss, the penalty, the accuracy and 1 over this epoch's steps.
    metric_sums: Tensor
    completed_steps: int = 0
    history: list[dict[str, float]] = field(default_factory=list)


class CheckpointWriter:
    """Writes the checkpoints of the run `run_id` to `path`, and schedules the next write."""

    def __init__(self, path: Path, run_id: str) -> None:
        self._path, self._run_id = path, run_id
        self._run_start_time = self._next_write_time = time.monotonic()

    def is_due(self) -> bool:
        """Return whether the interval since the previous checkpoint has elapsed."""
        return time.monotonic() >= self._next_write_time

    def write_checkpoint(self, state: TrainingState) -> None:
        """Atomically replace the checkpoint file with `state`."""
        start_time = time.monotonic()
        arrays = convert_to_arrays(state.network.state_dict(), "network/")
        arrays |= convert_to_arrays({"totals": state.metric_sums})
        for parameter_index, tensors in state.optimizer.state_dict()["state"].items():
            arrays |= convert_to_arrays(tensors, f"optimizer/{parameter_index}/")
        header = {
            "checkpoint": self._run_id,
            "step": state.completed_steps,
            "history": state.history,
            "scaler": state.scaler.state_dict(),
        }
        write_model_file(self._path, header, arrays)
        # The interval is shorter early in a run, but writing never takes over 5% of the time.
        interval_seconds = min(DEFAULT_INTERVAL_SECONDS, (start_time - self._run_start_time) / 2)
        write_seconds = time.monotonic() - start_time
        self._next_write_time = start_time + max(interval_seconds, 20 * write_seconds)


def compute_run_id(
    network: nn.Module, images: ResizedImages, labels: np.ndarray, recipe: Recipe
) -> str:
    """Return a hash of the recipe, the network's architecture and the training data."""
    digest = hashlib.sha256(json.dumps(asdict(recipe), sort_keys=True, default=str).encode())
    digest.update(repr(network).encode())
    for array in (hash_images(images), labels):
        digest.update(array.tobytes())
    return digest.hexdigest()


def convert_to_arrays(tensors: dict[str, Tensor], prefix: str = "") -> dict[str, np.ndarray]:
    """Convert `tensors` to NumPy arrays, and prepend `prefix` to each name."""
    return {prefix + name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def restore_checkpoint(
    path: Path, state: TrainingState, run_id: str, device_context: DeviceContext
) -> None:
    """Load the checkpoint at `path` into `state`, if it exists. Only rank 0 reads the file."""
    checkpoint: _Checkpoint | None = None
    if device_context.rank == 0 and path.exists():
        try:
            checkpoint = read_model_file(path)
        except ModelFileError:
            checkpoint = {}, {}
    # Validate after the broadcast, so that every rank raises.
    checkpoint = device_context.broadcast_object(checkpoint)
    if checkpoint is None:
        return
    header, arrays = checkpoint
    if header.get("checkpoint") != run_id:
        raise CheckpointMismatchError(
            f"{path} is not a checkpoint of this run: the images or parameters differ, or the file "
            "is corrupt. Use the same images and parameters to resume, or delete it to restart."
        )
    _load_state(state, header, arrays)


def _load_state(
    state: TrainingState, header: dict[str, Any], arrays: dict[str, np.ndarray]
) -> None:
    network_state: dict[str, Tensor] = {}
    optimizer_state: dict[int, dict[str, Tensor]] = {}
    parameters = [
        parameter for group in state.optimizer.param_groups for parameter in group["params"]
    ]
    for key, array in arrays.items():
        section, _, name = key.partition("/")
        tensor = torch.tensor(array)
        if section == "network":
            network_state[name] = tensor
        elif section == "optimizer":
            index_text, _, name = name.partition("/")
            parameter_index = int(index_text)
            if tensor.ndim:  # Fused optimizers assume the parameter's memory format.
                tensor = torch.empty_like(parameters[parameter_index]).copy_(tensor)
            optimizer_state.setdefault(parameter_index, {})[name] = tensor
    state.network.load_state_dict(network_state)
    state.optimizer.load_state_dict(state.optimizer.state_dict() | {"state": optimizer_state})
    if header["scaler"]:
        state.scaler.load_state_dict(header["scaler"])
    state.metric_sums.copy_(torch.tensor(arrays["totals"]))
    state.completed_steps, state.history = header["step"], header["history"]
