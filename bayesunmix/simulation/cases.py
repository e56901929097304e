"""The cases of the scorecard: real pixels with measured fractions, and mixtures of real libraries."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from bayesunmix.core.types import AnyArray, Vector
from bayesunmix.simulation.datasets import ClassSpectra, load_arrays, load_real_classes
from bayesunmix.simulation.scenes import Mixtures, mix_held_out_spectra, mix_spectra

PIXEL_COUNT = 600  # of a simulated case
THREE_CLASS_PROPORTIONS = 0.3, 0.45, 0.25  # of the pixels with one, two and three classes
COVER_CLASSES = {"earthlib": ("vegetation", "npv", "bare"), "emit": ("pv", "npv", "soil")}
BERLIN_CLASSES = "roof", "pavement", "low vegetation", "tree", "soil", "other"
BERLIN_SCENE_STRIDE = 6  # between the unlabelled pixels that follow the reference pixels
SKEWED_PREVALENCE = 0.9, 0.4, 0.1, 0.0


def _select_classes(arrays: dict[str, AnyArray], groups: Iterable[str | Sequence[str]]) -> ClassSpectra:
    """Return one class for each of `groups`, which is a label of ``library_classes`` or several."""
    spectra = arrays["library_spectra"].astype(float)
    return {str(group): spectra[np.isin(arrays["library_classes"], group)] for group in groups}


def _load_cover_library(name: str) -> tuple[ClassSpectra, Vector]:
    """Return the green, dry and bare classes of the library `name`, and its wavelengths in nm."""
    classes = load_real_classes(name)
    wavelengths = load_arrays(f"libraries/{name}")["wavelengths"]
    return {label: classes[label] for label in COVER_CLASSES[name]}, wavelengths


def _build_australia_case(library_name: str) -> Mixtures:
    """Return the Landsat transects, with a cover library that is averaged over each Landsat band."""
    plots = load_arrays("measured/australia_transects")
    library, wavelengths = _load_cover_library(library_name)
    is_in_band = np.abs(wavelengths[:, None] - plots["wavelengths"]) <= plots["fwhm"] / 2
    resampled = {label: members @ is_in_band / is_in_band.sum(0) for label, members in library.items()}
    return Mixtures(plots["spectra"].astype(float), plots["fractions"], resampled)


def build_measured_cases() -> dict[str, Mixtures]:
    """Return the measured cases by "site, library". Only the leading rows and classes have `fractions`."""
    berlin = load_arrays("measured/berlin_enmap")
    berlin_scene = berlin["cube"].reshape(-1, berlin["cube"].shape[2])[::BERLIN_SCENE_STRIDE]
    berlin_spectra = np.vstack([berlin["spectra"], berlin_scene]).astype(float)
    fractions = berlin["fractions"][:, :4]
    merged_fractions = fractions[:, ::2] + fractions[:, 1::2]
    merged_classes = BERLIN_CLASSES[:2], BERLIN_CLASSES[2:4], *BERLIN_CLASSES[4:]
    potsdam = load_arrays("measured/potsdam_enmap")
    return {
        "Australia, earthlib": _build_australia_case("earthlib"),
        "Australia, emit": _build_australia_case("emit"),
        "Berlin, 6 classes": Mixtures(berlin_spectra, fractions, _select_classes(berlin, BERLIN_CLASSES)),
        "Berlin, 4 classes": Mixtures(
            berlin_spectra, merged_fractions, _select_classes(berlin, merged_classes)
        ),
        "Potsdam, Berlin's library": Mixtures(
            np.vstack([potsdam["spectra"], potsdam["scene_spectra"]]).astype(float),
            potsdam["fractions"],
            _select_classes(potsdam, ("vegetation", "impervious", "soil", "water")),
        ),
    }


def select_reference_draws(draws: AnyArray, case: Mixtures) -> AnyArray:
    """Return the rows and classes of `draws` (draw, pixel, class) that have `case.fractions`."""
    row_count, class_count = case.fractions.shape
    return draws[:, :row_count, :class_count]


def truncate_library(case: Mixtures, member_count: int | None) -> Mixtures:
    """Return `case` with only the first `member_count` library spectra of each class."""
    return replace(case, library={label: members[:member_count] for label, members in case.library.items()})


def _mix_skewed_scene(classes: ClassSpectra, seed: int) -> Mixtures:
    """Return held-out mixtures in which one class is in most pixels, and one in none."""
    rng = np.random.default_rng(seed)
    is_present = rng.random((2 * PIXEL_COUNT, len(classes))) < rng.permutation(SKEWED_PREVALENCE)
    amounts = (is_present * rng.standard_exponential(is_present.shape))[is_present.any(1)][:PIXEL_COUNT]
    fractions = amounts / amounts.sum(1, keepdims=True)
    library = {}
    held_out = {}
    for label, members in classes.items():
        library[label], held_out[label] = np.array_split(rng.permutation(members), 2)
    return Mixtures(mix_spectra(rng, held_out.values(), fractions), fractions, library)


def build_simulated_cases(seed: int) -> dict[str, Mixtures]:
    """Return linear mixtures of real spectra that are absent from the case's library, by case name."""
    earthlib_cover, earthlib_wavelengths = _load_cover_library("earthlib")
    emit, emit_wavelengths = _load_cover_library("emit")
    resampled_emit = {
        label: np.array([np.interp(earthlib_wavelengths, emit_wavelengths, spectrum) for spectrum in members])
        for label, members in emit.items()
    }
    berlin = _select_classes(load_arrays("measured/berlin_enmap"), BERLIN_CLASSES[:4])
    earthlib = mix_held_out_spectra(load_real_classes("earthlib"), seed, PIXEL_COUNT)

    def mix_three_classes(classes: ClassSpectra) -> Mixtures:
        return mix_held_out_spectra(classes, seed, PIXEL_COUNT, THREE_CLASS_PROPORTIONS)

    return {
        "scene emit, library earthlib": replace(mix_three_classes(resampled_emit), library=earthlib_cover),
        "scene earthlib, library emit": replace(mix_three_classes(earthlib_cover), library=resampled_emit),
        "Berlin's library": mix_held_out_spectra(berlin, seed, PIXEL_COUNT),
        "earthlib, 5 a class": truncate_library(earthlib, 5),
        "earthlib, skewed": _mix_skewed_scene(load_real_classes("earthlib"), seed),
        "earthlib": earthlib,
        "emit": mix_three_classes(emit),
        "urban_bundles": mix_held_out_spectra(load_real_classes("urban_bundles"), seed, PIXEL_COUNT),
    }
