"""The figures of the source papers, reproduced from fixed seeds with the public interface only."""

from collections.abc import Callable
from pathlib import Path

import matplotlib.style

from bayesunmix.figures import arngren, drumetz, kitamoto, superpixels
from bayesunmix.figures.common import GalleryFigure

SECTIONS = drumetz.SECTION, kitamoto.SECTION, arngren.SECTION, superpixels.SECTION
FIGURE_NAMES = [name for section in SECTIONS for name in section.plot_functions]
GALLERY_FILE_NAMES = (
    "gallery.md",
    *(name + suffix for name in FIGURE_NAMES for suffix in (".png", ".pdf", ".csv", ".txt")),
)
MATPLOTLIB_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 11,
    "legend.frameon": False,
}
INTRODUCTION = """# Gallery

`bayesunmix figures --out DIR` reproduces these figures from fixed seeds. Each is written as `NAME.png` and
`NAME.pdf`, with its caption in `NAME.txt` and its data in `NAME.csv`. On the same type of processor, every
run gives the same numbers. The code in `bayesunmix/figures/` uses only the public interface, so it can be
copied and modified."""


def _save_figure(gallery_figure: GalleryFigure, path_stem: Path) -> None:
    gallery_figure.figure.savefig(path_stem.with_suffix(".png"), dpi=150)
    gallery_figure.figure.savefig(path_stem.with_suffix(".pdf"), dpi=300, metadata={"CreationDate": None})
    gallery_figure.data.to_csv(path_stem.with_suffix(".csv"), index=False, float_format="%.6g")
    path_stem.with_suffix(".txt").write_text(f"{gallery_figure.title}. {gallery_figure.caption}\n", "utf-8")


def write_figures(output_directory: Path, on_start: Callable[[str], object] = lambda name: None) -> None:
    """Write `GALLERY_FILE_NAMES` to an existing directory, calling `on_start` with each figure's name."""
    paragraphs = [INTRODUCTION]
    with matplotlib.style.context(["default", MATPLOTLIB_STYLE]):
        for section in SECTIONS:
            paragraphs += [f"## {section.title}", section.source]
            for name, plot_function in section.plot_functions.items():
                on_start(name)
                gallery_figure = plot_function()
                _save_figure(gallery_figure, output_directory / name)
                paragraphs += [
                    f"### {gallery_figure.title}",
                    f"![{gallery_figure.title}]({name}.png)",
                    f"{gallery_figure.caption} (`{name}`)",
                ]
    (output_directory / "gallery.md").write_text("\n\n".join(paragraphs) + "\n", "utf-8")
