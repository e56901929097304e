"""FCA with the supports marginalised, so that NUTS can sample all of its variables."""

import pymc as pm
import pytensor.tensor as pt

from bayesunmix.core.types import Matrix
from bayesunmix.inference.fca.student_t_op import compute_student_t_log_densities
from bayesunmix.models.distributions.sparse_simplex import (
    compute_log_support_probabilities,
    enumerate_supports,
)
from bayesunmix.models.fca.model import DEGREES_OF_FREEDOM, FCAPriors, add_global_variables


def build_marginalized_fca_model(scores: Matrix, priors: FCAPriors) -> pm.Model:
    """Return a continuous model with the posterior of `build_fca_model`, for `scores` (pixel, component).

    Each pixel has an independent exponential amount of every class. The normalised amounts of any support
    are uniform on its face of the simplex, so one set of amounts parametrises all supports.
    """
    class_count = len(priors.endmember_names)
    support_mask = enumerate_supports(class_count)
    support_count = len(support_mask)
    with pm.Model() as model:
        tensors = add_global_variables(scores, priors, for_nuts=True)
        amounts = pm.Exponential("amounts", 1.0, dims=("pixel", "endmember"))
        support_amounts = amounts[:, None, :] * support_mask  # (pixel, support, class)
        fractions = (support_amounts / support_amounts.sum(2, keepdims=True)).reshape((-1, class_count))
        weights, matrices = tensors.build_scale_terms(fractions)
        log_likelihood = compute_student_t_log_densities(
            weights=weights,
            mean=fractions @ tensors.mean,
            brightness_variance=tensors.brightness_variance,
            matrices=matrices,
            points=pt.repeat(model["observed_scores"], support_count, axis=0),
            degrees_of_freedom=DEGREES_OF_FREEDOM,
        )
        log_prior = compute_log_support_probabilities(tensors.prevalence, support_mask)
        log_joint = model["power"] * log_likelihood.reshape((-1, support_count)) + log_prior
        pm.Deterministic("cell_log_odds", log_joint)
        pm.Potential("summed_cells", pt.logsumexp(log_joint, axis=1), dims="pixel")
    return model
