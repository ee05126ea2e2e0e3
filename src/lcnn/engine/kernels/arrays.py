"""Conversion and allocation of the arrays that the kernels take."""

import math

import numpy as np

from lcnn.common.lazy_modules import CsrArray


def make_read_only(array: np.ndarray | None, dtype: type, ndim: int = 1) -> np.ndarray:
    """Return `array` as a read-only C-contiguous array, or an empty one if it is None."""
    if array is None:
        return np.empty((0,) * ndim, dtype)
    view: np.ndarray = np.require(array, dtype, ("C", "A", "E")).view()
    view.flags.writeable = False
    return view


def get_csr_arrays(sparse: CsrArray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the read-only row offsets, column indices and values of `sparse`."""
    offsets, columns, values = (
        (None, None, None) if sparse is None else (sparse.indptr, sparse.indices, sparse.data)
    )
    return (
        make_read_only(offsets, np.int64),
        make_read_only(columns, np.int32),
        make_read_only(values, np.float32),
    )


def allocate_aligned(*shape: int) -> np.ndarray:
    """Return float32 zeros that are aligned to a cache line and padded on both sides.

    A vectorized loop falls back to scalar code, which rounds differently, if two arrays are close
    in memory. Without the padding, results would depend on the allocator's addresses.
    """
    size, padding = math.prod(shape), 256
    buffer = np.zeros(size + 2 * padding + 16, np.float32)
    start = padding + -buffer.ctypes.data % 64 // 4
    return buffer[start : start + size].reshape(shape)
