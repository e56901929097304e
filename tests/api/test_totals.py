"""`totals` and the command of that name."""

import tracemalloc

import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from rasterio.transform import Affine
from scipy import stats

import bayesunmix as bu
from bayesunmix.api.totals import compute_totals
from bayesunmix.cli import main
from bayesunmix.geo.georeference import assign_georeference
from bayesunmix.result.groups import FORMAT_VERSION
from bayesunmix.simulation.files import write_envi

UTM_CRS = "EPSG:32611"
UTM_TRANSFORM = Affine(30, 0, 500000, 0, -30, 4000000)
UTM_GRID = UTM_CRS, UTM_TRANSFORM


def build_result(draws, kept_draw_count=None, grid=None, sample_names=None):
    """Return a result that summarizes all `draws` (sample, ..., endmember), and stores the first ones."""
    spatial_dims = ("y", "x") if draws.ndim == 4 else ("pixel",)
    coords = {"endmember": ["=soil", "grass", "roof"]}
    if sample_names:
        coords["pixel"] = sample_names
    mean = xr.DataArray(draws.mean(0), coords, (*spatial_dims, "endmember"))
    if grid:
        mean = assign_georeference(mean, *grid).drop_encoding()
    groups = {
        "/": xr.Dataset(attrs={"format_version": FORMAT_VERSION, "verdict": "ok"}),
        "maps": xr.Dataset({"abundance_mean": mean, "abundance_sd": mean.copy(data=draws.std(0))}),
        "draws": xr.Dataset({"abundances": (("sample", *mean.dims), draws[:kept_draw_count])}, mean.coords),
    }
    return xr.DataTree.from_dict(groups)


def sample_fractions(*shape, seed=0):
    return np.random.default_rng(seed).dirichlet([1, 2, 3], shape).astype(np.float32)


def write_labels(path, labels, crs, transform, nodata=None):
    height, width = labels.shape
    profile = {"crs": crs, "transform": transform, "dtype": labels.dtype, "nodata": nodata}
    with rasterio.open(path, "w", driver="GTiff", width=width, height=height, count=1, **profile) as raster:
        raster.write(labels, 1)
    return path


def get_pixel_counts(totals):
    return totals["pixels"].to_series().to_dict()


@given(st.integers(0, 1000), st.integers(1, 9), st.integers(1, 9), st.integers(1, 300))
def test_totals_equal_sums_of_draws_for_any_block_size(seed, height, width, values_per_block):
    rng = np.random.default_rng(seed)
    draws = sample_fractions(59, height, width, seed=seed)
    labels = rng.choice([0, 3, 70], (height, width))
    labels[0, 0] = 3
    is_missing = rng.random((height, width)) < 0.2
    draws[:, is_missing] = np.nan
    totals = compute_totals(build_result(draws), labels, values_per_block)
    assert totals["region"].values.tolist() == sorted(set(labels.ravel()) - {0})
    for label in totals["region"].values:
        region_totals = totals.sel(region=label)
        is_summed = (labels == label) & ~is_missing
        assert region_totals["pixels"] == is_summed.sum()
        assert region_totals["missing"] == np.sum((labels == label) & is_missing)
        sums = np.sort(draws[:, is_summed].sum(1), axis=0)
        if not is_summed.any():
            sums[:] = np.nan
        for name, expected in ("mean", sums.mean(0)), ("lower", sums[2]), ("upper", sums[-3]):
            np.testing.assert_allclose(region_totals[name], expected, rtol=1e-4)


