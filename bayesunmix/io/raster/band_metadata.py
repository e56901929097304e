"""Band coordinates from a raster's ENVI header, tags and band descriptions."""

from typing import Any

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader

from bayesunmix.inputs.bands import build_band_coordinates, find_units, parse_band_columns
from bayesunmix.inputs.sensors import parse_band_names
from bayesunmix.io.raster import envi

# The metadata domain, the keys of the centre and the FWHM, and the units that these keys imply.
# GDAL rounds the values of the IMAGERY domain, so it comes last.
WAVELENGTH_TAGS = (
    (None, "wavelength", "fwhm", ""),
    ("IMAGERY", "central_wavelength_um", "fwhm_um", "um"),
)


def _collect_tag_values(band_tags: list[dict[str, str]], key: str) -> list[str] | None:
    """Return each band's value of `key`, or None if a band has none."""
    if all(key in tags for tags in band_tags):
        return [tags[key] for tags in band_tags]
    return None


def _read_wavelength_tags(raster: DatasetReader) -> dict[str, Any]:
    for domain, centre_key, fwhm_key, implied_units in WAVELENGTH_TAGS:
        band_tags = [
            {key.lower(): value for key, value in raster.tags(band, ns=domain).items()}
            for band in raster.indexes
        ]
        centres = _collect_tag_values(band_tags, centre_key)
        if not centres:
            continue
        dataset_units = raster.tags().get("wavelength_units", "")
        units = implied_units or band_tags[0].get("wavelength_units", dataset_units)
        fwhm = _collect_tag_values(band_tags, fwhm_key)
        band_coords = build_band_coordinates(raster.count, centres, units, fwhm)
        flags = _collect_tag_values(band_tags, "bbl")
        if flags:
            band_coords["good_band"] = ("band", np.array(flags, float) != 0)
        return band_coords
    return {}


def read_raster_band_coordinates(raster: DatasetReader, header: envi.Header) -> dict[str, Any]:
    """Return the band coordinates. The header takes precedence over tags, and tags over descriptions."""
    band_coords = envi.parse_band_coordinates(header, raster.count)
    if not band_coords.keys() & {"wavelength", "wavenumber"}:
        descriptions = [description or "" for description in raster.descriptions]
        description_coords = parse_band_columns(descriptions) if find_units(descriptions[0]) else {}
        fallback_coords = (
            _read_wavelength_tags(raster) or description_coords or parse_band_names(descriptions)
        )
        band_coords = fallback_coords | band_coords
    return {"good_band": ("band", np.array(raster.colorinterp) != ColorInterp.alpha)} | band_coords
