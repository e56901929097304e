"""Least-squares unmixing of `spectra` (pixel, band), given one array (member, band) per class.

Each function returns fractions (pixel, class), or draws (draw, pixel, class) of them.
"""

import numpy as np
import spams
from mesma.core.mesma import MesmaCore, MesmaModels
from pysptools.abundance_maps.amaps import FCLS
from scipy.optimize import nnls

from bayesunmix.core.geometry import closure
from bayesunmix.core.types import FloatArray, Matrix

SUM_TO_ONE_WEIGHT = 1e3
REFIT_COUNT = 50
MESMA_SPECTRA_PER_CLASS = 5  # as in a pruned library; the cost is quadratic in this number
MESMA_CHUNK_PIXEL_COUNT = 500  # MESMA stores the residuals of every model for all pixels of a call
MESMA_DISABLED_CONSTRAINT = -9999


def _stack_class_means(classes: list[Matrix]) -> Matrix:
    return np.array([members.mean(0) for members in classes])


def _solve_scipy_nnls(spectra: Matrix, endmembers: Matrix) -> Matrix:
    """Solve NNLS for each pixel, after projecting onto the span of `endmembers`, which is fastest."""
    basis, triangular_factor = np.linalg.qr(endmembers.T)
    return np.array([nnls(triangular_factor, pixel, maxiter=10_000)[0] for pixel in spectra @ basis])


def solve_scipy_fcls(spectra: Matrix, classes: list[Matrix]) -> Matrix:
    """Solve FCLS on the class means, as NNLS with a heavily weighted band for the sum."""

    def append_sum_band(values: Matrix) -> Matrix:
        return np.pad(values, ((0, 0), (0, 1)), constant_values=SUM_TO_ONE_WEIGHT)

    return _solve_scipy_nnls(append_sum_band(spectra), append_sum_band(_stack_class_means(classes)))


def solve_spams_fcls(spectra: Matrix, classes: list[Matrix]) -> Matrix:
    """Solve FCLS on the class means, with the active-set solver of SPAMS."""
    pixel_columns = np.asfortranarray(spectra.T, float)
    endmember_columns = np.asfortranarray(_stack_class_means(classes).T, float)
    return spams.decompSimplex(pixel_columns, endmember_columns, computeXtX=True, numThreads=1).T.toarray()


def solve_pysptools_fcls(spectra: Matrix, classes: list[Matrix]) -> Matrix:
    """Solve FCLS on the class means, with the quadratic program of pysptools."""
    return FCLS(spectra, _stack_class_means(classes))


def sample_monte_carlo_refits(
    spectra: Matrix, classes: list[Matrix], spectra_per_class: int, *, normalize: bool = False
) -> FloatArray:
    """Repeat NNLS on `spectra_per_class` random spectra of each class, as for EMIT's fractional cover.

    With `normalize` those spectra get unit length, as in that product, so that the fractions are
    proportions of the signal. Otherwise they are proportions of the area, which score better.
    """
    rng = np.random.default_rng(0)
    draws = []
    for _ in range(REFIT_COUNT):
        endmembers = np.concatenate([rng.choice(members, spectra_per_class) for members in classes])
        if normalize:
            endmembers /= np.linalg.norm(endmembers, axis=1, keepdims=True)
        weights = _solve_scipy_nnls(spectra, endmembers)
        class_weights = weights.reshape(len(spectra), len(classes), -1).sum(2) + 1e-12
        draws.append(class_weights / class_weights.sum(1, keepdims=True))
    return np.array(draws)


def solve_mesma(spectra: Matrix, classes: list[Matrix]) -> Matrix:
    """Run MESMA with its default models, of one or two classes plus shade, and normalise without the shade.

    The default constraints would leave many pixels unmodelled, so only negative fractions are rejected.
    """
    pruned_classes = [members[:MESMA_SPECTRA_PER_CLASS] for members in classes]
    library = np.vstack(pruned_classes)
    models = MesmaModels()
    models.setup([f"{index:02}" for index, members in enumerate(pruned_classes) for _ in members])
    solver = MesmaCore()
    scale = max(np.abs(spectra).max(), np.abs(library).max())  # MESMA requires reflectance of at most 1
    chunks = []
    for start in range(0, len(spectra), MESMA_CHUNK_PIXEL_COUNT):
        _, fractions, *_ = solver.execute(
            spectra[start : start + MESMA_CHUNK_PIXEL_COUNT].T / scale,
            library.T / scale,
            models.return_look_up_table(),
            models.em_per_class,
            constraints=(-0.05, 10, *[MESMA_DISABLED_CONSTRAINT] * 5),
            log=lambda *_, **__: None,
        )
        chunks.append(fractions[:-1].T)  # the last row is the shade
    solver.pool.close()
    return closure(np.maximum(np.vstack(chunks), 1e-12))
