"""Numba kernels of FCA: its density, Metropolis updates and adaptive quadrature."""
