"""The ONNX nodes of `DerivedFeatures`. They repeat its float64 and integer arithmetic exactly."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from lcnn.data.parsing.categories import UNSEEN_CODE
from lcnn.tabular.features.derived.arithmetic import (
    FEATURE_LIMIT,
    MAX_DEVIATION,
    OPERATORS,
    MergedArithmetic,
)
from lcnn.tabular.features.derived.features import NO_DERIVED_FEATURES, DerivedFeatures
from lcnn.tabular.features.derived.group_tables import (
    HASH_PRIME,
    MISSING_TOKEN,
    TOKEN_SCALE,
    MergedTables,
)
from lcnn.tabular.onnx.graph_builder import DOUBLE, FLOAT, GraphBuilder

_ONNX_OPERATORS = {"difference": "Sub", "ratio": "Div", "product": "Mul", "sum": "Add"}


def merge_derived_features(
    feature_sets: Sequence[DerivedFeatures],
) -> tuple[DerivedFeatures, dict[DerivedFeatures, np.ndarray]]:
    """Return one set with all features, and the indices of each of `feature_sets` in it."""
    numeric = sorted({index for features in feature_sets for index in features.numeric_indices})
    categorical = sorted({i for features in feature_sets for i in features.categorical_indices})
    tables, arithmetic, indices_by_set = [], [], {NO_DERIVED_FEATURES: np.arange(0)}
    table_index = 0
    arithmetic_index = sum(
        features.n_features - len(features.arithmetic) for features in feature_sets
    )
    for features in feature_sets:
        cells = [numeric.index(index) for index in features.numeric_indices]
        cells += [len(numeric) + categorical.index(index) for index in features.categorical_indices]
        for table in features.tables:
            tables.append(replace(table, cell_indices=tuple(cells[i] for i in table.cell_indices)))
        for feature in features.arithmetic:
            arithmetic.append(
                feature._replace(cell_indices=tuple(cells[i] for i in feature.cell_indices))
            )
        table_stop = table_index + features.n_features - len(features.arithmetic)
        arithmetic_stop = arithmetic_index + len(features.arithmetic)
        indices_by_set[features] = np.r_[table_index:table_stop, arithmetic_index:arithmetic_stop]
        table_index, arithmetic_index = table_stop, arithmetic_stop
    merged = DerivedFeatures(tuple(numeric), tuple(categorical), tuple(tables), tuple(arithmetic))
    return merged, indices_by_set


def add_derived_feature_nodes(
    graph: GraphBuilder,
    features: DerivedFeatures,
    numbers: str | None,
    category_indices: str | None,
    cardinalities: np.ndarray,
) -> str:
    """Return `features.transform` of the rows.

    `numbers` equals `ParsedRows.numbers`, and `category_indices` is as in `EncodedTensors`.
    """
    blocks = []
    if features.numeric_indices:
        assert numbers is not None
        blocks.append(graph.gather_columns(numbers, features.numeric_indices))
    if features.categorical_indices:
        assert category_indices is not None
        offsets = np.cumsum([1, *(cardinalities + 1)])[list(features.categorical_indices)]
        indices = graph.gather_columns(category_indices, features.categorical_indices)
        codes = graph.add_node("Sub", graph.add_node("Cast", indices, to=DOUBLE), 1.0 * offsets)
        blocks.append(graph.add_node("Max", codes, np.float64(UNSEEN_CODE)))
    cells, blocks = graph.concatenate_columns(blocks), []
    if features.tables:
        blocks.append(_add_table_lookup(graph, cells, features.merged_tables))
    if features.arithmetic:
        blocks.append(_add_arithmetic(graph, cells, features.merged_arithmetic))
    return graph.concatenate_columns(blocks)


def _add_table_lookup(graph: GraphBuilder, cells: str, tables: MergedTables) -> str:
    is_integer = graph.add_node("Equal", graph.add_node("Floor", cells), cells)
    rounded = graph.add_node("Cast", graph.add_node("Cast", cells, to=FLOAT), to=DOUBLE)
    tokens = graph.add_node("Where", is_integer, cells, rounded)
    tokens = graph.add_node("Mul", tokens, np.float64(TOKEN_SCALE))
    tokens = graph.add_node("Mod", tokens, np.float64(HASH_PRIME), fmod=1)
    tokens = graph.add_node(
        "Cast", _replace_nan(graph, tokens, MISSING_TOKEN), to=TensorProto.INT64
    )
    hashes = graph.add_node("MatMul", tokens, tables.coefficients)
    hashes = graph.add_node("Mod", hashes, np.int64(HASH_PRIME))
    hashes = graph.add_node("Mod", hashes, tables.hash_ranges)
    row_numbers = graph.add_node(
        "LabelEncoder",
        graph.add_node("Add", hashes, tables.hash_offsets),
        keys_int64s=tables.hashes.tolist(),
        values_int64s=tables.row_numbers.tolist(),
        default_int64=0,
    )
    row_numbers = graph.gather_columns(row_numbers, tables.feature_tables)
    indices = graph.add_node("Add", row_numbers, tables.feature_offsets)
    return graph.add_node("Gather", tables.values, indices)


def _add_arithmetic(graph: GraphBuilder, cells: str, arithmetic: MergedArithmetic) -> str:
    left = graph.gather_columns(cells, arithmetic.left_indices)
    right = graph.gather_columns(cells, arithmetic.right_indices)
    results = [graph.add_node(_ONNX_OPERATORS[name], left, right) for name in OPERATORS]
    values = graph.gather_columns(graph.concatenate_columns(results), arithmetic.result_indices)
    values = graph.add_node("Sub", values, arithmetic.centers)
    values = _replace_nan(graph, graph.add_node("Mul", values, arithmetic.multipliers), 0)
    values = graph.add_node("Clip", values, np.float64(-MAX_DEVIATION), np.float64(MAX_DEVIATION))
    denominators = graph.add_node("Add", graph.add_node("Abs", values), np.float64(1))
    values = graph.add_node("Mul", values, np.float64(FEATURE_LIMIT))
    return graph.add_node("Cast", graph.add_node("Div", values, denominators), to=FLOAT)


def _replace_nan(graph: GraphBuilder, values: str, replacement: float) -> str:
    return graph.add_node("Where", graph.add_node("IsNaN", values), np.float64(replacement), values)
