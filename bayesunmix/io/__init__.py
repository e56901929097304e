"""Readers and writers of cubes, libraries, masks, tables and results.

Imports point one way: `tabular`, `raster` and `containers` read one family of formats each, the modules
at this level select among them, `output` writes files, and `results` is at the top.
"""
