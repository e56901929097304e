"""Figures of Aitchison geometry, and of the uncertainty of a Gaussian process on the simplex."""

from functools import cache

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.patches import Patch
from scipy.stats import multivariate_normal

import bayesunmix as bu
from bayesunmix.core.geometry import geodesic, ilr, ilr_log_volume
from bayesunmix.diagnostics import hdr
from bayesunmix.figures.common import (
    BLUE,
    ORANGE,
    SCENE_DESCRIPTION,
    SEEDED_OPTIONS,
    TRIANGLE_VERTICES,
    GalleryFigure,
    GallerySection,
    compute_false_colour,
    create_subplots,
    draw_image,
    draw_triangle,
    read_example_cube,
    tabulate_maps,
)

PART_LABELS = "$a_1$", "$a_2$", "$a_3$"
ILR_GAUSSIANS: dict[str, tuple[list[float], list[float]]] = {  # mean and variances
    "Variance 0.6": ([0, 0], [0.6, 0.6]),
    "Variance 1": ([0, 0], [1, 1]),
    "Variance 1.25": ([0, 0], [1.25, 1.25]),
    "Variances 1 and 0.2": ([0, 0], [1, 0.2]),
    "Variance 0.6, mean (0.5, 0.3)": ([0.5, 0.3], [0.6, 0.6]),
}
LATTICE_DIVISION_COUNT = 90  # per side of the simplex
ENDMEMBER_WINDOWS = {
    "vegetation": np.s_[20:24, 56:60],
    "bright soil": np.s_[46:50, 42:46],
    "dark soil": np.s_[12:16, 12:16],
}
# Each labelled pixel is the one whose posterior mean is nearest to these fractions.
TARGET_FRACTIONS = {
    "A": [1 / 3, 1 / 3, 1 / 3],
    "B": [0.1, 0.45, 0.45],
    "C": [0.7, 0.15, 0.15],
    "D": [0, 1, 0],
    "E": [0.15, 0.15, 0.7],
}
KERNEL_LABELS = {"dirac": "Dirac kernel", "exponential": "exponential kernel"}
NOISE_SD = 1000  # digital numbers
DRAWS_PER_CHAIN = 500
DATA_NOTE = (
    f"Drumetz's forest scene is not available, so the data are {SCENE_DESCRIPTION}, with white noise of SD "
    f"{NOISE_SD} digital numbers added to make the fractions uncertain. Each material's spectrum is the mean "
    "of a window of 16 pixels."
)


@cache
def _fit_gaussian_process(kernel: str) -> xr.DataTree:
    """Fit Drumetz's model, with white noise and no variance inflation, to the noisy example cube."""
    cube = read_example_cube()
    library = {name: cube[window].mean((0, 1))[None] for name, window in ENDMEMBER_WINDOWS.items()}
    return bu.unmix(
        np.random.default_rng(0).normal(cube, NOISE_SD),
        library,
        model="gp",
        kernel=kernel,
        likelihood="white",
        draws=DRAWS_PER_CHAIN,
        keep_draws=2 * DRAWS_PER_CHAIN if kernel == "dirac" else 0,
        **SEEDED_OPTIONS,
    )


def _build_simplex_lattice(division_count: int) -> np.ndarray:
    """Return every ternary composition (point, 3) whose parts are multiples of 1 / `division_count`."""
    numerators = [
        (first, second, division_count - first - second)
        for first in range(division_count + 1)
        for second in range(division_count + 1 - first)
    ]
    return np.array(numerators) / division_count


def plot_ilr_gaussians() -> GalleryFigure:
    """Plot the Euclidean densities of `ILR_GAUSSIANS`."""
    fractions = _build_simplex_lattice(LATTICE_DIVISION_COUNT)
    is_interior = fractions.min(1) > 0
    interior = fractions[is_interior]
    data = pd.DataFrame(fractions, columns=["a1", "a2", "a3"])
    figure, axes_grid = create_subplots(2, 3, (10, 5.6))
    axes_grid[1, 2].set_axis_off()
    for axes, (title, (mean, variances)) in zip(axes_grid.flat, ILR_GAUSSIANS.items(), strict=False):
        ilr_log_density = multivariate_normal(mean, np.diag(variances)).logpdf(ilr(interior))
        data[title] = 0.0
        data.loc[is_interior, title] = np.exp(ilr_log_density - ilr_log_volume(interior))
        contours = axes.tricontourf(*(fractions @ TRIANGLE_VERTICES).T, data[title], 20)
        figure.colorbar(contours, shrink=0.7, ticks=range(20))
        draw_triangle(axes, PART_LABELS)
        axes.set_title(title)
    caption = (
        "The density of three fractions whose isometric log-ratios (ilr) are Gaussian. With equal variances "
        "it is invariant to permutations of the parts. As the variances grow, one mode splits into three, "
        "which move towards the vertices. Unequal variances or a nonzero mean break the symmetry. The ilr "
        "uses the Helmert basis. Drumetz does not state the last mean, so it was chosen here."
    )
    return GalleryFigure("Five ilr-Gaussian densities", caption, figure, data)