@pytest.mark.parametrize("kept_draw_count", [1, 3, 12, 40, 200])
def test_intervals_have_nominal_coverage_with_correlated_pixel_errors(kept_draw_count):
    rng = np.random.default_rng(kept_draw_count)
    region_count = 1000
    shared_errors = 0.03 * rng.standard_normal((201, region_count, 1, 3))
    draws = 1 / 3 + shared_errors + 0.03 * rng.standard_normal((201, region_count, 8, 3))
    labels = np.arange(1, region_count + 1).repeat(8).reshape(-1, 8)
    totals = bu.totals(build_result(draws[1:], kept_draw_count), labels)
    true_sums = draws[0].sum(1)
    coverage = np.mean((totals["lower"].values <= true_sums) & (true_sums <= totals["upper"].values))
    tolerance = 4 * np.sqrt(0.09 / true_sums.size)
    assert coverage > 0.9 - tolerance
    if kept_draw_count > 3:
        assert coverage < 0.9 + tolerance
    else:
        # The variance floor makes these intervals conservative, so their width is checked. Its median is
        # that of Student's interval with a known mean, within 4 standard errors of at most 2.2% each.
        sum_sd = 0.03 * np.sqrt(8**2 + 8)
        median_sd_estimate = sum_sd * np.sqrt(stats.chi2.median(kept_draw_count) / kept_draw_count)
        expected_half_width = stats.t.ppf(0.95, kept_draw_count) * median_sd_estimate
        assert np.median(totals["upper"] - totals["mean"]) == pytest.approx(expected_half_width, rel=0.088)


def test_interval_includes_a_material_that_is_absent_from_all_kept_draws():
    draws = np.zeros((200, 1, 1, 3))
    draws[:170, ..., 0] = 1
    draws[170:, ..., 1] = 1
    assert bu.totals(build_result(draws, kept_draw_count=5), [[1]])["upper"].values[0, 1] > 0.8


def test_totals_of_an_unmixed_scene_match_the_true_sums(result, mixtures):
    """Each region is 100 consecutive pixels."""
    labels = np.arange(1200).reshape(30, 40) // 100 + 1
    totals = bu.totals(result, labels)
    true_sums = mixtures.fractions.reshape(12, 100, 3).sum(1)
    np.testing.assert_allclose(totals["mean"].sum("endmember"), 100, rtol=1e-4)
    assert np.all(np.abs(totals["mean"] - true_sums) < 2 * (totals["upper"] - totals["lower"]))
    assert "area_mean" not in totals
    assert totals.attrs["verdict"] == result.attrs["verdict"]


@pytest.mark.parametrize(
    ("crs", "transform", "expected_area"),
    [
        (UTM_CRS, UTM_TRANSFORM, 900),
        (UTM_CRS, UTM_TRANSFORM @ Affine.rotation(30), 900),
        ("EPSG:2227", Affine(10, 0, 6e6, 0, -10, 2e6), 100 * (1200 / 3937) ** 2),  # US survey feet
        ("EPSG:4326", Affine(0.1, 0, 179.8, 0, -0.1, 70), None),
        ("EPSG:4326", Affine(1e-6, 0, 10, 0, -1e-6, -45), None),
        ("EPSG:3857", Affine(100, 0, 1e6, 0, -100, 8.4e6), None),
    ],
)
def test_areas_are_ground_areas_in_square_metres(crs, transform, expected_area):
    labels = np.zeros((6, 5), int)
    labels[4, 3] = 1
    totals = bu.totals(build_result(sample_fractions(50, 6, 5), grid=(crs, transform)), labels)
    if expected_area is None:
        equal_area_transformer = pyproj.Transformer.from_crs(crs, "EPSG:6933", always_xy=True)
        x, y = equal_area_transformer.transform(*(transform @ np.array([[3, 4], [4, 5]])))
        expected_area = abs(np.diff(x)[0] * np.diff(y)[0])
    for name in "mean", "lower", "upper":
        np.testing.assert_allclose(totals[f"area_{name}"], totals[name] * expected_area, rtol=1e-4)


def test_reprojected_raster_preserves_large_labels_and_excludes_nodata(tmp_path):
    result = build_result(sample_fractions(50, 4, 6), grid=UTM_GRID)
    labels = np.array([[2**30 + 1, 2**30 + 2, -1]] * 2, np.int32)
    path = write_labels(tmp_path / "parcels.tif", labels, UTM_CRS, UTM_TRANSFORM @ Affine.scale(2), nodata=-1)
    expected = bu.totals(result, np.kron(np.maximum(labels, 0), np.ones((2, 2), int)))
    assert expected["region"].values.tolist() == [2**30 + 1, 2**30 + 2]
    xr.testing.assert_identical(bu.totals(result, path), expected)
    with xr.open_dataarray(path, engine="rasterio", mask_and_scale=False) as raster:
        xr.testing.assert_identical(bu.totals(result, raster.transpose("x", "band", "y")), expected)


