"""The prior of NMF's endmembers, and draws from their conditional given the pixels' weights."""

import math
from typing import NamedTuple

import numpy as np

from bayesunmix.core.types import FloatArray, Matrix, Vector
from bayesunmix.inference.simd.compilation import device_function, jit_kernel

MAX_JOINT_ATTEMPTS = 3  # of a rejection sampler for several values at once
MAX_FLOOR_ATTEMPTS = 30  # to draw one band above the floor
MAX_RETRIED_PENALTY = 2.0  # gamma times the volume; above it, another attempt would probably be rejected too


class SpectralPrior(NamedTuple):
    """The endmembers' prior, a function of their Gram matrix. `models.nmf` gives the formula."""

    contrast: Matrix  # (edge, endmember): the volume is the determinant or trace of these edges' Gram matrix
    is_determinant: bool
    log_gamma: float  # the log coefficient of the volume
    determinant_exponent: float
    ridge: float  # added to the diagonal of the Gram matrix in that determinant
    precision: float  # of the normal prior on each value
    floor: float  # the lower bound of each value
    known_count: int  # this many leading endmembers are fixed


@device_function
def _factor_in_place(matrix: Matrix, size: int) -> float:
    """Replace `matrix[:size, :size]` with its lower Cholesky factor, and return its log determinant.

    The pivots of a singular matrix are raised to a small positive value.
    """
    log_determinant = 0.0
    for j in range(size):
        min_pivot = 1e-14 * abs(matrix[j, j]) + 1e-150
        for i in range(j, size):
            value = matrix[i, j]
            for k in range(j):
                value -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = math.sqrt(max(value, min_pivot)) if i == j else value / matrix[j, j]
        log_determinant += 2 * math.log(matrix[j, j])
    return log_determinant


@device_function
def _fill_edge_gram(gram: Matrix, contrast: Matrix, out: Matrix) -> None:
    """Set the lower triangle of `out` to that of `contrast @ gram @ contrast.T`."""
    for i in range(len(contrast)):
        for j in range(i + 1):
            out[i, j] = 0.0
        for row in range(len(gram)):
            if contrast[i, row] != 0:
                for j in range(i + 1):
                    for column in range(len(gram)):
                        out[i, j] += contrast[i, row] * gram[row, column] * contrast[j, column]


@device_function
def _compute_volume_penalty(gram: Matrix, prior: SpectralPrior, work: Matrix) -> float:
    """Return gamma times the volume."""
    _fill_edge_gram(gram, prior.contrast, work)
    log_volume = (
        _factor_in_place(work, len(prior.contrast)) if prior.is_determinant else math.log(np.trace(work))
    )
    return math.exp(prior.log_gamma + log_volume)


@jit_kernel
def compute_log_spectral_prior(gram: Matrix, prior: SpectralPrior, work: Matrix) -> float:
    """Return the log prior density of endmembers with the Gram matrix `gram`, up to a constant.

    The floor is not checked. `work` is scratch space of the shape of `gram`.
    """
    endmember_count = len(gram)
    log_density = 0.0
    for i in range(endmember_count):
        log_density -= 0.5 * prior.precision * gram[i, i]
        for j in range(i):
            work[i, j] = gram[i, j]
        work[i, i] = gram[i, i] + prior.ridge
    log_density -= 0.5 * prior.determinant_exponent * _factor_in_place(work, endmember_count)
    return log_density - _compute_volume_penalty(gram, prior, work)


@jit_kernel
def compute_volume_gradient(gram: Matrix, prior: SpectralPrior, work: FloatArray, out: Matrix) -> None:
    """Set `out` to the gradient of gamma times the volume by `gram`. `work` is (2, endmember, endmember)."""
    cholesky = work[0]
    whitened = work[1]
    edge_count = len(prior.contrast)
    log_scale = prior.log_gamma
    if prior.is_determinant:
        _fill_edge_gram(gram, prior.contrast, cholesky)
        log_scale += _factor_in_place(cholesky, edge_count)
    for column in range(len(gram)):
        for i in range(edge_count):
            whitened[i, column] = prior.contrast[i, column]
            if prior.is_determinant:
                for k in range(i):
                    whitened[i, column] -= cholesky[i, k] * whitened[k, column]
                whitened[i, column] /= cholesky[i, i]
    scale = math.exp(log_scale)
    for row in range(len(gram)):
        for column in range(len(gram)):
            out[row, column] = 0.0
            for i in range(edge_count):
                out[row, column] += scale * whitened[i, row] * whitened[i, column]


