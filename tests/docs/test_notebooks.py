"""The notebooks run, and their pages in the manual are up to date."""

import nbformat
import pytest

from notebooks.render import DOCS, NOTEBOOKS, render_notebook
from tests.support.markdown import list_image_paths

pytestmark = pytest.mark.parametrize("notebook_path", NOTEBOOKS, ids=lambda path: path.stem)


def test_manual_page_matches_notebook(notebook_path):
    page_path = DOCS / "notebooks" / f"{notebook_path.stem}.md"
    page_text = page_path.read_text("utf-8")
    cells = nbformat.read(notebook_path, as_version=4).cells
    missing_sources = [cell.source for cell in cells if cell.source.removesuffix(";") not in page_text]
    assert missing_sources == []
    assert not any(cell.get("outputs") for cell in cells)
    assert set(list_image_paths(page_path)) == set(page_path.with_suffix("").iterdir())


@pytest.mark.slow
@pytest.mark.executed
def test_notebook_runs_and_renders_its_images(notebook_path, tmp_path):
    page_path = render_notebook(notebook_path, tmp_path)
    expected_count = len(list_image_paths(DOCS / "notebooks" / page_path.name))
    assert len(list_image_paths(page_path)) == expected_count > 1
    assert str(DOCS.parent) not in page_path.read_text("utf-8")
