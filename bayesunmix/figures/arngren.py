"""Figures of the NMF volume prior, and of the mixing of its samplers."""

from typing import Any

import arviz_stats as azs
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon

import bayesunmix as bu
from bayesunmix.diagnostics import match_spectra
from bayesunmix.figures.common import (
    BLUE,
    GREEN,
    ORANGE,
    SEEDED_OPTIONS,
    TRIANGLE_VERTICES,
    GalleryFigure,
    GallerySection,
    create_subplots,
)

TRUE_ENDMEMBERS = 0.2 + 0.6 * np.eye(3).repeat(2, axis=1)  # (endmember, band)
TRUE_EDGES = TRUE_ENDMEMBERS[1:] - TRUE_ENDMEMBERS[0]
TRUE_VOLUMES = {
    "parallelepiped": np.linalg.det(TRUE_ENDMEMBERS @ TRUE_ENDMEMBERS.T),
    "simplex": np.linalg.det(TRUE_EDGES @ TRUE_EDGES.T),
    "distance": np.sum((TRUE_ENDMEMBERS - TRUE_ENDMEMBERS.mean(0)) ** 2),
}
COLOURS_BY_WEIGHT = {0: BLUE, 3: ORANGE, 10: GREEN}  # weight = gamma × true volume / pixel count
THINNING_INTERVAL = 20  # draws


def _simulate_mixtures(pixel_count: int, noise_sd: float) -> np.ndarray:
    rng = np.random.default_rng(0)
    return rng.normal(rng.dirichlet(np.ones(3), pixel_count) @ TRUE_ENDMEMBERS, noise_sd)


def _project_to_plane(spectra: np.ndarray) -> np.ndarray:
    """Project `spectra` onto the plane of the true simplex, whose vertices map to `TRIANGLE_VERTICES`."""
    return np.asarray((spectra - TRUE_ENDMEMBERS[0]) @ np.linalg.pinv(TRUE_EDGES) @ TRIANGLE_VERTICES[1:])


def _sample_simplices(spectra: np.ndarray, **options: Any) -> np.ndarray:
    """Return projected endmember draws (chain, draw, endmember, axis) under the published flat prior."""
    result = bu.unmix(
        spectra, n_endmembers=3, model="nmf", endmember_prior="flat", **options, **SEEDED_OPTIONS
    )
    draws = result["posterior"].dataset["endmembers"].values
    order, _ = match_spectra(draws.mean((0, 1)), TRUE_ENDMEMBERS)
    return _project_to_plane(draws[:, :, order])


def _compute_relative_area(simplices: np.ndarray) -> np.ndarray:
    """Return the area of `simplices` (..., endmember, axis) divided by that of the true simplex."""
    edges = simplices[..., 1:, :] - simplices[..., :1, :]
    return np.asarray(np.abs(np.linalg.det(edges) / TRIANGLE_VERTICES[2, 1]))


def plot_volume_priors() -> GalleryFigure:
    """Plot posterior simplices for each volume measure and prior weight."""
    spectra = _simulate_mixtures(pixel_count=150, noise_sd=0.04)
    figure, axes_row = create_subplots(1, 3, (11, 4))
    tables = []
    for axes, (volume, true_volume) in zip(axes_row, TRUE_VOLUMES.items(), strict=True):
        axes.plot(*_project_to_plane(spectra).T, ".", color="0.15", markersize=3, zorder=3)
        for weight, colour in COLOURS_BY_WEIGHT.items():
            gamma = weight * len(spectra) / true_volume
            chains = _sample_simplices(spectra, volume=volume, gamma=gamma, draws=300)
            draws = chains[:, ::THINNING_INTERVAL].reshape(-1, 3, 2)
            axes.add_collection(
                PolyCollection(list(draws), facecolors="none", edgecolors=colour, linewidths=0.6, alpha=0.4)
            )
            table = pd.DataFrame(draws.reshape(-1, 6), columns=["x1", "y1", "x2", "y2", "x3", "y3"])
            area = _compute_relative_area(draws)
            tables.append(table.assign(area=area, volume=volume, weight=weight, gamma=gamma))
        true_simplex = Polygon(TRIANGLE_VERTICES, fill=False, linestyle="--", zorder=4, label="Truth")
        axes.add_patch(true_simplex)
        axes.set(title=f'volume="{volume}"', xlim=(-0.2, 1.2), ylim=(-0.2, 1.05), aspect="equal")
        axes.set_axis_off()
    handles = [
        Line2D([], [], color=colour, label=rf"$\gamma J / N = {weight}$")
        for weight, colour in COLOURS_BY_WEIGHT.items()
    ]
    figure.legend(handles=[true_simplex, *handles], loc="outside lower center", ncols=4)
    caption = (
        f"Posterior draws of three endmembers from N = {len(spectra)} simulated pixels (dots), in the plane "
        "of the true simplex. The prior weight gamma is scaled by each volume measure J of the true simplex, "
        "so that the panels are comparable. With zero weight, the draws scatter around the truth. As the "
        "weight grows they contract into the data, and pixels outside them are attributed to noise. At "
        "the largest weight, the distance measure collapses the simplex."
    )
    return GalleryFigure(
        "Posterior simplices for increasing volume weights", caption, figure, pd.concat(tables)
    )


def plot_edge_moves() -> GalleryFigure:
    """Plot traces of the simplex area for the samplers with and without edge moves."""
    spectra = _simulate_mixtures(pixel_count=1000, noise_sd=0.005)
    titles_by_sampler = {"gibbs-plain": "Plain Gibbs", "gibbs": "With edge moves"}
    figure, axes_row = create_subplots(1, 2, (11, 3.3), sharey=True)
    tables = []
    for axes, (sampler, title) in zip(axes_row, titles_by_sampler.items(), strict=True):
        simplices = _sample_simplices(spectra, sampler=sampler, draws=1000)
        areas = xr.DataArray(_compute_relative_area(simplices), dims=("chain", "draw"))
        for chain, colour in zip(areas, (BLUE, ORANGE), strict=True):
            axes.plot(chain, color=colour, linewidth=0.6, alpha=0.85)
        ess = float(azs.ess(areas))
        axes.set(title=f"{title}: {ess:,.0f} effective draws of {areas.size:,}", xlabel="Draw")
        tables.append(areas.to_dataframe("area").reset_index().assign(sampler=sampler, ess=ess))
    axes_row[0].set_ylabel("Simplex area / true area")
    caption = (
        f"Two chains of each sampler, for {len(spectra):,} pixels with low noise. In the Gibbs sampler of "
        'Arngren et al. (`sampler="gibbs-plain"`), the fractions and the endmembers constrain each other '
        "tightly, so the simplex mixes slowly. The default sampler also moves edges and facets jointly with "
        "the fractions, and traverses the same posterior in one or two draws."
    )
    return GalleryFigure("Mixing with and without edge moves", caption, figure, pd.concat(tables))


SECTION = GallerySection(
    title="NMF with a volume prior",
    source=(
        "After M. Arngren, M. N. Schmidt and J. Larsen, *Unmixing of hyperspectral images using Bayesian "
        "nonnegative matrix factorization with volume prior*, technical note, 2010, which has no figures."
    ),
    plot_functions={"volume_priors": plot_volume_priors, "edge_moves": plot_edge_moves},
)
