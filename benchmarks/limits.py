"""The time of each main kernel on one thread, relative to a lower bound.

The bound is the kernel's multiply-add count at the rate of a large float32 matrix product in BLAS, plus its
random numbers at the rate of the kernels' generator. It omits logarithms, square roots, table look-ups and
memory traffic, so no kernel can attain it.
"""

import timeit
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pymc as pm
from numba import njit

from bayesunmix.core.types import Point
from bayesunmix.inference import steps_for
from bayesunmix.inference.applied_result import AppliedResult
from bayesunmix.inference.fca import quadrature
from bayesunmix.inference.fca.gibbs.partition import get_simplex_partition
from bayesunmix.inference.fca.kernels.random_walk import draw_move_schedule
from bayesunmix.inference.fca.parameters import pack_support_prior
from bayesunmix.inference.gp.kernels.pyramid import advance_leapfrog, draw_velocity
from bayesunmix.inference.kernels.moments import compute_section_moments
from bayesunmix.inference.pixel_summary import SummaryRequest
from bayesunmix.inference.runners import advance_chain
from bayesunmix.inference.simd.blocks import LANE_COUNT, LaneArray, to_lanes
from bayesunmix.inference.simd.memory import store_lanes
from bayesunmix.inference.simd.uniform import draw_uniform_pair
from bayesunmix.inference.simd.vector import broadcast_scalar
from bayesunmix.inference.steps.nmf.weights import WeightState
from bayesunmix.inputs.cube import extract_valid_pixels
from bayesunmix.models import fractional_components, latent_field
from benchmarks.common import Rows, format_number, run_unmix
from benchmarks.overview.cases import SEED, simulate_dirichlet_mixtures, simulate_overview_scene

BAND_COUNT = 100
TIMING_REPEAT_COUNT = 9
WARMUP_COUNT = 8
KEPT_DRAW_COUNT = 40
MOMENT_DRAW_COUNT = 20
PYRAMID_CELLS_PER_PIXEL = 4 / 3  # summed over all levels


class KernelWorkload(NamedTuple):
    """One pass of a kernel over all pixels, and its operation counts per pixel."""

    name: str
    run_kernel: Callable[[], Any]
    multiply_add_count: float
    uniform_count: float = 0


def _measure_min_seconds(function: Callable[[], Any]) -> float:
    function()  # compiles
    return min(timeit.repeat(function, number=1, repeat=TIMING_REPEAT_COUNT))


@njit
def _sum_uniforms(key: np.uint64, block_count: int, out: LaneArray) -> None:
    total = broadcast_scalar(0)
    for block_index in range(block_count):
        first, second = draw_uniform_pair(key, block_index)
        total += first + second
    store_lanes(out, (0,), total)


def _measure_multiply_add_seconds() -> float:
    matrix = np.ones((768, 768), np.float32)
    return _measure_min_seconds(lambda: matrix @ matrix) / len(matrix) ** 3


def _measure_uniform_seconds() -> float:
    block_count = 2**15
    out = np.empty((1, LANE_COUNT), np.float32)
    return _measure_min_seconds(lambda: _sum_uniforms(np.uint64(1), block_count, out)) / (
        2 * block_count * LANE_COUNT
    )


def _build_tuned_step(model: pm.Model) -> tuple[Any, Point]:
    """Return the step of `model` after a short warm-up and one draw, and its current point."""
    (step,) = steps_for(model)
    step.setup_chain(np.random.default_rng(SEED), WARMUP_COUNT, 1)
    return step, advance_chain([step], model.initial_point(), WARMUP_COUNT + 1)


def _iterate_quadrature_workloads(class_count: int, side: int) -> Iterator[KernelWorkload]:
    """Yield FCA's whole pixel stage. Its count is that of the scores, the distances and the node sums."""
    scene = simulate_overview_scene(class_count, BAND_COUNT, side**2)
    sampler = AppliedResult(
        run_unmix(scene.spectra, scene.library, adapt=False)
    ).fitted_model.conditional_sampler
    pixels = extract_valid_pixels(scene.spectra)
    request = SummaryRequest(side**2, KEPT_DRAW_COUNT)

    def summarize_pixels() -> None:
        sampler.summarize_pixels(np.random.default_rng(SEED), pixels, request, 1, lambda _: None)

    with patch.object(quadrature, "evaluate_boxes", wraps=quadrature.evaluate_boxes) as evaluate_boxes:
        summarize_pixels()
    pixel_box_count = sum(len(call.args[3].pixel_indices) for call in evaluate_boxes.call_args_list)
    component_count = sampler.subspace.basis.shape[1]
    count_per_node = component_count * (component_count + 3) / 2 + class_count * (class_count + 4)
    yield KernelWorkload(
        "FCA, pixel stage",
        summarize_pixels,
        BAND_COUNT * component_count + LANE_COUNT * count_per_node * pixel_box_count / side**2,
        2 * sampler.chain_count * sampler.draw_count,
    )


