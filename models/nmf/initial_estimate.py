"""A point estimate of the endmembers and the noise, which scales NMF's priors and initialises its chains.

The model depends on it, so it uses a fixed seed and is the same in every run.
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import poisson

from bayesunmix.core.minimum_volume import NoisyPoints, fit_minimum_volume_simplex, run_vca
from bayesunmix.core.subspace import fit_principal_subspace
from bayesunmix.core.types import BoolArray, Matrix, Vector
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.models.nmf.model import build_baseline_basis
from bayesunmix.models.options import NMFOptions

RESTART_COUNT = 6  # of the minimum-volume fit
SAMPLE_PIXEL_COUNT = 3000
MAX_LOG_DENSITY_DEFICIT = 10.0  # nats below the best fit, up to which a fit can initialise a chain
MIN_RELATIVE_NOISE_SD = 1e-4  # relative to the data's root mean square; regularises noise-free data
MAX_INTERFERENT_COUNT = 30
MAX_DESIGN_ROW_COUNT = 500  # in a larger table, a few rows on a facet have little effect on the simplex
DESIGN_SIGNIFICANCE_LEVEL = 1e-4  # for the number of rows on facets, under uniform fractions


@dataclass(frozen=True)
class InitialEstimate:
    """The result of `compute_initial_estimate`, in the cube's units."""

    endmember_candidates: list[Matrix]  # each (endmember, band), in order of decreasing density
    known_fractions: Matrix  # (pixel, endmember): measured fractions or detected structural zeros; else NaN
    nuisance_basis: Matrix  # (term, band): the baseline's terms, and then the interferents
    interferent_count: int
    data_rms: float  # root mean square of the spectra
    noise_sd: Vector  # (band,)
    is_non_negative: bool  # whether noise explains the negative values of the spectra


def remove_nuisance_components(spectra: Matrix, nuisance_basis: Matrix) -> Matrix:
    """Return `spectra` (row, band) projected onto the orthogonal complement of `nuisance_basis`."""
    orthonormal_basis = np.linalg.qr(nuisance_basis.T)[0]
    return np.asarray(spectra - spectra @ orthonormal_basis @ orthonormal_basis.T)


def _estimate_noise_sd(spectra: Matrix, rank: int, data_rms: float, has_band_noise: bool) -> Vector:
    """Return the noise SD (band,), from the residuals of the leading `rank` principal components."""
    row_count, band_count = spectra.shape
    if min(row_count, band_count) <= rank:
        return np.full(band_count, 0.01 * data_rms)
    basis = fit_principal_subspace(spectra, rank, data_rms).basis
    residuals = spectra - spectra @ basis @ basis.T
    band_variances = np.sum(residuals**2, axis=0) / (row_count - rank) / (1 - rank / band_count)
    if has_band_noise:
        variances = band_variances + 0.1 * band_variances.mean()
    else:
        variances = np.full(band_count, band_variances.mean())
    return np.asarray(np.sqrt(variances + (MIN_RELATIVE_NOISE_SD * data_rms) ** 2))


