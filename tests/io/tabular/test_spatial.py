"""Tables with coordinate columns."""

import numpy as np
import pandas as pd

import bayesunmix as bu
from tests.support.products import UTM_CRS, build_utm_transform
from tests.support.reader_data import CUBE, WAVELENGTHS, X_COORDINATES, Y_COORDINATES


def test_table_is_an_image_only_if_its_coordinates_form_a_grid(tmp_path):
    table = pd.DataFrame(CUBE.reshape(35, 4), columns=WAVELENGTHS).assign(
        X=np.tile(X_COORDINATES, 5), Y=Y_COORDINATES.repeat(7)
    )
    table[1:].sample(frac=1, random_state=0).to_csv(tmp_path / "a.csv", index=False)
    cube = bu.read_cube(tmp_path / "a.csv", crs=UTM_CRS)
    expected = CUBE.copy()
    expected[0, 0] = np.nan
    np.testing.assert_array_equal(cube, expected)
    assert (cube.rio.crs, cube.rio.transform()) == (UTM_CRS, build_utm_transform(30))
    table.assign(X=np.tile(np.arange(7), 5), Y=np.arange(5).repeat(7)).to_csv(tmp_path / "b.csv", index=False)
    np.testing.assert_array_equal(bu.read_cube(tmp_path / "b.csv"), CUBE)
    table.assign(X=table["X"] + 30 * CUBE[..., 0].ravel()).to_csv(tmp_path / "c.csv", index=False)
    assert bu.read_cube(tmp_path / "c.csv").dims == ("pixel", "band")


def test_coordinates_are_neither_bands_nor_a_band_axis(tmp_path):
    (tmp_path / "a.csv").write_text("class,lon,lat,red,green,nir\nsoil,10.5,50.1,0.1,0.2,0.3\n")
    np.testing.assert_array_equal(bu.read_library(tmp_path / "a.csv"), [[0.1, 0.2, 0.3]])
    points = pd.DataFrame(np.random.default_rng(0).random((40, 2)), columns=["x", "y"])
    points.to_csv(tmp_path / "b.csv", index=False)
    assert bu.read_cube(tmp_path / "b.csv").shape == (40, 0)
