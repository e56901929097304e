"""Landsat's metadata file (MTL), which has the same groups as text, XML and JSON."""

import json
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from bayesunmix.core.errors import InputError
from bayesunmix.io.files import find_sibling_files

type MetadataGroups = dict[str, dict[str, Any]]  # the fields of each group, by name

LANDSAT_NAME_PATTERN = re.compile(
    r"(?P<product_id>L[COET]0(?P<satellite>[45789])_\w{2,4}_\d{6}_(?P<date>\d{8})_\d{8}_\w?(?P<collection>\d\d)"
    r"(?:_(?:T1|T2|RT))?)_",
    re.IGNORECASE,
)
TEXT_GROUP_PATTERN = re.compile(r"\bGROUP = (\w+)\s+(?!\s|GROUP)(.*?)END_GROUP", re.DOTALL)


def find_landsat_metadata(path: Path) -> Path | None:
    """Return the MTL file of the product that the band file `path` is named after, if it is beside it."""
    name_match = LANDSAT_NAME_PATTERN.search(path.name)
    if name_match is None:
        return None
    names = [f"{name_match['product_id']}_MTL.{suffix}" for suffix in ("txt", "xml", "json")]
    return next(iter(find_sibling_files(path, names)), None)


def read_landsat_metadata(path: Path) -> MetadataGroups:
    """Return the groups of an MTL file. A Level-2 file repeats its keys in the Level-1 groups."""
    suffix = path.suffix.lower()
    if suffix == ".xml":
        root = ElementTree.parse(path).getroot()
        return {group.tag: {field.tag: field.text or "" for field in group} for group in root}
    text = path.read_text(encoding="utf-8-sig")
    if suffix == ".txt":
        return {
            name: dict(re.findall(r"(\w+) = (\S+)", body)) for name, body in TEXT_GROUP_PATTERN.findall(text)
        }
    match json.loads(text):
        case {"LANDSAT_METADATA_FILE": dict(groups)} | {"L1_METADATA_FILE": dict(groups)}:
            return {name: fields for name, fields in groups.items() if isinstance(fields, dict)}
    raise InputError(f"{path.name} has no object LANDSAT_METADATA_FILE; download it again")
