"""File checks and error handling that all readers share."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from xml.etree.ElementTree import ParseError

from bayesunmix.core.errors import InputError

type FilePath = str | os.PathLike[str]

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".asc", ".sed", ".sig", ".dpt", ".prn", ".xy")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = TEXT_SUFFIXES + WORKBOOK_SUFFIXES
READ_ERRORS = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, ParseError)


def _check_input_path(path: Path, allow_directory: bool) -> None:
    if path.is_dir():
        if not allow_directory:
            raise InputError("the path is a directory; expected a file")
    elif not path.is_file():
        raise InputError("no such file; check the path")
    elif path.stat().st_size == 0:
        raise InputError("the file has 0 bytes; copy or export it again")


@contextmanager
def wrap_read_errors(source: FilePath, allow_directory: bool = False) -> Iterator[Path]:
    """Check and yield the path `source`, and convert read errors to an `InputError` prefixed with it.

    Messages that are raised inside this context therefore need not name the file.
    """
    path = Path(source)
    try:
        _check_input_path(path, allow_directory)
        yield path
    except InputError as error:
        if not str(error).startswith((f"{path}: ", f"{path}/", f"{path.absolute()}: ")):
            error.args = (f"{path}: {error}",)
        raise error from None
    except MemoryError:
        raise InputError(f"{path}: the data exceed the available memory; crop the file") from None
    except READ_ERRORS as error:
        cause = " ".join(str(error.__cause__ or error).split())
        raise InputError(
            f"{path}: it cannot be read ({cause}); check the file format, or export the file again"
        ) from error


def find_sibling_files(path: Path, names: Sequence[str]) -> list[Path]:
    """Return the files in the directory of `path` that match one of `names`, ignoring case.

    Exact matches come first, and ties follow the order of `names`.
    """
    lowercase_names = [name.lower() for name in names]
    entries = os.listdir(path.parent)  # noqa: PTH208  (a Path for each entry of a large directory is slow)
    matches = [path.parent / entry for entry in entries if entry.lower() in lowercase_names]
    return sorted(
        filter(Path.is_file, matches),
        key=lambda file: (file.name not in names, lowercase_names.index(file.name.lower()), file),
    )


def check_file_size(name: str, expected_bytes: int, actual_bytes: int) -> None:
    """Raise `InputError` if the file `name` is smaller than its header specifies."""
    if actual_bytes < expected_bytes:
        raise InputError(
            f"the header specifies {expected_bytes} bytes, but {name} has {actual_bytes}; "
            "copy the file again if it is truncated, or correct the header"
        )
