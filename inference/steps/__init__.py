"""Step methods for `pm.sample`. Each reads its data and priors from the PyMC model."""
