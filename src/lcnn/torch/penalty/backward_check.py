"""Detection of a loss that depends on a forward pass whose penalty was never read.

When a new forward pass replaces an unread pass, it is not yet known whether the unread pass was
discarded, and must not be penalized, or contributes to the loss, and must be. The backward pass
distinguishes the two: only a contributing pass receives a gradient together with the penalty.
"""

from collections.abc import Container
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.autograd.graph import Node

NO_BACKWARD_PASS = -1


class PenaltyError(RuntimeError):
    """The penalty would be incorrect or incomplete. The message says what to change."""


@dataclass
class PassReadState:
    """Whether the penalty of a forward pass was read.

    Autograd hooks reference this object, because a reference to the pass itself would leak it.
    """

    is_read: bool = False


def get_backward_id() -> int:
    """Return the ID of the running backward pass, or `NO_BACKWARD_PASS`."""
    if torch.compiler.is_compiling():
        return NO_BACKWARD_PASS
    return torch._C._current_graph_task_id()


class BackwardChecker:
    """Raises `PenaltyError` if one backward pass reaches both a penalty and an unread pass."""

    def __init__(self, penalized_layers: Container[str]) -> None:
        self._penalized_layers = penalized_layers
        self._penalty_backward_id = NO_BACKWARD_PASS
        self._unread_backward_id = NO_BACKWARD_PASS
        self._unread_layer_name = ""

    def register_layer(self, layer_name: str, node: Node, read_state: PassReadState) -> None:
        """Check `read_state` when `node`, a call of layer `layer_name`, receives a gradient."""
        node.register_prehook(partial(self._on_layer_gradient, layer_name, read_state))

    def register_penalty(self, penalty: Tensor) -> None:
        """Check for unread passes when `penalty` receives a gradient."""
        penalty.register_hook(self._on_penalty_gradient)

    def _on_layer_gradient(self, layer_name: str, read_state: PassReadState, _: object) -> None:
        if not read_state.is_read and layer_name in self._penalized_layers:
            self._unread_backward_id, self._unread_layer_name = get_backward_id(), layer_name
            self._check_backward_ids()

    def _on_penalty_gradient(self, _: Tensor) -> None:
        self._penalty_backward_id = get_backward_id()
        self._check_backward_ids()

    def _check_backward_ids(self) -> None:
        if self._penalty_backward_id == self._unread_backward_id != NO_BACKWARD_PASS:
            raise PenaltyError(
                f"The loss depends on a forward pass through layer {self._unread_layer_name!r} "
                "that the penalty does not include. Call `penalty()` after each forward pass and "
                "sum the results, or run the passes inside `with reg.recording():`."
            )
