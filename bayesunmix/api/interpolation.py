"""`interpolate`: kriging of constrained values that were sampled at scattered points."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyproj
import xarray as xr
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from bayesunmix.api.seeds import resolve_seed
from bayesunmix.core.domains import DOMAINS, Domain, build_triangle_indices, get_domain
from bayesunmix.core.errors import InputError
from bayesunmix.core.names import normalize_name
from bayesunmix.core.progress import StartStage, report_progress
from bayesunmix.core.types import FloatArray, Matrix
from bayesunmix.core.validation import validate_choice, validate_integer
from bayesunmix.geo.coordinates import CRSLike, as_coordinates, copy_as_floats, parse_crs, to_euclidean
from bayesunmix.inference.kriging.covariance import CORRELATION_FUNCTIONS
from bayesunmix.inference.kriging.covariance_estimation import CovarianceSettings
from bayesunmix.inference.kriging.fit import fit_kriging_model
from bayesunmix.inference.kriging.prediction import (
    KrigingPrediction,
    is_exact_kriging_affordable,
    predict_factors,
)
from bayesunmix.inference.kriging.summary import summarize_prediction
from bayesunmix.inference.kriging.validation import cross_validate_kriging
from bayesunmix.inference.parallel import count_available_cores
from bayesunmix.inputs.point_samples import (
    DetectionLimits,
    PointSamples,
    censor_zeros,
    prepare_point_samples,
    remove_missing_fixes,
)
from bayesunmix.io.tabular.points import find_geographic_axes

MAX_VALUES_PER_VARIABLE = 2 * 10**8  # in the result
MAX_EXACT_SAMPLE_COUNT = 10_000  # with exact=True


@dataclass(frozen=True)
class _Interpolator:
    """The settings that the main fit and the cross-validation fits share."""

    rng: np.random.Generator
    covariance_settings: CovarianceSettings
    adapt: bool
    exact: bool | None
    level: float
    cores: int

    def predict_targets(
        self, samples: PointSamples, targets: Matrix, includes_nugget: bool, start_stage: StartStage
    ) -> tuple[KrigingPrediction, dict[str, FloatArray]]:
        """Fit `samples`, and return the prediction at `targets` with its summaries (point, part) by name."""
        start_stage("Estimating the covariance")
        samples, zero_limits = censor_zeros(samples)
        fit = fit_kriging_model(self.rng, samples, self.covariance_settings, self.adapt)
        is_exact = is_exact_kriging_affordable(fit, len(targets)) if self.exact is None else self.exact
        prediction = predict_factors(fit, targets, includes_nugget, is_exact, start_stage("Kriging"))
        on_progress = start_stage("Computing the intervals")
        summary = summarize_prediction(prediction, samples, self.level, self.cores, on_progress)
        if includes_nugget:  # a new sample below the limit may be recorded as 0
            summary["lower"][(summary["lower"] < zero_limits) & (zero_limits > 0)] = 0
        return prediction, summary

    def predict_held_out_samples(self, samples: PointSamples, targets: Matrix) -> dict[str, FloatArray]:
        """Return the summaries for new samples at `targets`, without reporting progress."""
        _, summary = self.predict_targets(
            samples, targets, includes_nugget=True, start_stage=lambda description: lambda increment: None
        )
        return summary


def _check_options(target: str, level: float, far: float | None, settings: CovarianceSettings) -> None:
    validate_choice("target", target, ("sample", "field"))
    validate_choice("kernel", settings.kernel, CORRELATION_FUNCTIONS)
    if not (isinstance(level, Real) and 0.01 <= level <= 0.999):
        raise InputError(f"level is {level!r}; expected a probability from 0.01 to 0.999, such as 0.9")
    positive_options = {
        "amplitude": settings.amplitude,
        "length_scale": settings.length_scale,
        "far": far,
        "nugget": settings.nugget or None,  # a nugget of 0 is valid
    }
    for name, value in positive_options.items():
        if value is not None and not (isinstance(value, Real) and 1e-30 < value < 1e30):
            raise InputError(f"{name} is {value!r}; expected a finite number above zero")


def _check_size(
    sample_count: int, target_count: int, part_count: int, draws: int, exact: bool | None
) -> None:
    value_count = target_count * part_count
    if draws > 0:
        value_count = max(value_count, sample_count) * draws
    if value_count > MAX_VALUES_PER_VARIABLE:
        raise InputError(
            f"the result would have {value_count:,} values, above the limit of {MAX_VALUES_PER_VARIABLE:,}; "
            "request fewer targets or draws"
        )
    if exact and sample_count > MAX_EXACT_SAMPLE_COUNT:
        raise InputError(
            f"exact kriging supports at most {MAX_EXACT_SAMPLE_COUNT:,} samples, "
            f"but there are {sample_count:,}; omit `exact`"
        )


def _order_columns(points: Any, targets: Any, is_geographic: bool) -> tuple[Any, Any]:
    """Order the columns of DataFrames by name: longitude before latitude, and `targets` as `points`."""
    tables = []
    for table in points, targets:
        order = (
            find_geographic_axes(list(table.columns))
            if is_geographic and isinstance(table, pd.DataFrame)
            else None
        )
        tables.append(table if order is None else table.iloc[:, order])
    points, targets = tables
    point_keys = list(map(normalize_name, getattr(points, "columns", [])))
    target_keys = list(map(normalize_name, getattr(targets, "columns", [])))
    if point_keys != target_keys and sorted(point_keys) == sorted(set(target_keys)):
        targets = targets[[targets.columns[target_keys.index(key)] for key in point_keys]]
    return points, targets


def _prepare_coordinates(
    points: Any, targets: Any, crs: pyproj.CRS | None
) -> tuple[Matrix, Matrix, list[str]]:
    """Return the Euclidean coordinates (point, axis) of the samples and the targets, and notes."""
    is_geographic = crs is not None and crs.is_geographic
    points, targets = _order_columns(points, targets, is_geographic)
    points = as_coordinates("points", points)
    targets = as_coordinates("targets", targets)
    if points.shape[1] != targets.shape[1]:
        raise InputError(
            f"the points have {points.shape[1]} coordinates and the targets {targets.shape[1]}; "
            "expected both as (point, axis), with the same axes"
        )
    is_incomplete = np.isnan(targets).any(1)
    if is_incomplete.any():
        raise InputError(f"target {is_incomplete.argmax()} has a NaN coordinate; remove it")
    points, notes = remove_missing_fixes(points, is_geographic)
    return to_euclidean(points, crs), to_euclidean(targets, crs), notes


def _to_vectors(values: FloatArray, domain: Domain) -> FloatArray:
    """Return `values` as (sample, part). Symmetric matrices become their upper triangles."""
    if values.ndim == 3 and domain is DOMAINS["spd"] and values.shape[1] == values.shape[2]:
        tolerance = 1e-6 * np.abs(values).max((1, 2), keepdims=True)
        is_asymmetric = (np.abs(values - values.mT) > tolerance).any((1, 2))
        if is_asymmetric.any():
            raise InputError(
                f"matrix {is_asymmetric.argmax()} of values is not symmetric; "
                "expected symmetric positive definite matrices"
            )
        return values[:, *np.triu_indices(values.shape[1])]
    return values[:, None] if values.ndim == 1 else values


def _get_part_names(values: ArrayLike, parts: Sequence[str] | None, part_count: int) -> list[Any]:
    """Return `parts`, or else the column labels of `values`, or else the indices of the parts."""
    if parts is None and isinstance(values, xr.DataArray) and values.ndim == 2:
        parts = values[values.dims[1]].values.tolist()
    names = list(getattr(values, "columns", range(part_count)) if parts is None else parts)
    if len(names) != part_count or len(set(names)) != part_count:
        raise InputError(f"the part names are {names}; expected {part_count} unique names")
    return names


def _build_latent_variables(prediction: KrigingPrediction) -> dict[str, Any]:
    """Return the result variables that describe the latent field and its covariance."""
    factors = prediction.fit.factors
    covariances = prediction.fit.covariances
    return {
        "latent_mean": (("point", "latent"), factors.centre + prediction.mean @ factors.loadings),
        "latent_sd": (("point", "latent"), np.sqrt(prediction.sd**2 @ factors.loadings**2)),
        "loadings": (("factor", "latent"), factors.loadings),
        "amplitude": (("factor", "structure"), np.sqrt([covariance.variances for covariance in covariances])),
        "length_scale": (("factor", "structure"), [covariance.length_scales for covariance in covariances]),
        "nugget": ("factor", np.sqrt([covariance.nugget for covariance in covariances])),
        "stretch": (
            ("factor", "direction", "stretched_direction"),
            [covariance.stretch for covariance in covariances],
        ),
    }


def interpolate(
    points: ArrayLike,
    values: ArrayLike,
    targets: ArrayLike,
    domain: str | Domain = "simplex",
    random_seed: int | np.random.Generator | None = None,
    *,
    target: str = "sample",
    crs: CRSLike | None = None,
    parts: Sequence[str] | None = None,
    detection_limit: DetectionLimits | None = None,
    level: float = 0.9,
    draws: int = 0,
    folds: int = 0,
    far: float | None = None,
    kernel: str = "exponential",
    amplitude: float | None = None,
    length_scale: float | None = None,
    nugget: float | None = None,
    adapt: bool = True,
    exact: bool | None = None,
    cores: int | None = None,
    progressbar: bool = False,
) -> xr.Dataset:
    """Interpolate constrained values from scattered points to targets, with posterior intervals.

    Parameters
    ----------
    points : array or DataFrame of shape (sample, axis)
        The coordinates of the samples.
    values : array or DataFrame of shape (sample, part)
        The sampled values. NaN is missing, and 0 is censored. Compositions may have any total, and are
        returned as fractions. The domain "spd" also accepts matrices (sample, p, p).
    targets : array or DataFrame of shape (point, axis)
        The coordinates at which to predict.
    domain : {"simplex", "positive", "disk", "spd"} or Domain, default "simplex"
        The set that the values are constrained to.
    random_seed : int or numpy.random.Generator, optional
        The default is a random seed. The seed is recorded in the attribute `settings`.
    target : {"sample", "field"}, default "sample"
        "sample" gives intervals for a new sample. "field" excludes the nugget.
    crs : str, int or CRS, optional
        The coordinate reference system. With a geographic one such as "EPSG:4326", the coordinates are
        longitude and latitude, and distances are in metres. Otherwise they are in the coordinates' units.
    parts : sequence of str, optional
        The names of the parts. The default is the column labels of `values`.
    detection_limit : array of shape (part,) or (sample, part), or mapping by part, optional
        Values below it are censored. It is in the units of `values`.
    level : float, default 0.9
        The probability of the intervals.
    draws : int, default 0
        The number of joint posterior draws.
    folds : int, default 0
        The number of cross-validation folds. 0 disables cross-validation.
    far : float, optional
        The distance from the nearest sample beyond which a target is flagged. The default is derived from
        the spacing of the samples.
    kernel : {"exponential", "matern32", "matern52"}, default "exponential"
        The correlation function.
    amplitude : float, optional
        A fixed standard deviation of the latent field. By default it is estimated.
    length_scale : float, optional
        A fixed length scale, as a distance. By default it is estimated.
    nugget : float, optional
        A fixed standard deviation of the latent nugget. By default it is estimated.
    adapt : bool, default True
        False keeps the errors stationary and Gaussian, regardless of the samples.
    exact : bool, optional
        Whether to krige from all samples, or only from nearby ones. By default, from all up to 2500.
    cores : int, optional
        The number of threads. The default is all available cores.
    progressbar : bool, default False
        Whether to show progress on standard error.

    Returns
    -------
    xarray.Dataset
        By (point, part): `mean`, `lower`, `upper`, `sd` and `geodesic_mean`. By point: `far`, and the
        `distance` to the nearest sample. Also the latent field and its covariance parameters, `draws`
        (draw, point, part) if requested, and the variables `cv_*` if `folds` is given. For matrices,
        `part` is replaced by (row, column).

    Raises
    ------
    InputError
        If the shapes do not agree, a value is outside `domain`, or an option is out of range.
    """
    domain = get_domain(domain)
    parsed_crs = parse_crs(crs)
    covariance_settings = CovarianceSettings(kernel, amplitude, length_scale, nugget)
    _check_options(target, level, far, covariance_settings)
    draws = validate_integer("draws", draws, 0)
    folds = validate_integer("folds", folds, 2 if folds else 0)
    cores = count_available_cores() if cores is None else validate_integer("cores", cores, 1)
    seed = resolve_seed(random_seed)
    sample_coordinates, target_coordinates, coordinate_notes = _prepare_coordinates(
        points, targets, parsed_crs
    )
    value_array = copy_as_floats("values", values)
    vectors = _to_vectors(np.atleast_1d(value_array), domain)
    part_names = _get_part_names(values, parts, vectors.shape[-1])
    samples, notes = prepare_point_samples(sample_coordinates, vectors, part_names, domain, detection_limit)
    _check_size(len(sample_coordinates), len(target_coordinates), len(part_names), draws, exact)

    fit_rng, draw_rng, fold_rng = np.random.default_rng(seed).spawn(3)
    interpolator = _Interpolator(
        fit_rng, covariance_settings, adapt=adapt, exact=exact, level=level, cores=cores
    )
    # The matrices are small, so the overhead of BLAS threads would exceed their benefit.
    with report_progress(progressbar) as start_stage, threadpool_limits(1):
        prediction, summary = interpolator.predict_targets(
            samples, target_coordinates, includes_nugget=target == "sample", start_stage=start_stage
        )
        result = xr.Dataset(
            {name: (("point", "part"), array) for name, array in summary.items()},
            coords={"part": part_names, "sample": np.sort(samples.row_indices)},
        )
        if draws:
            start_stage("Sampling joint draws")
            latent_draws = prediction.sample_latent(draw_rng, draws)
            result["draws"] = ("draw", "point", "part"), domain.inverse(latent_draws)
        if folds:
            on_progress = start_stage("Cross-validating")
            result.update(
                cross_validate_kriging(
                    fold_rng, samples, folds, interpolator.predict_held_out_samples, on_progress
                )
            )

    sites = prediction.fit.sites
    distance, _ = sites.tree.query(target_coordinates, workers=cores)
    far_distance = sites.far_distance if far is None else far
    result.update({"far": ("point", distance > far_distance), "distance": ("point", distance)})
    result.update(_build_latent_variables(prediction))
    settings = {
        "domain": domain.name,
        "target": target,
        "level": level,
        "draws": draws,
        "folds": folds,
        **asdict(covariance_settings),
        "adapt": bool(adapt),
        "crs": None if parsed_crs is None else parsed_crs.to_string(),
        "random_seed": seed,
    }
    uses_all_sites = all(len(site_indices) == len(sites) for _, site_indices in prediction.tiles)
    result.attrs = {
        "version": version("bayesunmix"),
        "settings": json.dumps(settings, default=float),
        "method": "exact" if uses_all_sites else "nearest",
        "samples": len(samples.row_indices),
        "sites": len(sites),
        "far_distance": far_distance,
        "notes": "\n".join(coordinate_notes + notes),
    }
    if value_array.ndim == 3:
        triangle_indices = xr.DataArray(build_triangle_indices(len(part_names)), dims=("row", "column"))
        return result.drop_vars("part").isel(part=triangle_indices)
    return result
