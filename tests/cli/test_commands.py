"""The commands `unmix`, `info`, `report` and `demo`, on small files."""

import re
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
import rasterio
import spectral

import bayesunmix as bu
from bayesunmix.cli import main
from bayesunmix.cli.commands.demo import DEMO_SCENE
from bayesunmix.geo.georeference import get_transform
from bayesunmix.inference.registry import MODELS
from bayesunmix.inputs.resampling import resample_spectra
from bayesunmix.inputs.sensors import build_sensor_bands
from bayesunmix.io.results import write_result
from bayesunmix.simulation.datasets import DATA_DIRECTORY
from bayesunmix.simulation.files import write_envi, write_library_csv
from tests.support.options import requires_data
from tests.support.products import EMIT_GEOTRANSFORM, write_emit, write_image, write_landsat

WAVELENGTHS = np.linspace(400, 2350, 40)
NORTH_UP = "UTM, 1, 1, 500000.5, 4000000.5, 2.7, 2.7, 11, North, WGS-84, units=Meters"
NAMES = ["=1+1", "<script>alert(1)</script>", r"$\broken{ 草"]


@pytest.fixture
def working_directory(tmp_path, monkeypatch, mixtures):
    monkeypatch.chdir(tmp_path)
    write_library_csv(
        tmp_path / "library.csv", dict(zip(NAMES, mixtures.library.values(), strict=True)), WAVELENGTHS
    )
    write_scene(tmp_path, mixtures, NORTH_UP)
    return tmp_path


def write_scene(working_directory, mixtures, map_info):
    cube = mixtures.spectra[:120].reshape(10, 12, 40).copy()
    cube[2, 3] = -9999
    write_envi(
        working_directory / "scene.img",
        cube,
        wavelength=WAVELENGTHS,
        data_ignore_value=-9999,
        map_info=[map_info],
    )


def run_unmix(arguments):
    return main(["unmix", "--out", "out/run", "--seed", "1", "--draws", "30", *arguments.split()])


@pytest.mark.parametrize("map_info", [NORTH_UP, NORTH_UP + ", rotation=-66"])
def test_rasters_have_the_georeference_of_the_cube(working_directory, mixtures, map_info):
    write_scene(working_directory, mixtures, map_info)
    assert run_unmix("scene.hdr --library library.csv") == 0
    with bu.read_result("out/run") as result, rasterio.open("scene.img") as source:
        assert result.attrs["format_version"] == 2
        assert result["maps"]["abundance_mean"].rio.crs == source.crs
        for suffix, name in ("", "mean"), ("_sd", "sd"), ("_lower", "lower"), ("_upper", "upper"):
            with rasterio.open(f"out/run/abundance{suffix}.tif") as raster:
                assert (raster.crs.to_epsg(), raster.transform) == (32611, source.transform)
                assert list(raster.descriptions) == NAMES
                values = raster.read(masked=True).transpose(1, 2, 0)
            assert np.argwhere(values.mask.any(2)).tolist() == [[2, 3]]
            np.testing.assert_array_equal(values.data, result["maps"][f"abundance_{name}"])
        errors = result["maps"]["abundance_mean"].values.reshape(-1, 3) - mixtures.fractions[:120]
    assert np.nanmean(np.abs(errors)) < 0.05


@pytest.mark.parametrize("map_info", [NORTH_UP, NORTH_UP + ", rotation=-66"])
def test_envi_maps_of_a_window_are_georeferenced(working_directory, mixtures, map_info):
    write_scene(working_directory, mixtures, map_info)
    assert run_unmix("scene.hdr --library library.csv --format envi --window 1,2,8,99") == 0
    image = spectral.open_image("out/run/abundance.hdr")
    assert image.metadata["band names"] == [":1+1", NAMES[1], r"$\broken( 草"]
    assert str(working_directory) not in (working_directory / "out/run/abundance.hdr").read_text(
        encoding="utf-8"
    )
    with rasterio.open("out/run/abundance.img") as raster, rasterio.open("scene.img") as source:
        assert raster.crs == source.crs
        for corner in (0, 0), (10, 0), (10, 8):
            expected = source.transform @ np.add(corner, (2, 1))
            np.testing.assert_allclose(raster.transform @ corner, expected, rtol=0, atol=1e-6)
        assert np.argwhere(raster.read_masks(1) == 0).tolist() == [[1, 1]]
    errors = image.open_memmap() - mixtures.fractions[:120].reshape(10, 12, 3)[1:9, 2:]
    assert np.nanmean(np.abs(errors)) < 0.05


