"""The record of one forward pass: the calls of the hooked layers, and the model's outputs."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.autograd.graph import Node
from torch.compiler import is_compiling

from lcnn.torch.penalty.backward_check import PassReadState

# Bounds the memory use while the last layer is unknown.
MAX_RETAINED_LAYERS = 4


@dataclass
class LayerCall:
    """One call of a hooked layer.

    A call with a gradient stores either `pre_activations` or `squared_norms`. `node` is the
    autograd node of that tensor. Compiled code has no such node, and stores `returned_output`,
    the tensor that the hook returned to the model, instead.
    """

    layer_name: str
    pre_activations: Tensor | None = None
    squared_norms: Tensor | None = None
    node: Node | None = None
    returned_output: Tensor | None = None
    is_reentrant: bool = False

    @property
    def has_gradient(self) -> bool:
        """Whether the call stores a differentiable tensor."""
        return self.pre_activations is not None or self.squared_norms is not None

    @property
    def recorded_tensor(self) -> Tensor:
        """Whichever of `pre_activations` and `squared_norms` the call stores."""
        tensor = self.squared_norms if self.pre_activations is None else self.pre_activations
        assert tensor is not None
        return tensor


class ForwardPass:
    """The layer calls and model outputs of one forward pass or one `recording()` block."""

    def __init__(self) -> None:
        self.calls: list[LayerCall] = []
        self.outputs: list[Any] = []
        self.has_all_outputs = True
        self.read_state = PassReadState()
        self.is_open = True
        self.is_compiled = is_compiling()
        # Deferred until `penalty()`, because the forward pass itself is valid.
        self.error_message: str | None = None
        self._retained_calls: dict[str, list[LayerCall]] = {}

    @property
    def layer_names_by_node(self) -> dict[Node, str]:
        """The layer name for the autograd node of each call."""
        return {call.node: call.layer_name for call in self.calls if call.node is not None}

    def add_call(self, call: LayerCall, evict_old_outputs: bool = False) -> None:
        """Append `call`.

        If `evict_old_outputs` is true, only the `MAX_RETAINED_LAYERS` most recently called layers
        keep their pre-activations.
        """
        self.calls.append(call)
        if is_compiling():
            self.is_compiled = True
        elif evict_old_outputs:
            retained = self._retained_calls
            retained[call.layer_name] = [*retained.pop(call.layer_name, []), call]
            if len(retained) > MAX_RETAINED_LAYERS:
                for evicted_call in retained.pop(next(iter(retained))):
                    evicted_call.pre_activations = None
