"""Writers of small satellite products, in the file layouts of their providers."""

import h5netcdf
import numpy as np
import rasterio
from rasterio import Affine

UTM_CRS = "EPSG:32632"
GRID_ORIGIN = (600000, 5300040)
SENTINEL_RESOLUTIONS = {  # the native pixel size of each band, in metres
    "B01": 60,
    "B02": 10,
    "B03": 10,
    "B04": 10,
    "B05": 20,
    "B06": 20,
    "B07": 20,
    "B08": 10,
    "B8A": 20,
    "B09": 60,
    "B11": 20,
    "B12": 20,
}
LANDSAT_PRODUCT_ID = "LC08_L2SP_192026_20230611_20230615_02_T1"
ENMAP_PRODUCT_ID = "ENMAP01-____L2A-DT0000001867_20220724T104526Z_008_V010302_20230628T165614Z"
DESIS_PRODUCT_ID = "DESIS-HSI-L2A-DT0707652640_011-20220404T193259-V0220"
EMIT_GEOTRANSFORM = (61.64, 0.00054, 0.0, 36.39, 0.0, -0.00054)
EMIT_FLAGS = ["Cloud flag", "Cirrus flag", "Water flag", "Dilated Cloud Flag", "AOD550", "Aggregate Flag"]


def build_utm_transform(pixel_size):
    return Affine(pixel_size, 0, GRID_ORIGIN[0], 0, -pixel_size, GRID_ORIGIN[1])


def write_image(path, values, transform=None, names=(), crs=UTM_CRS, **profile):
    """Write `values` (y, x) or (y, x, band) in the format of the suffix, with band descriptions `names`."""
    values = np.atleast_3d(values)
    height, width, band_count = values.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    profile.update(height=height, width=width, count=band_count, dtype=values.dtype)
    if path.suffix == ".jp2":
        profile.update(reversible="YES", quality=100)  # lossless
    with rasterio.open(
        path, "w", crs=crs, transform=transform or build_utm_transform(30), **profile
    ) as raster:
        raster.write(values.transpose(2, 0, 1))
        for band_number, name in enumerate(names, 1):
            raster.set_band_description(band_number, name)
    return path


