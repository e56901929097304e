"""Convert draws of the field to fractions, and collect them into a pilot run."""

from functools import partial

import numpy as np
import pymc as pm
import xarray as xr

from bayesunmix.core.geometry import clr_inverse, ilr_basis
from bayesunmix.core.joint_diagonalization import JointDiagonalization
from bayesunmix.core.types import BoolArray, Matrix, Point, Vector
from bayesunmix.inference.conditional import GlobalDraws
from bayesunmix.inference.config import SamplerConfig
from bayesunmix.inference.corrections.variance_inflation import VarianceInflator
from bayesunmix.inference.gp.conditional_step import draw_field_mean
from bayesunmix.inference.gp.predictive import (
    FieldConditionals,
    compute_predictive_log_densities,
    simulate_spectra,
)
from bayesunmix.inference.gp.prior import FieldPrior
from bayesunmix.inference.online_summary import OnlineSummary
from bayesunmix.inference.steps.model_access import get_model_data
from bayesunmix.inputs.pixels import Pixels
from bayesunmix.models.distributions.matern_lattice import MaternLattice
from bayesunmix.models.gp.model import GPPriors
from bayesunmix.result.fit import (
    MONITORED_PIXEL_COUNT,
    OBSERVED_PIXEL_COUNT,
    PilotRun,
    select_observed_pixels,
)


def get_lattice_mask(pixels: Pixels) -> BoolArray:
    """Return the mask (y, x) of the pixels with data. A table is a lattice of one column."""
    return pixels.valid_mask.values.reshape(len(pixels.valid_mask), -1)


def compute_fractions(point: Point, pixels: Pixels) -> Matrix:
    """Return the fractions (pixel, endmember) of every pixel of an image, or of a table's valid rows.

    The missing rows of a table have no neighbours to be interpolated from.
    """
    field = point["field"]
    basis = ilr_basis(len(field) + 1).astype(np.float32)
    # With the classes on the first axis, NumPy's reductions over them are many times faster.
    log_fractions = basis @ field.reshape(len(field), -1).astype(np.float32, copy=False)
    fractions = np.ascontiguousarray(clr_inverse(log_fractions.T), float)
    return fractions if pixels.valid_mask.ndim == 2 else fractions[pixels.valid_mask.values]


class DrawCollector:
    """Accumulate the draws of a run on `pixels`, of `draw_count` draws per chain, into a `PilotRun`.

    `variance_inflation` is the SD that is added to the fractions. If it is None, it is estimated from
    the first draws, and is at least `min_variance_inflation`.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        pixels: Pixels,
        priors: GPPriors,
        variance_inflation: float | None,
        sampler_config: SamplerConfig,
        draw_count: int,
        min_variance_inflation: float = 0.0,
    ) -> None:
        self.pixels = pixels
        lattice_mask = get_lattice_mask(pixels)
        # Whether each row of the output of `compute_fractions` has data.
        has_data = lattice_mask.ravel() if pixels.valid_mask.ndim == 2 else np.ones(len(pixels), bool)
        kept_shape = (sampler_config.keep_draws, len(has_data), len(priors.endmember_names))
        monitored_rows = np.flatnonzero(has_data)[pixels.sample_rows(MONITORED_PIXEL_COUNT)]
        self.online_summary = OnlineSummary(
            sampler_config.chains,
            draw_count,
            np.empty(kept_shape, np.float32),
            monitored_rows,
            has_exact_zeros=False,
        )
        inflation_rng, self.rng = rng.spawn(2)
        self.variance_inflator = VarianceInflator(
            inflation_rng,
            variance_inflation,
            has_data,
            sampler_config.chains * draw_count,
            self.online_summary.add_draw,
            min_variance_inflation,
        )
        self.prior = FieldPrior(MaternLattice(lattice_mask.shape, priors.smoothness), sampler_config.cores)
        self.field_mean_draws: list[Vector] = []
        observed_indices = np.flatnonzero(lattice_mask)[pixels.sample_rows(OBSERVED_PIXEL_COUNT)]
        self.conditionals = FieldConditionals(self.prior, observed_indices)

    def on_draw(self, point: Point) -> None:
        """Record one posterior draw."""
        self.variance_inflator.add_draw(compute_fractions(point, self.pixels))
        self.conditionals.add_draw(point)
        self.field_mean_draws.append(draw_field_mean(self.rng, self.prior, point))

    def build_pilot_run(
        self,
        rng: np.random.Generator,
        diagonalization: JointDiagonalization,
        model: pm.Model,
        global_draws: GlobalDraws,
        sample_stats: xr.Dataset,
    ) -> PilotRun:
        """Return the pilot run of the recorded draws, which were made with these `global_draws`."""
        sample_shape = global_draws["noise_sd"].shape
        data = get_model_data(model)
        draws = [
            data | {name: values[index] for name, values in global_draws.items()}
            for index in np.ndindex(sample_shape)
        ]
        observed_pixels = select_observed_pixels(self.pixels)
        spectra = observed_pixels.spectra.astype(float)
        summary = self.online_summary.compute_summary()
        kept_draws = self.online_summary.kept_draws
        log_densities = compute_predictive_log_densities(
            rng, diagonalization, spectra, self.conditionals, draws
        )
        return PilotRun(
            pixels=self.pixels,
            sample_stats=sample_stats,
            summary=summary,
            kept_draws=kept_draws,
            observed_pixels=observed_pixels,
            log_likelihood=log_densities.reshape(*sample_shape, -1),
            simulate_spectra=partial(simulate_spectra, diagonalization, spectra, draws),
            fills_gaps=kept_draws.shape[1] > len(self.pixels),
        )
