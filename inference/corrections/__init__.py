"""Corrections that are applied outside the PyMC models."""
