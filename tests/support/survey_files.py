"""A simulated soil survey as a table, for the tests of interpolation from files."""

import numpy as np
import pandas as pd
import pyproj

from bayesunmix.simulation.point_samples import simulate_survey

PART_COLUMNS = ["sand", "silt", "clay"]
COORDINATE_COLUMNS = ["x", "y"]
SURVEY_CRS = "EPSG:32632"
SURVEY_ORIGIN = np.array([500_000, 5_300_000])  # metres; the south-west corner of a 1 km square
TO_DEGREES = pyproj.Transformer.from_crs(SURVEY_CRS, "EPSG:4326", always_xy=True)


def simulate_survey_table():
    """Return 40 samples in percent, with coordinates in `SURVEY_CRS` and as "lon" and "lat"."""
    points, values, *_ = simulate_survey(sample_count=40)
    rows = np.c_[np.round(SURVEY_ORIGIN + 1000 * points), np.round(100 * values, 2)]
    table = pd.DataFrame(rows, columns=COORDINATE_COLUMNS + PART_COLUMNS)
    table["lon"], table["lat"] = TO_DEGREES.transform(table["x"], table["y"])
    return table


def write_survey_csv(directory, table):
    path = directory / "survey.csv"
    table.to_csv(path, index=False)
    return path
