"""The CSV file of regional totals."""

from pathlib import Path

import xarray as xr

from bayesunmix.io.tabular.cells import escape_formula


def write_totals(totals: xr.Dataset, path: Path) -> None:
    """Write one row per region and endmember. The names of area columns get the suffix `_m2`."""
    escaped_coords = {
        dim: [escape_formula(name) for name in totals[dim].values.tolist()]
        for dim in totals.dims
        if totals[dim].dtype.kind in "OUT"  # strings
    }
    table = totals.assign_coords(escaped_coords).to_dataframe(["region", "endmember"])
    area_columns = {name: f"{name}_m2" for name in table.columns if name.startswith("area")}
    table.rename(columns=area_columns).to_csv(path, float_format="%.9g")
