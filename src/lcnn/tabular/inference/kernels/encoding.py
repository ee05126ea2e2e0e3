"""`Encoder.transform` of a block's dense numbers and categories, as loops that vectorize.

It repeats NumPy's roundings exactly, because a steep segment would amplify any difference.
"""

import math
from typing import Any

import numpy as np

from lcnn.data.preprocessing.number_scaling import CLIP_LIMIT, SATURATION_LIMIT
from lcnn.tabular.inference.kernels.intrinsics import compile_exact_kernel
from lcnn.tabular.inference.kernels.layout import Encoding

_ZERO, _ONE, _LIMIT = np.float32(0), np.float32(1), np.float32(SATURATION_LIMIT)
_SQUARE_FACTOR = np.float32(1 / CLIP_LIMIT**2)


@compile_exact_kernel
def encode_cells(
    encoding: Encoding,
    cells: Any,
    cell_stride: int,
    row_count: int,
    buffer: Any,
    inputs: Any,
    stride: int,
) -> None:
    """Write the encoder's dense inputs, then each one-hot feature's row in a network's table."""
    for i in range(encoding.number_count):
        numbers, scaling = cells + i * cell_stride, encoding.scalings + 3 * i
        center, multiplier, offset = scaling[0], scaling[1], scaling[2]
        first_segment, segments_stop = encoding.segment_offsets[i], encoding.segment_offsets[i + 1]
        for index in range(first_segment, segments_stop):
            segment = encoding.segments + 3 * index
            start, factor, height = segment[0], segment[1], segment[2]
            for row in range(row_count):
                fraction = (numbers[row] - start) * factor * factor
                fraction = 0.0 if fraction < 0.0 else fraction  # NaN remains NaN.
                fraction = 1.0 if fraction > 1.0 else fraction
                previous = buffer[row]
                buffer[row] = (previous if index > first_segment else 0.0) + fraction * height
        if first_segment < segments_stop:
            numbers = buffer
        for row in range(row_count):
            x = np.float32((numbers[row] + offset - center) * multiplier)
            x = x if x == x else _ZERO
            x = -_LIMIT if x < -_LIMIT else x
            x = _LIMIT if x > _LIMIT else x
            clipped = x / np.float32(math.sqrt(x * x * _SQUARE_FACTOR + _ONE))
            inputs[row] = clipped if encoding.is_scaled else x
        inputs = inputs + stride

    for i in range(encoding.indicator_count):
        numbers = cells + encoding.indicator_cells[i] * cell_stride
        for row in range(row_count):
            inputs[row] = _ZERO if numbers[row] == numbers[row] else _ONE
        inputs = inputs + stride

    for i in range(encoding.category_count):
        category = encoding.categories + 3 * i
        codes, first_row = cells + category[0] * cell_stride, category[2]
        # A binary feature has no input for a missing value.
        stop, shift = (
            (category[1] + 1.0, first_row + 0.0) if first_row else (category[1] + 0.0, -0.5)
        )
        for row in range(row_count):
            code = codes[row]
            inputs[row] = code + shift if (code >= 0.0) & (code < stop) else 0.0
        inputs = inputs + stride
