"""Radiometric calibration of Sentinel-2, Landsat and HLS band files, from file names and metadata."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from bayesunmix.core.errors import InputError
from bayesunmix.inputs.sensors import MSI, OLI, find_band_key, get_sensor
from bayesunmix.io.raster.band_files import find_band_token, select_band_files
from bayesunmix.io.raster.dlr_products import IMAGE_NAME_PATTERN
from bayesunmix.io.raster.gdal import DRIVERS_BY_SUFFIX
from bayesunmix.io.raster.landsat_metadata import (
    LANDSAT_NAME_PATTERN,
    MetadataGroups,
    find_landsat_metadata,
    read_landsat_metadata,
)

SENTINEL_NAME_PATTERN = re.compile(r"T\d\d[A-Z]{3}_\d{8}T\d{6}|(?<![A-Za-z\d])S2[ABC]_|Sentinel-2_L[12]")
SENTINEL_SATELLITE_PATTERN = re.compile(r"S2([ABC])_(?:MSI|T?\d\d?[A-Z]{3}_)")
HLS_NAME_PATTERN = re.compile(r"(?<![A-Za-z\d])HLS\.([LS])30")
# The bands that HLS S30 adjusts to the spectral responses of OLI, with their OLI counterparts.
HLS_ADJUSTED_BANDS = {"B1": "B1", "B2": "B2", "B3": "B3", "B4": "B4", "B8A": "B5", "B11": "B6", "B12": "B7"}
SENTINEL_BASELINE_PATTERN = re.compile(r"S2[ABC]_MSIL\w+?_N(\d{4})_")
METADATA_FILE_PATTERN = re.compile(r"MTD_MSIL\w+\.xml|manifest\.safe|\w+_MTL\.(txt|xml|json)", re.IGNORECASE)
IMAGE_GLOBS = ("*", "R??m/*", "IMG_DATA/**/*", "GRANULE/*/IMG_DATA/**/*", "*.SAFE/GRANULE/*/IMG_DATA/**/*")
SENTINEL_NODATA = (0, 65535)  # missing and saturated
SENTINEL_QUANTIFICATION_TAGS = (
    "BOA_QUANTIFICATION_VALUE",
    "L2A_BOA_QUANTIFICATION_VALUE",
    "QUANTIFICATION_VALUE",
)
MIN_BASELINE_WITH_OFFSET = 400  # Sentinel-2's processing baseline 04.00
MAX_METADATA_DEPTH = 5  # directory levels from a band file up to the root of its SAFE product


@dataclass(frozen=True)
class RadiometricCalibration:
    """The conversion of stored values: reflectance = `scale` * value + `offset`."""

    sensor: str = ""
    scale: float | None = None  # None if unknown
    offset: float = 0.0
    nodata: tuple[float, ...] = ()


def list_product_images(directory: Path) -> list[Path]:
    """Return the sorted raster files of the product in `directory`."""
    suffixes = {*DRIVERS_BY_SUFFIX, ".img"}
    paths = {path for pattern in IMAGE_GLOBS for path in directory.glob(pattern)}
    return sorted(path for path in paths if path.suffix.lower() in suffixes and not path.name.startswith("."))


def list_product_files(directory: Path) -> list[Path]:
    """Return the band files or spectral images in `directory`."""
    spectral_images = [path for path in directory.iterdir() if IMAGE_NAME_PATTERN.match(path.name)]
    return sorted(spectral_images) or select_band_files(list_product_images(directory))


def _compute_sun_elevation_sine(groups: MetadataGroups) -> float:
    elevation = float(groups.get("IMAGE_ATTRIBUTES", {}).get("SUN_ELEVATION", 90))
    if elevation <= 0:
        raise InputError(
            f"SUN_ELEVATION is {elevation:g} degrees, so reflectance is undefined; expected a daytime scene"
        )
    return float(np.sin(np.radians(elevation)))


def _read_landsat_calibration(path: Path, name_match: re.Match[str]) -> RadiometricCalibration:
    sensor = f"landsat-{name_match['satellite']}"
    is_surface_reflectance = "_sr_" in path.name.lower() or "_L2S" in name_match["product_id"].upper()
    if is_surface_reflectance and name_match["collection"] == "01":
        return RadiometricCalibration(sensor, scale=1e-4, offset=0, nodata=(-9999, 20000))
    mtl_path = find_landsat_metadata(path)
    groups = read_landsat_metadata(mtl_path) if mtl_path else {}
    if is_surface_reflectance:
        fields = groups.get("LEVEL2_SURFACE_REFLECTANCE_PARAMETERS", {})
    else:
        fields = groups.get("LEVEL1_RADIOMETRIC_RESCALING") or groups.get("RADIOMETRIC_RESCALING", {})
    band_number = find_band_key(find_band_token(path), get_sensor(sensor))[1:]
    scale = fields.get(f"REFLECTANCE_MULT_BAND_{band_number}")
    offset = fields.get(f"REFLECTANCE_ADD_BAND_{band_number}")
    if scale is None or offset is None:
        if is_surface_reflectance:  # the constants of Collection 2
            return RadiometricCalibration(sensor, scale=2.75e-5, offset=-0.2, nodata=(0,))
        return RadiometricCalibration(sensor, nodata=(0,))
    sun_factor = 1.0 if is_surface_reflectance else _compute_sun_elevation_sine(groups)
    return RadiometricCalibration(
        sensor, scale=float(scale) / sun_factor, offset=float(offset) / sun_factor, nodata=(0,)
    )


def _find_xml_number(root: ElementTree.Element, queries: Iterable[str]) -> float:
    """Return the number in the first non-empty element that one of `queries` matches, or 0."""
    for query in queries:
        text = root.findtext(f".//{query}")
        if text:
            return float(text)
    return 0.0


def _read_sentinel_calibration(path: Path, metadata_path: Path) -> RadiometricCalibration:
    root = ElementTree.parse(metadata_path).getroot()
    quantification = _find_xml_number(root, SENTINEL_QUANTIFICATION_TAGS)
    if not quantification > 0:
        raise InputError(f"{metadata_path.name} has no positive QUANTIFICATION_VALUE; download it again")
    band_key = find_band_key(find_band_token(path), MSI)
    offset = 0.0
    if band_key in MSI.bands:
        band_id = list(MSI.bands).index(band_key)
        queries = [f"{tag}[@band_id='{band_id}']" for tag in ("BOA_ADD_OFFSET", "RADIO_ADD_OFFSET")]
        offset = _find_xml_number(root, queries)
    return RadiometricCalibration(
        "sentinel-2", scale=1 / quantification, offset=offset / quantification, nodata=SENTINEL_NODATA
    )


def find_sentinel_metadata(path: Path) -> Path | None:
    """Return the product metadata in the directory of `path` or at the root of its SAFE product."""
    parents = path.absolute().parents[:MAX_METADATA_DEPTH]
    for depth, directory in enumerate(parents):
        if depth == 0 or parents[depth - 1].name == "GRANULE":
            for metadata_path in directory.glob("MTD_MSIL[12]*.xml"):
                return metadata_path
    return None


def read_radiometric_calibration(path: Path) -> RadiometricCalibration:
    """Return the calibration of the band file `path`. It is empty if the product is not recognized."""
    if name_match := LANDSAT_NAME_PATTERN.search(path.name):
        return _read_landsat_calibration(path, name_match)
    if name_match := HLS_NAME_PATTERN.search(path.name):
        sensor = "sentinel-2" if name_match[1] == "S" else "landsat-8"
        return RadiometricCalibration(sensor, scale=1e-4, offset=0, nodata=(-9999,))
    if metadata_path := find_sentinel_metadata(path):
        return _read_sentinel_calibration(path, metadata_path)
    # Some archives remove the offset from their GeoTIFFs, so the baseline determines it only for JPEG 2000.
    baseline = SENTINEL_BASELINE_PATTERN.search(str(path.absolute()))
    if baseline and path.suffix.lower() == ".jp2":
        offset = -0.1 if int(baseline[1]) >= MIN_BASELINE_WITH_OFFSET else 0
        return RadiometricCalibration("sentinel-2", scale=1e-4, offset=offset, nodata=SENTINEL_NODATA)
    if SENTINEL_NAME_PATTERN.search(path.name) or SENTINEL_NAME_PATTERN.match(path.absolute().parent.name):
        return RadiometricCalibration("sentinel-2", nodata=SENTINEL_NODATA)
    return RadiometricCalibration()


def read_sentinel_band(path: Path, band_key: str) -> tuple[float, float]:
    """Return the centre and FWHM in nm of the Sentinel-2 band `band_key` in the file `path`.

    They are those of OLI for HLS, else of the product's metadata, else of the satellite in its name.
    """
    if HLS_NAME_PATTERN.search(path.name) and band_key in HLS_ADJUSTED_BANDS:
        return OLI.bands[HLS_ADJUSTED_BANDS[band_key]]
    names = reversed(path.absolute().parts[-MAX_METADATA_DEPTH - 1 :])
    satellite_match = SENTINEL_SATELLITE_PATTERN.search("/".join(names))
    sensor = get_sensor(f"sentinel-2{satellite_match[1]}") if satellite_match else MSI
    centre, width = sensor.bands[band_key]
    if metadata_path := find_sentinel_metadata(path):
        query = f"Spectral_Information[@physicalBand='{band_key}']/Wavelength/CENTRAL"
        centre = _find_xml_number(ElementTree.parse(metadata_path).getroot(), [query]) or centre
    return centre, width
