"""The per-pixel groups of a result, their variables, and the version of the stored format."""

from typing import Any

import xarray as xr

from bayesunmix.geo.lookup_table import encode_lookup_table, has_lookup_table
from bayesunmix.inputs.scene import Scene
from bayesunmix.result.fit import INTERVAL_PROBABILITY

FORMAT_VERSION = 2
DRAWS_VARIABLE = "abundances"

LONG_NAMES = {
    "abundance_mean": "posterior mean of the fraction",
    "abundance_sd": "posterior standard deviation of the fraction",
    "abundance_lower": f"lower end of the {INTERVAL_PROBABILITY:.0%} interval",
    "abundance_upper": f"upper end of the {INTERVAL_PROBABILITY:.0%} interval",
    "presence": "probability that the fraction is not zero",
    "abundance_geodesic_mean": "fractions at the posterior mean of the ilr",
    "abundance_covariance": "posterior covariance of the fractions",
    "ilr_covariance": "posterior covariance of the ilr, in Helmert's basis",
    "filled": "1 where the cube has no data, and the fractions come from the neighbours",
    "total_variance": "sum of the fractions' posterior variances",
    "total_variance_ilr": "sum of the ilr's posterior variances",
    "trace_ratio": "ratio of the total variance to that under a linearized softmax",
    "trace_ratio_p": "p-value of a trace ratio near 1",
    "nonlinear": "1 where the trace ratio is significantly far from 1; does not indicate nonlinear mixing",
    "near_boundary": "1 where a fraction is too near 0 for the trace ratio to be tested",
    "outlier_score": "distance from the nearest mixture, relative to its expectation under the model",
    "outlier": "1 where the materials do not explain the spectrum",
    "residual_rmse": "root mean square residual of the mean mixture at its least-squares brightness",
    "shade": "proportion of the pixel that is shade, which the fractions exclude",
}
COVARIANCE_DIMS = {
    "abundance_covariance": ("endmember", "other_endmember"),
    "ilr_covariance": ("ilr", "other_ilr"),
}


def _get_trailing_dims(name: str) -> tuple[str, ...]:
    if name in COVARIANCE_DIMS:
        return COVARIANCE_DIMS[name]
    return ("endmember",) if name.startswith(("abundance", "presence")) else ()


MAP_DIMS = {name: _get_trailing_dims(name) for name in LONG_NAMES}  # the dimensions after the spatial ones


def build_pixel_groups(scene: Scene, class_names: list[str], arrays: dict[str, Any]) -> dict[str, xr.Dataset]:
    """Return the groups `maps` and `draws` of the lazy `arrays`, and any `covariances` or `lookup_table`."""
    spatial_dims = scene.cube.dims[:-1]
    pixel_coords = scene.pixel_coords
    spatial_attrs = {"grid_mapping": "spatial_ref"} if "spatial_ref" in pixel_coords else {}
    variables: dict[str, dict[str, xr.Variable]] = {"maps": {}, "draws": {}}
    for name, values in arrays.items():
        if name == DRAWS_VARIABLE:
            group_name = "draws"
            variable = xr.Variable(("sample", *spatial_dims, "endmember"), values, spatial_attrs)
        else:
            group_name = "covariances" if name in COVARIANCE_DIMS else "maps"
            attrs = {"long_name": LONG_NAMES[name]} | spatial_attrs
            variable = xr.Variable((*spatial_dims, *MAP_DIMS[name]), values, attrs)
        variables.setdefault(group_name, {})[name] = variable
    groups = {
        group_name: xr.Dataset(group_variables, pixel_coords).assign_coords(endmember=class_names)
        for group_name, group_variables in variables.items()
    }
    if "covariances" in groups:
        groups["covariances"] = groups["covariances"].assign_coords(other_endmember=class_names)
    if has_lookup_table(scene.cube):
        groups["lookup_table"] = encode_lookup_table(scene.cube)
    return groups
