"""Coordinate reference systems, georeferencing and pixel areas."""
