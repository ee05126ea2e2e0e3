"""The ONNX nodes of `Schema` and `Encoder`: from raw columns to the first layer's inputs."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lcnn.data.columns.base import ColumnType
from lcnn.data.columns.numeric import NumericColumn
from lcnn.data.columns.text import TextColumn
from lcnn.data.parsing.categories import UNSEEN_CODE
from lcnn.data.preprocessing.encoder import CLIP_LIMIT, SATURATION_LIMIT, Encoder
from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.quantile_map import QuantileMap
from lcnn.data.preprocessing.schema import Schema
from lcnn.engine.dataset import FeatureMatrix
from lcnn.tabular.features.derived.features import DerivedFeatures
from lcnn.tabular.onnx.derived_features import add_derived_feature_nodes, merge_derived_features
from lcnn.tabular.onnx.graph_builder import DOUBLE, FLOAT, STRING, GraphBuilder
from lcnn.tabular.onnx.quantile_map import add_quantile_map_nodes
from lcnn.tabular.onnx.text import TextInputs, add_text_nodes

MATRIX_INPUT, NUMBERS_INPUT, TEXTS_INPUT = "X", "numbers", "texts"

# A steeper generated feature would amplify float32 rounding errors into the probabilities.
_MAX_APPROXIMATE_SLOPE = 50
# Scaler's parameters are float32, so their decimal exponents must stay well below 38.
_MAX_SCALER_EXPONENT = 30
# Beyond this many scale units from 0, a center loses too much precision as a float32.
_MAX_SCALED_CENTER = 4


class EncodedTensors(NamedTuple):
    """The encoded rows in the graph. A part that the model does not have is None.

    Attributes
    ----------
    numbers : str or None
        A tensor of the scaled numeric features, followed by the missing-value indicators.
    number_scales : ndarray
        The factors that turn `numbers` into the encoder's inputs.
    category_indices : str or None
        A tensor that gives, for each categorical feature, a row of `category_inputs`.
    categorical_feature_count : int
    category_inputs : FeatureMatrix or None
        The encoder's inputs with no category active, then with each category active by itself.
    derived_features : str or None
        A tensor of all `derived_count` derived features.
    derived_indices : mapping of DerivedFeatures to ndarray
        The columns of each set of derived features.
    text_inputs : TextInputs
    """

    numbers: str | None
    number_scales: np.ndarray
    category_indices: str | None = None
    categorical_feature_count: int = 0
    category_inputs: FeatureMatrix | None = None
    derived_features: str | None = None
    derived_count: int = 0
    derived_indices: Mapping[DerivedFeatures, np.ndarray] = {}
    text_inputs: TextInputs = TextInputs()

    @property
    def dense_input_count(self) -> int:
        """The width of the encoder's dense inputs."""
        if self.category_inputs is None:
            return len(self.number_scales)
        return self.category_inputs.dense.shape[1]


def add_preprocessing_nodes(
    graph: GraphBuilder,
    schema: Schema,
    encoder: Encoder,
    packed: bool,
    max_slope: float,
    derived_features: Sequence[DerivedFeatures],
) -> EncodedTensors:
    """Declare the inputs and encode them. `max_slope` is that of the steepest generated feature."""
    multipliers = encoder.multiplier[encoder.multiplier > 0]
    is_exact = (
        not encoder.is_scaled
        or max_slope > _MAX_APPROXIMATE_SLOPE
        or bool((abs(np.log10(multipliers)) > _MAX_SCALER_EXPONENT).any())
    )
    number_scales = np.repeat(
        [1.0 if is_exact else CLIP_LIMIT, 1],
        [len(encoder.multiplier), len(encoder.missing_indicator_indices)],
    )
    numbers = features = None
    if schema.numeric_feature_sources:
        features = _add_numeric_features(graph, schema, packed)
        numbers = _add_encoder_nodes(graph, features, encoder, is_exact)
    tensors = EncodedTensors(numbers, number_scales)
    if columns := [column for column in schema.used_columns if not column.numeric_feature_count]:
        strings = _add_inputs(graph, columns, STRING, TEXTS_INPUT if packed else None)
        if encoder.text_encoders:
            indices, text_inputs = _add_categories_and_texts(graph, strings, columns, encoder)
        else:
            indices, text_inputs = _add_column_type_nodes(graph, strings, columns), TextInputs()
        tensors = tensors._replace(category_indices=indices, text_inputs=text_inputs)
    if schema.cardinalities:
        tensors = tensors._replace(
            categorical_feature_count=len(schema.cardinalities),
            category_inputs=_encode_each_category(encoder),
        )
    merged, indices_by_set = merge_derived_features(derived_features)
    if merged.n_features:
        sources = features, tensors.category_indices, encoder.cardinalities
        tensors = tensors._replace(
            derived_features=add_derived_feature_nodes(graph, merged, *sources)
        )
    return tensors._replace(derived_count=merged.n_features, derived_indices=indices_by_set)


