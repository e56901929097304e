"""The error of sampling a scene in two stages and in blocks, relative to one run on all its pixels."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

import bayesunmix as bu
from bayesunmix.core.types import FloatArray, Matrix
from bayesunmix.diagnostics import match_spectra, score
from bayesunmix.simulation.datasets import load_real_classes
from bayesunmix.simulation.scenes import mix_patches
from bayesunmix.simulation.spectra import add_noise, compute_class_means
from benchmarks.common import Rows, get_abundance_draws, get_abundance_mean, get_class_spectra, run_unmix

SCENE_SIDE = 120
BLOCK_SIDE = 40
# The global stage then reads a sample of the pixels, and the pixel stage has several blocks.
TILING_LIMITS = bu.ResourceLimits(
    max_in_memory_pixels=1, max_sample_pixels=2000, max_block_pixels=BLOCK_SIDE**2
)
RUN_OPTIONS = {
    "whole": {"seed": 0},
    "another seed": {"seed": 1},
    "tiles": {"seed": 1, "limits": TILING_LIMITS},
}


class TilingCase(NamedTuple):
    """A scene, and the options of `unmix` for it."""

    name: str
    spectra: Matrix  # (pixel, band)
    fractions: Matrix  # (pixel, endmember)
    endmembers: Matrix  # (endmember, band)
    options: dict[str, Any]


class FractionPosterior(NamedTuple):
    """The fractions of one run, in the order of the true endmembers."""

    mean: Matrix  # (pixel, endmember)
    rms_sd: float  # over all pixels and endmembers
    draws: FloatArray  # (draw, pixel, endmember)


def _iterate_cases() -> Iterator[TilingCase]:
    rng = np.random.default_rng(0)
    classes = load_real_classes("emit", 50)
    means = compute_class_means(classes)
    class_count = len(classes)

    scene = mix_patches(classes, 0, SCENE_SIDE)
    for name, options in (
        ("FCA, library", {"endmembers": scene.library}),
        ("FCA, blind", {"n_endmembers": class_count}),
        ("FCA, context", {"endmembers": scene.library, "context": "mrf"}),
    ):
        yield TilingCase(name, scene.spectra, scene.fractions, means, options)

    fractions = rng.dirichlet(np.ones(class_count), SCENE_SIDE**2)
    spectra = add_noise(rng, fractions @ means, snr_db=30)
    yield TilingCase("NMF, blind", spectra, fractions, means, {"n_endmembers": class_count, "model": "nmf"})

    white_noise = rng.standard_normal((SCENE_SIDE, SCENE_SIDE, class_count))
    field = gaussian_filter(white_noise, (5, 5, 0)).reshape(-1, class_count)
    fractions = softmax(field / field.std(), axis=1)
    spectra = add_noise(rng, fractions @ means, snr_db=10)
    yield TilingCase("GP, 10 dB", spectra, fractions, means, {"endmembers": means, "model": "gp"})


def _sample_fractions(case: TilingCase, run_options: dict[str, Any]) -> FractionPosterior:
    result = run_unmix(case.spectra.reshape(SCENE_SIDE, SCENE_SIDE, -1), **case.options, **run_options)
    class_order, _ = match_spectra(get_class_spectra(result), case.endmembers)
    return FractionPosterior(
        mean=get_abundance_mean(result).reshape(case.fractions.shape)[:, class_order],
        rms_sd=np.sqrt(np.mean(result["maps"]["abundance_sd"].values ** 2)),
        draws=get_abundance_draws(result).reshape(-1, *case.fractions.shape)[..., class_order],
    )


def benchmark_two_stage_error() -> Rows:
    """Compare a tiled run and another seed with a whole run. Differences are in posterior SDs."""
    block_starts = np.arange(BLOCK_SIDE, SCENE_SIDE, BLOCK_SIDE)
    edge_mask = np.isin(np.indices((SCENE_SIDE, SCENE_SIDE)), [block_starts - 1, block_starts]).any(0).ravel()
    for case in _iterate_cases():
        posteriors = {name: _sample_fractions(case, options) for name, options in RUN_OPTIONS.items()}
        reference = posteriors["whole"]
        for run_name, posterior in posteriors.items():
            squared_differences = ((posterior.mean - reference.mean) / reference.rms_sd) ** 2
            scores = score(posterior.draws, case.fractions)
            yield {
                "case": case.name,
                "run": run_name,
                "RMS difference": np.sqrt(squared_differences.mean()),
                "at block edges": np.sqrt(squared_differences[edge_mask].mean()),
                "SD ratio": posterior.rms_sd / reference.rms_sd,
                "rmse": scores["rmse"],
                "coverage": scores["coverage"],
                "SD of the mean fraction, in %": 100 * posterior.draws.mean(1).std(0).mean(),
            }


BENCHMARKS = {"two_stages": benchmark_two_stage_error}
