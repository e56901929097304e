"""`list_input_files`: the files that an input depends on."""

import numpy as np

from bayesunmix.io.input_files import list_input_files
from bayesunmix.simulation.files import write_envi
from tests.support.products import ENMAP_PRODUCT_ID, write_dlr_product, write_image, write_sentinel, write_vrt
from tests.support.reader_data import CUBE, REFLECTANCE, WAVELENGTHS


def list_input_names(path):
    return {input_path.name for input_path in list_input_files(path)}


def test_headers_tables_and_nested_vrt_sources_are_listed(tmp_path):
    write_envi(tmp_path / "library.sli", CUBE)
    (tmp_path / "library.csv").write_text("class\nsoil\n")
    assert list_input_names(tmp_path / "library.hdr") == {"library.hdr", "library.sli", "library.csv"}
    write_envi(tmp_path / "shade.img", CUBE)
    write_image(tmp_path / "abundance.tif", CUBE)
    write_vrt(tmp_path / "inner.vrt", ["shade.img", "missing.tif", "outer.vrt"], (5, 7))
    outer_path = write_vrt(tmp_path / "outer.vrt", ["inner.vrt"], (5, 7))
    assert list_input_names(outer_path) == {"outer.vrt", "inner.vrt", "shade.img", "shade.hdr"}


def test_product_files_are_listed_without_the_outputs_beside_them(tmp_path):
    product = write_sentinel(tmp_path, REFLECTANCE)
    expected = {path.name for path in product.glob("**/IMG_DATA/**/*.jp2")} | {"MTD_MSIL2A.xml"}
    write_image(product / "abundance.tif", CUBE)
    assert list_input_names(product) == list_input_names(product / "MTD_MSIL2A.xml") == expected
    paths = write_dlr_product(
        tmp_path / "enmap", ENMAP_PRODUCT_ID, CUBE, WAVELENGTHS, np.ones(4), np.zeros(4)
    )
    for source in tmp_path / "enmap", *paths:
        assert list_input_files(source) == sorted(paths)


def test_directory_of_spectra_and_unreadable_inputs_are_listed(tmp_path):
    (tmp_path / "library/soil").mkdir(parents=True)
    for name in "library/endmembers.csv", "library/soil/a.txt", "broken.vrt":
        (tmp_path / name).write_text("<")
    assert list_input_names(tmp_path / "library") == {"endmembers.csv", "a.txt"}
    assert list_input_names(tmp_path / "broken.vrt") == {"broken.vrt"}
    assert list_input_files(tmp_path / "missing/scene.hdr") == []
