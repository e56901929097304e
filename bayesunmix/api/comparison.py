"""`compare`: ranking of several fits of one cube."""

from collections.abc import Mapping
from contextlib import ExitStack
from os import PathLike
from pathlib import Path

import pandas as pd
import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.diagnostics.comparison import rank_models
from bayesunmix.io.results import read_result


def compare(
    results: Mapping[str, xr.DataTree | str | PathLike[str]], method: str = "stacking"
) -> pd.DataFrame:
    """Rank fits of one cube by the leave-one-out predictive density of a pixel with unknown fractions.

    Parameters
    ----------
    results : mapping of str to xarray.DataTree or path
        By name, each result of `unmix`, or the directory or `result.nc` that stores it.
    method : {"stacking", "bb-pseudo-bma", "pseudo-bma"}, default "stacking"
        How the model weights are estimated, as in `arviz.compare`.

    Returns
    -------
    pandas.DataFrame
        The table of `arviz.compare`, best fit first, with the added columns `max_pareto_k` and `verdict`.

    Raises
    ------
    InputError
        If `results` is not a mapping of results, or if they were fitted to different data.
    """
    if not isinstance(results, Mapping) or isinstance(results, xr.DataTree):
        raise InputError(
            f"results is a {type(results).__name__}; give a dict of named results, "
            "as in {'fca': first, 'nmf': second}"
        )
    with ExitStack() as open_files:
        trees = {
            name: open_files.enter_context(read_result(Path(result)))
            if isinstance(result, str | PathLike)
            else result
            for name, result in results.items()
        }
        return rank_models(trees, method)
