"""Embedding of Matplotlib figures in HTML."""

import base64
import io
import warnings

from matplotlib.figure import Figure


def encode_data_uri(figure: Figure, crop: bool = False) -> str:
    """Render `figure` as a PNG data URI. If `crop` is set, its margins are removed."""
    buffer = io.BytesIO()
    # Matplotlib warns of each glyph that its font lacks, but the page also shows every name as text.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        figure.savefig(buffer, format="png", dpi=120, bbox_inches="tight" if crop else None)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
