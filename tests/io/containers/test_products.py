"""PRISMA, Tanager, NEON and EOPF products, built in the layouts of their makers."""

import h5py
import numpy as np
import pytest
import xarray as xr
from rasterio.transform import Affine

import bayesunmix as bu
from bayesunmix.geo.georeference import get_transform
from tests.support.products import write_emit

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

STORED = np.random.default_rng(0).integers(1100, 5000, (5, 5, 5))  # equal lengths do not identify the axes
CENTRES = np.array([500.0, 900, 1400, 1650, 1900])
TRANSFORM = Affine(30, 0, 600_000, 0, -30, 4_600_020)


def list_missing_pixels(cube):
    return np.argwhere(np.isnan(cube.values).all(-1)).tolist()


def assert_grid(cube, transform=TRANSFORM):
    assert (cube.rio.crs.to_epsg(), get_transform(cube)) == (32629, transform)


def write_prisma(path, level="L2D", corner_inset=15):
    stored = STORED.astype("uint16")
    stored[0, 1] = 0
    stored[2, 2, 1] = 0
    with h5py.File(path, "w") as file:
        for detector in "VNIR", "SWIR":
            fields = file.require_group(f"HDFEOS/SWATHS/PRS_{level}_HCO/Data Fields")
            fields[f"{detector}_Cube"] = stored.transpose(0, 2, 1)
            fields[f"{detector}_PIXEL_L2_ERR_MATRIX"] = np.zeros((5, 5, 5), "uint8")
        file.attrs.update(List_Cw_Vnir=[0, 970, 800, 600, 400], List_Cw_Swir=[2400, 1600, 950, 0, 0])
        file.attrs.update(List_Fwhm_Vnir=[0, 4, 3, 2, 1], List_Fwhm_Swir=[7, 6, 5, 0, 0])
        if level == "L1":
            file.attrs.update(ScaleFactor_Vnir=100, Offset_Vnir=0, ScaleFactor_Swir=200, Offset_Swir=1)
            fields["Cloud_Mask"] = np.diag([0, 0, 0, 1, 0]).astype("uint8")
            return path
        file.attrs.update(L2ScaleVnirMin=0.0, L2ScaleVnirMax=1.0, L2ScaleSwirMin=0.1, L2ScaleSwirMax=0.6)
        file.attrs.update(
            Epsg_Code=np.uint32(32629), Product_LRcorner_easting=np.float32(600_150 - corner_inset)
        )
        file.attrs.update(
            Product_ULcorner_easting=600_000 + corner_inset,
            Product_ULcorner_northing=4_600_020 - corner_inset,
        )
    return path


@pytest.mark.parametrize("corner_inset", [15, 0])
def test_prisma_detectors_are_scaled_and_merged(tmp_path, corner_inset):
    path = write_prisma(tmp_path / "a.he5", corner_inset=corner_inset)
    cube = bu.read_cube(path)
    assert cube["wavelength"].values.tolist() == [400, 600, 800, 950, 970, 1600, 2400]
    assert cube["fwhm"].values.tolist() == [1, 2, 3, 5, 4, 6, 7]
    stored = STORED[3, :, :][:, [4, 3, 2, 2, 1, 1, 0]]
    is_swir = np.array([0, 0, 0, 1, 0, 1, 1], bool)
    np.testing.assert_allclose(
        cube[3], np.where(is_swir, 0.1 + stored / 65535 / 2, stored / 65535), rtol=1e-6
    )
    assert (list_missing_pixels(cube), cube[2, 2, 4]) == ([[0, 1]], 0)
    assert_grid(cube)
    np.testing.assert_allclose(bu.read_cube(path, scale=1, offset=0)[3], stored, rtol=1e-5)
    swir = bu.read_cube(path, variable="HDFEOS/SWATHS/PRS_L2D_HCO/Data Fields/SWIR_Cube")
    np.testing.assert_array_equal(swir, cube[..., [6, 5, 3]])


