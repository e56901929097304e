"""Validation and normalization of cubes, libraries, bands, known fractions, regions and point samples."""
