"""From a block's `PixelSummary` to its stored maps. Every map of a result is built here."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesunmix.core.least_squares import fit_brightness
from bayesunmix.core.types import AnyArray, BoolArray
from bayesunmix.diagnostics.map_checks import MapStatistics
from bayesunmix.diagnostics.variances import flag_near_boundary
from bayesunmix.inference.pixel_summary import PixelSummary
from bayesunmix.inference.tiling.config import TileConfig
from bayesunmix.inputs.windows import Window, compute_flat_indices
from bayesunmix.io.store import ArrayKeys, Store
from bayesunmix.result.groups import DRAWS_VARIABLE
from bayesunmix.result.preview import WORST_FIT_PIXEL_COUNT, InspectedPixels

SHARED_ERROR_STREAM = 2  # all blocks use this random stream, so that their shared errors agree


def _get_array_key(name: str, window: Window) -> tuple[slice, ...]:
    return (slice(None), *window) if name == DRAWS_VARIABLE else window


def get_checked_keys(store: Store, window: Window) -> ArrayKeys:
    """Return the regions that a block's checksum covers. `nonlinear` is rewritten after the last block."""
    return {name: _get_array_key(name, window) for name in store.shapes if name != "nonlinear"}


@dataclass(frozen=True)
class BlockMetadata:
    """What the verdict and the report need of a block, besides its maps."""

    statistics: MapStatistics
    inspected_pixels: InspectedPixels

    def encode(self) -> dict[str, AnyArray]:
        """Return the arrays that a store keeps of this block, by their stored names."""
        return {
            "pixel_count": np.array(self.statistics.pixel_count),
            "outlier_count": np.array(self.statistics.outlier_count),
            "pure_pixel_counts": self.statistics.pure_pixel_counts,
            "abundance_sums": self.statistics.abundance_sums,
            "smallest_abundances": self.statistics.smallest_abundances,
            "inspected_pixel_indices": self.inspected_pixels.pixel_indices,
            "inspected_spectra": self.inspected_pixels.spectra,
            "inspected_outlier_scores": self.inspected_pixels.outlier_scores,
            "is_on_preview_grid": self.inspected_pixels.grid_mask,
        }

    @classmethod
    def decode(cls, arrays: dict[str, AnyArray]) -> Self:
        """Return the metadata that `encode` stored as `arrays`."""
        statistics = MapStatistics(
            pixel_count=int(arrays["pixel_count"]),
            outlier_count=int(arrays["outlier_count"]),
            pure_pixel_counts=arrays["pure_pixel_counts"],
            abundance_sums=arrays["abundance_sums"],
            smallest_abundances=arrays["smallest_abundances"],
        )
        inspected_pixels = InspectedPixels(
            pixel_indices=arrays["inspected_pixel_indices"],
            spectra=arrays["inspected_spectra"],
            outlier_scores=arrays["inspected_outlier_scores"],
            grid_mask=arrays["is_on_preview_grid"],
        )
        return cls(statistics, inspected_pixels)


@dataclass(frozen=True)
class BlockResult:
    """The maps and kept draws of one block."""

    window: Window
    output_mask: BoolArray  # in the window's shape: the pixels that have fractions
    arrays: dict[str, AnyArray]  # by name, with one row per pixel of `output_mask`
    metadata: BlockMetadata | None  # None if `output_mask` selects no pixel

    def write_to_store(self, store: Store, block_index: int) -> None:
        """Write the arrays, with NaN outside `output_mask`, and mark the block as complete."""
        missing_indices = np.flatnonzero(~self.output_mask)
        row_indices = np.maximum(np.cumsum(self.output_mask) - 1, 0)
        regions = {}
        for name, shape in store.shapes.items():
            pixel_axis = 1 if name == DRAWS_VARIABLE else 0
            leading_shape = shape[:pixel_axis]
            trailing_shape = shape[pixel_axis + self.output_mask.ndim :]
            values = self.arrays.get(name)
            if values is None:
                values = np.full((*leading_shape, self.output_mask.size, *trailing_shape), np.nan, np.float32)
            elif len(missing_indices):
                values = values.take(row_indices, pixel_axis)
                np.moveaxis(values, pixel_axis, 0)[missing_indices] = np.nan
            values = values.reshape(*leading_shape, *self.output_mask.shape, *trailing_shape)
            regions[name] = _get_array_key(name, self.window), values
        store.write(regions)
        checked_arrays = (regions[name][1] for name in get_checked_keys(store, self.window))
        store.mark_complete(block_index, self.metadata.encode() if self.metadata else {}, checked_arrays)