def plot_aitchison_geodesic() -> GalleryFigure:
    """Plot a geodesic and a straight line, in the simplex and in ilr coordinates."""
    start = np.array([0.85, 0.02, 0.13])
    end = np.array([0.02, 0.85, 0.13])
    positions = np.linspace(0, 1, 101)
    paths = {
        "Aitchison geodesic": geodesic(start, end, positions),
        "Straight line": start + positions[:, None] * (end - start),
    }
    figure, (simplex_axes, ilr_axes) = create_subplots(1, 2, (9, 3.8))
    tables = []
    for (name, path), colour in zip(paths.items(), (BLUE, ORANGE), strict=True):
        for axes, points in (simplex_axes, path @ TRIANGLE_VERTICES), (ilr_axes, ilr(path)):
            axes.plot(*points.T, "o-", color=colour, markevery=10, markersize=4, label=name)
        columns = ["share", "a1", "a2", "a3", "z1", "z2"]
        tables.append(pd.DataFrame(np.c_[positions, path, ilr(path)], columns=columns).assign(path=name))
    draw_triangle(simplex_axes, PART_LABELS)
    simplex_axes.set_title("Fractions")
    ilr_axes.set(
        title="Isometric log-ratios", xlabel="$z_1$", ylabel="$z_2$", ylim=(-1.5, 2.5), aspect="equal"
    )
    ilr_axes.legend(loc="lower center")
    caption = (
        "Two paths between the same compositions, with a marker at each tenth of the path. The geodesic is "
        "straight and has constant speed in the ilr, and curves away from the edge in the simplex. The "
        "straight line of the simplex is curved in the ilr."
    )
    return GalleryFigure("A geodesic and a straight line", caption, figure, pd.concat(tables))


def plot_geodesic_means() -> GalleryFigure:
    """Map the geodesic mean of each fraction under each kernel."""
    figure, axes_grid = create_subplots(2, 3, (10, 6.4))
    maps = {}
    for axes_row, (kernel, kernel_label) in zip(axes_grid, KERNEL_LABELS.items(), strict=True):
        means = _fit_gaussian_process(kernel)["maps"].dataset["abundance_geodesic_mean"]
        for axes, name in zip(axes_row, ENDMEMBER_WINDOWS, strict=True):
            values = means.sel(endmember=name).values
            image = draw_image(axes, values, f"{name}, {kernel_label}", vmin=0, vmax=1)
            maps[f"{name}, {kernel}"] = values
    figure.colorbar(image, ax=axes_grid, label="Geodesic mean of the fraction", shrink=0.6)
    caption = (
        "The Dirac kernel treats pixels as independent, and its maps are noisy. The exponential kernel pools "
        f"information between neighbours, and its maps are smooth within agricultural fields. {DATA_NOTE}"
    )
    return GalleryFigure("Geodesic means under two kernels", caption, figure, tabulate_maps(maps))


def plot_pixel_regions() -> GalleryFigure:
    """Plot the highest-density regions of five pixels, and their locations in the scene."""
    result = _fit_gaussian_process("dirac")
    means = result["maps"].dataset["abundance_mean"].values
    class_names = list(ENDMEMBER_WINDOWS)
    figure, axes_grid = create_subplots(2, 3, (10, 6.6))
    scene_axes, *region_axes = axes_grid.flat
    draw_image(scene_axes, compute_false_colour(read_example_cube()), "The scene, in false colour")
    tables = []
    for axes, (label, target) in zip(region_axes, TARGET_FRACTIONS.items(), strict=True):
        row, column = np.unravel_index(np.linalg.norm(means - target, axis=2).argmin(), means.shape[:2])
        draws = result["draws"].dataset["abundances"].values[:, row, column]
        region = hdr(draws, 0.95)
        outline = draw_triangle(axes, class_names)
        x, y = np.moveaxis(region.density.fractions @ TRIANGLE_VERTICES, -1, 0)
        contours = axes.contourf(x, y, region.density.values, [region.level, np.inf], colors="#b9dcf2")
        contours.set_clip_path(outline)
        axes.plot(*(draws @ TRIANGLE_VERTICES).T, ".", color="0.15", markersize=1.2)
        axes.set_title(f"{label}: {region.area:.1%} of the simplex")
        label_box = {"boxstyle": "circle", "facecolor": "white"}
        scene_axes.text(column, row, label, ha="center", va="center", size=9, bbox=label_box)
        table = pd.DataFrame(draws, columns=class_names)
        tables.append(table.assign(inside=region.contains(draws), pixel=label, row=row, column=column))
    caption = (
        "The smallest region that contains 95% of a pixel's posterior (blue), with the draws, under the "
        "Dirac kernel. The regions stay within the simplex. They are longest between vegetation and dark "
        f"soil, whose spectra are most similar. {DATA_NOTE}"
    )
    return GalleryFigure("95% highest-density regions of five pixels", caption, figure, pd.concat(tables))


