"""Detection of differing units in a cube and a library. A factor is corrected, and an offset is rejected."""

from typing import NamedTuple

import numpy as np

from bayesunmix.core.errors import InputError
from bayesunmix.core.least_squares import append_constant_band, solve_nnls
from bayesunmix.core.types import IndexArray, Matrix, Vector
from bayesunmix.inputs.band_names import infer_spectral_order, is_enumeration
from bayesunmix.inputs.bands import get_band_names
from bayesunmix.inputs.pixels import Pixels
from bayesunmix.inputs.resampling import MAX_MULTISPECTRAL_BANDS


class ProductEncoding(NamedTuple):
    """How a satellite product stores reflectance: reflectance = scale * value + offset."""

    product: str
    scale: float
    offset: float


# The variants cover values to which a scale was applied without its offset, which is a common mistake.
PRODUCT_ENCODINGS = (
    ProductEncoding("Sentinel-2", 1e-4, -0.1),
    ProductEncoding("Sentinel-2", 1.0, -0.1),
    ProductEncoding("Landsat", 2.75e-5, -0.2),
    ProductEncoding("Landsat", 0.275, -0.2),
    ProductEncoding("Landsat", 1.0, -0.2),
)
UNIT_FACTORS = (1e4, 1e2, 1e-2, 1e-4)  # between reflectance, percent and scaled integers
UNIT_CHECK_SAMPLE_SIZE = 1000  # pixels
MIN_OFFSET_CHECK_PIXELS = 30
NEGATIVE_REFLECTANCE_THRESHOLD = -0.01  # lower bound for dark pixels after atmospheric correction
MAX_NEGATIVE_PROPORTION = 0.1  # of the pixels, in one band
BRIGHTNESS_SD = 0.25  # of a pixel, relative to its mixture
DARK_LEVEL_TOLERANCE = 0.04  # reflectance, between the darkest pixels and the darkest library spectra
LIBRARY_ERROR_SD = 0.01  # reflectance: the residual that is expected with a library from another source
# nm: the centre of each absorption band of water vapour, between its two shoulders
WATER_VAPOUR_BANDS = np.array([[870, 940, 1030], [1050, 1130, 1240]])


def _compute_class_means(class_spectra: list[Matrix]) -> Matrix:
    return np.array([spectra.mean(0) for spectra in class_spectra])


def _scale_to_reflectance(spectra: Matrix) -> Matrix:
    """Convert scaled integers or percent to reflectance. The unit is inferred from the 90th percentile."""
    percentile_90 = np.quantile(spectra, 0.9)
    if percentile_90 > 150:
        return spectra / 1e4
    if percentile_90 > 4:
        return spectra / 1e2
    return spectra


def _compute_median_residual(pixels: Matrix, class_spectra: list[Matrix]) -> float:
    """Return the median squared distance of `pixels` from a mixture, whitened by within-class variability."""
    scatter = np.mean([np.cov(spectra.T, bias=True) for spectra in class_spectra], axis=0) / 2
    whitener = np.linalg.inv(np.linalg.cholesky(scatter + LIBRARY_ERROR_SD**2 * np.eye(len(scatter)))).T
    # The additional band is a Gaussian penalty on the deviation of the weights' sum from 1.
    whitened_pixels = append_constant_band(pixels @ whitener, 1 / BRIGHTNESS_SD)
    whitened_means = append_constant_band(_compute_class_means(class_spectra) @ whitener, 1 / BRIGHTNESS_SD)
    return _compute_median_nnls_residual(whitened_pixels, whitened_means)


def _compute_median_nnls_residual(pixels: Matrix, means: Matrix) -> float:
    residuals = pixels - solve_nnls(pixels, means) @ means
    return float(np.median(np.sum(residuals**2, axis=1)))


def _is_plausible_reflectance(spectra: Matrix) -> bool:
    return bool(np.quantile(spectra.min(1), 0.05) > -0.02 and np.quantile(spectra, 0.9) < 1.2)


def _is_close_fit(pixels: Matrix, class_spectra: list[Matrix]) -> bool:
    """Return whether mixtures of the class means fit `pixels` within `LIBRARY_ERROR_SD`."""
    degrees_of_freedom = pixels.shape[1] - len(class_spectra)
    residual = _compute_median_nnls_residual(pixels, _compute_class_means(class_spectra))
    return degrees_of_freedom > 2 and residual < degrees_of_freedom * LIBRARY_ERROR_SD**2


