"""The Student t operation under PyTensor's Numba backend, whose registration interface is not public."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

from bayesunmix.inference.fca.student_t_op import compute_student_t_log_densities


# PyTensor warns and falls back to object mode if it finds no Numba implementation of an operation.
@pytest.mark.filterwarnings("error::UserWarning")
def test_numba_backend_uses_the_registered_kernel_and_matches_scipy():
    rng = np.random.default_rng(0)
    row_count = 37  # one full batch and a partial one
    roots = rng.standard_normal((3, 5, 5))
    matrices = roots @ roots.mT
    weights = rng.uniform(0.5, 1, (row_count, 3))
    means = rng.standard_normal((row_count, 5))
    points = rng.standard_normal((row_count, 5))
    mean_input = pt.dmatrix()
    log_densities = compute_student_t_log_densities(weights, mean_input, 0.3, matrices, points, 4.0)
    evaluate_log_densities = pytensor.function([mean_input], log_densities, mode="NUMBA")

    scales = np.tensordot(weights, matrices, 1) + 0.3 * means[:, :, None] * means[:, None]
    expected = [
        stats.multivariate_t.logpdf(point, mean, scale, df=4)
        for point, mean, scale in zip(points, means, scales, strict=True)
    ]
    np.testing.assert_allclose(evaluate_log_densities(means), expected)
