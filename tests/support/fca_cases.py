"""Inputs and measurements that several tests of FCA share."""

import json
from typing import NamedTuple

import numpy as np

import bayesunmix as bu
from bayesunmix.diagnostics import score
from bayesunmix.inference.fca.parameters import SCALE_VARIABLES, FCAParameters
from bayesunmix.models.fca.class_moments import ClassMoments
from bayesunmix.models.fca.model import FCAPriors, LogNormalPrior
from bayesunmix.models.fca.subclasses import Subclasses
from tests.support import fca_reference
from tests.support.options import SEEDED_OPTIONS

MEDIUM_RUN_OPTIONS = SEEDED_OPTIONS | {"draws": 50, "tune": 20}
QUIET_SAMPLE_OPTIONS = {"random_seed": 0, "quiet": True, "compute_convergence_checks": False}  # of pm.sample
GAIN_ERROR = 1 + 0.15 * np.sin(np.linspace(0, 7, 40))  # (band,)

# The error scale, true fractions and tempering exponent of one pixel.
SINGLE_PIXEL_CASES = {
    "wide": (0.3, [0.5, 0.3, 0.2], 1.0),
    "tempered": (0.2, [0.1, 0.9, 0.0], 0.5),
    "narrow, near an edge": (0.01, [0.62, 0.005, 0.375], 1.0),
    "very narrow": (0.001, [0.21, 0.47, 0.32], 1.0),
    "very narrow, near a vertex": (0.001, [0.997, 0.002, 0.001], 1.0),
}


class SinglePixelCase(NamedTuple):
    """One pixel of three classes, with its posterior from the reference quadrature."""

    parameters: FCAParameters
    scores: np.ndarray  # (1, component)
    nodes: np.ndarray  # (node, class)
    masses: np.ndarray  # (node,)
    log_density: float


def build_single_pixel_case(name, has_discrepancy=True):
    """Return the case `name` of `SINGLE_PIXEL_CASES`."""
    error_scale, true_fractions, tempering_exponent = SINGLE_PIXEL_CASES[name]
    true_fractions = np.array(true_fractions)
    rng = np.random.default_rng(5)
    values = fca_reference.draw_global_values(rng, 3, 6, error_scale, tempering_exponent)
    if not has_discrepancy:
        del values["discrepancy"]
    means, scale_matrices = fca_reference.compute_moments(values, true_fractions[None])
    scores = rng.multivariate_normal(means[0], scale_matrices[0])
    posterior = fca_reference.integrate_posterior(values, scores, true_fractions, error_scale)
    return SinglePixelCase(FCAParameters.from_values(values), scores[None], *posterior)


def build_fixed_priors(values):
    """Return priors that fix every global variable at the reference `values`."""
    subclasses = None
    if "subclass_weight" in values:
        subclasses = Subclasses(
            values["subclass_weight"], values["subclass_mean"], values["subclass_scatter"]
        )
    return FCAPriors(
        endmember_names=[f"class_{index}" for index in range(len(values["prevalence"]))],
        class_moments=ClassMoments(values["library_mean"], values["class_scatter"], values["class_shape"]),
        **{name: LogNormalPrior(values[name]) for name in SCALE_VARIABLES},
        tempering_exponent=values["power"],
        prevalence_bounds=(values["prevalence"], values["prevalence"]),
        subclasses=subclasses,
        discrepancy=values["discrepancy"],
    )


def read_cover_classes():
    """Return the spectra of the built-in library "cover", by class name."""
    library = bu.read_library("cover")
    labels = library["endmember"].values
    return {str(label): library.values[labels == label].astype(float) for label in np.unique(labels)}


def read_settings(result):
    return json.loads(result.attrs["settings"])


def score_result(result, true_fractions):
    """Return the scores of the result's first pixels against `true_fractions` (pixel, class)."""
    draws = result["draws"]["abundances"].values
    pixel_draws = draws.reshape(len(draws), -1, draws.shape[-1])
    return score(pixel_draws[:, : len(true_fractions)], true_fractions)


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))
