"""Reading and writing of a result: `result.nc` or `result.zarr`, with its rasters and tables."""

import json
import tempfile
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

import xarray as xr

from bayesunmix.core.validation import validate_choice
from bayesunmix.geo.georeference import place
from bayesunmix.io.containers.memory import convert_to_cube
from bayesunmix.io.files import FilePath, wrap_read_errors
from bayesunmix.io.output.atomic import atomic_output_directory
from bayesunmix.io.output.datatree import open_result_tree, write_tree
from bayesunmix.io.output.encoding import SIGNIFICANT_BITS
from bayesunmix.io.output.file_names import (
    FILE_STEMS_BY_VARIABLE,
    REPORT_FILE_NAME,
    RESULT_FILE_NAMES,
    TOTALS_FILE_NAME,
)
from bayesunmix.io.output.manifest import MANIFEST_FILE_NAME
from bayesunmix.io.output.raster import write_raster
from bayesunmix.io.output.result_tables import get_layer_names, write_abundance_table, write_endmember_table
from bayesunmix.io.output.rounding import SINGLE_PRECISION_BITS
from bayesunmix.io.raster.gdal import limit_block_cache
from bayesunmix.result.integrity import check_result_structure, wrap_result_errors
from bayesunmix.result.migrations import check_format_version, migrate_result

RASTER_SUFFIXES_BY_FORMAT = {"geotiff": ".tif", "envi": ".img", "zarr": ".tif"}
MAX_WRITER_THREAD_COUNT = 4  # each thread holds one strip in memory


def find_result_path(source: FilePath) -> Path:
    """Return the `result.nc` or `result.zarr` that `source` names or contains."""
    path = Path(source)
    if path.is_dir() and not (path / "zarr.json").exists():
        path /= "result.zarr" if (path / "result.zarr").is_dir() else "result.nc"
    return path


def list_required_file_names(format: str) -> list[str]:
    """Return the files that `write_result` writes in `format` for every result."""
    return ["endmembers.csv", "result.zarr" if format == "zarr" else "result.nc"]


def read_result(source: FilePath) -> xr.DataTree:
    """Open a stored result lazily.

    Parameters
    ----------
    source : str or path-like
        A `result.nc` file, a `result.zarr` store, or the directory that contains one.

    Returns
    -------
    xarray.DataTree
        The result in the current format. An earlier format is migrated in memory, and its file is not
        modified. Close the tree, or use it as a context manager, to release the file.

    Raises
    ------
    InputError
        If `source` is missing or unreadable, is not a result, or has a newer format than this version.
    """
    path = find_result_path(source)
    with wrap_read_errors(path, allow_directory=True), wrap_result_errors(path):
        result = open_result_tree(path)
        try:
            check_format_version(result)
            check_result_structure(result)
            return migrate_result(result)
        except Exception:
            result.close()
            raise


def check_format(cube: xr.DataArray, directory: Path, format: str) -> None:
    """Raise `InputError` if `format` cannot represent the grid of `cube`, by writing one pixel of it."""
    if format == "envi" and cube.ndim == 3:
        with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
            write_raster(Path(temporary_directory, "probe.img"), cube[:1, :1, :1], ["probe"])


def _write_map(layers: xr.DataArray, path: Path, cube: xr.DataArray | None) -> None:
    band_names = get_layer_names(layers)
    bit_count = SIGNIFICANT_BITS.get(str(layers.name), SINGLE_PRECISION_BITS)
    if cube is not None:
        layers = place(layers[...], cube)  # a new view, so that the result does not cache the loaded values
    write_raster(path, layers, band_names, bit_count)


def _write_result_files(
    result: xr.DataTree, directory: Path, cube: xr.DataArray | None, format: str, executor: Executor
) -> None:
    maps = result["maps"].to_dataset()
    endmember_names = [str(name) for name in maps["endmember"].values]
    variables = [variable for variable in FILE_STEMS_BY_VARIABLE if variable in maps]
    write_tree(result, directory, format, executor)
    write_endmember_table(result["classes"].to_dataset(), endmember_names, directory / "endmembers.csv")
    if "pixel" in maps.dims:
        write_abundance_table(maps, variables, directory / "abundance.csv")
        return
    futures = []
    for variable in variables:
        path = directory / (FILE_STEMS_BY_VARIABLE[variable] + RASTER_SUFFIXES_BY_FORMAT[format])
        futures.append(executor.submit(_write_map, maps[variable], path, cube))
    for future in futures:
        future.result()


def write_result(
    result: xr.DataTree,
    folder: FilePath,
    cube: xr.DataArray | xr.Dataset | None = None,
    format: str = "geotiff",
    overwrite: bool = False,
) -> None:
    """Write a result, its endmember spectra as CSV, and its maps as rasters or, for a table, as CSV.

    Files are written strip by strip, on up to four of the run's `cores`, and are moved to `folder` once
    all are complete. The draws and some summaries are rounded, with errors far below their uncertainty.

    Parameters
    ----------
    result : xarray.DataTree
        The output of `unmix` or `read_result`.
    folder : str or path-like
        The output directory. It is created if necessary.
    cube : xarray.DataArray or xarray.Dataset, optional
        The input cube (y, x, band). If it is an EMIT swath, its geometry lookup table orthorectifies the
        rasters.
    format : {"geotiff", "envi", "zarr"}, default "geotiff"
        The raster format, written with `result.nc`. `"zarr"` writes `result.zarr` and GeoTIFF.
    overwrite : bool, default False
        Whether to replace the files that an earlier run wrote, and delete its report and totals. No other
        file is replaced or deleted.

    Raises
    ------
    InputError
        If `format` is unknown or cannot represent the grid, if `folder` contains a result and `overwrite`
        is false, or if a file cannot be written.
    """
    validate_choice("format", format, RASTER_SUFFIXES_BY_FORMAT)
    if cube is not None:
        cube = convert_to_cube(cube)
    core_count = json.loads(result.attrs.get("settings", "{}")).get("cores", 1)
    file_names = list(RESULT_FILE_NAMES)
    # These describe the previous result. Without a manifest, they may have been written for the new one.
    if overwrite and Path(folder, MANIFEST_FILE_NAME).is_file():
        file_names += [REPORT_FILE_NAME, TOTALS_FILE_NAME]
    with (
        atomic_output_directory(
            Path(folder), file_names, overwrite, required_names=list_required_file_names(format)
        ) as staging_directory,
        limit_block_cache(),
    ):
        executor = ThreadPoolExecutor(min(core_count, MAX_WRITER_THREAD_COUNT), "bayesunmix-write")
        try:
            _write_result_files(result, staging_directory, cube, format, executor)
        finally:
            executor.shutdown(cancel_futures=True)
