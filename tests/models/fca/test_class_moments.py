"""The moments of the classes in the library's subspace."""

import numpy as np

from bayesunmix.models.fca.class_moments import compute_class_moments, compute_library_subspace
from bayesunmix.simulation.spectra import simulate_smooth_classes


def test_smooth_covariance_matches_dense_matrix():
    library = [spectra[:1] for spectra in simulate_smooth_classes().values()]
    subspace = compute_library_subspace(library)
    mean = library[0][0] / subspace.scale
    band_coordinates = np.linspace(0, 1, 40)
    sd = (mean + mean.mean()) / 2
    dense_covariance = np.outer(sd, sd) * np.exp(-np.abs(band_coordinates[:, None] - band_coordinates) / 0.25)
    np.testing.assert_allclose(
        compute_class_moments(library, subspace).smooth_covariance[0],
        subspace.basis.T @ dense_covariance @ subspace.basis,
        atol=1e-10,
    )