@jit_kernel
def _draw_truncated_normal(rng: np.random.Generator, lower: float) -> float:
    """Draw a standard normal above `lower` by rejection, with Robert's (1995) envelope in the tail."""
    rate = 0.5 * (lower + math.sqrt(lower * lower + 4))
    draw = 0.0
    is_rejected = True
    while is_rejected:  # NaN ends the loop, because it compares false
        if lower > 0:
            draw = lower + rng.standard_exponential() / rate
            is_rejected = rng.standard_exponential() < 0.5 * (draw - rate) ** 2
        else:
            draw = rng.standard_normal()
            is_rejected = draw < lower
    return draw


@jit_kernel
def _draw_band_jointly(
    rng: np.random.Generator,
    values: Vector,
    precision: Matrix,
    gradient: Vector,
    prior: SpectralPrior,
    work: FloatArray,
) -> bool:
    """Redraw one band's `values` (endmember,) by rejection at the floor, and return whether that succeeded.

    The probability of success does not depend on the current values.
    """
    cholesky = work[0]
    step = work[1, 0]
    whitened = work[1, 1]
    known_count = prior.known_count
    free_count = len(values) - known_count
    for i in range(free_count):
        for j in range(i + 1):
            cholesky[i, j] = precision[known_count + i, known_count + j]
    _factor_in_place(cholesky, free_count)
    for i in range(free_count):
        whitened[i] = gradient[known_count + i]
        for k in range(i):
            whitened[i] -= cholesky[i, k] * whitened[k]
        whitened[i] /= cholesky[i, i]
    for _ in range(MAX_JOINT_ATTEMPTS):
        is_feasible = True
        for i in range(free_count - 1, -1, -1):
            step[i] = whitened[i] + rng.standard_normal()
            for k in range(i + 1, free_count):
                step[i] -= cholesky[k, i] * step[k]
            step[i] /= cholesky[i, i]
            is_feasible &= values[known_count + i] + step[i] > prior.floor
        if is_feasible:
            for i in range(free_count):
                values[known_count + i] += step[i]
            return True
    return False


@jit_kernel
def _propose_spectra(
    rng: np.random.Generator,
    proposal: Matrix,
    cross_products: Matrix,
    moments: Matrix,
    noise_variances: Vector,
    prior_precision: Matrix,
    prior: SpectralPrior,
) -> bool:
    """Draw the free rows of `proposal` (endmember, band) from the conditional without the volume factor.

    Returns False if some band exceeds `MAX_FLOOR_ATTEMPTS`.
    """
    endmember_count, band_count = proposal.shape
    known_count = prior.known_count
    free_count = endmember_count - known_count
    cholesky = np.empty((free_count, free_count))
    whitened = np.empty(free_count)
    inverse_diagonal = np.empty(free_count)
    for band in range(band_count):
        noise_precision = 1 / noise_variances[band]
        if band == 0 or noise_variances[band] != noise_variances[band - 1]:
            for i in range(free_count):
                for j in range(i + 1):
                    index = known_count + i, known_count + j
                    cholesky[i, j] = prior_precision[index] + noise_precision * moments[index]
            _factor_in_place(cholesky, free_count)
            for i in range(free_count):
                inverse_diagonal[i] = 1 / cholesky[i, i]
        for i in range(free_count):
            row = known_count + i
            value = noise_precision * cross_products[band, row]
            for j in range(known_count):
                value -= (prior_precision[row, j] + noise_precision * moments[row, j]) * proposal[j, band]
            for j in range(i):
                value -= cholesky[i, j] * whitened[j]
            whitened[i] = value * inverse_diagonal[i]
        is_feasible = False
        for _ in range(MAX_FLOOR_ATTEMPTS):
            is_feasible = True
            for i in range(free_count - 1, -1, -1):
                value = whitened[i] + rng.standard_normal()
                for j in range(i + 1, free_count):
                    value -= cholesky[j, i] * proposal[known_count + j, band]
                proposal[known_count + i, band] = value * inverse_diagonal[i]
                is_feasible &= proposal[known_count + i, band] > prior.floor
            if is_feasible:
                break
        if not is_feasible:
            return False
    return True


