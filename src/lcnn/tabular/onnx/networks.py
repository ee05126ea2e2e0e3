"""The ONNX nodes of all networks, merged into as few matrix products as pays.

For one row, a node's fixed cost equals that of thousands of weights. So networks share the product
of their first layers, and those of equal depth and activation share block-diagonal products.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from lcnn.engine.network import Network, PiecewiseLinearEncoding
from lcnn.tabular.features.derived.features import get_derived_features, split_derived_weights
from lcnn.tabular.features.piecewise_linear import get_feature_generator
from lcnn.tabular.onnx.graph_builder import GraphBuilder
from lcnn.tabular.onnx.preprocessing import EncodedTensors

_ACTIVATION_OPERATORS = {"relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid"}
# A merge may add this many zero weights, which take less time than the nodes that it saves.
_MAX_FIRST_LAYER_ZEROS, _MAX_LATER_LAYER_ZEROS = 30_000, 10_000


def add_network_nodes(
    graph: GraphBuilder, inputs: EncodedTensors, networks: Sequence[Network]
) -> tuple[str, list[int]]:
    """Return a tensor with the logits of all `networks` side by side, and the order of those."""

    def can_share_first_layer(indices: list[int]) -> bool:
        group = [networks[index] for index in indices]
        segment_counts = [len(network.piecewise_encoding) for network in group]
        zero_counts = len(_merge_encodings(group)[0]) - np.array(segment_counts)
        is_cheap = zero_counts @ _count_units(group) <= _MAX_FIRST_LAYER_ZEROS
        return is_cheap and len({network.reads_tokens for network in group}) == 1

    def can_share_later_layers(indices: list[int]) -> bool:
        group = [networks[index] for index in indices]
        if len({len(network.weights) for network in group}) > 1:
            return False
        shapes = np.array([[weights.shape for weights in n.weights] for n in group])[:, 1:]
        zero_count = shapes.sum(axis=0).prod(axis=1).sum() - shapes.prod(axis=2).sum()
        activations = {network.activation for network in group if len(network.weights) > 1}
        return len(activations) <= 1 and zero_count <= _MAX_LATER_LAYER_ZEROS

    logits: list[str] = []
    order: list[int] = []
    for indices in _group_greedily(list(range(len(networks))), can_share_first_layer):
        later_groups = _group_greedily(indices, can_share_later_layers)
        order += (indices := [index for group in later_groups for index in group])
        tensors = [_add_first_layers(graph, inputs, [networks[index] for index in indices])]
        groups = [[networks[index] for index in group] for group in later_groups]
        if len(groups) > 1:
            tensors = graph.split_columns(
                tensors[0], [sum(_count_units(group)) for group in groups]
            )
        logits += map(partial(_add_later_layers, graph), tensors, groups, strict=True)
    return graph.concatenate_columns(logits), order


def _group_greedily(indices: list[int], can_merge: Callable[[list[int]], bool]) -> list[list[int]]:
    groups: list[list[int]] = []
    for index in indices:
        if group := next((group for group in groups if can_merge([*group, index])), None):
            group.append(index)
        else:
            groups.append([index])
    return groups


def _count_units(networks: Sequence[Network]) -> list[int]:
    return [len(network.biases[0]) for network in networks]


def _merge_encodings(
    networks: Sequence[Network],
) -> tuple[PiecewiseLinearEncoding, list[np.ndarray]]:
    """Return the distinct segments of `networks`, and the indices of each network's among them."""
    encodings = [network.piecewise_encoding for network in networks]
    segments = [np.array([e.source_columns, e.lower_bounds, e.upper_bounds]) for e in encodings]
    (sources, *bounds), indices = np.unique(np.hstack(segments), axis=1, return_inverse=True)
    encoding = PiecewiseLinearEncoding(sources.astype(np.int32), *np.array(bounds, np.float32))
    return encoding, np.split(indices, np.cumsum(list(map(len, encodings)))[:-1])


