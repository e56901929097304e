"""Planet's Tanager products, in HDF-EOS5: a grid if they are orthorectified, and otherwise a swath."""

import re
from functools import partial

import numpy as np
import xarray as xr
from rasterio.transform import Affine

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import BoolArray
from bayesunmix.geo.georeference import assign_georeference
from bayesunmix.inputs.band_variables import read_band_coordinates
from bayesunmix.inputs.cube import append_notes
from bayesunmix.io.containers.cf_cubes import collect_vectors
from bayesunmix.io.containers.dataset_contents import DatasetContents
from bayesunmix.io.containers.scene_classes import build_scene_classes
from bayesunmix.io.containers.stored_values import BandGroup, concatenate_band_groups, read_cf_decoding
from bayesunmix.io.crs import parse_raster_crs

CUBE_PATTERN = r"HYP/Data Fields/(surface_reflectance|toa_radiance)"
FLAGS_BY_LAYER = {"beta_cloud_mask": "cloud", "beta_cirrus_mask": "cloud", "nodata_pixels": "invalid"}


def _parse_numbers(metadata: str, key: str) -> list[float]:
    """Return the numbers of a line of StructMetadata, such as "LowerRightMtrs=(5.0,4.0)"."""
    match = re.search(rf"\b{key}\s*=\s*\(?([-+\d.,eE ]+)", metadata)
    return [float(number) for number in match[1].split(",")] if match else []


def _georeference(cube: xr.DataArray, contents: DatasetContents, name: str) -> xr.DataArray:
    metadata = contents.read_text("StructMetadata.0")
    corners = _parse_numbers(metadata, "UpperLeftPointMtrs") + _parse_numbers(metadata, "LowerRightMtrs")
    if "/GRIDS/" not in name or len(corners) != 4:
        return append_notes(cube, "The Tanager product has no map grid, so the maps are in sensor geometry.")
    left, top, right, bottom = corners
    transform = Affine((right - left) / cube.sizes["x"], 0, left, 0, (bottom - top) / cube.sizes["y"], top)
    code = contents.collect_attrs(name).get("epsg_code")
    zones = _parse_numbers(metadata, "ZoneCode")
    if code is None and zones and "GCTP_UTM" in metadata:  # a southern zone is negative
        code = (32600 if zones[0] > 0 else 32700) + abs(zones[0])
    return assign_georeference(
        cube, None if code is None else parse_raster_crs(f"EPSG:{int(code)}"), transform
    )


def _read_background(layer: xr.Variable, rows: slice, columns: slice) -> BoolArray:
    return np.asarray(layer[rows, columns].values != 0)


def open_tanager_cube(contents: DatasetContents, names: list[str]) -> xr.DataArray:
    """Open the reflectance (band, y, x), or the radiance if `names` has no reflectance."""
    name = min(names, key=lambda name: "radiance" in name)
    variable = contents.variables[name]
    band_dim, *pixel_dims = variable.dims
    group = BandGroup(variable, pixel_dims, band_dim, read_cf_decoding(variable))
    band_coords = read_band_coordinates(collect_vectors(contents, name), band_dim, group.band_count)
    nodata_layer = contents.find_variable(["nodata_pixels"])
    read_background = None
    if nodata_layer is not None and nodata_layer.shape == group.pixel_shape:
        read_background = partial(_read_background, nodata_layer)
    cube = concatenate_band_groups(contents.path, [group], read_background)
    return _georeference(cube.assign_coords(band_coords), contents, name)


def open_tanager_mask(contents: DatasetContents, names: list[str]) -> xr.DataArray:
    """Open the cloud, cirrus and nodata layers."""
    layers = [(flag, contents.find_variable([name])) for name, flag in FLAGS_BY_LAYER.items()]
    masks = [(flag, layer.values != 0) for flag, layer in layers if layer is not None]
    if not masks:
        raise InputError(
            f"the product has none of {', '.join(FLAGS_BY_LAYER)}; omit mask, or give a mask raster"
        )
    return _georeference(build_scene_classes(masks), contents, names[0])
