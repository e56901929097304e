"""Tables in the layouts that spectrometers' software exports."""

import numpy as np
import pytest

import bayesunmix as bu
from tests.support.tables import make_peak_spectra, write_rows

SHIFTS = np.round(1800 - 1400 * np.linspace(0, 1, 30) ** 1.05, 3)  # cm⁻¹
COUNTS = np.round(1000 * make_peak_spectra(SHIFTS, 6), 2)
WAVELENGTHS = np.arange(400.0, 2401, 50)
REFLECTANCE = make_peak_spectra(WAVELENGTHS)
REFERENCE = np.round(np.linspace(2000, 9000, len(WAVELENGTHS)) ** 1.1)
POSITIONS = [(x, y) for y in (-5.0, 0.0) for x in (-7.5, -2.5, 2.5)]
NAMES = ["mix 1", "mix 2", "mix 3"]


@pytest.mark.parametrize(
    "header", [[], ["#X\t\t#Y\t\t#Wave\t\t#Intensity"], ["X (µm)\tY (µm)\tRaman shift\tCounts"]]
)
def test_long_map_is_an_image(tmp_path, header):
    rows = [
        [*position, *pair]
        for position, spectrum in zip(POSITIONS, COUNTS, strict=True)
        for pair in zip(SHIFTS, spectrum, strict=True)
    ]
    cube = bu.read_cube(write_rows(tmp_path / "map.txt", [*header, *rows], "\t"))
    np.testing.assert_array_equal(cube, COUNTS.reshape(2, 3, -1)[::-1])
    np.testing.assert_allclose(cube["x"], [-7.5, -2.5, 2.5])
    np.testing.assert_allclose(cube["y"], [0, -5])


def test_long_table_in_any_row_order_is_read_as_samples_or_library(tmp_path):
    rows = [
        [centre, value, name, "leaf" if name == "mix 1" else "soil"]
        for name, spectrum in zip(NAMES, REFLECTANCE, strict=True)
        for centre, value in zip(WAVELENGTHS, spectrum, strict=True)
    ]
    rows = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]
    path = write_rows(tmp_path / "long.csv", ["wavelength,reflectance,sample,class", *rows])
    cube = bu.read_cube(path).sortby(["pixel", "wavelength"])
    np.testing.assert_array_equal(cube, REFLECTANCE)
    assert cube["pixel"].values.tolist() == NAMES
    library = bu.read_library(path, classes="leaf").sortby("wavelength")
    np.testing.assert_array_equal(library, REFLECTANCE[:1])


def test_long_library_separates_replicates_and_rejects_a_repeated_band(tmp_path):
    rows = [
        [name, *pair]
        for name, spectrum in zip(["soil", "soil", "leaf"], REFLECTANCE, strict=True)
        for pair in zip(WAVELENGTHS, spectrum, strict=True)
    ]
    library = bu.read_library(write_rows(tmp_path / "a.csv", ["class,wl,value", *rows]))
    np.testing.assert_array_equal(library, REFLECTANCE)
    assert library["endmember"].values.tolist() == ["soil", "soil", "leaf"]
    with pytest.raises(bu.InputError, match="line 125 repeats the band 2400"):
        bu.read_library(write_rows(tmp_path / "b.csv", ["class,wl,value", *rows, rows[-1]]))


def test_long_samples_with_different_axes_are_interpolated(tmp_path):
    axes = {"a": np.arange(400.0, 500, 2), "b": np.arange(399.0, 497, 2)}
    rows = [[name, centre, centre / 1000] for name, axis in axes.items() for centre in axis]
    cube = bu.read_cube(write_rows(tmp_path / "a.csv", ["sample,nm,value", *rows]))
    np.testing.assert_allclose(cube[:, :-2], [axes["a"][:-2] / 1000] * 2)
    assert np.isnan(cube[1, -1])


