"""The data of each chart. The HTML report and the Matplotlib figures both render these."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import xarray as xr

from bayesunmix.core.types import AnyArray, IndexArray, Vector
from bayesunmix.report.layers import MapLayer
from bayesunmix.report.style import (
    FLAGGED_COLOUR,
    MODEL_COLOUR,
    OBSERVED_COLOUR,
    OKABE_ITO,
    get_class_hex_colours,
    truncate_label,
)
from bayesunmix.result.fit import INTERVAL_PROBABILITY

MAX_PLOTTED_BAND_COUNT = 1200  # more bands are subsampled
MAX_BROADBAND_COUNT = 20  # up to this many bands, each gets a marker and lines have no gaps
MIN_GAP_RATIO = 4  # a band spacing this many times the typical one interrupts a line
MAX_INTERVAL_DRAW_COUNT = 400  # draws from which a spectrum's interval is computed
MAX_LABELLED_ROW_COUNT = 40
BAND_AXIS_LABELS = {"wavenumber": "Wavenumber (cm⁻¹)", "wavelength": "Wavelength (nm)", "band": "Band"}
VALUE_AXIS_LABEL = "Value (data units)"


@dataclass(frozen=True)
class ChartSeries:
    """One series of a chart. `dashboard/charts.js` reads the fields by name."""

    kind: Literal["line", "markers", "area", "error_bars", "bars"]  # the last three span `y_lower` to `y`
    colour: str
    y: AnyArray
    y_lower: AnyArray | None = None
    label: str = ""
    opacity: float = 1.0


@dataclass(frozen=True)
class Chart:
    """Series on a common x axis. `dashboard/charts.js` reads the fields by name."""

    x: AnyArray
    x_label: str
    y_label: str
    series: list[ChartSeries] = field(default_factory=list)
    y_limits: tuple[float, float] | None = None
    x_tick_labels: list[str] = field(default_factory=list)  # one per value of `x`; replaces numeric ticks


def _find_band_gaps(sorted_positions: Vector) -> IndexArray:
    """Return the indices of the bands that follow a gap."""
    spacings = np.diff(sorted_positions)
    # Compare with the adjacent spacings too, because a regular wavenumber grid is irregular in wavelength.
    adjacent_spacings = np.maximum(np.roll(spacings, 1), np.roll(spacings, -1))
    return 1 + np.flatnonzero(spacings > MIN_GAP_RATIO * np.maximum(adjacent_spacings, np.median(spacings)))


@dataclass(frozen=True)
class SpectralAxis:
    """The bands in spectral order, with a NaN entry that interrupts lines wherever bands are missing."""

    label: str
    band_indices: IndexArray  # into the result's bands; -1 for a gap
    x: Vector

    @classmethod
    def from_result(cls, result: xr.DataTree) -> Self:
        """Build the axis from the first coordinate of `BAND_AXIS_LABELS` that `result` has."""
        classes = result["classes"].dataset
        coordinate_name = next(name for name in BAND_AXIS_LABELS if name in classes.coords)
        coordinate = classes[coordinate_name].values
        band_count = len(coordinate)
        is_numeric = coordinate.dtype.kind in "iuf"
        positions = coordinate.astype(float) if is_numeric else np.arange(1.0, band_count + 1)
        order = np.argsort(positions, kind="stable")[:: math.ceil(band_count / MAX_PLOTTED_BAND_COUNT)]
        gaps = _find_band_gaps(positions[order]) if band_count > MAX_BROADBAND_COUNT else np.arange(0)
        return cls(
            label=BAND_AXIS_LABELS[coordinate_name],
            band_indices=np.insert(order, gaps, -1),
            x=np.insert(positions[order], gaps, np.nan),
        )

    def reorder_bands(self, values: AnyArray) -> AnyArray:
        """Return `values` (..., band) in the order of this axis, with NaN at its gaps."""
        return np.where(self.band_indices >= 0, values[..., self.band_indices], np.nan)

    def build_chart(self, y_label: str, series: list[ChartSeries]) -> Chart:
        """Return a chart of `series` on this axis. Lines get markers if the sensor is broadband."""
        if len(self.x) <= MAX_BROADBAND_COUNT:
            markers = [replace(line, kind="markers", label="") for line in series if line.kind == "line"]
            series = series + markers
        return Chart(self.x, self.label, y_label, series)


def build_spectra_chart(result: xr.DataTree) -> Chart:
    """Return each class's mean spectrum, with one SD of the class and the credible interval of the mean."""
    axis = SpectralAxis.from_result(result)
    classes = result["classes"].dataset
    posterior = result["posterior"].dataset
    mean = axis.reorder_bands(classes["spectrum_mean"].values)
    sd = axis.reorder_bands(classes["spectrum_sd"].values)
    envelopes = []  # lower bound, upper bound and opacity
    if np.nanmax(sd) > 0:
        envelopes.append((mean - sd, mean + sd, 0.15))
    if "endmembers" in posterior:
        draws = posterior["endmembers"].values.reshape(-1, *classes["spectrum_mean"].shape)
        thinned_draws = draws[:: math.ceil(len(draws) / MAX_INTERVAL_DRAW_COUNT)]
        probabilities = [(1 - INTERVAL_PROBABILITY) / 2, (1 + INTERVAL_PROBABILITY) / 2]
        lower, upper = axis.reorder_bands(np.quantile(thinned_draws, probabilities, axis=0))
        envelopes.append((lower, upper, 0.4))
    colours = get_class_hex_colours(len(mean))
    series = []
    for index, name in enumerate(classes["endmember"].values):
        for lower, upper, opacity in envelopes:
            series.append(ChartSeries("area", colours[index], upper[index], lower[index], opacity=opacity))
        series.append(ChartSeries("line", colours[index], mean[index], label=truncate_label(name)))
    return axis.build_chart(VALUE_AXIS_LABEL, series)


