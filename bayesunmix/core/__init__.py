"""Errors, types, progress reporting, compositional geometry, linear algebra and superpixels."""
