"""Sentinel-2 products in ESA's EOPF Zarr format, which has one group of bands per resolution."""

from pathlib import Path

import numpy as np
import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.inputs.sensors import parse_band_key, rank_band_key
from bayesunmix.io.containers.cf_cubes import open_layers
from bayesunmix.io.containers.dataset_contents import DatasetContents
from bayesunmix.io.containers.scene_classes import build_scene_classes
from bayesunmix.io.containers.variable_names import get_base_name
from bayesunmix.io.raster.band_layers import BandLayer
from bayesunmix.io.raster.products import RadiometricCalibration
from bayesunmix.io.raster.stacks import stack_layers

# In the product, or in its group `reflectance` if that is opened.
BAND_PATTERN = r"(^|^reflectance/|measurements/reflectance/)r\d+m/b(\d\d|8a)"
SENSOR = "sentinel-2"
LEVEL_1C_CLOUD_BITS = 0b011  # opaque cloud and cirrus
LEVEL_1C_SNOW_BITS = 0b100


def _assign_declared_centres(cube: xr.DataArray, contents: DatasetContents) -> xr.DataArray:
    """Replace the nominal band centres by those of the satellite, if the product has them."""
    descriptions = contents.attrs_by_group.get("", {}).get("other_metadata", {}).get("band_description", {})
    centres_by_key = {
        parse_band_key(f"b{name.removeprefix('b')}"): float(description["central_wavelength"])
        for name, description in descriptions.items()
        if "central_wavelength" in description
    }
    nominal_centres = zip(cube["band_name"].values, cube["wavelength"].values, strict=True)
    centres = [centres_by_key.get(key, centre) for key, centre in nominal_centres]
    return cube.assign_coords(wavelength=cube["wavelength"].copy(data=centres)).assign_attrs(sensor=SENSOR)


def open_eopf_cube(contents: DatasetContents, names: list[str], resolution: float | None) -> xr.DataArray:
    """Open the bands `names` on one grid, by default that of the coarsest band in use."""
    layers_by_key: dict[str, list[BandLayer]] = {}
    for name in sorted(names):
        values = open_layers(contents, [name], {}).isel(band=0)
        layer = BandLayer((contents.path or Path()) / name, values, RadiometricCalibration(SENSOR))
        layers_by_key.setdefault(parse_band_key(get_base_name(name)), []).append(layer)
    layers_by_band = [layers_by_key[key] for key in sorted(layers_by_key, key=rank_band_key)]
    return _assign_declared_centres(stack_layers(layers_by_band, SENSOR, resolution), contents)


def open_eopf_mask(contents: DatasetContents, names: list[str]) -> xr.DataArray:
    """Open the finest scene classification of level 2A, or else the cloud mask of level 1C."""
    mask_names = contents.find_paths("scl") or contents.find_paths(r"l1c_classification/r\d+m/b00")
    if not mask_names:
        raise InputError(
            "the product has no scl or l1c_classification array; omit mask, or give a mask raster"
        )
    name = max(mask_names, key=lambda name: contents.variables[name].size)
    layers = open_layers(contents, [name], {"band_name": ("band", ["scl"])})
    if get_base_name(name) == "scl":
        return layers
    bits = np.nan_to_num(layers.values[..., 0]).astype(np.uint8)
    masks = [("snow", bits & LEVEL_1C_SNOW_BITS != 0), ("cloud", bits & LEVEL_1C_CLOUD_BITS != 0)]
    return layers.copy(data=build_scene_classes(masks).values)
