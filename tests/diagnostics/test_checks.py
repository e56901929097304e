"""The model checks, on runs with known misspecifications and on a well-specified run."""

import json

import numpy as np
import pytest

import bayesunmix as bu
from bayesunmix.simulation.scenes import mix_held_out_spectra
from bayesunmix.simulation.spectra import compute_class_means, simulate_smooth_classes
from tests.support.options import SEEDED_OPTIONS, SHORT_RUN_OPTIONS
from tests.support.verdicts import ENDMEMBERS, assert_has_warning, simulate_linear_mixtures

CHECK_OPTIONS = SEEDED_OPTIONS | {"draws": 60}  # enough for the checks; explicit draws are never extended


def list_failed_checks(result):
    table = json.loads(result["checks"].attrs["table"])
    return [name for name, check in table.items() if not check["passed"]]


def test_well_specified_run_passes_every_check(result):
    assert list_failed_checks(result) == []
    assert result["maps"]["outlier"].mean() < 0.01


@pytest.mark.parametrize(("model", "use_class_means"), [("fca", False), ("fca", True), ("nmf", True)])
def test_missing_material_is_detected_and_mapped(model, use_class_means):
    classes = simulate_smooth_classes(4, variation=0.0 if model == "nmf" else 0.08)
    brightness_sd = 0.0 if model == "nmf" else 0.1
    scene = mix_held_out_spectra(classes, 0, 600, absent=["water"], brightness_sd=brightness_sd)
    scene.spectra[:60] = mix_held_out_spectra(classes, 1, 60, absent=["soil", "grass", "roof"]).spectra
    library = {name: members for name, members in scene.library.items() if name != "water"}
    endmembers = compute_class_means(library) if use_class_means else library
    result = bu.unmix(scene.spectra, endmembers, model=model, **CHECK_OPTIONS)
    assert_has_warning(result, "missing")
    outlier = result["maps"]["outlier"].values
    assert outlier[:60].mean() > 0.8
    assert outlier[60:].mean() < 0.02


@pytest.mark.parametrize("model", ["fca", "nmf"])
def test_too_few_endmembers_are_detected(model):
    spectra = simulate_linear_mixtures(np.random.default_rng(0).dirichlet(np.full(4, 0.3), 300))
    result = bu.unmix(spectra, n_endmembers=3, model=model, **CHECK_OPTIONS)
    assert_has_warning(result, "request 4 endmembers")


def test_duplicate_class_fails_separation_check(mixtures):
    library = mixtures.library | {"duplicate": mixtures.library["soil"]}
    result = bu.unmix(mixtures.spectra[:200], library, **CHECK_OPTIONS)
    assert_has_warning(result, "cannot distinguish soil from duplicate:")
    assert result["checks"]["separation"].sel(endmember="soil", other_endmember="grass") > 5


@pytest.mark.parametrize("is_blind", [False, True])
def test_pure_noise_is_unreliable(mixtures, is_blind):
    noise = np.random.default_rng(0).uniform(0, 0.6, (200, 40))
    result = bu.unmix(noise, None if is_blind else mixtures.library, 3, **SHORT_RUN_OPTIONS)
    assert result.attrs["verdict"] == "unreliable"
    assert_has_warning(result, "noise alone")


def test_blind_fca_without_pure_pixels_recommends_nmf():
    fractions = np.random.default_rng(0).dirichlet([2, 2, 2], 400)
    spectra = simulate_linear_mixtures(fractions[fractions.max(1) < 0.7])
    assert_has_warning(bu.unmix(spectra, n_endmembers=3, **CHECK_OPTIONS), 'model="nmf"')


def test_highly_variable_classes_pass_only_with_a_library():
    scene = mix_held_out_spectra(simulate_smooth_classes(variation=0.3), 0, 600)
    single_spectra = [members[0] for members in scene.library.values()]
    assert_has_warning(bu.unmix(scene.spectra, single_spectra, **CHECK_OPTIONS), "vary")
    assert list_failed_checks(bu.unmix(scene.spectra, scene.library, **CHECK_OPTIONS)) == []


@pytest.mark.parametrize("term", ["brightness", "baseline"])
def test_nuisance_term_fails_checks_only_if_the_model_omits_it(term):
    rng = np.random.default_rng(0)
    spectra = simulate_linear_mixtures(rng.dirichlet([1, 1, 1], 200))
    coefficients = 0.1 * rng.standard_normal((200, 1))
    spectra += coefficients * (spectra if term == "brightness" else np.linspace(0, 1, 40))
    options = CHECK_OPTIONS | {"model": "nmf"}
    assert list_failed_checks(bu.unmix(spectra, ENDMEMBERS[:3], **options)) != []
    assert list_failed_checks(bu.unmix(spectra, ENDMEMBERS[:3], **options, **{term: True})) == []
