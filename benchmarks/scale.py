"""Time, memory and disk use of the command line on whole satellite scenes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import rasterio

from bayesunmix.inputs.resampling import resample_spectra
from bayesunmix.inputs.sensors import build_sensor_bands
from bayesunmix.simulation.datasets import ClassSpectra, load_arrays, load_real_classes
from bayesunmix.simulation.files import write_envi, write_library_csv
from bayesunmix.simulation.scenes import mix_held_out_spectra
from benchmarks.common import Rows

type ImageShape = tuple[int, int]

GRANULE_SHAPE = 1280, 1242  # of an EMIT granule
WARMUP_SHAPE = 30, 30
REDUCED_BAND_STRIDE = 5
# Pairs of shapes whose pixel counts differ by a factor of 10. The GP is slower, so its scenes are smaller.
TENFOLD_SHAPES = {"nmf": ((64, 1000), (160, 4000)), "gp": ((160, 160), (400, 640))}
STRIP_ROW_COUNT = 32  # rows that are simulated and written at once
SENTINEL_SHAPE = 5490, 5490  # pixels of 20 m
SENTINEL_BAND_NAMES = "B2", "B3", "B4", "B5", "B6", "B7", "B8", "B8A", "B11", "B12"
SENTINEL_SENSOR = f"sentinel-2:{','.join(SENTINEL_BAND_NAMES)}"
SENTINEL_GAIN = 10_000
TIFF_TILE_SIDE = 512
DISK_POLL_SECONDS = 0.5
STAT_BLOCK_BYTES = 512  # the unit of `st_blocks`
# A child's peak memory is at least that of its parent at the fork, so this small program is the parent.
LAUNCHER_PROGRAM = """import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.executable, [sys.executable, *sys.argv[1:]]), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)
sys.exit(0 if status == 0 else 1)"""


def _write_library_half(directory: Path, classes: ClassSpectra, band_stride: int = 1) -> ClassSpectra:
    """Write the even-numbered spectra of EMIT's `classes` as ``library.csv``, and return the others."""
    wavelengths = load_arrays("libraries/emit")["wavelengths"][::band_stride]
    library = {name: members[::2] for name, members in classes.items()}
    write_library_csv(directory / "library.csv", library, wavelengths)
    return {name: members[1::2] for name, members in classes.items()}


def _write_emit_scene(directory: Path, shape: ImageShape, band_stride: int, split_classes: bool) -> None:
    """Write mixtures of half of EMIT's library as ``scene.hdr``, and the other half as ``library.csv``.

    With `split_classes`, soil and dry vegetation are each halved by relative blue reflectance.
    """
    classes = {name: members[:, ::band_stride] for name, members in load_real_classes("emit").items()}
    if split_classes:
        for name in "soil", "npv":
            members = classes[name]
            relative_blue = members[:, : members.shape[1] // 8].mean(1) / members.mean(1)
            classes[name], classes[f"pale {name}"] = np.array_split(members[np.argsort(relative_blue)], 2)
    held_out_classes = _write_library_half(directory, classes, band_stride)
    wavelengths = load_arrays("libraries/emit")["wavelengths"][::band_stride]
    height, width = shape
    # This call provides the header. The data are then replaced, one strip at a time.
    write_envi(
        directory / "scene.img", np.zeros((1, width, len(wavelengths))), lines=height, wavelength=wavelengths
    )
    with (directory / "scene.img").open("wb") as file:
        for top_row in range(0, height, STRIP_ROW_COUNT):
            row_count = min(STRIP_ROW_COUNT, height - top_row)
            spectra = mix_held_out_spectra(held_out_classes, top_row, row_count * width).spectra
            spectra.reshape(row_count, width, -1).transpose(0, 2, 1).astype("<f4", order="C").tofile(file)


@contextmanager
def _create_emit_scene(
    shape: ImageShape, band_stride: int = 1, split_classes: bool = False
) -> Iterator[Path]:
    """Yield a temporary directory with the files of `_write_emit_scene`."""
    with tempfile.TemporaryDirectory() as directory:
        _write_emit_scene(Path(directory), shape, band_stride, split_classes)
        yield Path(directory)


def _measure_unmix_command(
    directory: Path, flags: str, core_count: int = 2, cube_name: str = "scene.hdr"
) -> dict[str, float]:
    """Measure ``bayesunmix unmix`` on `core_count` cores, with start-up, files and report."""
    arguments = f"-m bayesunmix unmix {cube_name} --out out --overwrite --seed 1 --quiet {flags}".split()
    core_ids = sorted(os.sched_getaffinity(0))[:core_count]
    start_seconds = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-c", LAUNCHER_PROGRAM, *arguments],
        cwd=directory,
        preexec_fn=lambda: os.sched_setaffinity(0, core_ids),
    )
    cpu_seconds, peak_gigabytes = map(float, output.splitlines()[-1].split())
    return {"wall s": time.perf_counter() - start_seconds, "CPU s": cpu_seconds, "peak GB": peak_gigabytes}


def _compile_kernels(flags: str, split_classes: bool = False) -> None:
    with _create_emit_scene(WARMUP_SHAPE, REDUCED_BAND_STRIDE, split_classes) as directory:
        _measure_unmix_command(directory, f"{flags} --draws 10")


