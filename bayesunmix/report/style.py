"""Colours and label formatting that the HTML reports and the Matplotlib figures share."""

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgb

from bayesunmix.core.types import Matrix

# Qualitative palettes that remain distinguishable with colour vision deficiency.
OKABE_ITO = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#000000")
TOL_MUTED = ("#332288", "#88ccee", "#44aa99", "#117733", "#999933", "#ddcc77", "#cc6677", "#882255")

NODATA_COLOUR = "#d9d9d9"
OBSERVED_COLOUR = "#1c2430"
MODEL_COLOUR = "#d55e00"
UNFLAGGED_COLOUR = "#27408b"
FLAGGED_COLOUR = "#ffb000"
UNTESTED_COLOUR = "#f4f1e6"

ASPECT_RATIO_LIMITS = (0.15, 2.5)


def get_class_colours(class_count: int) -> Matrix:
    """Return RGB colours (endmember, 3): qualitative if there are enough, and otherwise from viridis."""
    palette = OKABE_ITO + TOL_MUTED
    if class_count <= len(palette):
        return np.array([to_rgb(colour) for colour in palette[:class_count]])
    return np.asarray(colormaps["viridis"](np.linspace(0, 1, class_count))[:, :3])


def get_class_hex_colours(class_count: int) -> list[str]:
    """Return the colours of `get_class_colours` as hexadecimal strings."""
    return [to_hex(colour) for colour in get_class_colours(class_count)]


def truncate_label(name: object, max_length: int = 28) -> str:
    """Return `name` as a string of at most `max_length` characters, with an ellipsis if it was truncated."""
    text = str(name)
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def compute_aspect_ratio(shape: tuple[int, ...]) -> float:
    """Return the height of a map divided by its width, clipped so that a narrow image remains visible."""
    return float(np.clip(shape[0] / shape[1], *ASPECT_RATIO_LIMITS))
