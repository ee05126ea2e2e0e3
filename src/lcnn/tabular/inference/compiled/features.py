"""An encoder and derived features, packed for the kernels.

A row's cells are its numbers, then its category codes.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from lcnn.data.preprocessing.encoder import Encoder
from lcnn.tabular.features.derived.arithmetic import OPERATORS
from lcnn.tabular.features.derived.features import DerivedFeatures
from lcnn.tabular.features.derived.group_tables import HASH_COEFFICIENTS
from lcnn.tabular.inference.compiled.hash_index import build_hash_index
from lcnn.tabular.inference.kernels.layout import Derivation, Encoding, TableRecord


def pack_encoder(encoder: Encoder, first_code_cell: int) -> Encoding:
    """Return the `Encoding` of the dense numbers, which are the first cells, and the categories."""
    number_count, segments = encoder.dense_number_count, encoder.quantile_map.segments
    offsets = np.zeros(len(encoder.center))
    offsets[encoder.quantile_map.feature_indices] = segments.offsets
    factors = segments.widths**-0.5  # The reciprocal of a denormal width would overflow.
    indicator_cells = encoder.missing_indicator_indices.astype(np.int64)
    features = np.concatenate([encoder.binary_feature_indices, encoder.one_hot_feature_indices])
    first_rows = np.concatenate(
        [0 * encoder.binary_feature_indices, 1 + encoder.one_hot_offsets[:-1]]
    )
    return Encoding(
        np.column_stack([encoder.center, encoder.multiplier, offsets]),
        number_count,
        segments.feature_indices.searchsorted(np.arange(number_count + 1)),
        np.column_stack([segments.starts, factors, segments.heights]),
        bool(encoder.is_scaled),
        indicator_cells,
        len(indicator_cells),
        np.column_stack([first_code_cell + features, encoder.cardinalities[features], first_rows]),
        len(features),
    )


def pack_derived_features(
    inputs_by_set: Mapping[DerivedFeatures, np.ndarray],
    number_cells: Mapping[int, int],
    code_cells: Sequence[int],
) -> Derivation:
    """Return the `Derivation` of each set's inputs, given the cell of each feature of the rows."""
    token_indices: dict[int, int] = {}
    tables: list[TableRecord] = []
    terms: list[tuple[int, int]] = []
    operations, scalings = [], []
    slots, values = [np.empty(0, np.int64)], [np.empty(0, np.float32)]
    for features, input_indices in inputs_by_set.items():
        cells = [number_cells[index] for index in features.numeric_indices]
        cells += [code_cells[index] for index in features.categorical_indices]
        feature_index = 0
        for table in features.tables:
            row_numbers = 1 + np.arange(len(table.values))
            table_slots, bucket_count = build_hash_index(table.hashes, row_numbers)
            record = TableRecord(
                terms_start=len(terms),
                terms_stop=len(terms) + len(table.cell_indices),
                hash_range=table.hash_range,
                slots_start=sum(map(len, slots)),
                bucket_count=bucket_count,
                values_start=sum(map(len, values)),
                first_input=input_indices[feature_index],
                feature_count=table.values.shape[1],
            )
            for position, cell in enumerate(table.cell_indices):
                token_index = token_indices.setdefault(cells[cell], len(token_indices))
                terms.append((token_index, HASH_COEFFICIENTS[position]))
            tables.append(record)
            slots.append(table_slots)
            values.append(np.append(np.zeros(record.feature_count, np.float32), table.values))
            feature_index += record.feature_count
        for feature, index in zip(features.arithmetic, input_indices[feature_index:], strict=True):
            left, right = (cells[cell] for cell in feature.cell_indices)
            operations.append((list(OPERATORS).index(feature.operator), left, right, index))
            scalings.append((feature.center, feature.multiplier))
    return Derivation(
        np.array(list(token_indices), np.int64),
        len(token_indices),
        np.array(tables, np.int64),
        len(tables),
        np.array(terms, np.int64),
        np.concatenate(slots),
        np.concatenate(values, dtype=np.float32),
        np.array(operations, np.int64),
        np.array(scalings, np.float64),
        len(operations),
    )
