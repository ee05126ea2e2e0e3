"""The entry point for `encode_texts`. It counts each token's occurrences as a substring."""

import math

import numpy as np
from numpy.typing import NDArray

from lcnn.data.preprocessing.text_encoder import LENGTH_EXPONENT
from lcnn.engine.kernels.state import LANES
from lcnn.engine.native.vectors import broadcast_scalar, load_vector, store_vector
from lcnn.tabular.inference.kernels.intrinsics import compile_exact_kernel, find_value
from lcnn.tabular.inference.kernels.layout import Vocabularies

_SPACE, _NEWLINE = b" \n"
_LOG_2 = math.log(2)


@compile_exact_kernel
def encode_lines(
    vocabularies: Vocabularies,
    lines: NDArray[np.uint8],
    row_count: int,
    counts: NDArray[np.int32],
    capacity: int,
    row_offsets: NDArray[np.int64],
    tokens: NDArray[np.int32],
    values: NDArray[np.float32],
    components: NDArray[np.float32],
) -> None:
    """Write the CSR matrix of the tokens, and the `components`, which need `LANES` spare values.

    `lines` has a line for each row and feature. `counts` is a zero for each token.
    """
    edges, bucket_count = vocabularies.edges, vocabularies.bucket_count
    feature_count, offsets = vocabularies.feature_count, vocabularies.component_offsets
    position = entry_count = row_offsets[0] = 0
    for row in range(row_count):
        for feature in range(feature_count):
            first_entry, space_count = entry_count, 0
            while lines[position] != _NEWLINE:
                space_count += lines[position] == _SPACE
                node, end = feature, position
                while lines[end] != _NEWLINE:
                    node = find_value(edges, bucket_count, node << 8 | lines[end])
                    if not node:
                        break
                    token = node - feature_count
                    if token < vocabularies.token_count and entry_count < capacity:
                        tokens[entry_count] = token
                        entry_count += counts[token] == 0
                        counts[token] += 1
                    end += 1
                position += 1
            position += 1

            factor = math.pow(space_count - 1.0, -LENGTH_EXPONENT)
            for i in range(first_entry, entry_count):
                count, counts[tokens[i]] = counts[tokens[i]], 0
                frequency = _LOG_2 if count == 1 else math.log(1.0 + count)
                values[i] = frequency * vocabularies.weights[tokens[i]] * factor
            # The next feature overwrites the lanes beyond this one's components.
            for start in range(offsets[feature], offsets[feature + 1], LANES):
                projection = vocabularies.projection + (start - offsets[feature])
                total = broadcast_scalar(0.0)
                for i in range(first_entry, entry_count):
                    total += load_vector(projection, tokens[i] * vocabularies.row_size) * values[i]
                store_vector(components, row * offsets[feature_count] + start, total)
        row_offsets[row + 1] = entry_count


ENTRY_POINTS = [encode_lines]