def build_residual_chart(result: xr.DataTree) -> Chart:
    """Return the mean and the median absolute residual of each band, with the simulated median."""
    axis = SpectralAxis.from_result(result)
    checks = result["checks"].dataset
    observed = axis.reorder_bands(checks["residual_size"].values)
    simulated = axis.reorder_bands(checks["simulated_residual_size"].values)
    series = [
        ChartSeries("area", MODEL_COLOUR, simulated, -simulated, "median absolute, simulated", opacity=0.25),
        ChartSeries("line", OBSERVED_COLOUR, observed, label="median absolute"),
        ChartSeries("line", OBSERVED_COLOUR, -observed),
        ChartSeries("line", OKABE_ITO[0], axis.reorder_bands(checks["residual_mean"].values), label="mean"),
    ]
    return axis.build_chart("Residual (data units)", series)


def build_predictive_chart(result: xr.DataTree) -> Chart:
    """Return the quantile functions of the observed and the simulated standardized residuals."""
    checks = result["checks"].dataset
    series = [
        ChartSeries("line", MODEL_COLOUR, checks["simulated_score"].values, label="simulated"),
        ChartSeries("line", OBSERVED_COLOUR, checks["score"].values, label="observed"),
    ]
    return Chart(100 * checks["quantile"].values, "Percentile of the pixels", "Standardized residual", series)


def get_sample_names(rows: xr.Dataset, max_length: int) -> list[str]:
    """Return the truncated names of the table's `rows`, or an empty list if they have none."""
    if "pixel" not in rows.coords:
        return []
    return [truncate_label(name, max_length) for name in rows["pixel"].values]


def _build_row_chart(
    rows: xr.Dataset, y_label: str, series: list[ChartSeries], y_limits: tuple[float, float] | None
) -> Chart:
    tick_labels = get_sample_names(rows, 14) if rows.sizes["pixel"] <= MAX_LABELLED_ROW_COUNT else []
    return Chart(
        x=rows["row"].values,
        x_label="" if tick_labels else "Row index",
        y_label=y_label,
        series=series,
        y_limits=y_limits,
        x_tick_labels=tick_labels,
    )


def build_stacked_chart(rows: xr.Dataset) -> Chart:
    """Return the mean fractions of the table's `rows` as stacked bars."""
    means = rows["abundance_mean"].values.T  # (endmember, row)
    tops = means.cumsum(0)
    bottoms = tops - means
    colours = get_class_hex_colours(len(means))
    series = [
        ChartSeries("bars", colours[index], tops[index], bottoms[index], truncate_label(name))
        for index, name in enumerate(rows["endmember"].values)
    ]
    return _build_row_chart(rows, "Mean fraction", series, (0, 1))


def build_fraction_chart(rows: xr.Dataset, class_index: int) -> Chart:
    """Return one material's mean fraction and interval in each of the table's `rows`."""
    colour = get_class_hex_colours(rows.sizes["endmember"])[class_index]
    maps = rows.isel(endmember=class_index)
    series = [
        ChartSeries(
            "error_bars", colour, maps["abundance_upper"].values, maps["abundance_lower"].values, opacity=0.7
        ),
        ChartSeries("markers", colour, maps["abundance_mean"].values),
    ]
    return _build_row_chart(rows, "Fraction, with 90% interval", series, (-0.03, 1.03))


def _build_layer_chart(rows: xr.Dataset, layer: MapLayer) -> Chart:
    if layer.is_logarithmic:
        series = ChartSeries("markers", OBSERVED_COLOUR, np.log2(layer.values))
        return _build_row_chart(rows, f"{layer.title} (log₂)", [series], None)
    series = ChartSeries("markers", OBSERVED_COLOUR, layer.values)
    maximum = float(np.nanmax(np.append(layer.values, 1e-12)))
    return _build_row_chart(rows, layer.title, [series], (0, 1.08 * maximum))


def build_layer_charts(rows: xr.Dataset, layers: list[MapLayer]) -> list[Chart]:
    """Return a chart for each continuous layer. A categorical layer highlights rows of the previous chart."""
    charts = []
    for layer in layers:
        if not layer.categories:
            charts.append(_build_layer_chart(rows, layer))
        elif np.any(layer.values == 1):
            series = charts[-1].series
            flagged_values = np.where(layer.values == 1, series[0].y, np.nan)
            label, _ = layer.categories[1]
            series.append(ChartSeries("markers", FLAGGED_COLOUR, flagged_values, label=label))
    return charts
