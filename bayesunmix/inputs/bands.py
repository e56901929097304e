"""Band centres, widths and units, parsed from numbers or from the column names of a table."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import BoolArray, Vector
from bayesunmix.inputs.sensors import parse_band_names

type WavelengthRanges = str | ArrayLike  # "1340-1460,1790-1960", one (low, high) pair, or several

MIN_BAND_COUNT = 3
SPECTRAL_AXES = ("wavelength", "wavenumber")
# The keys are patterns that match the start of a unit's name.
NANOMETRES_PER_UNIT = {
    "nm|nano": 1.0,
    "[uµμ]m|micr": 1e3,
    "mm|milli": 1e6,
    "ang|å": 0.1,
    "m$|met(er|re)": 1e9,
}
WAVENUMBER_UNITS_PATTERN = (
    r"wave[ _]?numbers?|raman[ _]?shifts?|cm(?:\^| |\*\*)?[-⁻\u2212\u2013]?[1¹]|1 ?/ ?cm"
)
UNITS_PATTERN = (
    rf"nm|nanomet\w+|[uµμ]m|microns?|micromet(?:er|re)s?|[aå]ngstr[oö]ms?|(?<=[(\[])å(?=[)\]])"
    rf"|{WAVENUMBER_UNITS_PATTERN}"
)
WAVELENGTH_HEADING_PATTERN = re.compile(
    r"wave[ _]?length|(?<![a-z])(wl|wvl|lambda|λ)(?![a-z])", re.IGNORECASE
)
UNSPECIFIED_LENGTH_UNITS = "wavelength"  # the units of an axis that is known only to be a length
# An attribute of the coordinate `wavelength`: the factor by which the stored centres were converted to nm.
CONVERSION_FACTOR_ATTRIBUTE = "conversion_factor"
WAVELENGTH_COLUMN_PATTERN = re.compile(
    rf"(?P<prefix>[a-z_ .]*)(?P<number>-?\d+(?:[.,]\d*)?(?:e[-+]?\d+)?)"
    rf"[ _]?[(\[]?(?P<units>{UNITS_PATTERN})?[)\]]?",
    re.IGNORECASE,
)
HELIUM_NEON_WAVENUMBER = 15_800  # cm⁻¹: the reference laser of a Fourier-transform spectrometer


def find_units(text: str) -> str:
    """Return the first unit of wavelength or wavenumber in `text`, or an empty string."""
    match = re.search(rf"(?<![a-z])({UNITS_PATTERN})(?![a-z])", text, re.IGNORECASE)
    return match[1] if match else ""


def find_axis_units(heading: str) -> str:
    """Return the `units` for `build_band_coordinates` that the `heading` of a spectral axis states.

    A heading such as "Wavelength" has no unit, but rules out wavenumbers and band indices.
    """
    heading = unicodedata.normalize("NFKC", heading)
    names_wavelength = WAVELENGTH_HEADING_PATTERN.search(heading)
    return find_units(heading) or (UNSPECIFIED_LENGTH_UNITS if names_wavelength else "")


def as_band_values(values: ArrayLike, band_count: int, name: str) -> Vector:
    """Return one finite float per band. `name` is the plural noun for `values` in an error message."""
    array = np.asarray(values, float).ravel()
    if len(array) != band_count or not np.isfinite(array).all():
        raise InputError(
            f"there are {band_count} bands but {np.isfinite(array).sum()} {name}; "
            "expected one finite value per band"
        )
    return array


def are_band_numbers(numbers: Vector, label: str = "") -> bool:
    """Return whether `numbers` are band indices and not wavelengths.

    Indices are consecutive integers from near 0, or small integers with a `label` such as "band".
    """
    if np.any(numbers % 1 != 0) or not 0 <= numbers.min() < 100 or find_axis_units(label):
        return False
    has_band_label = label.lower().startswith(("b", "ch", "sr_b")) and numbers.max() < 100
    is_consecutive = len(numbers) < 2 or np.median(np.diff(np.sort(numbers))) <= 1
    return bool(has_band_label or (is_consecutive and (numbers.min() <= 20 or numbers.max() < 500)))


def _are_wavenumbers(centres: Vector) -> bool:
    """Return whether band centres without units can only be in cm⁻¹."""
    steps = np.diff(np.sort(centres))
    if len(centres) < 8 or centres.max() < 100 or not steps.all():
        return False
    step = steps.mean()
    is_uniform = np.ptp(steps) < 0.25 * step
    # A Fourier-transform spectrometer samples at multiples of its laser's wavenumber over a power of two.
    exponent = np.log2(HELIUM_NEON_WAVENUMBER / step)
    first_multiple = centres[0] / step
    is_fourier_grid = (
        abs(exponent - round(exponent)) < 5e-4 and abs(first_multiple - round(first_multiple)) < 0.05
    )
    # Air absorbs below 170 nm, and the range of grating spectrometers ends at 3300 nm.
    is_infrared = centres.max() > 3300 and (centres.min() < 2000 or np.all(np.diff(centres) < 0))
    return bool(centres.min() < 170 or (is_uniform and (is_fourier_grid or is_infrared)))


def _infer_nanometre_factor(centres: Vector, declared_factor: float | None) -> float:
    """Return the factor that converts `centres` to nm. Headers often declare outdated units."""
    is_implausible = (declared_factor == 1 and centres.max() < 30) or (
        declared_factor == 1e3 and centres.min() > 300
    )
    if declared_factor is None or is_implausible:
        return 1e3 if centres.max() < 100 else 1.0
    return declared_factor


def build_band_coordinates(
    band_count: int, centres: ArrayLike | None, units: str = "", fwhm: ArrayLike | None = None
) -> dict[str, Any]:
    """Return the coordinates `wavelength` and `fwhm` in nm, and `wavenumber` if `centres` are in cm⁻¹.

    Without `units`, centres below 100 are micrometres. Raman shifts that include 0 have no wavelength.
    Band indices yield no coordinates.
    """
    units = units.strip().lower()
    if centres is None or units == "index":
        return {}
    centres = as_band_values(centres, band_count, "wavelengths")
    declared_factor = next(
        (factor for pattern, factor in NANOMETRES_PER_UNIT.items() if re.match(pattern, units)), None
    )
    has_wavenumber_units = re.search(WAVENUMBER_UNITS_PATTERN, units) is not None
    is_index = any(np.array_equal(np.sort(centres), first + np.arange(band_count)) for first in (0, 1))
    if is_index and not has_wavenumber_units:
        return {}
    is_length = declared_factor is not None or (units == UNSPECIFIED_LENGTH_UNITS and centres.min() > 0)
    is_wavenumber = has_wavenumber_units or (not is_length and _are_wavenumbers(centres))
    coordinates: dict[str, Any] = {}
    if is_wavenumber:
        coordinates["wavenumber"] = ("band", centres, {"units": "cm-1"})
    if centres.min() <= 0:
        return coordinates
    attributes: dict[str, Any] = {"units": "nm"}
    if is_wavenumber:
        wavelengths = 1e7 / centres
    else:
        factor = _infer_nanometre_factor(centres, declared_factor)
        wavelengths = centres * factor
        if factor != 1:
            attributes[CONVERSION_FACTOR_ATTRIBUTE] = factor
    coordinates["wavelength"] = ("band", wavelengths, attributes)
    if fwhm is not None:
        widths = as_band_values(fwhm, band_count, "band widths")
        if np.all(widths > 0):
            coordinates["fwhm"] = ("band", widths * wavelengths / centres, {"units": "nm"})
    return coordinates


def parse_numbered_columns(column_names: Sequence[str]) -> tuple[list[int], Vector, str, str]:
    """Parse names such as `450` or `X450 nm`, and return their indices, numbers, prefix and units.

    Only the columns with the most frequent prefix are returned.
    """
    all_matches = map(WAVELENGTH_COLUMN_PATTERN.fullmatch, column_names)
    matches = {index: match for index, match in enumerate(all_matches) if match}
    prefix_counts = Counter(match["prefix"].lower() for match in matches.values())
    prefix = max(prefix_counts, key=prefix_counts.__getitem__, default="")
    matches = {index: match for index, match in matches.items() if match["prefix"].lower() == prefix}
    numbers = np.array([float(match["number"].replace(",", ".")) for match in matches.values()])
    if prefix[-1:].isalpha():  # in "band-450" the hyphen is a separator
        numbers = np.abs(numbers)
    units = next((match["units"] for match in matches.values() if match["units"]), find_units(prefix))
    return list(matches), numbers, prefix, units


def parse_band_columns(column_names: Sequence[str], title: str = "") -> dict[str, Any]:
    """Return band coordinates if all `column_names` are wavelengths. `title` may state their units."""
    indices, centres, prefix, units = parse_numbered_columns(column_names)
    units = units or find_axis_units(f"{title} {prefix}")
    if len(indices) < max(len(column_names), MIN_BAND_COUNT) or are_band_numbers(centres, units or prefix):
        return {}
    return build_band_coordinates(len(centres), centres, units)


def parse_dataframe_bands(frame: pd.DataFrame) -> dict[str, Any]:
    """Return the band coordinates that the columns of `frame` state: wavelengths, or else band names.

    Pandas' default columns 0, 1, 2, ... yield no coordinates.
    """
    if list(frame.columns) == list(range(len(frame.columns))):
        return {}
    names = [str(column).strip() for column in frame.columns]
    title = str(getattr(frame.columns, "name", None) or "")
    return parse_band_columns(names, title) or parse_band_names(names)


def get_band_names(array: xr.DataArray) -> list[str]:
    """Return the coordinate `band_name`, or else `band` if it holds text, or else an empty list."""
    if "band_name" in array.coords:
        return list(map(str, array["band_name"].values))
    if "band" in array.coords and all(isinstance(label, str) for label in array["band"].values):
        return list(map(str, array["band"].values))
    return []


def get_stored_centres(array: xr.DataArray) -> Vector | None:
    """Return the numbers that label the bands in the source of `array`, before any conversion of units."""
    if "wavenumber" in array.coords:
        return array["wavenumber"].values.astype(float)
    if "wavelength" in array.coords:
        factor = float(array["wavelength"].attrs.get(CONVERSION_FACTOR_ATTRIBUTE, 1))
        return array["wavelength"].values.astype(float) / factor
    names = get_band_names(array)
    indices, numbers, prefix, _ = parse_numbered_columns(names)
    return numbers if names and len(indices) == len(names) and not prefix else None


def get_band_variables(array: xr.DataArray) -> dict[Hashable, xr.Variable]:
    """Return the coordinates of `array` whose only dimension is `band`."""
    return {
        name: coordinate.variable for name, coordinate in array.coords.items() if coordinate.dims == ("band",)
    }


def get_good_band_mask(array: xr.DataArray) -> BoolArray:
    """Return a copy of the coordinate `good_band`, which defaults to True for every band."""
    if "good_band" in array.coords:
        return array["good_band"].values.astype(bool)
    return np.ones(array.sizes["band"], bool)


def _is_in_ranges(centres: Vector, ranges: WavelengthRanges) -> BoolArray:
    try:
        pairs = ranges
        if isinstance(ranges, str):
            pairs = [re.split(r"(?<=[\d.]) *[-:]", text) for text in ranges.split(",")]
        lower, upper = np.sort(np.atleast_2d(np.array(pairs, float))).T
    except TypeError, ValueError:
        raise InputError(
            f"the wavelength ranges {ranges!r} are invalid; expected pairs such as 1340-1460,1790-1960"
        ) from None
    return np.asarray(((centres[:, None] >= lower) & (centres[:, None] <= upper)).any(1))


def select_bands(
    cube: xr.DataArray,
    wavelength_range: WavelengthRanges | None = None,
    exclude: WavelengthRanges | None = None,
) -> xr.DataArray:
    """Clear the coordinate `good_band` for the bands outside `wavelength_range` or inside `exclude`."""
    good_band_mask = get_good_band_mask(cube)
    axis = next((cube[name] for name in ("wavenumber", "wavelength") if name in cube.coords), None)
    for ranges, keeps_inside in (wavelength_range, True), (exclude, False):
        if ranges is None:
            continue
        if axis is None:
            raise InputError(
                f"the range {ranges} requires band wavelengths, but the cube has none; "
                "give the wavelengths or the sensor"
            )
        is_inside = _is_in_ranges(axis.values, ranges)
        good_band_mask &= is_inside if keeps_inside else ~is_inside
        if good_band_mask.sum() < MIN_BAND_COUNT:
            raise InputError(
                f"the range {ranges} leaves {good_band_mask.sum()} of the bands from "
                f"{axis.min().item():g} to {axis.max().item():g} {axis.attrs.get('units', 'nm')}; "
                f"keep at least {MIN_BAND_COUNT}"
            )
    return cube.assign_coords(good_band=("band", good_band_mask))
