"""Conventional variable names, and selection of the array to read from a file that has several."""

from bayesunmix.core.errors import InputError

type ShapesByName = dict[str, tuple[int, ...]]

# Each tuple is in order of preference, and is matched ignoring case.
CUBE_VARIABLE_NAMES = (
    "cube",
    "reflectance",
    "surface_reflectance",
    "radiance",
    "toa_radiance",
    "spectra",
    "y",
    "v",
    "hsi",
    "img",
    "im",
    "image",
    "data",
    "x",
)
LIBRARY_VARIABLE_NAMES = ("endmembers", "spectra", "library", "bundle", "m", "m0", "e")
MAX_LISTING_LENGTH = 300  # characters of an error message


def get_base_name(variable_path: str) -> str:
    """Return the name of a variable without its groups, as `lat` for `location/lat`."""
    return variable_path.rpartition("/")[2]


def _format_shapes(shapes: ShapesByName) -> str:
    listing = ", ".join(f"{name} {shape}" for name, shape in shapes.items() if len(shape) > 1)
    return listing[:MAX_LISTING_LENGTH] or "none"


def select_array_name(
    shapes: ShapesByName, variable: str | None, preferred_names: tuple[str, ...], ndims: tuple[int, ...]
) -> str:
    """Return the name of the array to read, which is `variable` if that is given.

    Otherwise the candidates are the arrays with the first of `ndims` that occurs in the file, vectors
    excluded. The result is the first of `preferred_names` among them, or the only candidate.
    """
    if variable is not None:
        if len(shapes.get(variable, ())) not in ndims:
            raise InputError(
                f"variable is {variable!r}, which is not a {' or '.join(f'{ndim}-D' for ndim in ndims)} "
                f"array in the file; available arrays: {_format_shapes(shapes)}"
            )
        return variable
    for ndim in ndims:
        candidates = [
            name for name, shape in shapes.items() if len(shape) == ndim and shape.count(1) < ndim - 1
        ]
        candidates_by_base_name = {get_base_name(name).lower(): name for name in candidates}
        for name in preferred_names:
            if name in candidates_by_base_name:
                return candidates_by_base_name[name]
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            break
    if len(shapes) == 1:
        [(name, shape)] = shapes.items()
        if len(shape) in ndims:
            return name
    raise InputError(f"the array to read is ambiguous; set variable to one of: {_format_shapes(shapes)}")
