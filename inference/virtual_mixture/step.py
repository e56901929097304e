"""The Gibbs step method for the global variables of a virtual mixture."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep
from pytensor.tensor import TensorVariable
from scipy import sparse, special, stats

from bayesunmix.core.types import Float32Array, FloatArray, IndexArray, Matrix, Point, Vector
from bayesunmix.inference.simd.blocks import to_lanes
from bayesunmix.inference.steps.model_access import get_model_data
from bayesunmix.inference.virtual_mixture.kernels.boxes import draw_indices, tabulate_boxes
from bayesunmix.inference.virtual_mixture.parameters import MixtureParameters, build_mean_normal_equations
from bayesunmix.models.distributions.dirichlet_boxes import compute_box_moments
from bayesunmix.models.virtual_mixture import build_support_boxes

VIRTUAL_MIXTURE_STEP_VARIABLES = ("cell_weight", "class_mean", "class_precision")
WEIGHT_UPDATES_PER_SWEEP = 4  # the supports overlap, so their weights mix slowly; but an update is cheap


class VirtualGibbs(BlockedStep):
    """Sample the support weights, class means and class precisions from their exact full conditionals.

    A sweep augments the model with the variables that it marginalises: each pixel's box, its fractions,
    and its signal of each class.

    Parameters
    ----------
    vars : sequence of TensorVariable
        Required by PyMC's interface. The step always updates `VIRTUAL_MIXTURE_STEP_VARIABLES`.
    model : pymc.Model, optional
        A model from `build_virtual_mixture_model`; by default the one in context.
    sweep_count : int
        Number of sweeps per draw.
    threads : int
        Accepted for compatibility with the other step methods. This step uses one thread.
    """

    name = "virtual_gibbs"
    default_tune_steps = 100

    def __init__(
        self,
        vars: Sequence[TensorVariable],
        *,
        model: pm.Model | None = None,
        sweep_count: int = 3,
        threads: int = 1,
    ) -> None:
        model = pm.modelcontext(model)
        self.vars = [model.rvs_to_values[model[name]] for name in VIRTUAL_MIXTURE_STEP_VARIABLES]
        self.var_names = [variable.name for variable in self.vars]
        self.sweep_count = sweep_count
        self.data = get_model_data(model)
        self.boxes = build_support_boxes(self.data["concentration"])
        # The fractions sum to 1, so their covariance is singular and has no Cholesky factor.
        eigenvalues, eigenvectors = np.linalg.eigh(self.boxes.covariance)
        self.fraction_covariance_roots = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[:, None]
        identity = np.eye(len(self.boxes.support_mask), dtype=np.float32)
        self.support_indicators = np.ascontiguousarray(
            identity[:, self.boxes.support_index]
        )  # (support, box)

    def step(self, point: Point) -> tuple[Point, list[dict[str, float]]]:
        """Return the point after `sweep_count` sweeps, and empty statistics."""
        parameters = self.decode_point(point)
        for _ in range(self.sweep_count):
            parameters = self._run_sweep(parameters)
        return point | self.encode_parameters(parameters), [{}]

    def constrain_point(self, point: Point) -> Point:
        """Invert PyMC's simplex and Cholesky transforms, which the model keeps for NUTS."""
        logits, means, packed_cholesky = (point[name] for name in self.var_names)
        class_count, component_count = means.shape
        rows, columns = np.tril_indices(component_count)
        diagonal = np.arange(component_count)
        cholesky = np.zeros((class_count, component_count, component_count))
        cholesky[:, rows, columns] = packed_cholesky
        cholesky[:, diagonal, diagonal] = np.exp(packed_cholesky[:, rows == columns])
        return {
            "cell_weight": special.softmax(np.append(logits, -logits.sum())),
            "class_mean": means,
            "class_precision": cholesky @ cholesky.mT,
        }

    def transform_point(self, values: Point) -> Point:
        """Apply PyMC's transforms to `values`. This is the inverse of `constrain_point`."""
        means = values["class_mean"]
        rows, columns = np.tril_indices(means.shape[1])
        packed_cholesky = np.linalg.cholesky(values["class_precision"])[:, rows, columns]
        packed_cholesky[:, rows == columns] = np.log(packed_cholesky[:, rows == columns])
        log_weights = np.log(values["cell_weight"])
        logits = (log_weights - log_weights.mean())[:-1]
        return dict(zip(self.var_names, (logits, means, packed_cholesky), strict=True))

    def decode_point(self, point: Point) -> MixtureParameters:
        """Convert a transformed `point` to parameters."""
        values = self.constrain_point(point)
        return MixtureParameters(
            weights=values["cell_weight"],
            means=values["class_mean"],
            covariances=np.linalg.inv(values["class_precision"]),
            concentration=self.data["concentration"],
            boxes=self.boxes,
        )

    def encode_parameters(self, parameters: MixtureParameters) -> Point:
        """Convert `parameters` to a transformed point."""
        values = {
            "cell_weight": parameters.weights,
            "class_mean": parameters.means,
            "class_precision": np.linalg.inv(parameters.covariances),
        }
        return self.transform_point(values)

    def _run_sweep(self, parameters: MixtureParameters) -> MixtureParameters:
        """Draw the weights, the latent variables, the class covariances and the class means, in turn."""
        box_means, box_covariances = compute_box_moments(self.boxes, parameters.means, parameters.covariances)
        whiteners = np.linalg.inv(np.linalg.cholesky(box_covariances))
        log_constants = self.boxes.log_mass + np.log(np.diagonal(whiteners, axis1=1, axis2=2)).sum(1)
        box_likelihoods = tabulate_boxes(
            to_lanes(self.data["observed_scores"]),
            np.ascontiguousarray(box_means, np.float32),
            np.ascontiguousarray(whiteners, np.float32),
            np.ascontiguousarray(log_constants, np.float32),
        )
        weights = self._draw_weights(self.support_indicators @ box_likelihoods, parameters.weights)
        box_indices = self._draw_categories(box_likelihoods, weights[self.boxes.support_index])
        fractions, signals = self._draw_latent_variables(parameters, box_indices, whiteners.mT @ whiteners)
        covariances = self._draw_covariances(box_indices, signals)
        return MixtureParameters(
            weights=weights,
            means=self._draw_means(box_indices, fractions, covariances),
            covariances=covariances,
            concentration=parameters.concentration,
            boxes=self.boxes,
        )

    def _draw_categories(self, likelihoods: Float32Array, weights: Vector) -> IndexArray:
        """Draw a category per pixel, with odds of `weights` times `likelihoods` (block, category, lane)."""
        key = self.rng.integers(2**64, dtype=np.uint64)
        padded_indices = draw_indices(key, likelihoods, weights.astype(np.float32))
        return np.asarray(padded_indices[: len(self.data["observed_scores"])])

    def _draw_weights(self, support_likelihoods: Float32Array, weights: Vector) -> Vector:
        """Alternate between drawing the pixels' supports and the weights, and return the last weights."""
        for _ in range(WEIGHT_UPDATES_PER_SWEEP):
            support_indices = self._draw_categories(support_likelihoods, weights)
            weights = self.rng.dirichlet(1 + np.bincount(support_indices, minlength=len(weights)))
        return weights

    def _draw_latent_variables(
        self, parameters: MixtureParameters, box_indices: IndexArray, box_precisions: FloatArray
    ) -> tuple[Matrix, FloatArray]:
        """Draw fractions (pixel, class) and centred signals (class, pixel, component), given the boxes.

        They are drawn from the prior and then conditioned on the pixel by Matheron's rule.
        """
        scores = self.data["observed_scores"]
        class_count = len(parameters.means)
        rms_fractions = np.sqrt(self.boxes.mean_squares).take(box_indices, 0)
        roots = self.fraction_covariance_roots.take(box_indices, 0)
        fractions = np.einsum("pij,pj->pi", roots, self.rng.standard_normal((len(box_indices), class_count)))
        fractions += self.boxes.mean.take(box_indices, 0)
        standard_normal = self.rng.standard_normal((class_count, *scores.shape))
        signals = standard_normal @ np.linalg.cholesky(parameters.covariances).mT

        residuals = scores - fractions @ parameters.means - np.einsum("pk,kpi->pi", rms_fractions, signals)
        weighted_residuals = np.einsum("pij,pj->pi", box_precisions.take(box_indices, 0), residuals)
        fraction_covariances = self.boxes.covariance.take(box_indices, 0)
        fractions += np.einsum("pij,pj->pi", fraction_covariances, weighted_residuals @ parameters.means.T)
        return fractions, signals + rms_fractions.T[:, :, None] * (
            weighted_residuals @ parameters.covariances
        )

    def _draw_covariances(self, box_indices: IndexArray, signals: FloatArray) -> FloatArray:
        """Draw each class's covariance, given its `signals` in the pixels whose support contains it."""
        is_present = self.boxes.support_mask[self.boxes.support_index[box_indices]]  # (pixel, class)
        present_signals = np.where(is_present.T[:, :, None], signals, 0.0)
        degrees_of_freedom = self.data["degrees"] + np.count_nonzero(is_present, axis=0)
        scatters = self.data["prior_scatter"] + present_signals.mT @ present_signals
        draws = [
            stats.invwishart.rvs(degrees, scatter, random_state=self.rng)
            for degrees, scatter in zip(degrees_of_freedom, scatters, strict=True)
        ]
        return np.reshape(draws, scatters.shape)

    def _draw_means(self, box_indices: IndexArray, fractions: Matrix, covariances: FloatArray) -> Matrix:
        """Draw the class means (class, component), given the fractions and with the signals marginalised."""
        pixel_count, class_count = fractions.shape
        box_count = len(self.boxes.support_index)
        # Each pixel's a (a, y)', summed by box with a sparse indicator matrix (box, pixel).
        products = fractions[:, :, None] * np.c_[fractions, self.data["observed_scores"]][:, None]
        box_indicators = sparse.csc_array(
            (np.ones(pixel_count), box_indices, np.arange(pixel_count + 1)), (box_count, pixel_count)
        )
        box_sums = (box_indicators @ products.reshape(pixel_count, -1)).reshape(box_count, class_count, -1)
        precision, information = build_mean_normal_equations(
            self.boxes,
            covariances,
            fraction_products=box_sums[:, :, :class_count],
            cross_products=box_sums[:, :, class_count:],
            prior_mean=self.data["library_mean"],
            prior_sd=self.data["mean_sd"],
        )
        information += np.linalg.cholesky(precision) @ self.rng.standard_normal(len(information))
        return np.asarray(np.linalg.solve(precision, information)).reshape(class_count, -1)
