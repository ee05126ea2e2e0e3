"""Training hyperparameters, and the values of Caffe's solvers for the paper's networks."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import nn

from lcnn.common.parameter_validation import (
    FRACTION,
    NON_NEGATIVE_NUMBER,
    POSITIVE_INTEGER,
    POSITIVE_NUMBER,
    Integer,
    Options,
    validate_parameters,
)
from lcnn.torch.penalty.layers import Layers, Strength

type Augmentation = Literal["none", "crop", "crop-mirror"]
type OptimizerName = Literal["sgd", "adamw"]
type Schedule = Literal["cosine", "inverse", "steps", "sqrt"]

_RECIPE_CONSTRAINTS = {
    "n_steps": POSITIVE_INTEGER,
    "batch_size": POSITIVE_INTEGER,
    "seed": Integer(minimum=0),
    "learning_rate": POSITIVE_NUMBER,
    "weight_decay": NON_NEGATIVE_NUMBER,
    "label_smoothing": FRACTION,
    "optimizer": Options(*get_args(OptimizerName.__value__)),
    "schedule": Options(*get_args(Schedule.__value__)),
    "augmentation": Options(*get_args(Augmentation.__value__)),
}


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of a training run. Use `dataclasses.replace` to derive a variant.

    Parameters
    ----------
    n_steps : int
        The number of optimizer steps, T.
    batch_size : int
        The number of images per step, summed over all processes.
    learning_rate : float
        The learning rate that `schedule` multiplies.
    optimizer : {"sgd", "adamw"}, default="sgd"
        "sgd" uses a momentum of 0.9.
    schedule : {"cosine", "inverse", "steps", "sqrt"}, default="cosine"
        The factor on the learning rate at step t:

        - "cosine": a linear warm-up over the first 10% of steps, then a cosine decay to 0;
        - "inverse": (1 + t / 10,000) ** -0.75;
        - "steps": 0.1 for each element of `drops` that t / T has reached;
        - "sqrt": √(1 - t / T).
    drops : tuple of float, default=()
        The fractions of T at which the "steps" schedule divides the learning rate by 10.
    weight_decay : float, default=0.0
        The optimizer's weight decay.
    decay_biases : bool, default=False
        Whether `weight_decay` also applies to biases and other one-dimensional parameters.
    bias_rate_factor : float, default=1.0
        The factor on the learning rate of those parameters.
    freeze_batch_norm : bool, default=False
        Whether to freeze BatchNorm's running statistics. Its scale and shift are still trained.
    strength : float or mapping of str to float, default=0.0
        λ, or λ by layer name, as in `attach`. Zero disables the penalty.
    layers : str or sequence of str, default="last"
        The layers to penalize, as in `attach`.
    label_smoothing : float, default=0.0
        The label smoothing of the cross-entropy loss.
    augmentation : {"none", "crop", "crop-mirror"}, default="none"
        Random crops, optionally with random horizontal flips.
    seed : int, default=0
        Determines the batch order, the augmentation and the dropout masks.

    Raises
    ------
    ValueError
        If a value is invalid.
    """

    n_steps: int
    batch_size: int
    learning_rate: float
    optimizer: OptimizerName = "sgd"
    schedule: Schedule = "cosine"
    drops: tuple[float, ...] = ()
    weight_decay: float = 0.0
    decay_biases: bool = False
    bias_rate_factor: float = 1.0
    freeze_batch_norm: bool = False
    strength: Strength = 0.0
    layers: Layers = "last"
    label_smoothing: float = 0.0
    augmentation: Augmentation = "none"
    seed: int = 0

    def __post_init__(self) -> None:
        validate_parameters(self, _RECIPE_CONSTRAINTS)

    def compute_learning_rate_factor(self, step: int) -> float:
        """Return the schedule's factor on the learning rate at the zero-based `step`."""
        progress = step / self.n_steps
        match self.schedule:
            case "cosine":
                warmup_factor = min(1.0, 10 * (step + 1) / self.n_steps)
                return warmup_factor * (1 + math.cos(math.pi * max(0.0, progress - 0.1) / 0.9)) / 2
            case "inverse":
                return (1 + 1e-4 * step) ** -0.75
            case "steps":
                return 0.1 ** sum(progress >= drop for drop in self.drops)
            case "sqrt":
                return math.sqrt(1 - progress)

    def create_optimizer(self, network: nn.Module) -> torch.optim.Optimizer:
        """Create an optimizer whose groups store their unscheduled learning rate as `base_lr`."""
        parameters_by_group: dict[tuple[float, float], list[nn.Parameter]] = {}
        for parameter in network.parameters():
            is_bias = parameter.ndim < 2
            learning_rate = self.learning_rate * (self.bias_rate_factor if is_bias else 1)
            weight_decay = 0.0 if is_bias and not self.decay_biases else self.weight_decay
            parameters_by_group.setdefault((learning_rate, weight_decay), []).append(parameter)
        groups = [
            {
                "params": parameters,
                "lr": learning_rate,
                "base_lr": learning_rate,
                "weight_decay": weight_decay,
            }
            for (learning_rate, weight_decay), parameters in parameters_by_group.items()
        ]
        if self.optimizer == "adamw":
            return torch.optim.AdamW(groups, fused=True)
        return torch.optim.SGD(groups, momentum=0.9, fused=True)


_ALEXNET_RECIPE = Recipe(
    n_steps=450_000,
    batch_size=256,
    learning_rate=0.01,
    schedule="steps",
    drops=(2 / 9, 4 / 9, 6 / 9, 8 / 9),
    weight_decay=5e-4,
    bias_rate_factor=2,
    augmentation="crop-mirror",
)

CAFFE_RECIPES = {
    "lenet": Recipe(
        n_steps=10_000,
        batch_size=64,
        learning_rate=0.01,
        schedule="inverse",
        weight_decay=5e-4,
        decay_biases=True,
        bias_rate_factor=2,
    ),
    "cifar10-quick": Recipe(
        n_steps=5_000,
        batch_size=100,
        learning_rate=0.001,
        schedule="steps",
        drops=(0.8,),
        weight_decay=0.004,
        decay_biases=True,
        bias_rate_factor=2,
    ),
    "alexnet": _ALEXNET_RECIPE,
    "vgg19": _ALEXNET_RECIPE,  # Caffe publishes no solver for VGG-19.
    "googlenet": Recipe(
        n_steps=2_400_000,
        batch_size=32,
        learning_rate=0.01,
        schedule="sqrt",
        weight_decay=2e-4,
        bias_rate_factor=2,
        augmentation="crop-mirror",
    ),
}
"""The `Recipe` of Caffe's solver for each of the paper's networks, by network name."""
