"""EnMAP and DESIS products: one raster of all bands, with their wavelengths and gains in an XML file."""

import re
from pathlib import Path
from xml.etree import ElementTree

from bayesunmix.core.errors import InputError
from bayesunmix.io.files import find_sibling_files
from bayesunmix.io.raster.envi import Header

IMAGE_NAME_PATTERN = re.compile(r"(?P<product_id>.+)-SPECTRAL_IMAGE", re.IGNORECASE)
METADATA_NAME_PATTERN = re.compile(r"(?P<product_id>.+)-METADATA\.XML", re.IGNORECASE)
IMAGE_FILE_ENDINGS = (".TIF", "_COG.TIF", ".TIFF", "_COG.TIFF", ".JP2", ".BSQ", ".BIL", ".BIP")
NODATA = -32768  # of the signed 16-bit images
# The ENVI key for each element of a band, in lower case. The two missions name the FWHM differently.
HEADER_KEYS_BY_TAG = {
    "wavelengthcenterofband": "wavelength",
    "fwhmofband": "fwhm",
    "wavelengthwidthofband": "fwhm",
    "gainofband": "data gain values",
    "offsetofband": "data offset values",
}


def find_dlr_metadata(image_path: Path) -> Path | None:
    """Return the metadata file beside `image_path`, if that is an EnMAP or DESIS spectral image."""
    name_match = IMAGE_NAME_PATTERN.match(image_path.name)
    if name_match is None:
        return None
    return next(iter(find_sibling_files(image_path, [f"{name_match['product_id']}-METADATA.XML"])), None)


def _list_product_ids(directory: Path) -> list[str]:
    name_matches = (IMAGE_NAME_PATTERN.match(path.name) for path in directory.glob("[!.]*"))
    return sorted({name_match["product_id"] for name_match in name_matches if name_match})


def find_dlr_image(path: Path) -> Path | None:
    """Return the spectral image if `path` is the directory or the metadata file of such a product."""
    if path.is_dir():
        directory = path
        product_ids = _list_product_ids(path)
    else:
        directory = path.parent
        name_match = METADATA_NAME_PATTERN.fullmatch(path.name)
        product_ids = [name_match["product_id"]] if name_match else []
    if not product_ids:
        return None
    if len(product_ids) > 1:
        raise InputError(
            f"the directory has {len(product_ids)} products; pass one SPECTRAL_IMAGE file, or all with --each"
        )
    names = [f"{product_ids[0]}-SPECTRAL_IMAGE{ending}" for ending in IMAGE_FILE_ENDINGS]
    image_paths = find_sibling_files(directory / names[0], names)
    if not image_paths:
        raise InputError(f"the product has no {names[0]}; pass the image file of an L1C or L2A product")
    return image_paths[0]


def read_dlr_header(metadata_path: Path, band_count: int) -> Header:
    """Return the band metadata as an ENVI header, which is empty unless they describe `band_count` bands."""
    root = ElementTree.parse(metadata_path).getroot()
    lists: dict[str, list[str]] = {}
    for element in root.iterfind(".//{*}bandCharacterisation/*/*"):
        if key := HEADER_KEYS_BY_TAG.get(element.tag.rpartition("}")[2].lower()):
            lists.setdefault(key, []).append(element.text or "")
    if len(lists.get("wavelength", ())) != band_count:
        return {}
    return {**lists, "wavelength units": "nm"}
