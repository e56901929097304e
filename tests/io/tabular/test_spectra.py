"""Libraries and samples from CSV files."""

import numpy as np
import pandas as pd
import pytest

import bayesunmix as bu
from bayesunmix.cli import main
from bayesunmix.inputs.cube import extract_valid_pixels
from tests.support.reader_data import (
    LIBRARY_SPECTRA,
    RAMAN_SAMPLE_NAMES,
    RAMAN_SHIFTS,
    RAMAN_TABLE,
    WAVELENGTHS,
)

ROW_CSV = "class,450.5,560,660,850\nsoil,0.1,0.2,0.3,0.4\nsoil,0.15,0.25,0.35,0.45\nleaf,0.05,0.1,0.04,0.5\n"
COLUMN_CSV = (
    "Wavelength (µm),soil,soil,leaf\n0.4505,0.1,0.15,0.05\n0.56,0.2,0.25,0.1\n"
    "0.66,0.3,0.35,0.04\n0.85,0.4,0.45,0.5\n"
)


@pytest.mark.parametrize(
    "text",
    [
        ROW_CSV,
        COLUMN_CSV,
        COLUMN_CSV.replace("soil,soil", "soil,soil.1"),
        COLUMN_CSV.replace("\n", ",checked\n").replace("leaf,checked", "leaf,notes"),
        "\ufeff" + ROW_CSV.replace("\n", "\r\n"),
        ROW_CSV.replace(",", "\t"),
        ROW_CSV.replace(",", " , "),
        ROW_CSV.replace(",", ";").replace(".", ","),
        COLUMN_CSV.replace(",", ";").replace(".", ","),
        "Field spectra, May,,,\n\n" + ROW_CSV.replace("\n", "\n,,,,\n") + "Source: survey\n",
        ROW_CSV.replace("class", "CLASS").replace("soil,0.15", "Soil ,0.15"),
        ROW_CSV.replace("450.5,560,660,850", "450.5 nm,560 nm,660 nm,850 nm"),
        ROW_CSV.replace("450.5,560,660,850", "X450.5,X560,X660,X850"),
        ROW_CSV.replace("class", "name,level_2,lat,class")
        .replace("\ns", "\nn,x,33.5,s")
        .replace("\nl", "\nm,y,34,l"),
    ],
)
def test_csv_dialects_and_layouts_give_the_same_library(tmp_path, text):
    (tmp_path / "library.csv").write_text(text, encoding="utf-8", newline="")
    library = bu.read_library(tmp_path / "library.csv")
    np.testing.assert_array_equal(library, LIBRARY_SPECTRA)
    np.testing.assert_allclose(library["wavelength"], WAVELENGTHS)
    assert list(library["endmember"].values) == ["soil", "soil", "leaf"]


@pytest.mark.parametrize(
    "header",
    [
        "B2,B3,B4,B8",
        "SR_B2,SR_B3,SR_B4,SR_B5",
        "1,2,3,4",
        "blue,green,red,nir",
        "band_1,band_2,band_3,band_4",
    ],
)
def test_band_names_are_not_wavelengths(tmp_path, header):
    (tmp_path / "library.csv").write_text(ROW_CSV.replace("450.5,560,660,850", header))
    library = bu.read_library(tmp_path / "library.csv")
    np.testing.assert_array_equal(library, LIBRARY_SPECTRA)
    assert "wavelength" not in library.coords


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROW_CSV.replace("0.25", "0.2x"), "line 3 has '0.2x'"),
        (ROW_CSV.replace(",0.25", ""), "line 3 has 4 cells"),
        (ROW_CSV.replace("560", "about 560"), "'about 560' is not a wavelength"),
        (ROW_CSV.replace("450.5", "#REF!"), "'#REF!' is not a wavelength"),
        (ROW_CSV.replace("450.5,560,660,850", "1 450,1 560,1 660,1 850"), "'1 450' is not a wavelength"),
        (ROW_CSV.replace("leaf", ""), "line 4, column 'class' is empty"),
        (ROW_CSV.replace(",", ";").replace("0.25", "0,25"), "another decimal mark"),
        ("class;450;560;660\na;1.234;987;2.000\nb;1.100;500;3.000", "decimal or thousands"),
        (ROW_CSV.split("\n", 1)[1].replace("soil,0.1,", "sand,0.1,"), "may be a spectrum or the header"),
        (ROW_CSV.split("\n")[0], "has no data rows"),
        ("site,kind,450,560,660\nx,a,1,2,3\ny,b,3,2,1", "one of site, kind"),
    ],
)
def test_malformed_or_ambiguous_library_is_rejected(tmp_path, text, message):
    (tmp_path / "library.csv").write_text(text)
    with pytest.raises(bu.InputError, match=rf"library\.csv: .*{message}"):
        bu.read_library(tmp_path / "library.csv")


