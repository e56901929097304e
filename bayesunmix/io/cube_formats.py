"""Selection of the reader for a cube's files."""

from pathlib import Path

import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.inputs.stack_order import name_reordered_stack
from bayesunmix.io.containers.array_files import ARRAY_SUFFIXES
from bayesunmix.io.containers.arrays import read_array_cube
from bayesunmix.io.containers.dataset_files import is_dataset
from bayesunmix.io.containers.datasets import open_dataset
from bayesunmix.io.raster.dlr_products import find_dlr_image
from bayesunmix.io.raster.products import METADATA_FILE_PATTERN
from bayesunmix.io.raster.reader import open_raster
from bayesunmix.io.raster.stacks import open_band_files, open_product, open_vrt
from bayesunmix.io.tabular.cubes import is_table_source, read_table_cube
from bayesunmix.io.tabular.options import DEFAULT_TABLE_OPTIONS, TableOptions


def open_cube_files(
    paths: list[Path],
    variable: str | None,
    sensor: str | None,
    resolution: float | None,
    table_options: TableOptions = DEFAULT_TABLE_OPTIONS,
) -> tuple[xr.DataArray, bool]:
    """Return the cube, and whether it is a stack of band files, to which `sensor` has been applied."""
    path = paths[0]
    is_product_metadata = METADATA_FILE_PATTERN.fullmatch(path.name)
    if resolution is None and not is_product_metadata and is_table_source(paths):
        return read_table_cube(paths, variable, table_options), False
    table_options.check_unset()
    if variable is not None and not is_dataset(path) and path.suffix.lower() not in ARRAY_SUFFIXES:
        raise InputError(f"variable is {variable!r}, but this format has no named arrays; omit variable")
    if len(paths) > 1:
        return open_band_files(paths, sensor, resolution), True
    if is_dataset(path):
        return name_reordered_stack(open_dataset(path, variable, resolution=resolution), sensor), False
    path = find_dlr_image(path) or path
    if is_product_metadata or path.is_dir():
        return open_product(path if path.is_dir() else path.parent, sensor, resolution), True
    if resolution is not None:
        raise InputError(f"resolution is {resolution}, but it applies only to band files; omit resolution")
    if path.suffix.lower() == ".vrt":
        cube, is_stack = open_vrt(path, sensor)
        return (cube if is_stack else name_reordered_stack(cube, sensor)), is_stack
    cube = read_array_cube(path, variable) if path.suffix.lower() in ARRAY_SUFFIXES else open_raster(path)
    return name_reordered_stack(cube, sensor), False