def test_prisma_swath_has_the_cloud_mask_of_level_1(tmp_path):
    level_1 = write_prisma(tmp_path / "l1.he5", "L1")
    level_2 = write_prisma(tmp_path / "l2c.he5", "L2C")
    np.testing.assert_allclose(bu.read_cube(level_1)[3, :, -1], STORED[3, :, 0] / 200 - 1, rtol=1e-6)
    cube = bu.read_cube(level_2, mask=level_1)
    assert (list_missing_pixels(cube), get_transform(cube)) == ([[0, 1], [3, 3]], None)
    with pytest.raises(bu.InputError, match="level 2 has no cloud mask"):
        bu.read_cube(level_2, mask=level_2)


@pytest.mark.parametrize("structure", ["GRIDS", "SWATHS"])
def test_tanager_has_bands_grid_and_masks(tmp_path, structure):
    values = np.float32(STORED / 1e4)
    values[0, 1] = -9999
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        fields = file.create_group(f"HDFEOS/{structure}/HYP/Data Fields")
        fields.parent.attrs["epsg_code"] = 32629
        for name in "surface_reflectance", "surface_reflectance_uncertainty":
            fields[name] = np.moveaxis(values, -1, 0)
        fields["surface_reflectance"].attrs.update(
            wavelengths=CENTRES, fwhm=[5.5] * 5, good_wavelengths=[1, 1, 0, 1, 0], _FillValue=-9999.0
        )
        for index, name in enumerate(["nodata_pixels", "beta_cloud_mask", "beta_cirrus_mask"], 1):
            fields[name] = np.diag(np.arange(5) == index).astype("uint8")
        file["HDFEOS INFORMATION/StructMetadata.0"] = np.bytes_(
            "\t\tUpperLeftPointMtrs=(600000.000000,4600020.000000)\n\t\tLowerRightMtrs=(600150.00,4599870.00)\n"
        )
    cube = bu.read_cube(path)
    np.testing.assert_array_equal(cube[2:], values[2:])
    np.testing.assert_array_equal(
        [cube["wavelength"], cube["fwhm"], cube["good_band"]], [CENTRES, [5.5] * 5, [1, 1, 0, 1, 0]]
    )
    assert list_missing_pixels(cube) == [[0, 1], [1, 1]]
    assert list_missing_pixels(bu.read_cube(path, mask="auto")) == [[0, 1], [1, 1], [2, 2], [3, 3]]
    if structure == "GRIDS":
        assert_grid(cube)
    else:
        assert "sensor geometry" in cube.attrs["notes"]


def test_neon_has_bands_grid_and_masks(tmp_path):
    stored = STORED.astype("int16")
    stored[0, 1] = -9999
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        group = file.create_group("SERC/Reflectance")
        group.attrs.update(Band_Window_1_Nanometers=[1340, 1445], Band_Window_2_Nanometers=[1790, 1955])
        group["Reflectance_Data"] = stored
        group["Reflectance_Data"].attrs.update(Scale_Factor=[10000.0], Data_Ignore_Value=[-9999.0])
        group["Metadata/Spectral_Data/Wavelength"] = CENTRES
        group["Metadata/Spectral_Data/FWHM"] = [6.0] * 5
        group["Metadata/Coordinate_System/EPSG Code"] = "32629"
        group["Metadata/Coordinate_System/Map_Info"] = [
            b"UTM,  2.000,  1.000, 600030.00, 4600020.0, 3.0e+001, 30, 29, North, 0"
        ]
        group["Metadata/Ancillary_Imagery/Weather_Quality_Indicator"] = np.zeros((5, 5, 3), "uint8")
        group["Metadata/Ancillary_Imagery/Haze_Cloud_Water_Map"] = 5 + np.diag([0, 10, -4, 12, 0])
    cube = bu.read_cube(path)
    np.testing.assert_allclose(cube[1:], STORED[1:] / 1e4, rtol=1e-6)
    np.testing.assert_array_equal(
        [cube["wavelength"], cube["fwhm"], cube["good_band"]], [CENTRES, [6] * 5, [1, 1, 0, 1, 0]]
    )
    assert_grid(cube)
    assert list_missing_pixels(bu.read_cube(path, mask="auto")) == [[0, 1], [1, 1], [2, 2]]
    assert list_missing_pixels(bu.read_cube(path, mask="auto", mask_flags="water")) == [[0, 1], [3, 3]]


