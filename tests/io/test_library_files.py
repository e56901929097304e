"""Reading libraries from text files of single spectra, from directories and from MATLAB files."""

import numpy as np
import pytest
import scipy.io

import bayesunmix as bu
from bayesunmix.simulation.datasets import DATA_DIRECTORY
from tests.support.options import requires_data

WAVELENGTHS = np.arange(400.0, 1000, 5)  # nm
SPECTRUM = WAVELENGTHS / 2000


def format_columns(*columns, separator="\t"):
    return "".join(
        separator.join(f"{value:.6g}" for value in row) + "\n" for row in zip(*columns, strict=True)
    )


ECOSTRESS_HEADER = (
    "Name: Clay\nType: soil\nX Units: Wavelength (micrometers)\nY Units: Reflectance (percent)\n"
    "Number of X Values: 120\nAdditional Information:\n\n"
)
FILE_CONTENTS = {
    "plot.txt": "ENVI ASCII Plot File [today]\nColumn 1: Wavelength\nColumn 2: Clay~~1\n"
    + format_columns(WAVELENGTHS, SPECTRUM),
    "a.spectrum.txt": ECOSTRESS_HEADER + format_columns(WAVELENGTHS[::-1] / 1000, 100 * SPECTRUM[::-1]),
    "Clay.asc": " 120\n"
    + format_columns(WAVELENGTHS, SPECTRUM, np.zeros_like(SPECTRUM), separator="  ")
    + "\n\n CLAY .ASC\n 12\n",
    "Clay.txt": "Relab Spectrum\nWavelength(micron)\tReflectance\tSD\n"
    + format_columns(WAVELENGTHS / 1000, SPECTRUM, SPECTRUM),
    "Clay.asd.txt": "Text conversion of header file\nSpectrum saved: May, at 12:00\n\nWavelength\tClay.asd\n"
    + format_columns(WAVELENGTHS, SPECTRUM),
    "Clay.csv": format_columns(WAVELENGTHS, SPECTRUM, separator=","),
    "Clay.tsv": "Wavelength (nm)\tReflectance (%)\n" + format_columns(WAVELENGTHS, 100 * SPECTRUM),
}


@pytest.mark.parametrize("file_name", FILE_CONTENTS)
def test_single_spectrum_text_formats_are_read(tmp_path, file_name):
    (tmp_path / file_name).write_text(FILE_CONTENTS[file_name])
    library = bu.read_library(tmp_path / file_name).sortby("wavelength")
    np.testing.assert_allclose(library, [SPECTRUM])
    np.testing.assert_allclose(library["wavelength"], WAVELENGTHS)
    assert library["endmember"].item() == "Clay"


def test_directory_with_spectra_from_several_instruments_is_merged(tmp_path):
    fine_wavelengths = np.arange(350.0, 800)
    file_contents = {
        "README.txt": "Measured in May.",
        "a.spectrum.txt": FILE_CONTENTS["a.spectrum.txt"],
        "sand00001.asd.txt": "Wavelength\tsand00001.asd\n"
        + format_columns(fine_wavelengths, fine_wavelengths / 1000),
        "sand00002.asd.txt": "Wavelength\tsand00002.asd\n"
        + format_columns(fine_wavelengths, fine_wavelengths / 1100),
        "splib07a_Wavelengths_BECK.txt": " splib07a Record=18: Wavelengths BECK\n"
        + format_columns(WAVELENGTHS / 1000),
        "minerals/splib07a_Alunite.txt": " splib07a Record=7: Alunite BECKa AREF\n"
        + format_columns([-1.23e34, *SPECTRUM[1:]]),
    }
    (tmp_path / "minerals").mkdir()
    for file_name, text in file_contents.items():
        (tmp_path / file_name).write_text(text)
    library = bu.read_library(tmp_path).set_xindex("wavelength")
    assert library["endmember"].values.tolist() == ["Clay", "sand", "sand", "minerals"]
    np.testing.assert_allclose(library.sel(wavelength=602), [0.301, 0.602, 602 / 1100, 0.301], rtol=1e-5)
    np.testing.assert_allclose(library.sel(wavelength=900), [0.45, np.nan, np.nan, 0.45])


def test_class_is_read_from_a_header_field(tmp_path):
    (tmp_path / "a.spectrum.txt").write_text(FILE_CONTENTS["a.spectrum.txt"])
    assert bu.read_library(tmp_path / "a.spectrum.txt", "type")["endmember"].item() == "soil"


def test_truncated_file_in_a_directory_raises_input_error(tmp_path):
    (tmp_path / "Clay.csv").write_text(FILE_CONTENTS["Clay.csv"])
    (tmp_path / "a.spectrum.txt").write_text(FILE_CONTENTS["a.spectrum.txt"][:-200])
    with pytest.raises(bu.InputError, match=r"a\.spectrum\.txt: .*120 rows"):
        bu.read_library(tmp_path)


def test_matlab_endmembers_are_read_with_their_names(tmp_path):
    spectra = np.random.default_rng(0).uniform(0.05, 0.6, (3, 5)).astype("f4")
    names = np.array(["tree", "water", "dirt"], object)
    scipy.io.savemat(tmp_path / "truth.mat", {"M": spectra.T, "A": np.ones((3, 24)), "cood": names})
    library = bu.read_library(tmp_path / "truth.mat")
    np.testing.assert_array_equal(library, spectra)
    assert library["endmember"].values.tolist() == list(names)


@requires_data
@pytest.mark.parametrize(
    ("file_name", "shape", "index", "expected_value", "wavelength_range"),
    [
        ("matlab/bundles.mat", (50, 144), (3, 10), 0.05799653, None),
        ("text/a.spectrum.txt", (1, 561), (0, -1), 0.02721, (300, 15000)),
        ("text/b.spectrum.txt", (1, 2151), (0, 0), 0.01471, (350, 2500)),
        ("text/bkr1mm074ws.txt", (1, 2822), (0, -1), 0.16776, (320, 25050.2)),
        ("text/bkr1mm074ws.asc", (1, 2822), (0, 0), 0.04899, (320, 25050.2)),
        (
            "text/splib07a_Jarosite_GDS99_K_200C_Syn_BECKa_AREF.txt",
            (1, 480),
            (0, 100),
            0.36056927,
            (205.1, 2976),
        ),
        ("text/DLR_HySU_HS_library_ASCII.txt", (7, 135), (0, 0), 644, (417.4, 902.79)),
        ("text/FV7_00000.asd.rts.txt", (1, 2151), (0, -1), 0.235503, (350, 2500)),
    ],
)
def test_published_library_files_are_read(file_name, shape, index, expected_value, wavelength_range):
    library = bu.read_library(DATA_DIRECTORY / "files" / file_name)
    assert library.shape == shape
    assert library[index].item() == pytest.approx(expected_value)
    if wavelength_range is not None:
        assert library["wavelength"].values[[0, -1]] == pytest.approx(wavelength_range)
    assert library.isnull().sum() == (3 if "splib" in file_name else 0)
