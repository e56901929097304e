"""A spectral library from one file: text, NumPy, MATLAB, ENVI, or labels of a cube's pixels."""

from pathlib import Path

import numpy as np
import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.core.names import normalize_name
from bayesunmix.inputs.fill import DEFAULT_FILL_VALUE
from bayesunmix.inputs.image_library import extract_image_library
from bayesunmix.inputs.library import build_default_names
from bayesunmix.io.containers.array_files import ARRAY_SUFFIXES
from bayesunmix.io.containers.arrays import read_array_library
from bayesunmix.io.files import TABLE_SUFFIXES, find_sibling_files, wrap_read_errors
from bayesunmix.io.labelled_spectra import LabelledSpectra
from bayesunmix.io.masks import read_labels
from bayesunmix.io.raster import envi
from bayesunmix.io.raster.gdal import DRIVERS_BY_SUFFIX
from bayesunmix.io.raster.signatures import check_raw_data_file
from bayesunmix.io.tabular.columns import (
    find_class_column,
    find_column,
    parse_class_labels,
)
from bayesunmix.io.tabular.csv_table import CSVTable, read_csv_table
from bayesunmix.io.tabular.headings import SAMPLE_COLUMN_NAMES
from bayesunmix.io.tabular.options import DEFAULT_TABLE_OPTIONS, TableOptions
from bayesunmix.io.tabular.spatial import parse_labelled_pixels
from bayesunmix.io.tabular.spectra import parse_library_spectra
from bayesunmix.io.tabular.text_formats import (
    USGS_ANCILLARY_PATTERN,
    get_default_label,
    read_archive_spectra,
    read_spectra_table,
)

MAX_VALID_MAGNITUDE = 1e15  # USGS marks deleted channels with -1.23e34, which resampling attenuates
MAX_RECORDED_COLUMN_COUNT = 20  # in the attribute `columns`


def _build_library(labelled_spectra: LabelledSpectra) -> xr.DataArray:
    """Return the spectra as (spectrum, band), with NaN for fill values."""
    spectra, labels, band_coords = labelled_spectra
    if spectra.size == 0:
        raise InputError(
            f"the spectra have the empty shape {spectra.shape}; "
            "expected a header and one spectrum per row or per column"
        )
    names = [" ".join(label.split()) for label in labels or build_default_names(0, len(spectra))]
    is_fill = (np.abs(spectra) > MAX_VALID_MAGNITUDE) | (spectra == DEFAULT_FILL_VALUE)
    coords = {"endmember": ("spectrum", names), "name": ("spectrum", names), **band_coords}
    return xr.DataArray(np.where(is_fill, np.nan, spectra), coords, ("spectrum", "band"))


def _align_classes(table: CSVTable, classes: list[str], spectrum_names: list[str]) -> list[str]:
    """Return `classes` in the order of `spectrum_names`, if the table lists these names in another order."""
    name_index = find_column(table, SAMPLE_COLUMN_NAMES)
    table_names = []
    if name_index is not None:
        table_names = list(map(normalize_name, table.get_column(name_index)))
    spectrum_names = list(map(normalize_name, spectrum_names))
    if table_names != spectrum_names and set(spectrum_names) <= set(table_names):
        classes_by_name = dict(zip(table_names, classes, strict=True))
        return [classes_by_name[name] for name in spectrum_names]
    if len(classes) != len(spectrum_names):
        raise InputError(
            f"the table has {len(classes)} rows; expected {len(spectrum_names)}, one per spectrum"
        )
    return classes


def _assign_sidecar_classes(library: xr.DataArray, data_path: Path, class_column: str | None) -> xr.DataArray:
    """Assign the classes in the sidecar CSV file of an ENVI library, if there is one."""
    table_paths = find_sibling_files(data_path, [f"{data_path.stem}.csv", f"{data_path.name}.csv"])
    if not table_paths:
        if class_column is not None:
            raise InputError(
                f"class_column is {class_column!r}, but the library has no sidecar table; "
                f"add {data_path.stem}.csv"
            )
        return library
    with wrap_read_errors(table_paths[0]) as table_path:
        table = read_csv_table(table_path)
        library.attrs["columns"] = ", ".join(table.header[:MAX_RECORDED_COLUMN_COUNT])
        class_index = find_class_column(table, class_column)
        if class_index is None:
            return library
        classes = _align_classes(
            table, parse_class_labels(table, class_index), library["name"].values.tolist()
        )
        return library.assign_coords(endmember=("spectrum", classes))


def _read_envi_library(header: envi.Header, data_path: Path, class_column: str | None) -> xr.DataArray:
    layout = envi.parse_data_layout(header, data_path)
    spectrum_count, band_count, layer_count = layout.shape  # a library has one spectrum per line
    if layer_count != 1:
        raise InputError(
            f"the ENVI header has bands = {layer_count}; expected a spectral library, which has bands = 1"
        )
    values = np.fromfile(data_path, layout.dtype, spectrum_count * band_count, offset=layout.offset)
    stored = values.reshape(spectrum_count, band_count)
    spectra = np.where(stored == envi.get_ignore_value(header), np.nan, stored.astype(float))
    band_coords = envi.parse_band_coordinates(header, band_count)
    if "good_band" in band_coords:
        _, is_good = band_coords.pop("good_band")
        spectra[:, ~is_good] = np.nan
    names = envi.get_header_list(header, "spectra names") or build_default_names(0, spectrum_count)
    if len(names) != spectrum_count:
        raise InputError(
            f"the ENVI header has {len(names)} spectra names for {spectrum_count} spectra; "
            "remove any commas from the names"
        )
    library = _build_library(
        LabelledSpectra(spectra / envi.get_reflectance_scale(header), names, band_coords)
    )
    library = library.assign_coords(spectrum=np.arange(spectrum_count))
    library = _assign_sidecar_classes(library, data_path, class_column)
    return library.isel(spectrum=[not USGS_ANCILLARY_PATTERN.match(name) for name in names])


def _read_table_library(
    path: Path, class_column: str | None, cube: xr.DataArray | None, options: TableOptions
) -> xr.DataArray:
    archive_spectra = read_archive_spectra(path, class_column)
    if archive_spectra is not None:
        return _build_library(archive_spectra)
    table = read_spectra_table(path, options)
    if cube is not None and (pixels_by_class := parse_labelled_pixels(table, cube, class_column)):
        return extract_image_library(cube, pixels_by_class)
    return _build_library(parse_library_spectra(table, class_column, options, get_default_label(path)))


def read_library_file(
    path: Path,
    class_column: str | None,
    variable: str | None = None,
    cube: xr.DataArray | None = None,
    options: TableOptions = DEFAULT_TABLE_OPTIONS,
) -> xr.DataArray:
    """Read a library (spectrum, band). A label raster or a table of pixels takes its spectra from `cube`."""
    suffix = path.suffix.lower()
    if suffix in TABLE_SUFFIXES:
        return _read_table_library(path, class_column, cube, options)
    options.check_unset()
    if suffix in ARRAY_SUFFIXES:
        return _build_library(read_array_library(path, variable, class_column))
    header_path, data_path = envi.find_header_and_data(path)
    header = envi.read_header(header_path)
    data_suffix = data_path.suffix.lower()
    if data_suffix not in DRIVERS_BY_SUFFIX:
        check_raw_data_file(data_path, header)
    if header and (envi.is_library(header) or "spectra names" in header or data_suffix == ".sli"):
        return _read_envi_library(header, data_path, class_column)
    if cube is None:
        raise InputError(
            "the file is an image; expected a spectral library, or set cube to read it as labels"
        )
    return extract_image_library(cube, *read_labels(path, cube))
