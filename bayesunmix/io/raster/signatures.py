"""Recognition of files that are not raw ENVI data, so that no header is applied to them or suggested."""

from dataclasses import dataclass
from pathlib import Path

from bayesunmix.core.errors import InputError
from bayesunmix.io.files import TEXT_SUFFIXES
from bayesunmix.io.raster import envi
from bayesunmix.io.raster.gdal import SIGNATURE_BYTES, SIGNATURES_BY_DRIVER

RASTER_REMEDY = "convert it to GeoTIFF, for example with gdal_translate"
VECTOR_REMEDY = "convert polygons to GeoTIFF with gdal_rasterize, or a table to CSV with ogr2ogr"
EXPORT_REMEDY = "export the data as CSV or GeoTIFF"


@dataclass(frozen=True)
class FileFormat:
    """A format that the raster reader does not accept."""

    description: str
    remedy: str
    suffixes: str = ""  # space-separated
    signatures: tuple[bytes, ...] = ()  # of at least 4 bytes, which raw data are unlikely to start with


FILE_FORMATS = (
    FileFormat(
        "a GeoPackage or SQLite database",
        f"convert a raster layer to GeoTIFF with gdal_translate; {VECTOR_REMEDY}",
        ".gpkg .sqlite .db .mbtiles",
        (b"SQLite format 3\0",),
    ),
    FileFormat("a vector layer", VECTOR_REMEDY, ".shp .shx .dbf .geojson .kml .kmz .gml .gpx .fgb .dxf"),
    FileFormat("a TIFF image", "give it the suffix .tif", signatures=SIGNATURES_BY_DRIVER["GTiff"]),
    FileFormat("a JPEG 2000 image", "give it the suffix .jp2", signatures=(b"\0\0\0\x0cjP  ",)),
    FileFormat("a MATLAB file", "give it the suffix .mat", signatures=(b"MATLAB 5.0", b"MATLAB 7.3")),
    FileFormat("a NumPy array", "give it the suffix .npy", signatures=(b"\x93NUMPY",)),
    FileFormat(
        "an HDF5 or NetCDF file",
        "pass it as a cube or mask with the suffix .nc, or export a library as CSV",
        ".nc .nc4 .h5 .hdf5 .he5",
        (b"\x89HDF\r\n\x1a\n", b"CDF\x01", b"CDF\x02"),
    ),
    FileFormat("an HDF4 file", RASTER_REMEDY, ".hdf .hdf4 .he4", (b"\x0e\x03\x13\x01",)),
    FileFormat("an ERDAS Imagine image", RASTER_REMEDY, signatures=SIGNATURES_BY_DRIVER["HFA"]),
    FileFormat(
        "an image in an unsupported format",
        RASTER_REMEDY,
        ".png .jpg .jpeg .gif .bmp .webp .ecw .sid .ntf .nitf .fits .grib .grb .grb2 .pix .kea .j2k",
        (b"\x89PNG", b"\xff\xd8\xff\xe0", b"\xff\xd8\xff\xe1", b"GIF89a", b"NITF0", b"SIMPLE  =", b"PCIDSK"),
    ),
    FileFormat("a workbook", "save a table as CSV, or an image as GeoTIFF", ".xlsx .xlsm .xls .xlsb .ods"),
    FileFormat(
        "an archive",
        "extract the files first",
        ".zip .tar .gz .tgz .bz2 .xz .7z .rar",
        (b"PK\x03\x04", b"7z\xbc\xaf", b"Rar!\x1a"),
    ),
    FileFormat(
        "in a spectrometer's own format",
        "export the spectra as text or CSV",
        ".asd .spc .spa .spg .sp .spe .wdf .wip .l6s .l6m .ngs .jws .0 .1 .jdx .dx .dmt .fsm",
        (b"WDF1", b"WIT_PR", b"\n\n\xfe\xfe", b"Spectral Data"),
    ),
    FileFormat(
        "a data file of another program",
        EXPORT_REMEDY,
        ".parquet .feather .arrow .pkl .pickle .rds .rda .rdata .sav .dta .pt .las .laz",
        (b"PAR1", b"ARROW1", b"LASF"),
    ),
    FileFormat(
        "a document or a metadata file",
        "pass the file that contains the data",
        ".pdf .doc .docx .html .md .xml .json .yaml .yml .prj .tfw .qml .aux .ovr .sta .log",
        (b"%PDF-", b"<?xml"),
    ),
    FileFormat("a text table", "pass a raster such as a GeoTIFF", " ".join(TEXT_SUFFIXES)),
)


def _identify_format(path: Path) -> FileFormat | None:
    """Return the format of `path` by its suffix, or else by its first bytes."""
    for file_format in FILE_FORMATS:
        if path.suffix.lower() in file_format.suffixes.split():
            return file_format
    with path.open("rb") as file:
        first_bytes = file.read(SIGNATURE_BYTES)
    return next((entry for entry in FILE_FORMATS if first_bytes.startswith(entry.signatures)), None)


def _describes_whole_file(header: envi.Header, data_path: Path) -> bool:
    """Return whether `header` is for `data_path` even though its name or signature suggests otherwise."""
    try:
        layout = envi.parse_data_layout(header, data_path)
    except InputError:
        return False
    with data_path.open("rb") as file:
        first_bytes = file.read(SIGNATURE_BYTES)
    has_signature = any(first_bytes.startswith(entry.signatures) for entry in FILE_FORMATS)
    # An offset is how a header describes the array within a file of another format.
    return layout.file_size == data_path.stat().st_size and (layout.offset > 0 or not has_signature)


def check_raw_data_file(data_path: Path, header: envi.Header) -> None:
    """Raise `InputError` unless `data_path` is raw data that `header`, which may be empty, describes."""
    if header and _describes_whole_file(header, data_path):
        return
    if file_format := _identify_format(data_path):
        raise InputError(f"the file is {file_format.description}; {file_format.remedy}")
    has_data_suffix = data_path.suffix.lower() in envi.DATA_SUFFIXES
    if not header and has_data_suffix:
        raise InputError(
            "the file has no ENVI header and no known signature; "
            f"add {data_path.stem}.hdr if it is raw binary data, or else {EXPORT_REMEDY}"
        )
    if not header:
        raise InputError(f"the suffix {data_path.suffix!r} is not a known format; {EXPORT_REMEDY}")
    header_path, _ = envi.find_header_and_data(data_path)
    other_paths = envi.list_raw_data_files(header_path) if header_path else []
    if not has_data_suffix and other_paths and data_path not in other_paths:
        raise InputError(
            f"the ENVI header describes {other_paths[0].name}, and not this file; pass that file"
        )
