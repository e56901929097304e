"""Conversion of a CRS definition to rasterio's type, without network access."""

import rasterio

from bayesunmix.geo.coordinates import parse_crs

WGS84 = "EPSG:4326"


def parse_raster_crs(definition: str) -> rasterio.CRS:
    """Parse `definition` with pyproj, because GDAL would download a CRS that is given as a URL."""
    crs = parse_crs(definition)
    assert crs is not None
    return rasterio.CRS.from_wkt(crs.to_wkt())
