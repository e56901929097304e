"""Scenes that are scanned and sampled in blocks. `SMALL_LIMITS` makes small scenes take that route."""

import gc
import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage, special

import bayesunmix as bu
from bayesunmix.inference.applied_result import AppliedResult
from bayesunmix.inference.fca.conditional import FCAConditionalSampler
from bayesunmix.inference.tiling import pixel_stage
from bayesunmix.io.lazy import build_lazy_cube
from bayesunmix.simulation.scenes import mix_held_out_spectra
from bayesunmix.simulation.spectra import add_noise, compute_class_means, simulate_smooth_classes
from tests.support.large_scenes import EACH_MODEL, MODEL_OPTIONS, SMALL_LIMITS, assert_results_equal
from tests.support.options import SEEDED_OPTIONS, SHORT_RUN_OPTIONS

TILED_OPTIONS = SHORT_RUN_OPTIONS | {"limits": SMALL_LIMITS}


@pytest.fixture
def cube(mixtures):
    cube = mixtures.spectra.reshape(30, 40, -1).astype(np.float32)
    cube[:8] = np.nan
    cube[20, 5] = -9999
    cube[21, 6, 3] = 1e30
    cube[..., 7] = -0.01
    return cube


def get_flat_map(result, name="abundance_mean"):
    return result["maps"][name].values.reshape(1200, -1)


@pytest.mark.slow
def test_material_missing_from_the_uniform_sample_is_learnt():
    limits = bu.ResourceLimits(max_in_memory_pixels=100, max_sample_pixels=1500)
    classes = simulate_smooth_classes(4, variation=0.03)
    spectra = mix_held_out_spectra(classes, 0, pixel_count=30_000, absent=["water"]).spectra
    spectra[5000:5015] = mix_held_out_spectra(classes, 1, 15, [1.0], absent=["soil", "grass", "roof"]).spectra
    means = bu.unmix(spectra, n_endmembers=4, limits=limits, **SHORT_RUN_OPTIONS)["maps"][
        "abundance_mean"
    ].values
    rare = means[:, means[5000:5015].mean(0).argmax()]
    assert rare[5000:5015].mean() > 0.8
    assert rare.mean() < 0.02


