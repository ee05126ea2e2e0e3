"""Selection of the penalized layers from the autograd graphs of recorded forward passes."""

import warnings
from typing import Literal

from torch.compiler import is_compiling

from lcnn.torch.penalty import autograd_graph
from lcnn.torch.penalty.forward_pass import ForwardPass
from lcnn.torch.penalty.layers import OUTPUT_LAYER_HINT

type SelectionMode = Literal["last", "all", "named"]


class LayerSelector:
    """Narrows the hooked layers to the penalized layers, as forward passes reveal the graph.

    `strengths` is shared with the regularizer; deselected layers are deleted from it in place.
    """

    def __init__(self, strengths: dict[str, float], mode: SelectionMode) -> None:
        self.strengths = strengths
        self.mode = mode
        self.is_last_layer_pending = mode == "last"
        self._has_seen_all_layers = False
        self._inspected_layers: set[str] = set()

    def select_calls(self, forward_pass: ForwardPass) -> None:
        """Keep only the penalized calls in `forward_pass`, or set its `error_message`."""
        if not forward_pass.calls:
            return
        if self.is_last_layer_pending:
            selected_layers = self._resolve_last_layer(forward_pass)
        else:
            selected_layers = list(self.strengths)
        if not is_compiling() and forward_pass.error_message is None:
            self._inspect_new_layers(forward_pass)
        forward_pass.calls = [
            call
            for call in forward_pass.calls
            if call.layer_name in selected_layers and call.layer_name in self.strengths
        ]
        for call in forward_pass.calls:
            call.returned_output = None
        if reentrant_calls := [call for call in forward_pass.calls if call.is_reentrant]:
            forward_pass.error_message = _format_reentrant_error(reentrant_calls[0].layer_name)
        if self.mode == "named" and not self._has_seen_all_layers:
            self._check_all_layers_called(forward_pass)

    def _resolve_last_layer(self, forward_pass: ForwardPass) -> list[str]:
        """Return the candidates for the last layer, and select the layer if it is unambiguous."""
        calls = forward_pass.calls
        outputs = [
            tensor
            for output in forward_pass.outputs
            for tensor in autograd_graph.collect_prediction_tensors(output)
        ]
        names: list[str] = []
        if not is_compiling():
            layer_names = forward_pass.layer_names_by_node
            names = sorted(autograd_graph.find_last_layers(outputs, layer_names))
        if not names and forward_pass.is_compiled:
            # Compiled code has no graph to traverse, but often returns a layer's output unchanged.
            batched_outputs = [output for output in outputs if output.ndim > 0]
            if len(batched_outputs) == 1:
                names = [
                    call.layer_name for call in calls if call.returned_output is batched_outputs[0]
                ]
            if not names:
                forward_pass.error_message = (
                    "layers='last' cannot find the last layer of this compiled model. "
                    f"{OUTPUT_LAYER_HINT} Alternatively, run one forward pass before compiling."
                )
            if not names or is_compiling():  # Changing the selection would force a recompilation.
                return names

        call_indices = [index for index, call in enumerate(calls) if call.layer_name in names]
        trailing_calls = calls[max(call_indices, default=0) :]
        was_evicted = any(
            calls[index].node is not None and calls[index].pre_activations is None
            for index in call_indices
        )
        if reentrant_calls := [call for call in trailing_calls if call.is_reentrant]:
            forward_pass.error_message = _format_reentrant_error(reentrant_calls[-1].layer_name)
        elif len(names) > 1:
            forward_pass.error_message = (
                f"The model has {len(names)} last layers. Name those to penalize: layers={names}."
            )
        elif not names or was_evicted:
            forward_pass.error_message = (
                "layers='last' found no dense layer that produces the model's output. "
                f"{OUTPUT_LAYER_HINT} A head that is fused with the loss cannot be penalized."
            )
        else:
            self._retain_layers(set(names))
            self.is_last_layer_pending = False
        return names

    def _inspect_new_layers(self, forward_pass: ForwardPass) -> None:
        """Check each layer's position in the graph, the first time that it has a gradient."""
        new_layers = {call.layer_name for call in forward_pass.calls if call.node is not None}
        new_layers = (new_layers & self.strengths.keys()) - self._inspected_layers
        if not new_layers:
            return
        layer_names = forward_pass.layer_names_by_node
        outputs = autograd_graph.collect_tensors(forward_pass.outputs)
        nodes = autograd_graph.find_ancestors(output.grad_fn for output in outputs)
        if self.mode == "all":
            # A head with a discarded output is not part of the network; its penalty breaks DDP.
            used_layers = {layer_names[node] for node in nodes & layer_names.keys()}
            if used_layers and forward_pass.has_all_outputs:
                self._retain_layers(self.strengths.keys() - (new_layers - used_layers))
            uncalled_layers = self._find_uncalled_layers(forward_pass)
            if uncalled_layers and not self._inspected_layers:
                warnings.warn(
                    "These dense layers were not called, and are penalized only in forward passes "
                    f"that call them: {uncalled_layers}.",
                    stacklevel=2,
                )
        self._inspected_layers |= new_layers
        normalized = autograd_graph.find_batch_normalized_layers(nodes, layer_names) & new_layers
        if names := sorted(name for name in normalized if self.strengths.get(name)):
            warnings.warn(
                f"BatchNorm follows {names} and cancels the penalty's shrinkage there. "
                "Exclude these layers, or name the BatchNorm modules instead.",
                stacklevel=2,
            )

    def _check_all_layers_called(self, forward_pass: ForwardPass) -> None:
        if uncalled_layers := self._find_uncalled_layers(forward_pass):
            forward_pass.error_message = (
                f"The layers {uncalled_layers} were not called, so they cannot be penalized. The "
                "model may skip them, or use their weights without calling them. If the model "
                "alternates between heads, call `attach` once per head."
            )
        elif not is_compiling():  # Changing the flag would force a recompilation.
            self._has_seen_all_layers = True

    def _find_uncalled_layers(self, forward_pass: ForwardPass) -> list[str]:
        called_layers = [call.layer_name for call in forward_pass.calls]
        return [name for name in self.strengths if name not in called_layers]

    def _retain_layers(self, names: set[str]) -> None:
        for name in self.strengths.keys() - names:
            del self.strengths[name]


def _format_reentrant_error(layer_name: str) -> str:
    return (
        f"Layer {layer_name!r} runs inside a reentrant checkpoint, where its penalty would have no "
        "gradient. Pass `use_reentrant=False` to the checkpoint, or exclude the layer."
    )