def build_eopf_group(resolution, layers, attrs):
    centres = (np.arange(120 // resolution) + 0.5) * resolution
    attrs = attrs | {
        "proj:epsg": 32629,
        "proj:transform": [resolution, 0, 600_000, 0, -resolution, 4_600_020, 0, 0, 1],
    }
    variables = {
        name: (("y", "x"), np.full((len(centres),) * 2, value, "uint16"), attrs)
        for name, value in layers.items()
    }
    return xr.Dataset(variables, {"x": 600_000 + centres, "y": 4_600_020 - centres})


def write_eopf(path, mask_path, clear_code, cloud_code):
    """Write a product whose stored value is 1000 plus 100 times the band number."""
    packing = {"scale_factor": 1e-4, "add_offset": -0.1, "valid_min": 1, "valid_max": 65535}
    bands = {10: "02 03 04 08", 20: "01 02 03 04 05 06 07 8a 11 12", 60: "01 02 09"}
    groups = {}
    for resolution, numbers in bands.items():
        layers = {f"b{number}": 1000 + 100 * float(number.replace("a", ".5")) for number in numbers.split()}
        groups[f"measurements/reflectance/r{resolution}m"] = build_eopf_group(resolution, layers, packing)
    groups["measurements/reflectance/r10m"]["b08"][:2, :2] = [[1700, 1900], [2000, 2400]]
    groups["measurements/reflectance/r20m"]["b05"][1, 1] = 0
    mask_group, _, mask_name = mask_path.rpartition("/")
    groups[mask_group] = build_eopf_group(60, {mask_name: clear_code}, {})
    groups[mask_group][mask_name][1, 1] = cloud_code
    groups["quality/l2a_quicklook"] = xr.Dataset({"tci": (("band", "y", "x"), np.ones((3, 6, 6)))})
    groups["/"] = xr.Dataset(
        attrs={"other_metadata": {"band_description": {"b05": {"central_wavelength": 707.1}}}}
    )
    xr.DataTree.from_dict(groups).to_zarr(path, zarr_format=2)
    return path


@pytest.mark.parametrize(
    "mask",
    [
        ("conditions/mask/l2a_classification/r60m/scl", 4, 9),
        ("conditions/mask/l1c_classification/r60m/b00", 0, 2),
    ],
)
def test_eopf_bands_are_read_on_one_grid(tmp_path, mask):
    path = write_eopf(tmp_path / "a.zarr", *mask)
    cube = bu.read_cube(path, sensor="sentinel-2", mask="auto")
    np.testing.assert_allclose(cube[0, 1] * 100, [1, 2, 3, 4, 5, 6, 7, 8, 8.5, 9, 11, 12], rtol=1e-5)
    assert cube["band_name"][~cube["good_band"]].values.tolist() == ["B1", "B9"]
    assert (cube["wavelength"][4], cube[0, 0, 7].item()) == (707.1, pytest.approx(0.1))
    assert np.isnan(cube[1, 1]).values.nonzero()[0].tolist() == [4]
    assert list_missing_pixels(cube) == [[row, column] for row in (3, 4, 5) for column in (3, 4, 5)]
    assert_grid(cube, Affine(20, 0, 600_000, 0, -20, 4_600_020))


def test_eopf_resolution_and_group_can_be_selected(tmp_path):
    path = write_eopf(tmp_path / "a.zarr", "conditions/scl", 4, 9)
    assert bu.read_cube(path, resolution=60).shape == (2, 2, 12)
    assert bu.read_cube(path / "measurements/reflectance").shape == (6, 6, 12)
    assert bu.read_cube(path, variable="measurements/reflectance/r10m").shape == (12, 12, 4)
    with xr.open_datatree(path, engine="zarr") as tree:
        assert bu.read_cube(tree, resolution=10).shape == (12, 12, 12)
        xr.testing.assert_equal(bu.read_cube(tree), bu.read_cube(path))


@pytest.mark.parametrize("name", ["reflectance_uncertainty", "mask"])
def test_emit_ancillary_granule_is_refused_unless_its_array_is_named(tmp_path, name):
    path = write_emit(tmp_path / "a.nc", name, STORED / 1e4, wavelengths=CENTRES)
    with pytest.raises(bu.InputError, match=f"a.nc: .*{name}.*RFL granule"):
        bu.read_cube(path)
    assert bu.read_cube(path, variable=name).shape == STORED.shape
