"""Conversion of a result in any released format to the current one."""

from numbers import Integral

import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.result.format_1 import migrate_format_1
from bayesunmix.result.groups import FORMAT_VERSION

MIGRATIONS = {1: migrate_format_1}  # each returns a new tree in the next format


def check_format_version(result: xr.DataTree) -> int:
    """Return the format of `result`. Raises `InputError` unless this version supports it."""
    stored_version = result.attrs.get("format_version")
    if not isinstance(stored_version, Integral) or int(stored_version) < min(MIGRATIONS):
        raise InputError(
            f"format_version is {stored_version}; expected a bayesunmix result, such as result.nc"
        )
    if int(stored_version) > FORMAT_VERSION:
        raise InputError(
            f"format_version is {stored_version}, from a later version that is not supported "
            f"(the maximum is {FORMAT_VERSION}); upgrade bayesunmix"
        )
    return int(stored_version)


def migrate_result(result: xr.DataTree) -> xr.DataTree:
    """Return `result` in the current format, without modifying it. Closing either tree closes the file.

    Raises `InputError` if the attribute `format_version` is missing, invalid or newer than `FORMAT_VERSION`.
    """
    for version in range(check_format_version(result), FORMAT_VERSION):
        migrated = MIGRATIONS[version](result)
        migrated.attrs = result.attrs | {"format_version": version + 1}
        migrated.set_close(result.close)
        result = migrated
    return result
