"""`GriddyGibbs`, against the model's `logp`."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayesunmix as bu
from bayesunmix.inference import GriddyGibbs
from bayesunmix.models import fractional_components
from bayesunmix.models.fca.model import build_fca_model
from tests.support import fca_reference
from tests.support.fca_cases import QUIET_SAMPLE_OPTIONS, build_fixed_priors


def compute_statistics(fractions, subclasses):
    return np.c_[fractions[:, 0], fractions[:, 0] ** 2, fractions > 0, subclasses == 0, subclasses == 1]


@pytest.mark.usefixtures("interpreted")
def test_draws_match_logp_on_grid():
    """With two classes, `logp` on a fine grid gives the posterior of each subclass and support."""
    rng = np.random.default_rng(3)
    values = fca_reference.add_subclasses(rng, fca_reference.draw_global_values(rng, 2, 4, 0.3, 0.7))
    priors = build_fixed_priors(values)
    scores = np.array([[0.7, 0.3]]) @ values["library_mean"]

    grid = np.r_[0, (np.arange(200) + 0.5) / 200, 1]
    grid_fractions = np.tile(np.c_[grid, 1 - grid], (3, 1))
    grid_subclasses = np.arange(3).repeat(len(grid))
    grid_model = build_fca_model(scores.repeat(len(grid_fractions), 0), priors)
    logp_terms = grid_model.compile_logp(sum=False)(
        {"abundances": grid_fractions, "subclass": grid_subclasses}
    )
    volumes = np.where(grid_fractions.max(1) == 1, 1, 1 / 200)  # a vertex has a point mass
    masses = special.softmax(sum(logp_terms) + np.log(volumes))

    with build_fca_model(scores.repeat(20, 0), priors) as model:
        step = GriddyGibbs(model.free_RVs)
        trace = pm.sample(128, tune=0, chains=8, cores=1, step=step, **QUIET_SAMPLE_OPTIONS)
    posterior = trace["posterior"]
    chain_means = [
        compute_statistics(fractions.reshape(-1, 2), subclasses.ravel()).mean(0)
        for fractions, subclasses in zip(
            posterior["abundances"].values, posterior["subclass"].values, strict=True
        )
    ]
    errors = np.mean(chain_means, axis=0) - masses @ compute_statistics(grid_fractions, grid_subclasses)
    assert np.all(np.abs(errors) <= stats.t.isf(5e-4, 7) * stats.sem(chain_means))
    assert trace["sample_stats"]["quadrature_share"].min() == 1


def test_mrf_and_global_variables_are_rejected(mixtures):
    cube = mixtures.spectra[:16].reshape(4, 4, -1)
    model = fractional_components(cube, mixtures.library, subclasses=1, context="mrf")
    with pytest.raises(bu.InputError, match="independent pixels"):
        GriddyGibbs([model["abundances"]], model=model)
    with pytest.raises(bu.InputError, match="noise_sd"):
        GriddyGibbs([model["abundances"], model["noise_sd"]], model=model)
