"""Numba kernels of the virtual mixture model."""
