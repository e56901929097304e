"""A Markov random field (MRF) prior on the supports of neighbouring pixels: the option `context="mrf"`."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.tensor import TensorVariable

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import IndexArray
from bayesunmix.inputs.pixels import Pixels

MAX_CONTEXT_STRENGTH = 0.75  # above it, the chain does not leave a region's initial support
# The (row, column) offsets of the 8-connected neighbourhood.
NEIGHBOUR_OFFSETS = np.array(
    [(row, column) for row in (-1, 0, 1) for column in (-1, 0, 1) if (row, column) != (0, 0)]
)


def get_context_coordinates(pixels: Pixels, context: str | None) -> IndexArray | None:
    """Return the row and column (pixel, 2) of each valid pixel if `context` is "mrf", and else None."""
    if context is None or context == "none":
        return None
    if context != "mrf":
        raise InputError(f"there is no context {context!r}; choose from mrf, none")
    if pixels.valid_mask.ndim != 2:
        raise InputError(
            f"context is 'mrf', but the cube is a table of {pixels.valid_mask.size} rows, which have "
            "no neighbours; pass an image (y, x, band) or omit context"
        )
    return np.argwhere(pixels.valid_mask.values)


def find_neighbour_indices(coordinates: IndexArray) -> NDArray[np.int32]:
    """Return the pixel indices (pixel, offset) of each pixel's neighbours, with -1 where there is none."""
    rows, columns = (coordinates - coordinates.min(0) + 1).T
    index_grid = np.full((rows.max() + 2, columns.max() + 2), -1, np.int32)
    index_grid[rows, columns] = np.arange(len(coordinates))
    neighbour_rows = rows[:, None] + NEIGHBOUR_OFFSETS[:, 0]
    neighbour_columns = columns[:, None] + NEIGHBOUR_OFFSETS[:, 1]
    return np.asarray(index_grid[neighbour_rows, neighbour_columns])


def add_mrf_prior(abundances: TensorVariable, coordinates: IndexArray, strength: float | None) -> None:
    r"""Add a potential that penalises each class present in exactly one of two neighbouring pixels.

    .. math:: p(a) \propto \prod_p p(a_p) \exp(-\beta \sum_{p \sim q} |S_p \triangle S_q|)

    with supports S and `strength` beta, which is a free variable if it is None. The normalising constant
    depends on beta and the prevalence, and is omitted. The logp is therefore valid only for fixed values
    of both: the step method estimates them during warm-up, and no sampler may update them.
    """
    pm.Data("pixel_coordinates", coordinates)
    if strength is None:
        beta = pm.Uniform("context_strength", 0, MAX_CONTEXT_STRENGTH, default_transform=None, initval=0.0)
    else:
        beta = pm.Data("context_strength", strength)
    neighbour_indices = find_neighbour_indices(coordinates)
    # Each pair is counted once, from the pixel with the lower index.
    pixel_index, offset_index = np.nonzero(neighbour_indices > np.arange(len(coordinates))[:, None])
    pairs = pm.Data("neighbour_pairs", np.array([pixel_index, neighbour_indices[pixel_index, offset_index]]))
    is_present = abundances > 0
    pm.Potential("context", -beta * pt.neq(is_present[pairs[0]], is_present[pairs[1]]).sum())
