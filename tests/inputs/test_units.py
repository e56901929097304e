"""The units of a spectral axis and of a library, and the report of negative reflectance."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesunmix as bu
from bayesunmix.inputs.bands import build_band_coordinates, find_axis_units
from bayesunmix.inputs.unmixing_input import prepare_input
from tests.support.band_cases import CLASS_NAMES, FRACTIONS, get_cover_means

RAMAN_SHIFTS = np.round(3400 - 3200 * np.linspace(0, 1, 50) ** 1.2, 2)
PEAK_SPECTRA = 0.1 + np.exp(-(((np.arange(50) - np.array([[10], [25], [40]])) / 4) ** 2))
SIX_WAVELENGTHS = [492.4, 559.8, 664.6, 832.8, 1613.7, 2202.4]


def build_table(values, centres, heading, index=None):
    return pd.DataFrame(values, index, pd.Index(centres, name=heading))


@pytest.mark.parametrize(
    ("heading", "first", "last", "axis", "factor"),
    [
        ("Wavelength", 144.8, 1700, "wavelength", 1),
        ("wvl", 400, 4000, "wavelength", 1),
        ("Wavelength", 0.4, 2.5, "wavelength", 1000),
        ("Wavelength (nm)", 35, 90, "wavelength", 1),
        ("Wavelength (A\u030a)", 4000, 9000, "wavelength", 0.1),
        ("Wavelength (cm\u22121)", 400, 1800, "wavenumber", 1),
        ("cm⁻¹", 400, 1800, "wavenumber", 1),
        ("", 144.8, 1700, "wavenumber", 1),
    ],
)
def test_heading_outranks_the_values(heading, first, last, axis, factor):
    centres = np.random.default_rng(0).permutation(np.linspace(first, last, 40))
    coordinates = build_band_coordinates(40, centres, find_axis_units(heading))
    assert ("wavenumber" in coordinates) == (axis == "wavenumber")
    np.testing.assert_allclose(coordinates[axis][1], factor * centres)


@pytest.mark.parametrize("headings", [(None, "Raman shift"), ("Raman shift", None), ("nm", "cm-1")])
@pytest.mark.parametrize("centres", [RAMAN_SHIFTS, np.linspace(20, 90, 50), np.arange(200, 250)])
def test_identical_axes_match_whatever_their_headings(headings, centres):
    cube = build_table(FRACTIONS @ PEAK_SPECTRA, centres, headings[0])
    library = build_table(PEAK_SPECTRA, centres, headings[1], CLASS_NAMES).iloc[:, ::-1]
    unmixing_input = prepare_input(cube, library, None)
    np.testing.assert_allclose(np.vstack(unmixing_input.known_spectra), PEAK_SPECTRA)


def test_axes_of_doubtful_units_are_refused_until_the_units_are_set(tmp_path):
    cube = build_table(FRACTIONS @ PEAK_SPECTRA, RAMAN_SHIFTS, "Raman shift")
    centres = np.union1d(np.arange(190.0, 3250, 10), np.arange(3250.0, 3420, 5))
    spectra = [np.interp(centres, RAMAN_SHIFTS[::-1], spectrum[::-1]) for spectrum in PEAK_SPECTRA]
    path = tmp_path / "library.csv"
    build_table(spectra, centres, None, CLASS_NAMES).to_csv(path, index_label="class")
    with pytest.raises(bu.InputError, match=r"190 to 3415 nm.*200 to 3400 cm-1.*--library-wavelength-units"):
        prepare_input(cube, bu.read_library(path), None)
    unmixing_input = prepare_input(cube, bu.read_library(path, wavelength_units="cm-1"), None)
    np.testing.assert_allclose(
        np.vstack(unmixing_input.known_spectra)[:, 1:-1], PEAK_SPECTRA[:, 2:-2], atol=0.03
    )


@pytest.mark.parametrize(
    ("header", "units", "axis", "expected"),
    [
        ("20,40,60,80", "cm-1", "wavenumber", [20, 40, 60, 80]),
        ("20,40,60,80", "nm", "wavelength", [20, 40, 60, 80]),
        ("0.2,0.4,0.6,0.8", "um", "wavelength", [200, 400, 600, 800]),
        ("200,201,202,203", "nm", "wavelength", [200, 201, 202, 203]),
    ],
)
def test_wavelength_units_apply_to_the_stored_numbers(tmp_path, header, units, axis, expected):
    path = tmp_path / "library.csv"
    path.write_text(f"class,{header}\nsoil,.1,.2,.3,.4\nleaf,.05,.1,.04,.5\n")
    np.testing.assert_allclose(bu.read_library(path, wavelength_units=units)[axis], expected)


def test_scale_and_offset_convert_a_library():
    converted = bu.read_library("cover", scale=2, offset=-0.1)
    xr.testing.assert_allclose(converted, 2 * bu.read_library("cover") - 0.1, atol=1e-6)
    with pytest.raises(bu.InputError, match="scale is 0"):
        bu.read_library("cover", scale=0)


@pytest.mark.parametrize("wavelengths", [SIX_WAVELENGTHS, np.arange(420.0, 1300, 10)])
@pytest.mark.parametrize("scale", [1, 1e4])
@pytest.mark.parametrize("library", ["cover", None])
def test_widespread_negative_reflectance_is_reported(wavelengths, scale, library):
    reflectance = FRACTIONS @ get_cover_means(wavelengths)
    reflectance[:3] -= 0.1  # a few pixels are no evidence
    for offset in 0, -0.1:
        cube = build_table(scale * (reflectance + offset), wavelengths, "nm")
        notes = prepare_input(cube, library and bu.read_library(library), 3).notes
        assert any("likely offset error" in note for note in notes) == (offset != 0)


def test_signed_spectra_are_not_reported():
    endmembers = get_cover_means(SIX_WAVELENGTHS) - 0.2
    cube = build_table(FRACTIONS @ endmembers, SIX_WAVELENGTHS, "nm")
    assert prepare_input(cube, build_table(endmembers, SIX_WAVELENGTHS, "nm"), None).notes == []


def test_bright_field_of_a_spectrometer_is_accepted():
    wavelengths = np.linspace(410, 2440, 285)
    bright_field = get_cover_means(wavelengths)[0] * np.linspace(0.98, 1.02, 60)[:, None] + 0.1
    notes = prepare_input(build_table(bright_field, wavelengths, "nm"), bu.read_library("cover"), None).notes
    assert "may include an offset" in notes[-1]
