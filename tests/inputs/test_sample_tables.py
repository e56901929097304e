"""Band coordinates and fill detection for tables of laboratory spectra."""

import numpy as np
import pandas as pd
import pytest

from bayesunmix.inputs.cube import extract_valid_pixels
from tests.support.reader_data import RAMAN_FRACTIONS, RAMAN_NOISE, RAMAN_PEAKS


@pytest.mark.parametrize(
    ("columns", "axes"),
    [
        (pd.Index(np.arange(4000, 400, -9)), {"wavenumber", "wavelength"}),
        (pd.Index(np.arange(1600, 200, -3.5), name="wavenumber"), {"wavenumber", "wavelength"}),
        (pd.Index(np.arange(500, 900) * 15798 / 8192), {"wavenumber", "wavelength"}),
        (pd.Index(np.arange(1100, 2500, 3.5)), {"wavelength"}),
        (pd.RangeIndex(400), set()),
    ],
)
def test_dataframe_columns_become_band_coordinates(columns, axes):
    band_coords = extract_valid_pixels(pd.DataFrame(RAMAN_NOISE[:, :400], columns=columns)).band_coords
    assert set(band_coords) == {"band", *axes}
    if axes:
        axis = "wavenumber" if "wavenumber" in axes else "wavelength"
        np.testing.assert_allclose(band_coords[axis], columns)


def test_high_peaks_are_kept_and_missing_values_drop_only_their_bands():
    spectra = 1e6 * RAMAN_FRACTIONS @ RAMAN_PEAKS + 1e-3 * RAMAN_NOISE
    spectra[3, 7] = np.nan
    spectra[4, 9] = -1e30
    pixels = extract_valid_pixels(spectra)
    assert pixels.valid_mask.all()
    assert np.flatnonzero(~pixels.band_mask.values).tolist() == [7, 9]
