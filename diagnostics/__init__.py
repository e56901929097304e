"""Posterior summaries, credible regions, convergence diagnostics, model checks and scoring rules."""

from bayesunmix.diagnostics.comparison import pointwise
from bayesunmix.diagnostics.convergence import convergence
from bayesunmix.diagnostics.credible_regions import ellipsoid, hdr, three_parts
from bayesunmix.diagnostics.modes import multimodality
from bayesunmix.diagnostics.multiple_testing import discoveries
from bayesunmix.diagnostics.scoring import match_spectra, score
from bayesunmix.diagnostics.variances import moments
from bayesunmix.diagnostics.verdict import judge

__all__ = [
    "convergence",
    "discoveries",
    "ellipsoid",
    "hdr",
    "judge",
    "match_spectra",
    "moments",
    "multimodality",
    "pointwise",
    "score",
    "three_parts",
]
