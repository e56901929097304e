"""Numba kernels of the Gaussian-process model: its likelihood, local updates and preconditioner."""