def downsample_by_mean(values, factor):
    return values.reshape(len(values) // factor, factor, -1, factor, *values.shape[2:]).mean((1, 3))


def write_sentinel_metadata(product_directory, level, offset):
    quantification_tag = "BOA_QUANTIFICATION_VALUE" if level == "2A" else "QUANTIFICATION_VALUE"
    offset_tag = "BOA_ADD_OFFSET" if level == "2A" else "RADIO_ADD_OFFSET"
    elements = [f'<{quantification_tag} unit="none">10000</{quantification_tag}>']
    if offset:
        elements += [f'<{offset_tag} band_id="{band_id}">{offset}</{offset_tag}>' for band_id in range(13)]
    (product_directory / f"MTD_MSIL{level}.xml").write_text(
        '<n1:User_Product xmlns:n1="urn:product"><n1:General_Info><Product_Image_Characteristics>'
        f"{''.join(elements)}</Product_Image_Characteristics></n1:General_Info></n1:User_Product>"
    )


def write_sentinel(directory, reflectance, level="2A", offset=-1000):
    """Write `reflectance` (y, x, 12) at 10 m as a SAFE product, and return the product's directory."""
    product_directory = directory / f"S2A_MSIL{level}_20230611T101601_N0509_R065_T32UPU_20230611T180000.SAFE"
    granule_directory = product_directory / "GRANULE" / f"L{level}_T32UPU_A041625_20230611T102000"
    for band, (band_name, native_resolution) in enumerate(SENTINEL_RESOLUTIONS.items()):
        resolutions = [native_resolution]
        if level == "2A" and band_name != "B08":
            resolutions = [resolution for resolution in (10, 20, 60) if resolution >= native_resolution]
        for resolution in resolutions:
            stem = f"T32UPU_20230611T101601_{band_name}"
            file_name = f"{stem}.jp2" if level == "1C" else f"R{resolution}m/{stem}_{resolution}m.jp2"
            counts = np.round(downsample_by_mean(reflectance[..., band], resolution // 10) * 1e4 - offset)
            counts = np.nan_to_num(counts).astype("uint16")
            write_image(granule_directory / "IMG_DATA" / file_name, counts, build_utm_transform(resolution))
    footprint_path = granule_directory / "QI_DATA/MSK_DETFOO_B02.jp2"  # named like a band, but not one
    write_image(footprint_path, np.ones((6, 6), "uint8"), build_utm_transform(10))
    write_sentinel_metadata(product_directory, level, offset)
    return product_directory


def format_reflectance_fields(scale, offset):
    return "".join(
        f"REFLECTANCE_MULT_BAND_{band_number} = {scale}\nREFLECTANCE_ADD_BAND_{band_number} = {offset}\n"
        for band_number in range(1, 8)
    )


def write_landsat_metadata(path, is_surface_reflectance):
    groups = {"IMAGE_ATTRIBUTES": "SUN_ELEVATION = 30.0\n"}
    if is_surface_reflectance:
        groups["LEVEL2_SURFACE_REFLECTANCE_PARAMETERS"] = format_reflectance_fields("2.75e-05", "-0.2")
    groups["LEVEL1_RADIOMETRIC_RESCALING"] = format_reflectance_fields("2.0000E-05", "-0.100000")
    text = "".join(f"  GROUP = {group}\n{fields}  END_GROUP = {group}\n" for group, fields in groups.items())
    path.write_text(f"GROUP = LANDSAT_METADATA_FILE\n{text}END\n")


def write_landsat(directory, reflectance, is_surface_reflectance=True):
    """Write `reflectance` (y, x, 7) as a Level-2 or Level-1 product, with a sun elevation of 30 degrees."""
    if is_surface_reflectance:
        product_id = LANDSAT_PRODUCT_ID
        band_prefix = "SR_B"
        other_layers = ("ST_B10", "QA_RADSAT", "SR_QA_AEROSOL")
        counts = (reflectance + 0.2) / 2.75e-5
    else:
        product_id = LANDSAT_PRODUCT_ID.replace("L2SP", "L1TP")
        band_prefix = "B"
        other_layers = ("B8", "B10")
        counts = (reflectance * 0.5 + 0.1) / 2e-5
    counts = np.nan_to_num(counts).round().astype("uint16")
    for band in range(7):
        write_image(directory / f"{product_id}_{band_prefix}{band + 1}.TIF", counts[..., band])
    for layer_name in other_layers:
        write_image(directory / f"{product_id}_{layer_name}.TIF", counts[..., 0])
    write_landsat_metadata(directory / f"{product_id}_MTL.txt", is_surface_reflectance)
    return directory


def write_vrt(path, sources, shape, pixel_size=30, extra_xml=""):
    """Write a VRT with one band per source, as `gdalbuildvrt -separate` does."""
    bands_xml = "".join(
        f'<VRTRasterBand dataType="UInt16" band="{band_number}"><ColorInterp>Gray</ColorInterp>'
        f'<ComplexSource><SourceFilename relativeToVRT="1">{source}</SourceFilename>'
        "<SourceBand>1</SourceBand></ComplexSource></VRTRasterBand>"
        for band_number, source in enumerate(sources, 1)
    )
    geotransform = ", ".join(map(str, build_utm_transform(pixel_size).to_gdal()))
    path.write_text(
        f'<VRTDataset rasterXSize="{shape[1]}" rasterYSize="{shape[0]}">{extra_xml}'
        f'<SRS dataAxisToSRSAxisMapping="1,2">{rasterio.CRS.from_string(UTM_CRS).to_wkt()}</SRS>'
        f"<GeoTransform>{geotransform}</GeoTransform>{bands_xml}</VRTDataset>"
    )
    return path


def build_emit_lookup_table(height, width):
    """Return the 1-based rows and columns of a swath rotated by 90 degrees, with a border of empty cells."""
    return [np.pad(np.rot90(indices + 1), 1) for indices in np.indices((height, width))]


def write_emit(path, name, values, time="2023-06-11T10:16:01+0000", **band_parameters):
    """Write `values` (downtrack, crosstrack, band) as the variable `name` of an EMIT granule."""
    rows, columns = build_emit_lookup_table(*values.shape[:2])
    swath_dims = ("downtrack", "crosstrack", "bands")
    grid_dims = ("ortho_y", "ortho_x")
    with h5netcdf.File(path, "w") as file:
        file.attrs.update(geotransform=EMIT_GEOTRANSFORM, spatial_ref=rasterio.CRS.from_epsg(4326).to_wkt())
        file.attrs.update(flight_line="emit20230611t101601", time_coverage_start=time)
        file.dimensions = dict(zip(swath_dims + grid_dims, values.shape + rows.shape, strict=True))
        file.create_variable(name, swath_dims, "f4", values, fillvalue=-9999)
        for parameter_name, parameter_values in band_parameters.items():
            file.create_variable(
                f"sensor_band_parameters/{parameter_name}", ("bands",), data=parameter_values
            )
        for table_name, table in ("glt_y", rows), ("glt_x", columns):
            file.create_variable(f"location/{table_name}", grid_dims, "i4", table, fillvalue=0)
    return path


def write_dlr_product(directory, product_id, counts, wavelengths, gains, offsets):
    """Write `counts` (y, x, band) and their metadata as DESIS or, by default, EnMAP does."""
    if product_id.startswith("DESIS"):
        band_tag = "band"
        tags = "wavelengthCenterOfBand", "wavelengthWidthOfBand", "gainOfBand", "offsetOfBand"
        file_names = "SPECTRAL_IMAGE.tif", "METADATA.xml"
    else:
        band_tag = "bandID"
        tags = "wavelengthCenterOfBand", "FWHMOfBand", "GainOfBand", "OffsetOfBand"
        file_names = "SPECTRAL_IMAGE.TIF", "METADATA.XML"
    bands_xml = ""
    for wavelength, gain, offset in zip(wavelengths, gains, offsets, strict=True):
        fields = zip(tags, (wavelength, 6.5, gain, offset), strict=True)
        fields_xml = "".join(f"<{tag}>{value}</{tag}>" for tag, value in fields)
        bands_xml += f"<{band_tag}>{fields_xml}</{band_tag}>"
    image_path, metadata_path = (directory / f"{product_id}-{name}" for name in file_names)
    write_image(image_path, counts.astype("int16"))
    metadata_path.write_text(
        f"<level_X><specific><bandCharacterisation>{bands_xml}</bandCharacterisation></specific></level_X>"
    )
    return image_path, metadata_path
