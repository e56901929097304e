"""Selection of the reader for a NetCDF, HDF5 or Zarr dataset: a product's own, or the general one."""

from pathlib import Path

import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.io.containers import eopf, neon, prisma, tanager
from bayesunmix.io.containers.cf_cubes import open_cf_cube, open_cf_mask
from bayesunmix.io.containers.dataset_contents import DatasetContents
from bayesunmix.io.containers.dataset_files import open_contents

# A product is recognised by the paths of its arrays. Its readers take the contents and those paths.
CUBE_READERS = {
    prisma.CUBE_PATTERN: prisma.open_prisma_cube,
    tanager.CUBE_PATTERN: tanager.open_tanager_cube,
    neon.CUBE_PATTERN: neon.open_neon_cube,
}
MASK_READERS = {
    prisma.CUBE_PATTERN: prisma.open_prisma_mask,
    tanager.CUBE_PATTERN: tanager.open_tanager_mask,
    neon.CUBE_PATTERN: neon.open_neon_mask,
    eopf.BAND_PATTERN: eopf.open_eopf_mask,
}


def check_no_resolution(resolution: float | None) -> None:
    """Raise `InputError` unless `resolution` is None."""
    if resolution is not None:
        raise InputError(
            f"resolution is {resolution}, but it applies only to band files and EOPF Zarr; omit resolution"
        )


def open_contents_cube(
    contents: DatasetContents, variable: str | None, resolution: float | None
) -> xr.DataArray:
    """Open a lazy cube (y, x, band) or (pixel, band). `variable` is the path of an array or a group."""
    group_prefix = "" if variable is None else f"{variable.strip('/')}/"

    def find_selected_paths(pattern: str) -> list[str]:
        return [name for name in contents.find_paths(pattern) if f"{name}/".startswith(group_prefix)]

    band_names = find_selected_paths(eopf.BAND_PATTERN)
    if band_names:
        return eopf.open_eopf_cube(contents, band_names, resolution)
    check_no_resolution(resolution)
    for pattern, open_product_cube in CUBE_READERS.items():
        names = find_selected_paths(pattern)
        for name in names:
            if contents.variables[name].ndim != 3:
                raise InputError(f"{name} has shape {contents.variables[name].shape}; expected 3 axes")
        if names:
            return open_product_cube(contents, names)
    return open_cf_cube(contents, variable)


def open_dataset(
    path: Path, variable: str | None, is_mask: bool = False, resolution: float | None = None
) -> xr.DataArray:
    """Open the cube in `path` or, if `is_mask`, its mask (y, x, band)."""
    contents = open_contents(path)
    if not is_mask:
        return open_contents_cube(contents, variable, resolution)
    for pattern, open_product_mask in MASK_READERS.items():
        names = contents.find_paths(pattern)
        if names:
            return open_product_mask(contents, names)
    return open_cf_mask(contents)
