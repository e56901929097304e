"""Parsing of the manual's Markdown pages."""

import re


def list_image_paths(page_path):
    """Return the paths of the images that a page links to, in order."""
    links = re.findall(r"!\[.*?\]\((.*?)\)", page_path.read_text("utf-8"))
    return [page_path.parent / link for link in links]
