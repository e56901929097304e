"""Matplotlib figures of a model comparison: the ranking, and maps of the elpd differences."""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import IndexArray, Matrix, Vector
from bayesunmix.diagnostics.comparison import (
    SIGNIFICANT_STANDARD_ERRORS,
    NamedResults,
    get_reference_map,
    pointwise,
)
from bayesunmix.report.drawing import COLORBAR_BOUNDS, escape_label, hide_top_and_right_spines
from bayesunmix.report.style import NODATA_COLOUR, OKABE_ITO, compute_aspect_ratio, truncate_label

NEIGHBOUR_COUNT = 8  # scored pixels that are averaged at each map cell
MAX_MAP_SIDE = 300  # cells
MAX_COLUMN_COUNT = 3
# Above this elpd difference the axis is logarithmic, so that one poor model does not compress the others.
MAX_LINEAR_ELPD_DIFFERENCE = 1000


def _format_model_name(name: object) -> str:
    return escape_label(truncate_label(name, 24))


def plot_ranking(table: pd.DataFrame) -> Figure:
    """Plot each model's elpd difference from the best model, with error bars of two standard errors.

    Parameters
    ----------
    table : pandas.DataFrame
        Output of `compare`.

    Returns
    -------
    matplotlib.figure.Figure
        One row per model, best first. Differences are in nats.
    """
    differences = table["elpd_diff"]
    errors = SIGNIFICANT_STANDARD_ERRORS * table["dse"]
    row_positions = np.arange(len(table))
    figure = Figure(figsize=(7, 1.1 + 0.4 * len(table)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color="0.7", linewidth=0.8)
    axes.errorbar(differences, row_positions, xerr=errors, fmt="o", color=OKABE_ITO[0], capsize=3)
    max_deficit = float((errors - differences).max())
    if max_deficit > MAX_LINEAR_ELPD_DIFFERENCE:
        axes.set_xscale("symlog", linthresh=100)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.set_xlim(-1.5 * max_deficit, 20 + float((differences + errors).max()))
    axes.set_yticks(row_positions, map(_format_model_name, table.index))
    axes.set(
        xlabel="elpd difference from the best model (± 2 standard errors)", ylim=(len(table) - 0.5, -0.5)
    )
    hide_top_and_right_spines(axes)
    return figure


def _smooth_differences(
    reference_map: xr.DataArray, pixel_indices: IndexArray, differences: Vector
) -> Matrix:
    """Return a map of the local mean of `differences`, which are at `pixel_indices` (pixel, 2).

    The weights decrease to 0 at the first excluded neighbour, so the map is continuous.
    """
    rows, columns = (
        np.linspace(0, size - 1, min(size, MAX_MAP_SIDE)).round().astype(int) for size in reference_map.shape
    )
    cells = np.stack(np.meshgrid(rows, columns, indexing="ij"), axis=-1)
    neighbour_ranks = range(1, min(NEIGHBOUR_COUNT + 1, len(pixel_indices)) + 1)
    distances, neighbours = KDTree(pixel_indices).query(cells, neighbour_ranks)
    weights = 1.001 - distances / np.maximum(distances[..., -1:], 1)
    means = np.average(differences[neighbours], axis=-1, weights=weights)
    return np.where(np.isnan(reference_map[rows, columns].values), np.nan, means)


def _draw_differences(axes: Axes, reference_map: xr.DataArray, differences: xr.DataArray) -> None:
    """Draw the elpd `differences` (observed_pixel,): by row for a table, and on a map for an image."""
    limit = max(float(np.quantile(np.abs(differences), 0.9)), 0.1)
    colour_scale: dict[str, Any] = {"cmap": "RdBu", "norm": Normalize(-limit, limit)}
    marker_style: dict[str, Any] = {"c": differences.values, "s": 16, "edgecolors": "0.2", "linewidths": 0.4}
    label = "Difference in log density"
    if reference_map.ndim == 1:
        axes.axhline(0, color="0.7", linewidth=0.8, zorder=0)
        axes.scatter(differences["row"], differences, **marker_style, **colour_scale)
        axes.set(xlabel="Row", ylabel=label)
        return
    height, width = reference_map.shape
    pixel_indices = np.c_[differences["row"], differences["column"]]
    image = axes.imshow(
        _smooth_differences(reference_map, pixel_indices, differences.values),
        extent=(-0.5, width - 0.5, height - 0.5, -0.5),
        aspect="auto",
        interpolation="none",
        **colour_scale,
    )
    axes.scatter(differences["column"], differences["row"], **marker_style, **colour_scale)
    axes.set(xticks=[], yticks=[], facecolor=NODATA_COLOUR, box_aspect=compute_aspect_ratio((height, width)))
    axes.figure.colorbar(image, cax=axes.inset_axes(COLORBAR_BOUNDS), extend="both", label=label)


def plot_comparison(results: NamedResults, reference: str | None = None) -> Figure:
    """Map where a reference model predicts better (blue) or worse (red) than each other model.

    Parameters
    ----------
    results : mapping of str to xarray.DataTree
        At least two results of `unmix` for the same cube, by name.
    reference : str, optional
        Name of the reference model. The default is the model with the highest elpd.

    Returns
    -------
    matplotlib.figure.Figure
        One panel per other model. Markers are the scored pixels, and the background of an image is their
        local mean. Differences are in nats per pixel.

    Raises
    ------
    InputError
        If `reference` is not a key of `results`, or the results cannot be compared.
    """
    elpd = pointwise(results)["elpd"]
    reference_map = get_reference_map(results)
    ranked_names = elpd["model"].values[np.argsort(-elpd.values.sum(1), kind="stable")].tolist()
    if reference is None:
        reference = ranked_names[0]
    if reference not in ranked_names:
        raise InputError(f"reference is {reference!r}; choose from {', '.join(map(str, ranked_names))}")
    other_names = [name for name in ranked_names if name != reference]
    column_count = min(len(other_names), MAX_COLUMN_COUNT)
    row_count = math.ceil(len(other_names) / MAX_COLUMN_COUNT)
    aspect_ratio = compute_aspect_ratio(reference_map.shape) if reference_map.ndim == 2 else 0.8
    figure = Figure(
        figsize=(4.8 * column_count, (3.4 * aspect_ratio + 0.7) * row_count), layout="constrained"
    )
    for panel_number, name in enumerate(other_names, 1):
        axes = figure.add_subplot(row_count, column_count, panel_number)
        _draw_differences(axes, reference_map, elpd.sel(model=reference) - elpd.sel(model=name))
        title = f"Blue: {_format_model_name(reference)} is better\nRed: {_format_model_name(name)} is better"
        axes.set_title(title, fontsize=10)
    return figure
