"""The posterior of the prevalence, which is the prior inclusion probability of each class."""
