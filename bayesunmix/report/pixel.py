"""The Matplotlib figure of one pixel: its spectrum, its fit and its credible regions."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import AnyArray
from bayesunmix.diagnostics.credible_regions import three_parts
from bayesunmix.diagnostics.predictive import compute_scaled_residuals
from bayesunmix.report.charts import VALUE_AXIS_LABEL, Chart, ChartSeries, SpectralAxis
from bayesunmix.report.drawing import FIGURE_WIDTH_INCHES, draw_chart
from bayesunmix.report.selection import get_class_index, get_class_names, read_stored_spectra
from bayesunmix.report.style import MODEL_COLOUR, OBSERVED_COLOUR
from bayesunmix.report.ternary import draw_credible_regions, plot_ternary

REMAINDER_LABEL = "the rest"


def _get_flat_index(maps: xr.Dataset, pixel: int | str | tuple[int, int]) -> int:
    reference_map = maps["residual_rmse"]
    try:
        if isinstance(pixel, str):
            return [str(name) for name in reference_map["pixel"].values].index(pixel)
        return int(np.ravel_multi_index(tuple(np.atleast_1d(pixel)), reference_map.shape))
    except KeyError, TypeError, ValueError:
        expected = "(row, column)" if reference_map.ndim == 2 else "a sample name or a row index"
        raise InputError(
            f"there is no pixel {pixel!r} in maps of shape {reference_map.shape}; "
            f"expected {expected}, counted from 0"
        ) from None


def _read_pixel_spectrum(result: xr.DataTree, flat_index: int) -> AnyArray | None:
    """Return the observed spectrum of a pixel, or None if it is not stored or the pixel has no data."""
    flat_indices, spectra = read_stored_spectra(result)
    if flat_index not in flat_indices:
        return None
    spectrum = spectra[np.searchsorted(flat_indices, flat_index)]
    return None if np.isnan(spectrum).any() else spectrum


def _build_fit_chart(result: xr.DataTree, spectrum: AnyArray, mean_fractions: AnyArray) -> Chart:
    axis = SpectralAxis.from_result(result)
    mixture = mean_fractions @ result["classes"]["spectrum_mean"].values
    fitted_spectrum = spectrum - compute_scaled_residuals(spectrum, mixture)
    series = [
        ChartSeries("line", OBSERVED_COLOUR, axis.reorder_bands(spectrum), label="observed"),
        ChartSeries("line", MODEL_COLOUR, axis.reorder_bands(fitted_spectrum), label="fit"),
    ]
    return axis.build_chart(VALUE_AXIS_LABEL, series)


def plot_pixel(
    result: xr.DataTree,
    pixel: int | str | tuple[int, int],
    materials: Sequence[str] | None = None,
    zoom: bool = True,
) -> Figure:
    """Plot a pixel's credible regions and, if the result stores its spectrum, that spectrum and its fit.

    Parameters
    ----------
    result : xarray.DataTree
        Output of `unmix` or `read_result`, with at least 20 kept draws.
    pixel : tuple of int, int or str
        (row, column) for an image; a row index or a sample name for a table. Indices start at 0.
    materials : sequence of str, optional
        Two materials to plot against the sum of the others, or three to plot as a subcomposition. If there
        are more than three materials, the default is the two with the largest mean fractions.
    zoom : bool, default True
        Whether to magnify the triangle around a narrow posterior.

    Returns
    -------
    matplotlib.figure.Figure
        The plot of `plot_ternary`, with the spectrum on its left if that is stored.

    Raises
    ------
    InputError
        If the pixel or a material does not exist, the pixel has no data, or too few draws were kept.
    """
    maps = result["maps"].to_dataset()
    flat_index = _get_flat_index(maps, pixel)
    index = np.unravel_index(flat_index, maps["residual_rmse"].shape)
    draws = result["draws"].dataset["abundances"][:, *index].values
    mean_fractions = maps["abundance_mean"][index].values
    names = get_class_names(maps)
    if materials is None and len(names) > 3:
        materials = [names[class_index] for class_index in np.argsort(-mean_fractions)[:2]]
    if materials is not None:
        draws = three_parts(draws, [get_class_index(maps, name) for name in materials])
        names = [*materials, REMAINDER_LABEL] if len(materials) == 2 else list(materials)
    spectrum = _read_pixel_spectrum(result, flat_index)
    if spectrum is None:
        return plot_ternary(draws, names, zoom)
    figure = Figure(figsize=(FIGURE_WIDTH_INCHES, 4.2), layout="constrained")
    spectrum_axes, region_axes = figure.subplots(1, 2)
    draw_chart(spectrum_axes, _build_fit_chart(result, spectrum, mean_fractions))
    spectrum_axes.legend(frameon=False)
    draw_credible_regions(region_axes, draws, names, zoom)
    return figure
