"""Staging of output files, so that a run neither leaves partial output nor destroys another file."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bayesunmix.core.errors import InputError
from bayesunmix.io.checkpoint import IDENTITY_FILE_NAME
from bayesunmix.io.output.file_names import TREE_FILE_NAMES
from bayesunmix.io.output.manifest import Manifest, build_manifest, is_recorded, read_manifest, write_manifest
from bayesunmix.io.scratch import ScratchDirectory, remove_abandoned_directories
from bayesunmix.io.write_errors import wrap_write_errors

MOVE_MARKER_FILE_NAME = "moving"  # in a checkpoint, from when the first file is moved to the output


def _holds_file(output_path: Path, input_path: Path) -> bool:
    """Return whether `input_path` leads to `output_path` or, if that is a Zarr store, into it."""
    if not (input_path.exists() and output_path.exists()):
        return False
    resolved_path = input_path.resolve()
    return any(output_path.samefile(path) for path in (resolved_path, *resolved_path.parents))


def _check_existing_files(
    output_directory: Path,
    file_names: Sequence[str],
    written_names: Collection[str],
    input_paths: Collection[Path],
    overwrite: bool,
) -> Manifest:
    """Return the manifest. Raises `InputError` unless every file to replace or delete is an earlier run's."""
    manifest = read_manifest(output_directory)
    if any(name in written_names for name in TREE_FILE_NAMES):  # readers expect one result per directory
        written_names = {*written_names, *TREE_FILE_NAMES}
    paths = [output_directory / name for name in file_names]
    recorded_paths = [path for path in paths if is_recorded(path, manifest)]
    written_paths = [path for path in paths if path.name in written_names and os.path.lexists(path)]
    for path in recorded_paths + written_paths:
        for input_path in input_paths:
            if _holds_file(path, input_path):
                raise InputError(
                    f"{input_path}: the output {path} would replace this input; "
                    "choose another output directory"
                )
    for path in written_paths:
        if path not in recorded_paths:
            raise InputError(
                f"{output_directory}: the output directory already contains {path.name}, which is not "
                "recorded as an earlier run's unmodified output; move or delete it, or choose another "
                "directory"
            )
    if recorded_paths and not overwrite:
        raise InputError(
            f"{output_directory}: the output directory already contains {recorded_paths[0].name}; "
            "choose another directory, or pass --overwrite"
        )
    return manifest


def _find_existing_ancestor(output_directory: Path) -> Path:
    """Return `output_directory` if it exists, and otherwise its nearest existing parent."""
    ancestor = next(
        path for path in (output_directory, *output_directory.absolute().parents) if path.exists()
    )
    if not ancestor.is_dir():
        raise InputError(
            f"{output_directory}: {ancestor.name} is a file; expected a directory for the output"
        )
    return ancestor


def _sync_files(directory: Path) -> None:
    """Flush all files to disk. Some file systems report a full disk only then."""
    for path in filter(Path.is_file, directory.rglob("*")):
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def _move_files(
    staging_directory: Path, output_directory: Path, file_names: Sequence[str], manifest: Manifest
) -> None:
    """Move the staged files to `output_directory`, and delete the earlier run's other `file_names`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    new_entries = build_manifest(staging_directory, file_names)
    # While the files are moved, both versions are recorded, so that a run that is killed can be repeated.
    both_versions = {
        name: manifest.get(name, []) + fingerprints for name, fingerprints in new_entries.items()
    }
    write_manifest(output_directory, manifest | both_versions)
    for name in file_names:
        output_path = output_directory / name
        if is_recorded(output_path, manifest):
            for suffix in ".aux.xml", ".ovr":  # GDAL's statistics and overviews of the previous file
                (output_directory / f"{name}{suffix}").unlink(missing_ok=True)
            if output_path.is_dir() or name not in new_entries:
                output_path.replace(staging_directory / f"previous-{name}")
        if name in new_entries:
            (staging_directory / name).replace(output_path)
    other_entries = {name: fingerprints for name, fingerprints in manifest.items() if name not in file_names}
    write_manifest(output_directory, other_entries | new_entries)


@contextmanager
def atomic_output_directory(
    output_directory: Path,
    file_names: Sequence[str],
    overwrite: bool,
    *,
    required_names: Collection[str] | None = None,
    input_paths: Collection[Path] = (),
    checkpoint: Path | None = None,
    publish: bool = True,
) -> Iterator[Path]:
    """Yield a staging directory whose files are moved to `output_directory` if the block succeeds.

    The staging directory is created on entry, on the same file system, so an unusable output is detected
    before any work.

    Parameters
    ----------
    file_names
        All files that the block may write. An earlier run's are replaced or deleted; no other file is.
    required_names
        Those that it certainly writes, by default all. They are checked on entry, and the others on exit.
    input_paths
        Files that are never replaced or deleted, even if an earlier run wrote them.
    checkpoint
        If it holds a run, it is deleted once the files are moved.
    publish
        Whether to move anything.
    """
    with wrap_write_errors(output_directory, "the output"):
        parent = _find_existing_ancestor(output_directory)
        for ancestor in parent.absolute().parents:  # where a killed run staged, before `parent` existed
            remove_abandoned_directories(ancestor)
        if checkpoint and not (checkpoint / IDENTITY_FILE_NAME).is_file():
            checkpoint = None
        if checkpoint and (checkpoint / MOVE_MARKER_FILE_NAME).exists():
            overwrite = True
        required_names = file_names if required_names is None else required_names
        _check_existing_files(output_directory, file_names, required_names, input_paths, overwrite)
        with ScratchDirectory(parent) as scratch_path:
            staging_directory = scratch_path / "output"
            staging_directory.mkdir()
            yield staging_directory
            if not publish:
                return
            _sync_files(staging_directory)  # before any previous output is replaced
            staged_names = {path.name for path in staging_directory.iterdir()}
            manifest = _check_existing_files(
                output_directory, file_names, staged_names, input_paths, overwrite
            )
            if checkpoint:
                (checkpoint / MOVE_MARKER_FILE_NAME).touch()
            _move_files(staging_directory, output_directory, file_names, manifest)
            if checkpoint:  # moved whole, so that an interrupted deletion leaves no partial checkpoint
                checkpoint.rename(scratch_path / "checkpoint")
