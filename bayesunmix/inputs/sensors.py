"""The bands of multispectral sensors, for files that have band names but no wavelengths."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesunmix.core.errors import InputError
from bayesunmix.core.names import normalize_name
from bayesunmix.core.types import Vector

BAND_NAME_PATTERN = re.compile(r"(?:^|[\W_])(?:b|band[ _]?)0*(\d{1,4}|8a)(?:_\d\dm)?$", re.IGNORECASE)
# Layers that are exported with the bands but do not contain reflectance.
ANCILLARY_LAYER_PATTERN = re.compile(
    r"(?:^|[\W_])(scl|qa\d*|aot|wvp|tci|msk|fmask|st_[a-z\d]+$|vcid)(?:$|[\W_])", re.IGNORECASE
)
# Other spellings of STAC's common band names, in lower case and without separators.
COMMON_NAME_ALIASES = {
    "coastalaerosol": "coastal",
    "aerosol": "coastal",
    "re1": "rededge1",
    "re2": "rededge2",
    "re3": "rededge3",
    "rededge071": "rededge1",
    "rededge075": "rededge2",
    "rededge078": "rededge3",
    "rededge4": "nir08",
    "nir1": "nir08",
    "nirnarrow": "nir08",
    "nirbroad": "nir",
    "watervapor": "nir09",
    "watervapour": "nir09",
    "swir1": "swir16",
    "swir2": "swir22",
    "panchromatic": "pan",
    "tir1": "lwir11",
    "tir2": "lwir12",
}


@dataclass(frozen=True)
class Sensor:
    """The bands of a multispectral sensor. Lists of band keys are space-separated strings."""

    bands: dict[str, tuple[float, float]]  # centre and FWHM in nm, by band key
    unused_bands: str  # atmospheric, thermal and panchromatic bands
    common_names: dict[str, str]  # the band key of each of STAC's common names
    band_stacks: tuple[str, ...]  # the common selections of bands, each of a different length


MSI = Sensor(
    bands={
        "B1": (442.7, 21),
        "B2": (492.4, 66),
        "B3": (559.8, 36),
        "B4": (664.6, 31),
        "B5": (704.1, 15),
        "B6": (740.5, 15),
        "B7": (782.8, 20),
        "B8": (832.8, 106),
        "B8A": (864.7, 21),
        "B9": (945.1, 20),
        "B10": (1373.5, 31),
        "B11": (1613.7, 91),
        "B12": (2202.4, 175),
    },
    unused_bands="B1 B9 B10",
    common_names={
        "coastal": "B1",
        "blue": "B2",
        "green": "B3",
        "red": "B4",
        "rededge1": "B5",
        "rededge2": "B6",
        "rededge3": "B7",
        "nir": "B8",
        "nir08": "B8A",
        "nir09": "B9",
        "cirrus": "B10",
        "swir16": "B11",
        "swir22": "B12",
    },
    band_stacks=(
        "B1 B2 B3 B4 B5 B6 B7 B8 B8A B9 B10 B11 B12",
        "B1 B2 B3 B4 B5 B6 B7 B8 B8A B9 B11 B12",
        "B2 B3 B4 B5 B6 B7 B8 B8A B11 B12",
        "B2 B3 B4 B8",
    ),
)
OLI = Sensor(
    bands={
        "B1": (443, 16),
        "B2": (482, 60),
        "B3": (561.5, 57),
        "B4": (654.5, 37),
        "B5": (865, 28),
        "B6": (1608.5, 85),
        "B7": (2200.5, 187),
        "B8": (589.5, 173),
        "B9": (1373.5, 21),
        "B10": (10895, 590),
        "B11": (12005, 1010),
    },
    unused_bands="B8 B9 B10 B11",
    common_names={
        "coastal": "B1",
        "blue": "B2",
        "green": "B3",
        "red": "B4",
        "nir": "B5",
        "nir08": "B5",
        "swir16": "B6",
        "swir22": "B7",
        "pan": "B8",
        "cirrus": "B9",
        "lwir11": "B10",
        "lwir12": "B11",
    },
    band_stacks=("B1 B2 B3 B4 B5 B6 B7 B8 B9 B10 B11", "B1 B2 B3 B4 B5 B6 B7", "B2 B3 B4 B5 B6 B7"),
)
TM = Sensor(
    bands={
        "B1": (485, 70),
        "B2": (560, 80),
        "B3": (660, 60),
        "B4": (835, 130),
        "B5": (1650, 200),
        "B6": (11450, 2100),
        "B7": (2220, 260),
        "B8": (710, 380),
    },
    unused_bands="B6 B8",
    common_names={
        "blue": "B1",
        "green": "B2",
        "red": "B3",
        "nir": "B4",
        "nir08": "B4",
        "swir16": "B5",
        "lwir": "B6",
        "swir22": "B7",
        "pan": "B8",
    },
    band_stacks=("B1 B2 B3 B4 B5 B6 B7", "B1 B2 B3 B4 B5 B7"),
)


def _replace_centres(sensor: Sensor, centres: Sequence[float]) -> Sensor:
    bands = {
        key: (centre, width) for (key, (_, width)), centre in zip(sensor.bands.items(), centres, strict=True)
    }
    return replace(sensor, bands=bands)


# The centres in nm that the products of each satellite declare.
MSI_2B_CENTRES = (442.3, 492.3, 559, 665, 703.8, 739.1, 779.7, 833, 864, 943.2, 1376.9, 1610.4, 2185.7)
MSI_2C_CENTRES = (444.2, 489, 560.6, 666.5, 707.1, 741.1, 784.7, 834.6, 865.6, 947.2, 1372.2, 1612, 2191.3)
SENSOR_CENTRE_TOLERANCE = 0.015  # relative; covers nominal values, such as 842 for 833 nm
SENSORS_BY_PATTERN = {
    r"(sentinel|s)2a?|msi": MSI,
    r"(sentinel|s)2b": _replace_centres(MSI, MSI_2B_CENTRES),
    r"(sentinel|s)2c": _replace_centres(MSI, MSI_2C_CENTRES),
    r"(landsat|l)[89]|oli": OLI,
    r"(landsat|l)[457]|tm|etm": TM,
}


def are_sensor_centres(values: Vector) -> bool:
    """Return whether `values` are the centres, in nm or µm, of four or more distinct bands of one sensor."""
    centres = values * 1000 if np.all(values < 100) else values
    for sensor in SENSORS_BY_PATTERN.values():
        sensor_centres = np.array([centre for centre, _ in sensor.bands.values()])
        deviations = np.abs(centres[:, None] / sensor_centres - 1)
        is_ascending = np.all(np.diff(sensor_centres[deviations.argmin(1)]) > 0)
        if len(centres) >= 4 and is_ascending and np.all(deviations.min(1) <= SENSOR_CENTRE_TOLERANCE):
            return True
    return False


def parse_band_key(name: str) -> str:
    """Return "B4" for a name such as SR_B4, band_04 or T32TPS_B04_10m, or "" if it is not a band's name."""
    name = normalize_name(name)
    match = None if ANCILLARY_LAYER_PATTERN.search(name) else BAND_NAME_PATTERN.search(name)
    return f"B{match[1].upper()}" if match else ""


