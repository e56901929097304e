"""Sentinel-2 stacks without band names, in the usual order or with B8A last."""

import numpy as np
import pytest

import bayesunmix as bu
from bayesunmix.inputs.sensors import MSI
from tests.support.products import write_image


@pytest.mark.parametrize("stack", MSI.band_stacks[:3])
@pytest.mark.parametrize("is_b8a_last", [False, True])
@pytest.mark.parametrize("class_name", ["soil", "green_vegetation", "dry_vegetation"])
def test_bands_are_labelled_correctly_in_either_order(tmp_path, stack, is_b8a_last, class_name):
    keys = sorted(stack.split(), key=lambda key: is_b8a_last and key == "B8A")
    library = bu.read_library("cover", classes=class_name)
    centres = [MSI.bands[key][0] for key in keys]
    spectra = np.array(
        [np.interp(centres, library["wavelength"], spectrum) for spectrum in library.values[:24]]
    )
    transmittance = [{"B9": 0.3, "B10": 0.01}.get(key, 1) for key in keys]
    path = write_image(tmp_path / "stack.tif", (spectra * transmittance).reshape(4, 6, -1))
    cube = bu.read_cube(path, sensor="sentinel-2")
    assert cube["band_name"].values.tolist() == keys
    assert ("the last resembles B8" in cube.attrs.get("notes", "")) == is_b8a_last
