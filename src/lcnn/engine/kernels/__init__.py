"""The engine's Numba-compiled kernels."""