def _iterate_fca_workloads(class_count: int, side: int) -> Iterator[KernelWorkload]:
    scene = simulate_overview_scene(class_count, BAND_COUNT, side**2)
    step, point = _build_tuned_step(fractional_components(scene.spectra, scene.library))
    state = step.state
    state.threads = 1
    prior = pack_support_prior(step.data | point)
    component_count = state.likelihood.mean.shape[1]
    density_count = (
        class_count * component_count  # the mean
        + class_count * component_count * (component_count + 1) / 2  # the covariance
        + component_count**3 / 6  # its Cholesky factor
        + component_count**2  # two triangular solves
    )
    bin_count = len(get_simplex_partition(state.likelihood).volume)
    move_count = len(draw_move_schedule(step.rng, class_count).step_scales)
    yield KernelWorkload(
        "FCA, density",
        lambda: state.compute_log_likelihood(state.likelihood, state.fraction_lanes),
        density_count,
    )
    yield KernelWorkload(
        "FCA, proposal table",
        lambda: state.update_proposal_table(prior),
        bin_count * (component_count + 1) * (component_count + 2) / 2,
    )
    yield KernelWorkload(
        "FCA, independence move",
        lambda: state.run_independence_move(step.rng, prior),
        density_count,
        class_count + 2,
    )
    yield KernelWorkload(
        "FCA, random-walk move",
        lambda: state.run_random_walk_move(step.rng, prior),
        density_count + move_count * class_count * (class_count + 1),
        2 * move_count + 1,
    )


def _iterate_nmf_workloads(class_count: int, side: int) -> Iterator[KernelWorkload]:
    rng = np.random.default_rng(SEED)
    spectra, endmembers = simulate_dirichlet_mixtures(class_count, BAND_COUNT, side**2)
    weighted_endmembers = 1e4 * endmembers.T  # for a noise SD of 0.01
    precision = endmembers @ weighted_endmembers
    directions = np.diff(np.eye(class_count), axis=0)
    initial_weights = np.full((side**2, class_count), 1 / class_count)
    state = WeightState(initial_weights, spectra @ weighted_endmembers, precision, 1)
    yield KernelWorkload(
        "NMF, directional updates",
        lambda: state.redraw_along_directions(rng, directions, precision),
        3 * class_count * len(directions),
        len(directions),
    )


def _iterate_gp_workloads(class_count: int, side: int) -> Iterator[KernelWorkload]:
    scene = simulate_overview_scene(class_count, BAND_COUNT, side**2)
    step, _ = _build_tuned_step(latent_field(scene.spectra.reshape(side, side, -1), scene.library))
    step.likelihood.threads = 1
    step.prior.threads = 1
    field = step.field
    ilr_count = class_count - 1
    component_count = step.likelihood.scores.shape[1]
    gradient = np.zeros_like(field)
    velocity = np.zeros_like(field)
    precision_product = step.prior.apply_precision(field)
    yield KernelWorkload(
        "GP, likelihood gradient",
        lambda: step.likelihood.compute_gradient(field, gradient),
        class_count * (2 * ilr_count + 4 * component_count),
    )
    yield KernelWorkload("GP, prior", lambda: step.prior.apply_precision(field), 4 * side * ilr_count)
    yield KernelWorkload(
        "GP, mass matrix",
        lambda: advance_leapfrog(step.pyramid, gradient, precision_product, 0.0, 0.0, velocity, field),
        PYRAMID_CELLS_PER_PIXEL * ilr_count * (2 * ilr_count + 6),
    )
    yield KernelWorkload(
        "GP, momentum",
        lambda: draw_velocity(np.uint64(1), step.pyramid, velocity),
        PYRAMID_CELLS_PER_PIXEL * ilr_count * (2 * ilr_count + 3),
        PYRAMID_CELLS_PER_PIXEL * ilr_count,
    )


def _iterate_summary_workloads(class_count: int, side: int) -> Iterator[KernelWorkload]:
    rng = np.random.default_rng(SEED)
    draws = rng.dirichlet(np.ones(class_count), (MOMENT_DRAW_COUNT, side**2)).astype(np.float32)
    mean = np.empty((2, class_count, len(to_lanes(draws[0])), LANE_COUNT), np.float32)
    scatter = np.empty((2, class_count, *mean.shape[1:]), np.float32)
    yield KernelWorkload(
        f"Moments of {MOMENT_DRAW_COUNT} draws",
        lambda: compute_section_moments(draws, 0, 1e-3, mean, scatter),
        MOMENT_DRAW_COUNT * class_count * (class_count + 1),
    )


WORKLOAD_GENERATORS = (
    _iterate_quadrature_workloads,
    _iterate_fca_workloads,
    _iterate_nmf_workloads,
    _iterate_gp_workloads,
    _iterate_summary_workloads,
)


def benchmark_kernel_limits(tiny: bool = False) -> Rows:
    """Report each kernel's nanoseconds per pixel, and the two terms of its lower bound."""
    side = 8 if tiny else 96
    class_counts = (3,) if tiny else (4, 8)
    seconds_per_multiply_add = _measure_multiply_add_seconds()
    seconds_per_uniform = _measure_uniform_seconds()
    for class_count, iterate_workloads in product(class_counts, WORKLOAD_GENERATORS):
        for workload in iterate_workloads(class_count, side):
            seconds = _measure_min_seconds(workload.run_kernel) / side**2
            arithmetic_seconds = workload.multiply_add_count * seconds_per_multiply_add
            random_seconds = workload.uniform_count * seconds_per_uniform
            yield {
                "kernel": workload.name,
                "K": class_count,
                "ns per pixel": format_number(1e9 * seconds),
                "multiply-adds only": format_number(1e9 * arithmetic_seconds),
                "random numbers only": format_number(1e9 * random_seconds),
                "ratio to the bound": format_number(seconds / (arithmetic_seconds + random_seconds)),
            }


BENCHMARKS = {"limits": benchmark_kernel_limits}
