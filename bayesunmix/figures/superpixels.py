"""The figure that compares Mahalanobis and Euclidean superpixels."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

import bayesunmix as bu
from bayesunmix.figures.common import (
    SCENE_DESCRIPTION,
    GalleryFigure,
    GallerySection,
    compute_false_colour,
    create_subplots,
    draw_image,
    read_example_cube,
    tabulate_maps,
)

IMAGE_SIDE_PIXELS = 72
PATCH_COUNT = 9
SEGMENT_COUNT = 40
METRICS = ("euclidean", "mahalanobis")


def _simulate_shaded_patches() -> tuple[np.ndarray, np.ndarray]:
    """Return an RGB image of Voronoi patches under varying illumination, and the patch of each pixel."""
    rng = np.random.default_rng(0)
    shape = (IMAGE_SIDE_PIXELS, IMAGE_SIDE_PIXELS)
    patch_centres = rng.uniform(0, IMAGE_SIDE_PIXELS, (PATCH_COUNT, 2))
    _, patch_labels = KDTree(patch_centres).query(np.moveaxis(np.indices(shape), 0, -1))
    phases = 2 * np.pi * (np.arange(PATCH_COUNT)[:, None] / PATCH_COUNT + np.arange(3) / 3)
    patch_colours = 0.55 + 0.1 * np.cos(phases)
    illumination = np.exp(0.9 * gaussian_filter(rng.standard_normal(shape), 1.2))
    return rng.normal(illumination[..., None] * patch_colours[patch_labels], 0.005), patch_labels


def _draw_boundaries(axes: Axes, labels: np.ndarray) -> None:
    vertical = [[(x + 0.5, y - 0.5), (x + 0.5, y + 0.5)] for y, x in np.argwhere(np.diff(labels, axis=1))]
    horizontal = [[(x - 0.5, y + 0.5), (x + 0.5, y + 0.5)] for y, x in np.argwhere(np.diff(labels, axis=0))]
    axes.add_collection(LineCollection(vertical + horizontal, colors="yellow", linewidths=0.9), autolim=False)


def _compute_accuracy(segment_labels: np.ndarray, patch_labels: np.ndarray) -> float:
    """Return the proportion of pixels that lie in the majority patch of their segment."""
    counts = pd.crosstab(segment_labels.ravel(), patch_labels.ravel())
    return float(counts.max(axis=1).sum() / segment_labels.size)


def plot_superpixel_metrics() -> GalleryFigure:
    """Plot the superpixels of a simulated image and of the example cube under each metric."""
    patch_image, patch_labels = _simulate_shaded_patches()
    cube = read_example_cube()
    cases = [  # name, segmented values, displayed image and true labels
        ("Shaded patches", patch_image, patch_image.clip(0, 1), patch_labels),
        ("Indian Pines", cube, compute_false_colour(cube), None),
    ]
    figure, axes_grid = create_subplots(2, 3, (10, 7))
    maps = {"true patch": patch_labels}
    for (image_axes, *metric_axes), (name, values, image, true_labels) in zip(axes_grid, cases, strict=True):
        draw_image(image_axes, image, name)
        for axes, metric in zip(metric_axes, METRICS, strict=True):
            labels = bu.superpixels(values, SEGMENT_COUNT, metric=metric).values
            maps[f"{name}, {metric}"] = labels
            title = metric.title()
            if true_labels is not None:
                title += f": {_compute_accuracy(labels, true_labels):.1%} correct"
            draw_image(axes, image, title)
            _draw_boundaries(axes, labels)
    caption = (
        f"{SEGMENT_COUNT} segments from one algorithm, with two metrics. In the top row, Euclidean segments "
        "follow the illumination, even across patch boundaries. A Mahalanobis segment estimates that its "
        "colours vary in brightness, and follows the boundaries more closely. A pixel is correct if it lies "
        f"in the majority patch of its segment. The bottom row shows {SCENE_DESCRIPTION}, in false colour."
    )
    return GalleryFigure("Mahalanobis and Euclidean superpixels", caption, figure, tabulate_maps(maps))


SECTION = GallerySection(
    title="Mahalanobis superpixels",
    source=(
        "After a lemma on colour homogeneity: among all metrics with determinant 1, the scaled inverse of a "
        "segment's scatter matrix minimizes the distances between its colours."
    ),
    plot_functions={"superpixel_metrics": plot_superpixel_metrics},
)
