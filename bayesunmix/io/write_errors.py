"""Error messages for failed writes."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bayesunmix.core.errors import InputError

REMEDY_BY_ERRNO = {
    errno.ENOSPC: "free disk space, or choose another directory",
    errno.EDQUOT: "free space within the disk quota, or choose another directory",
    errno.EFBIG: "raise the limit on file sizes, or choose another directory",
    errno.EACCES: "choose a directory with write permission",
    errno.EPERM: "choose a directory with write permission",
    errno.EROFS: "choose a directory with write permission",
    errno.ENAMETOOLONG: "choose a shorter name",
    errno.EMFILE: "raise the limit on open files",
}


@contextmanager
def wrap_write_errors(directory: Path, subject: str) -> Iterator[None]:
    """Convert an `OSError` to an `InputError` that names `directory`, `subject`, the cause and any remedy."""
    try:
        yield
    except OSError as error:
        message = f"{directory}: {subject} cannot be written ({error.strerror or error})"
        if error.errno in REMEDY_BY_ERRNO:
            message += f"; {REMEDY_BY_ERRNO[error.errno]}"
        raise InputError(message) from error
