"""The Metropolis moves of the fractions, against quadrature and against the joint distribution."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bayesunmix.inference.fca.gibbs.state import AbundanceState, AbundanceSweep, ProposalType
from bayesunmix.inference.fca.parameters import FCAParameters
from bayesunmix.inference.runners import advance_chain
from tests.support import fca_reference
from tests.support.fca_cases import SINGLE_PIXEL_CASES, build_single_pixel_case


def create_state(scores, parameters, fractions, subclass_indices=0):
    """Return a state at `fractions`. Its proposals are adapted elsewhere, so they do not depend on them."""
    state = AbundanceState(scores, parameters.class_count, threads=2)
    state.set_fractions(parameters.to_likelihood(), parameters.estimate_fractions(scores))
    state.update_surrogate()
    state.update_proposal_table(parameters.to_support_prior())
    state.set_fractions(parameters.to_likelihood(), fractions, subclass_indices)
    return state


def run_sweeps(rng, state, parameters, proposal_types, sweep_count):
    sweep = AbundanceSweep(rng, state, parameters.to_support_prior(), proposal_types)
    advance_chain([sweep], {}, sweep_count)
    return state.get_fractions()


@pytest.mark.parametrize(
    ("case_name", "proposal_types"),
    [
        *((name, [ProposalType.RANDOM_WALK]) for name in SINGLE_PIXEL_CASES),
        *((name, [ProposalType.INDEPENDENCE, ProposalType.RANDOM_WALK]) for name in SINGLE_PIXEL_CASES),
        ("wide", [ProposalType.INDEPENDENCE]),
        ("tempered", [ProposalType.INDEPENDENCE]),
    ],
)
def test_posterior_matches_quadrature(case_name, proposal_types):
    case = build_single_pixel_case(case_name)
    rng = np.random.default_rng(0)
    scores = case.scores.repeat(20_000, 0)  # each copy is an independent chain
    state = create_state(scores, case.parameters, case.parameters.estimate_fractions(scores, rng))
    draws = run_sweeps(rng, state, case.parameters, proposal_types, sweep_count=200)
    posterior_mean = case.masses @ case.nodes

    def compute_statistics(fractions):
        return np.c_[fractions, np.abs(fractions - posterior_mean), fractions > 0]

    expected = case.masses @ compute_statistics(case.nodes)
    standard_errors = np.sqrt(case.masses @ (compute_statistics(case.nodes) - expected) ** 2 / len(draws))
    assert np.all(np.abs(compute_statistics(draws).mean(0) - expected) <= 4 * standard_errors + 1e-7)


@pytest.mark.parametrize("proposal_type", ProposalType)
@pytest.mark.parametrize(
    ("class_count", "component_count", "error_scale"),
    [(2, 3, 0.3), (4, 3, 0.1), (5, 12, 0.02), (8, 10, 0.4), (12, 24, 0.2)],
)
def test_moves_preserve_joint_distribution(proposal_type, class_count, component_count, error_scale):
    """The fractions that generated the scores are an exact posterior draw, and must remain one."""
    rng = np.random.default_rng(class_count)
    values = fca_reference.draw_global_values(rng, class_count, component_count, error_scale)
    parameters = FCAParameters.from_values(values)
    initial_fractions, scores = fca_reference.simulate_pixels(rng, values, 20_000)
    state = create_state(scores, parameters, initial_fractions)
    final_fractions = run_sweeps(rng, state, parameters, [proposal_type], sweep_count=30)
    assert np.mean(np.abs(final_fractions - initial_fractions).max(1) > 1e-6) > 0.1
    assert final_fractions.min() >= 0
    np.testing.assert_allclose(final_fractions.sum(1), 1, atol=1e-6)

    def compute_statistics(fractions):
        support_sizes = np.count_nonzero(fractions, axis=1)
        log_likelihood = fca_reference.compute_log_likelihood(values, scores, fractions)
        return np.c_[
            fractions, fractions**2, fractions > 0, support_sizes, support_sizes == 1, log_likelihood
        ]

    changes = compute_statistics(final_fractions) - compute_statistics(initial_fractions)
    assert np.all(np.abs(changes.mean(0)) < 4.2 * stats.sem(changes))


@given(st.integers(0, 2**32 - 1), st.integers(2, 6), st.integers(1, 26), st.sampled_from([0.002, 0.05, 1.0]))
def test_subclass_log_likelihood_matches_reference(seed, class_count, component_count, error_scale):
    rng = np.random.default_rng(seed)
    values = fca_reference.draw_global_values(rng, class_count, component_count, error_scale, 0.7)
    values = fca_reference.add_subclasses(rng, values)
    fractions, scores = fca_reference.simulate_pixels(rng, values, 45)
    state = AbundanceState(scores, class_count, threads=1)
    state.set_fractions(FCAParameters.from_values(values).to_likelihood(), fractions, values["subclass"])
    log_weights = np.log(values["subclass_weight"][fractions.argmax(1), values["subclass"]])
    expected = 0.7 * fca_reference.compute_log_likelihood(values, scores, fractions) + log_weights
    assert np.ptp(state.log_likelihood.ravel()[:45] - expected) < 0.01  # equal up to a constant


@pytest.mark.parametrize("update_type", [*ProposalType, "subclass_draw"])
@pytest.mark.parametrize(("class_count", "component_count"), [(3, 4), (6, 10)])
def test_updates_preserve_joint_distribution_with_subclasses(update_type, class_count, component_count):
    rng = np.random.default_rng(class_count)
    values = fca_reference.draw_global_values(rng, class_count, component_count, 0.3)
    values = fca_reference.add_subclasses(rng, values)
    parameters = FCAParameters.from_values(values)
    initial_fractions, scores = fca_reference.simulate_pixels(rng, values, 10_000)
    state = create_state(scores, parameters, initial_fractions, values["subclass"])

    def compute_statistics():
        fractions = state.get_fractions()
        subclasses = state.get_subclasses()
        log_likelihood = fca_reference.compute_log_likelihood(
            values | {"subclass": subclasses}, scores, fractions
        )
        return np.c_[
            fractions,
            fractions > 0,
            fractions.max(1),
            subclasses,
            subclasses * fractions[:, 0],
            log_likelihood,
        ]

    initial_statistics = compute_statistics()
    if update_type == "subclass_draw":
        for _ in range(20):
            state.draw_subclasses(rng)
    else:
        run_sweeps(rng, state, parameters, [update_type], sweep_count=20)
    changes = compute_statistics() - initial_statistics
    assert np.mean(np.abs(changes).max(1) > 1e-5) > 0.1
    assert np.all(np.abs(changes.mean(0)) <= 4 * stats.sem(changes))
