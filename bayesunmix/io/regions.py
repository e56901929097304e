"""Region labels from a file or an array, on the pixels of a cube or a map."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from rasterio.warp import Resampling

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import AnyArray
from bayesunmix.geo.georeference import get_transform
from bayesunmix.geo.lookup_table import build_pixel_index_grid, has_lookup_table
from bayesunmix.inputs.regions import Regions, as_regions
from bayesunmix.io.containers.array_files import ARRAY_SUFFIXES
from bayesunmix.io.containers.dataset_files import is_dataset
from bayesunmix.io.files import TABLE_SUFFIXES, FilePath, wrap_read_errors
from bayesunmix.io.layers import open_layers
from bayesunmix.io.raster import envi
from bayesunmix.io.raster.gdal import open_gdal_dataset
from bayesunmix.io.raster.warping import resample_to_cube_grid
from bayesunmix.io.tabular.cells import is_missing, unescape_formula
from bayesunmix.io.tabular.columns import (
    MAX_LISTED_COLUMN_COUNT,
    find_column,
    parse_text_column,
)
from bayesunmix.io.tabular.csv_table import read_csv_table
from bayesunmix.io.tabular.headings import INDEX_COLUMN_NAMES, SAMPLE_COLUMN_NAMES

REGION_COLUMN_NAMES = ("region", "regions", "zone", "group")
VECTOR_SUFFIXES = (".shp", ".gpkg", ".geojson", ".json", ".kml")
FLOAT32_INTEGER_LIMIT = 2**24  # float32 represents every smaller integer exactly


def _resample_regions(labels: AnyArray, source: xr.DataArray, template: xr.DataArray) -> Regions:
    """Resample `labels` (y, x) from the grid of `source` to that of `template`.

    Region indices are resampled in place of the labels, because they are exact in float32. For a swath,
    georeferenced labels are resampled to the grid of its lookup table.
    """
    is_orthorectified = has_lookup_table(template) and get_transform(source) is not None
    if is_orthorectified:
        template = build_pixel_index_grid(template)
    source_regions = as_regions(labels, source)
    numbers = resample_to_cube_grid(source_regions.index + 1, source, template, Resampling.nearest)
    numbered_regions = as_regions(numbers, template)
    return Regions(
        numbered_regions.index, source_regions.labels[numbered_regions.labels - 1], is_orthorectified
    )


def _open_label_layer(path: Path) -> xr.DataArray:
    source = open_layers(path)
    if source.sizes["band"] > 1:
        raise InputError(f"the raster has {source.sizes['band']} bands; expected 1 band of labels")
    return source


def _read_raster_regions(path: Path, template: xr.DataArray) -> Regions:
    source = _open_label_layer(path)
    _, data_path = envi.find_header_and_data(path)
    with open_gdal_dataset(data_path) as raster:  # in the stored type, as float32 would round large labels
        regions = _resample_regions(raster.read(1, masked=True), source, template)
    class_names = envi.read_class_names(path)
    names = [class_names.get(label) for label in regions.labels.tolist()]
    if None in names or len(set(names)) < len(names):
        return regions
    return replace(regions, labels=np.array(names))


def _read_region_table(path: Path) -> pd.Series:
    """Return the region of each sample, indexed by sample name. A missing region is an empty string."""
    table = read_csv_table(path)
    region_index = find_column(table, REGION_COLUMN_NAMES)
    sample_index = find_column(table, SAMPLE_COLUMN_NAMES)
    if sample_index is None:
        indices = (index for index, name in enumerate(table.header) if name.lower() in INDEX_COLUMN_NAMES)
        sample_index = next(indices, None)
    if region_index is None or sample_index is None:
        raise InputError(
            f"the columns are {table.header[:MAX_LISTED_COLUMN_COUNT]}; expected 'sample' and 'region'"
        )
    labels = ["" if is_missing(cell) else unescape_formula(cell) for cell in table.get_column(region_index)]
    return pd.Series(labels, index=parse_text_column(table, sample_index))


def _read_array_regions(path: Path, template: xr.DataArray) -> Regions:
    source = _open_label_layer(path)
    labels = source.isel(band=0).values
    if labels.dtype == np.float32 and np.any(np.abs(labels) >= FLOAT32_INTEGER_LIMIT):
        raise InputError(
            f"labels of {FLOAT32_INTEGER_LIMIT:,} or more are rounded when read from this format; "
            "save the labels as GeoTIFF"
        )
    return _resample_regions(labels, source, template)


def _read_region_file(path: Path, template: xr.DataArray) -> Regions:
    suffix = path.suffix.lower()
    if template.ndim == 2:
        if suffix not in TABLE_SUFFIXES:
            raise InputError(
                f"regions is a {suffix} file, but the spectra are a table without a grid; "
                "expected a CSV file with the columns 'sample' and 'region'"
            )
        return as_regions(_read_region_table(path), template)
    if suffix in (*VECTOR_SUFFIXES, *TABLE_SUFFIXES):
        raise InputError(
            f"regions is a {suffix} file, but an image requires a label raster; "
            "create one, for example with gdal_rasterize"
        )
    if suffix in ARRAY_SUFFIXES or is_dataset(path):
        return _read_array_regions(path, template)
    return _read_raster_regions(path, template)


def _convert_label_image(regions: xr.DataArray, template: xr.DataArray) -> Regions:
    if regions.size != regions.sizes["y"] * regions.sizes["x"]:
        raise InputError(f"regions has shape {regions.shape}; expected a single layer (y, x) of labels")
    image = regions.squeeze([dim for dim in regions.dims if dim not in ("y", "x")]).transpose("y", "x")
    labels = np.ma.masked_equal(image.values, image.attrs.get("_FillValue", 0))
    try:
        return _resample_regions(labels, image.expand_dims("layer", -1), template)
    except InputError as error:
        raise InputError(f"regions: {error}") from None


def read_regions(regions: Regions | ArrayLike | FilePath, template: xr.DataArray) -> Regions:
    """Return `regions` on the pixels of `template`, a cube or a map whose last axis is not spatial."""
    if isinstance(regions, Regions):
        return regions
    if isinstance(regions, xr.DataArray) and template.ndim == 3 and {"y", "x"} <= set(regions.dims):
        return _convert_label_image(regions, template)
    if isinstance(regions, str | PathLike):
        with wrap_read_errors(regions, allow_directory=True) as path:
            return _read_region_file(path, template)
    return as_regions(regions, template)
