"""Removal of a shade class from the fractions."""

import numpy as np

from bayesunmix.core.errors import InputError
from bayesunmix.core.names import normalize_name
from bayesunmix.core.types import AnyArray


def get_shade_index(
    shade: str | bool | np.bool_ | None, class_names: list[str], has_free_brightness: bool
) -> int | None:
    """Validate `shade`, and return the index of the class that it names, or None if it is not a name.

    `shade=True` requests photometric shade, which requires a model with `has_free_brightness`.
    """
    if shade is None or isinstance(shade, bool | np.bool_):
        if shade and not has_free_brightness:
            raise InputError(
                "shade is True, but this model has no per-pixel brightness and so no photometric shade; "
                "name a shade class, set brightness=True for NMF, or use the default model"
            )
        return None
    matches = [name for name in class_names if normalize_name(name) == normalize_name(shade)]
    if len(matches) == 1:
        shade = matches[0]
    if shade not in class_names:
        raise InputError(f"there is no class {shade!r} to use as shade; choose from {', '.join(class_names)}")
    if len(class_names) < 3:
        raise InputError(
            f"without the shade class {shade!r} one class is left, whose fraction is always 1; add a class"
        )
    return class_names.index(shade)


def remove_shade(rng: np.random.Generator, fractions: AnyArray, shade_index: int) -> AnyArray:
    """Return `fractions` (..., endmember) without the shade class, renormalized to sum to 1.

    Pure shade carries no information about the other classes, so it gets a uniform random composition.
    """
    remaining = np.delete(fractions, shade_index, -1)
    class_count = remaining.shape[-1]
    sums = remaining @ np.ones((class_count, 1), remaining.dtype)
    is_pure_shade = sums[..., 0] <= 0
    remaining[is_pure_shade] = rng.dirichlet(np.ones(class_count), int(is_pure_shade.sum()))
    sums[is_pure_shade] = 1
    return np.asarray(remaining / sums)
