"""The simulated inputs of the overview."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bayesunmix.core.geometry import ilr_inverse
from bayesunmix.core.types import IndexArray, Matrix
from bayesunmix.simulation.datasets import ClassSpectra
from bayesunmix.simulation.files import write_envi, write_library_csv
from bayesunmix.simulation.point_samples import simulate_random_fields
from bayesunmix.simulation.scenes import Mixtures, mix_held_out_spectra
from bayesunmix.simulation.spectra import add_noise, compute_class_means

SEED = 90210
MEMBER_COUNT = 80  # spectra per class
ABSORPTION_COUNT = 5  # per spectrum
SUPPORT_SIZE_WEIGHTS = np.array([0.3, 0.4, 0.2, 0.1])  # of the pixels with one to four classes
REGION_ROW_COUNT = 5


def simulate_absorbing_classes(class_count: int, band_count: int) -> ClassSpectra:
    """Return sloping continua with absorption bands, whose depths, centres and slope vary within a class."""
    rng = np.random.default_rng([SEED, class_count, band_count])
    band_positions = (np.arange(band_count) + 0.5) / band_count
    class_shape = ABSORPTION_COUNT, 1
    member_shape = MEMBER_COUNT, ABSORPTION_COUNT, 1
    classes = {}
    for number in range(1, class_count + 1):
        centres = rng.random(class_shape) + 0.01 * rng.standard_normal(member_shape)
        depths = rng.uniform(0.2, 1, class_shape) * rng.lognormal(0, 0.2, member_shape)
        widths = rng.uniform(0.03, 0.15, class_shape)
        absorbance = np.sum(depths * np.exp(-0.5 * ((band_positions - centres) / widths) ** 2), axis=1)
        slopes = rng.normal(rng.normal(0, 0.5), 0.1, (MEMBER_COUNT, 1))
        albedo = rng.uniform(0.3, 0.7)
        classes[f"material_{number}"] = albedo * np.exp(slopes * (band_positions - 0.5) - absorbance)
    return classes


def simulate_overview_scene(class_count: int, band_count: int, pixel_count: int) -> Mixtures:
    """Return held-out mixtures in float32, with half of each class as the library."""
    weights = SUPPORT_SIZE_WEIGHTS[:class_count]
    classes = simulate_absorbing_classes(class_count, band_count)
    scene = mix_held_out_spectra(classes, SEED, pixel_count, weights / weights.sum())
    return replace(scene, spectra=scene.spectra.astype(np.float32))


def simulate_dirichlet_mixtures(class_count: int, band_count: int, pixel_count: int) -> tuple[Matrix, Matrix]:
    """Return mixtures with uniform Dirichlet fractions at 30 dB, and their endmembers."""
    rng = np.random.default_rng(SEED)
    endmembers = compute_class_means(simulate_absorbing_classes(class_count, band_count))
    fractions = rng.dirichlet(np.ones(class_count), pixel_count)
    return add_noise(rng, fractions @ endmembers, snr_db=30), endmembers


def simulate_point_samples(sample_count: int) -> tuple[Matrix, Matrix]:
    """Return coordinates (sample, 2) on the unit square, and autocorrelated compositions (sample, 3)."""
    rng = np.random.default_rng(SEED)
    coordinates = rng.random((sample_count, 2))
    field = simulate_random_fields(rng, coordinates, 2, length_scale=0.2)
    return coordinates, ilr_inverse(field + rng.normal(0, 0.3, field.shape))


def build_region_labels(side: int) -> IndexArray:
    """Return labels (y, x), counted from 1, of horizontal strips of `REGION_ROW_COUNT` rows."""
    return np.indices((side, side))[0] // REGION_ROW_COUNT + 1


def write_scene_files(image_path: Path, scene: Mixtures) -> Path:
    """Write a square `scene` as an ENVI image and a CSV library of the same stem; return the header path."""
    side = round(len(scene.spectra) ** 0.5)
    wavelengths = np.linspace(400, 2400, scene.spectra.shape[1])
    write_library_csv(image_path.with_suffix(".csv"), scene.library, wavelengths)
    return write_envi(image_path, scene.spectra.reshape(side, side, -1), wavelength=wavelengths)
