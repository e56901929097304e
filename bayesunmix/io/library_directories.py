"""A spectral library from a directory of files, which may differ in their wavelengths."""

import re
from pathlib import Path

import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.io.common_bands import align_bands, check_common_scale
from bayesunmix.io.files import TEXT_SUFFIXES, wrap_read_errors
from bayesunmix.io.library_files import read_library_file
from bayesunmix.io.tabular.options import DEFAULT_TABLE_OPTIONS, TableOptions
from bayesunmix.io.tabular.text_formats import select_spectrum_files

ASD_REPLICATE_SUFFIX_PATTERN = re.compile(r"(?<=.)[_.]?\d{5}$")


def _list_library_files(directory: Path) -> list[Path]:
    """Return the files of spectra in `directory` and its immediate subdirectories."""
    paths = [path for pattern in ("*", "*/*") for path in sorted(directory.glob(pattern)) if path.is_file()]
    sidecar_tables = {path.with_suffix(".csv") for path in paths if path.suffix.lower() == ".sli"}
    return select_spectrum_files(
        [path for path in paths if path not in sidecar_tables], (*TEXT_SUFFIXES, ".sli")
    )


def _read_directory_entry(
    path: Path, directory: Path, class_column: str | None, options: TableOptions
) -> xr.DataArray:
    with wrap_read_errors(path):
        library = read_library_file(path, class_column, options=options)
    classes = library["endmember"].values.tolist()
    if path.parent != directory and class_column is None:
        classes = [path.parent.name] * len(library)
    elif ".asd" in path.name:
        classes = [ASD_REPLICATE_SUFFIX_PATTERN.sub("", name) for name in classes]
    return library.assign_coords(endmember=("spectrum", classes)).drop_vars("spectrum", errors="ignore")


def read_library_directory(
    directory: Path, class_column: str | None, options: TableOptions = DEFAULT_TABLE_OPTIONS
) -> xr.DataArray:
    """Read all files in `directory` as one library (spectrum, band).

    The name of a subdirectory is the class of its spectra. ASD's numbered replicates form one class.
    """
    paths = _list_library_files(directory)
    if not paths:
        raise InputError("the directory has no spectra; expected text files or ENVI .sli libraries")
    libraries = {
        str(path.relative_to(directory)): _read_directory_entry(path, directory, class_column, options)
        for path in paths
    }
    check_common_scale({name: library.values for name, library in libraries.items()})
    return xr.concat(
        align_bands(libraries, uses_all_centres=True),
        "spectrum",
        coords="minimal",
        compat="override",
        combine_attrs="drop",
    )
