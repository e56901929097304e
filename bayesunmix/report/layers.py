"""The values and colour scale of each map. The HTML report and the Matplotlib figures both render these."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from bayesunmix.core.types import AnyArray
from bayesunmix.report.style import FLAGGED_COLOUR, UNFLAGGED_COLOUR, UNTESTED_COLOUR


@dataclass(frozen=True)
class MapLayer:
    """One map. `dashboard/maps.js` reads the fields by name."""

    title: str
    values: AnyArray  # (y, x) or (pixel,); NaN where there is no data
    colormap: str = "magma"
    limits: tuple[float, float] = (0, 1)
    is_logarithmic: bool = False
    categories: tuple[
        tuple[str, str], ...
    ] = ()  # label and colour of the values 0, 1, ...; replaces the scale


def _compute_upper_limit(values: AnyArray) -> float:
    """Return the 99th percentile to two significant digits, so that outliers do not compress the scale."""
    finite_values = np.append(values[np.isfinite(values)], 0)
    return float(f"{max(np.quantile(finite_values, 0.99), 1e-12):.2g}")


def _build_non_negative_layer(title: str, values: AnyArray) -> MapLayer:
    return MapLayer(title, values, limits=(0, _compute_upper_limit(values)))


def _build_flag_layer(title: str, flags: AnyArray, unflagged_label: str, flagged_label: str) -> MapLayer:
    categories = (unflagged_label, UNFLAGGED_COLOUR), (flagged_label, FLAGGED_COLOUR)
    return MapLayer(title, flags, categories=categories)


def build_fraction_layers(maps: xr.Dataset) -> list[list[MapLayer]]:
    """Return, for each material, the layers of its mean, its interval width and, if stored, its presence."""
    widths = maps["abundance_upper"].values - maps["abundance_lower"].values
    max_width = _compute_upper_limit(widths)  # all materials use one scale
    layers_by_class = []
    for class_index in range(maps.sizes["endmember"]):
        layers = [
            MapLayer("Mean fraction", maps["abundance_mean"].values[..., class_index], "viridis"),
            MapLayer("Width of the 90% interval", widths[..., class_index], limits=(0, max_width)),
        ]
        if "presence" in maps:
            presence = maps["presence"].values[..., class_index]
            layers.append(MapLayer("Probability of presence", presence, "cividis"))
        layers_by_class.append(layers)
    return layers_by_class


def build_residual_layers(maps: xr.Dataset) -> list[MapLayer]:
    """Return the layer of the RMS residual and, if stored, those of the outliers, shade and filled gaps."""
    layers = [_build_non_negative_layer("RMS residual (data units)", maps["residual_rmse"].values)]
    if "outlier" in maps:
        scores = maps["outlier_score"].values
        layers += [
            MapLayer("Standardized residual", scores, limits=(0, max(_compute_upper_limit(scores), 3))),
            _build_flag_layer("Outliers", maps["outlier"].values, "inlier", "outlier"),
        ]
    if "shade" in maps:
        layers.append(MapLayer("Shade", maps["shade"].values, "cividis_r"))
    if "filled" in maps and np.any(maps["filled"].values == 1):
        layers.append(_build_flag_layer("Gaps", maps["filled"].values, "measured", "filled"))
    return layers


def build_variance_layers(maps: xr.Dataset) -> list[MapLayer]:
    """Return the layer of the total variance and, if stored, those of the ilr variance and trace ratio."""
    layers = [_build_non_negative_layer("Total variance of the fractions", maps["total_variance"].values)]
    if "trace_ratio" in maps:
        test_outcomes = maps["nonlinear"].values + 2 * maps["near_boundary"].values
        categories = (
            ("near 1", UNFLAGGED_COLOUR),
            ("far from 1", FLAGGED_COLOUR),
            ("near the boundary", UNTESTED_COLOUR),
        )
        layers += [
            _build_non_negative_layer("Total variance of the ilr", maps["total_variance_ilr"].values),
            MapLayer("Trace ratio", maps["trace_ratio"].values, "PuOr_r", (0.25, 4), is_logarithmic=True),
            MapLayer("Trace ratio test", test_outcomes, categories=categories),
        ]
    return layers
