"""The Gibbs step of NMF when another step samples the noise, as in the fourth notebook."""

import numpy as np

from bayesunmix.inference.steps.nmf import VolumeGibbs
from bayesunmix.models import volume_nmf
from bayesunmix.simulation.spectra import simulate_uniform_mixtures


def test_step_moves_endmembers_out_of_their_initial_span(interpreted):
    """Only the full conditional of an endmember can do so; the other moves stay within the span."""
    with volume_nmf(simulate_uniform_mixtures(30, 12, 3)[0], n_endmembers=3) as model:
        step = VolumeGibbs([model["abundances"], model["unknown_endmembers"]])
    step.setup_chain(np.random.default_rng(0), 0, 1)
    initial_point = model.initial_point()
    next_point, _ = step.step(initial_point)
    endmembers = [
        step.point_codec.read_value(point, "unknown_endmembers") for point in (initial_point, next_point)
    ]
    assert np.linalg.matrix_rank(np.vstack(endmembers), 1e-5) == 6
