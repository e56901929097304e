"""PRISMA products of levels 1, 2B, 2C and 2D, which store one cube (y, band, x) per detector."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from rasterio.transform import Affine

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import BoolArray, Vector
from bayesunmix.geo.georeference import assign_georeference, build_grid_transform
from bayesunmix.inputs.bands import build_band_coordinates
from bayesunmix.inputs.cube import append_notes
from bayesunmix.io.containers.dataset_contents import (
    DatasetContents,
    get_positive_attribute,
    get_required_attribute,
)
from bayesunmix.io.containers.scene_classes import build_scene_classes
from bayesunmix.io.containers.stored_values import BandGroup, ValueDecoding, concatenate_band_groups
from bayesunmix.io.containers.variable_names import get_base_name
from bayesunmix.io.crs import parse_raster_crs

DATA_FIELDS_PATTERN = r"PRS_L\w+_HCO/Data Fields"  # the co-registered hyperspectral cubes
CUBE_PATTERN = rf"{DATA_FIELDS_PATTERN}/(VNIR|SWIR)_Cube"
MAX_DIGITAL_NUMBER = 65535
PIXEL_SIZE_METRES = 30
BACKGROUND_BAND_STRIDE = 8  # a pixel is background if it is 0 in each of the bands at this stride


def _get_detector(name: str) -> str:
    """Return "Vnir" or "Swir", as in the names of the attributes."""
    return get_base_name(name).removesuffix("_Cube").title()


def _build_band_group(contents: DatasetContents, name: str, decoding: ValueDecoding) -> BandGroup:
    variable = contents.variables[name]
    y_dim, band_dim, x_dim = variable.dims
    return BandGroup(variable, (y_dim, x_dim), band_dim, decoding)


def _read_decoding(attrs: dict[str, Any], detector: str) -> ValueDecoding:
    if f"L2Scale{detector}Max" not in attrs and f"ScaleFactor_{detector}" in attrs:  # level 1
        return ValueDecoding(
            1 / get_positive_attribute(attrs, f"ScaleFactor_{detector}"),
            -float(attrs.get(f"Offset_{detector}", 0)),
        )
    minimum = float(get_required_attribute(attrs, f"L2Scale{detector}Min"))
    maximum = get_positive_attribute(attrs, f"L2Scale{detector}Max")
    return ValueDecoding((maximum - minimum) / MAX_DIGITAL_NUMBER, minimum)


def _read_band_list(attrs: dict[str, Any], name: str, band_count: int) -> Vector:
    values = np.ravel(get_required_attribute(attrs, name)).astype(float)
    if len(values) != band_count:
        raise InputError(
            f"the attribute {name!r} has {len(values)} values; expected {band_count}, one per band"
        )
    return values


def _read_background(group: BandGroup, rows: slice, columns: slice) -> BoolArray:
    """Return True where no band is above 0. In a single band, 0 is a valid value."""
    stride = BACKGROUND_BAND_STRIDE if group.band_count > BACKGROUND_BAND_STRIDE**2 else 1
    return np.asarray(~group.read_stored((rows, columns), slice(None, None, stride)).any(axis=-1))


def _compute_transform(attrs: dict[str, Any], width: int) -> Affine:
    """Return the transform of level 2D.

    The corner attributes are pixel centres, so they span one pixel less than the image. If they span the
    whole image, they are its outer corners.
    """
    left = float(attrs["Product_ULcorner_easting"])
    top = float(get_required_attribute(attrs, "Product_ULcorner_northing"))
    right = float(attrs.get("Product_LRcorner_easting", np.nan))
    if abs((right - left) / PIXEL_SIZE_METRES - width) < 0.5:
        return Affine(PIXEL_SIZE_METRES, 0, left, 0, -PIXEL_SIZE_METRES, top)
    return build_grid_transform(left, top, PIXEL_SIZE_METRES, -PIXEL_SIZE_METRES)


def _georeference(cube: xr.DataArray, name: str, attrs: dict[str, Any]) -> xr.DataArray:
    if "PRS_L2D" not in name or not {"Epsg_Code", "Product_ULcorner_easting"} <= attrs.keys():
        return append_notes(cube, "The PRISMA product has no map grid, so the maps are in sensor geometry.")
    crs = parse_raster_crs(f"EPSG:{int(attrs['Epsg_Code'])}")
    return assign_georeference(cube, crs, _compute_transform(attrs, cube.sizes["x"]))


def open_prisma_cube(contents: DatasetContents, names: list[str]) -> xr.DataArray:
    """Open the cubes `names`, without the bands whose wavelength is 0. Two cubes are merged by wavelength."""
    attrs = contents.collect_attrs(names[0])
    groups = []
    centres: list[float] = []
    widths: list[float] = []
    for name in names:
        detector = _get_detector(name)
        group = _build_band_group(contents, name, _read_decoding(attrs, detector))
        groups.append(group)
        centres.extend(_read_band_list(attrs, f"List_Cw_{detector}", group.band_count))
        if f"List_Fwhm_{detector}" in attrs:
            widths.extend(_read_band_list(attrs, f"List_Fwhm_{detector}", group.band_count))
    # Water can be 0 in the whole SWIR, but not in the VNIR.
    background_name = next((name for name in contents.find_paths(CUBE_PATTERN) if "VNIR" in name), names[0])
    read_background = partial(_read_background, _build_band_group(contents, background_name, ValueDecoding()))
    indices = np.flatnonzero(np.greater(centres, 0))
    if len(indices) == 0:
        raise InputError("the attributes List_Cw_* are all 0; expected the band centres in nm")
    if len(names) > 1:
        indices = indices[np.argsort(np.take(centres, indices), stable=True)]
    fwhm = np.take(widths, indices) if len(widths) == len(centres) else None
    cube = concatenate_band_groups(contents.path, groups, read_background).isel(band=indices)
    cube = cube.assign_coords(build_band_coordinates(len(indices), np.take(centres, indices), "nm", fwhm))
    return _georeference(cube, names[0], attrs)


def open_prisma_mask(contents: DatasetContents, names: list[str]) -> xr.DataArray:
    """Open the cloud mask of level 1, whose sensor geometry is also that of levels 2B and 2C."""
    mask_names = contents.find_paths(rf"{DATA_FIELDS_PATTERN}/Cloud_Mask")
    if not mask_names:
        raise InputError(
            "PRISMA's level 2 has no cloud mask, and its background is always excluded; "
            "omit mask, or give a mask raster"
        )
    codes = contents.variables[mask_names[0]].values
    return build_scene_classes([("cloud", codes == 1), ("invalid", codes == 255)])
