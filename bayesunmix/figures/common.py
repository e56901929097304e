"""The records of the gallery, and the plotting utilities that its figures share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Polygon

import bayesunmix as bu

BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
TRIANGLE_VERTICES = np.array([[0, 0], [1, 0], [0.5, np.sqrt(0.75)]])  # maps fractions to the plane
SEEDED_OPTIONS: dict[str, Any] = {"random_seed": 1, "progressbar": False}
SCENE_DESCRIPTION = (
    "the bundled crop of AVIRIS Indian Pines (Baumgardner, Biehl and Landgrebe 2015, CC BY 3.0)"
)
FALSE_COLOUR_BAND_INDICES = [45, 28, 16]  # near infrared, red and green


@dataclass(frozen=True)
class GalleryFigure:
    """A figure with its text and the data that it plots."""

    title: str
    caption: str
    figure: Figure
    data: pd.DataFrame


@dataclass(frozen=True)
class GallerySection:
    """The figures of one source."""

    title: str
    source: str  # the citation, in Markdown
    plot_functions: dict[str, Callable[[], GalleryFigure]]  # by the stem of the output files


def create_subplots(
    row_count: int, column_count: int, size_inches: tuple[float, float], **subplot_options: Any
) -> tuple[Figure, np.ndarray]:
    """Return a figure and its array of axes, without registering the figure with pyplot."""
    figure = Figure(figsize=size_inches, layout="constrained")
    return figure, figure.subplots(row_count, column_count, **subplot_options)


def draw_triangle(axes: Axes, part_names: Sequence[str]) -> Polygon:
    """Draw the ternary simplex with labelled vertices, and return its outline."""
    outline = Polygon(TRIANGLE_VERTICES, fill=False, edgecolor="0.3", zorder=3)
    axes.add_patch(outline)
    for (x, y), name, y_offset in zip(TRIANGLE_VERTICES, part_names, (-0.06, -0.06, 0.05), strict=True):
        axes.text(x, y + y_offset, name, ha="center", va="center", size=9)
    axes.set(xlim=(-0.16, 1.16), ylim=(-0.12, 0.98), aspect="equal")
    axes.set_axis_off()
    return outline


def draw_image(axes: Axes, values: np.ndarray, title: str, **imshow_options: Any) -> AxesImage:
    """Draw `values` as an image without ticks or a frame."""
    axes.set(title=title, xticks=[], yticks=[], frame_on=False)
    return axes.imshow(values, interpolation="none", **imshow_options)


def tabulate_maps(maps: dict[str, np.ndarray]) -> pd.DataFrame:
    """Return a table with one row per pixel: its `row`, its `column`, and its value in each of `maps`."""
    rows, columns = np.indices(next(iter(maps.values())).shape)
    all_maps = {"row": rows, "column": columns} | maps
    return pd.DataFrame({name: values.ravel() for name, values in all_maps.items()})


def read_example_cube() -> np.ndarray:
    """Return the bundled Indian Pines crop (row, column, band), in digital numbers."""
    return bu.read_cube(Path(__file__).parents[1] / "data" / "indian_pines.npz").values


def compute_false_colour(cube: np.ndarray) -> np.ndarray:
    """Return a colour-infrared image of the example `cube`, stretched from its 1st to 99th percentile."""
    bands = cube[..., FALSE_COLOUR_BAND_INDICES]
    lower, upper = np.percentile(bands, [1, 99], axis=(0, 1))
    return np.asarray(np.clip((bands - lower) / (upper - lower), 0, 1))