@pytest.mark.parametrize(
    ("preamble", "footer", "delimiter"),
    [
        (["#Acq. time (s)=\t2", "#Detector (°C)=\t-60", "#AxisUnit[1]=1/cm", "#Date=\tMay"], [], "\t"),
        (
            ["TITLE\tquartz", "ORIGIN\tJASCO", "XUNITS\t1/CM", "NPOINTS\t30", "XYDATA"],
            ["", "##### Extended Information", "Sample name\tquartz", "Accumulation\t10"],
            "\t",
        ),
        (["Operator,Kim", "Scans,10", "X units,cm-1", "Mode,fast"], [], ","),
        (["Measured on 3 May, at noon", "# Raman shift Intensity"], [], " "),
        (["Wavenumber (cm-1) Intensity (a.u.)"], [], " "),
        (["Raman shift;Intensity", "[1/cm];[counts]"], [], ";"),
    ],
)
def test_preamble_gives_the_units_and_is_not_data(tmp_path, preamble, footer, delimiter):
    rows = [*preamble, *zip(SHIFTS, COUNTS[0], strict=True), *footer]
    path = write_rows(tmp_path / "quartz.txt", rows, delimiter, "latin-1")
    library = bu.read_library(path)
    for array in library, bu.read_cube(path):
        np.testing.assert_array_equal(array, COUNTS[:1])
        np.testing.assert_array_equal(array["wavenumber"], SHIFTS)
    assert library["endmember"].item() == "quartz"


def test_name_that_is_not_utf8_is_rejected(tmp_path):
    rows = ["wavelength,argile séchée", *zip(WAVELENGTHS, REFLECTANCE[0], strict=True)]
    with pytest.raises(bu.InputError, match="save the file as CSV UTF-8"):
        bu.read_library(write_rows(tmp_path / "a.csv", rows, encoding="latin-1"))


@pytest.mark.parametrize("row_index", [0, 10, -1])
@pytest.mark.parametrize("header", [[], ["wavelength,soil"]])
def test_mistyped_value_is_not_skipped_as_preamble_or_footer(tmp_path, header, row_index):
    rows = [[centre, 0.5] for centre in WAVELENGTHS]
    rows[row_index][1] = "0.5x"
    with pytest.raises(bu.InputError, match=r"line \d+ has '0\.5x'"):
        bu.read_library(write_rows(tmp_path / "a.csv", [*header, *rows]))


@pytest.mark.parametrize(
    "header",
    [
        [["X-Axis", *NAMES], ["rel. 1/cm", *["CCD cts"] * 3]],
        [["", *NAMES], ["Raman shift", *["Intensity"] * 3]],
        [["Wavenumber", *["Intensity"] * 3], ["cm-1", *["a.u."] * 3], ["", *NAMES]],
    ],
)
def test_header_of_several_rows_gives_names_and_units(tmp_path, header):
    cube = bu.read_cube(write_rows(tmp_path / "a.txt", [*header, *np.c_[SHIFTS, COUNTS[:3].T]], "\t"))
    np.testing.assert_array_equal(cube, COUNTS[:3])
    np.testing.assert_array_equal(cube["wavenumber"], SHIFTS)
    assert cube["pixel"].values.tolist() == NAMES


@pytest.mark.parametrize(
    "header",
    [
        ["mix 1,,mix 2,,mix 3,,", "Wavelength (nm),Abs," * 3],
        ["nm,mix 1,nm.1,mix 2,nm.2,mix 3,"],
        [],
    ],
)
def test_repeated_axis_columns_are_not_spectra(tmp_path, header):
    rows = [
        [*(cell for value in values for cell in (centre, value)), ""]
        for centre, values in zip(WAVELENGTHS, REFLECTANCE.T, strict=True)
    ]
    footer = ["", "mix 1,", "Collection Time: 1/1/2025", "Scan Rate,600"]
    cube = bu.read_cube(write_rows(tmp_path / "a.csv", [*header, *rows, *footer]))
    np.testing.assert_array_equal(cube, REFLECTANCE)
    np.testing.assert_array_equal(cube["wavelength"], WAVELENGTHS)
    if header:
        assert cube["pixel"].values.tolist() == NAMES


def test_each_column_of_a_pair_is_read_on_its_own_axis(tmp_path):
    rows = [
        [centre, centre / 1000, *([centre + 1, (centre + 1) / 2000] if centre < 480 else ["", ""])]
        for centre in range(400, 500, 2)
    ]
    library = bu.read_library(write_rows(tmp_path / "a.csv", ["a,,b,", "nm,Abs,nm,Abs", *rows]))
    centres = library["wavelength"].values
    np.testing.assert_allclose(library[0], centres / 1000)
    np.testing.assert_allclose(
        library[1], np.where((centres > 400) & (centres < 480), centres / 2000, np.nan)
    )


