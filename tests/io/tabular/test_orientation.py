"""A table gives the same spectra in either orientation and any column order, or names the ambiguity."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesunmix as bu
from tests.support.tables import make_peak_spectra, write_rows

BAND_LABELS = {
    "multispectral": ["450.5", "560", "660", "850"],
    "nanometres": [str(centre) for centre in range(400, 412)],
    "micrometres": [f"{centre:.2f}" for centre in np.linspace(0.4, 2.4, 11)],
    "with units": ["450 nm", "560 nm", "660 nm", "850 nm"],
    "with prefix": ["X450", "X560", "X660", "X850"],
    "numbered": ["B2", "B3", "B4", "B8"],
    "common names": ["blue", "green", "red", "nir"],
}
SPECTRUM_NAMES = [["soil", "leaf", "dry grass"], ["s1", "s2", "s3", "s4", "s5"], ["S101", "S102", "S103"]]
property_settings = settings(max_examples=150, deadline=None, derandomize=True, database=None)


def build_rows(corner, band_labels, names):
    spectra = np.random.default_rng(0).uniform(0.05, 0.9, (len(names), len(band_labels))).round(4)
    return [
        [corner, *band_labels],
        *([name, *spectrum] for name, spectrum in zip(names, spectra, strict=True)),
    ]


def get_values_by_label(array):
    """Return each value of a library or a table of samples by its spectrum's name and its band."""
    names = array["endmember" if "endmember" in array.coords else "pixel"].values.tolist()
    bands = array["wavelength" if "wavelength" in array.coords else "band_name"].values.tolist()
    return {
        (name, band): value
        for name, spectrum in zip(names, array.values, strict=True)
        for band, value in zip(bands, spectrum, strict=True)
    }


@property_settings
@given(
    read=st.sampled_from([bu.read_cube, bu.read_library]),
    corner=st.sampled_from(["", "class", "sample", "wavelength", "X-Axis", "Probe"]),
    band_labels=st.sampled_from(list(BAND_LABELS.values())),
    names=st.sampled_from(SPECTRUM_NAMES),
    data=st.data(),
)
def test_transposed_table_gives_the_same_spectra_or_names_spectra_in(
    tmp_path_factory, read, corner, band_labels, names, data
):
    path = tmp_path_factory.getbasetemp() / "transposed.csv"
    rows = build_rows(corner, band_labels, names)
    expected = get_values_by_label(read(write_rows(path, rows)))
    assert sorted(expected.values()) == sorted(value for row in rows[1:] for value in row[1:])
    write_rows(path, zip(rows[0], *data.draw(st.permutations(rows[1:])), strict=True))
    assert get_values_by_label(read(path, spectra_in="columns")) == expected
    try:
        array = read(path)
    except bu.InputError as error:
        assert "spectra_in" in str(error)  # noqa: PT017  (a refusal is one of two valid outcomes)
    else:
        assert get_values_by_label(array) == expected


@property_settings
@given(
    read=st.sampled_from([bu.read_cube, bu.read_library]),
    is_transposed=st.booleans(),
    band_labels=st.sampled_from(list(BAND_LABELS.values())),
    names=st.sampled_from(SPECTRUM_NAMES),
    data=st.data(),
)
def test_permuted_columns_give_the_same_spectra(
    tmp_path_factory, read, is_transposed, band_labels, names, data
):
    path = tmp_path_factory.getbasetemp() / "permuted.csv"
    rows = build_rows("band" if is_transposed else "class", band_labels, names)
    if is_transposed:
        rows = list(zip(*rows, strict=True))
    expected = get_values_by_label(read(write_rows(path, rows)))
    order = data.draw(st.permutations(range(len(rows[0]))))
    write_rows(path, [[row[index] for index in order] for row in rows])
    assert get_values_by_label(read(path)) == expected


@pytest.mark.parametrize("corner", ["", "0", "NaN", "wavelength", "Probe"])
def test_numbers_along_both_edges_require_spectra_in(tmp_path, corner):
    wavelengths = np.arange(400.0, 520, 10)
    spectra = make_peak_spectra(wavelengths, 10)
    path = write_rows(tmp_path / "a.csv", [[corner, *wavelengths], *np.c_[np.arange(200, 300, 10), spectra]])
    with pytest.raises(bu.InputError, match="set spectra_in"):
        bu.read_cube(path)
    cube = bu.read_cube(path, spectra_in="rows")
    np.testing.assert_array_equal(cube, spectra)
    np.testing.assert_array_equal(cube["wavelength"], wavelengths)
    np.testing.assert_array_equal(bu.read_cube(path, spectra_in="columns"), spectra.T)


def test_table_without_an_axis_is_read_by_rows_with_a_note(tmp_path):
    values = np.random.default_rng(0).random((6, 4)).round(4)
    path = write_rows(tmp_path / "a.csv", values)
    cube = bu.read_cube(path)
    np.testing.assert_array_equal(cube, values)
    assert "each of its 6 rows is read as a spectrum" in cube.attrs["notes"]
    cube = bu.read_cube(path, spectra_in="columns")
    np.testing.assert_array_equal(cube, values.T)
    assert "notes" not in cube.attrs


