"""The paper's networks and timm's models behind one interface that maps pixels to logits."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lcnn.torch.vision.caffe_networks import Cifar10Quick, LeNet

# Each network's native input size: the side length of its square input, in pixels.
CAFFE_SIZES = {"lenet": 28, "cifar10-quick": 32}
IMAGENET_SIZES = {"alexnet": 227, "vgg19": 224, "googlenet": 224}
MAX_INPUT_SIZE = 4096
AUXILIARY_LOSS_WEIGHT = 0.3
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class ImageNetwork(nn.Module):
    """A network together with its input scaling, `(pixels - mean) * scale`.

    Parameters
    ----------
    body : torch.nn.Module
        Maps scaled pixels to logits.
    mean : Tensor of shape (n_channels, 1, 1) or (n_channels, size, size)
        Subtracted from the pixels.
    scale : Tensor
        Multiplies the centered pixels.
    size : int
        The side length of the square input, in pixels.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, body: nn.Module, mean: Tensor, scale: Tensor, size: int) -> None:
        super().__init__()
        # These attribute names are state-dict keys, and therefore part of the model file format.
        self.body = body
        self.size = size
        self.register_buffer("mean", mean)
        self.register_buffer("scale", scale)
        # The penalty hooks these modules, so it does not depend on how `body` computes logits.
        self.logits = nn.Identity()
        self.auxiliary_logits = nn.Identity()

    @property
    def n_channels(self) -> int:
        """The number of input channels."""
        return len(self.mean)

    def forward(self, pixels: Tensor) -> Tensor | tuple[Tensor, ...]:
        """Map pixels from 0 to 255, of shape (batch, n_channels, size, size), to logits.

        In training mode, a body with auxiliary heads returns a tuple with the main logits first.
        """
        output = self.body((pixels - self.mean) * self.scale)
        if isinstance(output, Tensor):
            return self.logits(output)
        return self.logits(output[0]), *(self.auxiliary_logits(logits) for logits in output[1:])

    def get_linear_head(self) -> nn.Linear | None:
        """Return the layer that computes the logits, or None unless it is one linear layer."""
        if hasattr(self.body, "get_classifier"):  # A timm model.
            head = self.body.get_classifier()  # type: ignore[operator]
            return head if isinstance(head, nn.Linear) else None
        linear_layers = [layer for layer in self.body.modules() if isinstance(layer, nn.Linear)]
        return linear_layers[-1] if linear_layers else None

    def get_head_strengths(self, strength: float) -> dict[str, float]:
        """Return λ by module name for LC-L. Auxiliary penalties are weighted like their losses."""
        if getattr(self.body, "aux_logits", False):
            return {"logits": strength, "auxiliary_logits": AUXILIARY_LOSS_WEIGHT * strength}
        return {"logits": strength}


