"""The transform of a cube after slicing."""

import numpy as np
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from rasterio import Affine

from bayesunmix.geo.georeference import assign_georeference, get_transform
from tests.support.products import UTM_CRS, build_utm_transform
from tests.support.reader_data import CUBE


@given(st.integers(0, 3), st.integers(0, 4), st.sampled_from([1, 2, -1]), st.sampled_from([0, 30]))
def test_slicing_preserves_pixel_coordinates(row, column, step, angle):
    transform = build_utm_transform(30) @ Affine.rotation(angle)
    sliced = assign_georeference(xr.DataArray(CUBE, dims=("y", "x", "band")), UTM_CRS, transform)[
        row:, column::step
    ]
    last_column = sliced.shape[1] - 1
    coordinates = get_transform(sliced) @ (last_column + 0.5, 1.5)
    np.testing.assert_allclose(
        coordinates, transform @ (column + step * last_column + 0.5, row + 1.5), rtol=0, atol=1e-6
    )
