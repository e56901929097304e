"""The detection rate and the false-positive rate of the check for an undeclared reflectance offset."""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import xarray as xr

import bayesunmix as bu
from bayesunmix.core.types import Matrix, Vector
from bayesunmix.inputs.resampling import resample_spectra
from bayesunmix.inputs.sensors import build_sensor_bands
from bayesunmix.inputs.unmixing_input import prepare_input
from bayesunmix.simulation.datasets import DATA_DIRECTORY
from benchmarks.common import Rows

PIXEL_COUNT = 300
# The factor that converts each file's values to reflectance.
SCENE_SCALES = {
    "scenes/jasper.npz": 0.5,
    "scenes/samson.npz": 0.6,
    "scenes/hysu.npz": 1,
    "files/envi/emit20250324t221005_jpl_unmix_ex": 1,
    "files/envi/caltech_425_7_7_nm": 1,
    "files/envi/ang20150422t163638_corr_v1e_img_4000-4010_550-560.img": 1,
}
LIBRARY_FILES = "libraries/emit.npz", "files/text/basic_endmember_library.csv"
SENSORS = ("sentinel-2", 10), ("landsat-8", 6), ("sentinel-2", 4)  # (name, band count)
MIN_BRIGHT_SOIL_REFLECTANCE = 0.11  # at 450 nm
# (scale, offset), such that reflectance = scale * stored value + offset
ENCODINGS = {
    "Reflectance": (1, 0),
    "Reflectance × 10,000": (1e-4, 0),
    "Sentinel-2 numbers": (1e-4, -0.1),
    "Sentinel-2 numbers / 10,000": (1, -0.1),
    "Landsat numbers": (2.75e-5, -0.2),
    "Landsat numbers, scaled without the offset": (1, -0.2),
    "Landsat numbers / 10,000": (0.275, -0.2),
}


def _resolve_data_path(name: str) -> Path:
    """Return the path of a data file, or raise `FileNotFoundError`, which skips the benchmark."""
    path = DATA_DIRECTORY / name
    path.stat()
    return path


def _iterate_scenes(rng: np.random.Generator) -> Iterator[tuple[str, Matrix, Vector]]:
    """Yield each scene's group label, reflectance samples (pixel, band) and wavelengths in nm."""
    for name, scale in SCENE_SCALES.items():
        cube = bu.read_cube(_resolve_data_path(name))
        spectra = cube.where(cube["good_band"]).values.reshape(-1, cube.shape[-1]).astype(float)
        spectra = rng.permutation(spectra[np.nanmax(spectra, axis=1) > 0])[:PIXEL_COUNT]
        yield "Real scenes", scale * spectra, cube["wavelength"].values
    soil = bu.read_library("cover", classes=["soil"])
    blue_reflectance = soil.sel(band=soil["wavelength"] == 450).values.ravel()
    bright_spectra = soil.values[blue_reflectance > MIN_BRIGHT_SOIL_REFLECTANCE]
    yield "Bright soil only", rng.choice(bright_spectra, PIXEL_COUNT), soil["wavelength"].values


def benchmark_offset_detection() -> Rows:
    """Count the combinations of scene, sensor and library that are rejected, for each encoding."""
    libraries = [
        bu.read_library("cover"),
        *(bu.read_library(_resolve_data_path(name)) for name in LIBRARY_FILES),
    ]
    scenes = _iterate_scenes(np.random.default_rng(0))
    case_counts = Counter[str]()
    rejection_counts = Counter[tuple[str, str]]()
    for (group, spectra, wavelengths), sensor, library in product(scenes, SENSORS, libraries):
        bands = build_sensor_bands(*sensor)
        reflectance = resample_spectra(spectra, wavelengths, bands["wavelength"][1], bands["fwhm"][1])
        case_counts[group] += 1
        for encoding, (scale, offset) in ENCODINGS.items():
            cube = xr.DataArray((reflectance - offset) / scale, bands, ("pixel", "band"))
            try:
                prepare_input(cube, library, None)
            except bu.InputError:
                rejection_counts[encoding, group] += 1
    for encoding in ENCODINGS:
        yield {"encoding": encoding} | {
            group: f"{rejection_counts[encoding, group]} of {count}" for group, count in case_counts.items()
        }


BENCHMARKS = {"offsets": benchmark_offset_detection}