def find_interferents(spectra: Matrix, fractions: Matrix, has_brightness: bool) -> Matrix:
    """Return the components (term, band) of `spectra` that neither their `fractions` nor noise explain."""
    residual_degrees = len(spectra) - fractions.shape[1]
    band_count = spectra.shape[1]
    predictions = fractions @ np.linalg.lstsq(fractions, spectra)[0]
    if has_brightness:
        predictions *= (np.sum(spectra * predictions, axis=1) / np.sum(predictions**2, axis=1))[:, None]
    _, singular_values, components = np.linalg.svd(spectra - predictions, full_matrices=False)
    # The singular value threshold of Gavish and Donoho (2014), for noise of unknown variance.
    aspect_ratio = min(residual_degrees, band_count) / max(residual_degrees, band_count)
    threshold_factor = np.polyval([0.56, -0.95, 1.82, 1.43], aspect_ratio)
    threshold = np.maximum(
        threshold_factor * np.median(singular_values[:residual_degrees]),
        MIN_RELATIVE_NOISE_SD * np.linalg.norm(spectra),
    )
    significant_count = int(np.count_nonzero(singular_values > threshold))
    interferent_count = min(significant_count, band_count // 3, MAX_INTERFERENT_COUNT)
    return np.asarray(np.sqrt(band_count) * components[:interferent_count])


def _find_structural_zeros(points: NoisyPoints, vertices: Matrix) -> BoolArray:
    """Return the mask (row, endmember) of fractions that are 0 by experimental design.

    Laboratory designs omit each ingredient from some samples. A uniform prior would put those samples in
    the interior of the simplex, and so bias all others. The mask is all false unless significantly more
    distinct rows lie on the facets than uniform fractions would give.
    """
    endmember_count = len(vertices)
    fractions = points.points @ np.linalg.pinv(vertices)
    tolerance = 3 * points.compute_fraction_sd(vertices) + 2e-3
    is_on_facet = fractions < tolerance
    is_close = np.all(np.abs(fractions[:, None] - fractions) < 2 * tolerance + 0.02, axis=2)
    is_distinct = ~np.tril(is_close, -1).any(1)
    # A minimum-volume simplex has up to `endmember_count - 1` rows on each facet, whatever the fractions.
    excess_count = np.count_nonzero(is_on_facet[is_distinct]) - endmember_count * (endmember_count - 1)
    expected_count = np.count_nonzero(is_distinct) * (endmember_count - 1) * tolerance.sum()
    p_value = poisson.sf(excess_count - 1, expected_count)
    if excess_count > 3 * expected_count and p_value < DESIGN_SIGNIFICANCE_LEVEL:
        return np.asarray(is_on_facet)
    return np.zeros_like(is_on_facet)


def _fit_simplices(
    spectra: Matrix, known_endmembers: Matrix, known_fractions: Matrix, noise_sd: Vector, has_brightness: bool
) -> tuple[list[Matrix], NoisyPoints, Matrix]:
    """Fit a minimum-volume simplex from each of several VCA initialisations.

    Returns the endmembers (endmember, band) of the best fits in order of decreasing density, the spectra in
    the homogeneous coordinates of the fit, and the best fit's vertices in those coordinates.
    """
    endmember_count = known_fractions.shape[1]
    known_count = len(known_endmembers)
    whitened_spectra = spectra / noise_sd
    whitened_endmembers = known_endmembers / noise_sd
    if has_brightness:
        # Remove the brightness by a perspective projection onto the hyperplane through the mean.
        normal = whitened_spectra.mean(0) / np.sum(whitened_spectra.mean(0) ** 2)
        whitened_spectra = whitened_spectra / np.maximum(whitened_spectra @ normal, 0.02)[:, None]
        whitened_endmembers = whitened_endmembers / np.maximum(whitened_endmembers @ normal, 0.02)[:, None]
    centre = whitened_spectra.mean(0)
    centred_rows = np.vstack([whitened_spectra, whitened_endmembers]) - centre
    basis = fit_principal_subspace(centred_rows, endmember_count - 1, 1.0).basis
    component_sd = np.maximum(np.std((whitened_spectra - centre) @ basis, axis=0), 1.0)

    def to_homogeneous_coordinates(rows: Matrix) -> Matrix:
        return np.pad((rows - centre) @ basis / component_sd, ((0, 0), (0, 1)), constant_values=1)

    points = NoisyPoints(
        points=to_homogeneous_coordinates(whitened_spectra),
        noise_sd=np.append(1 / component_sd, 0),
        known_vertices=to_homogeneous_coordinates(whitened_endmembers),
        known_fractions=known_fractions,
    )
    rng = np.random.default_rng(0)
    simplices = []
    for _ in range(RESTART_COUNT):
        initial_vertices = run_vca(rng, points)
        # The jitter prevents a degenerate initial simplex.
        jitter = 0.01 * rng.standard_normal((endmember_count - known_count, endmember_count - 1))
        initial_vertices[known_count:, :-1] += jitter
        simplices.append(fit_minimum_volume_simplex(points, initial_vertices))
    log_densities = np.nan_to_num([points.compute_log_density(simplex) for simplex in simplices], nan=-np.inf)
    candidate_count = np.count_nonzero(log_densities >= log_densities.max() - MAX_LOG_DENSITY_DEFICIT)
    best_simplices = [simplices[index] for index in np.argsort(-log_densities)[:candidate_count]]
    candidates = [
        (centre + simplex[:, :-1] * component_sd @ basis.T) * noise_sd for simplex in best_simplices
    ]
    return candidates, points, best_simplices[0]


def _restore_endmembers(
    endmembers: Matrix, spectra: Matrix, corrected_spectra: Matrix, has_brightness: bool
) -> None:
    """Restore, in place, the scale and the nuisance components of `endmembers` from `_fit_simplices`."""
    weights = corrected_spectra @ np.linalg.pinv(endmembers)
    if has_brightness:
        # Scale each endmember so that the weights of a pixel sum to about 1.
        gains = np.clip(np.linalg.lstsq(weights, np.ones(len(weights)))[0], 0.1, 10)
        endmembers /= gains[:, None]
        weights *= gains
    # The part of the nuisance components that is linear in the weights belongs to the endmembers.
    endmembers += np.linalg.lstsq(weights, spectra - corrected_spectra)[0]


def compute_initial_estimate(
    unmixing_input: UnmixingInput, known_fractions: Matrix, options: NMFOptions
) -> InitialEstimate:
    """Estimate the endmembers, the noise and the nuisance components from a sample of the pixels.

    `known_fractions` (pixel, endmember) is NaN where nothing was measured. Unknown endmembers are estimated
    by regression if the fully measured rows have full rank, and otherwise by a minimum-volume fit.
    """
    pixels = unmixing_input.pixels
    endmember_count = len(unmixing_input.class_names)
    measured_rows = np.flatnonzero(np.isfinite(known_fractions).any(1))
    sample_rows = np.union1d(pixels.sample_rows(SAMPLE_PIXEL_COUNT), measured_rows[:SAMPLE_PIXEL_COUNT])
    spectra = pixels.spectra[sample_rows].astype(float)
    band_count = spectra.shape[1]
    data_rms = float(np.sqrt(np.mean(spectra**2)))
    known_endmembers = np.reshape(
        [class_spectra.mean(0) for class_spectra in unmixing_input.known_spectra], (-1, band_count)
    )

    sample_fractions = known_fractions[sample_rows]
    is_fully_measured = np.isfinite(sample_fractions).all(1)
    reference_fractions = sample_fractions[is_fully_measured]
    reference_spectra = spectra[is_fully_measured]
    has_full_rank = (
        len(reference_fractions) >= endmember_count
        and np.linalg.matrix_rank(reference_fractions, 0.02) == endmember_count
    )
    baseline_basis = np.empty((0, band_count))
    if options.baseline_degree is not None:
        baseline_basis = build_baseline_basis(band_count, options.baseline_degree)
    nuisance_basis = baseline_basis
    if has_full_rank and len(reference_fractions) > endmember_count + 2:
        interferents = find_interferents(
            remove_nuisance_components(reference_spectra, baseline_basis),
            reference_fractions,
            options.brightness,
        )
        nuisance_basis = np.vstack([baseline_basis, interferents])
    corrected_spectra = remove_nuisance_components(spectra, nuisance_basis)
    noise_sd = _estimate_noise_sd(corrected_spectra, endmember_count, data_rms, options.band_noise)

    if len(known_endmembers) == endmember_count:
        candidates = [known_endmembers]
    elif has_full_rank:
        candidates = [np.linalg.lstsq(reference_fractions, reference_spectra)[0]]
    else:
        corrected_endmembers = remove_nuisance_components(known_endmembers, nuisance_basis)
        candidates, points, best_vertices = _fit_simplices(
            corrected_spectra, corrected_endmembers, sample_fractions, noise_sd, options.brightness
        )
        if len(known_fractions) <= MAX_DESIGN_ROW_COUNT and len(measured_rows) == 0:
            is_zero = _find_structural_zeros(points, best_vertices)
            if is_zero.any():
                candidates = candidates[:1]
                known_fractions = np.where(is_zero, 0.0, np.nan)
        for candidate in candidates:
            _restore_endmembers(candidate, spectra, corrected_spectra, options.brightness)
    return InitialEstimate(
        endmember_candidates=[
            np.vstack([known_endmembers, candidate[len(known_endmembers) :]]) for candidate in candidates
        ],
        known_fractions=known_fractions,
        nuisance_basis=nuisance_basis,
        interferent_count=len(nuisance_basis) - len(baseline_basis),
        data_rms=data_rms,
        noise_sd=noise_sd,
        is_non_negative=bool(np.mean(spectra < -3 * noise_sd) < 0.005),
    )
