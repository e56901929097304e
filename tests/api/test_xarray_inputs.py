"""`unmix` and `library_from_image` on xarray objects as their libraries return them."""

import numpy as np
import pytest
import rasterio

import bayesunmix as bu
from bayesunmix.api.image_library import library_from_image
from tests.support.stacks import (
    STACK_CRS,
    STACK_TRANSFORM,
    STACK_VALUES,
    build_odc_dataset,
    build_stackstac_array,
)

SETTINGS = {"draws": 20, "tune": 20, "cores": 1, "random_seed": 1, "progressbar": False}


@pytest.mark.parametrize("build_stack", [build_odc_dataset, build_stackstac_array])
def test_stack_gives_the_georeferenced_maps_of_its_cube(tmp_path, build_stack):
    stack = build_stack()
    stack.attrs["offset"] = 0
    result = bu.unmix(stack, "cover", sensor="landsat-8", mask="auto", **SETTINGS)
    cube = bu.read_cube(stack, sensor="landsat-8", mask="auto")
    expected = bu.unmix(cube, bu.read_library("cover"), **SETTINGS)["maps"]["abundance_mean"]
    np.testing.assert_allclose(result["maps"]["abundance_mean"], expected, atol=1e-6)
    assert np.argwhere(expected.isnull().any("endmember").values).tolist() == [[0, 0]]
    bu.write_result(result, tmp_path / "output", stack)
    with rasterio.open(tmp_path / "output" / "abundance.tif") as raster:
        assert (raster.crs, raster.transform) == (STACK_CRS, STACK_TRANSFORM)


def test_library_has_the_decoded_values_of_a_stack():
    dataset = build_odc_dataset()
    for layer in dataset.values():
        layer.attrs.update(scale_factor=1e-4, add_offset=-0.1)
    library = library_from_image(dataset, {"soil": [(1, 2)]})
    np.testing.assert_allclose(library[0], STACK_VALUES[1, 2] / 1e4 - 0.1, atol=1e-6)
