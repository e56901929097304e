"""xarray objects in the layouts that odc-stac, stackstac and `emit_xarray` return."""

from types import SimpleNamespace

import numpy as np
import rasterio
import xarray as xr
from rasterio.transform import Affine

STACK_CRS = "EPSG:32633"
STACK_TRANSFORM = Affine(20, 0, 500_000, 0, -20, 4_000_000)
STACK_NAMES = ["red", "green", "blue", "nir08", "swir16", "swir22"]
STACK_CENTRES = [0.665, 0.56, 0.49, 0.865, 1.61, 2.19]  # µm
STACK_VALUES = np.random.default_rng(0).integers(1100, 5000, (4, 6, 6)).astype("uint16")  # (y, x, band)
DATE = np.array(["2024-01-01"], "datetime64[ns]")


def build_odc_dataset(values=STACK_VALUES, names=STACK_NAMES):
    """Return one variable (time, y, x) per band, and `scl` with a cloud in the first pixel."""
    height, width = values.shape[:2]
    scl = np.full((height, width), 4, "uint8")
    scl[0, 0] = 9
    layers = dict(zip(names, np.moveaxis(values, -1, 0), strict=True)) | {"scl": scl}
    wkt = rasterio.CRS.from_string(STACK_CRS).to_wkt()
    coords = {
        "time": DATE,
        "y": ("y", 3_999_990.0 - 20 * np.arange(height), {"units": "metre", "crs": STACK_CRS}),
        "x": ("x", 500_010.0 + 20 * np.arange(width), {"units": "metre", "crs": STACK_CRS}),
        "spatial_ref": ((), 32633, {"crs_wkt": wkt, "GeoTransform": "500000 20 0 4000000 0 -20"}),
    }
    variables = {
        name: xr.Variable(("time", "y", "x"), layer[None], {"nodata": 0}, {"grid_mapping": "spatial_ref"})
        for name, layer in layers.items()
    }
    return xr.Dataset(variables, coords)


def build_stackstac_array(pixel_offset=0.0):
    """Return reflectance (time, band, y, x) and `scl`. A `pixel_offset` of 0.5 is `xy_coords="center"`."""
    scl = build_odc_dataset()["scl"].values
    values = np.concatenate([np.moveaxis(STACK_VALUES, -1, 0) / 1e4, scl])
    coords = {
        "time": DATE,
        "id": ("time", ["S2B_33SVA_20240101_0_L2A"]),
        "band": [*STACK_NAMES, "scl"],
        "y": 4_000_000.0 - 20 * (np.arange(4) + pixel_offset),
        "x": 500_000.0 + 20 * (np.arange(6) + pixel_offset),
        "center_wavelength": ("band", np.array([*STACK_CENTRES, None])),
        "full_width_half_max": ("band", np.array([0.04] * 6 + [None])),
        "raster:bands": ("band", np.array([{"nodata": 0}] * 7)),
        "proj:shape": np.array({4, 6}),
        "epsg": 32633,
    }
    attrs = {
        "spec": SimpleNamespace(transform=STACK_TRANSFORM),
        "crs": "epsg:32633",
        "transform": STACK_TRANSFORM,
    }
    return xr.DataArray(values[None], coords, ("time", "band", "y", "x"), "stackstac-e67c", attrs)


def open_emit_as_xarray(path):
    """Return the flat Dataset of `emit_xarray(path)`."""
    groups = {name: group.load() for name, group in xr.open_groups(path, engine="h5netcdf").items()}
    root = groups["/"]
    coords = {dim: np.arange(root.sizes[dim]) for dim in ("downtrack", "crosstrack")}
    coords |= {**groups["/location"].variables, **groups["/sensor_band_parameters"].variables}
    return root.assign_coords(coords).swap_dims(bands="wavelengths")
