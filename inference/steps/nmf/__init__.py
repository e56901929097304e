"""The Gibbs step method of volume-prior NMF, with its conditional draws and Metropolis updates.

A pixel's weights are its fractions times its brightness. Its log likelihood is quadratic in them.
"""

from bayesunmix.inference.steps.nmf.step import NMF_STEP_VARIABLES, VARIANCE_VARIABLES, VolumeGibbs

__all__ = ["NMF_STEP_VARIABLES", "VARIANCE_VARIABLES", "VolumeGibbs"]
