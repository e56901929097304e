"""Numba kernels of compositional kriging."""
