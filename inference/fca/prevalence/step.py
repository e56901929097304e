"""The slice-sampling step method of the coarsened prevalence model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep
from pytensor.tensor import TensorVariable
from scipy.optimize import minimize
from scipy.special import expit, logit

from bayesunmix.core.types import Point, Vector
from bayesunmix.inference.fca.kernels.prevalence import PrevalenceData, compute_log_prior, sweep_prevalence
from bayesunmix.inference.simd.blocks import LANE_COUNT, to_lanes
from bayesunmix.inference.steps.model_access import get_model_data, get_prior_parameters

SWEEPS_PER_DRAW = 2
BOUND_MARGIN = 1e-4  # keeps the optimiser strictly inside the prior's bounds
PADDING_LOG2_FREQUENCY = -1e4  # gives an unused slot a weight of 0


class PrevalenceSlice(BlockedStep):
    """Sample `prevalence` in a model from `build_prevalence_model`. The step has no tuning parameters.

    The draws of the supports are compressed to entries. An entry is one distinct support of one pixel.
    """

    name = "prevalence_slice"

    def __init__(self, vars: Sequence[TensorVariable], *, model: pm.Model | None = None) -> None:
        model = pm.modelcontext(model)
        self.vars = [model.rvs_to_values.get(variable, variable) for variable in vars]
        self.var_names = [variable.name for variable in self.vars]
        model_data = get_model_data(model)
        supports = model_data["supports"] > 0
        _, pixel_count, self.class_count = supports.shape
        self.pixel_weights = model_data["pixel_weights"]
        lower, upper = get_prior_parameters(model, "prevalence")
        self.bounds = float(lower.item(0)), float(upper.item(0))

        # A code has one low bit per class, and the pixel index in its high bits.
        class_indices = np.arange(self.class_count)
        codes = supports @ (1 << class_indices) + (np.arange(pixel_count) << self.class_count)
        entry_codes, self.entry_frequencies = np.unique(codes, return_counts=True)
        self.entry_pixels = entry_codes >> self.class_count
        self.entry_supports = ((entry_codes[:, None] >> class_indices) & 1).astype(float)
        self.kernel_data = self._pack_entries()

    def _pack_entries(self) -> PrevalenceData:
        """Return the entries in the kernel's layout. Pixels are sorted by entry count, to reduce padding."""
        first_entries = np.searchsorted(self.entry_pixels, self.entry_pixels)
        slot_indices = np.arange(len(self.entry_pixels)) - first_entries
        slot_counts = np.bincount(self.entry_pixels)
        pixel_order = np.argsort(slot_counts)

        # The table's rows are the log frequency, the indicator of each class, and the support's size.
        entry_values = np.c_[np.log2(self.entry_frequencies), self.entry_supports, self.entry_supports.sum(1)]
        table = np.zeros((self.class_count + 2, len(pixel_order), slot_counts.max()))
        table[0] = PADDING_LOG2_FREQUENCY
        table[:, self.entry_pixels, slot_indices] = entry_values.T
        table_lanes = np.array([to_lanes(row[pixel_order]) for row in table])

        block_slot_counts = to_lanes(slot_counts[pixel_order, None]).max((1, 2)).astype(np.int64)
        weight_lanes = np.zeros((len(block_slot_counts), LANE_COUNT), np.float32)
        weight_lanes.flat[: len(pixel_order)] = self.pixel_weights[pixel_order]
        return PrevalenceData(table_lanes[0], table_lanes[1:], block_slot_counts, weight_lanes, self.bounds)

    def compute_log_posterior(self, log_odds: Vector) -> float:
        """Return the log posterior density of `log_odds` (class,), up to a constant, in double precision."""
        entry_likelihoods = self.entry_frequencies * np.exp(self.entry_supports @ log_odds)
        pixel_likelihoods = np.bincount(self.entry_pixels, entry_likelihoods)
        log_prior = compute_log_prior(log_odds, self.bounds, self.pixel_weights.sum())
        return float(log_prior + self.pixel_weights @ np.log(pixel_likelihoods))

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        """Return `point` with a new draw of `prevalence`."""
        log_odds = logit(point["prevalence"])
        for _ in range(SWEEPS_PER_DRAW):
            sweep_prevalence(self.rng, log_odds, self.kernel_data)
        return {**point, "prevalence": expit(log_odds)}, [{}]

    def find_mode(self) -> Vector:
        """Return the prevalence (class,) at the posterior mode of its log odds."""
        lower, upper = logit(np.add(self.bounds, (BOUND_MARGIN, -BOUND_MARGIN)))
        optimum = minimize(
            lambda log_odds: -self.compute_log_posterior(log_odds),
            np.full(self.class_count, logit(np.mean(self.bounds))),
            bounds=[(lower, upper)] * self.class_count,
        )
        return np.asarray(expit(optimum.x))
