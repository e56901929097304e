"""The Gibbs step method of volume-prior NMF."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep
from pytensor.tensor import TensorVariable

from bayesunmix.core.types import Matrix, Point
from bayesunmix.inference.kernels.nmf.line_updates import EndmemberState, stretch_edges
from bayesunmix.inference.simd.blocks import to_lanes
from bayesunmix.inference.steps.model_access import PointCodec, get_model_data, get_prior_parameters
from bayesunmix.inference.steps.nmf.conditionals import (
    build_spectral_prior,
    draw_baseline,
    draw_endmembers,
    draw_variance,
)
from bayesunmix.inference.steps.nmf.facet_move import FacetMove
from bayesunmix.inference.steps.nmf.likelihood import (
    FactoredSpectra,
    apply_noise_precision,
    compute_brightness_precision,
    compute_principal_axes,
)
from bayesunmix.inference.steps.nmf.metropolis import (
    rescale_endmembers,
    shift_baseline_into_endmembers,
    update_brightness,
)
from bayesunmix.inference.steps.nmf.weights import WeightState

VARIANCE_VARIABLES = ("noise_variance", "brightness_variance", "baseline_variance")
NMF_STEP_VARIABLES = ("abundances", "unknown_endmembers", "brightness", "baseline", *VARIANCE_VARIABLES)

MAX_FACET_MOVE_CLASS_COUNT = 16  # with more classes, tuning the facet move costs more than it gains
MIN_PIXELS_PER_EDGE = 10  # for the facet move; with fewer pixels the posterior is far from normal
FACET_CALIBRATION_TIMES = (0.1, 0.2, 0.35, 0.5)  # as proportions of the warm-up
EDGE_UPDATE_BUDGET = 2000  # edge updates times SIMD blocks per iteration, without the facet move
MAX_EDGE_SWEEP_COUNT = 20  # per iteration
INITIAL_SLICE_WIDTH = 0.1  # in the logarithm of an edge's length
SLICE_WIDTH_LEARNING_RATE = 0.1


class VolumeGibbs(BlockedStep):
    """Gibbs step method for a model from `bayesunmix.models.volume_nmf`.

    Each iteration redraws the pixels' weights along lines, moves the simplex within its span jointly
    with those weights, and then draws the endmembers and variances given the weights. Variables that
    are not in `vars` are read from the point, so other step methods can sample them.

    Parameters
    ----------
    vars : sequence of TensorVariable
        The variables to sample. They include ``abundances`` (pixel, endmember), and none of them may
        appear in a term that was added to the model.
    model : pymc.Model, optional
        The model. The default is the model of the current context.
    collapsed : bool, default True
        If False, run the plain Gibbs sampler, which mixes more slowly: pairs of fractions, then single
        values of the endmembers, then the variances.
    threads : int, default 1
        The maximum number of threads. The draws do not depend on it.
    """

    name = "volume_gibbs"
    default_tune_steps = 200
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {
        "facet_move_accepted": (bool, []),
        "edge_moves": (int, []),
    }

    weights: Matrix  # (pixel, endmember): the fractions times the brightness

    def __init__(
        self,
        vars: Sequence[TensorVariable],
        *,
        model: pm.Model | None = None,
        collapsed: bool = True,
        threads: int = 1,
    ) -> None:
        model = pm.modelcontext(model)
        self.data = get_model_data(model)
        self.collapsed = collapsed
        self.threads = threads
        self.point_codec = PointCodec(model, vars, float(self.data.get("floor", 0)))
        self.vars = self.point_codec.value_variables
        self.var_names = [variable.name for variable in self.vars]
        sampled_names = self.point_codec.sampled_names
        self.model_variable_names = [
            name for name in NMF_STEP_VARIABLES if name in self.point_codec.point_keys
        ]
        self.variance_priors = {
            name: get_prior_parameters(model, name) for name in VARIANCE_VARIABLES if name in sampled_names
        }
        self.has_brightness = "brightness" in self.model_variable_names
        self.samples_endmembers = "unknown_endmembers" in sampled_names

        self.class_count = len(model.coords["endmember"])
        observed_spectra = self.data["observed_spectra"]
        pixel_count, band_count = observed_spectra.shape
        self.baseline_basis = self.data.get("baseline_shapes", np.empty((0, band_count)))
        self.spectra = FactoredSpectra(observed_spectra, self.class_count + len(self.baseline_basis))
        self._partition_pixels(pixel_count)

        identity = np.eye(self.class_count)
        class_pairs = combinations(range(self.class_count), 2)
        self.pair_directions = np.array([identity[first] - identity[second] for first, second in class_pairs])
        if self.samples_endmembers:
            self.prior = build_spectral_prior(self.data)
            self.edges = np.array(  # (edge, 2): a fixed endmember, and the unknown one that moves
                [
                    ((moving + offset) % self.class_count, moving)
                    for offset in range(1, self.class_count)
                    for moving in range(self.prior.known_count, self.class_count)
                ]
            )

    def _partition_pixels(self, pixel_count: int) -> None:
        """Separate the pixels that have a measured fraction from the free ones, which have none."""
        fractions = np.full((pixel_count, self.class_count), np.nan)
        fractions.flat[self.data.get("known_fraction_indices", [])] = self.data.get("measured_values", [])
        is_measured = np.isfinite(fractions).any(1)
        self.measured_rows = np.flatnonzero(is_measured)
        self.measured_fractions = fractions[is_measured]
        self.free_rows = np.flatnonzero(~is_measured) if is_measured.any() else slice(None)  # avoids copies
        self.free_pixel_count = pixel_count - len(self.measured_rows)

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        """Reset the adaptation for a new chain.

        Parameters
        ----------
        rng : numpy.random.Generator
            The chain's random number generator.
        tune, draws : int
            The numbers of warm-up iterations and of draws.
        """
        super().setup_chain(rng, tune, draws)
        self.warmup_count = tune
        self.iteration = 0
        self.next_edge_index = 0
        self.previous_point: Point = {}
        self.slice_widths = np.full((self.class_count, self.class_count), INITIAL_SLICE_WIDTH)
        self.facet_move: FacetMove | None = None
        if (
            self.samples_endmembers
            and self.class_count <= MAX_FACET_MOVE_CLASS_COUNT
            and self.free_pixel_count >= MIN_PIXELS_PER_EDGE * len(self.edges)
        ):
            self.facet_move = FacetMove(
                self.class_count, self.prior.known_count, sums_to_one=not self.has_brightness
            )

    def step(self, point: Point) -> tuple[Point, list[dict[str, bool | int]]]:
        """Run one Gibbs sweep.

        Parameters
        ----------
        point : dict of str to ndarray
            The values of the model's value variables. It is not modified.

        Returns
        -------
        point : dict of str to ndarray
            The new values.
        stats : list of one dict
            Whether the facet move was accepted, and the number of edge updates.
        """
        if self.point_codec.has_changed(point, self.previous_point, self.model_variable_names):
            self._load_point(point)
        self.stats: dict[str, bool | int] = {"facet_move_accepted": False, "edge_moves": 0}
        with np.errstate(invalid="ignore", over="ignore"):  # a divergent trajectory is rejected
            self._update_weights()
        if self.samples_endmembers and self.collapsed and self.has_brightness:
            self.weights = rescale_endmembers(self.rng, self.values, self.weights, self.prior)
        self._update_given_weights()

        values = self.values
        values["brightness"] = self.weights @ np.ones(self.class_count)
        values["abundances"] = self.weights / values["brightness"][:, None]
        if not self.has_brightness:
            self.weights = values["abundances"].copy()  # so that rounding errors do not accumulate
        values["unknown_endmembers"] = values["endmembers"][len(values["known_endmembers"]) :]
        self.iteration += 1
        self.previous_point = self.point_codec.encode_point(point, values)
        return self.previous_point, [self.stats]

    def _load_point(self, point: Point) -> None:
        """Set `values` and `weights` from `point`."""
        values = self.data | self.point_codec.read_values(point, self.model_variable_names)
        values["endmembers"] = np.vstack(
            [values[name] for name in ("known_endmembers", "unknown_endmembers") if name in values]
        )
        self.values = values
        self.weights = values["abundances"] * np.reshape(values.get("brightness", 1.0), (-1, 1))

    def _update_weights(self) -> None:
        """Run all updates in which the baselines are integrated out."""
        endmembers = self.values["endmembers"]
        weighted_endmembers = apply_noise_precision(endmembers, self.values)
        projections = self.spectra.compute_projections(weighted_endmembers)
        precision = weighted_endmembers @ endmembers.T
        brightness_precision = compute_brightness_precision(self.values)
        if brightness_precision:
            self.weights = update_brightness(
                self.rng, self.weights, projections, precision, brightness_precision
            )
        if len(self.measured_rows) > 0:
            self._update_measured_pixels(projections, precision)
        if self.free_pixel_count > 0:
            self._update_free_pixels(projections, precision, brightness_precision)

    def _update_measured_pixels(self, projections: Matrix, precision: Matrix) -> None:
        """Redraw the weights of the pixels that have measured fractions, at a fixed brightness."""
        rows = self.measured_rows
        state = WeightState(self.weights[rows], projections[rows], precision, threads=1)
        brightness = self.weights[rows].sum(1, keepdims=True)
        weight_sds = self.values["measurement_sd"] * brightness
        measurement_precisions = np.where(np.isfinite(self.measured_fractions), 1 / weight_sds**2, 0.0)
        measured_weights = np.nan_to_num(self.measured_fractions) * brightness
        measurements = np.array([to_lanes(measurement_precisions), to_lanes(measured_weights)])
        state.redraw_along_directions(self.rng, self.pair_directions, precision, measurements=measurements)
        self.weights[rows] = state.to_array()

    def _update_free_pixels(
        self, projections: Matrix, precision: Matrix, brightness_precision: float
    ) -> None:
        """Redraw the weights of the free pixels, and move the simplex jointly with them."""
        rows = self.free_rows
        state = WeightState(self.weights[rows], projections[rows], precision, self.threads)
        moves_simplex = self.collapsed and self.samples_endmembers
        if self.collapsed:
            _, axes = compute_principal_axes(precision, brightness_precision)
            state.redraw_along_directions(self.rng, axes, precision, brightness_precision)
        # If every endmember is unknown, the edge updates redraw the weights along all pairs.
        if not (moves_simplex and self.prior.known_count == 0):
            state.redraw_along_directions(self.rng, self.pair_directions, precision)
        if moves_simplex:
            spectra = self.values["endmembers"].copy()
            fixed_weights = self.weights[self.measured_rows]
            endmembers = EndmemberState(
                spectra=spectra,
                gram=spectra @ spectra.T,
                precision=precision,
                fixed_cross_products=projections[self.measured_rows].T @ fixed_weights,
                fixed_moments=fixed_weights.T @ fixed_weights,
            )
            self._update_edges(state, endmembers)
            self._update_facets(state, endmembers, brightness_precision)
            self.values["endmembers"] = endmembers.spectra
        self.weights[rows] = state.to_array()

    @property
    def _is_tuning(self) -> bool:
        return self.iteration < self.warmup_count

    def _update_edges(self, state: WeightState, endmembers: EndmemberState) -> None:
        """Move endmembers along the next edges in cyclic order. The facet move replaces most of these."""
        edge_count = len(self.edges)
        if self.facet_move is not None and self.facet_move.is_usable:
            update_count = min(edge_count, 2 * self.class_count)
        else:
            sweep_cost = edge_count * (len(state.values) + 4)  # an edge's fixed cost is that of 4 blocks
            update_count = edge_count * min(max(EDGE_UPDATE_BUDGET // sweep_cost, 1), MAX_EDGE_SWEEP_COUNT)
        stop_index = self.next_edge_index + update_count
        edges = self.edges.take(range(self.next_edge_index, stop_index), axis=0, mode="wrap")
        self.next_edge_index = stop_index % edge_count
        self.stats["edge_moves"] = update_count
        stretch_edges(
            self.rng,
            state.values,
            state.gradients,
            state.pixel_count,
            endmembers,
            self.prior,
            edges,
            self.slice_widths,
            SLICE_WIDTH_LEARNING_RATE if self._is_tuning else 0.0,
        )

    def _update_facets(
        self, state: WeightState, endmembers: EndmemberState, brightness_precision: float
    ) -> None:
        """Calibrate the facet move at `FACET_CALIBRATION_TIMES`, and run it if it is usable."""
        if self.facet_move is None:
            return
        calibration_iterations = (int(time * self.warmup_count) for time in FACET_CALIBRATION_TIMES)
        if self._is_tuning and self.iteration in calibration_iterations:
            self.facet_move.calibrate_metric(state, endmembers, self.prior, brightness_precision)
        if self.facet_move.is_usable:
            self.stats["facet_move_accepted"] = self.facet_move.run_trajectory(
                self.rng, state, endmembers, self.prior, brightness_precision, self._is_tuning
            )

    def _update_given_weights(self) -> None:
        """Draw the baselines, endmembers and variances from their conditionals."""
        coefficients = self.weights  # (pixel, endmember + baseline term)
        if len(self.baseline_basis) > 0:
            draw_baseline(self.rng, self.values, self.spectra, self.weights)
            if self.samples_endmembers:
                shift_baseline_into_endmembers(self.rng, self.values, self.weights, self.prior)
            coefficients = np.hstack([self.weights, self.values["baseline"]])
        if not (self.variance_priors or self.samples_endmembers):
            return
        cross_products = self.spectra.compute_weighted_sums(coefficients)
        moments = coefficients.T @ coefficients
        if self.samples_endmembers:
            class_count = self.class_count
            baseline_products = self.baseline_basis.T @ moments[class_count:, :class_count]
            draw_endmembers(
                self.rng,
                self.values,
                cross_products[:, :class_count] - baseline_products,
                moments[:class_count, :class_count],
                self.prior,
                is_blocked=self.collapsed,
            )
        self._draw_variances(cross_products, moments)

    def _draw_variances(self, cross_products: Matrix, moments: Matrix) -> None:
        """Draw the sampled variances, given the sufficient statistics of the weights and baselines."""
        design = np.vstack([self.values["endmembers"], self.baseline_basis]).T
        fitted_terms = np.sum(design * (design @ moments - 2 * cross_products), axis=1)
        band_residual_squares = np.maximum(self.spectra.band_sum_of_squares + fitted_terms, 0)
        for name, prior in self.variance_priors.items():
            value_count = len(self.weights)
            if name == "brightness_variance":
                sum_of_squares = np.sum(np.log(self.weights.sum(1)) ** 2)
            elif name == "baseline_variance":
                sum_of_squares = np.diag(moments)[self.class_count :]
            elif np.ndim(self.values[name]) > 0:  # one noise variance per band
                sum_of_squares = band_residual_squares
            else:
                sum_of_squares = band_residual_squares.sum()
                value_count *= len(band_residual_squares)
            self.values[name] = draw_variance(self.rng, prior, sum_of_squares, value_count)
