"""The options and checks of `read_cube` that apply to all formats."""

import h5py
import numpy as np
import pytest
import xarray as xr

import bayesunmix as bu
from bayesunmix.simulation.datasets import DATA_DIRECTORY
from bayesunmix.simulation.files import write_envi
from tests.support.options import requires_data
from tests.support.products import write_image
from tests.support.reader_data import CUBE


def test_scale_nodata_and_band_options_are_applied(tmp_path):
    counts = np.round(np.tile(CUBE, 2) * 1e4 + 1000)
    counts[2, 2] = 77
    header = write_envi(tmp_path / "a.img", counts, dtype="<i2", wavelength=np.arange(400, 1200, 100))
    cube = bu.read_cube(
        header, scale=1e-4, offset=-0.1, nodata=77, wavelength_range=(450, 1050), exclude="690-810"
    )
    np.testing.assert_allclose(cube, np.where(counts == 77, np.nan, np.tile(CUBE, 2)), atol=1e-6)
    assert cube["wavelength"][cube["good_band"]].values.tolist() == [500, 600, 900, 1000]
    assert bu.read_cube(header, wavelength_units="cm-1")["wavelength"][0] == 25000


@pytest.mark.parametrize("file_name", ["a.npy", "a.tif", "a.nc"])
def test_truncated_file_is_rejected_with_both_sizes(tmp_path, file_name):
    np.save(tmp_path / "a.npy", CUBE)
    write_image(tmp_path / "a.tif", np.tile(CUBE, (9, 9, 1)))
    xr.Dataset({"cube": (("y", "x", "band"), CUBE)}).to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    path = tmp_path / file_name
    content = path.read_bytes()
    path.write_bytes(content[:-300])
    with pytest.raises(bu.InputError, match=rf"(?=.*{len(content)}).*{len(content) - 300}"):
        bu.read_cube(path)


@pytest.mark.parametrize("file_name", ["a.mat", "a.h5", "a.vrt"])
def test_declared_shape_above_the_limit_is_rejected(tmp_path, file_name):
    path = tmp_path / file_name
    if path.suffix == ".vrt":
        path.write_text(
            '<VRTDataset rasterXSize="2000000000" rasterYSize="2000000000"><VRTRasterBand/></VRTDataset>'
        )
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("cube", (200, 10**6, 10**6), "f4", chunks=(1, 9, 9))
    with pytest.raises(bu.InputError, match="the limit"):
        bu.read_cube(path)


@requires_data
@pytest.mark.parametrize(
    ("name", "shape", "index", "value"),
    [
        ("envi/ang20140912t192359_corr_v1c_img_400-410_10-20.img", (10, 10, 432), (3, 5, 7), -0.005),
        ("envi/f080702t01p00r08rdn_c_sc01_ort_img_123_456.img", (1, 1, 224), (0, 0, 56), 4116),
        ("envi/uint16_envi_bigendian.dat", (20, 20, 1), (6, 10, 0), 140),
        ("envi/4_noimage_agg256.dat", (8, 8, 9), (2, 4, 2), 0.35005149),
        ("netcdf/EMIT_L2A_MASK_001_20220827T060753_9999999_999.nc", (200, 200, 8), (10, 20, 5), 0.2291386),
        ("netcdf/EMIT_L2A_RFL_001_20241006T165148_2428011_003_crop.nc", (32, 32, 3), (10, 20, 1), 0.14272068),
        ("matlab/jasperRidge2_R198.mat", (100, 100, 198), (10, 20, 50), 2308),
        ("matlab/subimage_Urban_R162.mat", (34, 78, 162), (10, 20, 50), 0.085),
    ],
)
def test_real_cubes_match_reference_values(name, shape, index, value):
    cube = bu.read_cube(DATA_DIRECTORY / "files" / name, variable="mask" if "MASK" in name else None)
    assert (cube.shape, cube[index].item()) == (shape, pytest.approx(value, rel=1e-6))
    assert ("wavenumber" in cube.coords) == ("agg256" in name)
