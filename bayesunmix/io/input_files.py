"""The files that reading an input depends on, which no output may replace."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bayesunmix.io.containers.dataset_files import is_dataset
from bayesunmix.io.files import READ_ERRORS, TEXT_SUFFIXES, find_sibling_files
from bayesunmix.io.product_masks import list_quality_files
from bayesunmix.io.raster import envi
from bayesunmix.io.raster.dlr_products import find_dlr_image, find_dlr_metadata
from bayesunmix.io.raster.gdal import DRIVERS_BY_SUFFIX, list_sidecar_files
from bayesunmix.io.raster.landsat_metadata import find_landsat_metadata
from bayesunmix.io.raster.products import METADATA_FILE_PATTERN, find_sentinel_metadata, list_product_files
from bayesunmix.io.raster.vrt import list_vrt_references


def _list_collection_files(directory: Path) -> list[Path]:
    """Return the entries of a Zarr store, or of a directory of spectra and its subdirectories."""
    if is_dataset(directory):
        return list(directory.rglob("*"))
    return [*directory.glob("*"), *directory.glob("*/*"), *_list_wavelength_files(directory.parent)]


def _list_wavelength_files(directory: Path) -> Iterator[Path]:
    """Yield the files in which the USGS library stores the wavelengths of its spectra."""
    return directory.glob("*wavelengths*", case_sensitive=False)


def _list_direct_dependencies(path: Path) -> Iterator[Path | None]:
    if path.is_dir():
        yield from list_product_files(path)
        yield from list_quality_files(path)
        return
    suffix = path.suffix.lower()
    if METADATA_FILE_PATTERN.fullmatch(path.name):
        yield from list_product_files(path.parent)
    elif suffix == ".vrt":
        yield from list_vrt_references(path)
    elif suffix in TEXT_SUFFIXES:
        for directory in path.absolute().parents[:2]:
            yield from _list_wavelength_files(directory)
        return
    elif is_dataset(path):
        return
    yield from envi.find_header_and_data(path)
    yield from list_sidecar_files(path)
    yield from find_sibling_files(path, [f"{path.name}.aux.xml", f"{path.stem}.tfw", f"{path.stem}.wld"])
    if suffix not in (*DRIVERS_BY_SUFFIX, ".hdr"):  # the classes of an ENVI library
        yield from find_sibling_files(path, [f"{path.stem}.csv", f"{path.name}.csv"])
    yield find_landsat_metadata(path)
    yield find_sentinel_metadata(path)
    yield find_dlr_metadata(path)
    yield find_dlr_image(path)


def list_input_files(path: Path) -> list[Path]:
    """Return the existing files that reading the cube, library, mask or regions at `path` may open.

    These are the file itself, headers and data files, sidecar files, product metadata, band files and VRT
    sources. A file that cannot be read contributes only itself; its reader reports the error.
    """
    with suppress(*READ_ERRORS):
        if path.is_dir() and (is_dataset(path) or not any(_list_direct_dependencies(path))):
            return sorted(filter(Path.is_file, _list_collection_files(path)))
    visited_paths = {path.resolve(): path}
    pending_paths = [path]
    while pending_paths:
        source = pending_paths.pop()
        with suppress(*READ_ERRORS):
            for dependency in filter(None, _list_direct_dependencies(source)):
                if dependency.is_file() and dependency.resolve() not in visited_paths:
                    visited_paths[dependency.resolve()] = dependency
                    pending_paths.append(dependency)
    return sorted(filter(Path.is_file, visited_paths.values()))
