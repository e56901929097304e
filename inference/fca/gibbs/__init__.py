"""The Metropolis-within-Gibbs sampler of FCA: its step method, state, proposals and initial points."""
