"""Cross-validation of NMF on the rows with known fractions, to measure error that the model omits."""

import numpy as np
from numpy.typing import NDArray

from bayesunmix.core.types import Matrix
from bayesunmix.inference.steps.model_access import ModelValues
from bayesunmix.inference.steps.nmf.likelihood import apply_noise_precision, compute_principal_axes
from bayesunmix.models.nmf.initial_estimate import (
    InitialEstimate,
    find_interferents,
    remove_nuisance_components,
)

FOLD_COUNT = 10
MIN_FOLD_COUNT = 3  # with a usable training set
MAX_ROW_COUNT = 1000
RANK_TOLERANCE = 0.02  # for the singular values of the training fractions
MIN_ERROR_RATIO = 1.5  # of observed to expected RMSE; a smaller ratio is within the sampling error


def _fit_linear_model(
    spectra: Matrix, fractions: Matrix, estimate: InitialEstimate
) -> tuple[Matrix, ModelValues]:
    """Return the least-squares endmembers of the training rows, and their noise and baseline parameters."""
    endmembers = np.linalg.lstsq(fractions, spectra)[0]
    polynomials = estimate.nuisance_basis[: len(estimate.nuisance_basis) - estimate.interferent_count]
    interferents = find_interferents(remove_nuisance_components(spectra, polynomials), fractions, False)
    nuisance_basis = np.vstack([polynomials, interferents])
    values: ModelValues = {"noise_variance": estimate.noise_sd**2}
    if len(nuisance_basis) > 0:
        coefficients = (spectra - fractions @ endmembers) @ np.linalg.pinv(nuisance_basis)
        values["baseline_shapes"] = nuisance_basis
        values["baseline_variance"] = np.mean(coefficients**2, axis=0) + 1e-300
    return endmembers, values


def estimate_excess_error(spectra: NDArray[np.floating], estimate: InitialEstimate) -> float:
    """Return the SD of the held-out error of the fractions beyond what the model expects.

    It is 0 if the excess is not significant, or too few rows have known fractions. Replicates of one
    mixture are held out together, since they have the same nonlinear error.
    """
    rows = np.flatnonzero(np.isfinite(estimate.known_fractions).all(1))[:MAX_ROW_COUNT]
    spectra = spectra[rows].astype(float)
    fractions = estimate.known_fractions[rows]
    class_count = fractions.shape[1]
    _, mixture_indices = np.unique(fractions.round(3), axis=0, return_inverse=True)
    folds = mixture_indices % FOLD_COUNT
    observed_mses = []
    expected_mses = []
    for fold in np.unique(folds):
        is_test = folds == fold
        train_fractions = fractions[~is_test]
        test_fractions = fractions[is_test]
        if (
            len(train_fractions) <= class_count + 2
            or np.linalg.matrix_rank(train_fractions, RANK_TOLERANCE) < class_count
        ):
            continue
        endmembers, values = _fit_linear_model(spectra[~is_test], train_fractions, estimate)
        weighted_endmembers = apply_noise_precision(endmembers, values)
        precision = weighted_endmembers @ endmembers.T + np.eye(class_count)
        eigenvalues, axes = compute_principal_axes(precision, 0.0)
        covariance = axes.T / eigenvalues @ axes
        errors = (spectra[is_test] - test_fractions @ endmembers) @ weighted_endmembers.T @ covariance
        observed_mses.append(np.mean(errors**2))
        inverse_moments = np.linalg.inv(train_fractions.T @ train_fractions)
        leverage = np.mean(np.sum(test_fractions @ inverse_moments * test_fractions, axis=1))
        expected_mses.append(np.trace(covariance) / class_count * (1 + leverage))
    if len(observed_mses) < MIN_FOLD_COUNT:
        return 0.0
    observed_mse = np.mean(observed_mses)
    expected_mse = np.mean(expected_mses)
    if observed_mse < MIN_ERROR_RATIO**2 * expected_mse:
        return 0.0
    return float(np.sqrt(observed_mse - expected_mse))