def _compute_residual_maps(config: TileConfig, spectra: AnyArray, means: AnyArray) -> dict[str, AnyArray]:
    """Return the maps that compare `spectra` (pixel, band) with the mixtures of `means` (pixel, class)."""
    rmse, brightness, fitted_rms = fit_brightness(spectra, means, config.spectrum_mean)
    maps = config.outlier_rule.compute_maps(spectra, means, fitted_rms) | {"residual_rmse": rmse}
    if config.has_photometric_shade:
        maps["shade"] = 1 - brightness
    return maps


def _select_inspected_pixels(
    config: TileConfig,
    window: Window,
    output_mask: BoolArray,
    has_data: BoolArray,
    spectra: AnyArray,
    outlier_scores: AnyArray,
) -> InspectedPixels:
    """Return the pixels on the preview grid, and those that fit worst. `has_data` is by output pixel."""
    grid_mask = config.preview_grid.compute_mask(window)[output_mask]
    worst_count = min(WORST_FIT_PIXEL_COUNT, len(outlier_scores))
    worst_rows = np.argpartition(-outlier_scores, worst_count - 1)[:worst_count]
    rows = np.union1d(np.flatnonzero(grid_mask), worst_rows)
    spectrum_indices = (np.cumsum(has_data) - 1)[rows[has_data[rows]]]
    inspected_spectra = np.full((len(rows), spectra.shape[1]), np.nan, np.float32)
    inspected_spectra[has_data[rows]] = spectra[spectrum_indices]
    return InspectedPixels(
        pixel_indices=compute_flat_indices(window, config.scene_shape)[output_mask][rows],
        spectra=inspected_spectra,
        outlier_scores=outlier_scores[rows],
        grid_mask=grid_mask[rows],
    )


def build_block_result(
    config: TileConfig, window: Window, valid_mask: BoolArray, spectra: AnyArray, pixel_summary: PixelSummary
) -> BlockResult:
    """Correlate a block's kept draws, and add the maps that need its spectra.

    `valid_mask` has the shape of `window`, and `spectra` (pixel, band) has one row per valid pixel.
    """
    output_mask = valid_mask | config.fills_gaps
    has_data = valid_mask[output_mask]
    data_rows = slice(None) if has_data.all() else has_data  # a slice avoids a copy
    if config.has_shared_errors:
        shared_rng = np.random.default_rng([config.random_seed, SHARED_ERROR_STREAM])
        config.conditional_sampler.correlate_draws(shared_rng, pixel_summary.kept_draws, spectra)

    maps = dict(pixel_summary.summary.maps)
    residual_maps = _compute_residual_maps(config, spectra, pixel_summary.means[data_rows])
    for name, values in residual_maps.items():
        maps[name] = np.full(len(has_data), np.nan, np.float32)
        maps[name][data_rows] = values
    if config.shade_index is not None:
        maps["shade"] = pixel_summary.means[:, config.shade_index].astype(np.float32)
    maps["near_boundary"] = flag_near_boundary(maps["abundance_geodesic_mean"])
    maps["filled"] = (~has_data).astype(np.float32)

    metadata = BlockMetadata(
        MapStatistics.from_maps(
            maps["abundance_mean"][data_rows], maps["abundance_lower"][data_rows], residual_maps["outlier"]
        ),
        _select_inspected_pixels(config, window, output_mask, has_data, spectra, maps["outlier_score"]),
    )
    return BlockResult(window, output_mask, maps | {DRAWS_VARIABLE: pixel_summary.kept_draws}, metadata)
