"""ENVI headers: their spellings, their gains, and the files that they do not describe."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

import bayesunmix as bu
from bayesunmix.simulation.files import write_envi
from tests.support.products import write_image
from tests.support.reader_data import WAVELENGTHS

COUNTS = np.random.default_rng(0).integers(1, 9000, (5, 7, 4)).astype("int16")
GAINS = np.array([1e-4, 2e-4, 3e-5, 5e-5])
OFFSETS = np.array([0, -0.1, 0.02, 0])


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
@pytest.mark.parametrize("key", ["wavelength", "Wavelengths"])
def test_header_encoding_and_key_spelling_do_not_matter(tmp_path, encoding, key):
    header = write_envi(tmp_path / "scene.raw", COUNTS)
    text = f"description = {{at -20 °C,\ngain = 2}}\n; fwhm = {{\n{key} = \n{{450.5,\n560, 660,\n850\n}}\n"
    header.write_text(header.read_text() + text, encoding)
    cube = bu.read_cube(header)
    np.testing.assert_array_equal(cube["wavelength"], WAVELENGTHS)
    np.testing.assert_array_equal(cube, COUNTS)


def test_reflectance_gains_take_precedence_over_radiance_gains(tmp_path):
    fields = {"data_reflectance_gain_values": GAINS, "data_reflectance_offset_values": OFFSETS}
    header = write_envi(tmp_path / "scene.img", COUNTS, dtype="<i2", data_gain_values=[0.01] * 4, **fields)
    np.testing.assert_allclose(bu.read_cube(header), COUNTS * GAINS + OFFSETS, atol=1e-6)
    np.testing.assert_allclose(bu.read_cube(header, scale=1e-4, offset=0), COUNTS / 1e4, atol=1e-6)


def test_gain_and_equivalent_scale_factor_are_applied_once(tmp_path):
    header = write_envi(tmp_path / "a.img", COUNTS, data_gain_values=[1e-4] * 4, reflectance_scale_factor=1e4)
    np.testing.assert_allclose(bu.read_cube(header), COUNTS / 1e4, rtol=1e-6)


@pytest.mark.parametrize("file_type", ["TIFF", "ENVI Standard"])
def test_gains_in_the_header_of_a_tiff_are_applied(tmp_path, file_type):
    fields = {"data_gain_values": GAINS, "data_offset_values": OFFSETS, "file_type": file_type}
    write_envi(tmp_path / "scene.img", COUNTS, dtype="<i2", **fields)
    path = write_image(tmp_path / "scene.tif", COUNTS)
    if file_type != "TIFF":  # the header is that of the ENVI copy, as long as that exists
        np.testing.assert_array_equal(bu.read_cube(path), COUNTS)
    (tmp_path / "scene.img").unlink()
    np.testing.assert_allclose(bu.read_cube(path), COUNTS * GAINS + OFFSETS, atol=1e-6)


@pytest.mark.parametrize("name", ["scene.gpkg", "scene.dat"])
@pytest.mark.parametrize("has_header", [True, False])
def test_geopackage_is_recognised_by_its_signature(tmp_path, name, has_header):
    if has_header:
        write_envi(tmp_path / "scene.img", COUNTS)
    with closing(sqlite3.connect(tmp_path / name)) as database:
        database.execute("CREATE TABLE gpkg_contents (table_name TEXT)")
    for read in bu.read_cube, bu.read_library:
        with pytest.raises(bu.InputError, match=r"is a GeoPackage.*gdal_translate"):
            read(tmp_path / name)


@pytest.mark.parametrize("suffix", [".shp", ".geojson", ".png", ".hdf", ".spc", ".parquet", ".pdf", ".qgz"])
def test_header_is_neither_suggested_for_nor_applied_to_another_format(tmp_path, suffix):
    path = tmp_path / f"scene{suffix}"
    path.write_bytes(bytes(range(256)) * 9)
    with pytest.raises(bu.InputError) as error:
        bu.read_cube(path)
    assert ".hdr" not in str(error.value)
    write_envi(tmp_path / "scene.img", COUNTS)
    with pytest.raises(bu.InputError):
        bu.read_cube(path)


def test_raw_data_may_have_any_suffix(tmp_path):
    write_envi(tmp_path / "scene.cube", COUNTS)
    np.testing.assert_array_equal(bu.read_cube(tmp_path / "scene.cube"), COUNTS)
