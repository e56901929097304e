"""An HMC update of all facets of the simplex within its span, jointly with the pixels' weights.

An edge update integrates out the weights along one edge only. Where the endmembers are similar, the
weights are far more uncertain across the facets, and only this update mixes well.

The position is a matrix B that maps old weights to new ones, and old endmembers W to B⁻ᵀW. Each
leapfrog step multiplies B by a Cayley transform, which the opposite velocity inverts exactly.
"""

import math

import numpy as np
from scipy.linalg import helmert

from bayesunmix.core.types import Matrix
from bayesunmix.inference.kernels.nmf.endmembers import (
    SpectralPrior,
    compute_log_spectral_prior,
    compute_volume_gradient,
)
from bayesunmix.inference.kernels.nmf.facets import (
    SoftBarriers,
    evaluate_free_points,
    fill_free_points,
    recover_weights,
)
from bayesunmix.inference.kernels.nmf.line_updates import EndmemberState
from bayesunmix.inference.simd.blocks import BLOCKS_PER_GROUP
from bayesunmix.inference.steps.nmf.likelihood import compute_principal_axes
from bayesunmix.inference.steps.nmf.weights import WeightState

BARRIER_THICKNESS = 0.9  # in SDs of the weight that the barrier bounds
TRAJECTORY_LENGTH = 2.2  # in posterior SDs
MAX_STEP_COUNT = 12  # if a trajectory needs more, the update is disabled
INITIAL_STEP_SIZE = 0.5
MIN_RESTART_STEP_SIZE = 0.3  # after a calibration
MAX_STEP_SIZE = 1.2
MAX_VELOCITY = 0.5  # of any matrix element per step; a trajectory that exceeds it has diverged
TARGET_ACCEPTANCE = 0.8
LEARNING_RATE_EXPONENT = -0.7  # of the Robbins-Monro adaptation of the step size


def _compute_weight_covariance(precision: Matrix, brightness_precision: float) -> Matrix:
    """Return the covariance of a pixel's least-squares weights, which sum to 1 at a fixed brightness."""
    if brightness_precision:
        eigenvalues, eigenvectors = np.linalg.eigh(precision)
        axes = eigenvectors.T
    else:
        eigenvalues, axes = compute_principal_axes(precision, 0.0)
    return np.asarray(axes.T / np.maximum(eigenvalues, 1e-9 * eigenvalues.max()) @ axes)


def advance_position(position: Matrix, velocity: Matrix) -> Matrix:
    """Return `position` multiplied by the Cayley transform of `velocity`."""
    identity = np.eye(len(position))
    return np.asarray(np.linalg.solve(identity - velocity / 2, (identity + velocity / 2) @ position))


