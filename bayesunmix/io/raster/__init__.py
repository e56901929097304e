"""Readers of ENVI, GeoTIFF, JPEG 2000 and VRT rasters, and of satellite products."""
