"""The established methods that the benchmarks compare `bayesunmix` with."""
