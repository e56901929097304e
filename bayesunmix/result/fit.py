"""The model-independent records from which a result is assembled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import xarray as xr

from bayesunmix.core.types import Float32Array, FloatArray, Matrix
from bayesunmix.inputs.pixels import Pixels

INTERVAL_PROBABILITY = 0.9  # of all credible intervals in a result
OBSERVED_PIXEL_COUNT = 200  # pixels whose log likelihood is stored
MONITORED_PIXEL_COUNT = 50  # pixels whose complete chains are stored
UNORDERED_ATTRIBUTE = "unordered"  # marks draws that are not a Markov chain, so R-hat is uninformative
INDEPENDENT_ATTRIBUTE = "independent"  # marks monitored fractions that were sampled independently


def select_observed_pixels(pixels: Pixels) -> Pixels:
    """Return the pixels whose spectra and log likelihood a result stores."""
    return pixels.select_rows(pixels.sample_rows(OBSERVED_PIXEL_COUNT))


@dataclass(frozen=True)
class AbundanceSummary:
    """Posterior summaries of the fractions, and the complete draws of the monitored pixels."""

    maps: dict[str, Float32Array]  # (pixel, ...), by variable name in the result
    monitored_draws: Float32Array  # (chain, draw, monitored pixel, endmember)
    is_independent: bool = False  # whether `monitored_draws` are independent, and not a Markov chain


@dataclass(frozen=True)
class DiagnosticWarning:
    """A finding that limits the reliability of a result. The most severe one determines the verdict."""

    reason: str  # the finding, as the user sees it
    advice: str = ""  # the recommended action
    verdict: Literal["caution", "unreliable"] = "caution"


@dataclass(frozen=True)
class PilotRun:
    """The sampled fractions from which a fit is diagnosed: of a whole small scene, or part of a large one."""

    pixels: Pixels
    sample_stats: xr.Dataset
    summary: AbundanceSummary
    kept_draws: Float32Array  # (sample, pixel, endmember): thinned draws of the fractions
    observed_pixels: Pixels  # a uniform sample of the scene
    log_likelihood: FloatArray  # (chain, draw, observed pixel)
    # Maps fractions (pixel, endmember) to spectra (pixel, band), for one draw of the global variables.
    simulate_spectra: Callable[[np.random.Generator, Matrix], Matrix]
    fills_gaps: bool = False  # whether the maps and draws also include the pixels without data
