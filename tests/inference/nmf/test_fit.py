"""NMF through `unmix` and the command line."""

import json

import numpy as np
import pandas as pd
import pytest

import bayesunmix as bu
from bayesunmix.cli import main
from bayesunmix.diagnostics import match_spectra
from bayesunmix.models.nmf.model import build_baseline_basis
from bayesunmix.simulation.datasets import DATA_DIRECTORY
from bayesunmix.simulation.scoring import compute_coverage
from bayesunmix.simulation.spectra import add_noise, simulate_uniform_mixtures
from tests.support.options import SEEDED_OPTIONS, requires_data

NMF_OPTIONS = SEEDED_OPTIONS | {"model": "nmf", "draws": 100, "tune": 60}
SPECTRA, ENDMEMBERS, FRACTIONS = simulate_uniform_mixtures(1200, 40, 3)
NOISE_FREE_SPECTRA = FRACTIONS @ ENDMEMBERS
RNG = np.random.default_rng(1)


def compute_map_coverage(result, endmembers, fractions):
    """Return the proportion of the true `fractions` within their 90% credible intervals."""
    order, _ = match_spectra(result["classes"]["spectrum_mean"].values, endmembers)
    lower = result["maps"]["abundance_lower"].values[..., order]
    upper = result["maps"]["abundance_upper"].values[..., order]
    return compute_coverage(lower, upper, fractions)


def compute_mean_angle(result, endmembers):
    """Return the mean spectral angle to the true `endmembers`, in degrees."""
    _, angles = match_spectra(result["classes"]["spectrum_mean"].values, endmembers)
    return angles.mean()


def get_setting(result, name):
    return json.loads(result.attrs["settings"])[name]


def mask_fractions(fractions, known_count):
    """Return `fractions` with NaN in all rows after the first `known_count`."""
    known_fractions = fractions.copy()
    known_fractions[known_count:] = np.nan
    return known_fractions


def simulate_interior_table():
    """Return tables of spectra and fractions so far from the vertices that only known fractions fix those."""
    rng = np.random.default_rng(2)
    fractions = 0.2 + 0.4 * rng.dirichlet(np.ones(3), 24)
    row_names = [f"batch {number}" for number in range(24)]
    table = pd.DataFrame(add_noise(rng, fractions @ ENDMEMBERS, 45), row_names, np.linspace(3000, 400, 40))
    return table, pd.DataFrame(fractions, row_names, ["water", "oil", "salt"])


@pytest.mark.parametrize(
    ("spectra", "options"),
    [
        (SPECTRA, {}),
        (SPECTRA, {"endmembers": ENDMEMBERS[:1]}),
        (SPECTRA, {"endmembers": ENDMEMBERS}),
        (SPECTRA + NOISE_FREE_SPECTRA * np.expm1(RNG.normal(0, 0.2, (1200, 1))), {"brightness": True}),
        (
            NOISE_FREE_SPECTRA + (SPECTRA - NOISE_FREE_SPECTRA) * np.geomspace(0.3, 4, 40),
            {"band_noise": True},
        ),
        (SPECTRA + RNG.normal(0, 0.03, (1200, 2)) @ build_baseline_basis(40, 1), {"baseline": True}),
    ],
    ids=["blind", "one known", "all known", "brightness", "band noise", "baseline"],
)
def test_intervals_have_nominal_coverage(spectra, options):
    result = bu.unmix(spectra, n_endmembers=3, **options, **NMF_OPTIONS)
    assert 0.87 < compute_map_coverage(result, ENDMEMBERS, FRACTIONS) < 0.93
    assert compute_mean_angle(result, ENDMEMBERS) < 1
    assert "presence" not in result["maps"]
    known_endmembers = options.get("endmembers", ENDMEMBERS[:0])
    assert result["classes"]["spectrum_mean"].values[: len(known_endmembers)] == pytest.approx(
        known_endmembers
    )


