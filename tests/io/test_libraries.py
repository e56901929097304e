"""`read_library` on ENVI spectral libraries and on real files."""

import numpy as np
import pytest

import bayesunmix as bu
from bayesunmix.simulation.datasets import DATA_DIRECTORY
from bayesunmix.simulation.files import write_envi
from tests.support.options import requires_data
from tests.support.reader_data import LIBRARY_SPECTRA, WAVELENGTHS


def test_envi_library_takes_classes_from_sidecar_table(tmp_path):
    stored = np.round(np.array(LIBRARY_SPECTRA) * 1000)[..., None]
    fields = {
        "file_type": "ENVI Spectral Library",
        "spectra_names": ["a", "b", "c"],
        "wavelength": WAVELENGTHS,
    }
    header = write_envi(
        tmp_path / "field.sli", stored, "bsq", ">i2", 8, reflectance_scale_factor=1000, **fields
    )
    assert list(bu.read_library(header)["endmember"].values) == ["a", "b", "c"]
    (tmp_path / "field.csv").write_text("Name,Level 1\nc,leaf\na,soil\nb,soil\n")
    library = bu.read_library(tmp_path / "field.sli", class_column="level_1")
    np.testing.assert_allclose(library, LIBRARY_SPECTRA)
    assert list(library["endmember"].values) == ["soil", "soil", "leaf"]


@requires_data
@pytest.mark.parametrize(
    ("name", "shape", "index", "value", "first_wavelength"),
    [
        ("sli/optimized.sli", (313, 180), (2, 50), 0.3227655, 400),
        ("sli/usgs_resampHeadwallSWIR.hdr", (481, 285), (2, 50), 0.84185719, 898.216),
        ("sli/s07_AV95_envi.sli", (2457, 224), (0, 50), 0.03649469, 383.15),
        ("text/basic_endmember_library.csv", (5, 224), (0, 2), 144.538462, 365.93),
    ],
)
def test_real_libraries_match_reference_values(name, shape, index, value, first_wavelength):
    library = bu.read_library(DATA_DIRECTORY / "files" / name)
    assert library.shape == shape
    assert (library[index].item(), library["wavelength"][0].item()) == pytest.approx(
        (value, first_wavelength), rel=1e-5
    )
    assert library.min() > -1e20
