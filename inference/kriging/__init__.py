"""Gaussian-process regression of point samples, in the latent space of a domain."""