def get_spectral_order(pixels: Pixels) -> IndexArray:
    """Return the indices that sort the columns of `pixels.spectra` by wavelength, if there is one."""
    if "wavelength" in pixels.band_mask.coords:
        return np.argsort(pixels.band_coords["wavelength"].values, kind="stable")
    return np.arange(pixels.spectra.shape[1])


def _bin_bands(spectra: Matrix) -> Matrix:
    """Average adjacent bands, so that at most `MAX_MULTISPECTRAL_BANDS` remain."""
    band_count = spectra.shape[1]
    bins = np.array_split(np.arange(band_count), min(band_count, MAX_MULTISPECTRAL_BANDS))
    return np.column_stack([spectra[:, band_indices].mean(1) for band_indices in bins])


def _estimate_dark_level(spectra: Matrix) -> float:
    return float(np.quantile(spectra, 0.02, axis=0).min())


def _build_offset_error(subject: str, encoding: ProductEncoding) -> InputError:
    """Return the error for an offset in `subject`, which is "cube" or "library"."""
    product, scale, offset = encoding
    if subject == "cube":
        remedy = (
            f"give scale {scale:g} and offset {offset:g} for the stored values, or offset 0 if it has none"
        )
    else:
        remedy = f"read it with scale {scale:g} and offset {offset:g} (--library-scale, --library-offset)"
    return InputError(f"the {subject} appears to include {product}'s offset, so the units differ; {remedy}")


def check_product_offset(
    pixels: Matrix,
    class_spectra: list[Matrix],
    *,
    checks_cube: bool,
    checks_library: bool,
    has_wavelengths: bool,
    is_library_complete: bool,
) -> list[str]:
    """Raise `InputError` if removing a satellite product's offset from the cube or library improves the fit.

    The improvement must be large, except for a satellite scene whose dark level is above the library's.
    Such a scene is accepted only if it fits well without the correction. A spectrometer's cube is none of
    these products, so its apparent offset is returned as a note.
    """
    has_integer_values = not np.any(pixels % 1)
    is_satellite = pixels.shape[1] <= MAX_MULTISPECTRAL_BANDS and (has_wavelengths or has_integer_values)
    # With missing materials or few pixels, any transformation may improve the fit.
    is_fit_informative = is_library_complete and len(pixels) >= MIN_OFFSET_CHECK_PIXELS
    if not is_fit_informative and not (is_satellite and has_integer_values):
        return []
    cube_values = _bin_bands(pixels)
    library_values = np.concatenate([_bin_bands(spectra) for spectra in class_spectra])
    class_boundaries = np.cumsum([len(spectra) for spectra in class_spectra])[:-1]
    cube_reflectance = _scale_to_reflectance(cube_values)
    library_reflectance = _scale_to_reflectance(library_values)
    class_reflectance = np.split(library_reflectance, class_boundaries)

    baseline_residual = _compute_median_residual(cube_reflectance, class_reflectance)
    max_library_residual = min(baseline_residual / 3, baseline_residual - 0.3)
    max_cube_residual = max_library_residual
    max_dark_level = _estimate_dark_level(library_reflectance) + DARK_LEVEL_TOLERANCE
    if is_satellite and _estimate_dark_level(cube_reflectance) > max_dark_level:
        is_close_fit = _is_close_fit(cube_reflectance, class_reflectance)
        max_cube_residual = baseline_residual if is_close_fit else 2 * baseline_residual

    candidates = []
    for encoding in PRODUCT_ENCODINGS:
        decoded_cube = encoding.scale * cube_values + encoding.offset
        if checks_cube and _is_plausible_reflectance(decoded_cube):
            residual = _compute_median_residual(decoded_cube, class_reflectance)
            if residual < max_cube_residual:
                candidates.append((residual, "cube", encoding))
        decoded_library = encoding.scale * library_values + encoding.offset
        if checks_library and _is_plausible_reflectance(decoded_library):
            residual = _compute_median_residual(cube_reflectance, np.split(decoded_library, class_boundaries))
            if residual < max_library_residual:
                candidates.append((residual, "library", encoding))
    if not candidates:
        return []
    _, subject, encoding = min(candidates)
    if subject == "cube" and pixels.shape[1] > MAX_MULTISPECTRAL_BANDS:
        return [
            f"The library fits better if {-encoding.offset:g} is subtracted from the cube's reflectance. "
            "The scene may be bright, or its values may include an offset."
        ]
    raise _build_offset_error(subject, encoding)


