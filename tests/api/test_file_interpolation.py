"""The target grids and masks of `interpolate_file`."""

import json

import numpy as np
import pytest
import rasterio
from rasterio.transform import Affine

import bayesunmix as bu
from bayesunmix.api.file_interpolation import interpolate_file
from tests.support.survey_files import (
    COORDINATE_COLUMNS,
    PART_COLUMNS,
    SURVEY_CRS,
    SURVEY_ORIGIN,
    TO_DEGREES,
    simulate_survey_table,
    write_survey_csv,
)


@pytest.fixture
def survey_path(tmp_path):
    return write_survey_csv(tmp_path, simulate_survey_table())


def write_byte_raster(path, values, transform):
    height, width = values.shape
    with rasterio.open(path, "w", "GTiff", width, height, 1, SURVEY_CRS, transform, "uint8") as raster:
        raster.write(values.astype("uint8"), 1)
    return path


def test_grid_is_copied_from_a_raster_in_another_crs(survey_path, tmp_path):
    transform = Affine.translation(*SURVEY_ORIGIN) @ Affine.rotation(10) @ Affine(200, 0, 0, 0, -200, 1000)
    template_path = write_byte_raster(tmp_path / "template.tif", np.ones((5, 12)), transform)
    projected_result = interpolate_file(survey_path, COORDINATE_COLUMNS, PART_COLUMNS, like=template_path)
    geographic_result = interpolate_file(survey_path, ["lat", "lon"], PART_COLUMNS, like=template_path)
    assert geographic_result.rio.crs == SURVEY_CRS
    assert geographic_result.rio.transform().almost_equals(transform)
    np.testing.assert_allclose(geographic_result["mean"], projected_result["mean"], atol=0.02)
    assert projected_result["far"][2].values[[2, -1]].tolist() == [0, 1]
    with pytest.raises(bu.InputError, match="far outside the extent"):
        interpolate_file(survey_path, COORDINATE_COLUMNS[::-1], PART_COLUMNS, like=template_path)


def test_raster_and_polygon_masks_select_the_same_cells(survey_path, tmp_path):
    raster_path = write_byte_raster(
        tmp_path / "mask.tif", np.array([[1, 0], [0, 0]]), Affine(500, 0, 500_000, 0, -500, 5_301_000)
    )
    ring = SURVEY_ORIGIN + np.array([[0, 500], [500, 500], [500, 1000], [0, 1000], [0, 500]])
    polygon = {"type": "Polygon", "coordinates": [np.transpose(TO_DEGREES.transform(*ring.T)).tolist()]}
    polygon_path = tmp_path / "mask.geojson"
    polygon_path.write_text(json.dumps({"features": [{"geometry": polygon}]}))
    for mask_path in raster_path, polygon_path:
        result = interpolate_file(
            survey_path, COORDINATE_COLUMNS, PART_COLUMNS, crs=SURVEY_CRS, resolution=100, mask=mask_path
        )
        expected_mask = (result["x"] < 500_500) & (result["y"] > 5_300_500)
        assert (result["mean"].notnull() == expected_mask).all()
    assert interpolate_file(survey_path, COORDINATE_COLUMNS, PART_COLUMNS, mask=raster_path)["far"].shape == (
        2,
        2,
    )


def test_grid_spans_the_antimeridian(tmp_path):
    table = simulate_survey_table()
    table["lon"] = ((table["x"] - SURVEY_ORIGIN[0]) / 500 + 179 + 180) % 360 - 180
    result = interpolate_file(write_survey_csv(tmp_path, table), ["lon", "lat"], PART_COLUMNS, resolution=0.5)
    assert result["x"].values.tolist() == [179.25, 179.75, 180.25, 180.75]
