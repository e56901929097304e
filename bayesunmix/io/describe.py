"""The description of a cube or library file that `bayesunmix info` prints."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import xarray as xr
from numpy.typing import NDArray

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import BoolArray
from bayesunmix.geo.georeference import get_transform
from bayesunmix.inputs.bands import MIN_BAND_COUNT, get_band_names
from bayesunmix.inputs.cube import extract_valid_pixels, get_notes
from bayesunmix.inputs.fill import is_fill
from bayesunmix.io.cubes import read_cube
from bayesunmix.io.files import TABLE_SUFFIXES
from bayesunmix.io.libraries import BUILTIN_LIBRARIES, read_library
from bayesunmix.io.raster.reader import LibraryAsImageError
from bayesunmix.io.raster.stacks import NoBandFilesError
from bayesunmix.io.tabular.columns import find_coordinate_columns
from bayesunmix.io.tabular.csv_table import read_csv_table

type DescriptionLine = tuple[str, str]  # label and text

MAX_SAMPLED_VALUES = 2**24  # the statistics of a larger cube come from a subset of its rows
MAX_LISTED_ITEM_COUNT = 20
LIBRARY_OPTIONS = {
    "variable",
    "sensor",
    "wavelengths",
    "fwhm",
    "wavelength_units",
    "spectra_in",
    "sheet",
    "value_column",
}


def _format_list(items: list[str]) -> str:
    text = ", ".join(items[:MAX_LISTED_ITEM_COUNT])
    if len(items) > MAX_LISTED_ITEM_COUNT:
        text += f" and {len(items) - MAX_LISTED_ITEM_COUNT} more"
    return text


def _format_band_ranges(band_mask: BoolArray) -> str:
    """Return the count and the 1-based numbers of the bands in `band_mask`, such as `4: 1-3, 7`."""
    edges = np.flatnonzero(np.diff(band_mask, prepend=False, append=False)).reshape(-1, 2)
    ranges = [f"{start + 1}-{stop}" if stop > start + 1 else str(stop) for start, stop in edges]
    return f"{band_mask.sum()}: {_format_list(ranges)}" if ranges else "none"


def _format_value_range(values: NDArray[np.floating]) -> str:
    finite_values = values[np.isfinite(values)]
    if not finite_values.size:
        return "none"
    minimum, median, maximum = np.quantile(finite_values, [0, 0.5, 1])
    return f"{minimum:.4g} to {maximum:.4g}, median {median:.4g}"


def _format_wavelengths(array: xr.DataArray) -> str:
    centres = array["wavelength"].dropna("band").values
    text = f"{centres.min():.7g} to {centres.max():.7g} nm"
    if "fwhm" in array.coords:
        text += f", FWHM {array['fwhm'].min().item():.3g} to {array['fwhm'].max().item():.3g}"
    steps = np.diff(centres)
    reversal_count = min(np.count_nonzero(steps < 0), np.count_nonzero(steps > 0))
    if reversal_count:
        text += f", {reversal_count} out of order"
    return text


def _describe_bands(array: xr.DataArray) -> Iterator[DescriptionLine]:
    if "wavenumber" in array.coords:
        wavenumbers = array["wavenumber"].values
        yield "Wavenumbers", f"{wavenumbers[0]:.7g} to {wavenumbers[-1]:.7g} cm-1"
    if "wavelength" in array.coords:
        yield "Wavelengths", _format_wavelengths(array)
    elif "wavenumber" not in array.coords:
        yield "Wavelengths", "none"
    if "band_name" in array.coords:
        yield "Band names", _format_list(get_band_names(array))


def _format_crs(cube: xr.DataArray) -> str:
    definition = cube.attrs.get("glt_crs") or cube.rio.crs
    if not definition:
        return "none"
    crs = pyproj.CRS.from_user_input(definition)
    authority = crs.to_authority()
    return ":".join(authority) if authority else crs.name


def _describe_georeference(cube: xr.DataArray) -> Iterator[DescriptionLine]:
    yield "CRS", _format_crs(cube)
    if "glt_x" in cube.attrs:
        x, cell_size, _, y, *_ = cube.attrs["glt_transform"]
        height, width = cube.attrs["glt_x"].shape
        yield (
            "Grid",
            f"a swath with a GLT of {height} x {width} cells of {cell_size:.6g} from ({x:.10g}, {y:.10g})",
        )
        return
    transform = get_transform(cube)
    if transform is not None:
        pixel_size = f"{np.hypot(transform.a, transform.d):.6g} x {np.hypot(transform.b, transform.e):.6g}"
        text = f"pixels of {pixel_size} from the corner ({transform.c:.10g}, {transform.f:.10g})"
        if transform.d:
            text += f", rotated by {np.degrees(np.arctan2(transform.d, transform.a)):.4g} degrees"
        yield "Grid", text


def _describe_cube_values(cube: xr.DataArray) -> Iterator[DescriptionLine]:
    row_step = cube.size // MAX_SAMPLED_VALUES + 1
    sample = cube[::row_step].load()
    sampling_note = f", estimated from one row in {row_step}" if row_step > 1 else ""
    try:
        pixels = extract_valid_pixels(sample)
    except InputError as error:
        nodata_proportion = is_fill(sample.values.reshape(-1, cube.shape[-1])).mean()
        yield "Nodata", f"{nodata_proportion:.1%} of pixels{sampling_note}"
        yield "Unusable", str(error)
    else:
        yield "Empty bands", _format_band_ranges(cube["good_band"].values & ~pixels.band_mask.values)
        yield "Nodata", f"{1 - len(pixels) / pixels.valid_mask.size:.1%} of pixels{sampling_note}"
        yield "Values", _format_value_range(pixels.spectra)


def _describe_point_coordinates(table: xr.DataArray) -> Iterator[DescriptionLine]:
    if "x" in table.coords and "y" in table.coords:
        yield "Coordinates", "; ".join(f"{name} {_format_value_range(table[name].values)}" for name in "xy")


def _describe_point_table(path: Path, sheet: str | None, spectra: xr.DataArray) -> list[DescriptionLine]:
    """Describe a table of points, or return [] if `spectra`, which were read from it, are its real content.

    They are not if they have too few bands to unmix.
    """
    if not path.is_file() or path.suffix.lower() not in TABLE_SUFFIXES:
        return []
    try:
        table = read_csv_table(path, sheet)
    except InputError:  # an instrument's text format
        return []
    indices = next(iter(find_coordinate_columns(table).values()), [])
    names = [table.header[index] for index in indices]
    if not names:
        return []
    coordinates = table.parse_columns(indices)
    if spectra.sizes["band"] >= MIN_BAND_COUNT:
        return []
    ranges = map(_format_value_range, coordinates.T)
    return [
        ("Points", f"{len(table.rows)}, for interpolate or as the pixels of a library"),
        ("Coordinates", "; ".join(f"{name} {text}" for name, text in zip(names, ranges, strict=True))),
        ("Columns", _format_list(table.header)),
    ]


def _describe_cube(cube: xr.DataArray) -> Iterator[DescriptionLine]:
    shape = " x ".join(map(str, cube.shape))
    if cube.ndim == 3:
        yield "Cube", f"{shape} (rows, columns, bands)"
    else:
        yield "Table", f"{shape} (samples, bands)"
    yield from _describe_bands(cube)
    yield "Scale", f"{cube.attrs.get('scale', 1):g}, offset {cube.attrs.get('offset', 0):g}"
    yield "Bad bands", _format_band_ranges(~cube["good_band"].values)
    if cube.size:
        yield from _describe_cube_values(cube)
    if cube.ndim == 2:
        yield from _describe_point_coordinates(cube)
    yield from _describe_georeference(cube)
    for note in get_notes(cube):
        yield "Note", note


def _describe_library(library: xr.DataArray) -> Iterator[DescriptionLine]:
    yield "Library", f"{library.shape[0]} x {library.shape[1]} (spectra, bands)"
    yield from _describe_bands(library)
    spectrum_counts = Counter(library["endmember"].values.tolist())
    classes = [f"{name} ({count})" for name, count in spectrum_counts.items()]
    yield "Classes", f"{len(classes)}: {_format_list(classes)}"
    if "columns" in library.attrs:
        yield "Columns", library.attrs["columns"]
    yield "Nodata", f"{np.isnan(library.values).mean():.1%} of values"
    yield "Values", _format_value_range(library.values)
    for note in get_notes(library):
        yield "Note", note


def _describe_library_file(
    path: Path, class_column: str | None, options: dict[str, Any]
) -> list[DescriptionLine]:
    """Describe `path` as a library, or as points if that would make bands of its coordinate columns."""
    library = read_library(path, class_column, **options)
    return _describe_point_table(path, options.get("sheet"), library) or list(_describe_library(library))


def describe_file(
    paths: list[Path], options: dict[str, Any], class_column: str | None
) -> list[DescriptionLine]:
    """Describe `paths` as a cube or a library. `options` are keywords of `read_cube`.

    A table of labelled spectra is valid as either, and is described as a library. If both readers fail,
    the error is that of the more probable type.
    """
    path = paths[0]
    suffix = path.suffix.lower()
    may_be_library = len(paths) == 1 and options.keys() <= LIBRARY_OPTIONS
    prefers_library = (
        suffix in (*TABLE_SUFFIXES, ".sli") or bool(class_column) or str(path) in BUILTIN_LIBRARIES
    )
    try:
        cube = read_cube(paths, **options)
    except InputError as cube_error:
        if not may_be_library:
            raise
        try:
            return _describe_library_file(path, class_column, options)
        except InputError:
            is_library_directory = path.is_dir() and isinstance(cube_error, NoBandFilesError)
            if prefers_library or is_library_directory or isinstance(cube_error, LibraryAsImageError):
                raise
            raise cube_error from None
    if point_lines := _describe_point_table(path, options.get("sheet"), cube):
        return point_lines
    if may_be_library and cube.ndim == 2 and (prefers_library or suffix == ".mat" or path.is_dir()):
        with suppress(InputError):
            return _describe_library_file(path, class_column, options)
    return list(_describe_cube(cube))
