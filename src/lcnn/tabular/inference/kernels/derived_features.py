"""`DerivedFeatures.transform` of a block, for all of a model's derived features at once."""

import math
from typing import Any

import numpy as np

from lcnn.tabular.features.derived.arithmetic import FEATURE_LIMIT, MAX_DEVIATION, OPERATORS
from lcnn.tabular.features.derived.group_tables import HASH_PRIME, MISSING_TOKEN, TOKEN_SCALE
from lcnn.tabular.inference.kernels.intrinsics import (
    compile_exact_kernel,
    define_record_loader,
    find_value,
)
from lcnn.tabular.inference.kernels.layout import Derivation, TableRecord

_DIFFERENCE, _RATIO, _PRODUCT = map(list(OPERATORS).index, ("difference", "ratio", "product"))
_load_table = define_record_loader(TableRecord)


@compile_exact_kernel
def _tokenize_cell(cell: Any) -> Any:
    """Return `tokenize_cells` of one cell. An integer remainder is far faster than `fmod`."""
    scaled = (cell if np.floor(cell) == cell else np.float32(cell)) * TOKEN_SCALE
    magnitude = abs(scaled)
    if not magnitude < 2.0**63:
        if not magnitude < math.inf:
            return int(MISSING_TOKEN)
        magnitude %= HASH_PRIME
    token = np.int64(np.uint64(np.int64(magnitude)) % np.uint64(HASH_PRIME))
    return -token if scaled < 0 else token


@compile_exact_kernel
def derive_features(
    derivation: Derivation,
    cells: Any,
    cell_stride: int,
    row_count: int,
    hashes: Any,
    inputs: Any,
    stride: int,
) -> None:
    """Write the features to `inputs`. `hashes` is a buffer that the tokens follow."""
    tokens = hashes + stride
    for i in range(derivation.token_count):
        column = cells + derivation.token_cells[i] * cell_stride
        for row in range(row_count):
            tokens[i * stride + row] = _tokenize_cell(column[row])

    for index in range(derivation.table_count):
        table = _load_table(derivation.tables, index)
        slots, values = derivation.slots + table.slots_start, derivation.values + table.values_start
        for row in range(row_count):
            total = 0
            for i in range(table.terms_start, table.terms_stop):
                total += (
                    tokens[derivation.terms[2 * i] * stride + row] * derivation.terms[2 * i + 1]
                )
            hashes[row] = np.uint64(total % HASH_PRIME) % np.uint64(table.hash_range)
        for row in range(row_count):
            hashes[row] = find_value(slots, table.bucket_count, hashes[row]) * table.feature_count
        for i in range(table.feature_count):
            out = inputs + (table.first_input + i) * stride
            for row in range(row_count):
                out[row] = values[hashes[row] + i]

    for i in range(derivation.operation_count):
        operation = derivation.operations + 4 * i
        operator, out = operation[0], inputs + operation[3] * stride
        lefts, rights = cells + operation[1] * cell_stride, cells + operation[2] * cell_stride
        center, multiplier = derivation.scalings[2 * i], derivation.scalings[2 * i + 1]
        for row in range(row_count):
            left, right = lefts[row], rights[row]
            x = left - right if operator == _DIFFERENCE else left + right
            x = left * right if operator == _PRODUCT else x
            x = left / right if operator == _RATIO else x
            x = (x - center) * multiplier
            x = x if x == x else 0.0
            x = -MAX_DEVIATION if x < -MAX_DEVIATION else x
            x = MAX_DEVIATION if x > MAX_DEVIATION else x
            out[row] = FEATURE_LIMIT * x / (1 + abs(x))
