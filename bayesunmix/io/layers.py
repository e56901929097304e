"""Opening of a mask or label file of any format."""

from pathlib import Path

import numpy as np
import xarray as xr

from bayesunmix.io.containers.array_files import ARRAY_SUFFIXES
from bayesunmix.io.containers.arrays import read_array_image
from bayesunmix.io.containers.dataset_files import is_dataset
from bayesunmix.io.containers.datasets import open_dataset
from bayesunmix.io.raster.reader import open_raster


def open_layers(path: Path) -> xr.DataArray:
    """Open a mask or label file as (y, x, band)."""
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return xr.DataArray(np.atleast_3d(read_array_image(path)), dims=("y", "x", "band"))
    if is_dataset(path):
        return open_dataset(path, None, is_mask=True)
    return open_raster(path)
