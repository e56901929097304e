"""Resource limits under which a scene of 1,200 pixels is scanned, and sampled in blocks on disk."""

import pytest
import xarray as xr

import bayesunmix as bu

SMALL_LIMITS = bu.ResourceLimits(
    max_in_memory_pixels=100,
    max_sample_pixels=600,
    max_scan_window_pixels=200,
    max_block_pixels=320,
    max_in_memory_store_bytes=0,
)
MODEL_OPTIONS = {
    "fca": {},
    "mrf": {"context": "mrf"},
    "paper": {"variant": "paper", "sampler": "em"},
    "nmf": {"model": "nmf"},
    "gp": {"model": "gp"},
}
EACH_MODEL = ["fca", "nmf", *(pytest.param(name, marks=pytest.mark.slow) for name in ("mrf", "paper", "gp"))]


def assert_results_equal(actual, expected):
    assert set(actual.children) == set(expected.children)
    for group in expected.children:
        xr.testing.assert_equal(actual[group].to_dataset(), expected[group].to_dataset())
    assert actual.attrs["verdict_reasons"] == expected.attrs["verdict_reasons"]
