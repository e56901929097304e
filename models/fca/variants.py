"""The input requirements of FCA's two variants, "default" and "paper"."""

from bayesunmix.inputs.bands import MIN_BAND_COUNT
from bayesunmix.inputs.cube import CubeLike
from bayesunmix.inputs.library import LibraryLike
from bayesunmix.inputs.scene import Scene
from bayesunmix.inputs.unmixing_input import UnmixingInput, prepare_input


def prepare_variant_input(
    cube: Scene | CubeLike,
    endmembers: LibraryLike | None,
    n_endmembers: int | None,
    variant: str,
) -> UnmixingInput:
    """Validate and align the cube and the library for `variant`.

    The variant "paper" has no brightness to identify besides the fractions, so it needs one band fewer.
    """
    min_band_count = MIN_BAND_COUNT - 1 if variant == "paper" else MIN_BAND_COUNT
    return prepare_input(cube, endmembers, n_endmembers, min_band_count)