def parse_common_name(name: str) -> str:
    """Return STAC's common name, such as "swir16" for SWIR_1, or "" if `name` is not one."""
    normalized_name = re.sub(r"[\W_]", "", normalize_name(name))
    common_name = COMMON_NAME_ALIASES.get(normalized_name, normalized_name)
    return common_name if any(common_name in sensor.common_names for sensor in (MSI, OLI, TM)) else ""


def find_band_key(name: str, sensor: Sensor) -> str:
    """Return the key of the band of `sensor` that has the common or numbered `name`, or ""."""
    return sensor.common_names.get(parse_common_name(name)) or parse_band_key(name)


def rank_band_key(key: str) -> float:
    """Return a number that sorts band keys as B8, B8A, B9, B10."""
    return float(key[1:].replace("A", ".5"))


def get_sensor(specification: str) -> Sensor:
    """Return the sensor that `specification` names. A list of bands after a colon is ignored."""
    normalized_name = re.sub(r"[\W_]", "", specification.partition(":")[0]).lower()
    for pattern, sensor in SENSORS_BY_PATTERN.items():
        if re.fullmatch(pattern, normalized_name):
            return sensor
    raise InputError(
        f"the sensor {specification!r} is unknown; "
        "choose sentinel-2 or landsat-4, -5, -7, -8 or -9, or give wavelengths"
    )


