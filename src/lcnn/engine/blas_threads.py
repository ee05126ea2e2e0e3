"""Coordination of BLAS threads between concurrent fits and predictions.

Multithreaded OpenBLAS has returned wrong results when called from several threads, and its thread
count is process-wide. So either BLAS is limited to one thread, or a lock serializes its callers.

MKL and OpenMP builds of OpenBLAS have a thread count per calling thread instead, so each worker
thread must enter `limit_blas_threads` itself.
"""

import math
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache

import pyarrow as pa
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

# OpenBLAS runs a product of up to this many multiplications on one thread, whatever its limit.
_MAX_UNTHREADED_MULTIPLICATIONS = 2**18
# About 2 ms on one core. BLAS threads save little on less work than this.
_MAX_SINGLE_THREADED_MULTIPLICATIONS = 2**26

_lock = threading.Lock()
_limit_holder_count = 0
_default_thread_counts: list[int] = []


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread until the last overlapping caller exits.

    It can also decorate a worker's function.
    """
    global _limit_holder_count
    with _lock:
        libraries = _find_blas_libraries(load_scipy=True)
        shared_libraries = [library for library in libraries if not _is_thread_local(library)]
        if _limit_holder_count == 0:
            _default_thread_counts[:] = [library.num_threads for library in shared_libraries]
            _set_thread_counts(shared_libraries, [1] * len(shared_libraries))
        _limit_holder_count += 1
    try:
        with _limit_calling_thread():
            yield
    finally:
        with _lock:
            _limit_holder_count -= 1
            if _limit_holder_count == 0:
                _set_thread_counts(shared_libraries, _default_thread_counts)


def get_blas_thread_count() -> int:
    """Return the current limit, which follows OMP_NUM_THREADS, threadpoolctl and joblib."""
    if libraries := _find_blas_libraries(load_scipy=False):
        return min(library.num_threads for library in libraries)
    # threadpoolctl has no controller for Apple's Accelerate. Arrow also follows OMP_NUM_THREADS.
    return 1 if _limit_holder_count else pa.cpu_count()


def acquire_blas_lock(n_multiplications: float = math.inf) -> AbstractContextManager[object]:
    """Guard a short sequence of BLAS calls.

    BLAS rounds differently for each thread count, and another thread may be inside
    `limit_blas_threads`. If `n_multiplications` shows that the NumPy calls are too small to gain
    from threads, they always run on one thread, so that their result is the same in both cases.
    """
    if _MAX_UNTHREADED_MULTIPLICATIONS < n_multiplications <= _MAX_SINGLE_THREADED_MULTIPLICATIONS:
        return _acquire_single_threaded_lock()
    return _limit_calling_thread() if _limit_holder_count else _lock


@contextmanager
def _limit_calling_thread() -> Iterator[None]:
    """Limit the libraries whose thread count is local to the calling thread."""
    libraries = list(filter(_is_thread_local, _find_blas_libraries(load_scipy=True)))
    thread_counts = [library.num_threads for library in libraries]
    for library in libraries:
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, thread_count in zip(libraries, thread_counts, strict=True):
            library.set_num_threads(thread_count)


def _is_thread_local(library: LibController) -> bool:
    if isinstance(library, OpenBLASController):  # The limit of Microsoft's OpenMP is process-wide.
        return library.threading_layer == "openmp" and sys.platform != "win32"
    return library.internal_api == "mkl"


@contextmanager
def _acquire_single_threaded_lock() -> Iterator[None]:
    with _lock:
        if _limit_holder_count == 0:
            # The lock stays held, so that the other callers never see the temporary count.
            libraries = _find_blas_libraries(load_scipy=False)
            thread_counts = [library.num_threads for library in libraries]
            _set_thread_counts(libraries, [1] * len(libraries))
            try:
                yield
            finally:
                _set_thread_counts(libraries, thread_counts)
            return
    with limit_blas_threads():  # The current holders may exit before this block does.
        yield


@cache
def _find_blas_libraries(*, load_scipy: bool) -> list[LibController]:
    """Return the loaded BLAS libraries. SciPy's, which fitting may call, is slow to load."""
    if load_scipy:
        import scipy.linalg  # noqa: F401

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_thread_counts(libraries: Sequence[LibController], thread_counts: Sequence[int]) -> None:
    # threadpoolctl obeys only the first thread that sets a limit, and another may restore it.
    OpenBLASController.clear_controlling_thread(force=True)
    for library, thread_count in zip(libraries, thread_counts, strict=True):
        library.set_num_threads(thread_count)
    OpenBLASController.clear_controlling_thread()
