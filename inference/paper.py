"""The public entry point for fitting Kitamoto's published model, FCA's variant "paper", by EM."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from bayesunmix.inference.virtual_mixture.point_estimate import VirtualMixture, fit_point_estimate
from bayesunmix.inputs.cube import CubeLike
from bayesunmix.inputs.library import LibraryLike
from bayesunmix.models.fca.variants import prepare_variant_input

__all__ = ["VirtualMixture", "fit_em"]


def fit_em(
    cube: CubeLike,
    endmembers: LibraryLike | None = None,
    n_endmembers: int | None = None,
    *,
    adapt: bool = True,
    components: int | None = None,
    concentration: ArrayLike | Literal["fit"] | None = None,
    random_seed: int | np.random.Generator | None = None,
) -> VirtualMixture:
    """Fit Kitamoto's mixture of virtual PDFs by expectation-maximisation (EM).

    Parameters
    ----------
    cube : DataArray or array_like (y, x, band) or (pixel, band)
        Spectra in any units, with NaN for missing data. The fit uses a sample of at most 2,000 pixels.
    endmembers : DataArray, array_like (endmember, band) or dict, optional
        A library from `read_library`, one spectrum per class, or a dict from class name to spectra
        (spectrum, band), in the units of `cube`.
    n_endmembers : int, optional
        Total number of classes, at most 6. Those that are not in `endmembers` are estimated.
    adapt : bool
        Whether the means of the library's classes are updated from the pixels.
    components : int, optional
        Number of principal components to keep, at most 12. The default is the number of bands if that is at
        most 6, and otherwise the number of classes plus 2.
    concentration : float, array_like (endmember,) or "fit", optional
        Dirichlet parameter of the fractions, from 0.01 to 100; by default 1. "fit" estimates it.
    random_seed : int or numpy.random.Generator, optional
        Seed of the initialisation of unknown classes.

    Returns
    -------
    VirtualMixture
        The posterior mode, with methods that classify and unmix new pixels.

    Raises
    ------
    InputError
        If the cube, the library or the value of an option is invalid.
    """
    rng = np.random.default_rng(random_seed)
    unmixing_input = prepare_variant_input(cube, endmembers, n_endmembers, "paper")
    return fit_point_estimate(rng, unmixing_input, lambda _: None, adapt, components, concentration)
