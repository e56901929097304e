"""The data that the report's scripts read, quantized so that the page stays below 25 MB for any scene."""

import base64
import json
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.colors import to_rgba_array

from bayesunmix.core.strips import read_pixel_values
from bayesunmix.core.types import AnyArray, IndexArray
from bayesunmix.diagnostics.predictive import compute_scaled_residuals
from bayesunmix.report.charts import VALUE_AXIS_LABEL, SpectralAxis
from bayesunmix.report.layers import MapLayer
from bayesunmix.report.selection import read_stored_spectra
from bayesunmix.report.style import NODATA_COLOUR
from bayesunmix.result.preview import MAX_PREVIEW_BYTES, estimate_pixel_bytes

MAX_MAP_BYTES = 2_500_000  # of all layers together
LAYERS_PER_CLASS = 3
SHARED_LAYER_COUNT = 8
MAX_EMBEDDED_DRAW_COUNT = 200
BATCH_PIXEL_COUNT = 512  # pixels whose residuals are computed at once
NODATA_BYTE = 255  # a layer's values are quantized to 0-254
PANEL_MAP_NAMES = ("residual_rmse", "outlier_score", "outlier", "trace_ratio")
INTEGER_DTYPES = ("uint8", "int8", "uint32")  # embedded unchanged; all other arrays become float32


def compute_max_map_pixel_count(class_count: int) -> int:
    """Return the number of pixels per map that fit in `MAX_MAP_BYTES`, at one byte per pixel and layer."""
    return MAX_MAP_BYTES // (LAYERS_PER_CLASS * class_count + SHARED_LAYER_COUNT)


def quantize_layer(layer: MapLayer) -> dict[str, Any]:
    """Return the fields of `layer` with one byte per pixel, and the RGBA `palette` that those bytes index."""
    if layer.categories:
        levels = layer.values
        palette = to_rgba_array([colour for _, colour in layer.categories])
        is_clipped = False
    else:
        transform = np.log if layer.is_logarithmic else np.asarray
        lower, upper = transform(layer.limits)
        levels = np.clip((transform(layer.values) - lower) / (upper - lower), 0, 1) * (NODATA_BYTE - 1)
        palette = colormaps[layer.colormap](np.linspace(0, 1, NODATA_BYTE))
        is_clipped = bool(np.any(layer.values > layer.limits[1] * (1 + 1e-6)))
    palette = np.vstack([np.resize(palette, (NODATA_BYTE, 4)), to_rgba_array(NODATA_COLOUR)])
    return vars(layer) | {
        "values": np.rint(np.nan_to_num(levels, nan=NODATA_BYTE)).astype(np.uint8),
        "palette": np.rint(255 * palette).astype(np.uint8),
        "is_clipped": is_clipped,
    }


def _quantize_residual_batch(
    spectra: AnyArray, mixtures: AnyArray, band_indices: IndexArray
) -> dict[str, AnyArray]:
    """Return each pixel's least-squares `brightness`, and its `residual` as multiples of `residual_step`."""
    residuals = compute_scaled_residuals(np.where(np.isnan(spectra), mixtures, spectra), mixtures)
    step = np.abs(residuals).max(1) / np.iinfo(np.int8).max + np.finfo(np.float32).tiny
    brightness = np.sum((spectra - residuals) * mixtures, axis=1) / (np.sum(mixtures**2, axis=1) + 1e-300)
    return {
        "brightness": brightness,
        "residual": np.rint(residuals[:, band_indices] / step[:, None]).astype(np.int8),
        "residual_step": step,
    }


def _quantize_residuals(
    spectra: AnyArray, fractions: AnyArray, endmembers: AnyArray, band_indices: IndexArray
) -> dict[str, AnyArray]:
    """Apply `_quantize_residual_batch` to all pixels, in batches that bound the temporary arrays."""
    batches = []
    for start in range(0, len(spectra), BATCH_PIXEL_COUNT):
        rows = slice(start, start + BATCH_PIXEL_COUNT)
        batches.append(_quantize_residual_batch(spectra[rows], fractions[rows] @ endmembers, band_indices))
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _quantize_draws(kept_draws: xr.DataArray, flat_indices: IndexArray, band_count: int) -> dict[str, Any]:
    """Return as many of `kept_draws` (sample, ..., endmember) as fit in the page, at one byte per fraction.

    Each fraction is quantized over its own range, which preserves the shape of a narrow posterior.
    """
    class_count = kept_draws.shape[-1]
    free_bytes = MAX_PREVIEW_BYTES // len(flat_indices) - estimate_pixel_bytes(band_count, class_count, 0)
    draw_count = min(len(kept_draws), MAX_EMBEDDED_DRAW_COUNT, free_bytes // class_count)
    if draw_count == 0:
        return {"draw_count": 0}
    draw_indices = np.arange(draw_count) * len(kept_draws) // draw_count
    pixel_axis_count = kept_draws.ndim - 2
    draws = read_pixel_values(kept_draws[draw_indices], flat_indices, pixel_axis_count, first_axis=1)
    minimum = draws.min(0)
    value_range = np.ptp(draws, axis=0)
    draws -= minimum
    draws *= 255 / np.maximum(value_range, 1e-30)
    return {
        "draw_count": draw_count,
        "draw_minimum": minimum,
        "draw_range": value_range,
        "draws": np.rint(draws, out=draws).astype(np.uint8),
    }


def build_pixel_payload(result: xr.DataTree) -> dict[str, Any]:
    """Return the data of the pixel panel, for every pixel whose spectrum `result` stores."""
    maps = result["maps"].to_dataset()
    axis = SpectralAxis.from_result(result)
    flat_indices, spectra = read_stored_spectra(result)
    endmembers = result["classes"].dataset["spectrum_mean"].values
    pixel_axis_count = maps["residual_rmse"].ndim
    map_values = {
        name: read_pixel_values(maps[name], flat_indices, pixel_axis_count)
        for name in ("abundance_mean", "abundance_lower", "abundance_upper", *PANEL_MAP_NAMES)
        if name in maps
    }
    return {
        "flat_indices": flat_indices.astype(np.uint32),
        "endmembers": axis.reorder_bands(endmembers),
        "spectrum_chart": axis.build_chart(VALUE_AXIS_LABEL, []),
        **map_values,
        **_quantize_residuals(spectra, map_values["abundance_mean"], endmembers, axis.band_indices),
        **_quantize_draws(result["draws"].dataset["abundances"], flat_indices, len(axis.band_indices)),
    }


def serialize_payload(payload: dict[str, Any]) -> tuple[str, list[str]]:
    """Return `payload` as JSON, and the arrays that the JSON refers to by index, in base64.

    `<` is escaped, so that no name can close the script element that contains the JSON.
    """
    encoded_arrays: list[str] = []

    def encode_value(value: Any) -> dict[str, Any]:
        if is_dataclass(value):
            return vars(value)
        array = np.ascontiguousarray(value, value.dtype if value.dtype in INTEGER_DTYPES else "<f4")
        encoded_arrays.append(base64.b64encode(array.data).decode())
        return {"array_index": len(encoded_arrays) - 1, "dtype": array.dtype.name}

    return json.dumps(payload, default=encode_value).replace("<", "\\u003c"), encoded_arrays
