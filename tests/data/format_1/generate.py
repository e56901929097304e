"""Write this directory's results in format 1, and the maps that version 0.1.0 gives for `apply=` on each.

Run it with the interpreter of an environment that has bayesunmix 0.1.0 (commit 420cdc1).
"""

import shutil
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import xarray as xr

import bayesunmix as bu

OUTPUT_DIRECTORY = Path(__file__).parent
NAMES = ["soil", "grass", "roof"]
WAVELENGTHS = np.linspace(450, 2250, 10)
SCENE_SHAPE = 6, 8
SAMPLING = {"draws": 20, "tune": 20, "keep_draws": 20, "random_seed": 1, "progressbar": False, "cores": 1}
APPLY_SEED_COUNT = 12


def simulate_library(rng: np.random.Generator) -> np.ndarray:
    """Return spectra (endmember, spectrum, band), in two clusters for each endmember."""
    cosines = np.cos(np.pi * np.arange(1, 7)[:, None] * np.linspace(0, 1, len(WAVELENGTHS)))
    clusters = rng.normal(0, 0.25, (3, 1, 6)) + rng.normal(0, 0.04, (3, 2, 6))
    return 0.3 * np.exp((np.repeat(clusters, 20, axis=1) + rng.normal(0, 0.01, (3, 40, 6))) @ cosines)


def simulate_scene(rng: np.random.Generator, library: np.ndarray) -> tuple[xr.DataArray, np.ndarray]:
    """Return a cube (y, x, band) with one empty band, and its fractions (y, x, endmember)."""
    columns = np.linspace(0, 2, SCENE_SHAPE[1])[:, None]
    fractions = np.exp(-5 * (columns - np.arange(3)) ** 2 + rng.normal(0, 1, (*SCENE_SHAPE, 3)))
    fractions /= fractions.sum(2, keepdims=True)
    members = library[np.arange(3), rng.integers(library.shape[1], size=fractions.shape)]
    spectra = rng.normal(np.einsum("yxk,yxkb->yxb", fractions, members), 0.003).astype(np.float32)
    spectra[..., 4] = np.nan
    return xr.DataArray(spectra, {"wavelength": ("band", WAVELENGTHS)}, ("y", "x", "band")), fractions


def list_cases(library: np.ndarray, fractions: np.ndarray) -> dict[str, dict[str, Any]]:
    """Return the keywords of `unmix` by the name of the result."""
    given = {"endmembers": dict(zip(NAMES, library, strict=True))}
    means = dict(zip(NAMES, library.mean(1), strict=True))
    blind = {"n_endmembers": 3}
    known_fractions = np.full_like(fractions, np.nan)
    known_fractions[0] = fractions[0]
    return {
        "fca_subclasses": given | {"subclasses": 2},
        "fca_blind": blind,
        "fca_mrf": given | {"context": "mrf"},
        "fca_shade_checkpoint": {
            "endmembers": means | {"dark": np.zeros(len(WAVELENGTHS))},
            "shade": "dark",
            "adapt": False,
        },
        "virtual_mixture_gibbs": given | {"variant": "paper"},
        "virtual_mixture_em": given | {"variant": "paper", "sampler": "em"},
        "nmf_blind": blind | {"model": "nmf"},
        "nmf_known_fractions": blind | {"model": "nmf", "known_fractions": known_fractions},
        "nmf_library": given | {"model": "nmf", "brightness": True, "band_noise": True, "baseline": 1},
        "gp_library": given | {"model": "gp"},
        "gp_white_blind": blind | {"model": "gp", "likelihood": "white"},
    }


def write_case(name: str, cube: xr.DataArray, options: dict[str, Any]) -> Path:
    """Unmix `cube` and write its result, from the blocks of a checkpoint if `name` says so."""
    with tempfile.TemporaryDirectory() as directory:
        if name.endswith("checkpoint"):
            with patch("bayesunmix.inference.fca.learnt.BLOCK_VALUES", 4 * 24):
                result = bu.unmix(cube, checkpoint=Path(directory, "blocks"), **options | SAMPLING)
            assert len(list(Path(directory, "blocks").glob("block-*"))) > 1
        else:
            result = bu.unmix(cube, **options | SAMPLING)
        bu.write_result(result, Path(directory, "output"))
        return Path(shutil.copy(Path(directory, "output", "result.nc"), OUTPUT_DIRECTORY / f"{name}.nc"))


def compute_applied_maps(cube: xr.DataArray, path: Path, shade: str | None) -> np.ndarray:
    """Return the abundances' means and SDs (seed, statistic, y, x, endmember)."""
    results = (
        bu.unmix(cube, apply=path, shade=shade, random_seed=seed, progressbar=False, cores=1)
        for seed in range(APPLY_SEED_COUNT)
    )
    return np.array([[each["maps/abundance_mean"], each["maps/abundance_sd"]] for each in results])


def main() -> None:
    from bayesunmix.core.result import FORMAT_VERSION  # the module of version 0.1.0

    if FORMAT_VERSION != 1:
        raise SystemExit(f"this bayesunmix writes format {FORMAT_VERSION}; run the script with version 0.1.0")
    rng = np.random.default_rng(0)
    library = simulate_library(rng)
    fitted_cube, fractions = simulate_scene(rng, library)
    applied_cube, _ = simulate_scene(rng, library)
    fitted_cube.to_netcdf(OUTPUT_DIRECTORY / "fitted_cube.nc", engine="h5netcdf")
    applied_cube.to_netcdf(OUTPUT_DIRECTORY / "applied_cube.nc", engine="h5netcdf")
    applied_maps: dict[str, Any] = {}
    for name, options in list_cases(library, fractions).items():
        path = write_case(name, fitted_cube, options)
        applied_maps[name] = compute_applied_maps(applied_cube, path, options.get("shade"))
        print(name, flush=True)
    np.savez_compressed(OUTPUT_DIRECTORY / "applied_maps.npz", **applied_maps)


if __name__ == "__main__":
    main()