def _add_numeric_features(graph: GraphBuilder, schema: Schema, packed: bool) -> str:
    """Declare the float64 inputs, and return the tensor that equals `ParsedRows.numbers`."""
    columns = [column for column in schema.columns if column.numeric_feature_count]
    if not schema.has_column_names and all(
        isinstance(column, NumericColumn) for column in schema.used_columns
    ):
        # An array has no column names, so it is one input, as in `predict`.
        width = len(schema.columns)
        values = graph.add_input(MATRIX_INPUT, DOUBLE, width, NumericColumn.onnx_description)
        if len(columns) < width:
            values = graph.gather_columns(values, schema.numeric_feature_sources)
    else:
        values = _add_inputs(graph, columns, DOUBLE, NUMBERS_INPUT if packed else None)
    return _add_column_type_nodes(graph, values, columns)


def _add_inputs(
    graph: GraphBuilder, columns: Sequence[ColumnType], element_type: int, packed_name: str | None
) -> str:
    """Declare one input per column, or a single one named `packed_name`. Return all columns."""
    if packed_name:
        graph.metadata[packed_name] = json.dumps([column.name for column in columns])
        description = "; or ".join(dict.fromkeys(column.onnx_description for column in columns))
        return graph.add_input(packed_name, element_type, len(columns), description)
    return graph.concatenate_columns(
        [
            graph.add_input(column.name, element_type, 1, column.onnx_description)
            for column in columns
        ]
    )


def _add_column_type_nodes(graph: GraphBuilder, values: str, columns: Sequence[ColumnType]) -> str:
    """Add each type's nodes once for all of its `columns`. Return the features in column order."""
    indices_by_type: dict[type[ColumnType], list[int]] = defaultdict(list)
    for column_index, column in enumerate(columns):
        indices_by_type[type(column)].append(column_index)
    tensors, source_indices = [], []
    for column_type, column_indices in indices_by_type.items():
        is_only_type = len(indices_by_type) == 1
        type_values = values if is_only_type else graph.gather_columns(values, column_indices)
        type_columns = [columns[column_index] for column_index in column_indices]
        feature_tensors = column_type.add_onnx_nodes(graph, type_values, type_columns)
        tensors += feature_tensors
        source_indices += column_indices * len(feature_tensors)
    features = graph.concatenate_columns(tensors)
    if source_indices == sorted(source_indices):
        return features
    return graph.gather_columns(features, np.argsort(source_indices, kind="stable"))


def _add_categories_and_texts(
    graph: GraphBuilder, strings: str, columns: Sequence[ColumnType], encoder: Encoder
) -> tuple[str | None, TextInputs]:
    """Return `category_indices` and `text_inputs`, given the `strings` of `columns`."""
    text_encoders, text_tensors = iter(encoder.text_encoders), []
    index_tensors, offset = [], 0
    for column_index, column in enumerate(columns):
        cells = graph.gather_columns(strings, [column_index])
        if isinstance(column, TextColumn):
            text_tensors.append(add_text_nodes(graph, cells, column, next(text_encoders)))
            local_indices = text_tensors[-1].category_indices
        else:
            (local_indices,) = column.add_onnx_nodes(graph, cells, [column])
        if local_indices is not None:
            code_count = column.cardinalities[0] + 1
            table = np.r_[0, offset + 1 + np.arange(code_count)]  # 0 means unseen in any column.
            index_tensors.append(graph.add_node("Gather", table, local_indices))
            offset += code_count
    category_indices = graph.concatenate_columns(index_tensors) if index_tensors else None
    return category_indices, TextInputs.from_columns(graph, text_tensors)


