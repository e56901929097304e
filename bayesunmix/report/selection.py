"""Selection of the materials, pixels and rows of a result that a report displays."""

import math

import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import AnyArray, IndexArray

MAX_MAP_SIDE = 1500  # pixels


def get_class_names(maps: xr.Dataset) -> list[str]:
    """Return the names of the materials."""
    return [str(name) for name in maps["endmember"].values]


def get_class_index(maps: xr.Dataset, name: str) -> int:
    """Return the index of the material `name`. Raises `InputError` if there is none."""
    class_names = get_class_names(maps)
    if name not in class_names:
        raise InputError(f"the result has no material {name!r}; choose from {', '.join(class_names)}")
    return class_names.index(name)


def downsample_maps(maps: xr.Dataset, max_pixel_count: int) -> xr.Dataset:
    """Return a strided view of the image `maps` with at most `max_pixel_count` pixels."""
    height = maps.sizes["y"]
    width = maps.sizes["x"]

    def count_pixels(stride: int) -> int:
        return min(math.ceil(height / stride), MAX_MAP_SIDE) * min(math.ceil(width / stride), MAX_MAP_SIDE)

    stride = 1
    while count_pixels(stride) > max_pixel_count:
        stride += 1
    return maps.thin(
        y=max(stride, math.ceil(height / MAX_MAP_SIDE)), x=max(stride, math.ceil(width / MAX_MAP_SIDE))
    )


def select_table_rows(maps: xr.Dataset, row_indices: IndexArray) -> xr.Dataset:
    """Return the given rows of the tabular `maps`, with their indices as the coordinate `row`."""
    return maps.isel(pixel=row_indices).assign_coords(row=("pixel", row_indices))


def read_stored_spectra(result: xr.DataTree) -> tuple[IndexArray, AnyArray]:
    """Return the flat pixel indices and the values (pixel, band) of the spectra that `result` stores."""
    group_name = "inspected" if "inspected" in result.children else "observed_data"
    spectra = result[group_name].dataset["spectra"]
    return spectra[spectra.dims[0]].values, spectra.values
