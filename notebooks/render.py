"""Execute the notebooks and the gallery's figures, and write their output as manual pages.

`uv run python notebooks/render.py` renders all pages. Pass notebook numbers or `gallery` to select some.
"""

import base64
import io
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient
from PIL import Image

from bayesunmix.figures import FIGURE_NAMES, write_figures

NOTEBOOKS = sorted(Path(__file__).parent.glob("*.ipynb"))
DOCS = Path(__file__).parents[1] / "docs"
MAX_IMAGE_WIDTH = 1200  # pixels
SOURCE_NOTE = "This page is `notebooks/{}`. To run it, use `uv run --group notebooks jupyter lab notebooks`."


def _save_quantized_image(png: bytes, path: Path) -> None:
    """Save `png` to `path`, downscaled and quantized to 256 colours, which takes a third of the space."""
    image = Image.open(io.BytesIO(png)).convert("RGB")
    image.thumbnail((MAX_IMAGE_WIDTH, 2 * MAX_IMAGE_WIDTH), Image.Resampling.LANCZOS)
    image.quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=1).save(path, optimize=True)


def _recreate_directory(directory: Path) -> Path:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    return directory


def _generate_markdown_blocks(cells: list[Any], image_directory: Path) -> Iterator[str]:
    """Yield Markdown for `cells`, and save their images. Omits stderr, which contains local paths."""
    heading = ""
    for cell_index, cell in enumerate(cells):
        if cell.cell_type == "markdown":
            heading = [heading, *re.findall(r"^#+ (.*)", cell.source, re.MULTILINE)][-1]
            yield cell.source
            continue
        yield f"```python\n{cell.source.removesuffix(';')}\n```"
        for output_index, output in enumerate(cell.outputs):
            data = output.get("data", {})
            if "image/png" in data:
                image_name = f"{cell_index}-{output_index}.png"
                _save_quantized_image(base64.b64decode(data["image/png"]), image_directory / image_name)
                yield f"![{heading}]({image_directory.name}/{image_name})"
            elif table := re.search(r"<thead.*</table>", data.get("text/html", ""), re.DOTALL):
                yield "<table>" + re.sub(r'\n\s*| style=".*?"', "", table[0])
            elif text := output.text if output.get("name") == "stdout" else data.get("text/plain"):
                yield f"```text\n{text.rstrip()}\n```"


def render_notebook(path: Path, directory: Path) -> Path:
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as temporary_directory:
        NotebookClient(notebook, timeout=1800, coalesce_streams=True).execute(cwd=temporary_directory)
    introduction, *other_blocks = _generate_markdown_blocks(
        notebook.cells, _recreate_directory(directory / path.stem)
    )
    page = directory / f"{path.stem}.md"
    page.write_text("\n\n".join([introduction, SOURCE_NOTE.format(path.name), *other_blocks]) + "\n", "utf-8")
    return page


def render_gallery(docs_directory: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_figures(Path(temporary_directory))
        image_directory = _recreate_directory(docs_directory / "gallery")
        for name in FIGURE_NAMES:
            _save_quantized_image(
                Path(temporary_directory, f"{name}.png").read_bytes(), image_directory / f"{name}.png"
            )
        page = Path(temporary_directory, "gallery.md").read_text("utf-8")
    (docs_directory / "gallery.md").write_text(re.sub(r"\]\((\w+\.png)\)", r"](gallery/\1)", page), "utf-8")


if __name__ == "__main__":
    path_by_number = {path.name.split("-")[0]: path for path in NOTEBOOKS}
    page_names = [*path_by_number, "gallery"]
    if unknown_names := set(sys.argv[1:]) - set(page_names):
        sys.exit(f"unknown pages {sorted(unknown_names)}; expected any of {', '.join(page_names)}")
    for page_name in sys.argv[1:] or page_names:
        print("Rendering", page_name, flush=True)
        if page_name in path_by_number:
            render_notebook(path_by_number[page_name], DOCS / "notebooks")
        else:
            render_gallery(DOCS)
