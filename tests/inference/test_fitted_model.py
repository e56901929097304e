"""The stored forms of a fitted model, in a result and in a checkpoint."""

import json
from dataclasses import asdict

import numpy as np
import pytest
import xarray as xr

import bayesunmix as bu
from bayesunmix.core.hashing import compute_hash
from bayesunmix.inference import fitted_model
from bayesunmix.inference.applied_result import AppliedResult
from tests.data.format_1 import generate
from tests.support.large_scenes import assert_results_equal
from tests.support.options import SEEDED_OPTIONS
from tests.support.stored_results import (
    APPLIED_CUBE,
    get_result_path,
    parametrize_cases,
)

RNG = np.random.default_rng(0)
LIBRARY = generate.simulate_library(RNG)
CUBE, FRACTIONS = generate.simulate_scene(RNG, LIBRARY)
OPTIONS = generate.list_cases(LIBRARY, FRACTIONS)


@parametrize_cases
def test_every_field_of_the_sampler_survives_netcdf_and_zarr(tmp_path, monkeypatch, case):
    """This fails if a record gains a field that its schema does not store."""
    encode_sampler, samplers = fitted_model.encode_sampler, []

    def capture_sampler(sampler):
        samplers.append(sampler)
        return encode_sampler(sampler)

    monkeypatch.setattr(fitted_model, "encode_sampler", capture_sampler)
    result = bu.unmix(CUBE, **OPTIONS[case] | generate.SAMPLING)
    for output_format in "geotiff", "zarr":
        bu.write_result(result, tmp_path / output_format, format=output_format)
        with bu.read_result(tmp_path / output_format) as stored:
            np.testing.assert_equal(
                asdict(AppliedResult(stored).fitted_model.conditional_sampler), asdict(samplers[0])
            )
            assert compute_hash(AppliedResult(stored).group) == compute_hash(AppliedResult(result).group)


@pytest.mark.parametrize(
    ("case", "corrupt_group", "cause"),
    [
        ("fca_blind", lambda group: xr.Dataset({"other": 1}), "'kind' is missing"),
        (
            "fca_blind",
            lambda group: group.assign_attrs(kind="nmf"),
            "the attribute 'kind' is 'nmf'; expected 'fca' or",
        ),
        ("fca_blind", lambda group: group.assign(later=1), "'later' is unknown"),
        ("fca_blind", lambda group: group.assign_attrs(settings="{"), "Expecting property name"),
        ("fca_blind", lambda group: group.assign(warmup_count=0.5), "'warmup_count' has the type float64"),
        ("fca_blind", lambda group: group.assign(subspace_scale=np.nan), "not finite"),
        ("fca_blind", lambda group: group.transpose("component", ...), "has the dimensions"),
        ("fca_blind", lambda group: group.isel(other_component=[0]), "not square"),
        ("fca_blind", lambda group: group.isel(library=[0]), "expected 0 to 0"),
        ("fca_blind", lambda group: group.isel(band=[0, 1]), "'band_mask' selects 9 bands"),
        ("nmf_blind", lambda group: group.isel(draw=[0]), "does not match chain_count=2 and draw_count=20"),
        ("nmf_blind", lambda group: group.assign_attrs(volume="other"), "volume is 'other'"),
        ("virtual_mixture_em", lambda group: group.isel(box=slice(1, None)), "'box_support_index' does not"),
    ],
)
def test_a_damaged_or_foreign_group_is_an_input_error(case, corrupt_group, cause):
    with bu.read_result(get_result_path(case)) as result:
        result["fitted_model"] = corrupt_group(result["fitted_model"].to_dataset())
        with pytest.raises(bu.InputError, match=f"fitted model .* is damaged.*{cause}"):
            bu.unmix(APPLIED_CUBE, apply=result)


@parametrize_cases
def test_a_missing_variable_is_an_input_error(case):
    with bu.read_result(get_result_path(case)) as result:
        group = result["fitted_model"].to_dataset().load()
        for name in set(group.variables) - {"wavelength"}:
            result["fitted_model"] = group.drop_vars(name)
            with pytest.raises(bu.InputError, match=f"'{name}' is missing"):
                AppliedResult(result)


@pytest.fixture
def checkpoint_options(tmp_path):
    """Return the keywords of `unmix` for a run of several blocks, whose checkpoint is `tmp_path`."""
    limits = bu.ResourceLimits(max_block_pixels=24)
    return {
        "cube": APPLIED_CUBE,
        "apply": get_result_path("nmf_blind"),
        "checkpoint": tmp_path,
        "limits": limits,
    } | SEEDED_OPTIONS


def test_a_resumed_run_keeps_band_attributes_that_netcdf_cannot_store(tmp_path, checkpoint_options):
    wavelengths = APPLIED_CUBE["wavelength"].assign_attrs(source={"calibrated": True})
    checkpoint_options["cube"] = APPLIED_CUBE.assign_coords(wavelength=wavelengths)
    expected = bu.unmix(**checkpoint_options).load()
    (tmp_path / "block-0.npz").unlink()
    resumed = bu.unmix(**checkpoint_options)
    assert_results_equal(resumed, expected)
    xr.testing.assert_identical(resumed, expected)


def test_a_checkpoint_with_one_changed_byte_is_rejected(tmp_path, checkpoint_options):
    bu.unmix(**checkpoint_options)
    path = tmp_path / "global_stage.nc.gz"
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(bu.InputError, match=r"global_stage\.nc\.gz is damaged"):
        bu.unmix(**checkpoint_options)


def test_a_checkpoint_of_another_version_or_fitted_model_is_rejected(tmp_path, checkpoint_options):
    bu.unmix(**checkpoint_options)
    with pytest.raises(bu.InputError, match="change of the materials;"):
        bu.unmix(**checkpoint_options | {"apply": get_result_path("nmf_known_fractions")})
    path = tmp_path / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"the version": "0.1.0", "the cube": "other"}))
    with pytest.raises(bu.InputError, match="change of the version;"):
        bu.unmix(**checkpoint_options)
