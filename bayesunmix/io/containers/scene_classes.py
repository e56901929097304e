"""Conversion of a product's own mask to the codes of Sentinel-2's scene classification (SCL)."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from bayesunmix.core.types import BoolArray
from bayesunmix.io.mask_codes import SCL_CLASSES

SCL_CLEAR = 4


def build_scene_classes(masks_by_flag: Iterable[tuple[str, BoolArray]]) -> xr.DataArray:
    """Return one band (y, x, band) of SCL codes. Where masks (y, x) overlap, the last one applies.

    A flag is "invalid", "cloud", "shadow", "water" or "snow".
    """
    flags, masks = zip(*masks_by_flag, strict=True)
    codes = np.full(masks[0].shape, SCL_CLEAR, np.float32)
    for flag, mask in zip(flags, masks, strict=True):
        codes[mask] = SCL_CLASSES[flag][0]
    return xr.DataArray(codes[..., None], {"band_name": ("band", ["scl"])}, ("y", "x", "band"))