def _compute_negative_proportion(spectra: Matrix) -> float:
    """Return the largest proportion of clearly negative reflectance in a band, or a bin of narrow bands."""
    reflectance = _scale_to_reflectance(_bin_bands(spectra))
    return float(np.mean(reflectance < NEGATIVE_REFLECTANCE_THRESHOLD, axis=0).max())


def describe_negative_reflectance(
    pixels: Pixels, class_spectra: list[Matrix], offset: float | None
) -> list[str]:
    """Return a note if many `pixels` have negative reflectance, which indicates a wrong offset.

    `offset` is the one that the reader applied, if any. There is no note for spectra that may be of
    another quantity: those without optical bands or an offset, and those whose library is as negative.
    """
    band_names = get_band_names(pixels.band_mask)
    has_sensor_names = infer_spectral_order(band_names) is not None and not is_enumeration(band_names)
    is_optical = "wavelength" in pixels.band_mask.coords or has_sensor_names or bool(offset)
    if not is_optical or "wavenumber" in pixels.band_mask.coords:
        return []
    order = get_spectral_order(pixels)
    sample = pixels.spectra[pixels.sample_rows(UNIT_CHECK_SAMPLE_SIZE)].astype(float)
    proportion = _compute_negative_proportion(sample[:, order])
    if proportion <= MAX_NEGATIVE_PROPORTION:
        return []
    if (
        class_spectra
        and _compute_negative_proportion(np.concatenate(class_spectra)[:, order]) > MAX_NEGATIVE_PROPORTION
    ):
        return []
    finding = f"{proportion:.0%} of the pixels are negative in a band"
    note = f"{finding}. In reflectance, that is a likely offset error"
    if offset:
        return [f"{note}: if the stored values already include the offset {offset:g}, set offset to 0."]
    return [f"{note}: check that no offset was applied twice."]


def estimate_library_scale(pixels: Matrix, class_spectra: list[Matrix], max_brightness_ratio: float) -> float:
    """Return the factor that converts the library to the units of `pixels`: 1 or one of `UNIT_FACTORS`.

    Raises `InputError` if their brightness would still differ by `max_brightness_ratio` or more.
    """
    means = _compute_class_means(class_spectra)
    pixel_norms = np.linalg.norm(pixels, axis=1)
    mean_norms = np.linalg.norm(means, axis=1)
    is_bright = mean_norms > 0.02 * mean_norms.max()  # a shade spectrum is compatible with any scale
    if mean_norms[is_bright].min() / 20 < pixel_norms.max() and np.median(pixel_norms) < 5 * mean_norms.max():
        return 1.0
    gain = np.median(solve_nnls(pixels, means[is_bright]).sum(1))
    if 0.1 < gain < 5:
        return 1.0
    for factor in UNIT_FACTORS:
        if 1 / max_brightness_ratio < gain / factor < max_brightness_ratio:
            return factor
    raise InputError(
        f"the cube is about {gain:.3g} times as bright as the library, so their units differ; "
        "give the scale of the cube or of the library (--scale, or --library-scale)"
    )


def is_radiance_like(spectra: Matrix, wavelengths: Vector) -> bool:
    """Return whether the mean spectrum has deeper water vapour absorption than any surface reflectance."""
    mean_spectrum = spectra.mean(0)
    absorption_flags = []
    for centres in WATER_VAPOUR_BANDS:
        is_near = np.abs(wavelengths - centres[:, None]) <= 10
        if is_near.any(1).all():
            left_shoulder, centre, right_shoulder = is_near @ mean_spectrum / is_near.sum(1)
            absorption_flags.append(0 <= centre < 0.3 * (left_shoulder + right_shoulder))
    return bool(absorption_flags) and all(absorption_flags)
