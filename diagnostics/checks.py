"""The model checks that need only a pilot run, with their limits and warnings."""

import math
from itertools import combinations

import numpy as np
import xarray as xr
from scipy.stats import hmean

from bayesunmix.core.types import Matrix
from bayesunmix.diagnostics.check_results import (
    LIBRARY_ADVICE,
    MISSING_MATERIAL_ADVICE,
    Check,
    CheckResults,
    format_names,
)
from bayesunmix.diagnostics.outliers import OutlierRule
from bayesunmix.diagnostics.predictive import PosteriorPredictiveSample, compute_scaled_residuals
from bayesunmix.diagnostics.structure import count_extra_endmembers, find_unexplained_component, is_noise
from bayesunmix.diagnostics.whitening import compute_row_norms
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.result.fit import DiagnosticWarning, PilotRun

# Limits on the ratio of an observed statistic to its simulated value.
MAX_RESIDUAL_RATIO = 1.5
UNRELIABLE_RESIDUAL_RATIO = 3.0
MAX_BRIGHTNESS_RATIO = 2.0
MAX_SHARED_RESIDUAL_RATIO = 2.0
# Classes that are estimated from near-pure pixels lack some of the variation of mixed pixels.
MAX_SHARED_RESIDUAL_RATIO_IF_ESTIMATED = 3.0

SMALL_CLASS_SPECTRUM_COUNT = 4  # spectra per class at which MAX_SHARED_RESIDUAL_RATIO doubles
MAX_MEDIAN_WIDTH = 0.8  # the 90% interval of a uniform fraction is 0.9 wide
MIN_SEPARATION_SD = 1.5  # standard deviations of a pixel
MAX_UNEXPLAINED_AMPLITUDE = 0.035  # relative to the RMS pixel norm
MAX_NUISANCE_TERM_COUNT = 12  # spectral directions that a model adds, such as those of a baseline
SCORE_QUANTILES = np.linspace(0.005, 0.995, 100)


def _has_estimated_classes(unmixing_input: UnmixingInput) -> bool:
    return len(unmixing_input.known_spectra) < len(unmixing_input.class_names)


def _check_noise(unmixing_input: UnmixingInput, sample: PosteriorPredictiveSample) -> Check:
    known_spectra = [] if _has_estimated_classes(unmixing_input) else unmixing_input.known_spectra
    warning = DiagnosticWarning(
        "The pixels differ by noise alone, so there is nothing to unmix.",
        "Check that the file contains spectra, and that its band layout and byte order are read correctly.",
        "unreliable",
    )
    value = float(is_noise(sample.spectra, known_spectra))
    return Check.from_upper_limit("Spectra differ by noise alone (1 is yes)", value, 0, warning)


def _check_residual_norm(sample: PosteriorPredictiveSample) -> Check:
    ratio = sample.compute_ratio("residual_norm", MAX_RESIDUAL_RATIO)
    warning = DiagnosticWarning(
        f"The residuals are {ratio:.1f} times as large as the model predicts, so the intervals are too "
        "narrow. The spectra may not match the data, or the mixing may be nonlinear, as in powders.",
        LIBRARY_ADVICE,
        "unreliable" if ratio > UNRELIABLE_RESIDUAL_RATIO else "caution",
    )
    return Check.from_upper_limit(
        "Median residual, relative to simulated", ratio, MAX_RESIDUAL_RATIO, warning
    )


def _get_shared_residual_limit(unmixing_input: UnmixingInput, is_adapted: bool) -> float:
    """Return the limit on the shared-residual ratio.

    A class with few spectra omits some of its subclasses. The pixels of such a subclass share a residual,
    although no material is missing and the intervals are calibrated, so the limit rises as the classes
    shrink. A model that `is_adapted` to the scene includes such errors in its intervals, and gets at least
    the limit for estimated classes.
    """
    if _has_estimated_classes(unmixing_input):
        return MAX_SHARED_RESIDUAL_RATIO_IF_ESTIMATED
    class_sizes = [len(members) for members in unmixing_input.known_spectra]
    if max(class_sizes) == 1:
        return MAX_SHARED_RESIDUAL_RATIO
    spectrum_count = max(hmean(class_sizes), SMALL_CLASS_SPECTRUM_COUNT)
    limit = round(MAX_SHARED_RESIDUAL_RATIO * (1 + SMALL_CLASS_SPECTRUM_COUNT / spectrum_count), 1)
    return max(limit, MAX_SHARED_RESIDUAL_RATIO_IF_ESTIMATED) if is_adapted else limit


