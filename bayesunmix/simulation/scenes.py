"""Simulated scenes with known fractions, for testing the calibration of intervals."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.spatial import KDTree

from bayesunmix.core.types import IndexArray, Matrix

DEFAULT_SUPPORT_SIZE_PROBABILITIES = 0.3, 0.4, 0.2, 0.1  # of a pixel having 1, 2, 3 and 4 classes
DEFAULT_BRIGHTNESS_SD = 0.1  # of the log brightness
DEFAULT_NOISE_SD = 0.005  # in the units of the spectra
MEAN_PIXELS_PER_PATCH = 192
SUBPIXELS_PER_SIDE = 4


@dataclass(frozen=True)
class Mixtures:
    """Mixed spectra, their true fractions, and a library to unmix them with."""

    spectra: Matrix  # (pixel, band)
    fractions: Matrix  # (pixel, endmember)
    library: dict[str, Matrix]  # (spectrum, band) by class: the spectra that were not used for mixing


def mix_spectra(
    rng: np.random.Generator,
    classes: Iterable[Matrix],
    fractions: Matrix,
    brightness_sd: float = DEFAULT_BRIGHTNESS_SD,
    noise_sd: float = DEFAULT_NOISE_SD,
    group_indices: IndexArray | None = None,
) -> Matrix:
    """Mix a random spectrum of each class by `fractions` (pixel, endmember), and return (pixel, band).

    Pixels with equal `group_indices` use the same spectra. Each pixel has a log-normal brightness and
    white noise.
    """
    if group_indices is None:
        group_indices = np.arange(len(fractions))
    spectra = np.zeros((len(fractions), 1))
    for class_fractions, class_spectra in zip(fractions.T, classes, strict=True):
        rows = rng.integers(len(class_spectra), size=group_indices.max() + 1)[group_indices]
        spectra = spectra + class_fractions[:, None] * class_spectra[rows]
    spectra *= np.exp(brightness_sd * rng.standard_normal((len(fractions), 1)))
    return np.asarray(spectra + noise_sd * rng.standard_normal(spectra.shape))


def _sample_sparse_fractions(
    rng: np.random.Generator, pixel_count: int, class_count: int, support_size_probabilities: Sequence[float]
) -> Matrix:
    """Return fractions (pixel, endmember) that are uniform on a random subset of the classes."""
    ranks = rng.permuted(np.tile(np.arange(class_count), (pixel_count, 1)), axis=1)
    amounts = rng.standard_exponential(ranks.shape)
    max_ranks = rng.choice(len(support_size_probabilities), (pixel_count, 1), p=support_size_probabilities)
    amounts[ranks > max_ranks] = 0
    return np.asarray(amounts / amounts.sum(1, keepdims=True))


def _split_and_mix(
    rng: np.random.Generator,
    classes: Mapping[str, Matrix],
    fractions: Matrix,
    brightness_sd: float = DEFAULT_BRIGHTNESS_SD,
    noise_sd: float = DEFAULT_NOISE_SD,
    group_indices: IndexArray | None = None,
) -> Mixtures:
    """Split each class at random into a library half and a held-out half, and mix the held-out spectra."""
    library = {}

    # A generator, because the random stream alternates between splitting a class and sampling from it.
    def iterate_held_out_spectra() -> Iterator[Matrix]:
        for name, class_spectra in classes.items():
            library[name], held_out_spectra = np.array_split(rng.permutation(class_spectra), 2)
            yield held_out_spectra

    spectra = mix_spectra(rng, iterate_held_out_spectra(), fractions, brightness_sd, noise_sd, group_indices)
    return Mixtures(spectra, fractions, library)


def mix_held_out_spectra(
    classes: Mapping[str, Matrix],
    seed: int,
    pixel_count: int = 2000,
    support_size_probabilities: Sequence[float] = DEFAULT_SUPPORT_SIZE_PROBABILITIES,
    brightness_sd: float = DEFAULT_BRIGHTNESS_SD,
    noise_sd: float = DEFAULT_NOISE_SD,
    absent: Sequence[str] = (),
) -> Mixtures:
    """Mix independent pixels from a random half of each class, and return the other half as the library.

    A pixel has 1, 2 or more classes with `support_size_probabilities`, limited to the number of classes
    that are not `absent`. Its fractions are uniform on those classes.
    """
    rng = np.random.default_rng(seed)
    is_present = np.array([name not in absent for name in classes])
    fractions = np.zeros((pixel_count, len(classes)))
    fractions[:, is_present] = _sample_sparse_fractions(
        rng, pixel_count, is_present.sum(), support_size_probabilities
    )
    return _split_and_mix(rng, classes, fractions, brightness_sd, noise_sd)


def _sample_voronoi_labels(rng: np.random.Generator, side: int, patch_count: int) -> IndexArray:
    """Return the index (pixel, subpixel) of the nearest of `patch_count` random points in a square image."""
    pixel_origins = np.argwhere(np.ones((side, side)))
    subpixel_indices = np.argwhere(np.ones((SUBPIXELS_PER_SIDE, SUBPIXELS_PER_SIDE)))
    subpixel_centres = pixel_origins[:, None] + (subpixel_indices + 0.5) / SUBPIXELS_PER_SIDE
    _, labels = KDTree(rng.uniform(0, side, (patch_count, 2))).query(subpixel_centres)
    return np.asarray(labels)


def mix_patches(
    classes: Mapping[str, Matrix],
    seed: int,
    side: int = 64,
    kind: Literal["pure", "mixed", "constant"] = "mixed",
    shares_spectra: bool = False,
) -> Mixtures:
    """Mix the pixels of a square image of Voronoi patches, in row-major order, from held-out spectra.

    A "pure" patch has one class, so only pixels on its border are mixed. The pixels of a "mixed" patch share
    their classes but have independent fractions. Those of a "constant" patch also share their fractions.
    Each pixel has its own class spectra, unless `shares_spectra` makes them constant within a patch.
    """
    rng = np.random.default_rng(seed)
    patch_count = max(side**2 // MEAN_PIXELS_PER_PATCH, 1)
    subpixel_labels = _sample_voronoi_labels(rng, side, patch_count)
    pixel_labels = subpixel_labels[:, 0]
    probabilities = [1.0] if kind == "pure" else DEFAULT_SUPPORT_SIZE_PROBABILITIES
    patch_fractions = _sample_sparse_fractions(rng, patch_count, len(classes), probabilities)
    fractions = patch_fractions[subpixel_labels].mean(1) if kind == "pure" else patch_fractions[pixel_labels]
    if kind == "mixed":
        fractions = np.where(fractions > 0, rng.standard_exponential(fractions.shape), 0.0)
        fractions /= fractions.sum(1, keepdims=True)
    return _split_and_mix(rng, classes, fractions, group_indices=pixel_labels if shares_spectra else None)