def benchmark_granule() -> Rows:
    """Measure FCA with a library on a tenth of an EMIT granule, and on a whole one with two cores and one."""
    flags = "--library library.csv"
    _compile_kernels(flags)
    granule_height, width = GRANULE_SHAPE
    for height, core_counts in (granule_height // 10, [2]), (granule_height, [2, 1]):
        with _create_emit_scene((height, width)) as directory:
            for core_count in core_counts:
                row = {"pixels": height * width, "cores": core_count}
                yield row | _measure_unmix_command(directory, flags, core_count)


def benchmark_blind_granule() -> Rows:
    """Measure blind FCA on an EMIT granule of 5 classes."""
    _compile_kernels("-k 5", split_classes=True)
    height, width = GRANULE_SHAPE
    with _create_emit_scene(GRANULE_SHAPE, split_classes=True) as directory:
        yield {"pixels": height * width, "materials": 5} | _measure_unmix_command(directory, "-k 5")


def _write_sentinel_tile(directory: Path, shape: ImageShape) -> None:
    """Write mixtures of half of EMIT's library as ``tile.tif``, and the other half as ``library.csv``."""
    wavelengths = load_arrays("libraries/emit")["wavelengths"]
    band_count = len(SENTINEL_BAND_NAMES)
    bands = build_sensor_bands(SENTINEL_SENSOR, band_count)
    held_out_classes = {
        name: resample_spectra(members, wavelengths, bands["wavelength"][1], bands["fwhm"][1])
        for name, members in _write_library_half(directory, load_real_classes("emit")).items()
    }
    height, width = shape
    with rasterio.open(
        directory / "tile.tif",
        "w",
        height=height,
        width=width,
        count=band_count,
        dtype="uint16",
        nodata=0,
        crs="EPSG:32633",
        transform=rasterio.Affine(20, 0, 300_000, 0, -20, 5_900_040),
        tiled=True,
        blockxsize=TIFF_TILE_SIDE,
        blockysize=TIFF_TILE_SIDE,
        compress="deflate",
        predictor=2,
    ) as raster:
        raster.scales = [1 / SENTINEL_GAIN] * band_count
        for top_row in range(0, height, TIFF_TILE_SIDE):
            row_count = min(TIFF_TILE_SIDE, height - top_row)
            spectra = mix_held_out_spectra(held_out_classes, top_row, row_count * width).spectra
            digital_numbers = np.rint(SENTINEL_GAIN * spectra).clip(1, 2**16 - 1).astype(np.uint16)
            window = (top_row, top_row + row_count), (0, width)
            raster.write(digital_numbers.T.reshape(-1, row_count, width), window=window)


def _measure_disk_gigabytes(directory: Path) -> float:
    """Return the GB allocated to the files under `directory`, which a running command may be renaming."""
    block_count = 0
    for parent, _, file_names in directory.walk():
        for file_name in file_names:
            with suppress(FileNotFoundError):
                block_count += (parent / file_name).stat().st_blocks
    return STAT_BLOCK_BYTES * block_count / 1e9


def benchmark_sentinel_tile(shape: ImageShape = SENTINEL_SHAPE) -> Rows:
    """Measure a whole Sentinel-2 tile at 20 m, from a GeoTIFF to the report, on two cores."""
    flags = f"--library library.csv --sensor {SENTINEL_SENSOR}"
    with tempfile.TemporaryDirectory() as directory_name, ThreadPoolExecutor(1) as executor:
        directory = Path(directory_name)
        _write_sentinel_tile(directory, WARMUP_SHAPE)
        _measure_unmix_command(directory, flags, cube_name="tile.tif")  # compiles the kernels
        _write_sentinel_tile(directory, shape)
        future = executor.submit(_measure_unmix_command, directory, flags, cube_name="tile.tif")
        peak_gigabytes = 0.0
        while not wait([future], DISK_POLL_SECONDS).done:
            peak_gigabytes = max(peak_gigabytes, _measure_disk_gigabytes(directory / "out"))
        final_gigabytes = _measure_disk_gigabytes(directory / "out")
        yield {
            "pixels": shape[0] * shape[1],
            "input GB": (directory / "tile.tif").stat().st_size / 1e9,
            **future.result(),
            "peak disk GB": max(peak_gigabytes, final_gigabytes),
            "final disk GB": final_gigabytes,
        }


def benchmark_tenfold_scaling() -> Rows:
    """Measure NMF and the GP with default settings at two sizes. `benchmark_granule` does so for FCA."""
    for model, shapes in TENFOLD_SHAPES.items():
        flags = f"--library library.csv --model {model}"
        _compile_kernels(flags)
        for height, width in shapes:
            with _create_emit_scene((height, width), REDUCED_BAND_STRIDE) as directory:
                yield {"model": model, "pixels": height * width} | _measure_unmix_command(directory, flags)


BENCHMARKS = {
    "granule": benchmark_granule,
    "granule_blind": benchmark_blind_granule,
    "sentinel_tile": benchmark_sentinel_tile,
    "tenfold": benchmark_tenfold_scaling,
}
