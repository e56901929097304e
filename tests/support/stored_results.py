"""The results in format 1 under `tests/data/`, and the cube to which tests apply them."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "data" / "format_1"
APPLIED_MAPS = dict(np.load(FORMAT_1_DIRECTORY / "applied_maps.npz"))  # (seed, mean or SD, y, x, endmember)
APPLIED_CUBE = xr.load_dataarray(FORMAT_1_DIRECTORY / "applied_cube.nc")
parametrize_cases = pytest.mark.parametrize("case", APPLIED_MAPS)


def get_result_path(case):
    return FORMAT_1_DIRECTORY / f"{case}.nc"
