"""Packing a model for the kernels, and calling them. Nothing here imports Numba."""
