"""Statistical checks of samplers: agreement of two posteriors, and simulation-based calibration."""

import arviz_stats as azs
import numpy as np
import xarray as xr
from scipy import stats

from bayesunmix.simulation.scoring import to_chain_array

TAIL_PROBABILITY = 1e-4  # of the largest z-score, with a Bonferroni correction


def _assert_same_means(first, second):
    """Assert that the means of two arrays (chain, draw, element) agree within Monte Carlo error."""
    difference = first.mean(("chain", "draw")) - second.mean(("chain", "draw"))
    z_scores = (difference / np.hypot(azs.mcse(first), azs.mcse(second))).values
    assert np.abs(z_scores).max() < stats.norm.isf(TAIL_PROBABILITY / z_scores.size)


def assert_same_posterior(first, second):
    """Assert that two sets of draws (chain, draw, ...) have equal means and mean absolute deviations."""
    first = to_chain_array(first)
    second = to_chain_array(second)
    pooled_mean = xr.concat([first, second], "draw").mean(("chain", "draw"))
    _assert_same_means(first, second)
    _assert_same_means(abs(first - pooled_mean), abs(second - pooled_mean))


def compute_truth_ranks(rng, step, truth, compute_statistics, draw_count, thinning, tune=20):
    """Return the rank of each statistic of the point `truth` among thinned draws of a chain started there."""
    step.setup_chain(rng, tune, draw_count * thinning)
    point = truth
    statistics = []
    for _ in range(tune + draw_count * thinning):
        point, _ = step.step(point)
        statistics.append(compute_statistics(point))
    thinned_statistics = np.array(statistics[tune + thinning - 1 :: thinning])
    return np.sum(thinned_statistics < compute_statistics(truth), axis=0)


def assert_uniform_ranks(ranks, draw_count, powers=(1, 2)):
    """Assert that the central moments `powers` of `ranks` (run, statistic) are those of uniform ranks."""
    uniform_ranks = (np.arange(draw_count + 1) + 0.5) / (draw_count + 1) - 0.5
    centred_ranks = uniform_ranks[np.asarray(ranks)]
    for power in powers:
        difference = np.mean(centred_ranks**power, axis=0) - np.mean(uniform_ranks**power)
        z_scores = difference / np.std(uniform_ranks**power) * np.sqrt(len(centred_ranks))
        assert np.abs(z_scores).max() < 4, f"z-scores of moment {power}: {z_scores}"
