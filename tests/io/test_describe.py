"""`bayesunmix info` on tables of points."""

import pytest

from bayesunmix.cli import main

SCATTERED_ROWS = ["0.13,7.9", "2.71,3.14", "9.2,0.58", "5.77,6.02"]
GRID_ROWS = ["0,0", "0,1", "1,0", "1,1"]


@pytest.mark.parametrize("rows", [SCATTERED_ROWS, GRID_ROWS])
@pytest.mark.parametrize(("header", "ending"), [("x,y", ""), ("lon,lat", ""), ("row,col,class", ",soil")])
def test_table_of_coordinates_is_described_as_points(tmp_path, capsys, rows, header, ending):
    path = tmp_path / "points.csv"
    path.write_text("\n".join([header, *(row + ending for row in rows)]))
    assert main(["info", str(path)]) == 0
    assert capsys.readouterr().out.startswith("Points")


def test_table_of_point_samples_is_described_with_its_extent(tmp_path, capsys):
    path = tmp_path / "points.csv"
    rows = [f"{row},{index},{50 - index},50" for index, row in enumerate(SCATTERED_ROWS)]
    path.write_text("\n".join(["x,y,sand,silt,clay", *rows]))
    assert main(["info", str(path)]) == 0
    assert "x 0.13 to 9.2" in capsys.readouterr().out


def test_coordinates_of_censored_samples_are_not_described_as_bands(tmp_path, capsys):
    path = tmp_path / "points.csv"
    path.write_text("\n".join(["x,y,zinc,lead,cadmium", *(f"{row},40,12,<0.5" for row in SCATTERED_ROWS)]))
    assert main(["info", str(path)]) == 0
    assert capsys.readouterr().out.startswith("Points")