@pytest.mark.parametrize("header", [",red,green,blue", "time,Fe,Ca,K", "id,Fe,Ca,K"])
def test_index_or_series_column_is_not_a_band_axis(tmp_path, header):
    values = np.random.default_rng(0).random((12, 3)).round(4)
    cube = bu.read_cube(write_rows(tmp_path / "a.csv", [header, *np.c_[np.arange(12), values]]))
    np.testing.assert_array_equal(cube, values)


def test_row_of_wavelengths_is_not_a_spectrum(tmp_path):
    rows = ["class,B2,B3,B4", "wavelength,490,560,665", "fwhm,65,35,30", "soil,0.1,0.2,0.3"]
    library = bu.read_library(write_rows(tmp_path / "a.csv", rows))
    np.testing.assert_array_equal(library, [[0.1, 0.2, 0.3]])
    np.testing.assert_array_equal(library["wavelength"], [490, 560, 665])


@pytest.mark.parametrize(
    "rows",
    [
        ['class,900,950,"1,000"', "soil,0.1,0.2,0.3"],
        ['class,"1,000","1,050","1,100"', "soil,0.1,0.2,0.3"],
        ["class;900 nm;950 nm;1.000 nm", "soil;0,1;0,2;0,3"],
        ["wavelength;soil", "900;0,1", "950;0,2", "1,000;0,3"],
    ],
)
def test_band_centre_with_a_thousands_separator_is_rejected(tmp_path, rows):
    with pytest.raises(bu.InputError, match=r"'1[.,]000' may have a thousands separator"):
        bu.read_library(write_rows(tmp_path / "a.csv", rows))


def test_table_option_is_rejected_for_another_format(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((3, 4)))
    for read in bu.read_cube, bu.read_library:
        with pytest.raises(bu.InputError, match="applies only to tables"):
            read(tmp_path / "a.npy", spectra_in="rows")


@pytest.mark.parametrize("header", [",450,560,660", "plot,450,560,660", "plot,B2,B3,B4"])
def test_serial_numbers_of_samples_are_not_a_band_axis(tmp_path, header):
    values = np.random.default_rng(0).random((12, 3)).round(4)
    cube = bu.read_cube(write_rows(tmp_path / "a.csv", [header, *np.c_[np.arange(1001, 1013), values]]))
    np.testing.assert_array_equal(cube, values)


def test_second_header_row_gives_wavelengths_or_classes(tmp_path):
    cube = bu.read_cube(write_rows(tmp_path / "a.csv", ["sample,b1,b2,b3", ",450,560,660", "a,0.1,0.2,0.3"]))
    np.testing.assert_array_equal(cube, [[0.1, 0.2, 0.3]])
    np.testing.assert_array_equal(cube["wavelength"], [450, 560, 660])
    rows = ["nm,s1,s2", "class,soil,leaf", "450,0.1,0.4", "560,0.2,0.5", "660,0.3,0.6"]
    assert bu.read_library(write_rows(tmp_path / "b.csv", rows))["endmember"].values.tolist() == [
        "soil",
        "leaf",
    ]


def test_headerless_axis_with_an_empty_cell_is_rejected(tmp_path):
    rows = [["450", "", "660", "850"], ["0.1", "0.3", "0.2", "0.4"], ["0.4", "0.1", "0.3", "0.2"]]
    with pytest.raises(bu.InputError, match="column name '' is not a wavelength"):
        bu.read_cube(write_rows(tmp_path / "a.csv", rows))
    with pytest.raises(bu.InputError, match=r"line 2, .* expected a wavelength"):
        bu.read_cube(write_rows(tmp_path / "b.csv", zip(*rows, strict=True)))


@pytest.mark.parametrize(
    "header",
    [range(6), range(1, 7), [490, 560, 665, 842, 1610, 2190], [0.48, 0.56, 0.655, 0.865, 1.61, 2.2]],
)
@pytest.mark.parametrize("scale", [1, 10_000])
def test_numeric_header_of_few_bands_is_not_read_as_a_spectrum(tmp_path, header, scale):
    spectra = scale * np.random.default_rng(0).uniform(0.05, 0.6, (30, 6))
    pd.DataFrame(spectra, columns=header).to_csv(tmp_path / "table.csv", index=False)
    np.testing.assert_allclose(bu.read_cube(tmp_path / "table.csv"), spectra, rtol=1e-6)


def test_consecutive_identifiers_are_samples(tmp_path):
    spectra = np.random.default_rng(0).uniform(0.05, 0.6, (30, 4))
    pd.DataFrame(spectra, pd.RangeIndex(101, 131, name="id"), list("abcd")).to_csv(tmp_path / "table.csv")
    np.testing.assert_allclose(bu.read_cube(tmp_path / "table.csv"), spectra, rtol=1e-6)
