"""Queries on the autograd graph of a forward pass.

Neither the registration order nor the execution order of the layers identifies the layer that
produced the output; only the graph does.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from torch import Tensor
from torch.autograd.graph import Node


def collect_tensors(output: Any) -> list[Tensor]:
    """Return every tensor in a nested structure of mappings, dataclasses, lists and tuples."""
    if isinstance(output, Tensor):
        return [output]
    if isinstance(output, Mapping):
        output = list(output.values())
    elif is_dataclass(output):
        output = [getattr(output, field.name) for field in fields(output)]
    if isinstance(output, list | tuple):
        return [tensor for item in output for tensor in collect_tensors(item)]
    return []


def collect_prediction_tensors(output: Any) -> list[Tensor]:
    """Return the tensors in `output["logits"]` if that key exists, else all tensors of `output`."""
    if isinstance(output, Mapping) and "logits" in output:
        return collect_tensors(output["logits"])
    return collect_tensors(output)


def find_ancestors(
    start_nodes: Iterable[Node | None], stop_nodes: Container[Node] = ()
) -> set[Node]:
    """Return `start_nodes` and all their ancestors, without traversing past `stop_nodes`."""
    visited: set[Node] = set()
    stack = list(start_nodes)
    while stack:
        node = stack.pop()
        if node is not None and node not in visited:
            visited.add(node)
            if node not in stop_nodes:
                stack.extend(_get_parents(node))
    return visited


def find_last_layers(outputs: list[Tensor], layer_names: Mapping[Node, str]) -> set[str]:
    """Return the names of the layers that reach `outputs` and precede no other such layer.

    The result is empty if another weight matrix, such as a convolution's, is applied after them.
    """
    reachable = find_ancestors((output.grad_fn for output in outputs), stop_nodes=layer_names)
    candidates = reachable & layer_names.keys()
    upstream = find_ancestors(parent for node in candidates for parent in _get_parents(node))
    downstream = reachable - candidates - upstream
    if any(_is_weight_matrix(parent) for node in downstream for parent in _get_parents(node)):
        return set()
    return {layer_names[node] for node in candidates - upstream}


def find_batch_normalized_layers(
    nodes: Iterable[Node], layer_names: Mapping[Node, str]
) -> set[str]:
    """Return the names of the layers whose output is the input of a batch normalization."""
    names = set()
    for node in nodes:
        if "BatchNorm" in node.name() and getattr(node, "_saved_training", True):
            source = _get_parents(node)[0]
            while source is not None and source not in layer_names and _is_copy_or_view(source):
                source = _get_parents(source)[0]
            if source in layer_names:
                names.add(layer_names[source])
    return names


def _get_parents(node: Node) -> list[Any]:
    return [parent for parent, _ in node.next_functions]


def _is_weight_matrix(node: Node | None) -> bool:
    leaf = getattr(node, "variable", None)
    return leaf is not None and leaf.ndim > 1


def _is_copy_or_view(node: Node) -> bool:
    return node.name().startswith(("Clone", "View", "Reshape", "Transpose", "Permute"))
