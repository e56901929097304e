"""Detection of truncated TIFF files, which GDAL opens without an error."""

import struct
from pathlib import Path

from rasterio.io import DatasetReader

from bayesunmix.io.files import check_file_size

BIGTIFF_VERSION = 43
# The size in bytes of a value, by field type (TIFF 6.0, and BigTIFF from 16).
FIELD_TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4}
FIELD_TYPE_BYTES |= {16: 8, 17: 8, 18: 8}


def check_tiff_tags(path: Path) -> None:
    """Raise `InputError` if a tag of the first image extends past the end of the file.

    GDAL would skip the tag with a warning, and so lose the scale or the georeference. It must have opened
    `path` already, which guarantees that the image file directory is complete.
    """
    with path.open("rb") as file:
        header = file.read(16)
        byte_order = "<" if header.startswith(b"II") else ">"
        (version,) = struct.unpack_from(f"{byte_order}H", header, 2)
        is_bigtiff = version == BIGTIFF_VERSION
        offset_struct = struct.Struct(byte_order + ("Q" if is_bigtiff else "I"))
        count_struct = struct.Struct(byte_order + ("Q" if is_bigtiff else "H"))
        entry_struct = struct.Struct(byte_order + ("HHQQ" if is_bigtiff else "HHII"))
        (directory_offset,) = offset_struct.unpack_from(header, 8 if is_bigtiff else 4)
        file.seek(directory_offset)
        (entry_count,) = count_struct.unpack(file.read(count_struct.size))
        entries = file.read(entry_count * entry_struct.size)
    required_bytes = 0
    for _, field_type, value_count, value_offset in entry_struct.iter_unpack(entries):
        value_bytes = value_count * FIELD_TYPE_BYTES.get(field_type, 0)
        if value_bytes > offset_struct.size:  # smaller values are stored inline
            required_bytes = max(required_bytes, value_offset + value_bytes)
    check_file_size(path.name, required_bytes, path.stat().st_size)


def check_tiff_blocks(raster: DatasetReader, path: Path) -> None:
    """Raise `InputError` if the last block extends past the end of the file, before any block is read."""
    block_height, block_width = raster.block_shapes[0]
    last_block = f"{(raster.width - 1) // block_width}_{(raster.height - 1) // block_height}"
    offset = raster.get_tag_item(f"BLOCK_OFFSET_{last_block}", "TIFF", raster.count)
    size = raster.get_tag_item(f"BLOCK_SIZE_{last_block}", "TIFF", raster.count)
    check_file_size(path.name, int(offset or 0) + int(size or 0), path.stat().st_size)
