"""The overview of interpolation, superpixels, file input and output, and the summaries of a result."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import arviz_stats as azs
import numpy as np
import rasterio
import spectral
import xarray as xr
from scipy import ndimage, stats

import bayesunmix as bu
from bayesunmix.core.types import AnyArray, Matrix
from bayesunmix.diagnostics import convergence, hdr
from bayesunmix.simulation.point_samples import SurveySplit
from bayesunmix.simulation.scenes import Mixtures, mix_patches
from bayesunmix.simulation.scoring import compute_achievable_accuracy, compute_coverage, compute_rmse
from benchmarks.baselines.spatial import interpolate_with_scikit_learn, segment_with_slic
from benchmarks.common import Rows, get_abundance_draws, run_unmix
from benchmarks.overview.cases import (
    SEED,
    build_region_labels,
    simulate_absorbing_classes,
    simulate_overview_scene,
    simulate_point_samples,
    write_scene_files,
)
from benchmarks.overview.table import MethodMeasurement, build_comparison_rows, format_input_size
from benchmarks.timing import measure_cost, measure_min_cost

MAX_TRAINING_SAMPLE_COUNT = 1500
TARGET_COUNT = 2000
PIXELS_PER_SEGMENT = 100
SLIC_COMPACTNESS_GRID = 0.1, 0.3, 1  # compactness has the units of the image, so SLIC gets the best of these
MAX_UNMIXED_SIDE = 100
HDR_DRAW_COUNT = 2000
RASTER_MAP_NAMES = (
    "abundance_mean",
    "abundance_sd",
    "abundance_lower",
    "abundance_upper",
    "presence",
    "outlier",
)
GEOREFERENCE = {"crs": "EPSG:32632", "transform": rasterio.Affine(30, 0, 600_000, 0, -30, 5_300_040)}


def _measure_interpolation(interpolate: Callable[..., Any], split: SurveySplit) -> MethodMeasurement:
    summary, cost = measure_min_cost(interpolate, split.points, split.values, split.targets)
    rmse = compute_rmse(summary["mean"], split.target_values)
    return MethodMeasurement(
        cost, rmse, compute_coverage(summary["lower"], summary["upper"], split.target_values)
    )


def benchmark_interpolation(tiny: bool = False) -> Rows:
    """Compare `interpolate` with scikit-learn. The error is the RMSE of held-out samples."""
    coordinates, values = simulate_point_samples(MAX_TRAINING_SAMPLE_COUNT + TARGET_COUNT)
    bu.interpolate(coordinates[:200], values[:200], coordinates[:10])  # imports the modules
    for sample_count in (40,) if tiny else (200, MAX_TRAINING_SAMPLE_COUNT):
        split = SurveySplit(
            coordinates[:sample_count],
            values[:sample_count],
            coordinates[-TARGET_COUNT:],
            values[-TARGET_COUNT:],
        )
        yield from build_comparison_rows(
            "Interpolation",
            f"{sample_count:,} samples, {TARGET_COUNT:,} targets",
            _measure_interpolation(bu.interpolate, split),
            {"scikit-learn's GP": _measure_interpolation(interpolate_with_scikit_learn, split)},
        )


def _measure_segmentation(
    labels: AnyArray, segment_image: Callable[..., Any], *arguments: Any
) -> MethodMeasurement:
    segments, cost = measure_min_cost(segment_image, *arguments)
    return MethodMeasurement(cost, 1 - compute_achievable_accuracy(np.asarray(segments), labels))


def benchmark_superpixels(tiny: bool = False) -> Rows:
    """Compare `superpixels` with SLIC. The error is 1 minus the achievable segmentation accuracy."""
    for side, band_count in ((24, 3),) if tiny else ((512, 3), (150, 200)):
        scene = mix_patches(simulate_absorbing_classes(6, band_count), SEED, side, "pure")
        image = scene.spectra.reshape(side, side, -1)
        labels = scene.fractions.argmax(1).reshape(side, side)
        segment_count = side**2 // PIXELS_PER_SEGMENT
        bu.superpixels(image[:20, :20], 4)  # compiles the kernels
        slic_measurements = [
            _measure_segmentation(labels, segment_with_slic, image, segment_count, compactness)
            for compactness in SLIC_COMPACTNESS_GRID
        ]
        yield from build_comparison_rows(
            "Superpixels",
            f"{side} × {side} × {band_count}",
            _measure_segmentation(labels, bu.superpixels, image, segment_count),
            {"SLIC": min(slic_measurements, key=lambda measurement: measurement.error)},
        )


def _compare_costs(
    feature: str, input_label: str, function: Callable[[], Any], baselines: Mapping[str, Callable[[], Any]]
) -> Rows:
    measurements = {
        name: MethodMeasurement(measure_min_cost(baseline)[1]) for name, baseline in baselines.items()
    }
    return build_comparison_rows(
        feature, input_label, MethodMeasurement(measure_min_cost(function)[1]), measurements
    )


def _read_with_rasterio(path: Path) -> AnyArray:
    with rasterio.open(path) as raster:
        return raster.read()


def _write_with_rasterio(path: Path, image: AnyArray, **creation_options: str) -> None:
    """Write `image` (y, x) or (y, x, band) as a GeoTIFF."""
    bands = np.atleast_3d(image).transpose(2, 0, 1)
    band_count, height, width = bands.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, band_count, dtype=bands.dtype, **GEOREFERENCE, **creation_options
    ) as raster:
        raster.write(bands)


def _write_with_xarray_and_rasterio(result: xr.DataTree, directory: Path) -> None:
    result.to_netcdf(directory / "baseline.nc", engine="h5netcdf")
    for name in RASTER_MAP_NAMES:
        _write_with_rasterio(directory / f"{name}.tif", result["maps"][name].values, compress="deflate")


def _compute_totals_with_scipy(draws: AnyArray, labels: AnyArray) -> Matrix:
    """Return the 90% intervals of the sums of `draws` (draw, y, x, class) over the regions of `labels`."""
    region_labels = np.arange(1, labels.max() + 1)
    sums = [
        [ndimage.sum_labels(class_map, labels, region_labels) for class_map in np.moveaxis(draw, 2, 0)]
        for draw in draws
    ]
    return np.quantile(sums, [0.05, 0.95], axis=0)


def _compare_readers(scene: Mixtures, cube: AnyArray, directory: Path) -> Rows:
    envi_path = directory / "scene.img"
    header_path = write_scene_files(envi_path, scene)
    geotiff_path = directory / "image.tif"
    _write_with_rasterio(geotiff_path, cube)
    input_label = " × ".join(map(str, cube.shape))
    yield from _compare_costs(
        "Reading ENVI",
        input_label,
        lambda: bu.read_cube(header_path).load(),
        {
            "Spectral Python": lambda: spectral.open_image(str(header_path)).load(),
            "rasterio": lambda: _read_with_rasterio(envi_path),
        },
    )
    yield from _compare_costs(
        "Reading GeoTIFF",
        input_label,
        lambda: bu.read_cube(geotiff_path).load(),
        {"rasterio": lambda: _read_with_rasterio(geotiff_path)},
    )


def _compare_result_tools(scene: Mixtures, cube: AnyArray, directory: Path) -> Rows:
    side = len(cube)
    input_label = format_input_size(len(scene.library), cube.shape[2], side**2)
    results = {str(power): run_unmix(cube, scene.library, power=power) for power in (0.5, 1.0)}
    result = results["0.5"]
    yield from _compare_costs(
        "Writing a result",
        input_label,
        lambda: bu.write_result(result, directory / "out", overwrite=True),
        {"xarray and rasterio": lambda: _write_with_xarray_and_rasterio(result, directory)},
    )
    labels = build_region_labels(side)
    draws = get_abundance_draws(result)
    yield from _compare_costs(
        "Totals",
        input_label,
        lambda: bu.totals(result, labels),
        {"SciPy": lambda: _compute_totals_with_scipy(draws, labels)},
    )
    posterior = result["posterior"].to_dataset()
    yield from _compare_costs(
        "R-hat and ESS",
        input_label,
        lambda: convergence(posterior),
        {"ArviZ": lambda: (azs.rhat(posterior), azs.ess(posterior))},
    )
    ternary_draws = np.random.default_rng(SEED).dirichlet([3, 3, 0.5], HDR_DRAW_COUNT)
    grid = np.indices((100, 100)).reshape(2, -1) / 100
    yield from _compare_costs(
        "Ternary HDR",
        f"{HDR_DRAW_COUNT:,} draws",
        lambda: hdr(ternary_draws).area,
        {"SciPy KDE": lambda: stats.gaussian_kde(ternary_draws[:, :2].T)(grid)},
    )
    yield from _compare_costs(
        "Comparing two fits",
        input_label,
        lambda: bu.compare(results),
        {"ArviZ": lambda: azs.compare(results)},
    )
    _, report_cost = measure_cost(bu.report, result, directory / "report.html")
    yield from build_comparison_rows("Report", input_label, MethodMeasurement(report_cost), {})


def benchmark_files_and_summaries(tiny: bool = False) -> Rows:
    """Compare the cost of reading cubes, and of writing and summarising results, with other libraries."""
    side = 20 if tiny else 400
    scene = simulate_overview_scene(4, 200, side**2)
    cube = scene.spectra.reshape(side, side, -1)
    with tempfile.TemporaryDirectory() as directory:
        yield from _compare_readers(scene, cube, Path(directory))
        yield from _compare_result_tools(scene, cube[:MAX_UNMIXED_SIDE, :MAX_UNMIXED_SIDE], Path(directory))
