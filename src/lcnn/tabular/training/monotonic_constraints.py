"""From `monotonic_cst`, which names columns, to the signs of a network's inputs."""

import warnings
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from lcnn.common.exceptions import DataWarning
from lcnn.common.formatting import format_list, quote_value
from lcnn.common.parameter_validation import Options, validate_parameter
from lcnn.data.column_names import find_similar_name, match_column_names
from lcnn.data.columns.base import ColumnType
from lcnn.data.columns.ignored import IgnoredColumn
from lcnn.data.preprocessing.encoder import Encoder
from lcnn.data.preprocessing.feature_map import FeatureMap
from lcnn.data.preprocessing.schema import Schema
from lcnn.engine.dataset import EncodedDataset, MonotonicSigns
from lcnn.metrics.decision_rule import find_rarer_class

# Column name -> 1 if the probability of the last class must not decrease with it, or -1.
type ColumnConstraints = dict[str, int]

# Pairs of categories that have an evident order, in lower case.
_ORDERED_PAIRS = {("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y"), ("0", "1")}
# The data contradicts the constraints if their correlation with the label has a lower z-score.
_CONTRADICTION_Z_SCORE = -4


def parse_monotonic_constraints(
    monotonic_cst: Any, schema: Schema, classes: np.ndarray
) -> ColumnConstraints:
    """Validate `monotonic_cst`, and return its nonzero signs by the names in `schema`."""
    if monotonic_cst is None:
        return {}
    names = [column.name for column in schema.columns]
    if hasattr(monotonic_cst, "items"):  # A pandas Series is not a Mapping.
        entries = [(_find_column(key, names), sign) for key, sign in monotonic_cst.items()]
    elif np.shape(monotonic_cst) == (len(names),):
        entries = list(enumerate(monotonic_cst))
    else:
        raise ValueError(
            "monotonic_cst must be a dict from column name to sign, or have a sign for each of the "
            f"{len(names):,} columns; got {monotonic_cst!r}."
        )
    constraints = {}
    for column_index, sign in entries:
        validate_parameter(f"monotonic_cst[{names[column_index]!r}]", sign, Options(-1, 0, 1))
        if sign:
            _get_encoding_direction(schema.columns[column_index])
            constraints[names[column_index]] = int(sign)
    if constraints and len(classes) != 2:
        raise ValueError(
            f"Monotonic constraints need two classes; y has {len(classes)}: "
            f"{format_list(classes.tolist())}."
        )
    return constraints


def build_monotonic_signs(
    constraints: Mapping[str, int], schema: Schema, encoder: Encoder
) -> MonotonicSigns | None:
    """Return the signs of the inputs that `encoder` produces, or None without `constraints`."""
    if not constraints:
        return None
    feature_map = FeatureMap.from_encoder(schema, encoder)
    sources = np.concatenate([feature_map.dense_sources, feature_map.sparse_sources])
    signs = np.zeros(len(sources), np.int8)
    # A column's first input is its value. A later one marks missing values, which have no order.
    for column_index, input_index in zip(*np.unique(sources, return_index=True), strict=True):
        column = schema.columns[column_index]
        if sign := constraints.get(column.name):
            signs[input_index] = sign * _get_encoding_direction(column)
    dense_signs, sparse_signs = np.split(signs, [len(feature_map.dense_sources)])
    # The sparse numbers come first. The inputs after them differ between networks.
    return MonotonicSigns(dense_signs, np.trim_zeros(sparse_signs, "b"))


def find_constrained_features(
    constraints: Mapping[str, int], schema: Schema
) -> tuple[list[int], list[int]]:
    """Return the indices in `ParsedRows.numbers` and `codes` that no derived feature may read."""

    def find_indices(sources: list[int]) -> list[int]:
        names = (schema.columns[column_index].name for column_index in sources)
        return [feature_index for feature_index, name in enumerate(names) if name in constraints]

    return (
        find_indices(schema.numeric_feature_sources),
        find_indices(schema.categorical_feature_sources),
    )


def group_by_direction(constraints: Mapping[str, int]) -> dict[str, list[str]]:
    """Return the columns with which the probability never "falls", and never "rises", if any."""
    names_by_verb: dict[str, list[str]] = {}
    for name, sign in constraints.items():
        names_by_verb.setdefault("falls" if sign > 0 else "rises", []).append(name)
    return names_by_verb


def warn_if_reversed(dataset: EncodedDataset, classes: np.ndarray) -> None:
    """Warn if the constraints appear to describe the rarer class, and that is the first one."""
    if dataset.monotonic_signs is None or find_rarer_class(dataset.labels) == 1:
        return
    trend = dataset.features.dense @ dataset.monotonic_signs.dense
    if not np.ptp(trend):
        return
    if np.corrcoef(trend, dataset.labels)[0, 1] * np.sqrt(len(trend)) < _CONTRADICTION_Z_SCORE:
        first_label, last_label = map(repr, classes.tolist())
        warnings.warn(
            f"The monotonic constraints apply to the probability of {last_label}, and the data "
            f"shows the opposite trend. If they describe {first_label}, reverse them.",
            DataWarning,
            stacklevel=4,
        )


def _find_column(key: Any, names: list[str]) -> int:
    """Return the index of the column named `key` or, if there is none, the integer `key`."""
    (column_index,) = match_column_names([str(key)], names)
    if column_index is not None:
        return column_index
    if isinstance(key, Integral) and int(key) in range(len(names)):
        return int(key)
    similar_name = find_similar_name(str(key), names)
    hint = f"The columns are {format_list(names)}."
    if similar_name is not None:
        hint = f"Did you mean {quote_value(similar_name)}?"
    raise ValueError(f"monotonic_cst has the key {key!r}, which is not a column of X. {hint}")


def _get_encoding_direction(column: ColumnType) -> int:
    """Return 1 if the column's input increases with its value, or -1. Raise if it has no order."""
    # A column may be constant or empty in one cross-validation fold only.
    if isinstance(column, IgnoredColumn) and column.reason not in ("constant", "empty"):
        raise ValueError(
            f"The monotonic constraint on {quote_value(column.name)} has no effect, because the "
            f"column is ignored ({column.reason}). If it is a number, list it in numeric_features "
            "or --numeric."
        )
    is_number = column.is_ordinal and column.numeric_feature_count == 1 and not column.cardinalities
    if is_number or not column.is_used:
        return 1
    categories = tuple(category.lower() for category in getattr(column, "categories", ()))
    for direction in (1, -1):
        if categories[::direction] in _ORDERED_PAIRS:
            return direction
    raise ValueError(
        f"A monotonic constraint needs a numeric or boolean column, but {quote_value(column.name)} "
        f"has the type {column.kind}. Convert it to numbers in the intended order."
    )