def test_orange_type_rows_are_skipped(tmp_path):
    rows = [["type", *SHIFTS], ["d", *"c" * 30], "class", *([name, *COUNTS[0]] for name in NAMES)]
    library = bu.read_library(write_rows(tmp_path / "a.csv", rows))
    np.testing.assert_array_equal(library, COUNTS[[0, 0, 0]])


@pytest.mark.parametrize(
    ("file_name", "header", "delimiter"),
    [
        (
            "leaf.sed",
            ["Averages: 10,10", "Data:", "Wvl\tNorm. DN (Ref.)\tNorm. DN (Target)\tReflect. %"],
            "\t",
        ),
        ("leaf.csv", ["Voltage: 7,7,7,7", "Data:,,,", "Wvl,Rad. (Ref.),Rad. (Target),Tgt./Ref. %"], ","),
        ("leaf.sig", ["/*** Spectra Vista SIG Data ***/", "temp= 1, 2, 3", "data= "], "  "),
        ("leaf.txt", ["Wave;Reference;Sample;Reflectance", "[nm];[counts];[counts];[%]"], ";"),
    ],
)
def test_reflectance_is_selected_among_raw_columns(tmp_path, file_name, header, delimiter):
    rows = np.c_[WAVELENGTHS, REFERENCE, REFERENCE * REFLECTANCE[0], 100 * REFLECTANCE[0]]
    path = write_rows(tmp_path / file_name, [*header, *rows], delimiter)
    for array in bu.read_library(path), bu.read_cube(path):
        np.testing.assert_allclose(array, REFLECTANCE[:1])
        np.testing.assert_array_equal(array["wavelength"], WAVELENGTHS)
    assert bu.read_library(path)["endmember"].item() == "leaf"
    np.testing.assert_array_equal(bu.read_library(path, value_column="2"), [REFERENCE])


@pytest.mark.parametrize(
    ("header", "value_column"),
    [(["nm,Reference,Target"], "target"), (["nm,Transmittance,Abs"], "Abs"), ([], "3")],
)
def test_several_quantities_are_rejected_with_options_that_work(tmp_path, header, value_column):
    path = write_rows(tmp_path / "a.csv", [*header, *np.c_[WAVELENGTHS, REFLECTANCE[:2].T]])
    with pytest.raises(bu.InputError, match=r"set value_column .* or spectra_in to columns"):
        bu.read_library(path)
    np.testing.assert_array_equal(bu.read_library(path, value_column=value_column), REFLECTANCE[1:2])
    np.testing.assert_array_equal(bu.read_library(path, spectra_in="columns"), REFLECTANCE[:2])


def test_uncertainty_columns_are_not_spectra(tmp_path):
    rows = np.c_[WAVELENGTHS, REFLECTANCE[0], REFLECTANCE[0] / 9, REFLECTANCE[1], REFLECTANCE[1] / 9]
    library = bu.read_library(write_rows(tmp_path / "a.csv", ["nm,soil,soil_sd,leaf,leaf error", *rows]))
    np.testing.assert_array_equal(library, REFLECTANCE[:2])


def test_axis_with_rounded_steps_is_recognised(tmp_path):
    wavelengths = np.round(400 + 0.175 * np.arange(200) - 1e-5 * np.arange(200) ** 2, 2)
    counts = np.round(3000 * make_peak_spectra(wavelengths, 1))
    library = bu.read_library(write_rows(tmp_path / "a.txt", np.c_[wavelengths, counts.T], "\t"))
    np.testing.assert_array_equal(library, counts)
    np.testing.assert_array_equal(library["wavelength"], wavelengths)


@pytest.mark.parametrize("cell", ["", "NaN", "#REF!", "about 400.5", "4O0"])
def test_damaged_first_wavelength_is_not_a_header(tmp_path, cell):
    rows = [[cell, 0.5], *np.c_[WAVELENGTHS, REFLECTANCE[0]]]
    with pytest.raises(bu.InputError, match="line 1"):
        bu.read_library(write_rows(tmp_path / "a.csv", rows))


def test_long_format_is_recognised_by_its_repeating_axis(tmp_path):
    rows = [
        [name, *pair]
        for name, spectrum in zip(NAMES, REFLECTANCE, strict=True)
        for pair in zip(WAVELENGTHS, spectrum, strict=True)
    ]
    cube = bu.read_cube(write_rows(tmp_path / "a.csv", ["sample,variable,value", *rows]))
    np.testing.assert_array_equal(cube, REFLECTANCE)
    assert cube["pixel"].values.tolist() == NAMES
