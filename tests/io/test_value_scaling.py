"""The `scale`, `offset`, `nodata` and `mask` options on bands with different gains."""

import numpy as np
import pytest
import rasterio

import bayesunmix as bu
from bayesunmix.io.packed_mask import PackedMask
from tests.support.stacks import STACK_TRANSFORM, STACK_VALUES

SCALES = np.array([1e-4, 1e-4, 2e-4, 1e-3, 1, 1])
OFFSETS = np.array([0, -0.1, -0.1, 0, 0, 2])


@pytest.mark.parametrize(("scale", "offset"), [(1e-4, None), (None, -0.2), (2e-4, 0)])
def test_options_replace_the_scaling_of_every_band(tmp_path, scale, offset):
    profile = {"height": 4, "width": 6, "count": 6, "dtype": "uint16", "transform": STACK_TRANSFORM}
    with rasterio.open(path := tmp_path / "a.tif", "w", "GTiff", **profile) as raster:
        raster.write(np.moveaxis(STACK_VALUES, -1, 0))
        raster.scales = SCALES
        raster.offsets = OFFSETS
    nodata = STACK_VALUES[1, 2, 3]
    expected = STACK_VALUES * (scale or SCALES) + (OFFSETS if offset is None else offset)
    expected[nodata == STACK_VALUES] = np.nan
    np.testing.assert_allclose(
        bu.read_cube(path, scale=scale, offset=offset, nodata=nodata), expected, 1e-5, 1e-6
    )


@pytest.mark.parametrize("shape", [(777, 13), (150_001,)])
def test_packed_mask_returns_any_slice(shape):
    generator = np.random.default_rng(0)
    mask = generator.random(shape) < 0.5
    packed_mask = PackedMask(mask)
    for _ in range(50):
        slices = [
            slice(*np.sort(generator.choice(length + 1, 2, replace=False)), generator.integers(1, 4))
            for length in shape
        ]
        np.testing.assert_array_equal(packed_mask.read_slices(*slices), mask[*slices])
