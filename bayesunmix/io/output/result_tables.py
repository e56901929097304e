"""The CSV files of a result: the endmember spectra, and the fractions of a table of samples."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from bayesunmix.core.strips import iterate_strips
from bayesunmix.io.tabular.cells import escape_formula

VALUES_PER_SAMPLE_AND_ENDMEMBER = 20  # sizes the strips, allowing for all columns and their text


def get_layer_names(layers: xr.DataArray) -> list[str]:
    """Return the endmember names of a map, or its own name if it has no `endmember` axis."""
    if "endmember" in layers.dims:
        return [str(name) for name in layers["endmember"].values]
    return [str(layers.name)]


def write_endmember_table(classes: xr.Dataset, endmember_names: list[str], path: Path) -> None:
    """Write the mean spectrum of each class, in a layout that `read_library` accepts."""
    index_name = "class"
    if "wavenumber" in classes.coords:
        index_name = "class (bands in cm-1)"
        column_names = [f"{centre:.10g}" for centre in classes["wavenumber"].values]
    elif "wavelength" in classes.coords:
        column_names = [f"{centre:.10g}" for centre in classes["wavelength"].values]
    elif "band_name" in classes.coords:
        column_names = [escape_formula(str(name)) for name in classes["band_name"].values]
    else:
        column_names = [f"band_{band}" for band in classes["band"].values]
    index = pd.Index(list(map(escape_formula, endmember_names)), name=index_name)
    table = pd.DataFrame(classes["spectrum_mean"].values, index=index, columns=column_names)
    table.to_csv(path, float_format="%.7g")


def _build_abundance_table(maps: xr.Dataset, variables: list[str]) -> pd.DataFrame:
    column_names = []
    for variable in variables:
        suffix = ""
        if variable != "abundance_mean" and "endmember" in maps[variable].dims:
            suffix = "_" + variable.removeprefix("abundance_")
        column_names += [escape_formula(name) + suffix for name in get_layer_names(maps[variable])]
    index = pd.Index([escape_formula(str(pixel)) for pixel in maps["pixel"].values], name="pixel")
    values = np.column_stack([maps[variable].values for variable in variables])
    # As strings, so that `float_format` does not round the coordinates.
    coordinates = {name: maps[name].values.astype(str) for name in ("x", "y") if name in maps.coords}
    tables = [pd.DataFrame(values, index=index, columns=column_names), pd.DataFrame(coordinates, index=index)]
    return pd.concat(tables, axis=1)


def write_abundance_table(maps: xr.Dataset, variables: list[str], path: Path) -> None:
    """Write `variables` of `maps` to the new file `path`, with one row per sample, strip by strip."""
    maps = maps.assign_coords(pixel=maps["pixel"])  # a default index would restart in each strip
    shape = (maps.sizes["pixel"], VALUES_PER_SAMPLE_AND_ENDMEMBER * maps.sizes["endmember"])
    for strip in iterate_strips(shape):
        table = _build_abundance_table(maps.isel(pixel=strip), variables)
        table.to_csv(path, float_format="%.6g", mode="a", header=strip.start == 0)
