"""Small arrays that the tests of the file readers write and read back."""

import numpy as np
import pandas as pd

WAVELENGTHS = np.array([450.5, 560, 660, 850])  # nm
CUBE = np.random.default_rng(0).uniform(0.05, 0.6, (5, 7, 4)).round(4)
X_COORDINATES = 600015 + 30.0 * np.arange(7)  # the pixel centres of CUBE on a 30 m UTM grid
Y_COORDINATES = 5300025 - 30.0 * np.arange(5)
LIBRARY_SPECTRA = [[0.1, 0.2, 0.3, 0.4], [0.15, 0.25, 0.35, 0.45], [0.05, 0.1, 0.04, 0.5]]
REFLECTANCE = np.random.default_rng(0).uniform(0.02, 0.5, (12, 18, 12))  # Sentinel-2's bands at 10 m

RAMAN_SHIFTS = np.arange(-50.0, 1000, 2.5)  # cm⁻¹
RAMAN_PEAKS = np.exp(-(((RAMAN_SHIFTS - np.array([[200], [500], [800]])) / 12) ** 2))
RAMAN_FRACTIONS = np.random.default_rng(0).dirichlet([0.5] * 3, 24)
RAMAN_SAMPLE_NAMES = [f"mix {index:02}" for index in range(24)]
RAMAN_NOISE = np.random.default_rng(1).normal(0, 0.004, (24, len(RAMAN_SHIFTS)))
RAMAN_TABLE = pd.DataFrame(RAMAN_FRACTIONS @ RAMAN_PEAKS + RAMAN_NOISE, RAMAN_SAMPLE_NAMES, RAMAN_SHIFTS)
