"""`superpixels`: segmentation of an image into compact, connected regions."""

from numbers import Real

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from bayesunmix.core.errors import InputError
from bayesunmix.core.superpixels import (
    DEFAULT_COMPACTNESS,
    DEFAULT_COMPONENT_COUNT,
    DEFAULT_ITERATION_COUNT,
    VARIANCE_FLOORS,
    compute_principal_scores,
    segment_image,
)
from bayesunmix.core.types import BoolArray
from bayesunmix.core.validation import validate_choice, validate_integer
from bayesunmix.inputs.cube import as_numbers, extract_valid_pixels, get_pixel_coordinates
from bayesunmix.inputs.fill import DEFAULT_FILL_VALUE
from bayesunmix.io.containers.memory import convert_to_cube

MAX_COMPACTNESS = 1e6
MAX_COMPONENT_COUNT = 20
MAX_ITERATION_COUNT = 1000


def _extract_spectra(image: xr.DataArray, component_count: int) -> tuple[NDArray[np.floating], BoolArray]:
    """Return the valid spectra (pixel, band) and their mask (y, x).

    A constant spectrum is fill in a cube, but a valid black or grey in an image with few channels.
    """
    if image.sizes["band"] > max(component_count, DEFAULT_COMPONENT_COUNT):
        pixels = extract_valid_pixels(image)
        return pixels.spectra, pixels.valid_mask.values
    values = as_numbers(image.values, "image")
    valid_mask = np.all(
        np.isfinite(values) & (values != DEFAULT_FILL_VALUE) & (np.abs(values) < 1e30), axis=2
    )
    valid_mask &= np.any(values != image.attrs.get("_FillValue", np.nan), axis=2)
    if not valid_mask.any():
        raise InputError(
            f"the image of shape {image.shape} has no valid pixel; check the file and its window"
        )
    return values[valid_mask], valid_mask


def superpixels(
    cube: xr.DataArray | ArrayLike,
    n_segments: int = 200,
    *,
    compactness: float = DEFAULT_COMPACTNESS,
    components: int = DEFAULT_COMPONENT_COUNT,
    iterations: int = DEFAULT_ITERATION_COUNT,
    metric: str = "mahalanobis",
) -> xr.DataArray:
    """Partition an image into compact, connected segments, each with its own mean and Mahalanobis metric.

    Parameters
    ----------
    cube : xarray.DataArray or array of shape (y, x, band)
        A cube from `read_cube`, or any multichannel image. NaN marks missing data.
    n_segments : int, default 200
        The number of segments. There are more only if the valid pixels have more connected components.
    compactness : float, default 1.0
        The dimensionless weight of spatial relative to spectral distance. Larger values give rounder
        segments.
    components : int, default 5
        The number of leading principal components that replace the bands, if there are more bands than that.
    iterations : int, default 6
        The number of passes that reassign border pixels.
    metric : {"mahalanobis", "euclidean"}, default "mahalanobis"
        The spectral distance. "euclidean" is a baseline without per-segment metrics.

    Returns
    -------
    xarray.DataArray
        Integer labels (y, x) from 1, with 0 where there is no data, and the cube's spatial coordinates.

    Raises
    ------
    InputError
        If `cube` is not an image, has fewer valid pixels than `n_segments`, or an option is out of range.
    """
    image = convert_to_cube(cube)
    segment_count = validate_integer("n_segments", n_segments, 1)
    if image.ndim != 3:
        raise InputError(
            f"the cube has shape {image.shape}, but superpixels need an image (y, x, band); "
            "for a greyscale image, add a last axis of length 1"
        )
    if not (isinstance(compactness, Real) and 0 <= float(compactness) <= MAX_COMPACTNESS):
        raise InputError(
            f"compactness is {compactness!r}; expected a number from 0 to {MAX_COMPACTNESS:,.0f}"
        )
    validate_integer("components", components, 1, MAX_COMPONENT_COUNT)
    validate_integer("iterations", iterations, 0, MAX_ITERATION_COUNT)
    validate_choice("metric", metric, VARIANCE_FLOORS)
    spectra, valid_mask = _extract_spectra(image, components)
    if segment_count > len(spectra):
        raise InputError(
            f"n_segments is {segment_count:,}, but the image has {len(spectra):,} valid pixels; reduce it"
        )
    features = compute_principal_scores(spectra, components)
    segmentation = segment_image(features, valid_mask, segment_count, float(compactness), iterations, metric)
    coords = get_pixel_coordinates(image)
    attrs = {"grid_mapping": "spatial_ref"} if "spatial_ref" in coords else {}
    return xr.DataArray(
        segmentation.labels + 1, coords=coords, dims=("y", "x"), name="superpixel", attrs=attrs
    )
