"""Points whose missing position fix is stored as 0, 0."""

import numpy as np
import pytest

import bayesunmix as bu
from bayesunmix.api.file_interpolation import interpolate_file
from bayesunmix.inputs.point_samples import remove_missing_fixes
from tests.support.survey_files import PART_COLUMNS, simulate_survey_table, write_survey_csv

UNIT_SQUARE = np.random.default_rng(0).random((40, 2))
GRID = np.mgrid[-30:31:10, -30:31:10].reshape(2, -1).T.astype(float)


@pytest.mark.parametrize(
    ("sites", "is_geographic", "is_missing"),
    [
        ([73.3, 31.2] + 0.3 * UNIT_SQUARE, True, True),
        (60 * UNIT_SQUARE - 30, True, True),
        ([5e5, 53e5] + 1000 * UNIT_SQUARE, False, True),
        (100 * UNIT_SQUARE, False, False),
        (np.repeat(100 * UNIT_SQUARE, 2, axis=0) + np.linspace(0, 0.1, 80)[:, None], False, False),
        (GRID[GRID.any(1)], True, False),
        (np.arange(100.0, 140)[:, None], False, False),
    ],
)
def test_origin_is_a_missing_fix_unless_it_belongs_to_the_survey(sites, is_geographic, is_missing):
    coordinates, notes = remove_missing_fixes(np.vstack([0 * sites[:2], sites]), is_geographic)
    np.testing.assert_array_equal(coordinates[:2], np.nan if is_missing else 0)
    np.testing.assert_array_equal(coordinates[2:], sites)
    assert any("row 0 (0-based), row 1 (0-based)" in note for note in notes) == is_missing


@pytest.mark.parametrize("axes", [["lon", "lat"], ["x", "y"]])
def test_missing_fix_is_named_by_its_line_and_does_not_extend_the_map(tmp_path, axes):
    table = simulate_survey_table()
    table.loc[7, axes] = 0
    result = interpolate_file(write_survey_csv(tmp_path, table), axes, PART_COLUMNS, resolution=250, cores=1)
    assert "missing position fix: line 9." in result.attrs["notes"]
    assert 9 not in result["sample"]
    assert max(result.sizes["x"], result.sizes["y"]) < 10


def test_coordinate_columns_are_matched_by_name():
    table = simulate_survey_table()
    options = {"crs": "EPSG:4326", "random_seed": 0, "cores": 1}
    expected = bu.interpolate(
        table[["lon", "lat"]], table[PART_COLUMNS], table[["lon", "lat"]][:3], **options
    )
    targets = table[["lon", "lat"]][:3].rename(columns=str.upper)
    result = bu.interpolate(table[["lat", "lon"]], table[PART_COLUMNS], targets, **options)
    np.testing.assert_array_equal(result["mean"], expected["mean"])