class SimplexTransformDensity:
    """The log posterior as a function of the position B, with the pixels' unconstrained points fixed."""

    def __init__(
        self,
        weights: WeightState,
        endmembers: EndmemberState,
        prior: SpectralPrior,
        barriers: SoftBarriers,
        brightness_precision: float,
    ) -> None:
        self.weights = weights
        self.endmembers = endmembers
        self.prior = prior
        self.barriers = barriers
        self.brightness_precision = brightness_precision
        self.covariance = _compute_weight_covariance(endmembers.precision, brightness_precision)
        self.identity = np.eye(len(endmembers.gram))
        self.previous_position = self.identity
        self.free_points = np.empty((3, *weights.values.shape), np.float32)
        weights.run_kernel(
            fill_free_points,
            weights.values,
            weights.gradients,
            self.covariance.astype(np.float32),
            barriers,
            self.free_points,
        )
        group_count = math.ceil(len(weights.values) / BLOCKS_PER_GROUP)
        self.group_log_densities = np.empty(group_count)
        self.group_gradients = np.empty((group_count, 2, *self.identity.shape))

    def _evaluate_pixel_terms(self, position: Matrix) -> tuple[float, Matrix]:
        """Return the log density of the unconstrained points, and its gradient."""
        covariance = position @ self.covariance @ position.T
        self.weights.run_kernel(
            evaluate_free_points,
            self.free_points,
            self.weights.pixel_count,
            np.asarray(position - self.identity, np.float32),
            np.asarray(position - self.previous_position, np.float32),
            np.asarray(covariance, np.float32),
            self.barriers,
            self.brightness_precision,
            self.group_log_densities,
            self.group_gradients,
        )
        self.previous_position = position
        point_gradient, covariance_gradient = self.group_gradients.sum(0)
        return self.group_log_densities.sum(), point_gradient - 2 * covariance_gradient @ covariance

    def _evaluate_prior(self, gram: Matrix) -> tuple[float, Matrix]:
        """Return the log prior of endmembers with the Gram matrix `gram`, and its gradient."""
        prior = self.prior
        workspace = np.empty((2, *gram.shape))
        log_prior = compute_log_spectral_prior(gram, prior, workspace[0])
        volume_gradient = np.empty_like(self.identity)
        compute_volume_gradient(gram, prior, workspace, volume_gradient)
        effective_precision = (
            2 * volume_gradient
            + prior.determinant_exponent * np.linalg.inv(gram + prior.ridge * self.identity)
            + prior.precision * self.identity
        )
        return log_prior, gram @ effective_precision

    def evaluate_density(self, position: Matrix) -> tuple[float, Matrix]:
        """Return the log density at B = `position`, and its gradient by V where B becomes (I + V) B."""
        endmembers = self.endmembers
        pixel_log_density, pixel_gradient = self._evaluate_pixel_terms(position)
        mixing = np.linalg.inv(position).T
        log_prior, prior_gradient = self._evaluate_prior(mixing @ endmembers.gram @ mixing.T)
        jacobian_exponent = self.weights.pixel_count - endmembers.spectra.shape[1]
        # The pixels with measured fractions keep their weights.
        fixed_linear = mixing @ endmembers.fixed_cross_products
        fixed_quadratic = mixing @ endmembers.precision @ mixing.T @ endmembers.fixed_moments
        log_density = (
            pixel_log_density
            + jacobian_exponent * np.linalg.slogdet(position)[1]
            + np.trace(fixed_linear - fixed_quadratic / 2)
            + log_prior
        )
        gradient = (
            pixel_gradient
            + jacobian_exponent * self.identity
            + prior_gradient
            + fixed_quadratic
            - fixed_linear
        )
        return log_density, gradient

    def store_weights(self) -> None:
        """Set the weights to those at the position that was evaluated last."""
        self.weights.run_kernel(recover_weights, self.free_points[2], self.barriers, self.weights.values)


