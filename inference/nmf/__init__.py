"""Inference for volume-prior NMF. Its step method is in `bayesunmix.inference.steps.nmf`."""
