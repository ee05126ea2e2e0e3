"""Forward hooks that record the outputs of the selected layers, one forward pass at a time.

`torch.compile` traces this module, so code that inspects the autograd graph is skipped during
compilation.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from lcnn.torch.penalty import norms
from lcnn.torch.penalty.backward_check import (
    NO_BACKWARD_PASS,
    BackwardChecker,
    PassReadState,
    PenaltyError,
    get_backward_id,
)
from lcnn.torch.penalty.forward_pass import ForwardPass, LayerCall
from lcnn.torch.penalty.layer_selection import LayerSelector, SelectionMode
from lcnn.torch.penalty.layers import flatten_feature_maps, get_hook_targets, is_dense_layer

UNREAD_PASSES_BEFORE_WARNING = 100

_UNCHECKED_PASS_WARNING = (
    "A compiled forward pass has no penalty, and may contribute to this loss. Call `penalty()` "
    "after each forward pass, or evaluate under `torch.no_grad()`."
)


class ModuleHook:
    """A hook whose copies are no-ops, so that a copied or pickled model has no regularizer."""

    def __init__(self, callback: Callable[..., Any] | None = None, module_name: str = "") -> None:
        self.callback = callback
        self.module_name = module_name

    def __call__(self, module: nn.Module, _: Any, output: Any = None) -> Any:
        return None if self.callback is None else self.callback(self.module_name, module, output)

    def __reduce__(self) -> tuple[Any, ...]:
        return ModuleHook, ()


class PassRecorder:
    """Hooks `model` and the layers named in `strengths`, and stores the latest forward pass."""

    def __init__(self, model: nn.Module, strengths: dict[str, float], mode: SelectionMode) -> None:
        self.selector = LayerSelector(strengths, mode)
        self._backward_checker = BackwardChecker(strengths)
        self._latest_pass: ForwardPass | None = None
        self._unread_compiled_pass: ForwardPass | None = None
        self._has_dropped_compiled_pass = False
        self._is_in_block = False
        self._unread_pass_count: int | None = 0  # None once any pass has been read.
        hook_targets = get_hook_targets(model)
        self._layer_hooks = {
            name: hook_targets[name].register_forward_hook(ModuleHook(self._on_layer_output, name))
            for name in strengths
        }
        self._model_hooks = [
            model.register_forward_pre_hook(ModuleHook(self._on_model_input)),
            model.register_forward_hook(ModuleHook(self._on_model_output)),
        ]

    def remove_hooks(self) -> None:
        """Remove every hook and release the recorded passes."""
        for handle in [*self._layer_hooks.values(), *self._model_hooks]:
            handle.remove()
        self._latest_pass = self._unread_compiled_pass = None

    @contextmanager
    def record_block(self) -> Iterator[list[Any]]:
        """Record a `with` block as one forward pass, yielding a list to append its outputs to."""
        if self._is_in_block:
            raise PenaltyError("`recording()` blocks cannot be nested. Use a single block.")
        forward_pass = self._open_pass()
        self._is_in_block = True
        block_outputs: list[Any] = []
        try:
            yield block_outputs
        except BaseException:
            self._latest_pass = None
            raise
        finally:
            self._is_in_block = False
        forward_pass.outputs += block_outputs
        forward_pass.has_all_outputs = bool(block_outputs)
        self._close_pass(forward_pass)

    def pop_latest_pass(self) -> ForwardPass | None:
        """Remove and return the latest forward pass, marking it as read."""
        if self._is_in_block:
            raise PenaltyError("Call `penalty()` after the `recording()` block, not inside it.")
        if self._unread_compiled_pass is not None:
            self._register_unread_compiled_pass()
        forward_pass, self._latest_pass = self._latest_pass, None
        if forward_pass is not None:
            if forward_pass.is_open:  # The model calls `penalty()` inside `forward`.
                self._close_pass(forward_pass)
            forward_pass.read_state.is_read = True
            self._unread_pass_count = None
        return forward_pass

    def register_penalty(self, penalty: Tensor) -> None:
        """Check, when `penalty` receives a gradient, that the loss depends on no unread pass."""
        self._backward_checker.register_penalty(penalty)
        penalty.register_hook(self._on_penalty_gradient)

    def _on_penalty_gradient(self, _: Tensor) -> None:
        # A compiled pass that ran after `penalty()` can no longer be registered with the checker.
        if self._latest_pass is not None and self._latest_pass.is_compiled:
            warnings.warn(_UNCHECKED_PASS_WARNING, stacklevel=2)

    def _on_model_input(self, _: str, model: nn.Module, __: None) -> None:
        if _is_training_pass():
            if getattr(model, "_is_replica", False):
                raise PenaltyError("nn.DataParallel is not supported. Use DistributedDataParallel.")
            if not self._is_in_block:
                self._open_pass()

    def _on_model_output(self, _: str, __: nn.Module, output: Any) -> None:
        forward_pass = self._latest_pass
        if _is_training_pass() and forward_pass is not None and forward_pass.is_open:
            forward_pass.outputs.append(output)
            if not self._is_in_block:
                self._close_pass(forward_pass)

    def _on_layer_output(self, layer_name: str, layer: nn.Module, output: Any) -> Any:
        """Record a layer call, and return a copy of `output` that is safe to modify in place."""
        latest_pass = self._latest_pass
        open_pass = latest_pass if latest_pass is not None and latest_pass.is_open else None
        z = output[0] if isinstance(output, tuple) else output
        if not isinstance(z, Tensor):
            raise PenaltyError(
                f"Layer {layer_name!r} returns a {type(z).__name__}. Name a layer that returns a "
                "tensor."
            )
        if not (torch.is_grad_enabled() and z.requires_grad):
            if open_pass is not None:
                open_pass.add_call(LayerCall(layer_name, is_reentrant=_is_in_autograd_function()))
            return None

        # A checkpoint's recomputation must save the same tensors, so this also runs outside a pass.
        if self.selector.mode == "last":
            if layer_name not in self.selector.strengths:  # Compiled code outlives a removed hook.
                return None
            # Every dense layer is hooked at first, and storing z saves no tensor for backward.
            z_copy, call = z.clone(), LayerCall(layer_name, pre_activations=z)
        else:
            owns_storage = is_dense_layer(layer) or isinstance(layer, nn.MultiheadAttention)
            samples = flatten_feature_maps(layer, z)
            z_copy, squared_norms = norms.copy_with_squared_norms(samples, owns_storage)
            z_copy = z_copy if z_copy.shape == z.shape else z_copy.view_as(z)
            call = LayerCall(layer_name, squared_norms=squared_norms)

        if is_compiling():
            call.returned_output = z_copy
        else:
            call.node = call.recorded_tensor.grad_fn
        if get_backward_id() == NO_BACKWARD_PASS:
            if open_pass is not None:
                open_pass.add_call(call, evict_old_outputs=self.selector.is_last_layer_pending)
            if call.node is not None:
                read_state = open_pass.read_state if open_pass else PassReadState()
                self._backward_checker.register_layer(layer_name, call.node, read_state)
        return (z_copy, *output[1:]) if isinstance(output, tuple) else z_copy

    def _open_pass(self) -> ForwardPass:
        if self._latest_pass is not None:
            self._track_unread_pass(self._latest_pass)
        self._latest_pass = ForwardPass()
        return self._latest_pass

    def _close_pass(self, forward_pass: ForwardPass) -> None:
        forward_pass.is_open = False
        self.selector.select_calls(forward_pass)
        forward_pass.outputs = []
        if self.selector.mode == "last" and not is_compiling():
            for name in self._layer_hooks.keys() - self.selector.strengths.keys():
                self._layer_hooks.pop(name).remove()

    def _track_unread_pass(self, forward_pass: ForwardPass) -> None:
        if forward_pass.is_compiled:  # Its graph can be hooked only from outside compiled code.
            self._has_dropped_compiled_pass = self._unread_compiled_pass is not None
            self._unread_compiled_pass = forward_pass
        elif self._unread_pass_count is not None and not is_compiling():
            self._unread_pass_count += 1
            if self._unread_pass_count == UNREAD_PASSES_BEFORE_WARNING:
                warnings.warn(
                    f"The model has run {self._unread_pass_count} times and `penalty()` was never "
                    "called, so it is not regularized. Use `loss = loss + reg.penalty()`.",
                    stacklevel=2,
                )

    @torch._disable_dynamo  # `torch.compiler.disable` would add a second to the import time.
    def _register_unread_compiled_pass(self) -> None:
        unread_pass = self._unread_compiled_pass
        assert unread_pass is not None
        for call in unread_pass.calls:
            if call.has_gradient and (node := call.recorded_tensor.grad_fn) is not None:
                self._backward_checker.register_layer(call.layer_name, node, unread_pass.read_state)
        if self._has_dropped_compiled_pass:
            warnings.warn(_UNCHECKED_PASS_WARNING, stacklevel=2)
        self._unread_compiled_pass, self._has_dropped_compiled_pass = None, False


def _is_training_pass() -> bool:
    # Grad mode decides, not `module.training`, because models are also fine-tuned in eval mode.
    # A checkpoint's recomputation during backward is not a new pass.
    return torch.is_grad_enabled() and get_backward_id() == NO_BACKWARD_PASS


def _is_in_autograd_function() -> bool:
    """Distinguish a reentrant checkpoint, which also disables forward-mode AD, from `no_grad`."""
    if is_compiling() or torch.is_inference_mode_enabled():
        return False
    return not torch._C._is_fwd_grad_enabled()
