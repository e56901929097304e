"""Cubes that are stored as one file per band, at one or several resolutions."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from rasterio.transform import Affine

from bayesunmix.core.errors import InputError
from bayesunmix.geo.georeference import assign_georeference
from bayesunmix.inputs.cube import append_notes
from bayesunmix.inputs.sensors import find_band_key, get_sensor
from bayesunmix.io.lazy import build_lazy_cube
from bayesunmix.io.raster.band_files import find_band_token, select_band_files
from bayesunmix.io.raster.band_layers import BandLayer, read_stack_slices
from bayesunmix.io.raster.products import list_product_images, read_radiometric_calibration
from bayesunmix.io.raster.reader import open_raster
from bayesunmix.io.raster.stack_bands import build_stack_band_coordinates
from bayesunmix.io.raster.vrt import list_vrt_sources
from bayesunmix.io.value_scaling import record_scaling

RESOLUTION_TOLERANCE = 1e-3  # relative
MAX_DOWNSAMPLING_FACTOR = 100
ROTATION_TOLERANCE = 1e-9  # on the off-diagonal terms of the transform between two layers
MAX_NARROW_BAND_FWHM_NM = 100  # wider non-surface bands are thermal or panchromatic


class NoBandFilesError(InputError):
    """A product directory contains no band files."""


def _select_reference_layer(layers: list[BandLayer], band_coords: dict[str, Any]) -> BandLayer:
    """Return the coarsest good band. On a finer grid, the bands of a pixel would differ in footprint."""
    if "good_band" in band_coords:
        _, is_good, *_ = band_coords["good_band"]
        layers = [layer for layer, flag in zip(layers, is_good, strict=True) if flag] or layers
    return max(layers, key=lambda layer: layer.resolution)


def _select_nearest_layer(layers: list[BandLayer], resolution: float) -> BandLayer:
    """Return the layer whose resolution is nearest to `resolution`, preferring those that are not coarser."""
    max_resolution = resolution * (1 + RESOLUTION_TOLERANCE)
    candidates = [layer for layer in layers if layer.resolution <= max_resolution] or layers
    return min(candidates, key=lambda layer: abs(layer.resolution - resolution))


def _check_alignment(layer: BandLayer, reference: BandLayer) -> None:
    relative_transform = ~layer.transform @ reference.transform
    if layer.transform.is_identity and layer.values.shape != reference.values.shape:
        mismatch = "shape, and have no transform"
    elif layer.values.rio.crs != reference.values.rio.crs:
        mismatch = "CRS"
    elif abs(relative_transform.b) + abs(relative_transform.d) > ROTATION_TOLERANCE:
        mismatch = "rotation"
    else:
        return
    raise InputError(
        f"{layer.path.name} and {reference.path.name} differ in {mismatch}; warp both to one grid"
    )


def stack_layers(
    layers_by_band: list[list[BandLayer]], sensor: str | None, resolution: float | None
) -> xr.DataArray:
    """Return a lazy cube. `layers_by_band` has each band at every resolution that is available."""
    finest_layers = [min(layers, key=lambda layer: layer.resolution) for layers in layers_by_band]
    band_coords = build_stack_band_coordinates(finest_layers, sensor)
    reference = _select_reference_layer(finest_layers, band_coords)
    resolution = resolution or reference.resolution
    min_resolution = min(layer.resolution for layer in finest_layers)
    max_resolution = MAX_DOWNSAMPLING_FACTOR * reference.resolution
    if not min_resolution * (1 - RESOLUTION_TOLERANCE) <= resolution <= max_resolution:
        raise InputError(
            f"resolution is {resolution:g}; expected a value from {min_resolution:g} to {max_resolution:g}"
        )
    layers = [_select_nearest_layer(band_layers, resolution) for band_layers in layers_by_band]
    for layer in layers:
        _check_alignment(layer, reference)
    transform = reference.transform @ Affine.scale(resolution / reference.resolution)
    # The 1e-6 keeps a rounding error from dropping the last row or column.
    sizes = [max(int(size * reference.resolution / resolution + 1e-6), 1) for size in reference.values.shape]
    cube = build_lazy_cube((*sizes, len(layers)), np.float32, partial(read_stack_slices, layers, transform))
    cube = assign_georeference(cube.assign_coords(band_coords), reference.values.rio.crs, transform)
    cube.attrs = dict(reference.values.attrs)
    if reference.calibration.scale:
        cube.attrs["offset"] = reference.calibration.offset  # declared, even if it is 0
    scales, offsets = np.transpose([layer.scaling for layer in layers])
    cube = record_scaling(cube, scales, offsets)
    if any(abs(layer.resolution / resolution - 1) > RESOLUTION_TOLERANCE for layer in layers):
        cube = append_notes(
            cube, f"The bands were resampled to one grid, with a pixel size of {resolution:g}."
        )
    return cube


def open_band_files(paths: Sequence[Path], sensor: str | None, resolution: float | None) -> xr.DataArray:
    """Open a cube with one band from each of `paths`, in their order."""
    return stack_layers([[BandLayer.from_file(path)] for path in paths], sensor, resolution)


def _drop_broad_bands(paths: list[Path], sensor_name: str) -> list[Path]:
    """Return `paths` without the thermal and panchromatic bands, unless there are no others."""
    sensor = get_sensor(sensor_name)
    broad_keys = [
        key for key in sensor.unused_bands.split() if sensor.bands[key][1] > MAX_NARROW_BAND_FWHM_NM
    ]
    return [path for path in paths if find_band_key(find_band_token(path), sensor) not in broad_keys] or paths


def open_product(directory: Path, sensor: str | None, resolution: float | None) -> xr.DataArray:
    """Open the band files in `directory` as a cube, except for thermal and panchromatic bands."""
    paths = select_band_files(list_product_images(directory))
    if not paths:
        raise NoBandFilesError(
            "the directory has no band files such as B04.tif; pass a cube file or a list of band files"
        )
    sensor_name = sensor or read_radiometric_calibration(paths[0]).sensor
    if sensor_name:
        paths = _drop_broad_bands(paths, sensor_name)
    layers_by_key: dict[str, list[BandLayer]] = {}
    for path in paths:
        layer = BandLayer.from_file(path)
        band_layers = layers_by_key.setdefault(find_band_token(path), [])
        for other in band_layers:
            if other.resolution == layer.resolution:
                raise InputError(
                    f"{other.path.name} and {path.name} are the same band; expected one scene per directory"
                )
        band_layers.append(layer)
    return stack_layers(list(layers_by_key.values()), sensor, resolution)


def open_vrt(path: Path, sensor: str | None) -> tuple[xr.DataArray, bool]:
    """Return the cube of a VRT, and whether it stacks band files, whose names and metadata then apply."""
    cube = open_raster(path)
    sources_by_band = list_vrt_sources(path)
    if (
        not all(sources_by_band)
        or len({find_band_token(sources[0]) for sources in sources_by_band} - {""}) < 2
    ):
        return cube, False
    layers_by_band = []
    for band, (first_source, *other_sources) in enumerate(sources_by_band):
        layers_by_band.append([BandLayer.from_values(first_source, cube.isel(band=band))])
        for source in other_sources:
            if read_radiometric_calibration(source) != read_radiometric_calibration(first_source):
                raise InputError(
                    f"the VRT sources {first_source.name} and {source.name} differ in scale or offset; "
                    "unmix each scene separately"
                )
    return stack_layers(layers_by_band, sensor, None), True
