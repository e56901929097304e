"""Bands and classes are matched by identity: their order and spelling do not change a model's input."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesunmix as bu
from bayesunmix.core.least_squares import solve_nnls
from bayesunmix.inputs.known_fractions import match_known_fractions
from bayesunmix.inputs.library import as_library
from bayesunmix.inputs.library_bands import NAME_NOTE, POSITION_NOTE
from bayesunmix.inputs.resampling import estimate_band_widths
from bayesunmix.inputs.unmixing_input import prepare_input
from tests.support.band_cases import CLASS_NAMES, FRACTIONS, SENTINEL2_CENTRES, get_cover_means
from tests.support.large_scenes import SMALL_LIMITS
from tests.support.options import SHORT_RUN_OPTIONS
from tests.support.products import write_image

SENTINEL2_NAMES = ["B2", "B3", "B4", "B8", "B11", "B12"]
COMMON_NAMES = ["blue", "green", "red", "nir", "swir16", "swir22"]
ACCENTED_NAMES = ["Straße", "Grün", "Rougeâtre", "Infrarouge é", "Ljusblå", "Moyen ñ"]
ENDMEMBERS = get_cover_means([SENTINEL2_CENTRES[name] for name in SENTINEL2_NAMES])
SPELLINGS = [str.upper, str.lower, str.swapcase, lambda name: unicodedata.normalize("NFD", name)]
BAND_LABELS = {
    "sensor": SENTINEL2_NAMES,
    "common": COMMON_NAMES,
    "accented": ACCENTED_NAMES,
    "generated": [f"band_{number}" for number in range(1, 7)],
    "integer": list(range(6)),
    "centre": [SENTINEL2_CENTRES[name] for name in SENTINEL2_NAMES],
    "close centres": [700.0, 705, 710, 800, 1600, 2200],
}


def build_tables(cube_labels, library_labels=None, endmembers=ENDMEMBERS):
    library_labels = cube_labels if library_labels is None else library_labels
    return (
        pd.DataFrame(FRACTIONS @ endmembers, columns=cube_labels),
        pd.DataFrame(endmembers, CLASS_NAMES, library_labels),
    )


def assert_exact_fractions(cube, library, band_count=6):
    """Assert that the matched library explains the noise-free cube by `FRACTIONS`. Return the notes."""
    unmixing_input = prepare_input(cube, library, None)
    assert unmixing_input.pixels.spectra.shape[1] == band_count
    means = np.array([spectra.mean(0) for spectra in unmixing_input.known_spectra])
    fractions = solve_nnls(unmixing_input.pixels.spectra.astype(float), means)
    np.testing.assert_allclose(fractions, FRACTIONS, atol=1e-4)
    return unmixing_input.notes


def shuffle_columns(rng, table):
    return table.iloc[:, rng.permutation(table.shape[1])]


def respell_name(rng, name):
    return SPELLINGS[rng.integers(len(SPELLINGS))](name) if isinstance(name, str) else name


@pytest.mark.parametrize("source", ["memory", "file"])
@pytest.mark.parametrize("kind", BAND_LABELS)
def test_fractions_are_independent_of_column_order_and_spelling(tmp_path, kind, source):
    rng = np.random.default_rng(0)
    for _ in range(5):
        cube, library = (
            shuffle_columns(rng, table).rename(columns=lambda name: respell_name(rng, name))
            for table in build_tables(BAND_LABELS[kind])
        )
        if source == "file":
            cube.rename(index="s{}".format).to_csv(tmp_path / "cube.csv", index_label="sample")
            library.to_csv(tmp_path / "library.csv", index_label="class")
            cube = bu.read_cube(tmp_path / "cube.csv")
            library = bu.read_library(tmp_path / "library.csv")
        assert POSITION_NOTE not in assert_exact_fractions(cube, library)


@pytest.mark.parametrize("kind", ["sensor", "common", "accented", "centre"])
def test_library_may_have_more_or_fewer_bands(kind):
    cube, library = build_tables(BAND_LABELS[kind])
    assert_exact_fractions(cube.iloc[:, [5, 0, 3, 2]], library, band_count=4)
    notes = assert_exact_fractions(cube, library.iloc[:, [5, 0, 3, 2]], band_count=4)
    assert "2 of the cube's bands were excluded" in notes[-1]
    if kind != "centre":
        assert notes[-1].endswith(f": {cube.columns[1]}, {cube.columns[4]}.")


@pytest.mark.parametrize(
    ("cube_labels", "library_labels"),
    [
        (SENTINEL2_NAMES, ["SR_B02", "b03", "Band 4", "B08_10m", "b11", "\uff22\uff11\uff12"]),
        (COMMON_NAMES, ["Blue", "GREEN", " red", "NIR", "SWIR_1", "swir 2"]),
        (BAND_LABELS["centre"], COMMON_NAMES),
        (COMMON_NAMES, BAND_LABELS["centre"]),
    ],
)
def test_equivalent_band_labels_are_matched(cube_labels, library_labels):
    cube, library = build_tables(cube_labels, library_labels)
    assert assert_exact_fractions(cube, shuffle_columns(np.random.default_rng(0), library)) == [NAME_NOTE]


def test_text_band_coordinates_are_band_names():
    cube, library = build_tables(SENTINEL2_NAMES)
    cube = xr.DataArray(cube.rename_axis(index="pixel", columns="band"))
    library = xr.DataArray(library.iloc[:, ::-1].rename_axis(index="endmember", columns="band"))
    assert assert_exact_fractions(cube, library) == [NAME_NOTE]


def test_bands_of_a_mapping_of_series_are_matched():
    cube, library = build_tables(SENTINEL2_NAMES)
    rng = np.random.default_rng(0)
    classes = {name: shuffle_columns(rng, library).loc[name] for name in CLASS_NAMES}
    assert assert_exact_fractions(cube, classes) == [NAME_NOTE]
    with pytest.raises(bu.InputError, match="'green_vegetation' and 'soil' have different bands"):
        as_library(classes | {"soil": classes["soil"].rename({"B2": "B1"})})


@pytest.mark.parametrize(
    ("cube_labels", "library_labels", "message"),
    [
        (SENTINEL2_NAMES, ["B2", "B3", "B4", "B5", "B6", "B7"], "library lacks the cube's B8, B11, B12"),
        (ACCENTED_NAMES, list("uvwxyz"), "cube lacks the library's u, v"),
        (SENTINEL2_NAMES, ["B2", "b02", "B4", "B8", "B11", "B12"], "library repeats the band name 'B2'"),
        (range(6), [1, 0, 2, 3, 4, 5], "indices out of order"),
        (SENTINEL2_NAMES, COMMON_NAMES[::-1], "in another order"),
        (BAND_LABELS["centre"], sorted(SENTINEL2_NAMES), "in another order"),
    ],
)
def test_conflicting_band_labels_are_refused(cube_labels, library_labels, message):
    with pytest.raises(bu.InputError, match=message):
        prepare_input(*build_tables(cube_labels, library_labels), None)


@pytest.mark.parametrize(
    "library_labels", [["B1", "B2", "B3", "B4", "B5", "B7"], SENTINEL2_NAMES, list(range(6)), COMMON_NAMES]
)
def test_generated_band_names_are_positions(library_labels):
    cube, library = build_tables(BAND_LABELS["generated"], library_labels)
    assert assert_exact_fractions(cube, library) == [POSITION_NOTE]
    with pytest.raises(bu.InputError, match="the library has 7 bands and the cube has 6"):
        prepare_input(cube, pd.DataFrame(np.ones((3, 7)), columns=[f"B{n}" for n in range(1, 8)]), None)


@pytest.mark.parametrize("fwhm", [None, 14.0])
def test_shuffled_spectrometer_bands_get_the_same_library(fwhm):
    library = bu.read_library("cover")
    wavelengths = library["wavelength"].values + 2
    cube = xr.DataArray(
        FRACTIONS @ get_cover_means(wavelengths), {"wavelength": ("band", wavelengths)}, ("pixel", "band")
    )
    if fwhm:
        cube = cube.assign_coords(fwhm=("band", np.full(len(wavelengths), fwhm)))
    rng = np.random.default_rng(0)
    expected = prepare_input(cube, library, None)
    shuffled = prepare_input(
        cube.isel(band=rng.permutation(180)), library.isel(band=rng.permutation(180)), None
    )
    assert shuffled.pixels.spectra.shape[1] > 170
    np.testing.assert_array_equal(shuffled.pixels.spectra, expected.pixels.spectra)
    np.testing.assert_allclose(np.vstack(shuffled.known_spectra), np.vstack(expected.known_spectra))


def test_band_widths_are_independent_of_band_order():
    centres = np.geomspace(400, 2400, 100)
    order = np.random.default_rng(0).permutation(100)
    np.testing.assert_array_equal(estimate_band_widths(centres[order]), estimate_band_widths(centres)[order])


@pytest.mark.parametrize("limits", [None, SMALL_LIMITS])
def test_shuffled_file_gives_the_same_fractions(tmp_path, mixtures, limits):
    wavelengths = 400.0 + 10 * np.arange(40)
    values = mixtures.spectra[:600].reshape(20, 30, 40)
    library = as_library(mixtures.library).assign_coords(wavelength=("band", wavelengths))
    maps = []
    for order in np.arange(40), np.random.default_rng(0).permutation(40):
        path = write_image(tmp_path / f"{order[0]}.tif", values[..., order])
        cube = bu.read_cube(path, wavelengths=wavelengths[order], exclude=(500, 520))
        maps.append(bu.unmix(cube, library, limits=limits, **SHORT_RUN_OPTIONS)["maps"]["abundance_mean"])
    np.testing.assert_allclose(*maps, atol=1e-4)


@pytest.mark.parametrize("dims", [("endmember", "wavelength"), ("wavelength", "endmember")])
def test_library_in_memory_is_labelled_like_a_file(dims):
    cube, library = build_tables(BAND_LABELS["centre"])
    centres = ("wavelength", library.columns / 1000, {"units": "um"})
    array = xr.DataArray(ENDMEMBERS, {"endmember": CLASS_NAMES, "wavelength": centres})
    assert assert_exact_fractions(cube, array[:, ::-1].transpose(*dims)) == []


@pytest.mark.parametrize("band_count", [6, 10, 60])
def test_unlabelled_bands_in_another_order_are_refused(band_count):
    endmembers = get_cover_means(np.geomspace(450, 2300, band_count))
    cube = FRACTIONS @ endmembers
    assert assert_exact_fractions(cube, endmembers, band_count) == [POSITION_NOTE]
    rng = np.random.default_rng(0)
    for order in [np.arange(band_count)[::-1], *(rng.permutation(band_count) for _ in range(10))]:
        with pytest.raises(bu.InputError, match="contradict the assumed band order"):
            prepare_input(cube[:, order], endmembers, None)


def test_library_of_other_materials_does_not_contradict_the_band_order():
    rng = np.random.default_rng(0)
    for _ in range(10):
        uniform_scene = rng.uniform(0.05, 0.5, 6) + rng.normal(0, 0.002, (60, 6))
        cube = xr.DataArray(uniform_scene, attrs={"offset": 0})
        assert prepare_input(cube, ENDMEMBERS, 3).notes == [POSITION_NOTE]


def test_band_order_of_a_sensor_is_noted_and_checked(tmp_path):
    def read_stack(names, sensor):
        values = FRACTIONS @ get_cover_means([SENTINEL2_CENTRES[name] for name in names])
        return bu.read_cube(write_image(tmp_path / "a.tif", values.reshape(6, 10, -1)), sensor=sensor).load()

    library = bu.read_library("cover")
    names = list(SENTINEL2_CENTRES)
    assert "order is assumed" in prepare_input(read_stack(names, "s2"), library, None).notes[0]
    with pytest.raises(bu.InputError, match=r"contradict the assumed band order.*sentinel-2:B4"):
        prepare_input(read_stack(sorted(names), "s2"), library, None)
    listed = read_stack(sorted(names), f"s2:{','.join(sorted(names))}")
    assert "order is assumed" not in " ".join(prepare_input(listed, library, None).notes)


def test_class_and_sample_names_are_independent_of_spelling():
    rng = np.random.default_rng(0)
    class_names = ACCENTED_NAMES[:3]
    cube, library = build_tables(SENTINEL2_NAMES)
    cube.index = [f"Échantillon {index}" for index in range(len(cube))]
    known_fractions = pd.DataFrame(FRACTIONS, cube.index, class_names)
    for _ in range(5):
        spellings = class_names + [respell_name(rng, name) for name in class_names]
        unmixing_input = prepare_input(cube, pd.concat([library, library]).set_axis(spellings), None)
        assert unmixing_input.class_names == class_names
        table = shuffle_columns(rng, known_fractions).sample(frac=1, random_state=rng)
        table = table.rename(index=lambda name: respell_name(rng, name), columns=SPELLINGS[-1])
        np.testing.assert_allclose(match_known_fractions(unmixing_input, table)[1], FRACTIONS)


def test_merged_class_spellings_are_noted_and_keys_of_a_mapping_stay_distinct():
    names = ["Co", "CO", "Ni"]
    cube, library = build_tables(SENTINEL2_NAMES)
    assert "merged: 'CO' as 'Co'" in prepare_input(cube, library.set_axis(names), None).notes[0]
    distinct = as_library(dict(zip(names, ENDMEMBERS, strict=True)))
    assert prepare_input(cube, distinct, None).class_names == names


@pytest.mark.parametrize("kind", ["sensor", "common", "centre"])
def test_posterior_is_independent_of_multispectral_band_order(kind):
    cube, library = build_tables(BAND_LABELS[kind])
    cube += np.random.default_rng(0).normal(0, 0.003, cube.shape)
    expected, actual = (
        bu.unmix(table, library, **SHORT_RUN_OPTIONS)["maps/abundance_mean"]
        for table in (cube, cube.iloc[:, [3, 0, 5, 1, 4, 2]])
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)
