"""Detection of truncated TIFF files."""

import numpy as np
import pytest
import rasterio

import bayesunmix as bu
from tests.support.products import write_image
from tests.support.reader_data import CUBE


@pytest.mark.parametrize("bigtiff", ["no", "yes"])
@pytest.mark.parametrize("endianness", ["little", "big"])
def test_truncated_tags_are_rejected(tmp_path, bigtiff, endianness):
    path = write_image(tmp_path / "a.tif", CUBE, bigtiff=bigtiff, endianness=endianness)
    with rasterio.open(path, "r+") as raster:
        raster.scales = [0.5] * 4  # GDAL rewrites the tags at the end of the file
    np.testing.assert_allclose(bu.read_cube(path), 0.5 * CUBE)
    content = path.read_bytes()
    path.write_bytes(content[:-60])
    with pytest.raises(
        bu.InputError, match=f"specifies {len(content)} bytes, but a.tif has {len(content) - 60}"
    ):
        bu.read_cube(path)