@jit_kernel
def draw_all_spectra(
    rng: np.random.Generator,
    spectra: Matrix,
    cross_products: Matrix,
    moments: Matrix,
    noise_variances: Vector,
    prior_precision: Matrix,
    prior: SpectralPrior,
) -> bool:
    """Redraw `spectra` (endmember, band) in place by exact rejection sampling, and return True on success.

    Without the volume factor, which is at most 1, the bands are independent. Success does not depend on
    the current values, so `draw_spectra`, which describes the parameters, may be called after a failure.
    """
    endmember_count, band_count = spectra.shape
    proposal = spectra.copy()
    work = np.empty((endmember_count, endmember_count))
    for _ in range(MAX_JOINT_ATTEMPTS):
        if not _propose_spectra(
            rng, proposal, cross_products, moments, noise_variances, prior_precision, prior
        ):
            return False
        penalty = _compute_volume_penalty(proposal @ proposal.T, prior, work)
        if penalty < rng.standard_exponential():
            for i in range(prior.known_count, endmember_count):
                for band in range(band_count):
                    spectra[i, band] = proposal[i, band]
            return True
        if penalty > MAX_RETRIED_PENALTY:
            break
    return False


@jit_kernel
def draw_spectra(
    rng: np.random.Generator,
    band_values: Matrix,
    cross_products: Matrix,
    moments: Matrix,
    noise_variances: Vector,
    prior_precision: Matrix,
    prior: SpectralPrior,
    draw_jointly: bool,
) -> None:
    """Redraw `band_values` (band, endmember) in place, one band at a time.

    Every volume is quadratic in one band's values, so their conditional is a truncated normal.
    `cross_products` (band, endmember) and `moments` (endmember, endmember) are the products of the weights
    with the pixels' spectra and with themselves. `prior_precision` (endmember, endmember) excludes the
    volume term. If `draw_jointly`, a joint draw of the band is tried before drawing its values in turn.
    """
    endmember_count = band_values.shape[1]
    gram = band_values.T @ band_values
    work = np.empty((2, endmember_count, endmember_count))
    precision = np.empty((endmember_count, endmember_count))
    gradient = np.empty(endmember_count)
    for band in range(len(band_values)):
        values = band_values[band]
        for i in range(endmember_count):
            for j in range(endmember_count):
                gram[i, j] -= values[i] * values[j]
        compute_volume_gradient(gram, prior, work, precision)
        for i in range(endmember_count):
            gradient[i] = cross_products[band, i] / noise_variances[band]
            for j in range(endmember_count):
                precision[i, j] = (
                    2 * precision[i, j] + prior_precision[i, j] + moments[i, j] / noise_variances[band]
                )
                gradient[i] -= precision[i, j] * values[j]
        is_drawn = draw_jointly and _draw_band_jointly(rng, values, precision, gradient, prior, work)
        if not is_drawn:
            for i in range(prior.known_count, endmember_count):
                sd = precision[i, i] ** -0.5
                mean = values[i] + gradient[i] / precision[i, i]
                draw = max(mean + sd * _draw_truncated_normal(rng, (prior.floor - mean) / sd), prior.floor)
                for j in range(endmember_count):
                    gradient[j] -= precision[j, i] * (draw - values[i])
                values[i] = draw
        for i in range(endmember_count):
            for j in range(endmember_count):
                gram[i, j] += values[i] * values[j]
