"""Inference for fractional component analysis (FCA).

`fit` runs the stages of a cut posterior in order: `learning` (a library, if classes are unknown),
`mismatch`, `prevalence` and `scales`. `conditional` then maps the pixels through `pixel_stage`. The
fractions are drawn by `quadrature` or by the Metropolis moves of `gibbs`, which both call `kernels`.
"""
