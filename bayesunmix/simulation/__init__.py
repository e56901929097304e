"""Simulators and loaders of data with known fractions, shared by the demo, tests and benchmarks."""
