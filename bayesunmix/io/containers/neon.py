"""Reflectance tiles and flight lines of NEON's Airborne Observation Platform."""

import re
from dataclasses import replace

import numpy as np
import xarray as xr
from rasterio.transform import Affine

from bayesunmix.core.errors import InputError
from bayesunmix.geo.georeference import assign_georeference
from bayesunmix.inputs.band_variables import read_band_coordinates
from bayesunmix.inputs.bands import select_bands
from bayesunmix.inputs.cube import append_notes
from bayesunmix.io.containers.cf_cubes import collect_vectors
from bayesunmix.io.containers.dataset_contents import DatasetContents, get_positive_attribute
from bayesunmix.io.containers.scene_classes import build_scene_classes
from bayesunmix.io.containers.stored_values import BandGroup, ValueDecoding, concatenate_band_groups
from bayesunmix.io.crs import parse_raster_crs

CUBE_PATTERN = "Reflectance/Reflectance_Data"
BAD_RANGE_ATTRIBUTES = ("Band_Window_1_Nanometers", "Band_Window_2_Nanometers")
MASK_VARIABLE_NAME = "Haze_Cloud_Water_Map"
# The classes of that map, which are ATCOR's. Cloud includes cirrus, but not haze.
CLASSES_BY_FLAG = {
    "water": (13, 14, 17),
    "snow": (7,),
    "shadow": (1, 21),
    "cloud": (2, 3, 4, 8, 9, 10, 15, 16, 18, 19),
    "invalid": (0, 6),
}


def _parse_map_info(map_info: str) -> Affine:
    """Return the transform of ENVI's `map info`, whose reference pixel is 1-based."""
    fields = map_info.split(",")[1:7]
    if len(fields) != 6:
        raise InputError(f"Map_Info is {map_info!r}; expected a projection and six numbers")
    column, row, x, y, pixel_width, pixel_height = map(float, fields)
    rotation = re.search(r"rotation\s*=\s*([-+\d.eE]+)", map_info)
    return (
        Affine.translation(x, y)
        @ Affine.rotation(float(rotation[1]) if rotation else 0)
        @ Affine.scale(pixel_width, -pixel_height)
        @ Affine.translation(1 - column, 1 - row)
    )


def _georeference(cube: xr.DataArray, contents: DatasetContents) -> xr.DataArray:
    map_info = contents.read_text("Map_Info")
    if not map_info:
        return append_notes(cube, "The NEON product has no Map_Info, so the maps are not georeferenced.")
    code = contents.read_text("EPSG Code").strip()
    definition = f"EPSG:{code}" if code else contents.read_text("Coordinate_System_String")
    return assign_georeference(
        cube, parse_raster_crs(definition) if definition else None, _parse_map_info(map_info)
    )


def open_neon_cube(contents: DatasetContents, names: list[str]) -> xr.DataArray:
    """Open the reflectance (y, x, band), with the water-vapour bands flagged as bad."""
    if len(names) > 1:
        raise InputError(f"the file has {len(names)} sites; set variable to one of {', '.join(names)}")
    [name] = names
    contents = contents.sort_by_proximity(name)
    variable = contents.variables[name]
    attrs = contents.collect_attrs(name)
    decoding = ValueDecoding(gain=1 / get_positive_attribute(attrs, "Scale_Factor"))
    if "Data_Ignore_Value" in attrs:
        nodata = float(attrs["Data_Ignore_Value"])
        decoding = replace(decoding, nodata_ranges=((nodata, nodata),))
    *pixel_dims, band_dim = variable.dims
    group = BandGroup(variable, pixel_dims, band_dim, decoding)
    cube = concatenate_band_groups(contents.path, [group])
    cube = cube.assign_coords(
        read_band_coordinates(collect_vectors(contents, name), band_dim, group.band_count)
    )
    if "wavelength" not in cube.coords:
        raise InputError(
            f"no Wavelength array matches the last axis of {name} {variable.shape}; expected (y, x, band)"
        )
    bad_ranges = [attrs[attribute] for attribute in BAD_RANGE_ATTRIBUTES if attribute in attrs]
    return _georeference(select_bands(cube, exclude=bad_ranges or None), contents)


def open_neon_mask(contents: DatasetContents, names: list[str]) -> xr.DataArray:
    """Open the map of cloud, shadow, water and snow."""
    layer = contents.find_variable([MASK_VARIABLE_NAME])
    if layer is None:
        raise InputError(f"the product has no {MASK_VARIABLE_NAME}; omit mask, or give a mask raster")
    codes = layer.values
    masks = [(flag, np.isin(codes, classes)) for flag, classes in CLASSES_BY_FLAG.items()]
    return _georeference(build_scene_classes(masks), contents)
