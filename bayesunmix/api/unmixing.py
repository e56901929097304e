"""`unmix`: from a cube to a posterior."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from bayesunmix.api.seeds import resolve_seed
from bayesunmix.core.errors import InputError
from bayesunmix.core.progress import report_progress
from bayesunmix.core.validation import validate_integer
from bayesunmix.inference.applied_result import AppliedResult
from bayesunmix.inference.config import ResourceLimits
from bayesunmix.inference.pipeline import run_pipeline
from bayesunmix.inference.registry import resolve_model
from bayesunmix.inference.request import UnmixingRequest
from bayesunmix.inference.tiling.scheduling import open_scheduler
from bayesunmix.inputs.classes import ClassSelection, select_classes
from bayesunmix.inputs.cube import CubeLike, as_cube
from bayesunmix.inputs.library import LibraryLike
from bayesunmix.inputs.scene import Scene
from bayesunmix.inputs.unmixing_input import check_endmember_limits
from bayesunmix.io.checkpoint import Checkpoint
from bayesunmix.io.containers.memory import XarrayCube, find_quality_layer
from bayesunmix.io.cubes import read_cube, read_cube_mask
from bayesunmix.io.libraries import read_library
from bayesunmix.io.mask_sources import AUTO_MASK
from bayesunmix.io.results import read_result

if TYPE_CHECKING:
    from distributed import Client

DEFAULT_MODEL = "fca"
DEFAULT_SAMPLER = "gibbs"


def _open_applied_result(
    apply: xr.DataTree | str | PathLike[str], conflicting_arguments: Mapping[str, object]
) -> AppliedResult:
    """Return the result in `apply`. Raises `InputError` unless all `conflicting_arguments` are None."""
    for name, value in conflicting_arguments.items():
        if value is not None:
            raise InputError(
                f"`apply` and `{name}` cannot be combined: the applied result already defines the "
                f"endmembers, the model and the chains; drop `{name}`"
            )
    return AppliedResult(read_result(apply) if isinstance(apply, str | PathLike) else apply)


def unmix(
    cube: CubeLike | XarrayCube,
    endmembers: LibraryLike | str | PathLike[str] | None = None,
    n_endmembers: int | None = None,
    *,
    model: str = DEFAULT_MODEL,
    sampler: str = DEFAULT_SAMPLER,
    adapt: bool = True,
    sensor: str | None = None,
    mask: ArrayLike | str | PathLike[str] | None = None,
    classes: ClassSelection | None = None,
    shade: str | bool | None = None,
    apply: xr.DataTree | str | PathLike[str] | None = None,
    draws: int | None = None,
    tune: int | None = None,
    chains: int | None = None,
    cores: int | None = None,
    keep_draws: int | None = None,
    random_seed: int | np.random.Generator | None = None,
    progressbar: bool = True,
    checkpoint: str | PathLike[str] | None = None,
    client: Client | str | None = None,
    tile_size: int | None = None,
    limits: ResourceLimits | None = None,
    **options: Any,
) -> xr.DataTree:
    """Estimate the posterior distribution of each pixel's material fractions.

    Parameters
    ----------
    cube : xarray.DataArray, xarray.Dataset, pandas.DataFrame or array_like, (y, x, band) or (pixel, band)
        The spectra, as from `read_cube`, in any linear unit. NaN marks missing data. A large cube is read
        and sampled one tile at a time. An xarray object is interpreted as by `read_cube`.
    endmembers : xarray.DataArray, pandas.DataFrame, dict, array_like, str or path, optional
        A library from `read_library` or its source, such as `"cover"`; an array (endmember, band); or a
        dict from class name to that class's spectra (spectrum, band).
    n_endmembers : int, optional
        The number of materials. Those that `endmembers` does not list are learnt from the cube. If both
        are None, the number is estimated, and the result's group `count` holds the evidence.
    model : {"fca", "nmf", "gp"}
        Fractional component analysis, volume-prior NMF, or the Gaussian-process field.
    sampler : str
        "gibbs", "nuts", or another sampler of the model.
    adapt : bool
        Whether bands that the library cannot fit are excluded; whether FCA and the field model the
        mismatch between cube and library; and whether FCA refines, from near-pure pixels, a class that is
        given by one spectrum.
    sensor : str, optional
        The sensor that defines the cube's bands, as in `read_cube`.
    mask : array_like (y, x) or path, optional
        Pixels to exclude, as in `read_cube`.
    classes : list, dict or str, optional
        Classes to keep or merge, as in `read_library`.
    shade : str or bool, optional
        The name of a shade class, which is removed from every draw; or True, to map each pixel's loss of
        brightness as shade.
    apply : xarray.DataTree or path, optional
        A result, or its file or directory, whose endmembers and global variables are used for this cube.
    draws, tune, chains : int, optional
        Draws and warm-up iterations per chain, and the number of chains. Unless `draws` is given,
        unconverged chains are extended by doubling their draws, within `limits`.
    cores : int, optional
        The number of threads; by default all cores. The result does not depend on it.
    keep_draws : int, optional
        Joint draws of the fractions to keep: by default 200, and down to 40 for a large scene.
    random_seed : int or numpy.random.Generator, optional
        Makes the run reproducible. The seed is recorded in the result.
    progressbar : bool
        Whether to report progress on standard error.
    checkpoint : path, optional
        A directory for the blocks of a large scene. The same call resumes after the completed blocks, and
        the result reads its maps from there.
    client : distributed.Client or str, optional
        A Dask client, or a scheduler's address, that runs the tiles in place of local threads.
    tile_size : int, optional
        The approximate number of pixels per task. The result depends on neither this nor `client`.
    limits : ResourceLimits, optional
        Limits on memory and work.
    **options
        The model's own, such as `power`, `volume` or `kernel`. They are the fields of `FCAOptions`,
        `NMFOptions` and `GPOptions` in `bayesunmix.models.options`.

    Returns
    -------
    xarray.DataTree
        The group `maps` holds the fractions (y, x, endmember), from 0 to 1, with their SDs and 90%
        intervals. `draws` holds joint draws (sample, y, x, endmember), and `posterior` the global variables
        (chain, draw, ...). The attribute `verdict` is "ok", "caution" or "unreliable".

    Raises
    ------
    InputError
        If an argument is invalid, or the input exceeds a limit.
    """
    if isinstance(cube, xr.DataArray | xr.Dataset | xr.DataTree):
        if isinstance(mask, str) and mask == AUTO_MASK:
            mask = find_quality_layer(cube)
        cube = read_cube(cube, sensor=sensor)
    else:
        cube = as_cube(cube) if sensor is None else read_cube(as_cube(cube), sensor=sensor)
    applied_result = None
    if apply is not None:
        conflicting_arguments = {
            "endmembers": endmembers,
            "n_endmembers": n_endmembers,
            "draws": draws,
            "tune": tune,
            "chains": chains,
            **options,
            "model": None if model == DEFAULT_MODEL else model,
            "sampler": None if sampler == DEFAULT_SAMPLER else sampler,
        }
        applied_result = _open_applied_result(apply, conflicting_arguments)
        cube = applied_result.select_bands(cube)
        settings = applied_result.settings
        model, sampler, adapt, tune = (settings[name] for name in ("model", "sampler", "adapt", "tune"))
        draws = applied_result.fitted_model.conditional_sampler.draw_count
        chains = applied_result.fitted_model.conditional_sampler.chain_count
        options = {"variant": settings["variant"]} if "variant" in settings else {}
    spec, model_options = resolve_model(model, sampler, options)
    opened_checkpoint = None if checkpoint is None else Checkpoint(Path(checkpoint))
    if opened_checkpoint and random_seed is None:
        random_seed = opened_checkpoint.identity.get("random_seed")
    if isinstance(endmembers, str | PathLike):
        endmembers = read_library(endmembers, cube=cube)
    if classes is not None:
        if endmembers is None:
            raise InputError(
                f"classes is {classes!r}, but there is no library to choose from; give `endmembers`"
            )
        endmembers = select_classes(endmembers, classes)
    check_endmember_limits(endmembers, n_endmembers)
    if not isinstance(limits, ResourceLimits | None):
        raise InputError(f"limits is {limits!r}; expected a bayesunmix.ResourceLimits")
    request = UnmixingRequest(
        model=model,
        sampler=sampler,
        spec=spec,
        options=model_options,
        library=endmembers,
        n_endmembers=n_endmembers,
        applied_result=applied_result,
        adapt=bool(adapt),
        shade=bool(shade) if shade is None or isinstance(shade, bool | np.bool_) else shade,
        random_seed=resolve_seed(random_seed),
        draws=draws,
        tune=tune,
        chains=chains,
        keep_draws=keep_draws,
        tile_size=None if tile_size is None else validate_integer("tile_size", tile_size, 1),
        limits=limits or ResourceLimits(),
    )
    scene = Scene(cube, None if mask is None else read_cube_mask(mask, cube))
    # The kernels have their own threads, and multithreaded BLAS would make the rounding irreproducible.
    with (
        threadpool_limits(1, user_api="blas"),
        open_scheduler(cores, client) as scheduler,
        report_progress(progressbar) as start_stage,
    ):
        return run_pipeline(request, scene, opened_checkpoint, scheduler, start_stage)
