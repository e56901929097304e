"""A cube from one table of spectra, or from one file per sample."""

import re
from pathlib import Path

import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.inputs.cube import append_notes
from bayesunmix.io.common_bands import check_common_scale, stack_spectra
from bayesunmix.io.files import TABLE_SUFFIXES, wrap_read_errors
from bayesunmix.io.labelled_spectra import LabelledSpectra
from bayesunmix.io.tabular.options import DEFAULT_TABLE_OPTIONS, TableOptions, format_option
from bayesunmix.io.tabular.spatial import build_table_cube
from bayesunmix.io.tabular.spectra import SampleSpectra, parse_sample_spectra
from bayesunmix.io.tabular.text_formats import (
    get_default_label,
    read_archive_spectra,
    read_spectra_table,
    select_spectrum_files,
)

# A directory that has such an entry is a satellite product or a Zarr group.
PRODUCT_ENTRY_PATTERN = re.compile(
    r".*(\.(tiff?|jp2|hdr|vrt|safe)|_mtl\.txt)|mtd_\w+\.xml|granule|img_data|r\d\dm|zarr\.json|\.zgroup",
    re.IGNORECASE,
)


def _get_natural_sort_key(path: Path) -> list[str | int]:
    """Return a key under which sample_2 precedes sample_10."""
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _is_table_file(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()


def is_table_source(paths: list[Path]) -> bool:
    """Return whether `read_table_cube` is the reader for `paths`: tables, or one directory of them."""
    if len(paths) > 1 or not paths[0].is_dir():
        return all(map(_is_table_file, paths))
    entries = list(paths[0].iterdir())
    if any(PRODUCT_ENTRY_PATTERN.fullmatch(entry.name) for entry in entries):
        return False
    return bool(select_spectrum_files(entries))


def _read_samples(path: Path, options: TableOptions, is_single_sample: bool) -> SampleSpectra:
    samples = read_archive_spectra(path, None)
    if samples is not None:
        return SampleSpectra(samples)
    return parse_sample_spectra(read_spectra_table(path, options), options, is_single_sample)


def _read_sample_file(path: Path, options: TableOptions) -> LabelledSpectra:
    """Read one of several files. A single spectrum is named after the file, and others also by column."""
    with wrap_read_errors(path):
        samples, _, is_orientation_assumed = _read_samples(path, options, is_single_sample=True)
        if is_orientation_assumed or not (samples.band_coords or options.spectra_in):
            raise InputError(
                "the table has no band axis; move the file elsewhere if it is not a sample, "
                f"or set {format_option('spectra_in')} to rows or columns"
            )
    file_label = get_default_label(path)
    if len(samples.spectra) == 1:
        return samples._replace(labels=[file_label])
    labels = samples.labels or range(1, len(samples.spectra) + 1)
    return samples._replace(labels=[f"{file_label}/{label}" for label in labels])


def read_table_cube(
    paths: list[Path], variable: str | None, options: TableOptions = DEFAULT_TABLE_OPTIONS
) -> xr.DataArray:
    """Return the samples (pixel, band) or the map (y, x, band) in `paths`."""
    if variable is not None:
        raise InputError(f"variable is {variable!r}, but this format has no named arrays; omit variable")
    if paths[0].is_dir():
        paths = sorted(select_spectrum_files(list(paths[0].iterdir())), key=_get_natural_sort_key)
    elif len(paths) == 1:
        samples, keys, is_orientation_assumed = _read_samples(paths[0], options, is_single_sample=False)
        if len(samples.spectra) == 1 and not samples.labels:
            samples = samples._replace(labels=[get_default_label(paths[0])])
        cube = build_table_cube(samples, keys)
        if not is_orientation_assumed:
            return cube
        return append_notes(
            cube,
            f"{paths[0].name} has no recognisable band axis, so each of its {len(samples.spectra):,} rows "
            "is read as a spectrum. Set spectra_in to columns if each column is one.",
        )
    parts = {str(path): _read_sample_file(path, options) for path in paths}
    check_common_scale({name: part.spectra for name, part in parts.items()})
    return build_table_cube(stack_spectra(parts), None)