def test_negative_data_give_signed_endmembers_by_default():
    result = bu.unmix(SPECTRA - 0.4, n_endmembers=3, **NMF_OPTIONS)
    assert compute_mean_angle(result, ENDMEMBERS - 0.4) < 2
    assert get_setting(result, "signed")
    non_negative = bu.unmix(SPECTRA - 0.2, n_endmembers=3, signed=False, **NMF_OPTIONS)
    assert non_negative["posterior"]["endmembers"].min() >= 0


def test_result_is_invariant_to_thread_count_and_units():
    spectra, _, _ = simulate_uniform_mixtures(7000, 12, 3)
    options = NMF_OPTIONS | {"n_endmembers": 3, "draws": 40, "tune": 30}
    expected = bu.unmix(spectra, cores=1, **options)["maps"]
    threaded = bu.unmix(spectra, cores=2, **options)["maps"]
    assert np.array_equal(expected["abundance_mean"], threaded["abundance_mean"])
    scaled = bu.unmix(1e4 * spectra, cores=1, **options)["maps"]
    standardized_differences = (expected["abundance_mean"] - scaled["abundance_mean"]) / expected[
        "abundance_sd"
    ]
    assert np.sqrt(np.mean(standardized_differences**2)) < 2 * np.sqrt(2 / 80)


def test_large_cube_is_sampled_in_two_stages():
    limits = bu.ResourceLimits(max_sample_pixels=500, max_block_pixels=700)
    result = bu.unmix(SPECTRA, n_endmembers=3, limits=limits, **NMF_OPTIONS)
    assert get_setting(result, "learning_pixels") < 600
    assert 0.87 < compute_map_coverage(result, ENDMEMBERS, FRACTIONS) < 0.93
    draw_means = result["draws"]["abundances"].mean("sample").values
    assert draw_means == pytest.approx(result["maps"]["abundance_mean"].values, abs=1e-5)


def test_known_fractions_identify_and_name_endmembers():
    table, fractions = simulate_interior_table()
    known_percentages = 100 * fractions.iloc[8:0:-1]
    known_percentages.iloc[0, :2] = np.nan
    maps = bu.unmix(table, n_endmembers=3, known_fractions=known_percentages, **NMF_OPTIONS)["maps"]
    assert list(maps["endmember"].values) == ["water", "oil", "salt"]
    z_scores = (maps["abundance_mean"].values - fractions.values) / maps["abundance_sd"].values
    assert np.abs(z_scores).max() < 4.5
    assert maps["abundance_sd"].max() < 0.02


def test_command_line_reads_table_and_known_fractions(tmp_path):
    table, fractions = simulate_interior_table()
    table.rename_axis("sample").to_csv(tmp_path / "spectra.csv")
    fractions[:8].rename_axis("sample").to_csv(tmp_path / "fractions.csv")
    inputs = [str(tmp_path / "spectra.csv"), "--known-fractions", str(tmp_path / "fractions.csv")]
    assert main(["unmix", *inputs, "--model", "nmf", "--draws", "50", "--out", str(tmp_path / "out")]) == 0
    estimates = pd.read_csv(tmp_path / "out" / "abundance.csv", index_col=0)
    assert (estimates[fractions.columns] - fractions).abs().max(axis=None, skipna=False) < 0.03


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"volume": "cube"}, "choose from parallelepiped"),
        ({"gamma": -1}, "gamma is -1.*at least 0"),
        ({"baseline": 50}, "baseline is 50.*0 to 10"),
        ({"known_fractions": np.ones((5, 3))}, "have shape"),
        ({"known_fractions": {0: [0.5, 0.6, 0.1]}}, "sum to 1.2"),
        ({"known_fractions": {"x": [0.5, 0.4, 0.1]}}, "the table lacks"),
        ({"known_fractions": {0: dict.fromkeys("abcd", 0.25)}}, "not among the 3"),
    ],
)
def test_invalid_options_raise_input_error(options, message):
    with pytest.raises(bu.InputError, match=message):
        bu.unmix(SPECTRA, n_endmembers=3, **options, **NMF_OPTIONS)