def _check_shared_residual(sample: PosteriorPredictiveSample, limit: float) -> Check:
    ratio = sample.compute_ratio("shared_residual", limit)
    warning = DiagnosticWarning(
        f"Many pixels share a residual that is {ratio:.1f} times as large as the model predicts. "
        "A material may be missing, or may differ from its spectra.",
        MISSING_MATERIAL_ADVICE,
    )
    return Check.from_upper_limit("Shared residual, relative to simulated", ratio, limit, warning)


def _check_brightness(sample: PosteriorPredictiveSample) -> Check:
    ratio = sample.compute_ratio("brightness_deviation", MAX_BRIGHTNESS_RATIO)
    warning = DiagnosticWarning(
        f"Pixel brightness varies {ratio:.1f} times as much as the model predicts, "
        "and the model attributes the excess to the fractions.",
        'Check the units of the spectra, or use model="fca", which lets brightness vary.',
    )
    return Check.from_upper_limit(
        "Brightness variation, relative to simulated", ratio, MAX_BRIGHTNESS_RATIO, warning
    )


def _check_interval_width(pilot: PilotRun) -> Check:
    maps = pilot.summary.maps
    width = float(np.median(maps["abundance_upper"] - maps["abundance_lower"]))
    warning = DiagnosticWarning(
        f"The median 90% interval is {width:.2f} wide, so the data say almost nothing about the fractions.",
        "Merge spectrally similar classes, or add bands that separate them.",
    )
    return Check.from_upper_limit("Median width of an interval", width, MAX_MEDIAN_WIDTH, warning)


def _should_check_rank(
    unmixing_input: UnmixingInput, spectrum_sd: Matrix, sample: PosteriorPredictiveSample
) -> bool:
    """Return whether variation outside the span of the endmembers would indicate a missing material.

    It would not if a class has several library spectra, or if the model has a term such as a baseline.
    Without a library, within-class variability is unconstrained, and a class can absorb another material.
    """
    class_count = len(unmixing_input.class_names)
    if any(len(members) > 1 for members in unmixing_input.known_spectra):
        return False
    if len(unmixing_input.pixels) <= 2 * class_count:
        return False
    if spectrum_sd.any():
        return True
    return count_extra_endmembers(sample.simulated_spectra[0], class_count, MAX_NUISANCE_TERM_COUNT) == 0


def _check_extra_endmembers(spectra: Matrix, class_count: int) -> Check:
    extra_count = count_extra_endmembers(spectra, class_count)
    required_count = class_count + extra_count
    warning = DiagnosticWarning(
        f"The spectra have {required_count} distinct components, "
        f"but only {class_count} endmembers were fitted.",
        f"Add the missing materials to the library, or request {required_count} endmembers.",
    )
    return Check.from_upper_limit("Additional endmembers detected", extra_count, 0, warning)


def _check_unexplained_variation(spectra: Matrix, spectrum_mean: Matrix) -> Check:
    amplitude, _ = find_unexplained_component(spectra, spectrum_mean)
    warning = DiagnosticWarning(
        f"The spectra vary by {amplitude:.0%} in a direction outside the span of the materials. A material "
        "is missing, or the classes vary too much to be estimated without a library, so the intervals may "
        "be too narrow.",
        "Request one more endmember, or give several spectra of each material.",
    )
    return Check.from_upper_limit(
        "Largest variation outside the materials' span", amplitude, MAX_UNEXPLAINED_AMPLITUDE, warning
    )


