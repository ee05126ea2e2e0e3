"""The ONNX nodes of `QuantileMap`."""

import numpy as np

from lcnn.data.preprocessing.quantile_map import QuantileMap
from lcnn.tabular.onnx.graph_builder import GraphBuilder


def add_quantile_map_nodes(
    graph: GraphBuilder, numbers: str, quantile_map: QuantileMap, feature_count: int
) -> str:
    """Return `quantile_map.transform_dense` of the float64 tensor `numbers`."""
    mapped_indices, segments = quantile_map.feature_indices, quantile_map.segments
    if not len(mapped_indices):
        return numbers
    # One row of segments per feature, padded with segments of height 0, so that one sum suffices.
    segment_counts = np.diff(segments.first_indices, append=len(segments.starts))
    positions = np.arange(segment_counts.max())
    is_segment = positions < segment_counts[:, None]
    padded_indices = segments.first_indices[:, None] + positions * is_segment
    values = graph.gather_columns(numbers, segments.feature_indices[padded_indices])
    values = graph.add_node("Sub", values, segments.starts[padded_indices])
    values = graph.add_node("Div", values, segments.widths[padded_indices])
    values = graph.add_node("Clip", values, np.float64(0), np.float64(1))
    values = graph.add_node("Mul", values, segments.heights[padded_indices] * is_segment)
    values = graph.add_node("ReduceSum", values, np.array([2]), keepdims=0)
    values = graph.add_node("Add", values, segments.offsets)
    source_indices = np.arange(feature_count)
    source_indices[mapped_indices] = feature_count + np.arange(len(mapped_indices))
    return graph.gather_columns(graph.concatenate_columns([numbers, values]), source_indices)
