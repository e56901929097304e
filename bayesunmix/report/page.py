"""The report of an unmixing result: one self-contained HTML file, whose scripts draw the maps and charts."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import xarray as xr

from bayesunmix.core.strips import iterate_strips
from bayesunmix.core.types import IndexArray
from bayesunmix.diagnostics.checks import MIN_SEPARATION_SD
from bayesunmix.diagnostics.convergence import CONVERGENCE_LIMITS
from bayesunmix.diagnostics.verdict import ADVICE_PREFIX
from bayesunmix.report.charts import (
    Chart,
    build_fraction_chart,
    build_layer_charts,
    build_predictive_chart,
    build_residual_chart,
    build_spectra_chart,
    build_stacked_chart,
    get_sample_names,
)
from bayesunmix.report.embedding import encode_data_uri
from bayesunmix.report.layers import build_fraction_layers, build_residual_layers, build_variance_layers
from bayesunmix.report.payload import (
    build_pixel_payload,
    compute_max_map_pixel_count,
    quantize_layer,
    serialize_payload,
)
from bayesunmix.report.selection import downsample_maps, get_class_names, select_table_rows
from bayesunmix.report.style import compute_aspect_ratio, get_class_hex_colours, truncate_label
from bayesunmix.report.traces import plot_convergence, select_traces


def _build_image_payload(maps: xr.Dataset) -> dict[str, Any]:
    """Return the quantized map layers of an image, keyed by the id of the element that displays them."""
    displayed_maps = downsample_maps(maps, compute_max_map_pixel_count(maps.sizes["endmember"]))
    layers_by_id = {
        f"material-{index}": layers for index, layers in enumerate(build_fraction_layers(displayed_maps))
    }
    layers_by_id["residual-maps"] = build_residual_layers(displayed_maps)
    layers_by_id["variance-maps"] = build_variance_layers(displayed_maps)
    return {
        "layers": {
            element_id: [quantize_layer(layer) for layer in layers]
            for element_id, layers in layers_by_id.items()
        },
        "displayed_shape": displayed_maps["residual_rmse"].shape,
        "aspect_ratio": compute_aspect_ratio(maps["residual_rmse"].shape),
    }


def _build_table_payload(maps: xr.Dataset, row_indices: IndexArray) -> dict[str, Any]:
    """Return the charts of a table's rows, keyed by the id of the element that displays them."""
    rows = select_table_rows(maps, row_indices)
    charts_by_id = {
        f"material-{index}": [build_fraction_chart(rows, index)] for index in range(maps.sizes["endmember"])
    }
    charts_by_id["composite"] = [build_stacked_chart(rows)]
    charts_by_id["residual-maps"] = build_layer_charts(rows, build_residual_layers(rows))
    charts_by_id["variance-maps"] = build_layer_charts(rows, build_variance_layers(rows))
    return {
        "row_charts": charts_by_id,
        "displayed_shape": (len(row_indices),),
        "sample_names": get_sample_names(rows, max_length=40),
    }


def _build_summary_charts(result: xr.DataTree) -> dict[str, Chart]:
    """Return the charts that do not depend on the pixel layout, keyed by element id."""
    charts = {"spectra": build_spectra_chart(result)}
    if "checks" in result.children:
        charts["residuals"] = build_residual_chart(result)
        charts["predictive"] = build_predictive_chart(result)
    return charts


def _summarize_materials(maps: xr.Dataset) -> list[dict[str, Any]]:
    """Return each material's name, colour and scene averages. The maps are read one strip at a time."""
    class_names = get_class_names(maps)
    class_count = len(class_names)
    sums = {name: np.zeros(class_count) for name in ("mean_fraction", "mean_width", "dominant_proportion")}
    pixel_count = 0
    for strip in iterate_strips(maps["abundance_mean"].shape):
        means = maps["abundance_mean"][strip].values
        widths = maps["abundance_upper"][strip].values - maps["abundance_lower"][strip].values
        terms = {"mean_fraction": means, "mean_width": widths, "dominant_proportion": means > 0.5}
        for name, values in terms.items():
            columns = np.fmax(values, 0).reshape(-1, class_count).T  # fmax replaces the NaN of no data by 0
            sums[name] += [column.sum(dtype=float) for column in columns]
        pixel_count += int(np.count_nonzero(np.isfinite(means[..., 0])))
    colours = get_class_hex_colours(class_count)
    return [
        {"name": truncate_label(class_name, 120), "colour": colours[index]}
        | {name: float(values[index] / pixel_count) for name, values in sums.items()}
        for index, class_name in enumerate(class_names)
    ]


def _count_measured_pixels(maps: xr.Dataset) -> int:
    residuals = maps["residual_rmse"]
    return sum(int(np.isfinite(residuals[strip].values).sum()) for strip in iterate_strips(residuals.shape))


def _build_diagnostics_context(result: xr.DataTree) -> dict[str, Any]:
    """Return the template variables for the verdict, the model checks and convergence."""
    verdict_lines = result.attrs["verdict_reasons"].splitlines()
    context = {
        "reasons": [line for line in verdict_lines if not line.startswith(ADVICE_PREFIX)],
        "advice": [
            line.removeprefix(ADVICE_PREFIX) for line in verdict_lines if line.startswith(ADVICE_PREFIX)
        ],
        "convergence": json.loads(result.attrs["convergence"]),
        "convergence_limits": CONVERGENCE_LIMITS["ok"],
        "trace_plot_uri": encode_data_uri(plot_convergence(result)) if select_traces(result) else None,
        "checks": None,
    }
    if "checks" in result.children:
        context["checks"] = json.loads(result["checks"].attrs["table"])
        context["separation"] = result["checks"].dataset["separation"].values.tolist()
        context["min_separation"] = MIN_SEPARATION_SD
    return context


def write_report(result: xr.DataTree, path: str | PathLike[str]) -> Path:
    """Write the verdict, maps, spectra, model checks and settings of a result as one HTML file.

    The page loads nothing from the network and stays below 25 MB, for which large maps are subsampled.

    Parameters
    ----------
    result : xarray.DataTree
        Output of `unmix` or `read_result`.
    path : str or path-like
        Output file. An existing file is overwritten.

    Returns
    -------
    pathlib.Path
        The path of the written file.
    """
    maps = result["maps"].to_dataset()
    shape = maps["residual_rmse"].shape
    pixels = build_pixel_payload(result)
    materials = _summarize_materials(maps)
    if len(shape) == 1:
        payload = _build_table_payload(maps, pixels["flat_indices"].astype(np.intp))
    else:
        payload = _build_image_payload(maps)
    payload |= {
        "shape": shape,
        "materials": materials,
        "charts": _build_summary_charts(result),
        "pixels": pixels,
    }
    payload_json, encoded_arrays = serialize_payload(payload)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayesunmix.report", "dashboard"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("page.html").stream(
        attrs=result.attrs,
        settings=json.loads(result.attrs["settings"]),
        shape=shape,
        displayed_shape=payload["displayed_shape"],
        pixel_count=_count_measured_pixels(maps),
        band_count=result["classes"].sizes["band"],
        has_estimated_spectra="endmembers" in result["posterior"],
        has_class_variability=bool(result["classes"].dataset["spectrum_sd"].values.any()),
        has_exact_zeros="presence" in maps,
        materials=materials,
        payload_json=payload_json,
        encoded_arrays=encoded_arrays,
        **_build_diagnostics_context(result),
    )
    page.dump(str(path), encoding="utf-8")
    return Path(path)