class ZeroInitMode(TorchFunctionMode):
    """A mode that replaces random weight initialization, most of the load time, with zeros."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in ("uniform_", "normal_", "kaiming_uniform_"):
            tensor = args[0] if args else kwargs["tensor"]
            tensor.detach().zero_()
            return tensor
        return func(*args, **kwargs or {})


def build_network(
    name: str,
    n_classes: int,
    *,
    size: int | None = None,
    n_channels: int = 3,
    pretrained: bool = False,
    mean_image: Tensor | None = None,
    **layer_options: Any,
) -> ImageNetwork:
    """Build one of the paper's networks, or a timm model, by name.

    Parameters
    ----------
    name : str
        "lenet", "cifar10-quick", "alexnet", "vgg19", "googlenet" or the name of a timm model.
    n_classes : int
        The number of logits.
    size : int, optional
        The side length of the square input, in pixels. By default, the network's native size.
    n_channels : int, default=3
        The number of input channels of "lenet" and "cifar10-quick". Other networks take RGB.
    pretrained : bool, default=False
        Whether to load published weights, downloading them if necessary.
    mean_image : Tensor of shape (n_channels, 32, 32), optional
        The image that "cifar10-quick" subtracts from its input. By default, 128 in every pixel.
    **layer_options
        For "lenet" and "cifar10-quick" only. `dropout` is the dropout probability. `dropout_at`
        is "hidden" for the hidden linear layer's output (the paper's D), or "all" for the inputs
        of both linear layers (D-A). `batch_norm=True` adds BatchNorm after every convolutional
        and linear layer except the last.

    Returns
    -------
    ImageNetwork
        Maps pixels from 0 to 255, of shape (batch, n_channels, size, size), to logits.

    Raises
    ------
    ValueError
        If `name` is unknown, or the network does not support `size`, `pretrained` or an option.
    OSError
        If the pretrained weights cannot be loaded.
    """
    name = resolve_network_name(name)
    size = size or get_native_size(name)
    validate_input_size(name, size)
    if name in CAFFE_SIZES:
        if pretrained:
            raise ValueError(f"{name} has no pretrained weights. Use pretrained=False.")
        return _build_caffe_network(name, n_classes, n_channels, mean_image, layer_options)
    if layer_options:
        raise ValueError(
            f"Only lenet and cifar10-quick accept {', '.join(layer_options)}, got network {name!r}."
        )
    try:
        if name in IMAGENET_SIZES:
            body = _build_torchvision_body(name, n_classes, pretrained)
            return _add_input_standardization(body, _IMAGENET_MEAN, _IMAGENET_STD, size)
        import timm

        body = timm.create_model(
            name.removeprefix("timm/"), pretrained=pretrained, num_classes=n_classes
        )
    except Exception as error:  # Each hub client defines different exception types.
        if not pretrained:
            raise
        raise OSError(
            f"Cannot load the pretrained weights of {name}: {error} Check the connection, or "
            "train from scratch with pretrained=False (--from-scratch)."
        ) from error
    config = _get_timm_config(name)
    return _add_input_standardization(body, config.mean, config.std, size)


def resolve_network_name(name: str) -> str:
    """Validate `name` and return its canonical form, which for timm models starts with "timm/"."""
    if name in CAFFE_SIZES or name in IMAGENET_SIZES:
        return name
    import timm

    # Accept only timm's registry, so that a model file cannot name a repository or a directory.
    timm_name = name.removeprefix("hf-hub:").removeprefix("timm/")
    if timm_name in timm.list_pretrained() or ("." not in timm_name and timm.is_model(timm_name)):
        return f"timm/{timm_name}"
    builtin_names = [*CAFFE_SIZES, *IMAGENET_SIZES]
    valid_names = [*builtin_names, *timm.list_models(), *timm.list_pretrained()]
    close_matches = get_close_matches(timm_name, valid_names, n=1)
    hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
    raise ValueError(
        f"Unknown network {name!r}.{hint} Use {', '.join(builtin_names)} or a timm model."
    )


def validate_input_size(name: str, size: int) -> None:
    """Raise ValueError unless the network `name` accepts images of `size` x `size` pixels."""
    native_size = get_native_size(name)
    if has_fixed_size(name) and size != native_size:
        raise ValueError(f"{name} takes images of size {native_size}, got size={size}.")
    min_size = 64 if name in IMAGENET_SIZES else min(32, native_size)
    if not min_size <= size <= MAX_INPUT_SIZE:
        raise ValueError(
            f"size must be from {min_size} to {MAX_INPUT_SIZE} for {name}, got {size}."
        )


def get_native_size(name: str) -> int:
    """Return the input size, in pixels, that the network `name` was designed for."""
    return (CAFFE_SIZES | IMAGENET_SIZES).get(name) or _get_timm_config(name).input_size[-1]


def has_fixed_size(name: str) -> bool:
    """Return whether the network `name` accepts only its native input size."""
    return name in CAFFE_SIZES or (
        name not in IMAGENET_SIZES and _get_timm_config(name).fixed_input_size
    )


def get_declared_min_size(name: str) -> int | None:
    """Return the minimum input size that timm declares for the network `name`, if any."""
    shape = _get_timm_config(name).min_input_size if name.startswith("timm/") else None
    return None if shape is None else shape[-1]


def _get_timm_config(name: str) -> Any:
    from timm.models import PretrainedCfg, get_pretrained_cfg

    return get_pretrained_cfg(name.removeprefix("timm/")) or PretrainedCfg()


def _build_caffe_network(
    name: str,
    n_classes: int,
    n_channels: int,
    mean_image: Tensor | None,
    layer_options: dict[str, Any],
) -> ImageNetwork:
    size = CAFFE_SIZES[name]
    mean = torch.zeros(size, size, n_channels).permute(2, 0, 1)  # Channels-last, like the pixels.
    if name == "lenet":
        body: nn.Module = LeNet(n_classes, n_channels, **layer_options)
        return ImageNetwork(body, mean, torch.tensor(1 / 256), size)
    mean += 128 if mean_image is None else mean_image
    body = Cifar10Quick(n_classes, n_channels, **layer_options)
    return ImageNetwork(body, mean, torch.tensor(1.0), size)


def _build_torchvision_body(name: str, n_classes: int, pretrained: bool) -> nn.Module:
    from torchvision import models

    options = {}
    if name == "googlenet":
        # `transform_input` converts to the scaling that the published weights expect.
        options = {"aux_logits": True, "transform_input": True, "init_weights": not pretrained}
    body = models.get_model(name, num_classes=n_classes, **options)
    if pretrained:
        pretrained_state = models.get_model_weights(name)["DEFAULT"].get_state_dict(check_hash=True)
        initial_state = body.state_dict()
        # The heads' shapes differ unless n_classes is ImageNet's 1,000.
        compatible_state = {
            key: tensor
            for key, tensor in pretrained_state.items()
            if tensor.shape == initial_state[key].shape
        }
        body.load_state_dict(compatible_state, strict=False)
    return body


def _add_input_standardization(
    body: nn.Module, mean: Sequence[float], std: Sequence[float], size: int
) -> ImageNetwork:
    """Wrap `body`, given the per-channel `mean` and `std` of pixels scaled to the range 0 to 1."""
    pixel_mean, pixel_std = 255 * torch.tensor([mean, std])[..., None, None]
    return ImageNetwork(body, pixel_mean.clone(), 1 / pixel_std, size)
