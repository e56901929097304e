"""Identification of a sensor's bands by their names."""

import pytest

from bayesunmix.inputs.sensors import build_sensor_bands, is_band_order_assumed, parse_band_names


@pytest.mark.parametrize(
    ("sensor", "names", "expected_keys"),
    [
        ("sentinel-2", "nir08 nir coastal nir09 swir22 swir16", "B8A B8 B1 B9 B12 B11"),
        ("sentinel-2", "rededge3 Red_Edge_1 rededge2 NIR1 NIR-Broad", "B7 B5 B6 B8A B8"),
        ("landsat-8", "coastal nir08 swir16 SWIR2 lwir11", "B1 B5 B6 B7 B10"),
        ("landsat-8", "\uff22\uff14 \uff2e\uff29\uff32 Blue", "B4 B5 B2"),
        ("landsat-5", "nir08 swir16 swir22 blue", "B4 B5 B7 B1"),
    ],
)
def test_common_names_identify_the_bands(sensor, names, expected_keys):
    band_names = names.split()
    assert build_sensor_bands(sensor, len(band_names), band_names)["band_name"][1] == expected_keys.split()
    assert not is_band_order_assumed(sensor, band_names)


def test_common_names_identify_sentinel2_only_by_its_own_bands():
    assert parse_band_names(["red", "rededge3", "nir08"])["wavelength"][1].tolist() == [664.6, 782.8, 864.7]
    assert "wavelength" not in parse_band_names(["red", "nir08", "swir16"])


@pytest.mark.parametrize(("sensor", "expected"), [("s2", 704.1), ("Sentinel-2B", 703.8), ("S2C", 707.1)])
def test_each_sentinel2_satellite_has_its_own_centres(sensor, expected):
    assert build_sensor_bands(f"{sensor}:B5", 1)["wavelength"][1].tolist() == [expected]
