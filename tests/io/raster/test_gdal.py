"""No input file may cause network access."""

import select
import socket
from contextlib import suppress

import numpy as np
import pytest
import xarray as xr

import bayesunmix as bu
from tests.support.products import write_image, write_vrt
from tests.support.reader_data import REFLECTANCE


@pytest.fixture
def listener(monkeypatch):
    """Yield a local socket that never responds. A connection attempt makes it readable."""
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "1")
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        yield server_socket


@pytest.mark.parametrize(
    "reference_kind",
    ["url", "vsicurl", "nested", "disguised", "envi", "mask", "overview", "crs", "attribute"],
)
def test_url_in_a_file_is_never_opened(tmp_path, listener, reference_kind):
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.tif"
    path = tmp_path / "a.vrt"
    image_path = write_image(tmp_path / "b.tif", np.ones((4, 4), "uint16"))
    inner_xml = write_vrt(tmp_path / "inner.vrt", [url], (4, 4)).read_text()
    sources = {"url": url, "vsicurl": f"/vsicurl/{url}", "nested": "inner.vrt", "envi": "c.img"}
    write_vrt(path, [sources.get(reference_kind, "b.tif")], (4, 4))
    if reference_kind == "disguised":
        image_path.write_text(inner_xml)
    elif reference_kind == "envi":
        (tmp_path / "c.img").write_text(inner_xml)
        (tmp_path / "c.hdr").write_text("ENVI\nsamples = 4\nlines = 4\nbands = 1\ndata type = 12\n")
    elif reference_kind == "mask":
        flags = '<Metadata><MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata>'
        path = write_vrt(tmp_path / "b.tif.msk", [url], (4, 4), extra_xml=flags).with_suffix("")
    elif reference_kind == "overview":
        tag = f'<Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">{url}</MDI></Metadata>'
        (tmp_path / "b.tif.aux.xml").write_text(f"<PAMDataset>{tag}</PAMDataset>")
        downsampling_xml = (
            '<SrcRect xOff="0" yOff="0" xSize="4" ySize="4"/><DstRect xOff="0" yOff="0" xSize="1" ySize="1"/>'
        )
        path.write_text(path.read_text().replace("</ComplexSource>", f"{downsampling_xml}</ComplexSource>"))
    elif reference_kind == "crs":
        path = tmp_path / "a.nc"
        xr.Dataset({"cube": (("y", "x", "band"), REFLECTANCE)}, attrs={"crs": url}).to_netcdf(path)
    elif reference_kind == "attribute":
        path.write_text(
            path.read_text().replace("<ComplexSource>", f'<ComplexSource SourceFilename="{url}">')
        )
    with suppress(bu.InputError):
        bu.read_cube(path).load()
    readable_sockets, _, _ = select.select([listener], [], [], 0)
    assert not readable_sockets
