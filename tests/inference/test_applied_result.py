"""`apply=`: a result's fitted model on another scene."""

import json

import numpy as np
import pandas as pd
import pytest

import bayesunmix as bu
from bayesunmix.inference.applied_result import AppliedResult
from bayesunmix.inputs.cube import as_cube
from bayesunmix.simulation.scenes import mix_held_out_spectra
from bayesunmix.simulation.spectra import simulate_smooth_classes
from tests.support.large_scenes import EACH_MODEL, MODEL_OPTIONS
from tests.support.options import SEEDED_OPTIONS, SHORT_RUN_OPTIONS


@pytest.mark.parametrize("name", EACH_MODEL)
def test_applied_result_unmixes_another_scene(tmp_path, mixtures, name):
    first, second = mixtures.spectra[:600].reshape(2, 15, 20, -1)
    fitted = bu.unmix(first, mixtures.library, **MODEL_OPTIONS[name] | SHORT_RUN_OPTIONS)
    fitted.to_netcdf(tmp_path / "result.nc", engine="h5netcdf")
    applied = bu.unmix(second, apply=tmp_path, **SEEDED_OPTIONS)
    errors = [
        np.abs(item["maps"]["abundance_mean"].values.reshape(-1, 3) - truth).mean()
        for item, truth in zip((fitted, applied), np.split(mixtures.fractions[:600], 2), strict=True)
    ]
    assert errors[1] < 1.3 * errors[0]
    assert json.loads(applied.attrs["settings"])["applied"]
    np.testing.assert_array_equal(applied["classes"]["spectrum_mean"], fitted["classes"]["spectrum_mean"])


def test_applied_result_is_checked_against_the_new_scene(result, mixtures):
    other_spectra = mix_held_out_spectra(simulate_smooth_classes(5), 0, pixel_count=200).spectra
    assert bu.unmix(mixtures.spectra[:200], apply=result, **SEEDED_OPTIONS).attrs["verdict"] == "ok"
    assert bu.unmix(other_spectra, apply=result, **SEEDED_OPTIONS).attrs["verdict"] != "ok"
    for overrides, message in [
        ({"cube": other_spectra[:, :30]}, "30 bands and the result's had 40"),
        ({"cube": np.where(np.arange(40) == 3, np.nan, other_spectra)}, "1 bands that the result uses"),
        ({"cube": 1e4 * mixtures.spectra}, "units"),
        ({"n_endmembers": 4}, "drop `n_endmembers`"),
        ({"apply": result.drop_nodes("fitted_model")}, "without the group 'fitted_model'"),
    ]:
        with pytest.raises(bu.InputError, match=message):
            bu.unmix(**{"cube": other_spectra, "apply": result} | overrides)


@pytest.mark.parametrize(
    "labels", [[f"Kanal é{index}" for index in range(5, 45)], 400.0 + 10 * np.arange(40)]
)
def test_bands_are_matched_by_identity(tmp_path, mixtures, labels):
    table = pd.DataFrame(mixtures.spectra[:200], columns=labels)
    table.iloc[:, 3] = np.nan
    bu.unmix(table, mixtures.library, **SHORT_RUN_OPTIONS).to_netcdf(
        tmp_path / "result.nc", engine="h5netcdf"
    )
    shuffled = table.sample(frac=1, axis=1, random_state=0).rename(columns=lambda name: str(name).upper())
    expected, *results = (
        bu.unmix(cube, apply=tmp_path, **SEEDED_OPTIONS)["maps"]["abundance_mean"]
        for cube in (table, shuffled, shuffled.dropna(axis=1))
    )
    for fractions in results:
        np.testing.assert_allclose(fractions, expected, atol=1e-5)
    with pytest.raises(bu.InputError, match=r"lacks the result's|do not include those of the result"):
        bu.unmix(table.iloc[:, 1:], apply=tmp_path)
    with pytest.raises(bu.InputError, match="contradict the assumed band order"):
        bu.unmix(
            np.nan_to_num(table.to_numpy()[:, ::-1], nan=0.3) + 1e-6 * mixtures.spectra[:200], apply=tmp_path
        )


def test_band_names_are_compared_if_only_the_classes_store_them(result, mixtures):
    names = [f"channel {index}" for index in range(5, 45)]
    named = result.copy()
    named["classes"] = result["classes"].to_dataset().assign_coords(band_name=("band", names))
    cube = as_cube(pd.DataFrame(mixtures.spectra[:5], columns=names).iloc[:, ::-1])
    np.testing.assert_array_equal(AppliedResult(named).select_bands(cube), mixtures.spectra[:5])
