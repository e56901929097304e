"""MkDocs hooks that include pages from outside docs/, and a Griffe extension for docstring formulas."""

import re
from pathlib import Path
from typing import Any

import griffe
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
# Manual pages whose source files are outside docs/.
PAGE_BY_EXTERNAL_PATH = {"CHANGELOG.md": "changelog.md", "bayesunmix/data/README.md": "credits.md"}


def on_files(files: Files, config: Any) -> None:
    """Add the pages of `PAGE_BY_EXTERNAL_PATH` to `files`."""
    for source_path, page in PAGE_BY_EXTERNAL_PATH.items():
        files.append(File.generated(config, page, abs_src_path=str(ROOT / source_path)))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Return `markdown` with its repository-relative links to external pages replaced by manual links."""
    for source_path, page in PAGE_BY_EXTERNAL_PATH.items():
        markdown = markdown.replace(f"](../{source_path}", f"]({page}")
    return markdown


class MathMarkupConverter(griffe.Extension):
    """Converts reStructuredText math markup in docstrings to Markdown code."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            text = obj.docstring.value.replace(":math:", "")
            obj.docstring.value = re.sub(r"\.\. math:: ", "    ", text)
