"""The Gaussian-process (GP) abundance field: the PyMC model and its default priors."""
