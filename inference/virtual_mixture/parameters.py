"""One value of the global variables of a virtual mixture, and the pixel posteriors that it implies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from bayesunmix.core.types import FloatArray, IndexArray, Matrix, Vector
from bayesunmix.inference.virtual_mixture.kernels.abundances import (
    BoxLayout,
    MixtureTerms,
    find_fraction_modes,
)
from bayesunmix.models.distributions.dirichlet_boxes import (
    DirichletBoxes,
    compute_log_density_coefficients,
    compute_monomials,
    compute_within_class_covariances,
    normalize_in_place,
    split_into_chunks,
)

MIN_SUPPORT_WEIGHT = 1e-300  # added to each weight, so that its log is finite


@dataclass(frozen=True)
class MixtureParameters:
    """The global variables of a virtual mixture, in the units of the scores."""

    weights: Vector  # (support,)
    means: Matrix  # (class, component)
    covariances: FloatArray  # (class, component, component)
    concentration: Vector  # (class,): the Dirichlet parameter
    boxes: DirichletBoxes  # the quadrature rule for `concentration`

    @property
    def log_weights(self) -> Vector:
        """The log weight (support,) of each support."""
        return np.log(self.weights + MIN_SUPPORT_WEIGHT)

    @cached_property
    def log_density_coefficients(self) -> Matrix:
        """The matrix (monomial, box) that maps a pixel's monomials to log p(pixel, box)."""
        return np.asarray(
            compute_log_density_coefficients(self.boxes, self.log_weights, self.means, self.covariances)
        )

    @cached_property
    def kernel_classes(self) -> MixtureTerms:
        """The parameters as the contiguous arrays that the kernels take."""
        support_mask = self.boxes.support_mask
        # The log of each support's weight times the normalising constant of its Dirichlet density.
        log_constants = (
            self.log_weights
            + gammaln(support_mask @ self.concentration)
            - support_mask @ gammaln(self.concentration)
        )
        return MixtureTerms(
            np.ascontiguousarray(self.means),
            np.ascontiguousarray(self.covariances),
            self.concentration - 1,
            log_constants,
        )

    @property
    def kernel_layout(self) -> BoxLayout:
        """The indexing of the boxes, as the kernels take it."""
        boxes = self.boxes
        return BoxLayout(boxes.support_mask, boxes.bin_counts, boxes.first_box_index, boxes.support_index)

    def compute_box_posterior(self, scores: Matrix) -> tuple[Matrix, Vector]:
        """Return p(box | pixel) as (pixel, box), and log p(pixel), for `scores` (pixel, component)."""
        box_posterior = compute_monomials(scores) @ self.log_density_coefficients
        log_densities = normalize_in_place(box_posterior)
        return box_posterior, log_densities

    def compute_log_density(self, scores: Matrix) -> Vector:
        """Return the log density (pixel,) of `scores`, computed in chunks to limit memory."""
        chunks = split_into_chunks(scores, len(self.boxes.support_index))
        return np.concatenate([self.compute_box_posterior(chunk)[1] for chunk in chunks])

    def estimate_abundances(self, scores: Matrix) -> tuple[IndexArray, Matrix]:
        """Return each pixel's most probable support index, and the mode (pixel, class) on that support.

        A Dirichlet parameter below 1 makes the density infinite on the boundary, so it is raised to 1 here.
        """
        boxes = self.boxes
        chunk_box_indices = []
        for chunk in split_into_chunks(scores, len(boxes.support_index)):
            box_posterior = self.compute_box_posterior(chunk)[0]
            support_indices = np.add.reduceat(box_posterior, boxes.first_box_index, axis=1).argmax(1)
            is_in_support = boxes.support_index == support_indices[:, None]
            chunk_box_indices.append(np.where(is_in_support, box_posterior, 0.0).argmax(1))
        box_indices = np.concatenate(chunk_box_indices)
        fractions = boxes.mean[box_indices]
        bounded_terms = self.kernel_classes._replace(exponents=np.maximum(self.concentration - 1, 0))
        find_fraction_modes(bounded_terms, scores, fractions)
        return boxes.support_index[box_indices], fractions


def build_mean_normal_equations(
    boxes: DirichletBoxes,
    covariances: FloatArray,
    fraction_products: FloatArray,
    cross_products: FloatArray,
    prior_mean: Matrix,
    prior_sd: Vector,
) -> tuple[Matrix, Vector]:
    """Return the conditional precision of the flattened class means, and its product with their mean.

    Given the fractions a, the class means are the coefficients of a linear regression of the scores y.
    `fraction_products` (box, class, class) and `cross_products` (box, class, component) are each box's sums
    of a a' and of a y'.
    """
    box_precisions = np.linalg.inv(compute_within_class_covariances(boxes, covariances))
    likelihood_precision = np.tensordot(fraction_products, box_precisions, (0, 0)).transpose(0, 2, 1, 3)
    prior_precision = np.repeat(prior_sd**-2.0, prior_mean.shape[1])
    precision = likelihood_precision.reshape(prior_mean.size, prior_mean.size) + np.diag(prior_precision)
    information = (
        np.sum(cross_products @ box_precisions, axis=0).ravel() + prior_precision * prior_mean.ravel()
    )
    return precision, information
