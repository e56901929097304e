"""NUTS on FCA with the supports summed out. It shares no transition code with the Gibbs sampler."""

from collections.abc import Callable, Mapping

import numpy as np
import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.core.progress import ProgressCallback
from bayesunmix.core.types import AnyArray, Matrix, Point
from bayesunmix.inference.config import SamplerConfig
from bayesunmix.inference.fca.gibbs.initialization import draw_initial_points
from bayesunmix.inference.fca.marginalized_model import build_marginalized_fca_model
from bayesunmix.inference.nuts import compile_nuts, run_nuts
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.distributions.sparse_simplex import enumerate_supports
from bayesunmix.models.fca.model import FCAPriors

MAX_NUTS_CLASS_COUNT = 6  # the number of supports is exponential in the number of classes
MIN_INITIAL_AMOUNT = 0.05  # NUTS samples the logarithms of the amounts, so none may start at 0


def validate_nuts_input(unmixing_input: UnmixingInput, has_mrf: bool) -> None:
    """Raise `InputError` if the supports cannot be summed out: under an MRF, or with too many classes."""
    if has_mrf:
        raise InputError(
            "sampler='nuts' cannot be combined with context='mrf': NUTS cannot marginalise supports that "
            "depend on neighbouring pixels; use sampler='gibbs'"
        )
    class_count = len(unmixing_input.class_names)
    if class_count > MAX_NUTS_CLASS_COUNT:
        raise InputError(
            "sampler='nuts' sums over every subset of the classes, and accepts "
            f"at most {MAX_NUTS_CLASS_COUNT} classes, but there are {class_count}; use sampler='gibbs'"
        )


def _concatenate_chains(chains: list[xr.Dataset]) -> xr.Dataset:
    return xr.concat(chains, "chain").assign_coords(chain=np.arange(len(chains)))


def sample_marginalized_nuts(
    rng: np.random.Generator,
    scores: Matrix,
    priors: FCAPriors,
    upstream_draws: Mapping[str, AnyArray],
    sampler_config: SamplerConfig,
    on_draw: Callable[[Point], None],
    on_progress: ProgressCallback,
) -> tuple[xr.Dataset, xr.Dataset]:
    """Return the posterior of the global variables, and the NUTS statistics.

    `on_draw` receives `abundances`, with supports drawn from their conditional distribution. Each chain
    fixes the variables in `upstream_draws` (chain, draw, ...) at its first draw.
    """
    class_count = len(priors.endmember_names)
    supports = enumerate_supports(class_count)

    def emit_abundances(point: Point) -> None:
        log_odds = point["cell_log_odds"]
        support_indices = np.argmax(log_odds + rng.gumbel(size=log_odds.shape), axis=1)
        amounts = point["amounts"] * supports[support_indices]
        on_draw({"abundances": amounts / amounts.sum(1, keepdims=True)})

    model = build_marginalized_fca_model(scores, priors)
    initial_points = draw_initial_points(rng, model, upstream_draws, sampler_config.chains)
    compiled_model = compile_nuts(model)
    posteriors = []
    statistics = []
    for initial_point in initial_points:
        initial_point["amounts"] = class_count * initial_point.pop("abundances") + MIN_INITIAL_AMOUNT
        fixed_values = {name: initial_point.pop(name) for name in upstream_draws}
        posterior, chain_statistics = run_nuts(
            rng,
            model,
            [initial_point],
            sampler_config.tune,
            sampler_config.draws,
            emit_abundances,
            lambda _increment: None,
            compiled_model.with_data(**fixed_values),
        )
        for name, value in fixed_values.items():
            posterior[name] = ("chain", "draw"), np.full((1, sampler_config.draws), value)
        posteriors.append(posterior)
        statistics.append(chain_statistics)
        on_progress(1 / sampler_config.chains)
    return _concatenate_chains(posteriors), _concatenate_chains(statistics)
