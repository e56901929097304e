"""Inference for the virtual mixture, FCA's variant "paper": EM, Gibbs sampling and the abundances."""
