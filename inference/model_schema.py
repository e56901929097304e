"""How a model is stored in a result's group `fitted_model`, and the parts that several models share."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from bayesunmix.core.subspace import Subspace
from bayesunmix.inference.conditional import ConditionalSampler, GlobalDraws
from bayesunmix.models.fca.model import LogNormalPrior
from bayesunmix.result.schema import Schema, StoredValues, VariableSpec

SUBSPACE_VARIABLES = {"subspace_basis": VariableSpec("band component"), "subspace_scale": VariableSpec()}


@dataclass(frozen=True)
class ModelSchema:
    """The stored form of one `ConditionalSampler` subclass. Stored names do not follow its field names."""

    kind: str  # the value of the group's attribute `kind`
    record_type: type[ConditionalSampler]
    variables: Schema  # without `endmember`, `chain_count` and `draw_count`, which every model has
    encode: Callable[[Any], StoredValues]  # a value of None is not stored
    decode: Callable[[StoredValues], ConditionalSampler]


def decode_common_fields(values: StoredValues) -> tuple[list[str], int, int]:
    """Return the fields of the base class `ConditionalSampler`, in order."""
    return values["endmember"], values["chain_count"], values["draw_count"]


def encode_subspace(subspace: Subspace) -> StoredValues:
    return {"subspace_basis": subspace.basis, "subspace_scale": subspace.scale}


def decode_subspace(values: StoredValues) -> Subspace:
    return Subspace(values["subspace_basis"], values["subspace_scale"])


def specify_log_normal_priors(*names: str) -> dict[str, VariableSpec]:
    """Return the variables that store the log-normal priors of `names`."""
    specs = {"median": VariableSpec("endmember?"), "log_sd": VariableSpec()}
    return {f"{name}_prior_{parameter}": spec for name in names for parameter, spec in specs.items()}


def encode_log_normal_prior(name: str, prior: LogNormalPrior) -> StoredValues:
    return {f"{name}_prior_median": prior.median, f"{name}_prior_log_sd": prior.log_sd}


def decode_log_normal_prior(name: str, values: StoredValues) -> LogNormalPrior:
    return LogNormalPrior(values[f"{name}_prior_median"], values[f"{name}_prior_log_sd"])


def encode_draws(stored_names: Mapping[str, str], draws: GlobalDraws) -> StoredValues:
    """Return `draws` by their stored names; `stored_names` is keyed by the PyMC variables' names."""
    return {stored_names[name]: array for name, array in draws.items()}


def decode_draws(
    stored_names: Mapping[str, str],
    values: StoredValues,
    required: Collection[str],
    draws_per_global_draw: int = 1,
) -> dict[str, NDArray[Any]]:
    """Return the stored draws by their PyMC names, among them all that are `required`.

    Each array must cover `draw_count` pixel draws, at `draws_per_global_draw` per global draw.
    """
    draws = {
        name: values[stored] for name, stored in stored_names.items() if stored in values or name in required
    }
    _, chain_count, draw_count = decode_common_fields(values)
    for name, array in draws.items():
        if len(array) != chain_count or not 0 < draw_count <= array.shape[1] * draws_per_global_draw:
            raise ValueError(
                f"{stored_names[name]!r} has the shape {array.shape}, "
                f"which does not match chain_count={chain_count} and draw_count={draw_count}"
            )
    return draws
