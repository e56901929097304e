"""The constants that affect the results of FCA with a given library.

`python -m benchmarks ablation` varies each of them. A standard deviation (SD) is relative to the spectrum
that it perturbs, or otherwise to the library's root mean square.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class FCAConfig:
    """FCA's tuning constants. `CONFIG` is the only instance."""

    # Class distributions.
    component_count: int = 24
    variability: float = 0.1  # prior median of the smooth variation's SD
    brightness_sd: float = 0.1  # prior median
    correlation_length: float = 0.25  # of every smooth term, as a proportion of the band count
    prior_spectrum_count: float = 5  # prior sample size of the smooth and pooled covariances
    spectra_per_subclass: int = 8
    subclass_prior_spectrum_count: float = 8  # prior sample size of the pooled within-subclass scatter
    untempered_component_count: float = 5  # number of varying components up to which the exponent is 1
    tempering_spectrum_count: float = 2  # spectra per class at which `untempered_component_count` is halved

    # Estimation from the scene.
    min_brightness: float = 0.5  # relative to the library's darkest spectrum; darker pixels are outliers
    duplicate_radius: float = 0.6  # pixels closer than this in the similarity embedding share one weight
    evidence_pixel_count: float = 50  # maximum effective sample size of a scene, for prevalence and gains
    support_balance_exponent: float = 0.5  # a pixel's weight falls with this power of its support's frequency
    em_iteration_count: int = 2
    discrepancy_threshold: float = 2.0  # ratio of residual to model variance above which discrepancy is added
    calibration_mode_count: int = 8  # number of cosines in the gain of a calibration error
    # A calibration error is corrected if at most this proportion of the shared residual remains.
    max_calibrated_residual: float = 0.15
    # A band is unusable if its residual SD exceeds `unusable_band_ratio` times the median band's, and,
    # relative to the scene's level, that SD or its random part exceeds the corresponding minimum.
    unusable_band_ratio: float = 5.0
    unusable_band_min_sd: float = 0.2
    unusable_band_min_noise_sd: float = 0.08

    # The two alternative models, which are averaged with the library's model if the scene differs from it.
    # Their weight rises from 0 at `min_shared_residual` to `max_alternative_weight` at `max_shared_residual`.
    min_shared_residual: float = 0.03
    max_shared_residual: float = 0.12
    max_alternative_weight: float = 0.9
    min_class_variation: float = 0.03  # class SD below which the alternatives' weight decreases to 0
    alternative_component_count: int = 18  # later components contain more sensor error than signal
    alternative_tempering_ratio: float = 1.5  # the alternatives' exponent, relative to the library model's
    alternative_brightness_sd: float = 0.15
    offset_sd: float = 0.07  # SD of each pixel's smooth additive error
    # SD of each pixel's error along the differences between class means, at a shared residual of 1.
    fraction_error_sd: float = 0.4
    field_error_sd: float = 0.45  # minimum variance inflation of the GP model, at an alternative weight of 1
    class_shift_sd: float = 1.0  # prior SD of a class's mean in the scene, relative to its scatter
    band_gain_sd: float = 0.15  # prior SD of the scene's smooth log gain
    class_gain_sd: float = 0.3  # prior SD of a class's log gain, and SD of its brightness between pixels
    white_variation_sd: float = 0.15  # SD of each class's variation that is independent between bands


CONFIG = FCAConfig()
