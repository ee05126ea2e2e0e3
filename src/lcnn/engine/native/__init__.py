"""Compiling kernels with Numba in a subprocess, and calling the result without importing Numba."""
