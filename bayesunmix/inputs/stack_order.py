"""Detection, from the values, of a Sentinel-2 stack without band names that has B8A as its last band."""

import math

import numpy as np
import xarray as xr

from bayesunmix.core.types import Matrix
from bayesunmix.inputs.bands import get_band_names
from bayesunmix.inputs.cube import append_notes
from bayesunmix.inputs.fill import is_fill
from bayesunmix.inputs.sensors import get_sensor, is_band_order_assumed

MAX_SAMPLED_ROW_COUNT = 16
MAX_SAMPLED_COLUMN_COUNT = 4096
# B8A lies within B8, so the two differ by a few percent. Both limits are on mean absolute differences.
MIN_RELATIVE_DIFFERENCE = 0.1  # from B8 to the band at B8A's usual index, relative to B8
MIN_DIFFERENCE_RATIO = 3  # of that difference to the one from B8 to the last band


def _sample_spectra(cube: xr.DataArray) -> Matrix:
    """Return complete spectra (pixel, band) from evenly spaced rows of `cube` (y, x, band)."""
    row_step = math.ceil(cube.shape[0] / MAX_SAMPLED_ROW_COUNT)
    column_step = math.ceil(cube.shape[1] / MAX_SAMPLED_COLUMN_COUNT)
    rows = [cube.variable[row, ::column_step].values for row in range(0, cube.shape[0], row_step)]
    spectra = np.concatenate(rows).astype(float)
    return spectra[np.isfinite(spectra).all(axis=1) & ~is_fill(spectra)]


def name_reordered_stack(cube: xr.DataArray, sensor: str | None) -> xr.DataArray:
    """Return `cube` with band names and a note if its values show that B8A is last, and else unchanged.

    Sorting Sentinel-2's file names gives that order. Only a stack that `sensor` would label by its band
    count is examined.
    """
    band_names = get_band_names(cube)
    if not sensor or cube.ndim != 3 or not cube.size or not is_band_order_assumed(sensor, band_names):
        return cube
    stacks = [stack.split() for stack in get_sensor(sensor).band_stacks]
    keys = next((stack for stack in stacks if len(stack) == cube.sizes["band"]), [])
    if "B8A" not in keys:
        return cube
    spectra = _sample_spectra(cube)
    broad_nir = spectra[:, keys.index("B8")]
    usual_difference = np.abs(spectra[:, keys.index("B8A")] - broad_nir).sum()
    last_difference = np.abs(spectra[:, -1] - broad_nir).sum()
    threshold = max(MIN_RELATIVE_DIFFERENCE * np.abs(broad_nir).sum(), MIN_DIFFERENCE_RATIO * last_difference)
    if usual_difference <= threshold:
        return cube
    keys.append(keys.pop(keys.index("B8A")))
    return append_notes(
        cube.assign_coords(band_name=("band", keys)),
        f"The bands have no names, and the last resembles B8, so their order is read as {', '.join(keys)}.",
    )