@pytest.mark.parametrize(
    ("output_format", "file_name"), [("geotiff", "abundance.tif"), ("envi", "abundance.img")]
)
def test_emit_swath_is_orthorectified(working_directory, mixtures, output_format, file_name):
    values, good_band_mask = mixtures.spectra[:120].reshape(10, 12, 40).copy(), np.arange(40) != 9
    values[..., 9], values[2, 3] = 5, -9999
    write_emit(
        working_directory / "emit.nc",
        "reflectance",
        values,
        wavelengths=WAVELENGTHS,
        good_wavelengths=1 * good_band_mask,
    )
    assert run_unmix(f"emit.nc --library library.csv --format {output_format} --window 0,0,9,12") == 0
    with bu.read_result("out/run") as result, rasterio.open(f"out/run/{file_name}") as raster:
        swath = np.pad(result["maps"]["abundance_mean"], ((0, 1), (0, 0), (0, 0)), constant_values=np.nan)
        expected = np.pad(np.rot90(swath), ((1, 1), (1, 1), (0, 0)), constant_values=np.nan)
        np.testing.assert_array_equal(raster.read().transpose(1, 2, 0), expected)
        assert (raster.crs.to_epsg(), raster.transform.to_gdal()) == (
            4326,
            pytest.approx(EMIT_GEOTRANSFORM, abs=1e-12),
        )
    assert np.nanmean(np.abs(swath.reshape(-1, 3) - mixtures.fractions[:120])) < 0.05


def test_landsat_directory_unmixes_with_the_cover_library(working_directory, capsys):
    cover, bands = bu.read_library("cover"), build_sensor_bands("landsat-8", 7)
    means = cover.groupby("endmember").mean().sel(endmember=["soil", "green_vegetation"]).values
    spectra = resample_spectra(means, cover["wavelength"].values, bands["wavelength"][1], bands["fwhm"][1])
    fractions = np.random.default_rng(0).dirichlet([1, 1], (8, 9))
    write_landsat(working_directory / "landsat", fractions @ spectra)
    np.save("clouds.npy", np.eye(8, 9))
    assert run_unmix("landsat --library cover --classes soil,plant=green* --mask clouds.npy") == 0
    assert "The mask excludes 8 of 72 pixels." in capsys.readouterr().out
    with rasterio.open("out/run/abundance.tif") as raster:
        assert raster.descriptions == ("soil", "plant")
        np.testing.assert_array_equal(np.isnan(raster.read(1)), np.eye(8, 9))
        assert np.nanmean(np.abs(raster.read(1) - fractions[..., 0])) < 0.05


def test_near_zero_spectrum_gives_valid_fractions(working_directory, mixtures):
    write_library_csv(
        working_directory / "shade.csv", mixtures.library | {"shade": [np.full(40, 1e-6)]}, WAVELENGTHS
    )
    assert run_unmix("scene.hdr --library shade.csv --scale 7000") == 0
    with rasterio.open("out/run/abundance.tif") as raster:
        fractions = raster.read(masked=True)
    assert 0 <= fractions.min() <= fractions.max() <= 1
    np.testing.assert_allclose(fractions.sum(0).compressed(), 1, atol=1e-5)


