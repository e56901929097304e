"""The files of a spatial interpolation: the complete result as NetCDF, and its layers as GeoTIFF or CSV."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from bayesunmix.core.types import AnyArray
from bayesunmix.io.output.raster import write_raster
from bayesunmix.io.tabular.cells import escape_formula

LAYER_NAMES = ("mean", "lower", "upper", "sd", "geodesic_mean")
CROSS_VALIDATION_LAYER_NAMES = ("observed", "mean", "lower", "upper")
INTERPOLATION_FILE_NAMES = (
    "interpolation.nc",
    "interpolation.csv",
    "cross_validation.csv",
    "far.tif",
    *(f"{name}.tif" for name in LAYER_NAMES),
)


def _write_point_table(
    path: Path, leading_columns: dict[str, AnyArray], layers_by_suffix: dict[str, xr.DataArray]
) -> None:
    """Write `leading_columns`, then one column per part of each layer (point, part), named part + suffix."""
    columns = list(leading_columns.items())
    for suffix, layer in layers_by_suffix.items():
        columns += zip([f"{part}{suffix}" for part in layer["part"].values], layer.values.T, strict=True)
    table = pd.concat([pd.Series(values, name=escape_formula(name)) for name, values in columns], axis=1)
    table.to_csv(path, index=False, float_format="%.12g")


def _split_coordinates(coordinates: xr.DataArray) -> dict[str, AnyArray]:
    """Return `coordinates` (point, axis) as one column per axis."""
    return dict(zip(coordinates["axis"].values, coordinates.values.T, strict=True))


def write_interpolation(result: xr.Dataset, directory: Path) -> None:
    """Write `result`, which is on a grid (y, x) or at points with the coordinates `place` (point, axis)."""
    # Serialised in memory, because HDF5 can abort the process when a write fails.
    (directory / "interpolation.nc").write_bytes(result.to_netcdf(engine="h5netcdf"))
    if "point" in result.dims:
        columns = _split_coordinates(result["place"]) | {"far": result["far"].values.astype(np.int8)}
        layers = {"" if name == "mean" else f"_{name}": result[name] for name in LAYER_NAMES}
        _write_point_table(directory / "interpolation.csv", columns, layers)
    else:
        part_names = [str(part) for part in result["part"].values]
        for name in LAYER_NAMES:
            write_raster(directory / f"{name}.tif", result[name], part_names)
        write_raster(directory / "far.tif", result["far"].expand_dims("layer", -1), ["far"])
    if "cv_mean" in result:
        columns = {"line": result["sample"].values} | _split_coordinates(result["sample_place"])
        layers = {f"_{name}": result[f"cv_{name}"] for name in CROSS_VALIDATION_LAYER_NAMES}
        _write_point_table(directory / "cross_validation.csv", columns, layers)
