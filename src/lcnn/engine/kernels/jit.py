"""The Numba decorator of every kernel."""

from collections.abc import Callable
from typing import Any

from numba import njit

# No `nnan` or `ninf`: a run that diverges must keep its NaNs, so that it can be reported.
_JIT_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "no_cfunc_wrapper": True,
}


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that other kernels call, or that `NativeLibrary` loads.

    Reference counting would take a third of a small network's step. Without it, the function can
    neither allocate nor return an array.
    """
    return njit(**_JIT_OPTIONS, no_cpython_wrapper=True, _nrt=False)(function)