def _add_encoder_nodes(graph: GraphBuilder, numbers: str, encoder: Encoder, is_exact: bool) -> str:
    """Encode `numbers` as `Encoder.transform` does: bitwise if `is_exact`, else over CLIP_LIMIT."""
    if encoder.sparse_feature_indices is not None:
        numbers = graph.gather_columns(numbers, encoder.sparse_feature_indices)
    indicators = []
    if len(encoder.missing_indicator_indices):
        nullable_numbers = graph.gather_columns(numbers, encoder.missing_indicator_indices)
        indicators = [graph.add_node("Cast", graph.add_node("IsNaN", nullable_numbers), to=FLOAT)]
    numbers = add_quantile_map_nodes(graph, numbers, encoder.quantile_map, len(encoder.center))
    add_scaling = _add_exact_scaling if is_exact else _add_approximate_scaling
    return graph.concatenate_columns([add_scaling(graph, numbers, encoder), *indicators])


def _add_exact_scaling(graph: GraphBuilder, numbers: str, encoder: Encoder) -> str:
    numbers = graph.add_node("Sub", numbers, encoder.center.astype(np.float64))
    numbers = graph.add_node("Mul", numbers, encoder.multiplier.astype(np.float64))
    values = _add_zero_imputer(graph, graph.add_node("Cast", numbers, to=FLOAT))
    values = graph.add_node("Clip", values, -SATURATION_LIMIT, SATURATION_LIMIT)
    if not encoder.is_scaled:
        return values
    squares = graph.add_scaler(graph.add_node("Mul", values, values), 1 / CLIP_LIMIT**2)
    denominators = graph.add_node("Sqrt", graph.add_scaler(squares, 1, offset=-1))
    return graph.add_node("Div", values, denominators)


def _add_approximate_scaling(graph: GraphBuilder, numbers: str, encoder: Encoder) -> str:
    """Compute the smooth clip x / √(1 + x²) as sin(arctan x), with a third of the nodes."""
    center = encoder.center.astype(np.float64)
    is_out_of_range = abs(center) > 10.0**_MAX_SCALER_EXPONENT
    if is_out_of_range.any() or (abs(center) * encoder.multiplier > _MAX_SCALED_CENTER).any():
        numbers, center = graph.add_node("Sub", numbers, center), 0 * center
    values = graph.add_scaler(numbers, encoder.multiplier / CLIP_LIMIT, offset=center)
    return graph.add_node("Sin", graph.add_node("Atan", _add_zero_imputer(graph, values)))


def _add_zero_imputer(graph: GraphBuilder, values: str) -> str:
    return graph.add_node(
        "Imputer", values, replaced_value_float=np.nan, imputed_value_floats=[0.0]
    )


def _encode_each_category(encoder: Encoder) -> FeatureMatrix:
    """Return `EncodedTensors.category_inputs`, in the order of `CategoricalColumn`'s indices."""
    code_counts = encoder.cardinalities + 1
    codes = np.full((1 + code_counts.sum(), len(code_counts)), UNSEEN_CODE, np.int32)
    feature_indices = np.repeat(np.arange(len(code_counts)), code_counts)
    active_codes = np.concatenate([np.arange(code_count) for code_count in code_counts])
    codes[np.arange(1, len(codes)), feature_indices] = active_codes
    # Without a quantile map, a number that equals its center is encoded as 0.
    centers = np.broadcast_to(encoder.center, (len(codes), len(encoder.center)))
    encoder = replace(encoder, quantile_map=QuantileMap(), text_encoders=())
    return encoder.transform(ParsedRows(centers, codes))
