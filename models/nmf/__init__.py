"""Volume-prior non-negative matrix factorisation (NMF): the PyMC model and its default priors."""
