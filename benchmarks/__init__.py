"""Accuracy and speed benchmarks, with baselines: see `python -m benchmarks --help` and docs/benchmarks.md."""
