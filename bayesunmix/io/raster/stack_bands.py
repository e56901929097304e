"""The band coordinates of a cube that is stored as one file per band."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bayesunmix.core.errors import InputError
from bayesunmix.inputs.sensors import MSI, build_sensor_bands, find_band_key, get_sensor, parse_band_names
from bayesunmix.io.raster.band_files import find_band_token
from bayesunmix.io.raster.band_layers import BandLayer
from bayesunmix.io.raster.products import read_sentinel_band

SATELLITE_PATTERN = re.compile(r"2[\W_]?[abc]\s*(:|$)", re.IGNORECASE)  # in a sensor such as "sentinel-2b"


def _get_band_token(layer: BandLayer) -> str:
    """Return the band that the file's name, or else its band description, specifies."""
    description = str(layer.values["band_name"].item()) if "band_name" in layer.values.coords else ""
    is_positional = "band" in description.lower()  # as in "Band 1"
    return find_band_token(layer.path) or ("" if is_positional else find_band_token(Path(description)))


def _check_distinct_bands(paths: Sequence[Path], keys: Sequence[str], sensor: str) -> None:
    for index, key in enumerate(keys):
        if key and key in keys[:index]:
            raise InputError(
                f"{paths[keys.index(key)].name} and {paths[index].name} are the same band, {key}; pass the "
                f"files of one scene, or list their bands in order, as in sensor {sensor}:B2,B3,B4"
            )


def _identify_sensor_bands(layers: list[BandLayer], tokens: list[str], sensor: str) -> dict[str, Any]:
    """Return the coordinates of the bands that `sensor` lists, or else of `tokens`; never by their count."""
    paths = [layer.path for layer in layers]
    keys = [find_band_key(token, get_sensor(sensor)) for token in tokens]
    sensor_name, _, band_list = sensor.partition(":")
    if band_list.strip():
        band_coords = build_sensor_bands(sensor, len(layers))
        listed_keys = band_coords["band_name"][1]
        if listed_keys != keys and sorted(listed_keys) == sorted(keys):
            raise InputError(
                f"sensor lists {','.join(listed_keys)}, but the file names give the order {','.join(keys)}; "
                f"set sensor to {sensor_name}"
            )
        return band_coords
    if not set(keys) & set(get_sensor(sensor).bands):
        raise InputError(
            f"the file names, such as {paths[0].name}, specify no band of {sensor_name}; "
            f"list the bands in the order of the files, as in sensor {sensor_name}:B2,B3,B4"
        )
    _check_distinct_bands(paths, keys, sensor_name)
    names = [key or path.stem for key, path in zip(keys, paths, strict=True)]
    return build_sensor_bands(sensor, len(names), names)


def _assign_product_centres(band_coords: dict[str, Any], layers: list[BandLayer]) -> None:
    """Replace Sentinel-2A's centres and widths in `band_coords` by those of each file's product."""
    centres = band_coords["wavelength"][1]
    widths = band_coords["fwhm"][1]
    for index, band_key in enumerate(band_coords["band_name"][1]):
        if band_key in MSI.bands:
            centres[index], widths[index] = read_sentinel_band(layers[index].path, band_key)


def build_stack_band_coordinates(layers: list[BandLayer], sensor: str | None) -> dict[str, Any]:
    """Return the band coordinates of `layers`. The default `sensor` is that of their product."""
    tokens = [_get_band_token(layer) for layer in layers]
    if not sensor and any(tokens):
        sensor = layers[0].calibration.sensor or ("sentinel-2" if "B8A" in tokens else None)
    if sensor:
        band_coords = _identify_sensor_bands(layers, tokens, sensor)
        if "B8A" in get_sensor(sensor).bands and not SATELLITE_PATTERN.search(sensor):
            _assign_product_centres(band_coords, layers)
        return band_coords
    band_coords = parse_band_names(
        [
            token if token and tokens.count(token) == 1 else layer.path.stem
            for token, layer in zip(tokens, layers, strict=True)
        ]
    )
    for name in "wavelength", "fwhm":
        if name not in band_coords and all(name in layer.values.coords for layer in layers):
            band_coords[name] = ("band", [layer.values[name].item() for layer in layers], {"units": "nm"})
    return band_coords
