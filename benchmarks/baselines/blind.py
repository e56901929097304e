"""Blind unmixing of `spectra` (pixel, band), given only the number of endmembers."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import spams
from pymcr.constraints import ConstraintNonneg, ConstraintNorm
from pymcr.mcr import McrAR

from bayesunmix.core.minimum_volume import NoisyPoints, run_vca
from bayesunmix.core.types import Matrix

STDOUT_DESCRIPTOR = 1


@contextmanager
def _suppress_native_stdout() -> Iterator[None]:
    """Redirect the standard output's file descriptor, which compiled code writes to directly."""
    saved_descriptor = os.dup(STDOUT_DESCRIPTOR)
    with Path(os.devnull).open("w") as null_device:
        os.dup2(null_device.fileno(), STDOUT_DESCRIPTOR)
    try:
        yield
    finally:
        os.dup2(saved_descriptor, STDOUT_DESCRIPTOR)
        os.close(saved_descriptor)


def fit_archetypes(spectra: Matrix, endmember_count: int) -> Matrix:
    """Return endmembers by the archetypal analysis of SPAMS, on unit-length pixels, with its defaults."""
    unit_spectra = spectra / np.linalg.norm(spectra, axis=1, keepdims=True)
    with _suppress_native_stdout():
        archetypes = spams.archetypalAnalysis(
            np.asfortranarray(unit_spectra.T), p=endmember_count, numThreads=1
        )
    return np.asarray(archetypes).T


def extract_vca_endmembers(spectra: Matrix, endmember_count: int, seed: int = 0) -> Matrix:
    """Return endmembers by VCA in the affine signal subspace, which also denoises the selected pixels."""
    centre = spectra.mean(0)
    basis = np.linalg.svd(spectra - centre, full_matrices=False).Vh[: endmember_count - 1]
    scores = (spectra - centre) @ basis.T
    points = np.c_[scores, np.full(len(scores), np.linalg.norm(scores, axis=1).max())]
    noiseless_points = NoisyPoints(points, np.zeros(endmember_count), points[:0], points[:0])
    return centre + run_vca(np.random.default_rng(seed), noiseless_points)[:, :-1] @ basis


def fit_mcr_fractions(spectra: Matrix, endmember_count: int) -> Matrix:
    """Return fractions by pyMCR's alternating NNLS with a sum-to-one constraint, initialised by VCA."""
    logging.getLogger("pymcr.mcr").disabled = True  # it logs to standard output, and resets its own level
    constraints = [ConstraintNonneg(), ConstraintNorm()]
    model = McrAR(c_regr="NNLS", st_regr="NNLS", c_constraints=constraints, max_iter=500, tol_increase=1.0)
    model.fit(spectra, ST=extract_vca_endmembers(spectra, endmember_count))
    return model.C_opt_


def fit_mcr_endmembers(spectra: Matrix, endmember_count: int) -> Matrix:
    """Return the least-squares endmembers for the fractions of `fit_mcr_fractions`."""
    return np.linalg.lstsq(fit_mcr_fractions(spectra, endmember_count), spectra)[0]
