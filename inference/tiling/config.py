"""Everything that the pixel stage needs in order to sample any block of a scene."""

from dataclasses import dataclass

from bayesunmix.core.types import BoolArray, Matrix
from bayesunmix.diagnostics.outliers import OutlierRule
from bayesunmix.inference.conditional import ConditionalSampler
from bayesunmix.inference.online_summary import MAX_COVARIANCE_CLASS_COUNT
from bayesunmix.inference.records import FitDiagnostics, GlobalFit
from bayesunmix.inference.request import UnmixingRequest
from bayesunmix.inference.tiling.blocks import partition_into_blocks
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.inputs.windows import Window
from bayesunmix.result.groups import DRAWS_VARIABLE, MAP_DIMS
from bayesunmix.result.preview import PreviewGrid


@dataclass(frozen=True, kw_only=True)
class TileConfig:
    """The argument of every pixel-stage task. It is sent to Dask workers, and stored in a checkpoint."""

    conditional_sampler: ConditionalSampler
    scene_shape: tuple[int, ...]  # (y, x) or (pixel,)
    block_size: int  # the maximum number of pixels in a block
    band_mask: BoolArray  # (input band,)
    spectrum_mean: Matrix  # (class, band)
    outlier_rule: OutlierRule
    preview_grid: PreviewGrid
    keep_draws: int
    random_seed: int
    shade_index: int | None  # the class that is removed from the fractions
    has_photometric_shade: bool  # whether the loss of brightness is mapped as shade
    has_shared_errors: bool  # whether `correlate_draws` is applied

    @property
    def endmember_names(self) -> list[str]:
        """The classes that the maps report."""
        return [
            name for index, name in enumerate(self.conditional_sampler.names) if index != self.shade_index
        ]

    @property
    def fills_gaps(self) -> bool:
        """Whether pixels without data get fractions."""
        return self.conditional_sampler.fills_gaps and len(self.scene_shape) == 2

    @property
    def array_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each per-pixel array of the result, by name."""
        endmember_count = len(self.endmember_names)
        has_covariances = endmember_count <= MAX_COVARIANCE_CLASS_COUNT
        is_included = {
            "presence": self.conditional_sampler.has_exact_zeros,
            "filled": self.fills_gaps,
            "shade": self.has_photometric_shade or self.shade_index is not None,
            "abundance_covariance": has_covariances,
            "ilr_covariance": has_covariances,
        }
        shapes = {}
        for name, dims in MAP_DIMS.items():
            if is_included.get(name, True):
                sizes = (endmember_count - 1 if "ilr" in dim else endmember_count for dim in dims)
                shapes[name] = (*self.scene_shape, *sizes)
        return shapes | {DRAWS_VARIABLE: (self.keep_draws, *self.scene_shape, endmember_count)}

    def list_blocks(self) -> list[Window]:
        """Return the window of each block, by block index."""
        halo = self.conditional_sampler.halo
        return partition_into_blocks(self.scene_shape, len(self.band_mask), self.block_size, halo)


def build_tile_config(
    request: UnmixingRequest,
    unmixing_input: UnmixingInput,
    fit: GlobalFit,
    diagnostics: FitDiagnostics,
    shade_index: int | None,
) -> TileConfig:
    """Return the configuration of the pixel stage that follows `fit`."""
    scene = unmixing_input.scene
    sampler = fit.conditional_sampler
    mapped_count = scene.size if sampler.fills_gaps else unmixing_input.pixel_count
    band_count = unmixing_input.pixels.spectra.shape[1]
    return TileConfig(
        conditional_sampler=sampler,
        scene_shape=scene.shape,
        block_size=request.limits.cap_block_size(sampler.block_size),
        band_mask=unmixing_input.pixels.band_mask.values,
        spectrum_mean=fit.spectrum_mean,
        outlier_rule=diagnostics.checks.outlier_rule,
        preview_grid=PreviewGrid.from_shape(scene.shape, mapped_count, band_count, len(sampler.names)),
        keep_draws=fit.config.keep_draws,
        random_seed=request.random_seed,
        shade_index=shade_index,
        has_photometric_shade=request.shade is True,
        has_shared_errors=fit.settings.get("shared_errors", True),
    )