def _add_first_layers(
    graph: GraphBuilder, inputs: EncodedTensors, networks: Sequence[Network]
) -> str:
    """Return the pre-activations of the first layers of `networks`, side by side."""
    encoding, segment_indices = _merge_encodings(networks)
    dense_count, text_inputs = inputs.dense_input_count, inputs.text_inputs
    encoded_blocks, derived_blocks, text_blocks = [], [], []
    for network, indices in zip(networks, segment_indices, strict=True):
        encoded_network, derived_weights = split_derived_weights(network, dense_count)
        weights = encoded_network.weights[0]
        text_start = len(weights) - text_inputs.count_inputs(network.reads_tokens)
        dense, segments, sparse, text_weights = np.split(
            weights, [dense_count, dense_count + len(indices), text_start]
        )
        encoded_blocks.append(
            np.vstack([dense, _scatter_rows(segments, indices, len(encoding)), sparse])
        )
        derived_indices = inputs.derived_indices[get_derived_features(network)]
        derived_blocks.append(_scatter_rows(derived_weights, derived_indices, inputs.derived_count))
        text_blocks.append(text_weights)
    biases = np.concatenate([network.biases[0] for network in networks])
    merged = Network([np.hstack(encoded_blocks)], [biases], "relu", encoding)
    z = _add_encoded_inputs(graph, inputs, merged)
    if inputs.derived_features and (weights := np.hstack(derived_blocks)).any():
        z = graph.add_node("Gemm", inputs.derived_features, weights, z)
    return text_inputs.add_products(graph, np.hstack(text_blocks), z)


def _scatter_rows(weights: np.ndarray, indices: np.ndarray, row_count: int) -> np.ndarray:
    result = np.zeros((row_count, weights.shape[1]), np.float32)
    np.add.at(result, indices, weights)
    return result


def _add_later_layers(graph: GraphBuilder, z: str, networks: Sequence[Network]) -> str:
    """Return the logits of `networks`, given their first pre-activations `z`."""
    activation = networks[0].activation
    for depth in range(1, len(networks[0].weights)):
        if activation == "silu":
            outputs = graph.add_node("Mul", z, graph.add_node("Sigmoid", z))
        else:
            outputs = graph.add_node(_ACTIVATION_OPERATORS[activation], z)
        weights = block_diag(*(network.weights[depth] for network in networks))
        biases = np.concatenate([network.biases[depth] for network in networks])
        z = graph.add_node("Gemm", outputs, weights, biases)
    return z


def _add_encoded_inputs(graph: GraphBuilder, inputs: EncodedTensors, network: Network) -> str:
    """Return the first layer's pre-activations, without derived features and text."""
    numbers, bias = inputs.numbers, network.biases[0]
    number_count = len(inputs.number_scales)
    weights = network.weights[0][:number_count]
    category_inputs = inputs.category_inputs
    if numbers is not None:
        dense_count = inputs.dense_input_count
        numbers, weights, bias = get_feature_generator(network).add_onnx_nodes(
            graph, numbers, inputs.number_scales, weights, network.weights[0][dense_count:], bias
        )
    if inputs.category_indices is None or category_inputs is None:
        if numbers is None:  # The model has only text columns.
            return graph.add_node("Identity", bias)
        return graph.add_node("Gemm", numbers, weights, bias)
    # The layer is a sum over columns, so each category's contribution is one precomputed row.
    embeddings = next(network.iter_pre_activations(category_inputs)) - network.biases[0]
    # Each categorical feature adds exactly one row, so the bias can be divided among them.
    embeddings += bias / inputs.categorical_feature_count
    selected_embeddings = graph.add_node("Gather", embeddings, inputs.category_indices)
    embedding_sum = graph.add_node("ReduceSum", selected_embeddings, np.array([1]), keepdims=0)
    if numbers is None:
        return embedding_sum
    return graph.add_node("Gemm", numbers, weights, embedding_sum)