@pytest.mark.parametrize("name", EACH_MODEL)
def test_result_is_independent_of_tile_size_cores_and_resuming(monkeypatch, tmp_path, cube, mixtures, name):
    arguments = {"cube": cube, "endmembers": mixtures.library} | MODEL_OPTIONS[name] | TILED_OPTIONS
    first = bu.unmix(**arguments, cores=3, tile_size=900)
    sample_block, sampled_indices = pixel_stage._sample_block, []

    def sample_block_or_interrupt(config, block_index, *other_arguments):
        sampled_indices.append(block_index)
        if len(sampled_indices) == 3:
            raise KeyboardInterrupt
        return sample_block(config, block_index, *other_arguments)

    monkeypatch.setattr(pixel_stage, "_sample_block", sample_block_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        bu.unmix(**arguments, cores=1, checkpoint=tmp_path)
    monkeypatch.setattr("bayesunmix.inference.pipeline.run_global_stage", None)
    assert_results_equal(first, bu.unmix(**arguments | {"random_seed": None}, cores=2, checkpoint=tmp_path))
    assert len(sampled_indices) == len(set(sampled_indices)) + 1 > 4

    measured = np.isfinite(get_flat_map(first, "residual_rmse"))[:, 0]
    assert np.flatnonzero(~measured).tolist() == [*range(320), 805, 846]
    assert "322 of 1,200 pixels have no data." in first.attrs["notes"]
    np.testing.assert_array_equal(np.isfinite(get_flat_map(first)[:, 0]), measured | (name == "gp"))
    assert ("presence" in first["maps"]) == (name not in ("nmf", "gp"))
    assert np.abs(get_flat_map(first) - mixtures.fractions)[measured].mean() < 0.1
    for group in "inspected", "observed_data":
        spectra = first[group]["spectra"].dropna(first[group]["spectra"].dims[0])
        np.testing.assert_array_equal(
            spectra, np.delete(cube, 7, 2).reshape(1200, -1)[spectra[spectra.dims[0]]]
        )


@pytest.mark.slow
def test_lazy_cube_is_read_in_windows_and_agrees_with_an_array(mixtures, result):
    values, read_sizes = mixtures.spectra.reshape(30, 40, -1), []

    def read_region(*parts):
        read_sizes.append(values[parts].size)
        return values[parts]

    power = json.loads(result.attrs["settings"])["power"]  # its calibration is random too
    tiled = bu.unmix(
        build_lazy_cube(values.shape, values.dtype, read_region),
        mixtures.library,
        power=power,
        limits=SMALL_LIMITS,
        **SEEDED_OPTIONS,
    )
    assert max(read_sizes) < values.size / 3
    assert sum(read_sizes) == 2 * values.size
    sd = get_flat_map(result, "abundance_sd").mean()
    assert np.abs(get_flat_map(tiled) - get_flat_map(result)).mean() < 0.15 * sd
    assert get_flat_map(tiled, "abundance_sd").mean() == pytest.approx(sd, rel=0.05)
    assert tiled.attrs["verdict"] == "ok"


@pytest.mark.slow
def test_field_in_blocks_matches_the_joint_field_across_a_gap(monkeypatch):
    rng, spectra = np.random.default_rng(0), compute_class_means(simulate_smooth_classes())
    field = ndimage.gaussian_filter(rng.standard_normal((96, 96, 3)), (3, 3, 0))
    cube = add_noise(rng, special.softmax(field / field.std(), axis=2) @ spectra, 15)
    cube[30:66, 10:46] = np.nan
    options = {"model": "gp", "likelihood": "white"}
    joint = bu.unmix(cube, spectra, **options | SEEDED_OPTIONS)
    # The global draws are those of the whole run, so that the blocks alone make the difference.
    monkeypatch.setattr("bayesunmix.inference.pipeline.covers_scene", lambda *_: False)
    tiled = bu.unmix(
        cube, spectra, limits=bu.ResourceLimits(max_block_pixels=48**2), **options | SEEDED_OPTIONS
    )
    sd = joint["maps"]["abundance_sd"].values
    differences = (tiled["maps"]["abundance_mean"].values - joint["maps"]["abundance_mean"].values) / sd
    edge, missing = np.isin(np.indices((96, 96)), [47, 48]).any(0), np.isnan(cube[..., 0])
    for region in edge & missing, edge & ~missing, ~edge:
        # Each mean is from at least 100 effective draws.
        assert np.sqrt(np.mean(differences[region] ** 2)) < np.sqrt(2 / 100)
        assert np.mean(tiled["maps"]["abundance_sd"].values[region] / sd[region]) == pytest.approx(
            1, abs=0.05
        )


@pytest.mark.slow
def test_a_block_far_from_any_data_is_filled_from_the_prior(monkeypatch, mixtures):
    monkeypatch.setattr("bayesunmix.inference.gp.conditional.HALO_PIXELS", 2)
    cube = np.concatenate([mixtures.spectra[:400].reshape(20, 20, -1), np.full((40, 20, 40), np.nan)])
    maps = bu.unmix(
        cube,
        mixtures.library,
        model="gp",
        **SHORT_RUN_OPTIONS,
        limits=replace(SMALL_LIMITS, max_block_pixels=400),
    )["maps"]
    near, far = (maps["abundance_sd"].values[rows].mean() for rows in (np.s_[32:38], np.s_[42:]))
    assert far == pytest.approx(near, rel=0.2)
    assert maps["filled"].values[20:].all()


def test_large_npy_file_is_read_lazily(tmp_path):
    values = np.random.default_rng(0).integers(0, 9999, (300, 300, 50), np.int16)
    np.save(tmp_path / "cube.npy", np.asfortranarray(values))
    cube = bu.read_cube(tmp_path / "cube.npy")
    assert len(pickle.dumps(cube)) < 10_000
    library = bu.library_from_image(cube, {"a": [(299, 7), (0, 1)]})
    np.testing.assert_array_equal(library, values[[299, 0], [7, 1]])


def test_temporary_directory_is_deleted_with_the_result(monkeypatch, tmp_path, cube, mixtures):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    draws = bu.unmix(cube, mixtures.library, **TILED_OPTIONS)["draws"]["abundances"].copy(deep=True)
    gc.collect()
    np.testing.assert_allclose(draws[:, 10].sum("endmember"), 1, atol=1e-5)
    pickled = pickle.dumps(draws)
    del draws
    gc.collect()
    assert not list(tmp_path.iterdir())
    np.testing.assert_allclose(pickle.loads(pickled)[:, 10].sum("endmember"), 1, atol=1e-5)


@pytest.mark.slow
def test_shared_global_draws_correlate_the_totals_of_blocks(monkeypatch, mixtures):
    """With two libraries that disagree, every block must use the same one in each draw."""
    result = bu.unmix(mixtures.spectra, n_endmembers=3, **TILED_OPTIONS)
    sampler = AppliedResult(result).fitted_model.conditional_sampler
    # The blocks are sorted by the first material, which the learnt classes hold at any index.
    first = (mixtures.fractions[:, 0] @ result["maps"]["abundance_mean"].values).argmax()
    for part in vars(sampler.priors.class_moments).values():
        part[1] = np.roll(part[0], 1, axis=0)
    sampler.global_draws["library"][:] = np.arange(20) // 10
    monkeypatch.setattr(FCAConditionalSampler, "sample_abundances", staticmethod(sampler.sample_abundances))
    spectra, draws_by_setting = mixtures.spectra[np.argsort(mixtures.fractions[:, 0])], []
    for correlate_draws in lambda *_: None, sampler.correlate_draws:
        monkeypatch.setattr(FCAConditionalSampler, "correlate_draws", staticmethod(correlate_draws))
        draws_by_setting.append(
            bu.unmix(spectra, n_endmembers=3, **TILED_OPTIONS)["draws"]["abundances"].values
        )
    totals = [part.sum(1)[:, first] for part in np.split(draws_by_setting[0], 4, axis=1)]
    assert abs(np.corrcoef(totals)[0, 3]) > 0.8
    assert not np.array_equal(*draws_by_setting)
    # The rank correlation moves no draw to another library.
    np.testing.assert_allclose(
        *(item.reshape(2, 2, 10, -1).mean((0, 2)) for item in draws_by_setting), atol=1e-6
    )


def test_checkpoint_rejects_changed_arguments(tmp_path, cube, mixtures):
    arguments = {
        "cube": cube,
        "endmembers": mixtures.library,
        "checkpoint": tmp_path / "run",
    } | TILED_OPTIONS
    first = bu.unmix(**arguments).load()
    changed = cube.copy()
    changed[29, 39, 0] += 1e-3
    for overrides, cause in [
        ({"cube": changed}, "the cube"),
        ({"mask": np.eye(30, 40)}, "the cube"),
        ({"endmembers": compute_class_means(mixtures.library)}, "the materials"),
        ({"random_seed": 2}, "random_seed"),
        ({"power": 0.5}, "power"),
    ]:
        with pytest.raises(bu.InputError, match=f"change of {cause}"):
            bu.unmix(**arguments | overrides)
    (tmp_path / "run/block-2.npz").write_bytes(b"PK")
    assert_results_equal(first, bu.unmix(**arguments))
    with pytest.raises(bu.InputError, match="expected a checkpoint"):
        bu.unmix(**arguments | {"checkpoint": tmp_path})


@pytest.mark.slow
def test_large_scene_extends_only_the_global_chains(monkeypatch, mixtures):
    limits = replace(SMALL_LIMITS, max_extension_values=320 * 3 * 2 * 260)
    monkeypatch.setattr("bayesunmix.inference.global_stage.check_convergence", lambda table: True)
    summarize, draw_counts = FCAConditionalSampler.summarize_pixels, []

    def record_draw_count(sampler, *arguments):
        draw_counts.append(sampler.draw_count)
        return summarize(sampler, *arguments)

    monkeypatch.setattr(FCAConditionalSampler, "summarize_pixels", record_draw_count)
    monkeypatch.setattr("bayesunmix.inference.spec.get_default_draw_count", lambda pixels: 100)
    result = bu.unmix(mixtures.spectra, mixtures.library, limits=limits, **SEEDED_OPTIONS)
    assert draw_counts == [100, 200, 100, 100, 100, 100]
    assert "global variables were extended to 200" in result.attrs["notes"]


@pytest.mark.slow
def test_endmember_count_is_estimated_without_library_or_count(mixtures):
    result = bu.unmix(mixtures.spectra, **TILED_OPTIONS)
    assert result["maps"].sizes["endmember"] == result["count"]["probability"].idxmax() == 3
    assert "The number of materials, 3, was estimated" in result.attrs["notes"]


@pytest.mark.parametrize(
    ("shape", "overrides", "message"),
    [
        ((40_000, 40_000, 5), {}, "1,000,000,000 pixels"),
        ((20_000, 20_000, 400), {}, "100,000,000,000 values"),
        ((1000, 1000, 30_000), {}, "20,000 bands"),
        ((10_000, 10_000, 5), {"n_endmembers": 31}, "limit of 30"),
        ((10_000, 10_000, 5), {"endmembers": {"a": np.ones((100_001, 5))}}, "limit of 100,000"),
        ((10_000, 10_000, 5), {"tile_size": 0}, "tile_size"),
    ],
)
def test_limits_are_checked_before_anything_is_read(shape, overrides, message):
    with pytest.raises(bu.InputError, match=message):
        bu.unmix(build_lazy_cube(shape, np.float32, None), **{"n_endmembers": 3} | overrides)


@pytest.mark.parametrize("zeroed_range", [slice(None), slice(-3000, -2000)])
def test_blocks_whose_values_were_zeroed_are_sampled_again(tmp_path, cube, mixtures, zeroed_range):
    arguments = {"cube": cube, "endmembers": mixtures.library, "checkpoint": tmp_path} | TILED_OPTIONS
    expected = bu.unmix(**arguments).load()
    content = np.fromfile(tmp_path / "values.f32", np.uint8)
    content[zeroed_range] = 0
    content.tofile(tmp_path / "values.f32")
    assert_results_equal(bu.unmix(**arguments), expected)


def test_result_does_not_read_the_maps_of_a_later_checkpoint(tmp_path, cube, mixtures):
    arguments = {"endmembers": mixtures.library, "checkpoint": tmp_path / "run"} | TILED_OPTIONS
    earlier_means = bu.unmix(cube, **arguments)["maps"]["abundance_mean"]
    unpickled_means = pickle.loads(pickle.dumps(earlier_means))
    shutil.rmtree(tmp_path / "run")
    with pytest.raises(bu.InputError, match="deleted or replaced"):
        earlier_means.load()
    bu.unmix(cube[::-1], **arguments)
    for means in earlier_means, unpickled_means:
        with pytest.raises(bu.InputError, match="deleted or replaced"):
            means.load()
