"""Inference for the Gaussian-process (GP) model, whose latent field holds the fractions' ilr coordinates.

In array shapes, `ratio` indexes the isometric log-ratio (ilr) coordinates: one fewer than the classes.
"""
