"""Matplotlib figures of credible regions on the simplex."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Polygon
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from bayesunmix.core.errors import InputError
from bayesunmix.core.geometry import geodesic_mean
from bayesunmix.core.types import Matrix, Vector
from bayesunmix.diagnostics.credible_regions import (
    MIN_REGION_DRAW_COUNT,
    HighestDensityRegion,
    ellipsoid,
    hdr,
)
from bayesunmix.diagnostics.draws import replace_zeros, validate_draws
from bayesunmix.report.drawing import escape_label, hide_top_and_right_spines
from bayesunmix.report.style import MODEL_COLOUR, OBSERVED_COLOUR, truncate_label

TRIANGLE_VERTICES = np.array([[0, 0], [1, 0], [0.5, np.sqrt(0.75)]])  # maps fractions to the plane
HDR_COLOURS = {0.9: "#b9dcf2", 0.5: "#56b4e9"}  # by probability mass, in drawing order
MAX_PLOTTED_DRAW_COUNT = 500
ZOOM_PADDING = 0.4  # relative to the largest range of any part
MAX_ZOOMED_SIDE = 0.6  # relative to the full triangle; a larger window is not zoomed


def _compute_zoom_bounds(draws: Matrix) -> Vector:
    """Return the lower bound of each part in a window around `draws`, or zeros for the full triangle."""
    padding = ZOOM_PADDING * np.ptp(draws, axis=0).max() + 1e-4
    lower_bounds = np.maximum(draws.min(0) - padding, 0)
    return lower_bounds if 1 - lower_bounds.sum() < MAX_ZOOMED_SIDE else np.zeros(3)


def _draw_grid_lines(axes: Axes, vertices: Matrix, part_index: int, limits: tuple[float, float]) -> None:
    """Draw the isolines of one part between its `limits`, with their labels along one side."""
    apex = vertices[part_index]
    labelled_vertex = vertices[part_index - 1]
    other_vertex = vertices[part_index - 2]
    outward_direction = (apex + labelled_vertex) / 2 - vertices.mean(0)
    lower, upper = limits
    for tick in MaxNLocator(5).tick_values(lower, upper):
        position = (tick - lower) / (upper - lower)
        if 0.04 < position < 0.96:
            start = labelled_vertex + position * (apex - labelled_vertex)
            end = other_vertex + position * (apex - other_vertex)
            axes.plot(*np.c_[start, end], color="0.88", linewidth=0.6, zorder=0)
            x, y = start + 0.17 * outward_direction
            axes.text(x, y, f"{tick:g}", ha="center", va="center", size=8, color="0.35")


def _draw_ternary_axes(axes: Axes, lower_bounds: Vector, names: Sequence[str]) -> Polygon:
    """Draw the triangle in which each part is at least its lower bound, and return its outline."""
    side = 1 - lower_bounds.sum()
    vertices = (lower_bounds + side * np.eye(3)) @ TRIANGLE_VERTICES
    for index, (name, label_offset) in enumerate(zip(names, (-0.12, -0.12, 0.05), strict=True)):
        _draw_grid_lines(axes, vertices, index, (lower_bounds[index], lower_bounds[index] + side))
        x, y = vertices[index]
        axes.text(
            x, y + side * label_offset, escape_label(truncate_label(name, 22)), ha="center", va="center"
        )
    outline = Polygon(vertices, fill=False, edgecolor="0.3", zorder=2)
    axes.add_patch(outline)
    left, bottom = vertices.min(0) - 0.16 * side
    right, top = vertices.max(0) + side * np.array([0.16, 0.1])
    axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    axes.set_axis_off()
    return outline


def _draw_binary_regions(axes: Axes, regions: list[HighestDensityRegion], first_name: str) -> None:
    """Draw the density of the first of two parts, shaded within each of `regions`."""
    density = regions[0].density  # the regions differ only in their level
    start, stop = np.clip(density.fractions[[0, -1], 0], 0, 1)
    fractions = np.linspace(start, stop, 600)
    densities = density(np.c_[fractions, 1 - fractions])
    for region in regions:
        axes.fill_between(
            fractions,
            densities,
            where=densities >= region.level,
            color=HDR_COLOURS[region.prob],
            label=f"{region.prob:.0%} HDR",
        )
    axes.plot(fractions, densities, color=OBSERVED_COLOUR)
    axes.set(
        xlabel=escape_label(f"Fraction of {truncate_label(first_name)}"), ylabel="Density", ylim=(0, None)
    )
    hide_top_and_right_spines(axes)
    axes.legend(frameon=False)


def _draw_hdr(axes: Axes, region: HighestDensityRegion, outline: Polygon) -> Artist:
    """Fill `region` within `outline`, and return its legend handle."""
    colour = HDR_COLOURS[region.prob]
    x, y = np.moveaxis(region.density.fractions @ TRIANGLE_VERTICES, -1, 0)
    contours = axes.contourf(x, y, region.density.values, [region.level, np.inf], colors=colour)
    contours.set_clip_path(outline)
    return Patch(color=colour, label=f"{region.prob:.0%} HDR")


def _draw_ellipse(axes: Axes, draws: Matrix, outline: Polygon) -> Artist:
    angles = np.linspace(0, 2 * np.pi, 400)
    boundary = ellipsoid(draws).map_from_unit_ball(np.c_[np.cos(angles), np.sin(angles)])
    x, y = (boundary @ TRIANGLE_VERTICES).T
    return axes.plot(
        x, y, "--", color=MODEL_COLOUR, linewidth=1.1, label="90% ilr ellipse", clip_path=outline
    )[0]


def _draw_mean(axes: Axes, mean: Vector, marker: str, label: str) -> Artist:
    x, y = mean @ TRIANGLE_VERTICES
    return axes.add_line(
        Line2D([x], [y], linestyle="", marker=marker, color="black", markeredgecolor="white", label=label)
    )


def draw_credible_regions(axes: Axes, draws: ArrayLike, names: Sequence[str], zoom: bool) -> None:
    """Draw the credible regions of `draws` (sample, part), of two or three parts, on `axes`."""
    values = validate_draws(draws, MIN_REGION_DRAW_COUNT)
    regions = [hdr(values, prob) for prob in HDR_COLOURS]
    if len(names) != values.shape[1]:
        raise InputError(f"names has {len(names)} entries; expected {values.shape[1]}, one per part of draws")
    if len(names) == 2:
        _draw_binary_regions(axes, regions, names[0])
        return
    outline = _draw_ternary_axes(axes, _compute_zoom_bounds(values) if zoom else np.zeros(3), names)
    handles = [_draw_hdr(axes, region, outline) for region in regions]
    handles.append(_draw_ellipse(axes, values, outline))
    points = values[:: math.ceil(len(values) / MAX_PLOTTED_DRAW_COUNT)] @ TRIANGLE_VERTICES
    axes.plot(*points.T, ".", color=OBSERVED_COLOUR, markersize=2, alpha=0.45)
    handles.append(_draw_mean(axes, values.mean(0), "P", "Mean"))
    handles.append(_draw_mean(axes, geodesic_mean(replace_zeros(values)), "D", "Geodesic mean"))
    axes.legend(handles=handles, loc="upper left", bbox_to_anchor=(0.72, 1), frameon=False, fontsize=8)


def plot_ternary(draws: ArrayLike, names: Sequence[str], zoom: bool = True) -> Figure:
    """Plot the 50% and 90% highest-density regions of draws of two or three fractions.

    Parameters
    ----------
    draws : array_like of shape (sample, 2) or (sample, 3)
        At least 20 draws of one pixel's fractions.
    names : sequence of str
        One name per part.
    zoom : bool, default True
        Whether to magnify the triangle around a narrow posterior.

    Returns
    -------
    matplotlib.figure.Figure
        A density curve for two parts. For three, a ternary plot with the draws, their means and the
        90% ilr ellipse.

    Raises
    ------
    InputError
        If `draws` has another shape or does not hold compositions, or `names` has the wrong length.
    """
    figure = Figure(figsize=(5.6, 4.6), layout="constrained")
    draw_credible_regions(figure.subplots(), draws, names, zoom)
    return figure
