"""Detection of stored results that are damaged, or that another program wrote."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xarray as xr

from bayesunmix.core.errors import InputError

REMEDY = "restore the result from a copy, or run unmix again"
# What missing or malformed contents raise. HDF5 and Blosc raise OSError and RuntimeError for corrupt chunks.
CONTENT_ERRORS = (LookupError, ValueError, TypeError, AttributeError, RuntimeError, OSError)


def check_result_structure(result: xr.DataTree) -> None:
    """Raise `InputError` unless `result` has maps, and valid settings if any. Other groups may be dropped."""
    if "maps" not in result.children or "abundance_mean" not in result.children["maps"].variables:
        raise InputError(
            f"the result is damaged, or from another program: it has the groups {list(result.children)}, "
            f"and no 'maps/abundance_mean'; {REMEDY}"
        )
    if not isinstance(json.loads(result.attrs.get("settings", "{}")), dict):
        raise InputError(f"the attribute 'settings' is {result.attrs['settings']!r}; expected a JSON object")


@contextmanager
def wrap_result_errors(path: Path | str) -> Iterator[None]:
    """Convert errors that the contents of the result at `path` cause to an `InputError`.

    A result is read lazily, so damage appears only when it is used. Errors of the operating system pass.
    """
    try:
        yield
    except InputError:
        raise
    except CONTENT_ERRORS as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"{path}: the result cannot be read, as it is damaged or from another program "
            f"({type(error).__name__}: {cause}); {REMEDY}"
        ) from error
