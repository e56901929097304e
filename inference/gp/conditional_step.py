"""The step method of the field alone, for a block whose global variables another step sets.

The unknown constant mean of the field is one of the global variables. If each block sampled its own,
the two sides of a wide gap would be filled inconsistently.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from bayesunmix.core.types import Float32Array, FloatArray, Matrix, Point, Vector
from bayesunmix.inference.gp.likelihood import FieldLikelihood, PaddedField, pad_field
from bayesunmix.inference.gp.prior import FieldPrior
from bayesunmix.inference.gp.step import FieldGibbs
from bayesunmix.inference.steps.model_access import ModelValues
from bayesunmix.models.distributions.matern_lattice import FIELD_MEAN_SD, MaternLattice


class CentredLattice(MaternLattice):
    """The lattice prior of a field from which the constant mean has been subtracted."""

    @cached_property
    def mean_variances(self) -> Matrix:
        """Zeros (y, x): the mean adds no variance to any DCT coefficient."""
        return np.zeros(self.shape)


class CentredFieldLikelihood(FieldLikelihood):
    """The likelihood of a field from which `field_mean` (ratio, 1) has been subtracted."""

    field_mean: Float32Array

    def _to_uncentred(self, field: PaddedField) -> PaddedField:
        return field + self.field_mean


def draw_field_mean(rng: np.random.Generator, prior: FieldPrior, values: ModelValues) -> Vector:
    """Draw the constant mean (ratio,) of the field from its normal conditional, given the field."""
    field = values["field"]
    sample_means = field.mean((1, 2), dtype=float)
    unit_variance = prior.compute_unit_variances(values.get("length_scale"))[0, 0]
    sample_mean_variance = values["amplitude"] ** 2 * unit_variance / field[0].size
    shrinkage = FIELD_MEAN_SD**2 / (FIELD_MEAN_SD**2 + sample_mean_variance)
    return np.asarray(rng.normal(shrinkage * sample_means, FIELD_MEAN_SD * np.sqrt(1 - shrinkage)))


class ConditionalFieldStep(FieldGibbs):
    """Sample the field given the point's other values and `field_mean_draws` (chain, draw, ratio).

    A new draw of the mean takes effect when the other global variables change. Chains must run
    sequentially.
    """

    likelihood: CentredFieldLikelihood

    def __init__(
        self, vars: Sequence[TensorVariable], field_mean_draws: FloatArray, *, model: pm.Model, threads: int
    ) -> None:
        super().__init__(vars, model=model, threads=threads)
        self.field_mean_draws = field_mean_draws[..., None].astype(np.float32)
        self.chain_index = -1
        lattice = self.prior.lattice
        self.prior = FieldPrior(CentredLattice(lattice.shape, lattice.smoothness), threads)
        self.likelihood = CentredFieldLikelihood(
            self.data["observed_scores"],
            self.data["observed_pixel_indices"],
            self.prior.pixel_count,
            self.class_count,
            threads,
        )

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        """Reset the adaptation, and select the next chain of `field_mean_draws`."""
        super().setup_chain(rng, tune, draws)
        self.chain_index += 1
        self.values = {}  # without "class_mean", warm-up builds no mass matrix for it

    def step(self, point: Point) -> tuple[Point, list[dict[str, float]]]:
        """Update the field once, and return the new point and the sampler statistics."""
        names = list(self.point_codec.point_keys)
        if self.point_codec.has_changed(point, self.previous_point, names):
            values = self.data | self.point_codec.read_values(point, names)
            draw_index = max(self.iteration - self.warmup_count, 0)
            field_mean = self.field_mean_draws[self.chain_index, draw_index]
            self.field = pad_field(values["field"]) - field_mean
            self.likelihood.field_mean = field_mean
            self.prior.set_parameters(values)
            self.likelihood.set_parameters(values)
        stats = self._update_field()
        self._increment_iteration()
        field = self.prior.to_grid(self.field + self.likelihood.field_mean)
        self.previous_point = self.point_codec.encode_point(point, {"field": field})
        return self.previous_point, [stats]
