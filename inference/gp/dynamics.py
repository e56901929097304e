"""Hamiltonian dynamics of the whole field, by symmetric splitting integrators."""

from typing import NamedTuple

import numpy as np

from bayesunmix.inference.gp.kernels.pyramid import Pyramid, advance_leapfrog, draw_velocity
from bayesunmix.inference.gp.likelihood import FieldLikelihood, PaddedField
from bayesunmix.inference.gp.prior import FieldPrior

DIVERGENCE_THRESHOLD = 1e4  # change in kinetic energy per field value, in one velocity update


class SplittingIntegrator(NamedTuple):
    """The coefficients of the alternating velocity and position updates in one step."""

    velocity_coefficients: tuple[float, ...]
    position_coefficients: tuple[float, ...]

    def list_updates(self, step_count: int) -> list[tuple[float, float]]:
        """Return the (velocity, position) coefficients of `step_count` steps.

        The last velocity update of each step is merged with the first of the next.
        """
        first, *inner, last = self.velocity_coefficients
        merged = [*inner, first + last] * step_count
        velocity_coefficients = [first, *merged[:-1], last]
        position_coefficients = [*self.position_coefficients * step_count, 0.0]
        return list(zip(velocity_coefficients, position_coefficients, strict=True))


LEAPFROG = SplittingIntegrator(velocity_coefficients=(0.5, 0.5), position_coefficients=(1.0,))
# Blanes, Casas and Sanz-Serna (2014). Its energy error is far smaller than that of leapfrog.
THREE_STAGE_SPLITTING = SplittingIntegrator(
    velocity_coefficients=(0.11888011, 0.38111989, 0.38111989, 0.11888011),
    position_coefficients=(0.29619504, 0.40760992, 0.29619504),
)


def integrate_trajectory(
    rng: np.random.Generator,
    field: PaddedField,
    likelihood: FieldLikelihood,
    prior: FieldPrior,
    pyramid: Pyramid,
    integrator: SplittingIntegrator,
    step_size: float,
    step_count: int,
) -> tuple[PaddedField, float]:
    """Return the end of a trajectory from `field` and its log acceptance ratio, which is -inf if it diverges.

    `pyramid` is the inverse mass matrix. One step of `LEAPFROG` is a Langevin proposal.
    """
    field = field.copy()
    velocity = np.zeros_like(field)
    gradient = np.empty_like(field)
    draw_velocity(rng.integers(2**64, dtype=np.uint64), pyramid, velocity)
    updates = integrator.list_updates(step_count)
    log_ratio = 0.0
    for index, (velocity_coefficient, position_coefficient) in enumerate(updates):
        precision_product = prior.apply_precision(field)
        if index in (0, len(updates) - 1):
            log_likelihood = likelihood.compute_log_density(field, gradient)
            quadratic_form = np.sum(precision_product * field[:, : prior.pixel_count], dtype=float)
            log_density = log_likelihood - quadratic_form / 2
            log_ratio += -log_density if index == 0 else log_density
        else:
            likelihood.compute_gradient(field, gradient)
        kinetic_energy_change = advance_leapfrog(
            pyramid,
            gradient,
            precision_product,
            step_size * velocity_coefficient,
            step_size * position_coefficient,
            velocity,
            field,
        )
        log_ratio -= kinetic_energy_change
        if not abs(kinetic_energy_change) < DIVERGENCE_THRESHOLD * field.size:  # also true for NaN
            return field, -np.inf
    return field, log_ratio