def _check_separation(class_names: list[str], separation: Matrix) -> Check:
    pairs = sorted(combinations(range(len(class_names)), 2), key=lambda pair: separation[pair])
    inseparable_pairs = [
        f"{class_names[first]} from {class_names[second]}"
        for first, second in pairs
        if separation[first, second] < MIN_SEPARATION_SD
    ]
    warning = DiagnosticWarning(
        f"The data cannot distinguish {format_names(inseparable_pairs, ', nor ')}: "
        "only the sum of their fractions is identifiable.",
        "Merge them into one class, or request fewer endmembers.",
    )
    return Check(
        name="Minimum distance between two materials, in SDs",
        value=float(separation[pairs[0]]),
        limit=f"at least {MIN_SEPARATION_SD}",
        warning=warning if inseparable_pairs else None,
    )


def _build_details(
    unmixing_input: UnmixingInput,
    spectrum_mean: Matrix,
    sample: PosteriorPredictiveSample,
    separation: Matrix,
) -> xr.Dataset:
    """Return the variables of the result's group `checks`."""
    mixtures = sample.fractions @ spectrum_mean
    residuals = compute_scaled_residuals(sample.spectra, mixtures)
    replicate_count = math.ceil(len(SCORE_QUANTILES) / len(residuals))
    simulated_residuals = compute_scaled_residuals(sample.simulated_spectra[:replicate_count], mixtures)
    scores = compute_row_norms(sample.residuals)
    simulated_scores = compute_row_norms(sample.simulated_residuals)
    variables = {
        "residual_mean": ("band", residuals.mean(0)),
        "residual_size": ("band", np.median(np.abs(residuals), axis=0)),
        "simulated_residual_size": ("band", np.median(np.abs(simulated_residuals), axis=(0, 1))),
        "score": ("quantile", np.quantile(scores, SCORE_QUANTILES)),
        "simulated_score": ("quantile", np.quantile(simulated_scores, SCORE_QUANTILES)),
        "separation": (("endmember", "other_endmember"), separation),
    }
    class_names = unmixing_input.class_names
    coords = {"quantile": SCORE_QUANTILES, "endmember": class_names, "other_endmember": class_names}
    return xr.Dataset(variables, coords).assign_coords(unmixing_input.pixels.band_coords)


def check_model(
    rng: np.random.Generator,
    unmixing_input: UnmixingInput,
    pilot: PilotRun,
    spectrum_mean: Matrix,
    spectrum_sd: Matrix,
    *,
    is_adapted: bool,
    min_pixel_rms: float,
) -> CheckResults:
    """Run every check that applies to `pilot`, and estimate the outlier rule.

    `spectrum_mean` and `spectrum_sd` (endmember, band) describe the fitted classes. `is_adapted` says whether
    the library was adapted to the scene. A pixel whose fitted RMS is below `min_pixel_rms` is an outlier.
    """
    sample = PosteriorPredictiveSample.from_pilot_run(rng, pilot, spectrum_mean)
    # Fitting can separate duplicate classes, or move a spectrum towards a missing material, so the checks
    # also use the library's original means.
    library_means = [members.mean(0) for members in unmixing_input.known_spectra]
    original_means = np.vstack([*library_means, *spectrum_mean[len(library_means) :]])
    separation = np.minimum(
        sample.whitener.compute_pairwise_distances(spectrum_mean),
        sample.whitener.compute_pairwise_distances(original_means),
    )
    shared_residual_check = _check_shared_residual(
        sample, _get_shared_residual_limit(unmixing_input, is_adapted)
    )
    checks = [
        _check_noise(unmixing_input, sample),
        _check_residual_norm(sample),
        shared_residual_check,
        _check_brightness(sample),
        _check_interval_width(pilot),
    ]
    absorbed_direction = None
    if _should_check_rank(unmixing_input, spectrum_sd, sample):
        rank_checks = [
            _check_extra_endmembers(sample.spectra, len(unmixing_input.class_names)),
            _check_unexplained_variation(sample.spectra, spectrum_mean),
        ]
        checks += rank_checks
        if any(check.warning for check in rank_checks):
            _, absorbed_direction = find_unexplained_component(sample.spectra, original_means)
    checks.append(_check_separation(unmixing_input.class_names, separation))
    outlier_rule = OutlierRule.from_sample(
        sample,
        has_shared_residual=shared_residual_check.warning is not None,
        absorbed_direction=absorbed_direction,
        min_rms=min_pixel_rms,
    )
    details = _build_details(unmixing_input, spectrum_mean, sample, separation)
    return CheckResults(checks, outlier_rule, details)
