"""Figures of Kitamoto's real and virtual PDFs."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from bayesunmix.figures.common import BLUE, ORANGE, GalleryFigure, GallerySection, create_subplots
from bayesunmix.inference.paper import fit_em
from bayesunmix.models import VirtualPDF

CLASS_MEANS = np.array([[2.0, 2.0], [10.0, 3.0], [5.0, 9.0]])
CLASS_COVARIANCES = np.array([[[0.5, 0.2], [0.2, 0.4]], [[0.7, -0.3], [-0.3, 0.6]], [[0.6, 0.0], [0.0, 0.3]]])
POINT_COUNTS_BY_SUBSET = {
    (0,): 600,
    (1,): 540,
    (2,): 510,
    (0, 1): 390,
    (0, 2): 360,
    (1, 2): 300,
    (0, 1, 2): 300,
}
SUBSET_SIZE_COLOURS = {"one class": "0.55", "two classes": "0.8", "three classes": "0.95"}
DENSITY_CONTOUR_LEVELS = [0.002, 0.008, 0.02, 0.05]
EM_ITERATION_COUNT = 100


def _compute_joint_log_densities(
    points: np.ndarray, responsibilities: np.ndarray, query_points: np.ndarray
) -> np.ndarray:
    """Fit Gaussians to the weighted `points`, and return log p(query point, class) as (point, class)."""
    log_densities = []
    for weights in responsibilities.T:
        mean = np.average(points, axis=0, weights=weights)
        covariance = np.cov(points.T, aweights=weights, ddof=0)
        log_densities.append(multivariate_normal(mean, covariance).logpdf(query_points))
    return np.asarray(np.transpose(log_densities) + np.log(responsibilities.mean(0)))


def _fit_responsibilities(points: np.ndarray) -> np.ndarray:
    """Return the responsibilities (point, class) of a three-component Gaussian mixture, fitted by EM."""
    responsibilities = softmax(-np.sum((points[:, None] - CLASS_MEANS) ** 2, axis=2), axis=1)
    for _ in range(EM_ITERATION_COUNT):
        responsibilities = softmax(_compute_joint_log_densities(points, responsibilities, points), axis=1)
    return np.asarray(responsibilities)


def _draw_decision_regions(
    axes: Axes, x: np.ndarray, y: np.ndarray, density: np.ndarray, is_present: np.ndarray
) -> None:
    """Draw the decisions `is_present` (point, class) and the `density` (point,) on the grid `x`, `y`."""
    colormap = ListedColormap(list(SUBSET_SIZE_COLOURS.values()))
    axes.pcolormesh(x, y, is_present.sum(1).reshape(x.shape), cmap=colormap, vmin=1, vmax=3, rasterized=True)
    for class_mask in is_present.T:
        axes.contour(x, y, class_mask.reshape(x.shape), [0.5], colors="black", linewidths=0.7)
    axes.contour(x, y, density.reshape(x.shape), DENSITY_CONTOUR_LEVELS, colors=BLUE, linewidths=1)


def plot_real_and_virtual() -> GalleryFigure:
    """Plot the densities and Bayes decisions of mixture models with and without virtual PDFs."""
    rng = np.random.default_rng(0)
    points = np.vstack(
        [
            VirtualPDF(CLASS_MEANS, CLASS_COVARIANCES, 1, subset).rvs(count, rng)
            for subset, count in POINT_COUNTS_BY_SUBSET.items()
        ]
    )
    x, y = np.meshgrid(np.linspace(-1, 13, 141), np.linspace(-1, 12, 131))
    grid_points = np.c_[x.ravel(), y.ravel()]
    virtual_mixture = fit_em(points, n_endmembers=3, random_seed=1)
    joint_log_densities = _compute_joint_log_densities(points, _fit_responsibilities(points), grid_points)
    titles = {"b": "3 real PDFs", "c": "3 real and 4 virtual PDFs"}
    log_densities = {"b": logsumexp(joint_log_densities, axis=1), "c": virtual_mixture.logpdf(grid_points)}
    decisions = {
        "b": np.eye(3, dtype=bool)[joint_log_densities.argmax(1)],
        "c": virtual_mixture.classify(grid_points),
    }
    figure, (data_axes, *model_axes) = create_subplots(
        1, 3, (11, 4.1), sharex=True, sharey=True, subplot_kw={"aspect": "equal"}
    )
    data_axes.plot(*points.T, ".", color="0.15", markersize=1.5)
    data_axes.set(title="(a) The data", xlabel="Band 1", ylabel="Band 2")
    tables = [pd.DataFrame(points, columns=["band_1", "band_2"]).assign(panel="a")]
    for axes, (panel, title) in zip(model_axes, titles.items(), strict=True):
        density = np.exp(log_densities[panel])
        _draw_decision_regions(axes, x, y, density, decisions[panel])
        axes.set(title=f"({panel}) {title}", xlabel="Band 1")
        subset_labels = ["+".join(map(str, np.flatnonzero(row) + 1)) for row in decisions[panel]]
        table = pd.DataFrame(grid_points, columns=["band_1", "band_2"])
        tables.append(table.assign(panel=panel, density=density, classes=subset_labels))
    handles = [
        Patch(facecolor=colour, edgecolor="black", linewidth=0.5, label=label)
        for label, colour in SUBSET_SIZE_COLOURS.items()
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=3)
    caption = (
        "Kitamoto's Figure 4. (a) Points from three classes, and from every mixture of them. (b) Three "
        "Gaussians must widen to cover the mixed points, and their decision boundaries are quadratic. (c) "
        "With a virtual PDF for each mixture, the classes remain compact, and each mixture has its own "
        "decision region. Both models are fitted by EM, and the blue contours are at the same densities. "
        "Kitamoto lists no parameters, so they were chosen here."
    )
    return GalleryFigure("Mixture density and Bayes decision", caption, figure, pd.concat(tables))


def plot_gram_charlier() -> GalleryFigure:
    """Plot a virtual PDF and its Gram-Charlier approximation for three Dirichlet concentrations."""
    signal = np.linspace(-4, 14, 361)
    figure, axes_row = create_subplots(1, 3, (11, 3.3), sharey=True)
    tables = []
    for axes, concentration in zip(axes_row, (0.3, 1, 5), strict=True):
        distribution = VirtualPDF([0, 10], [0.5, 1.5], concentration)
        exact = distribution.pdf(signal)
        approximation = distribution.pdf(signal, "gram-charlier")
        samples = distribution.rvs(50_000, 0)[:, 0]
        axes.hist(samples, bins=signal[::8], density=True, color="0.85", label="Simulated")
        axes.plot(signal, exact, color=BLUE, label="Virtual PDF")
        axes.plot(signal, approximation, "--", color=ORANGE, label="Gram-Charlier")
        distance = np.trapezoid(np.abs(exact - approximation), signal) / 2
        axes.set(title=f"Concentration {concentration}: distance {distance:.3f}", xlabel="Signal")
        columns = {
            "concentration": concentration,
            "signal": signal,
            "virtual": exact,
            "gram_charlier": approximation,
        }
        tables.append(pd.DataFrame(columns))
    axes_row[0].set_ylabel("Density")
    axes_row[1].legend(loc="upper left")
    caption = (
        "The density of a mixture of N(0, 0.5) and N(10, 1.5) with Dirichlet fractions, by quadrature and by "
        "Kitamoto's series in the first four cumulants. The series is accurate if the fractions concentrate "
        "around 0.5, and inaccurate if they are uniform or near 0 and 1. The distance is the total variation."
    )
    return GalleryFigure(
        "A virtual PDF and its Gram-Charlier approximation", caption, figure, pd.concat(tables)
    )


SECTION = GallerySection(
    title="Fractional component analysis",
    source="After A. Kitamoto, *Fractional Component Analysis (FCA) for Mixed Signals*.",
    plot_functions={"real_and_virtual": plot_real_and_virtual, "gram_charlier": plot_gram_charlier},
)
