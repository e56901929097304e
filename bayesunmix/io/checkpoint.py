"""The checkpoint: a directory from which an interrupted run resumes."""

import gzip
import io
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.io.scratch import ScratchDirectory
from bayesunmix.io.store import (
    DAMAGED_FILE_ERRORS,
    ArrayShapes,
    DirectoryStore,
    check_disk_space,
    write_atomically,
)
from bayesunmix.io.write_errors import wrap_write_errors

IDENTITY_FILE_NAME = "run.json"
GLOBAL_STAGE_FILE_NAME = "global_stage.nc.gz"


class Checkpoint:
    """A run's identity, global stage and completed blocks. `identity` is empty until a run has begun."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute()
        self.identity: dict[str, Any] = {}
        try:
            if directory.exists() and any(directory.iterdir()):
                self.identity = dict(json.loads((directory / IDENTITY_FILE_NAME).read_bytes()))
        except OSError, ValueError, TypeError:
            raise InputError(
                f"{directory}: expected a checkpoint or an empty directory, but there is no valid "
                f"{IDENTITY_FILE_NAME} in it; choose another directory"
            ) from None

    def read_global_stage(self, identity: dict[str, Any]) -> xr.DataTree:
        """Return the stored global stage. Raises `InputError` unless it is intact and has this `identity`."""
        names = {*identity, *self.identity}
        changed_names = sorted(name for name in names if identity.get(name) != self.identity.get(name))
        if "the version" in changed_names:  # the hashes of two versions are not comparable
            changed_names = ["the version"]
        if changed_names:
            raise InputError(
                f"{self.directory}: the checkpoint was begun before a change of {', '.join(changed_names)}; "
                "restore the earlier arguments to resume it, or delete that directory to start again"
            )
        path = self.directory / GLOBAL_STAGE_FILE_NAME
        try:
            return xr.load_datatree(io.BytesIO(gzip.decompress(path.read_bytes())), engine="h5netcdf")
        except DAMAGED_FILE_ERRORS:
            raise InputError(
                f"{self.directory}: the checkpoint's {path.name} is damaged; delete that directory"
            ) from None

    def create(self, identity: dict[str, Any], global_stage: xr.DataTree, shapes: ArrayShapes) -> None:
        """Write the directory of a new run, if the disk has space for arrays of these `shapes`."""
        import dask

        with dask.config.set(scheduler="synchronous"):  # or xarray would take a lock on the user's cluster
            netcdf = global_stage.to_netcdf(engine="h5netcdf")
        content = gzip.compress(netcdf, compresslevel=0)  # for its checksum, which NetCDF lacks
        parent = self.directory.parent
        with wrap_write_errors(self.directory, "the checkpoint"):
            parent.mkdir(parents=True, exist_ok=True)
            check_disk_space(parent, shapes)
            # The rename is atomic, and succeeds for only one of two concurrent runs.
            with ScratchDirectory(parent) as scratch_path:
                staging_directory = scratch_path / "checkpoint"
                staging_directory.mkdir()
                write_atomically(staging_directory / GLOBAL_STAGE_FILE_NAME, content)
                write_atomically(staging_directory / IDENTITY_FILE_NAME, json.dumps(identity).encode())
                with suppress(FileNotFoundError):
                    self.directory.resolve().rmdir()
                staging_directory.rename(self.directory.resolve())

    def open_store(self, shapes: ArrayShapes, column_starts: Sequence[int]) -> DirectoryStore:
        """Return the store of the run's maps, with the blocks that are already complete."""
        return DirectoryStore(self.directory, shapes, is_persistent=True, column_starts=column_starts)
