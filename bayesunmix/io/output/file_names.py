"""The names of the files in a result directory."""

import xarray as xr

REPORT_FILE_NAME = "report.html"
TREE_FILE_NAMES = ("result.zarr", "result.nc")
TOTALS_FILE_NAME = "totals.csv"
FILE_STEMS_BY_VARIABLE = {  # the variables of the group `maps` that are exported
    "abundance_mean": "abundance",
    "abundance_sd": "abundance_sd",
    "abundance_lower": "abundance_lower",
    "abundance_upper": "abundance_upper",
    "presence": "presence",
    "filled": "filled",
    "outlier": "outlier",
    "shade": "shade",
}
RASTER_FILE_SUFFIXES = (".tif", ".img", ".hdr")
RESULT_FILE_NAMES = (  # in the order in which they are moved to the output directory
    "endmembers.csv",
    "abundance.csv",
    *(stem + suffix for stem in FILE_STEMS_BY_VARIABLE.values() for suffix in RASTER_FILE_SUFFIXES),
    *TREE_FILE_NAMES,
)


def list_map_file_names(maps: xr.Dataset) -> list[str]:
    """Return the names of the files that export the group `maps`, in any raster format."""
    if "pixel" in maps.dims:
        return ["abundance.csv"]
    stems = [stem for variable, stem in FILE_STEMS_BY_VARIABLE.items() if variable in maps]
    return [stem + suffix for stem in stems for suffix in RASTER_FILE_SUFFIXES]
