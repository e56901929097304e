"""The stored form of a fitted virtual mixture, which is FCA's variant "paper"."""

import numpy as np

from bayesunmix.inference import model_schema
from bayesunmix.inference.virtual_mixture.conditional import VirtualMixtureConditionalSampler
from bayesunmix.models.distributions.dirichlet_boxes import DirichletBoxes
from bayesunmix.result.schema import StoredValues, VariableSpec

STORED_VARIABLES = {
    **model_schema.SUBSPACE_VARIABLES,
    "concentration": VariableSpec("endmember"),
    "is_point_estimate": VariableSpec(dtype=bool),
    "support_mask": VariableSpec("support endmember", bool),
    "support_bin_count": VariableSpec("support", int),
    "box_support_index": VariableSpec("box", int),
    "box_log_mass": VariableSpec("box"),
    "box_mean": VariableSpec("box endmember"),
    "box_second_moment": VariableSpec("box endmember other_endmember"),
    "support_weight_draws": VariableSpec("chain draw support"),
    "class_mean_draws": VariableSpec("chain draw endmember component"),
    "class_covariance_draws": VariableSpec("chain draw endmember component other_component"),
}
STORED_NAME_BY_FIELD = {
    "weights": "support_weight_draws",
    "means": "class_mean_draws",
    "covariances": "class_covariance_draws",
}


def encode_virtual_mixture(sampler: VirtualMixtureConditionalSampler) -> StoredValues:
    """Return the values of `STORED_VARIABLES` for `sampler`."""
    draws = {"weights": sampler.weights, "means": sampler.means, "covariances": sampler.covariances}
    return {
        **model_schema.encode_subspace(sampler.subspace),
        **model_schema.encode_draws(STORED_NAME_BY_FIELD, draws),
        "concentration": sampler.concentration,
        "is_point_estimate": sampler.is_point_estimate,
        "support_mask": sampler.boxes.support_mask,
        "support_bin_count": sampler.boxes.bin_counts,
        "box_support_index": sampler.boxes.support_index,
        "box_log_mass": sampler.boxes.log_mass,
        "box_mean": sampler.boxes.mean,
        "box_second_moment": sampler.boxes.second_moment,
    }


def _decode_boxes(values: StoredValues) -> DirichletBoxes:
    """Return the stored quadrature rule. Its indices are validated, because the kernels check no bounds."""
    boxes = DirichletBoxes(
        support_mask=values["support_mask"],
        bin_counts=values["support_bin_count"],
        support_index=values["box_support_index"],
        log_mass=values["box_log_mass"],
        mean=values["box_mean"],
        second_moment=values["box_second_moment"],
    )
    box_counts = np.bincount(boxes.support_index)
    expected_counts = boxes.bin_counts ** (boxes.support_mask.sum(1) - 1)
    if not np.array_equal(box_counts, expected_counts):
        raise ValueError(
            f"'box_support_index' does not match 'support_mask' and 'support_bin_count': it has "
            f"{box_counts.tolist()} boxes per support; expected {expected_counts.tolist()}"
        )
    decreasing_indices = np.flatnonzero(np.diff(boxes.support_index) < 0)
    if len(decreasing_indices):
        raise ValueError(
            f"'box_support_index' decreases after index {decreasing_indices[0]}; expected ascending order"
        )
    return boxes


def decode_virtual_mixture(values: StoredValues) -> VirtualMixtureConditionalSampler:
    """Return the sampler that `encode_virtual_mixture` stored as `values`."""
    boxes = _decode_boxes(values)
    draws = model_schema.decode_draws(STORED_NAME_BY_FIELD, values, required=STORED_NAME_BY_FIELD)
    return VirtualMixtureConditionalSampler(
        *model_schema.decode_common_fields(values),
        subspace=model_schema.decode_subspace(values),
        weights=draws["weights"],
        means=draws["means"],
        covariances=draws["covariances"],
        concentration=values["concentration"],
        boxes=boxes,
        is_point_estimate=values["is_point_estimate"],
    )


VIRTUAL_MIXTURE_SCHEMA = model_schema.ModelSchema(
    "virtual_mixture",
    VirtualMixtureConditionalSampler,
    STORED_VARIABLES,
    encode_virtual_mixture,
    decode_virtual_mixture,
)
