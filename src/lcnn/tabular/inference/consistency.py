"""Checks that a model's shapes and indices agree. The kernels and SciPy check no bounds."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from lcnn.data.preprocessing.encoder import Encoder
from lcnn.engine.network import ACTIVATIONS, Network
from lcnn.tabular.features.derived.arithmetic import OPERATORS
from lcnn.tabular.features.derived.features import DerivedFeatures, get_derived_features
from lcnn.tabular.features.derived.group_tables import MAX_KEY_LENGTH
from lcnn.theory.calibration import Calibration

# A member's networks, calibration and weight. A mixture's calibration has no networks.
type Member = tuple[Sequence[Network], Calibration, float]


def check_consistency(encoder: Encoder, members: Sequence[Member], class_count: int) -> None:
    """Raise ValueError unless `encoder` and `members` form a model of `class_count` classes."""
    _check_encoder(encoder)
    _check_range("The number of classes", class_count, 2, np.inf)
    for index, (networks, calibration, _) in enumerate(members):
        if not networks and not 0 < index == len(members) - 1:
            raise ValueError(f"Member {index} has no networks.")
        if calibration.offsets:
            _check_shape("A calibration's offsets", calibration.offsets, class_count)
        for network in networks:
            is_mirrored = calibration.loss == "squared" and class_count == 2
            has_one_output = is_mirrored and len(networks[0].biases[-1]) == 1
            _check_network(network, encoder, 1 if has_one_output else class_count)


def _check_shape(name: str, array: ArrayLike, *expected_shape: int) -> None:
    if np.shape(array) != expected_shape:
        raise ValueError(f"{name} must have the shape {expected_shape}; got {np.shape(array)}.")


def _check_range(name: str, values: ArrayLike, start: int, stop: float) -> None:
    values = np.asarray(values)
    is_invalid = (values < start) | (values >= stop) | (values.dtype.kind not in "iu")
    if is_invalid.any():
        raise ValueError(
            f"{name} must be integers in [{start}, {stop}); got {values[is_invalid][0]}."
        )


def _check_encoder(encoder: Encoder) -> None:
    number_count, knots = len(encoder.center), encoder.quantile_map
    for array in (encoder.center, encoder.multiplier):
        _check_shape("The encoder's scaling", array, number_count)
    for array in (knots.knot_features, knots.knot_inputs, knots.knot_outputs):
        _check_shape("The knots", array, len(knots.knot_features))
    _check_range("The knots' features", knots.knot_features, 0, number_count)
    _check_range("The steps between the knots' features", np.diff(knots.knot_features), 0, np.inf)
    _check_range("The number of dense numbers", encoder.dense_number_count, 0, np.inf)
    indicator_indices = encoder.missing_indicator_indices
    _check_range("The missing-value indicators", indicator_indices, 0, encoder.dense_number_count)
    _check_range("The cardinalities", encoder.cardinalities, 0, 2**24)
    for text_encoder in encoder.text_encoders:
        token_count, projection = len(text_encoder.tokens), text_encoder.projection
        _check_shape("The token weights", text_encoder.weights, token_count)
        _check_shape("The token projection", projection, token_count, projection.shape[-1])


def _check_network(network: Network, encoder: Encoder, output_count: int) -> None:
    if network.activation not in ACTIVATIONS:
        raise ValueError(f"A network has the unknown activation {network.activation!r}.")
    encoding, derived_features = network.piecewise_encoding, get_derived_features(network)
    _check_derived_features(derived_features, encoder)
    dense_count = encoder.dense_input_count + derived_features.n_features
    for array in (encoding.source_columns, encoding.lower_bounds, encoding.upper_bounds):
        _check_shape("A network's segments", array, len(encoding))
    _check_range("The segments' columns", encoding.source_columns, 0, dense_count)
    width = dense_count + len(encoding) + int(encoder.one_hot_offsets[-1])
    width += len(encoder.center) - encoder.dense_number_count
    for token_count, component_count in (text.projection.shape for text in encoder.text_encoders):
        width += component_count + token_count * network.reads_tokens
    unit_counts = [*(max(1, len(biases)) for biases in network.biases[:-1]), output_count]
    for weights, biases, unit_count in zip(
        network.weights, network.biases, unit_counts, strict=True
    ):
        _check_shape("A layer's weights", weights, width, unit_count)
        _check_shape("A layer's biases", biases, width := unit_count)


def _check_derived_features(features: DerivedFeatures, encoder: Encoder) -> None:
    if not features.n_features:
        return
    numeric_indices, categorical_indices = features.numeric_indices, features.categorical_indices
    is_sparse = encoder.sparse_feature_indices is not None
    number_count = np.inf if is_sparse else len(encoder.center)
    _check_range("The derived features' numbers", numeric_indices, 0, number_count)
    _check_range(
        "The derived features' categories", categorical_indices, 0, len(encoder.cardinalities)
    )
    cells = [cell for cells in features.feature_cells for cell in cells]
    _check_range(
        "The derived features' cells", cells, 0, len(numeric_indices + categorical_indices)
    )
    for table in features.tables:
        _check_range("A table's key length", len(table.cell_indices), 1, MAX_KEY_LENGTH + 1)
        _check_range("A table's hash range", table.hash_range, 1, 2**32)
        _check_range("A table's hashes", table.hashes, 0, table.hash_range)
        _check_shape(
            "A table's values", table.values, table.hashes.size, max(1, table.values.shape[-1])
        )
    for feature in features.arithmetic:
        _check_shape("An arithmetic feature's cells", feature.cell_indices, 2)
        if feature.operator not in OPERATORS:
            raise ValueError(
                f"An arithmetic feature has the unknown operator {feature.operator!r}."
            )
