"""Mixtures of the class means of the library `cover`, for the tests of band matching and units."""

import numpy as np

import bayesunmix as bu
from bayesunmix.inputs.sensors import MSI

CLASS_NAMES = ["green_vegetation", "dry_vegetation", "soil"]
FRACTIONS = np.random.default_rng(0).dirichlet([0.7] * 3, 60)
SENTINEL2_CENTRES = {name: centre for name, (centre, _) in MSI.bands.items()}


def get_cover_means(wavelengths):
    """Return the mean spectra (class, band) of `CLASS_NAMES`, interpolated at `wavelengths` in nm."""
    cover = bu.read_library("cover")
    means = [cover.values[cover["endmember"] == name].mean(0) for name in CLASS_NAMES]
    return np.array([np.interp(wavelengths, cover["wavelength"], mean) for mean in means])
