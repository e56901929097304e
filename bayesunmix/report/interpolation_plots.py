"""Matplotlib figures of an interpolation: maps of one part, and its cross-validation."""

import math
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from matplotlib.transforms import Affine2D

from bayesunmix.core.types import AnyArray, Matrix
from bayesunmix.geo.georeference import get_transform
from bayesunmix.report.style import MODEL_COLOUR, OKABE_ITO

# Larger grids and point sets are subsampled.
MAX_MAP_SIDE = 600  # cells
MAX_MARKER_COUNT = 3000
LOG_SCALE_RATIO = 5  # a scale is logarithmic if its upper limit exceeds this multiple of the median


def get_near_mask(result: xr.Dataset) -> xr.DataArray:
    """Return the mask of the targets near a sample, or of all targets if none is near.

    Colour scales and averages are computed from these targets.
    """
    is_near = result["far"] == 0
    return is_near if is_near.any() else xr.ones_like(is_near)


def _subsample_markers(dataset: xr.Dataset, dim: str) -> xr.Dataset:
    return dataset.thin({dim: math.ceil(dataset.sizes[dim] / MAX_MARKER_COUNT)})


def _build_norm(values: AnyArray) -> Normalize:
    lower, median, upper = np.nanquantile(values, [0.005, 0.5, 0.995])
    is_skewed = lower > 0 and upper > LOG_SCALE_RATIO * median
    return LogNorm(lower, upper) if is_skewed else Normalize(lower, upper)


def _project_to_plane(coordinates: Matrix) -> Matrix:
    """Return x and y (2, point): the first two of `coordinates` (point, axis), with y = 0 in 1-D."""
    return np.c_[coordinates, np.zeros(len(coordinates))].T[:2]


def _draw_points(
    axes: Axes, part: xr.Dataset, values: xr.DataArray, colour_scale: dict[str, Any]
) -> ScalarMappable:
    """Draw `values` at the target points: as circles, or as crosses if far from every sample."""
    points = _subsample_markers(part.assign(plotted=values), "point")
    for is_far, marker in ((False, "o"), (True, "X")):
        selection = points.isel(point=points["far"].values == is_far)
        x, y = _project_to_plane(selection["place"].values)
        markers = axes.scatter(
            x, y, s=22, c=selection["plotted"], marker=marker, linewidths=0, **colour_scale
        )
    return markers


def _draw_grid(
    axes: Axes, part: xr.Dataset, values: xr.DataArray, colour_scale: dict[str, Any]
) -> ScalarMappable:
    """Draw `values` as an image in map coordinates, and fade the cells that are far from every sample."""
    height, width = values.shape
    stride = math.ceil(max(height, width) / MAX_MAP_SIDE)
    transform = Affine2D(np.array(get_transform(values) or np.eye(3)).reshape(3, 3))
    image_options: dict[str, Any] = {
        "extent": (0, width, height, 0),
        "transform": transform + axes.transData,
        "interpolation": "nearest",
    }
    image = axes.imshow(values[::stride, ::stride], **image_options, **colour_scale)
    is_far = part["far"].values[::stride, ::stride] == 1
    overlay = np.ones((*is_far.shape, 4))
    overlay[..., 3] = np.where(is_far, 0.7, 0)
    axes.imshow(overlay, **image_options)
    x, y = transform.transform([(0, 0), (width, 0), (0, height), (width, height)]).T
    axes.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()))
    return image


def _compute_data_aspect(part: xr.Dataset) -> float:
    """Return the length of a unit of y relative to a unit of x, which differs from 1 in a geographic CRS."""
    is_geographic = "y" in part.coords and part.rio.crs and part.rio.crs.is_geographic
    if not is_geographic:
        return 1
    return 1 / max(math.cos(math.radians(float(part["y"].mean()))), 0.2)


def _draw_colorbar(axes: Axes, mappable: ScalarMappable) -> None:
    colorbar = axes.figure.colorbar(
        mappable, ax=axes, location="bottom", shrink=0.85, extend="both", aspect=30
    )
    axes.set_anchor("C")
    colorbar.ax.tick_params(labelsize=8)
    if isinstance(mappable.norm, LogNorm):
        colorbar.ax.xaxis.set_major_locator(LogLocator(subs=(1, 3), numticks=12))
        colorbar.ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        colorbar.ax.xaxis.set_minor_formatter(NullFormatter())
    else:
        colorbar.ax.locator_params(nbins=5)


def _draw_map(axes: Axes, part: xr.Dataset, values: xr.DataArray, title: str, colormap: str) -> None:
    """Draw `values` at the targets, and the sample locations as black markers."""
    colour_scale = {"cmap": colormap, "norm": _build_norm(values.where(get_near_mask(part)).values)}
    draw_values = _draw_points if "point" in part.dims else _draw_grid
    mappable = draw_values(axes, part, values, colour_scale)
    x, y = _project_to_plane(_subsample_markers(part, "sample")["sample_place"].values)
    axes.scatter(x, y, s=np.clip(500 / len(x), 0.4, 5), c="black", linewidths=0)
    axes.set_aspect(_compute_data_aspect(part))
    axes.set_title(title, fontsize=11)
    axes.tick_params(labelsize=8)
    axes.locator_params(nbins=4)
    _draw_colorbar(axes, mappable)


def _draw_cross_validation(axes: Axes, part: xr.Dataset) -> None:
    """Draw the held-out measurements against their predictions, coloured by interval coverage."""
    samples = _subsample_markers(part.isel(sample=np.isfinite(part["cv_mean"].values)), "sample")
    observed = samples["cv_observed"].values
    predicted = samples["cv_mean"].values
    is_covered = (samples["cv_lower"].values <= observed) & (observed <= samples["cv_upper"].values)
    groups = (is_covered, OKABE_ITO[0], "inside its interval"), (~is_covered, MODEL_COLOUR, "outside")
    for mask, colour, label in groups:
        axes.scatter(predicted[mask], observed[mask], s=9, c=colour, alpha=0.6, linewidths=0, label=label)
    minimum = np.nanmin([predicted, observed])
    maximum = np.nanmax([predicted, observed])
    axes.plot([minimum, maximum], [minimum, maximum], color="#566173", linewidth=0.8)
    if minimum > 0 and maximum > LOG_SCALE_RATIO * np.nanmedian(observed):
        axes.set(xscale="log", yscale="log")
    axes.set(xlabel="Predicted mean", ylabel="Measured", box_aspect=1)
    axes.set_title("Held-out samples", fontsize=11)
    axes.tick_params(labelsize=8)
    axes.legend(fontsize=8, loc="lower right")


def plot_part(result: xr.Dataset, name: str) -> Figure:
    """Plot the mean of the part `name`, the width of its interval and, if available, its cross-validation."""
    part = result.sel(part=name)
    is_cross_validated = "cv_rmse" in part and bool(np.isfinite(part["cv_rmse"]))
    figure = Figure(figsize=(12, 4.4), layout="constrained")
    axes_row = figure.subplots(1, 3 if is_cross_validated else 2)
    _draw_map(axes_row[0], part, part["mean"], "Mean", "viridis")
    _draw_map(axes_row[1], part, part["upper"] - part["lower"], "Width of the interval", "magma_r")
    if is_cross_validated:
        _draw_cross_validation(axes_row[2], part)
    return figure
