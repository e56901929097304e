"""Probability distributions and quadrature rules that PyMC does not provide."""
