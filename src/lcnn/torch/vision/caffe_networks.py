"""LeNet and CIFAR-10 Quick, with the layers and the initialization of Caffe's definitions.

The layer names are state-dict keys, and therefore part of the model file format.
"""

import math
from collections import OrderedDict
from typing import Any, Literal

from torch import nn

from lcnn.torch.vision.convolution import FlattenMaps, FourierConv2d, PatchConv2d

type DropoutPosition = Literal["hidden", "all"]


class LeNet(nn.Sequential):
    """Caffe's LeNet: maps pixels / 256, of shape (batch, n_channels, 28, 28), to logits.

    `dropout_at="hidden"` applies dropout to the hidden linear layer's output (the paper's D), and
    "all" to the inputs of both linear layers (D-A). `batch_norm` adds BatchNorm after every
    convolutional and linear layer except the last.
    """

    def __init__(
        self,
        n_classes: int = 10,
        n_channels: int = 1,
        dropout: float = 0.0,
        dropout_at: DropoutPosition = "hidden",
        batch_norm: bool = False,
    ) -> None:
        feature_layers = {
            "conv1": PatchConv2d(n_channels, 20, 5),
            "pool1": nn.MaxPool2d(2),
            "conv2": FourierConv2d(20, 50, 5),
            "pool2": nn.MaxPool2d(2),
        }
        hidden_layers = {"fc1": nn.Linear(800, 500), "relu": nn.ReLU()}
        head = nn.Linear(500, n_classes)
        super().__init__(
            _assemble_layers(feature_layers, hidden_layers, head, dropout, dropout_at, batch_norm)
        )
        for layer in _get_weighted_layers(self):
            bound = math.sqrt(3 / layer.weight[0].numel())
            nn.init.uniform_(layer.weight, -bound, bound)
            nn.init.zeros_(layer.bias)


class Cifar10Quick(nn.Sequential):
    """Caffe's CIFAR-10 Quick: maps centered pixels of shape (batch, n_channels, 32, 32) to logits.

    The pixels keep their 0-255 scale. The parameters are the same as those of `LeNet`.
    """

    def __init__(
        self,
        n_classes: int = 10,
        n_channels: int = 3,
        dropout: float = 0.0,
        dropout_at: DropoutPosition = "hidden",
        batch_norm: bool = False,
    ) -> None:
        feature_layers = {
            "conv1": nn.Conv2d(n_channels, 32, 5, padding=2),
            "pool1": nn.MaxPool2d(3, 2, ceil_mode=True),
            "relu1": nn.ReLU(),
            "conv2": FourierConv2d(32, 32, 5, padding=2),
            "relu2": nn.ReLU(),
            "pool2": nn.AvgPool2d(3, 2, ceil_mode=True),
            "conv3": FourierConv2d(32, 64, 5, padding=2),
            "relu3": nn.ReLU(),
            "pool3": nn.AvgPool2d(3, 2, ceil_mode=True),
        }
        hidden_layers: dict[str, nn.Module] = {"fc1": nn.Linear(1024, 64)}
        head = nn.Linear(64, n_classes)
        super().__init__(
            _assemble_layers(feature_layers, hidden_layers, head, dropout, dropout_at, batch_norm)
        )
        weight_stds = (1e-4, 0.01, 0.01, 0.1, 0.1)
        for layer, std in zip(_get_weighted_layers(self), weight_stds, strict=True):
            nn.init.normal_(layer.weight, std=std)
            nn.init.zeros_(layer.bias)


def _assemble_layers(
    feature_layers: dict[str, nn.Module],
    hidden_layers: dict[str, nn.Module],
    head: nn.Linear,
    dropout: float,
    dropout_at: DropoutPosition,
    batch_norm: bool,
) -> OrderedDict[str, nn.Module]:
    if dropout_at not in ("hidden", "all"):
        raise ValueError(f"dropout_at must be 'hidden' or 'all', got {dropout_at!r}.")
    body_layers = {**feature_layers, "flatten": FlattenMaps()}
    if dropout and dropout_at == "all":
        body_layers["drop1"] = nn.Dropout(dropout)
    body_layers |= hidden_layers
    if dropout:
        body_layers["drop2"] = nn.Dropout(dropout)
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for name, layer in body_layers.items():
        layers[name] = layer
        if batch_norm and isinstance(layer, nn.Conv2d):
            layers[f"{name}_norm"] = nn.BatchNorm2d(layer.out_channels)
        elif batch_norm and isinstance(layer, nn.Linear):
            layers[f"{name}_norm"] = nn.BatchNorm1d(layer.out_features)
    layers["fc2"] = head
    return layers


def _get_weighted_layers(network: nn.Module) -> list[Any]:
    return [layer for layer in network.children() if isinstance(layer, nn.Conv2d | nn.Linear)]
