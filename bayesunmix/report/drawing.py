"""Matplotlib rendering of charts and map layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.patches import Patch
from matplotlib.typing import ColorType

from bayesunmix.report.charts import Chart, ChartSeries
from bayesunmix.report.layers import MapLayer

FIGURE_WIDTH_INCHES = 11.0
COLORBAR_BOUNDS = (1.04, 0, 0.05, 1)  # left, bottom, width and height, relative to the map's axes
MAX_LEGEND_ROW_COUNT = 13
ZERO_WIDTH_SPACE = "\u200b"


def escape_label(text: str) -> str:
    """Escape `text` for Matplotlib, where `$` starts a formula and a leading `_` hides a legend entry."""
    escaped = text.replace("$", r"\$")
    return ZERO_WIDTH_SPACE + escaped if text.startswith("_") else escaped


def hide_top_and_right_spines(axes: Axes) -> None:
    """Leave only the bottom and left borders of `axes` visible."""
    axes.spines[["top", "right"]].set_visible(False)


def _draw_series(axes: Axes, x: np.ndarray, series: ChartSeries) -> None:
    style: dict[str, Any] = {
        "color": series.colour,
        "alpha": series.opacity,
        "label": escape_label(series.label),
    }
    if series.y_lower is None:
        line_format = "-" if series.kind == "line" else "o"
        axes.plot(x, series.y, line_format, linewidth=1.3, markersize=3.5, **style)
    elif series.kind == "area":
        axes.fill_between(x, series.y_lower, series.y, linewidth=0, **style)
    elif series.kind == "bars":
        bar_width = np.ptp(x) / len(x) if len(x) > 1 else 0.8
        axes.bar(x, series.y - series.y_lower, bar_width, bottom=series.y_lower, **style)
    else:
        axes.vlines(x, series.y_lower, series.y, **style)


def draw_chart(axes: Axes, chart: Chart) -> None:
    """Draw `chart` on `axes`, with a legend on the right if any series has a label."""
    for series in chart.series:
        _draw_series(axes, chart.x, series)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label, ylim=chart.y_limits)
    if chart.x_tick_labels:
        tick_labels = map(escape_label, chart.x_tick_labels)
        axes.set_xticks(chart.x, tick_labels, rotation=45, ha="right", rotation_mode="anchor")
    hide_top_and_right_spines(axes)
    labels = [series.label for series in chart.series if series.label]
    if labels:
        column_count = 1 + len(labels) // MAX_LEGEND_ROW_COUNT
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, ncols=column_count)


def draw_category_legend(axes: Axes, categories: Sequence[tuple[str, ColorType]]) -> None:
    """Draw a legend of `categories`, which are pairs of a label and a colour, on the right of `axes`."""
    handles = [
        Patch(facecolor=colour, edgecolor="0.6", linewidth=0.5, label=escape_label(label))
        for label, colour in categories
    ]
    axes.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)


def _draw_categorical_layer(axes: Axes, layer: MapLayer) -> None:
    colormap = ListedColormap([colour for _, colour in layer.categories])
    axes.imshow(layer.values, colormap, vmin=-0.5, vmax=colormap.N - 0.5, aspect="auto", interpolation="none")
    draw_category_legend(axes, layer.categories)


def _draw_continuous_layer(axes: Axes, layer: MapLayer) -> None:
    if layer.is_logarithmic:
        norm: Normalize = LogNorm(*layer.limits)
        extend = "both"
    else:
        norm = Normalize(*layer.limits)
        extend = "max" if np.any(layer.values > layer.limits[1] + 1e-6) else "neither"
    image = axes.imshow(layer.values, layer.colormap, norm, aspect="auto", interpolation="none")
    colorbar = axes.figure.colorbar(image, cax=axes.inset_axes(COLORBAR_BOUNDS), extend=extend)
    if layer.is_logarithmic:
        ticks = np.geomspace(*layer.limits, 5).tolist()
        colorbar.set_ticks(ticks, labels=[f"{tick:g}" for tick in ticks])
        colorbar.minorticks_off()


def draw_layer(axes: Axes, layer: MapLayer) -> None:
    """Draw `layer` as an image on `axes`, with its title and its legend or colour bar."""
    axes.set_title(layer.title, fontsize=11)
    if layer.categories:
        _draw_categorical_layer(axes, layer)
    else:
        _draw_continuous_layer(axes, layer)
