"""`steps_for`: the handwritten step that samples a user's PyMC model."""

import pymc as pm
from pymc.step_methods.compound import BlockedStep
from pytensor.graph.traversal import ancestors

from bayesunmix.core.errors import InputError
from bayesunmix.inference.parallel import count_available_cores
from bayesunmix.inference.registry import load_model_specs
from bayesunmix.inference.spec import StepSpec


def _find_step_spec(model: pm.Model) -> StepSpec:
    factor_names = {factor.name for factor in (*model.basic_RVs, *model.potentials)}
    free_names = sorted(variable.name for variable in model.free_RVs)
    for spec in load_model_specs():
        if factor_names.issuperset(spec.step.required_factors) and spec.step.variables[0] in free_names:
            return spec.step
    raise InputError(
        f"the model with the free variables {free_names} has no handwritten steps; "
        "expected a model from bayesunmix.models"
    )


def steps_for(model: pm.Model) -> list[BlockedStep]:
    """Return the handwritten steps of a model from `bayesunmix.models`.

    Parameters
    ----------
    model : pymc.Model
        It may have added variables, to which `pm.sample` assigns NUTS.

    Returns
    -------
    list of pymc.step_methods.compound.BlockedStep
        The argument `step` of `pm.sample`.

    Raises
    ------
    InputError
        If the model is not recognised, or an added variable or potential changes the conditional
        distributions that the steps sample.
    """
    step_spec = _find_step_spec(model)
    factors = [*model.basic_RVs, *model.potentials]
    sampled_variables = [variable for variable in model.free_RVs if variable.name in step_spec.variables]
    known_names = (*step_spec.required_factors, *step_spec.optional_factors)
    known_factors = {*sampled_variables, *(factor for factor in factors if factor.name in known_names)}
    added_variables = set(model.basic_RVs) - known_factors
    for factor in factors:
        dependencies = set(ancestors(factor.owner.inputs)) | {factor}
        conflicts = dependencies & (added_variables if factor in known_factors else set(sampled_variables))
        if conflicts:
            raise InputError(
                f"{factor.name!r} depends on {min(variable.name for variable in conflicts)!r}, which changes "
                "the conditionals of the handwritten steps; remove it, or compute it from the draws"
            )
    return [step_spec.step_class(sampled_variables, model=model, threads=count_available_cores())]
