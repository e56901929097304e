"""Temporary directories that a later run removes if their process was killed."""

import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

DIRECTORY_PREFIX = ".bayesunmix-"
LOCK_FILE_NAME = ".lock"
LOCKED_MARKER_FILE_NAME = ".locked"  # created once the lock is held, so that a new directory is not removed


def remove_abandoned_directories(parent: Path) -> None:
    """Remove the scratch directories in `parent` whose lock no process holds."""
    for marker in parent.glob(f"{DIRECTORY_PREFIX}*/{LOCKED_MARKER_FILE_NAME}"):
        directory = marker.parent
        if directory.is_symlink():
            continue
        # The error is a timeout if the directory is in use, and a denied permission if it is another user's.
        with suppress(OSError):
            with FileLock(directory / LOCK_FILE_NAME, blocking=False):
                pass
            shutil.rmtree(directory)


def _remove_directory(path: Path, lock: FileLock, owner_process_id: int) -> None:
    if os.getpid() == owner_process_id:  # a forked child must not delete its parent's files
        lock.release()
        shutil.rmtree(path, ignore_errors=True)


class ScratchDirectory:
    """A new directory in `parent`. It is removed on leaving its context, or when it is garbage collected.

    The operating system releases its lock if the process is killed, and the next scratch directory in the
    same `parent` then removes it.
    """

    def __init__(self, parent: Path) -> None:
        remove_abandoned_directories(parent)
        self.path = Path(tempfile.mkdtemp(prefix=DIRECTORY_PREFIX, dir=parent)).absolute()
        lock = FileLock(self.path / LOCK_FILE_NAME, blocking=False, thread_local=False)
        self._finalizer = weakref.finalize(self, _remove_directory, self.path, lock, os.getpid())
        lock.acquire()
        (self.path / LOCKED_MARKER_FILE_NAME).touch()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self._finalizer()
