"""Validation of the XML of GDAL virtual rasters (VRT), which may refer to any file or URL."""

from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

from bayesunmix.core.errors import InputError
from bayesunmix.io.crs import parse_raster_crs

# The names that a band stack or a mosaic needs. GDAL treats attributes and elements as equivalent.
ALLOWED_NAMES = set(
    """VRTDataset rasterXSize rasterYSize SRS dataAxisToSRSAxisMapping coordinateEpoch GeoTransform Metadata
    domain MDI key VRTRasterBand dataType band blockXSize blockYSize Description NoDataValue HideNoDataValue
    ColorInterp Offset Scale UnitType MaskBand SimpleSource ComplexSource AveragedSource resampling name
    SourceFilename relativeToVRT shared SourceBand SourceProperties RasterXSize RasterYSize DataType
    BlockXSize BlockYSize SrcRect DstRect xOff yOff xSize ySize NODATA UseMaskBand ScaleOffset ScaleRatio
    LUT""".split()  # noqa: SIM905
)
REMOVED_ELEMENTS = {"Histograms", "Overview", "OverviewList", "ColorTable", "CategoryNames", "OpenOptions"}


def _resolve_source_path(vrt_path: Path, element: ElementTree.Element) -> Path:
    """Return the local file that a `SourceFilename` element names. Raises `InputError` if there is none."""
    name = element.text or ""
    source_path = vrt_path.parent / name
    if name.startswith(("//", "\\\\", "/vsi")) or "?" in name or not source_path.is_file():
        raise InputError(f"the VRT source {name!r} is not a local file; download it, or correct the path")
    return source_path.absolute()


def list_vrt_sources(path: Path) -> list[list[Path]]:
    """Return the source files of each band."""
    bands = ElementTree.parse(path).getroot().findall("VRTRasterBand")
    return [
        [_resolve_source_path(path, element) for element in band.findall("*/SourceFilename")]
        for band in bands
    ]


def list_vrt_references(path: Path) -> list[Path]:
    """Return every path that the VRT names, including those of mask bands, whether or not it exists."""
    return [path.parent / (element.text or "") for element in ElementTree.parse(path).iter("SourceFilename")]


def _check_element(element: ElementTree.Element) -> None:
    unsupported_names = {element.tag, *element.attrib} - ALLOWED_NAMES
    if unsupported_names:
        raise InputError(
            f"the VRT uses {element.get('subClass', min(unsupported_names))}, but only band stacks and "
            "mosaics are supported; convert it with gdal_translate"
        )
    if {"SourceFilename", "SRS"} & set(element.attrib) or element.get("domain", "").upper() == "OVERVIEWS":
        raise InputError(
            f"the VRT element {element.tag} has a file name or CRS in an attribute or in overview metadata, "
            "which is not supported; rebuild the file with gdalbuildvrt"
        )


def sanitize_vrt(path: Path, validate_source: Callable[[Path], str]) -> str:
    """Return the XML of `path` with only allowed names, its CRS as WKT, and validated sources.

    `validate_source` checks a source file, and returns the name by which GDAL is to open it.
    """
    root = ElementTree.parse(path).getroot()
    gdal_names: dict[Path, str] = {}
    for element in root.iter():
        element[:] = [
            child for child in element if child.tag not in REMOVED_ELEMENTS and not child.get("format")
        ]
        if element.get("subClass") == "VRTSourcedRasterBand":  # the default
            del element.attrib["subClass"]
        _check_element(element)
        if element.tag == "SRS" and element.text:
            element.text = parse_raster_crs(element.text).to_wkt()
        if element.tag == "SourceFilename":
            source_path = _resolve_source_path(path, element)
            if source_path not in gdal_names:
                gdal_names[source_path] = validate_source(source_path)
            element.text = gdal_names[source_path]
            element.attrib = {"relativeToVRT": "0"}
    return ElementTree.tostring(root, encoding="unicode")
