import numpy as np
import pytest
from scipy.special import factorial

from bayesunmix.inference.fca.gibbs.partition import build_simplex_partition


@pytest.mark.parametrize("class_count", [2, 4, 7, 12, 30])
def test_bin_volumes_sum_to_face_volume(class_count):
    partition = build_simplex_partition((1,) * class_count)
    supports, support_indices = np.unique(partition.mean > 0, axis=0, return_inverse=True)
    face_volumes = np.bincount(support_indices, partition.volume)
    np.testing.assert_allclose(face_volumes, 1 / factorial(supports.sum(1) - 1), rtol=1e-5)