@pytest.mark.parametrize("name", ["microcline", "Band iron", "center pivot", "wave foam"])
def test_material_name_is_not_parsed_as_wavelength_column(tmp_path, name):
    (tmp_path / "library.csv").write_text(COLUMN_CSV.replace("leaf", name), encoding="utf-8")
    library = bu.read_library(tmp_path / "library.csv")
    np.testing.assert_array_equal(library, LIBRARY_SPECTRA)
    np.testing.assert_allclose(library["wavelength"], WAVELENGTHS)


@pytest.mark.parametrize(
    "column_name",
    ["wl", "# Wavelength [nm]", "wavelength_nm", "Band centre (nanometres)", "wavelength in nm", "nm"],
)
def test_wavelength_column_takes_precedence_over_band_numbers(tmp_path, column_name):
    rows = [
        [column_name, "Band No.", "a", "b", "c"],
        *zip(WAVELENGTHS, [2, 4, 8, 11], *LIBRARY_SPECTRA, strict=True),
    ]
    (tmp_path / "library.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    library = bu.read_library(tmp_path / "library.csv")
    np.testing.assert_array_equal(library, LIBRARY_SPECTRA)
    np.testing.assert_allclose(library["wavelength"], WAVELENGTHS)


@pytest.mark.parametrize(
    "write_table",
    [
        lambda path: RAMAN_TABLE.to_csv(path),
        lambda path: RAMAN_TABLE.to_csv(path, index_label="Sample", sep=";", decimal=","),
        lambda path: RAMAN_TABLE.T.to_csv(path),
        lambda path: RAMAN_TABLE.T.to_csv(path, index_label="Raman shift (cm-1)", sep="\t"),
        lambda path: RAMAN_TABLE.add_suffix(" cm-1").assign(temperature=20.0).to_csv(path),
    ],
)
def test_sample_names_and_raman_shifts_are_read(tmp_path, write_table):
    write_table(tmp_path / "raman.csv")
    pixels = extract_valid_pixels(bu.read_cube(tmp_path / "raman.csv"))
    np.testing.assert_allclose(pixels.spectra, RAMAN_TABLE)
    np.testing.assert_array_equal(pixels.band_coords["wavenumber"], RAMAN_SHIFTS)
    assert list(pixels.valid_mask["pixel"].values) == RAMAN_SAMPLE_NAMES


@pytest.mark.parametrize("is_transposed", [False, True])
def test_headerless_table_is_read_in_either_orientation(tmp_path, is_transposed):
    table = np.vstack([RAMAN_SHIFTS, RAMAN_TABLE])
    np.savetxt(tmp_path / "raman.txt", table.T if is_transposed else table)
    cube = bu.read_cube(tmp_path / "raman.txt")
    np.testing.assert_allclose(cube, RAMAN_TABLE)
    np.testing.assert_array_equal(cube["wavenumber"], RAMAN_SHIFTS)


def test_sample_names_and_raman_shifts_are_written_to_output(tmp_path):
    np.savez(
        tmp_path / "raman.npz", spectra=RAMAN_TABLE, wavenumbers=RAMAN_SHIFTS, samples=RAMAN_SAMPLE_NAMES
    )
    assert main(f"unmix {tmp_path}/raman.npz -k 3 --seed 1 --draws 20 --out {tmp_path}".split()) == 0
    assert list(pd.read_csv(tmp_path / "abundance.csv")["pixel"]) == RAMAN_SAMPLE_NAMES
    np.testing.assert_array_equal(bu.read_library(tmp_path / "endmembers.csv")["wavenumber"], RAMAN_SHIFTS)


def test_table_without_a_band_column_has_no_bands(tmp_path):
    (tmp_path / "a.csv").write_text("time\n0.97\n0.29\n0.16\n")
    assert bu.read_cube(tmp_path / "a.csv").shape == (3, 0)