class FacetMove:
    """The HMC update, tuned in warm-up. It is disabled if the posterior is too far from normal.

    The first `known_count` endmembers stay fixed, and with `sums_to_one` so do the weights' sums.
    """

    def __init__(self, class_count: int, known_count: int, sums_to_one: bool) -> None:
        row_basis = helmert(class_count) if sums_to_one else np.eye(class_count)
        # An orthonormal basis of the flattened velocities that satisfy both constraints.
        self.velocity_basis = np.kron(row_basis, np.eye(class_count)[known_count:])
        self.axes = self.velocity_basis  # the velocities of unit momenta, once calibrated
        self.barriers = SoftBarriers(*np.ones((2, class_count), np.float32))
        self.negative_hessian = np.empty(0)
        self.step_size = INITIAL_STEP_SIZE
        self.adaptation_count = 0

    @property
    def is_usable(self) -> bool:
        """Whether the update is calibrated, and a trajectory needs at most `MAX_STEP_COUNT` steps."""
        return self.negative_hessian.size > 0 and self.step_size * MAX_STEP_COUNT >= TRAJECTORY_LENGTH

    def calibrate_metric(
        self,
        weights: WeightState,
        endmembers: EndmemberState,
        prior: SpectralPrior,
        brightness_precision: float,
    ) -> None:
        """Set the barriers, and the mass matrix from the Hessian by central differences."""
        covariance = _compute_weight_covariance(endmembers.precision, brightness_precision)
        variances = np.diag(covariance).clip(1e-12, 1.0)
        thicknesses = BARRIER_THICKNESS * np.sqrt(variances)
        self.barriers = SoftBarriers(thicknesses.astype(np.float32), variances.astype(np.float32))
        density = SimplexTransformDensity(weights, endmembers, prior, self.barriers, brightness_precision)

        def compute_gradient(step: Matrix) -> Matrix:
            position = advance_position(density.identity, step.reshape(density.identity.shape))
            return density.evaluate_density(position)[1].ravel()

        is_first_calibration = self.negative_hessian.size == 0
        if is_first_calibration:
            steps = self.velocity_basis * np.sqrt(np.sqrt(variances.min()) / weights.pixel_count)
        else:
            steps = self.axes
        gradient_changes = np.array([compute_gradient(-step) - compute_gradient(step) for step in steps])
        differences = gradient_changes @ self.velocity_basis.T / 2
        if np.isfinite(differences).all():
            estimate = np.linalg.solve(steps @ self.velocity_basis.T, differences)
            self.negative_hessian = (
                estimate if is_first_calibration else (self.negative_hessian + estimate) / 2
            )
            eigenvalues, eigenvectors = np.linalg.eigh((self.negative_hessian + self.negative_hessian.T) / 2)
            masses = np.maximum(np.abs(eigenvalues), weights.pixel_count / len(variances))
            self.axes = (eigenvectors / np.sqrt(masses)).T @ self.velocity_basis
        self.step_size = max(self.step_size, MIN_RESTART_STEP_SIZE)
        self.adaptation_count = 0

    def _integrate_dynamics(
        self, rng: np.random.Generator, density: SimplexTransformDensity
    ) -> tuple[Matrix, float]:
        """Return the end of a leapfrog trajectory from the identity, and its log acceptance ratio."""
        position = density.identity
        momentum = rng.standard_normal(len(self.axes))
        step_count = max(int(TRAJECTORY_LENGTH / self.step_size + rng.random()), 1)
        step_size = self.step_size * rng.uniform(0.8, 1.2)
        log_density, gradient = density.evaluate_density(position)
        initial_energy = momentum @ momentum / 2 - log_density
        for _ in range(step_count):
            momentum += step_size / 2 * self.axes @ gradient.ravel()
            velocity = step_size * (momentum @ self.axes).reshape(position.shape)
            if not np.abs(velocity).max() < MAX_VELOCITY:  # also true for NaN
                log_density = -np.inf
                break
            position = advance_position(position, velocity)
            log_density, gradient = density.evaluate_density(position)
            momentum += step_size / 2 * self.axes @ gradient.ravel()
        log_ratio = initial_energy + log_density - momentum @ momentum / 2
        return position, float(np.nan_to_num(log_ratio, nan=-np.inf))

    def _adapt_step_size(self, acceptance_probability: float) -> None:
        self.adaptation_count += 1
        learning_rate = (self.adaptation_count + 2) ** LEARNING_RATE_EXPONENT
        factor = np.exp((acceptance_probability - TARGET_ACCEPTANCE) * learning_rate)
        self.step_size = min(self.step_size * factor, MAX_STEP_SIZE)

    def run_trajectory(
        self,
        rng: np.random.Generator,
        weights: WeightState,
        endmembers: EndmemberState,
        prior: SpectralPrior,
        brightness_precision: float,
        is_tuning: bool,
    ) -> bool:
        """Run one HMC trajectory, and return whether it was accepted.

        If it was, `weights.values` and `endmembers.spectra` are updated in place.
        """
        density = SimplexTransformDensity(weights, endmembers, prior, self.barriers, brightness_precision)
        position, log_ratio = self._integrate_dynamics(rng, density)
        proposed_spectra = np.linalg.inv(position).T[prior.known_count :] @ endmembers.spectra
        is_within_support = np.all(proposed_spectra > prior.floor)
        acceptance_probability = np.exp(np.minimum(log_ratio, 0)) if is_within_support else 0.0
        if is_tuning:
            self._adapt_step_size(acceptance_probability)
        if rng.random() >= acceptance_probability:
            return False
        density.store_weights()
        endmembers.spectra[prior.known_count :] = proposed_spectra
        return True