def test_info_describes_a_cube_and_a_library(working_directory, capsys):
    assert main(["info", "scene.hdr", "--exclude", "400-500,2350-2400", "--scale", "2"]) == 0
    assert main(["info", "library.csv"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    expected_phrases = [
        "10 x 12 x 40",
        "400 to 2350 nm",
        "Scale 2,",
        "Bad bands 4: 1-3, 40",
        "0.8% of pixels",
        "EPSG:32611",
    ]
    assert [phrase for phrase in [*expected_phrases, "Classes 3: =1+1"] if phrase not in printed] == []


def test_names_are_escaped_and_endmembers_csv_is_a_library(working_directory):
    assert run_unmix("scene.hdr --library library.csv") == 0
    page = (working_directory / "out/run/report.html").read_text(encoding="utf-8")
    assert "<script>alert" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert pd.read_csv("out/run/endmembers.csv")["class"][0] == "'=1+1"
    library = bu.read_library("out/run/endmembers.csv")
    assert list(library["endmember"].values) == NAMES
    np.testing.assert_allclose(library["wavelength"], WAVELENGTHS)
    (working_directory / "out/run/report.html").unlink()
    assert main(["report", "out/run"]) == 0
    rewritten = (working_directory / "out/run/report.html").read_text(encoding="utf-8")
    array_pattern = re.compile(
        r'id="array-\d+">[^<]*|"limits": [^]]*]'
    )  # their values are rounded in the file
    assert array_pattern.sub("", rewritten) == array_pattern.sub("", page)


def test_table_input_writes_a_csv_file(working_directory, mixtures):
    np.savez("table.npz", spectra=mixtures.spectra[:60])
    assert run_unmix("table.npz -k 3") == 0
    table = pd.read_csv("out/run/abundance.csv", index_col="pixel")
    np.testing.assert_allclose(table[["endmember_1", "endmember_2", "endmember_3"]].sum(axis=1), 1, atol=1e-4)
    assert table.shape == (60, 16)
    assert not list(working_directory.glob("out/run/*.tif"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.hdr -k 3", "absent.hdr: no such file"),
        ("noise.tif -k 3", "noise.tif: it cannot be read"),
        ("junk.npz -k 3", "junk.npz: it cannot be read"),
        ("junk.hdr -k 3", "junk.hdr is not a readable ENVI header"),
        ("lone.hdr -k 3", "lone.hdr: no data file"),
        ("short.hdr -k 3", "specifies 240 bytes, but short.img has 100"),
        ("empty.hdr -k 3", "empty.hdr: the cube has no valid pixel"),
        ("scene.hdr -k 1", "at least 2"),
        ("scene.hdr -k 500", "limit of 30"),
        ("scene.hdr -k three", "invalid int value"),
        ("scene.hdr --library thermal.csv", "scene.hdr with thermal.csv: the library's wavelengths"),
        ("scene.hdr --library named.csv", "the library has 3 bands and the cube has 40"),
        ("scene.hdr --library scene.hdr", "expected a spectral library"),
        ("huge.hdr -k 3", "specifies 20000000000000 bytes"),
        ("skew.tif -k 3 --format envi", "cannot represent the cube's skewed grid"),
        ("skew.tif -k 5", "3 bands cannot identify 5 endmembers"),
        ("skew.tif -k 2 --sensor landsat-8", "unclear which 3 bands"),
        ("skew.tif -k 2 --exclude 1-2", "requires band wavelengths"),
        ("scene.hdr -k 2 --wavelengths 1.5,2.5", "40 bands but 2 wavelengths"),
        ("scene.hdr -k 2 --window 10,0,5,5", "is not in a cube"),
        ("scene.hdr -k 2 --mask skew.tif", "skew.tif: the mask has 3 bands"),
        ("scene.hdr -k 3 --out library.csv/out", "library.csv is a file"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_no_file(working_directory, capfd, arguments, message):
    for name in "noise.tif", "junk.npz", "junk.hdr", "junk.img", "lone.hdr":
        (working_directory / name).write_bytes(b"nothing of use")
    write_envi(working_directory / "empty.img", np.full((3, 4, 5), -0.005))
    write_envi(working_directory / "short.img", np.ones((3, 4, 5)))
    (working_directory / "short.img").write_bytes(bytes(100))
    write_library_csv(
        working_directory / "thermal.csv", {"a": np.eye(3), "b": np.eye(3)}, [8000, 9000, 10000]
    )
    write_library_csv(
        working_directory / "named.csv", {"a": np.eye(3), "b": np.eye(3)}, ["red", "green", "blue"]
    )
    write_envi(working_directory / "huge.img", np.ones((3, 4, 5)), lines=10**6, samples=10**6)
    write_image(
        working_directory / "skew.tif",
        np.random.default_rng(0).random((5, 5, 3)),
        rasterio.Affine(3, 1, 9, 0, -3, 9),
    )
    paths_before = set(working_directory.iterdir())
    assert run_unmix(arguments) == 2
    (printed,) = capfd.readouterr().err.splitlines()
    assert message in printed
    assert set(working_directory.iterdir()) == paths_before


def test_a_result_without_a_fitted_model_still_reports(tmp_path, result):
    write_result(result.drop_nodes("fitted_model"), tmp_path)
    assert main(["report", str(tmp_path)]) == 0
    assert "soil" in (tmp_path / "report.html").read_text(encoding="utf-8")


@requires_data
@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "envi/emit20250324t221005_jpl_unmix_ex --library cover",
        "envi/ang20150422t163638_corr_v1e_img_4000-4010_550-560.img "
        "--library text/basic_endmember_library.csv",
        "envi/caltech_425_7_7_nm --library sli/optimized.sli --class-column level_2",
        "envi/f080702t01p00r08rdn_c_sc01_ort_img_123_456.img --library cover",
        "envi/4_noimage_agg256.dat -k 2",
        "geotiff/Large.tif --library cover",
        "geotiff/caltech_4_100_150_nm_epsg4087.tif --library cover",
        "netcdf/EMIT_L2A_RFL_001_20241006T165148_2428011_003_crop.nc -k 3",
        "matlab/jasperRidge2_R198.mat -k 4",
        "matlab/subimage_Urban_R162.mat -k 3",
    ],
)
def test_real_cubes_unmix(tmp_path, monkeypatch, capsys, arguments):
    monkeypatch.chdir(DATA_DIRECTORY / "files")
    assert run_unmix(f"{arguments} --out {tmp_path}") == 0
    assert ("looks like radiance" in capsys.readouterr().out) == ("rdn" in arguments)
    cube, maps = bu.read_cube(arguments.split()[0]), bu.read_cube(tmp_path / "abundance.tif")
    assert (maps.shape[:2], get_transform(maps)) == (cube.shape[:2], get_transform(cube))
    assert np.nanmax(np.abs(maps.values.sum(2) - 1)) < 1e-4


def test_demo_writes_a_report_in_a_new_directory(tmp_path):
    (tmp_path / "bayesunmix-demo").mkdir()
    process = subprocess.run(
        [sys.executable, "-m", "bayesunmix", "demo"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    report = tmp_path / "bayesunmix-demo-2" / "report.html"
    assert str(report) in process.stdout
    assert "Sampling the fractions" in process.stderr
    assert "CC BY 3.0" in report.read_text(encoding="utf-8")
    assert DEMO_SCENE.stat().st_size < 2 * 10**6


def test_help_loads_no_heavy_library():
    program = (
        "import sys, bayesunmix.cli as c; c._build_parser().format_help(); "
        "print({'numpy', 'pymc'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


@pytest.mark.parametrize("model", MODELS)
def test_every_model_option_has_a_flag(capsys, model):
    with pytest.raises(SystemExit):
        main(["unmix", "--help"])
    flags = set(re.findall(r"--([\w-]+)", capsys.readouterr().out))
    assert {option.name.replace("_", "-") for option in fields(MODELS[model].options_class)} <= flags
