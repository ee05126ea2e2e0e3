"""Layer lookup by name or pattern, and the definition of one sample of a layer's output."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from fnmatch import fnmatchcase
from numbers import Real

import torch
from torch import Tensor, nn

type Strength = float | Mapping[str, float]
type Layers = str | Sequence[str]

OUTPUT_LAYER_HINT = (
    "Name the module that produces the logits, as in layers='head', or pass layers='' if the "
    "model returns them."
)

_CHANNELS_FIRST_TYPES = (nn.modules.conv._ConvNd, nn.modules.batchnorm._NormBase, nn.GroupNorm)


def unwrap_model(model: nn.Module) -> nn.Module:
    """Strip `torch.compile` and DDP wrappers, whose prefixes are not part of a layer's name."""
    while True:
        if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
            model = model.module
        elif "_orig_mod" in model._modules:
            model = model.get_submodule("_orig_mod")
        else:
            return model


@contextmanager
def use_eval_mode(model: nn.Module) -> Iterator[None]:
    """Run a block in eval mode without gradients, then restore the mode of every submodule."""
    training_flags = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, was_training in training_flags.items():
            module.training = was_training


def is_dense_layer(module: nn.Module) -> bool:
    """Return whether `module` is an `nn.Linear`, or GPT-2's `Conv1D`, which is its transpose."""
    cls = type(module)
    is_gpt2_dense = cls.__name__ == "Conv1D" and cls.__module__.startswith("transformers.")
    return isinstance(module, nn.Linear) or is_gpt2_dense


def get_hook_targets(model: nn.Module) -> dict[str, nn.Module]:
    """Map each submodule's name to the module whose forward hook receives its output."""
    targets = dict(model.named_modules())
    for name, module in list(targets.items()):
        # Attention applies `out_proj`'s weights without calling it, and returns the result first.
        if isinstance(module, nn.MultiheadAttention):
            targets[f"{name}.out_proj".lstrip(".")] = module
    return targets


def resolve_layer_strengths(
    model: nn.Module, strength: Strength, layers: Layers | None
) -> dict[str, float]:
    """Return the strength of each layer to hook: every dense layer for "last" and "all"."""
    if isinstance(strength, Mapping):
        if layers is not None:
            raise ValueError(
                f"layers must be None when strength is a dictionary; got layers={layers!r}."
            )
        requested = {pattern: _validate_strength(value) for pattern, value in strength.items()}
    elif layers is None or layers in ("last", "all"):
        dense_names = _find_dense_layer_names(model)
        if not dense_names:
            raise ValueError(f"{type(model).__name__} has no dense layer. {OUTPUT_LAYER_HINT}")
        return dict.fromkeys(dense_names, _validate_strength(strength))
    else:
        patterns = [layers] if isinstance(layers, str) else layers
        requested = dict.fromkeys(patterns, _validate_strength(strength))
    if not requested:
        raise ValueError(
            f"Name at least one layer to penalize; got strength={strength!r}, layers={layers!r}."
        )
    matched = {
        name: value
        for pattern, value in requested.items()
        for name in _match_layer_names(model, pattern)
    }
    # An exact name takes precedence over a pattern, regardless of their order.
    return matched | {name: value for name, value in requested.items() if name in matched}


def flatten_feature_maps(module: nn.Module, output: Tensor) -> Tensor:
    """Reshape `output` to (*samples, units). A token is one sample, as is a whole feature map."""
    if isinstance(module, _CHANNELS_FIRST_TYPES):
        return output.flatten(1)
    has_units_last = is_dense_layer(module) or isinstance(module, nn.LayerNorm | nn.RMSNorm)
    return output if has_units_last or output.ndim <= 3 else output.flatten(1)


def _find_dense_layer_names(model: nn.Module) -> list[str]:
    return [name for name, module in model.named_modules() if is_dense_layer(module)]


def _match_layer_names(model: nn.Module, pattern: str) -> list[str]:
    if not isinstance(pattern, str):
        raise TypeError(f"Layers must be specified by name; got a {type(pattern).__name__}.")
    modules = dict(model.named_modules())
    if pattern in modules:
        return [pattern]
    dense_names = _find_dense_layer_names(model)
    if matches := [name for name in dense_names if fnmatchcase(name, pattern)]:
        return matches
    suggestions = get_close_matches(pattern, modules) or dense_names[-5:]
    raise ValueError(
        f"{type(model).__name__} has no layer {pattern!r}. Use 'last', 'all' or names from "
        f"`model.named_modules()`, such as {', '.join(map(repr, suggestions))}."
    )


def _validate_strength(strength: object) -> float:
    if isinstance(strength, bool) or not isinstance(strength, Real):
        raise TypeError(f"strength must be a number; got {strength!r}.")
    if not 0 <= float(strength) < math.inf:
        raise ValueError(f"strength must be finite and at least 0; got {strength!r}.")
    return float(strength)
