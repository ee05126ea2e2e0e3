"""The product and the transpose of blocks, in the layout that `state` describes.

The operands are stored as the register tile reads them, so nothing is packed as in BLAS. Each
result is summed in index order, however the blocks are divided among threads.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import Tuple
from numba.core.types.misc import CPointer
from numba.extending import intrinsic

from lcnn.engine.kernels.jit import compile_kernel
from lcnn.engine.kernels.state import LANES
from lcnn.engine.native.target import get_cpu_features
from lcnn.engine.native.vectors import (
    FLOAT_VECTOR,
    Vector,
    emit_address,
    emit_broadcast,
    vector_type,
)

# A block is computed as tiles between these rows, whose accumulators fit the vector registers.
_TILE_BOUNDS = (0, 8, 16) if "+avx512f" in get_cpu_features() else (0, 6, 12, 16)
# The `strip_size` of a left operand that is one strip of its transpose.
TRANSPOSED = 0

_index = ir.IntType(64)


def _emit_tile(builder: Any, arguments: Any, rows: range, is_transposed: bool) -> None:
    left, strip_size, right, inner_size, _, initial, out = arguments
    accumulators = [cgutils.alloca_once(builder, FLOAT_VECTOR) for _ in rows]
    for accumulator in accumulators:
        builder.store(initial, accumulator)
    with cgutils.for_range(builder, inner_size) as loop:
        right_offset = left_offset = builder.mul(loop.index, _index(LANES))
        if not is_transposed:
            strip_index = builder.udiv(loop.index, _index(LANES))
            gap = builder.mul(strip_index, builder.sub(strip_size, _index(LANES)))
            left_offset = builder.add(loop.index, gap)
        right_row = builder.load(emit_address(builder, right, right_offset), align=4)
        left_column = builder.gep(left, [left_offset])
        for row, accumulator in zip(rows, accumulators, strict=True):
            address = builder.gep(left_column, [_index(row if is_transposed else row * LANES)])
            factor = emit_broadcast(builder, builder.load(address))
            term = builder.fmul(factor, right_row, flags=["contract"])
            total = builder.fadd(builder.load(accumulator), term, flags=["contract"])
            builder.store(total, accumulator)
    for row, accumulator in zip(rows, accumulators, strict=True):
        address = emit_address(builder, out, _index(row * LANES))
        builder.store(builder.load(accumulator), address, align=4)


@intrinsic
def _multiply_tiles(typing_context: Any, arguments: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, packed: Any) -> None:
        arguments = cgutils.unpack_tuple(builder, packed[0])
        strip_size, n_rows = arguments[1], arguments[4]
        with builder.if_else(builder.icmp_signed("==", strip_size, _index(TRANSPOSED))) as branches:
            for branch, is_transposed in zip(branches, (True, False), strict=True):
                with branch:
                    for start, stop in pairwise(_TILE_BOUNDS):
                        with builder.if_then(builder.icmp_signed(">", n_rows, _index(start))):
                            _emit_tile(builder, arguments, range(start, stop), is_transposed)

    pointer, integer = CPointer(types.float32), types.int64
    tuple_type = Tuple([pointer, integer, pointer, integer, integer, vector_type, pointer])
    return types.void(tuple_type), generate_code


@compile_kernel
def multiply_block(
    left: np.ndarray,
    strip_size: int,
    right: np.ndarray,
    inner_size: int,
    n_rows: int,
    initial: Vector,
    out: np.ndarray,
) -> None:
    """Write at least the first `n_rows` rows of the block `initial + left @ right` to `out`.

    `right` is a strip of `inner_size` rows. The strips of `left` are `strip_size` elements apart.
    """
    _multiply_tiles((left, strip_size, right, inner_size, n_rows, initial, out))


@intrinsic
def _transpose_quadrant(typing_context: Any, source: Any, out: Any) -> Any:
    """Transpose 8 × 8 values of a block, by three rounds of shuffles that are one instruction."""
    half_vector = ir.VectorType(ir.FloatType(), 8)
    rounds = [
        (1, [0, 8, 1, 9, 4, 12, 5, 13], 2),
        (2, [0, 1, 8, 9, 4, 5, 12, 13], 2),
        (4, [0, 1, 2, 3, 8, 9, 10, 11], 4),
    ]

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        sources, outputs = (
            [emit_address(builder, pointer, _index(row * LANES), half_vector) for row in range(8)]
            for pointer in arguments
        )
        rows = [builder.load(address, align=4) for address in sources]
        for distance, low_lanes, high_shift in rounds:
            for i in (i for i in range(8) if not i & distance):
                pair = rows[i], rows[i + distance]
                for row, shift in ((i, 0), (i + distance, high_shift)):
                    lanes = ir.VectorType(ir.IntType(32), 8)([lane + shift for lane in low_lanes])
                    rows[row] = builder.shuffle_vector(*pair, lanes)
        for row, column in zip(rows, (0, 2, 1, 3, 4, 6, 5, 7), strict=True):
            builder.store(row, outputs[column], align=4)

    return types.void(source, out), generate_code


@compile_kernel
def transpose_block(source: np.ndarray, out: np.ndarray) -> None:
    """Write the transpose of the block at `source` to `out`."""
    for quadrant in range(4):
        row, column = 8 * (quadrant >> 1), 8 * (quadrant & 1)
        _transpose_quadrant(source + (row * LANES + column), out + (column * LANES + row))
