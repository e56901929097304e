"""Fractional component analysis (FCA): the PyMC model and its default priors."""
