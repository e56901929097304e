"""The record of the files that runs wrote in an output directory. Only those may be replaced or deleted."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from bayesunmix.io.files import READ_ERRORS
from bayesunmix.io.output.datatree import open_result_tree
from bayesunmix.io.output.file_names import (
    RASTER_FILE_SUFFIXES,
    REPORT_FILE_NAME,
    TOTALS_FILE_NAME,
    TREE_FILE_NAMES,
    list_map_file_names,
)
from bayesunmix.io.store import write_atomically

MANIFEST_FILE_NAME = ".bayesunmix.json"
FINGERPRINT_BYTES = 2**20  # hashed at each end of a file; hashing all of a large result would take seconds
TOTALS_HEADER = b"region,endmember,mean,"

type Manifest = dict[str, list[str]]  # the fingerprints that a run's file may have, by file name


def compute_fingerprint(path: Path) -> str | None:
    """Return a hash of a file's size and ends, or of those of each file in a Zarr store.

    An ENVI raster is hashed whole: it is not compressed, so an edit does not change its size. Links and
    other directories have no fingerprint.
    """
    if path.is_symlink():
        return None
    if path.suffix == ".zarr" and (path / "zarr.json").is_file():
        fingerprints = [compute_fingerprint(member) for member in sorted(path.rglob("*"))]
        return hashlib.sha256(json.dumps(fingerprints).encode()).hexdigest()
    if not path.is_file():
        return None
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if path.suffix == ".img":
            digest = hashlib.file_digest(file, "sha256")
        else:
            digest = hashlib.sha256(file.read(FINGERPRINT_BYTES))
            file.seek(max(size - FINGERPRINT_BYTES, file.tell()))
            digest.update(file.read())
    return f"{size}:{digest.hexdigest()}"


def build_manifest(directory: Path, file_names: Iterable[str]) -> Manifest:
    """Return the entries of those `file_names` that exist in `directory`."""
    fingerprints = {name: compute_fingerprint(directory / name) for name in file_names}
    return {name: [fingerprint] for name, fingerprint in fingerprints.items() if fingerprint}


def _list_files_of_result(directory: Path) -> list[str]:
    """Return the files that belong to the result in `directory`, according to that result's own maps."""
    file_names = []
    for result_name in TREE_FILE_NAMES:
        path = directory / result_name
        if not path.exists():
            continue
        with suppress(KeyError, *READ_ERRORS), open_result_tree(path) as result:
            if "format_version" in result.attrs:
                maps = result.children["maps"].to_dataset()
                file_names += [result_name, "endmembers.csv", REPORT_FILE_NAME, *list_map_file_names(maps)]
    suffixes = {Path(name).suffix for name in file_names if (directory / name).exists()}
    if {".tif", ".img"} <= suffixes:  # a run writes one raster format, and the user's cannot be identified
        file_names = [name for name in file_names if Path(name).suffix not in RASTER_FILE_SUFFIXES]
    with suppress(OSError), (directory / TOTALS_FILE_NAME).open("rb") as file:
        if file_names and file.readline(1000).startswith(TOTALS_HEADER):
            file_names.append(TOTALS_FILE_NAME)
    return file_names


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest of `directory`.

    A result that was copied without its manifest, or that was written before version 0.4, identifies its
    own files.
    """
    try:
        entries = dict(json.loads((directory / MANIFEST_FILE_NAME).read_bytes()))
        return {name: list(fingerprints) for name, fingerprints in entries.items()}
    except OSError, ValueError, TypeError:
        return build_manifest(directory, _list_files_of_result(directory))


def write_manifest(directory: Path, manifest: Manifest) -> None:
    write_atomically(directory / MANIFEST_FILE_NAME, json.dumps(manifest, indent=1).encode())


def is_recorded(path: Path, manifest: Manifest) -> bool:
    """Return whether a run wrote `path`, and it has not changed since."""
    return path.name in manifest and compute_fingerprint(path) in manifest[path.name]
