"""Thread pools for per-column work. Arrow and NumPy release the GIL."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

# With fewer rows, Python code dominates a column's time and the threads contend for the GIL.
_MIN_PARALLEL_ROW_COUNT = 50_000
_MAX_THREAD_COUNT = 8


def get_thread_count() -> int:
    """Return the number of threads to use for reading and parsing."""
    return min(pa.cpu_count(), _MAX_THREAD_COUNT)


def map_columns[T](function: Callable[[int], T], column_count: int, row_count: int) -> list[T]:
    """Return `function(column_index)` for each column. The lowest index's exception propagates."""
    if row_count < _MIN_PARALLEL_ROW_COUNT:
        return [function(column_index) for column_index in range(column_count)]
    with ThreadPoolExecutor(get_thread_count()) as pool:
        return list(pool.map(function, range(column_count)))