@pytest.mark.slow
@pytest.mark.parametrize("peak_options", [{}, {"level": 0, "width": 0.008}], ids=["broad", "narrow on zero"])
def test_coverage_is_nominal_with_more_bands_than_rows(peak_options):
    coverages = []
    for seed in range(40):
        spectra, endmembers, fractions = simulate_uniform_mixtures(30, 1000, 3, seed=seed, **peak_options)
        result = bu.unmix(spectra, n_endmembers=3, **NMF_OPTIONS)
        coverages.append(compute_map_coverage(result, endmembers, fractions))
        assert result["posterior"]["endmembers"].min() >= 0
    assert 0.85 < np.mean(coverages) < 0.95


@pytest.mark.slow
@requires_data
@pytest.mark.parametrize("scene_name", ["sim1", "sim2"])
def test_endmembers_are_recovered_without_pure_pixels(scene_name):
    arrays = np.load(DATA_DIRECTORY / "scenes" / f"{scene_name}.npz")
    result = bu.unmix(add_noise(np.random.default_rng(0), arrays["cube"], 30), n_endmembers=6, **NMF_OPTIONS)
    assert compute_mean_angle(result, arrays["endmembers"]) < 1


def test_zero_fractions_of_designed_experiment_are_recovered():
    design = (
        np.array([(first, second, 5 - first - second) for first in range(6) for second in range(6 - first)])
        / 5
    )
    spectra = add_noise(np.random.default_rng(3), design @ ENDMEMBERS, 50)
    result = bu.unmix(spectra, n_endmembers=3, **NMF_OPTIONS)
    order, _ = match_spectra(result["classes"]["spectrum_mean"].values, ENDMEMBERS)
    assert result["maps"]["abundance_mean"].values[:, order] == pytest.approx(design, abs=0.01)
    assert "designed experiment" in result.attrs["notes"]


def test_replicates_are_not_classified_as_designed_experiment():
    spectra = add_noise(np.random.default_rng(3), np.repeat(NOISE_FREE_SPECTRA[:12], 5, axis=0), 50)
    assert "designed experiment" not in bu.unmix(spectra, n_endmembers=3, **NMF_OPTIONS).attrs["notes"]


def test_interferent_is_detected_from_known_fractions():
    concentrations = np.random.default_rng(4).normal(0, 0.3, 200)
    spectra = SPECTRA[:200] + np.outer(concentrations, np.roll(ENDMEMBERS[0], 3) - ENDMEMBERS[1])
    known_fractions = mask_fractions(FRACTIONS[:200], 40)
    result = bu.unmix(spectra, n_endmembers=3, known_fractions=known_fractions, **NMF_OPTIONS)
    assert get_setting(result, "interferents") == 1
    assert 0.85 < compute_map_coverage(result, ENDMEMBERS, FRACTIONS[:200]) < 0.96


def test_cross_validation_inflates_variance_for_nonlinear_mixtures():
    rng = np.random.default_rng(5)
    fractions = np.repeat(rng.dirichlet(np.ones(3), 100), 4, axis=0)
    spectra = (fractions + 0.03 * rng.standard_normal((100, 3)).repeat(4, axis=0)) @ ENDMEMBERS
    spectra += 0.003 * rng.standard_normal((100, 40)).repeat(4, axis=0)
    known_fractions = mask_fractions(fractions, 48)
    result = bu.unmix(
        add_noise(rng, spectra, 60), n_endmembers=3, known_fractions=known_fractions, **NMF_OPTIONS
    )
    assert get_setting(result, "widening") > 0.01
    assert compute_map_coverage(result, ENDMEMBERS, fractions) > 0.8


def test_cross_validation_does_not_inflate_variance_for_linear_mixtures():
    known_fractions = mask_fractions(FRACTIONS[:400], 48)
    result = bu.unmix(SPECTRA[:400], n_endmembers=3, known_fractions=known_fractions, **NMF_OPTIONS)
    assert get_setting(result, "widening") == 0