def is_band_order_assumed(specification: str, band_names: Sequence[str]) -> bool:
    """Return whether neither `specification` nor `band_names` identifies the bands, but only their count."""
    if re.search(r":.*\w", specification):
        return False
    sensor = get_sensor(specification)
    keys = [find_band_key(name, sensor) for name in band_names]
    # Names such as "Band 1" and "Band 2" are indices in the file, and not the sensor's band numbers.
    is_consecutive = keys == [f"B{index + 1}" for index in range(len(keys))]
    is_positional = is_consecutive and "band" in "".join(band_names).lower()
    return is_positional or not set(keys) & set(sensor.bands)


def _identify_bands(specification: str, band_count: int, band_names: Sequence[str]) -> list[str]:
    """Return the key of each band, from the list in `specification`, `band_names` or `band_count`."""
    sensor = get_sensor(specification)
    listed_names = re.findall(r"\w+", specification.partition(":")[2])
    keys = [find_band_key(name, sensor) for name in listed_names or band_names]
    if listed_names and (len(keys) != band_count or not set(keys) <= set(sensor.bands)):
        raise InputError(
            f"the sensor {specification!r} does not list {band_count} valid bands, one per band of the "
            f"data; choose from {', '.join(sensor.bands)}"
        )
    if not is_band_order_assumed(specification, band_names):
        return keys
    for stack in sensor.band_stacks:
        if len(stack.split()) == band_count:
            return stack.split()
    raise InputError(
        f"it is unclear which {band_count} bands of {specification} the data contain; "
        f"list them, as in {specification}:B2,B3,B4"
    )


def build_sensor_bands(specification: str, band_count: int, band_names: Sequence[str] = ()) -> dict[str, Any]:
    """Return the band coordinates of a sensor such as "landsat-8" or "sentinel-2:B2,B3,B4".

    Without a list of bands, they are identified by their `band_names` in the file, or else by `band_count`.
    """
    sensor = get_sensor(specification)
    keys = _identify_bands(specification, band_count, band_names)
    centres, widths = np.array([sensor.bands.get(key, (np.nan, np.nan)) for key in keys], float).T
    return {
        "wavelength": ("band", centres, {"units": "nm"}),
        "fwhm": ("band", widths, {"units": "nm"}),
        "band_name": ("band", [key or band_names[index] for index, key in enumerate(keys)]),
        "good_band": ("band", np.isfinite(centres) & ~np.isin(keys, sensor.unused_bands.split())),
    }


def parse_band_names(band_names: Sequence[str]) -> dict[str, Any]:
    """Return the band coordinates that follow from `band_names` alone."""
    keys = [parse_band_key(name) or parse_common_name(name) for name in band_names]
    if "B8A" in keys or {"rededge3", "nir08"} <= set(keys):  # only Sentinel-2 has these bands
        return build_sensor_bands("sentinel-2", len(band_names), band_names)
    if not all(band_names):
        return {}
    is_good = [not (any(keys) and ANCILLARY_LAYER_PATTERN.search(name)) for name in band_names]
    return {"band_name": ("band", list(band_names)), "good_band": ("band", np.array(is_good))}