def plot_total_variances() -> GalleryFigure:
    """Map the total variance of the fractions and of their ilr."""
    titles = {"total_variance": "Of the fractions", "total_variance_ilr": "Of their ilr"}
    maps = {name: _fit_gaussian_process("exponential")["maps"].dataset[name].values for name in titles}
    figure, axes_row = create_subplots(1, 2, (9.5, 4))
    for axes, (name, values) in zip(axes_row, maps.items(), strict=True):
        image = draw_image(axes, values, titles[name], cmap="magma", vmin=0, vmax=np.quantile(values, 0.99))
        figure.colorbar(image, label="Total variance", extend="max")
    caption = (
        "The trace of each pixel's posterior covariance, under the exponential kernel. That of the fractions "
        "is large where materials are mixed. That of the ilr is large in near-pure areas, where a small "
        f"fraction has a large relative uncertainty. {DATA_NOTE}"
    )
    return GalleryFigure("Two total variances", caption, figure, tabulate_maps(maps))


def plot_trace_ratio() -> GalleryFigure:
    """Map the trace ratio and the outcome of its test under each kernel."""
    outcome_colours = {"near 1": "#27408b", "far from 1": ORANGE, "near the boundary": "0.88"}
    outcome_colormap = ListedColormap(list(outcome_colours.values()))
    figure, axes_grid = create_subplots(2, 2, (8.4, 7.8))
    exported_maps = {}
    for (ratio_axes, outcome_axes), (kernel, kernel_label) in zip(
        axes_grid, KERNEL_LABELS.items(), strict=True
    ):
        maps = _fit_gaussian_process(kernel)["maps"].dataset
        for name in "trace_ratio", "nonlinear", "near_boundary":
            exported_maps[f"{name}, {kernel}"] = maps[name].values
        title = f"Trace ratio, {kernel_label}"
        image = draw_image(
            ratio_axes, maps["trace_ratio"].values, title, cmap="PuOr_r", norm=LogNorm(1 / 4, 4)
        )
        figure.colorbar(image, extend="both", ticks=[0.25, 0.5, 1, 2, 4], format="%g").minorticks_off()
        outcomes = maps["nonlinear"].values + 2 * maps["near_boundary"].values
        draw_image(outcome_axes, outcomes, "Binarised", cmap=outcome_colormap, vmin=0, vmax=2)
    handles = [Patch(color=colour, label=label) for label, colour in outcome_colours.items()]
    figure.legend(handles=handles, loc="outside lower right", ncols=3)
    caption = (
        "The total variance of the fractions, divided by that of a linearized softmax. A ratio far from 1 "
        "indicates a skewed or multimodal posterior. On the right, a ratio is far from 1 if it lies outside "
        "0.8 to 1.25, at a false discovery rate of 0.05; pixels with a part below 0.01 are not tested. The "
        f"exponential kernel narrows the posteriors, and few such pixels remain. {DATA_NOTE}"
    )
    return GalleryFigure("The trace ratio", caption, figure, tabulate_maps(exported_maps))


SECTION = GallerySection(
    title="Gaussian processes on the simplex",
    source=(
        "After L. Drumetz, *Spatialized Bayesian inference and uncertainty quantification on constrained "
        "co-domains with Gaussian processes*, presentation, 2026."
    ),
    plot_functions={
        "ilr_gaussians": plot_ilr_gaussians,
        "aitchison_geodesic": plot_aitchison_geodesic,
        "geodesic_means": plot_geodesic_means,
        "pixel_regions": plot_pixel_regions,
        "total_variances": plot_total_variances,
        "trace_ratio": plot_trace_ratio,
    },
)