def test_regions_are_read_from_envi_npy_and_boolean_labels(tmp_path):
    result = build_result(sample_fractions(50, 2, 3))
    labels = np.array([[0, 1, 1], [2, 2, 2]])
    header = write_envi(tmp_path / "zones.img", labels[..., None], dtype="<i2", class_names=["no", "a", "b"])
    assert get_pixel_counts(bu.totals(result, header)) == {"a": 2, "b": 3}
    np.save(tmp_path / "zones.npy", labels)
    assert get_pixel_counts(bu.totals(result, tmp_path / "zones.npy")) == {1: 2, 2: 3}
    assert get_pixel_counts(bu.totals(result, labels > 0)) == {1: 5}


def test_table_samples_are_matched_by_name_or_position(tmp_path):
    result = build_result(sample_fractions(50, 4), sample_names=["a", "b", "c", "d"])
    expected = bu.totals(result, ["top", None, "sub", "top"])
    assert get_pixel_counts(expected) == {"top": 2, "sub": 1}
    (tmp_path / "plots.csv").write_text("Region;Sample\nsub;c\ntop;d\ntop;a\n")
    by_name = pd.Series({"d": "top", "c": "sub", "a": "top"})
    by_position = pd.Series(["top", None, "sub", "top"])
    for regions in by_name, by_position, tmp_path / "plots.csv":
        xr.testing.assert_identical(bu.totals(result, regions), expected)
    with pytest.raises(bu.InputError, match="unknown sample 'e'"):
        bu.totals(result, pd.Series({"e": 1}))


@pytest.mark.parametrize(
    ("regions", "kept_draw_count", "message"),
    [
        (np.ones((3, 2)), 5, r"in shape \(2, 3\)"),
        (np.zeros((2, 3)), 5, "no pixel lies in a region"),
        (np.full((2, 3), np.nan), 5, "no pixel lies in a region"),
        (np.full((2, 3), 0.5), 5, r"label 0\.5; expected integers"),
        ([[1, 2], [1]], 5, "not a rectangular array"),
        ("missing.tif", 5, "missing.tif: no such file"),
        (np.ones((2, 3)), 0, "keeps no joint draws"),
    ],
)
def test_invalid_input_raises_input_error(regions, kept_draw_count, message):
    with pytest.raises(bu.InputError, match=message):
        bu.totals(build_result(sample_fractions(5, 2, 3), kept_draw_count), regions)


def test_stored_result_is_read_in_blocks(tmp_path):
    draws = sample_fractions(100, 100, 100)
    labels = np.arange(10_000).reshape(100, 100) % 7
    build_result(draws).to_netcdf(tmp_path / "result.nc", engine="h5netcdf")
    with bu.read_result(tmp_path) as stored_result:
        tracemalloc.start()
        totals = compute_totals(stored_result, labels, values_per_block=2**16)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak_bytes < draws.nbytes / 4
    xr.testing.assert_allclose(totals, bu.totals(build_result(draws), labels))


def test_command_writes_csv_and_requires_overwrite_flag(tmp_path, capsys):
    result = build_result(sample_fractions(50, 2, 3), grid=UTM_GRID)
    result.to_netcdf(tmp_path / "result.nc", engine="h5netcdf")
    labels = np.array([[0, 1, 1], [2, 2, 2]], np.uint8)
    labels_path = write_labels(tmp_path / "zones.tif", labels, *UTM_GRID)
    arguments = ["totals", str(tmp_path), "--regions", str(labels_path)]
    assert main(arguments) == 0
    table = pd.read_csv(tmp_path / "totals.csv")
    assert table["endmember"].tolist() == ["'=soil", "grass", "roof"] * 2
    expected_areas = 900 * bu.totals(result, labels)["upper"].values.ravel()
    np.testing.assert_allclose(table["area_upper_m2"], expected_areas)
    assert main(arguments) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert main([*arguments, "--overwrite"]) == 0
