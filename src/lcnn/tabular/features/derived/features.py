"""Fitted derived features, and the network that reads them."""

import hashlib
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from lcnn.data.preprocessing.parsed_rows import ParsedRows
from lcnn.data.preprocessing.schema import Schema
from lcnn.engine.dataset import FeatureMatrix
from lcnn.engine.network import Network
from lcnn.tabular.features.derived.arithmetic import (
    PARAMETERS_PER_FEATURE,
    ArithmeticFeature,
    MergedArithmetic,
)
from lcnn.tabular.features.derived.group_tables import GroupTable, MergedTables

# The values of the `feature_generators` parameter.
GENERATOR_NAMES = ("values", "crosses", "subsets", "counts", "group_means", "arithmetic")
# Rows are processed in blocks of this size, so that temporary arrays stay in the CPU cache.
BLOCK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class DerivedFeatures:
    """Dense inputs that are computed from parsed rows: those of `tables`, then `arithmetic`.

    A row's cells are its numeric features at `numeric_indices`, followed by the codes of its
    categorical features at `categorical_indices`.
    """

    numeric_indices: tuple[int, ...] = ()
    categorical_indices: tuple[int, ...] = ()
    tables: tuple[GroupTable, ...] = ()
    arithmetic: tuple[ArithmeticFeature, ...] = ()

    def __getstate__(self) -> dict[str, object]:
        """Omit the cached properties from a pickle."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DerivedFeatures) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    @cached_property
    def _digest(self) -> bytes:
        """Identifies the content, since a worker process returns a copy for each network."""
        keys = [(table.cell_indices, table.hash_range) for table in self.tables]
        description = self.numeric_indices, self.categorical_indices, self.arithmetic, keys
        arrays = [table.hashes.tobytes() + table.values.tobytes() for table in self.tables]
        return hashlib.sha256(b"".join([repr(description).encode(), *arrays])).digest()

    @cached_property
    def n_features(self) -> int:
        """The number of dense inputs."""
        return sum(table.values.shape[1] for table in self.tables) + len(self.arithmetic)

    @property
    def n_parameters(self) -> int:
        """The number of stored values that `transform` needs."""
        n_table_parameters = sum(table.n_parameters for table in self.tables)
        return n_table_parameters + PARAMETERS_PER_FEATURE * len(self.arithmetic)

    @property
    def feature_cells(self) -> list[tuple[int, ...]]:
        """The indices of the cells that each feature reads."""
        table_cells = [table.cell_indices for table in self.tables for _ in table.values.T]
        return table_cells + [feature.cell_indices for feature in self.arithmetic]

    @cached_property
    def merged_tables(self) -> MergedTables:
        """`tables`, which must not be empty, in the form that is evaluated."""
        n_cells = len(self.numeric_indices) + len(self.categorical_indices)
        return MergedTables.from_tables(self.tables, n_cells)

    @cached_property
    def merged_arithmetic(self) -> MergedArithmetic:
        """`arithmetic`, which must not be empty, in the form that is evaluated."""
        return MergedArithmetic.from_features(self.arithmetic)

    def transform(self, rows: ParsedRows) -> np.ndarray:
        """Return the float32 features of `rows`."""
        values = np.empty((len(rows), self.n_features), np.float32)
        n_table_features = self.n_features - len(self.arithmetic)
        for start in range(0, len(rows), BLOCK_ROWS):
            block_rows = rows.take_rows(slice(start, start + BLOCK_ROWS))
            block = gather_cells(block_rows, self.numeric_indices, self.categorical_indices)
            out = values[start : start + BLOCK_ROWS]
            if self.tables:
                out[:, :n_table_features] = self.merged_tables.look_up_features(block)
            if self.arithmetic:
                out[:, n_table_features:] = self.merged_arithmetic.compute_features(block)
        return values

    def append_to(self, features: FeatureMatrix, rows: ParsedRows) -> FeatureMatrix:
        """Return `features`, the encoding of `rows`, with these features after its dense inputs."""
        return append_dense(features, self.transform(rows)) if self.n_features else features

    def get_cell_sources(self, schema: Schema) -> list[int]:
        """Return, for each cell, the index of its column in `schema.columns`."""
        sources = [schema.numeric_feature_sources[index] for index in self.numeric_indices]
        sources += [schema.categorical_feature_sources[index] for index in self.categorical_indices]
        return sources

    def get_source_columns(self, schema: Schema) -> list[tuple[int, ...]]:
        """Return, for each feature, the indices in `schema.columns` of the columns it reads."""
        sources = self.get_cell_sources(schema)
        return [tuple(sorted({sources[cell] for cell in cells})) for cells in self.feature_cells]


NO_DERIVED_FEATURES = DerivedFeatures()


@dataclass(frozen=True)
class AugmentedNetwork(Network):
    """A network whose dense inputs are the encoder's, followed by `derived_features`."""

    derived_features: DerivedFeatures = field(kw_only=True)


def attach_derived_features(network: Network, derived_features: DerivedFeatures) -> Network:
    """Return `network`, which was trained with `derived_features`, as one that carries them."""
    if not derived_features.n_features:
        return network
    return AugmentedNetwork(**_get_network_fields(network), derived_features=derived_features)


def get_derived_features(network: Network) -> DerivedFeatures:
    """Return the derived features that `network` reads, which may be none."""
    if isinstance(network, AugmentedNetwork):
        return network.derived_features
    return NO_DERIVED_FEATURES


def split_derived_weights(network: Network, n_encoded: int) -> tuple[Network, np.ndarray]:
    """Return `network` without its derived inputs, and their weights in the first layer.

    `n_encoded` is the number of the encoder's dense inputs, which precede them.
    """
    rows = slice(n_encoded, n_encoded + get_derived_features(network).n_features)
    weights = [np.delete(network.weights[0], rows, axis=0), *network.weights[1:]]
    network_fields: dict[str, Any] = _get_network_fields(network) | {"weights": weights}
    return Network(**network_fields), network.weights[0][rows]


def _get_network_fields(network: Network) -> dict[str, Any]:
    return {field.name: getattr(network, field.name) for field in fields(Network)}


def append_dense(features: FeatureMatrix, values: np.ndarray) -> FeatureMatrix:
    """Return `features` with the columns of `values` after its dense inputs."""
    return features._replace(dense=np.concatenate([features.dense, values], axis=1))


def gather_cells(
    rows: ParsedRows, numeric_indices: tuple[int, ...], categorical_indices: tuple[int, ...]
) -> np.ndarray:
    """Return the given numeric features and category codes as one float64 array."""
    numbers = rows.numbers[:, np.array(numeric_indices, np.intp)]
    numbers = numbers if isinstance(numbers, np.ndarray) else numbers.toarray()
    return np.concatenate([numbers, rows.codes[:, categorical_indices]], axis=1, dtype=np.float64)
