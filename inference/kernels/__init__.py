"""Numba kernels that several models or `steps` use. They take plain arrays, not PyMC or xarray objects."""
