"""Matplotlib figures of a result's maps, spectra and model checks."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, to_rgb
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from bayesunmix.core.errors import InputError
from bayesunmix.report.charts import (
    Chart,
    build_fraction_chart,
    build_layer_charts,
    build_predictive_chart,
    build_residual_chart,
    build_spectra_chart,
    build_stacked_chart,
)
from bayesunmix.report.drawing import (
    FIGURE_WIDTH_INCHES,
    draw_category_legend,
    draw_chart,
    draw_layer,
    escape_label,
)
from bayesunmix.report.layers import (
    MapLayer,
    build_fraction_layers,
    build_residual_layers,
    build_variance_layers,
)
from bayesunmix.report.selection import downsample_maps, get_class_index, get_class_names, select_table_rows
from bayesunmix.report.style import NODATA_COLOUR, compute_aspect_ratio, get_class_colours, truncate_label

# Larger images and tables are subsampled.
MAX_PLOTTED_PIXEL_COUNT = 700**2
MAX_PLOTTED_ROW_COUNT = 400


def _is_table(maps: xr.Dataset) -> bool:
    return "pixel" in maps.dims


def _select_plotted_maps(result: xr.DataTree) -> xr.Dataset:
    maps = result["maps"].to_dataset()
    if _is_table(maps):
        row_count = maps.sizes["pixel"]
        return select_table_rows(maps, np.arange(0, row_count, math.ceil(row_count / MAX_PLOTTED_ROW_COUNT)))
    return downsample_maps(maps, MAX_PLOTTED_PIXEL_COUNT)


def _plot_charts(charts: Sequence[Chart], row_height_inches: float = 2.8) -> Figure:
    figure = Figure(figsize=(FIGURE_WIDTH_INCHES, row_height_inches * len(charts)), layout="constrained")
    for axes, chart in zip(figure.subplots(len(charts), squeeze=False).flat, charts, strict=True):
        draw_chart(axes, chart)
    return figure


def _plot_maps(result: xr.DataTree, layers: Sequence[MapLayer | None]) -> Figure:
    """Return a figure with one panel per layer. The panel of a None is left empty."""
    column_count = 2 if len(layers) == 4 else len(layers)
    row_count = len(layers) // column_count
    aspect_ratio = compute_aspect_ratio(result["maps"]["residual_rmse"].shape)
    figure = Figure(
        figsize=(4 * column_count + 0.8, (2.9 * aspect_ratio + 0.5) * row_count),
        layout=ConstrainedLayoutEngine(wspace=0.06),
    )
    axes_options = {"xticks": [], "yticks": [], "facecolor": NODATA_COLOUR, "box_aspect": aspect_ratio}
    axes_grid = figure.subplots(row_count, column_count, squeeze=False, subplot_kw=axes_options)
    for axes, layer in zip(axes_grid.flat, layers, strict=True):
        if layer is not None:
            draw_layer(axes, layer)
    return figure


def _plot_layers(result: xr.DataTree, build_layers: Callable[[xr.Dataset], list[MapLayer]]) -> Figure:
    """Plot the layers that `build_layers` returns: as maps for an image, and as charts for a table."""
    maps = _select_plotted_maps(result)
    layers = build_layers(maps)
    if _is_table(maps):
        return _plot_charts(build_layer_charts(maps, layers))
    return _plot_maps(result, layers)


def _draw_composite(axes: Axes, maps: xr.Dataset) -> None:
    """Draw the class colours, weighted by the mean fractions."""
    colours = get_class_colours(maps.sizes["endmember"])
    composite = maps["abundance_mean"].values @ colours
    image = np.where(np.isnan(composite), to_rgb(NODATA_COLOUR), composite.clip(0, 1))
    axes.imshow(image, aspect="auto", interpolation="none")
    axes.set_title("Materials, blended by fraction", fontsize=11)
    labels = [truncate_label(name, 16) for name in get_class_names(maps)]
    draw_category_legend(axes, list(zip(labels, colours, strict=True)))


def _require_checks(result: xr.DataTree) -> None:
    if "checks" not in result.children:
        raise InputError(
            "result has no group 'checks', because it was stored without model checks; run unmix again"
        )


def plot_fractions(result: xr.DataTree, endmember: str) -> Figure:
    """Plot one material's mean fraction, the width of its 90% interval and its probability of presence.

    Parameters
    ----------
    result : xarray.DataTree
        Output of `unmix` or `read_result`.
    endmember : str
        Name of the material.

    Returns
    -------
    matplotlib.figure.Figure
        Maps for an image, or a chart of the means and intervals for a table.

    Raises
    ------
    InputError
        If `result` has no material named `endmember`.
    """
    maps = _select_plotted_maps(result)
    class_index = get_class_index(maps, endmember)
    if _is_table(maps):
        figure = _plot_charts([build_fraction_chart(maps, class_index)])
    else:
        figure = _plot_maps(result, build_fraction_layers(maps)[class_index])
    figure.suptitle(escape_label(truncate_label(endmember, 80)))
    return figure


def plot_overview(result: xr.DataTree) -> Figure:
    """Plot a colour composite of the fractions, their total variance and the RMS residual.

    Parameters
    ----------
    result : xarray.DataTree
        Output of `unmix` or `read_result`.

    Returns
    -------
    matplotlib.figure.Figure
        Maps for an image, or charts by row for a table.
    """
    maps = _select_plotted_maps(result)
    layers = [build_variance_layers(maps)[0], build_residual_layers(maps)[0]]
    if _is_table(maps):
        return _plot_charts([build_stacked_chart(maps), *build_layer_charts(maps, layers)])
    figure = _plot_maps(result, [None, *layers])
    _draw_composite(figure.axes[0], maps)
    return figure


def plot_variances(result: xr.DataTree) -> Figure:
    """Plot the total variances of the fractions and of their ilr, the trace ratio and its test.

    Parameters
    ----------
    result : xarray.DataTree
        Output of `unmix` or `read_result`.

    Returns
    -------
    matplotlib.figure.Figure
        Maps for an image, or charts by row for a table.
    """
    return _plot_layers(result, build_variance_layers)


def plot_misfit(result: xr.DataTree) -> Figure:
    """Plot each pixel's RMS and standardized residual, and the outliers.

    Parameters
    ----------
    result : xarray.DataTree
        Output of `unmix` or `read_result`.

    Returns
    -------
    matplotlib.figure.Figure
        Maps for an image, or charts by row for a table.
    """
    return _plot_layers(result, build_residual_layers)


def plot_spectra(result: xr.DataTree) -> Figure:
    """Plot each material's mean spectrum, with one SD of its class and the 90% interval of an estimated mean.

    Parameters
    ----------
    result : xarray.DataTree
        Output of `unmix` or `read_result`.

    Returns
    -------
    matplotlib.figure.Figure
        One chart, in the units of the cube.
    """
    return _plot_charts([build_spectra_chart(result)], row_height_inches=3.8)


def plot_residuals(result: xr.DataTree) -> Figure:
    """Plot the residual of each band, for the observed and for simulated pixels.

    Parameters
    ----------
    result : xarray.DataTree
        Output of `unmix` or `read_result`.

    Returns
    -------
    matplotlib.figure.Figure
        One chart of the mean and the median absolute residual, in the units of the cube.

    Raises
    ------
    InputError
        If `result` has no group `checks`.
    """
    _require_checks(result)
    return _plot_charts([build_residual_chart(result)], row_height_inches=3.4)


def plot_predictive(result: xr.DataTree) -> Figure:
    """Plot the distribution of the standardized residuals, for the observed and for simulated pixels.

    Parameters
    ----------
    result : xarray.DataTree
        Output of `unmix` or `read_result`.

    Returns
    -------
    matplotlib.figure.Figure
        One chart of the two quantile functions.

    Raises
    ------
    InputError
        If `result` has no group `checks`.
    """
    _require_checks(result)
    figure = _plot_charts([build_predictive_chart(result)], row_height_inches=3.6)
    figure.set_figwidth(6.5)
    return figure


def plot_separation(result: xr.DataTree) -> Figure:
    """Plot the distance between each pair of materials, in standard deviations of a pixel.

    Parameters
    ----------
    result : xarray.DataTree
        Output of `unmix` or `read_result`.

    Returns
    -------
    matplotlib.figure.Figure
        A heat map of the lower triangle of the distance matrix.

    Raises
    ------
    InputError
        If `result` has no group `checks`.
    """
    _require_checks(result)
    separation = result["checks"].dataset["separation"]
    labels = [escape_label(truncate_label(name)) for name in separation["endmember"].values]
    distances = np.where(np.tri(len(labels), k=-1), separation.values, np.nan)[1:, :-1]
    height_inches = 3 + 0.4 * len(labels)
    figure = Figure(figsize=(height_inches + 2, height_inches), layout="constrained")
    axes = figure.subplots(subplot_kw={"frame_on": False})
    image = axes.imshow(np.maximum(distances, 1), "cividis", LogNorm(1, 30), aspect="auto")
    for row, column in np.argwhere(np.isfinite(distances)):
        distance = distances[row, column]
        text_colour = "black" if distance > 7 else "white"
        axes.text(column, row, f"{distance:.1f}", ha="center", va="center", color=text_colour)
    axes.set_xticks(range(len(distances)), labels[:-1], rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(distances)), labels[1:])
    figure.colorbar(
        image, label="Distance, in SDs of a pixel", extend="both", ticks=[1, 3, 10, 30], format="%g"
    )
    return figure
