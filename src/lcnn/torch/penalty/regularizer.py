"""The complexity penalty, (λ/2) · mean over samples of ‖z‖², for any PyTorch model."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from fnmatch import fnmatchcase
from typing import Any, Self

import torch
from torch import Tensor, nn

from lcnn.torch.penalty import norms
from lcnn.torch.penalty.backward_check import PenaltyError
from lcnn.torch.penalty.forward_pass import LayerCall
from lcnn.torch.penalty.hooks import PassRecorder
from lcnn.torch.penalty.layer_selection import SelectionMode
from lcnn.torch.penalty.layers import Layers, Strength, resolve_layer_strengths, unwrap_model

type Mask = Tensor | Mapping[str, Tensor]


class Regularizer:
    """The complexity penalty of one model, as returned by `attach`.

    As a context manager, it calls `remove` on exit.

    Parameters
    ----------
    model : torch.nn.Module
        The model to penalize.
    strength : float or dict of str to float
        λ, as in `attach`.
    layers : {"last", "all"}, str or list of str, optional
        The layers to penalize, as in `attach`.

    Attributes
    ----------
    values : dict of str to Tensor
        Each layer's mean ‖z‖² at the latest `penalty()` call, detached and without λ, for logging.
    """

    def __init__(self, model: nn.Module, strength: Strength, layers: Layers | None = None) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"The model must be a torch.nn.Module; got {type(model).__name__}.")
        model = unwrap_model(model)
        self._strengths = resolve_layer_strengths(model, strength, layers)
        mode: SelectionMode = "named"
        if not isinstance(strength, Mapping) and layers in (None, "last", "all"):
            mode = "all" if layers == "all" else "last"
        self._recorder: PassRecorder | None = PassRecorder(model, self._strengths, mode)
        self.values: dict[str, Tensor] = {}

    @property
    def strengths(self) -> dict[str, float]:
        """λ by layer name. The first forward pass with gradients resolves "last" and "all"."""
        if self._recorder is not None and self._recorder.selector.is_last_layer_pending:
            return {name: self._strengths[name] for name in self.values}
        return dict(self._strengths)

    def penalty(self, mask: Mask | None = None) -> Tensor:
        """Return the penalty of the latest forward pass. Each pass can be read once.

        Parameters
        ----------
        mask : Tensor of shape (batch,) or (batch, tokens), or dict of str to Tensor, optional
            True for real samples and False for padding. A dictionary maps layer names or
            patterns to masks; each layer uses the first match.

        Returns
        -------
        Tensor
            The scalar to add to the loss. It is zero under `torch.no_grad()`.

        Raises
        ------
        PenaltyError
            If there is no unread forward pass, or the selected layers cannot be penalized.
        ValueError
            If `mask` contains values other than 0 and 1, or does not match the samples' shape.
        """
        return self._compute_penalty(mask, allow_unused_mask=False)

    def recording(self) -> AbstractContextManager[list[Any]]:
        """Record everything that runs in a `with` block as one forward pass.

        Use it when several forward passes contribute to one loss, or when submodules are called
        directly.

        Returns
        -------
        context manager
            Yields a list. If submodules are called directly, append the final output to it, so
            that the last layer can be found.

        Raises
        ------
        PenaltyError
            If blocks are nested, or the regularizer was removed.
        """
        return self._get_recorder().record_block()

    def remove(self) -> None:
        """Remove every hook from the model."""
        if self._recorder is not None:
            self._recorder.remove_hooks()
            self._recorder = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def __repr__(self) -> str:
        return f"Regularizer({self.strengths or 'last layer, not yet resolved'})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Like a copy of a hook, a copy of the regularizer is not attached to any model.
        state = {"_strengths": self.strengths, "_recorder": None, "values": {}}
        return object.__new__, (Regularizer,), state

    def _get_recorder(self) -> PassRecorder:
        if self._recorder is None:
            raise PenaltyError("This regularizer was removed or is a copy. Call `attach` again.")
        return self._recorder

    def _compute_penalty(self, mask: Mask | None, allow_unused_mask: bool) -> Tensor:
        recorder = self._get_recorder()
        if not torch.is_grad_enabled():
            return torch.zeros(())
        forward_pass = recorder.pop_latest_pass()
        calls: list[LayerCall] = []
        if forward_pass is not None:
            if forward_pass.error_message is not None:
                raise PenaltyError(forward_pass.error_message)
            calls = [call for call in forward_pass.calls if call.has_gradient]
        if not calls:
            raise PenaltyError(
                "No forward pass with gradients has called the selected layers since the last "
                "`penalty()`. Call `model(x)` first, not `model.forward(x)` or a submodule (or "
                "use `reg.recording()`), and attach before a compiled model first runs."
            )
        call_norms = [(call.layer_name, _compute_call_norms(call)) for call in calls]
        layer_means = _compute_layer_means(call_norms, mask, allow_unused_mask)
        self.values = {name: mean.detach() for name, mean in layer_means.items()}
        penalty = torch.zeros_like(next(reversed(layer_means.values())))
        for name, mean in layer_means.items():
            penalty = penalty.add(mean.to(penalty.device), alpha=self._strengths[name] / 2)
        if not torch.compiler.is_compiling():
            recorder.register_penalty(penalty)
        return penalty


def _compute_call_norms(call: LayerCall) -> Tensor:
    """Return ‖z‖² for each sample of `call`."""
    if call.pre_activations is None:
        return call.recorded_tensor
    return norms.compute_squared_norms(call.pre_activations)


def _compute_layer_means(
    call_norms: list[tuple[str, Tensor]], mask: Mask | None, allow_unused_mask: bool
) -> dict[str, Tensor]:
    """Average each call's squared norms over its samples, and sum the calls of each layer."""
    raw_masks = {} if mask is None else mask if isinstance(mask, Mapping) else {"*": mask}
    masks = {pattern: norms.convert_mask(raw_mask) for pattern, raw_mask in raw_masks.items()}
    used_patterns = set()
    layer_means: dict[str, Tensor] = {}
    for name, squared_norms in call_norms:
        patterns = [pattern for pattern in masks if pattern == "*" or fnmatchcase(name, pattern)]
        if not patterns:
            mean = squared_norms.mean() if squared_norms.numel() else squared_norms.sum()
        else:
            layer_mask = masks[patterns[0]]
            sample_mask = norms.broadcast_mask(layer_mask, squared_norms.shape)
            if sample_mask is not None:
                used_patterns.add(patterns[0])
            elif layer_mask.ndim > 1 and squared_norms.shape == layer_mask.shape[:1]:
                sample_mask = layer_mask.flatten(1).any(1)  # An earlier layer pooled the tokens.
            else:
                raise ValueError(
                    f"mask has shape {tuple(layer_mask.shape)}, but layer {name!r} has samples of "
                    f"shape {tuple(squared_norms.shape)}. The leading dimensions must match."
                )
            mean = norms.compute_masked_mean(squared_norms, sample_mask)
        layer_means[name] = layer_means[name] + mean if name in layer_means else mean
    unused_patterns = [pattern for pattern in masks if pattern not in used_patterns]
    if unused_patterns and not allow_unused_mask:
        pattern = unused_patterns[0]
        sample_shapes = {name: tuple(squared_norms.shape) for name, squared_norms in call_norms}
        raise ValueError(
            f"The mask of shape {tuple(masks[pattern].shape)} for {pattern!r} matches none of the "
            f"penalized layers, whose samples have shapes {sample_shapes}."
        )
    return layer_means
