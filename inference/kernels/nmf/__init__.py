"""Numba kernels of volume-prior NMF."""
