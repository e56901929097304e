"""The maps and draws of the fractions, given the global variables."""
