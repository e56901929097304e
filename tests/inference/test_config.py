"""Resource limits, and the defaults of the sampling keywords."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesunmix as bu
from bayesunmix.inference.config import SamplerConfig, list_extended_configs


@pytest.mark.parametrize(
    ("name", "value"), [("max_block_pixels", 0), ("max_sample_pixels", None), ("max_extension_values", 1.5)]
)
def test_invalid_limit_is_named_with_its_value(name, value):
    with pytest.raises(bu.InputError, match=f"{name} is {value}; expected an integer"):
        bu.ResourceLimits(**{name: value})


@given(st.integers(0, 10**7), st.integers(1, 10**4))
def test_extensions_are_those_within_the_limit(max_values, values_per_draw):
    limits = bu.ResourceLimits(max_extension_values=max_values)
    config = SamplerConfig("gibbs", draws=100, tune=30, chains=2, cores=1, keep_draws=0, limits=limits)
    expected = [draws for draws in (200, 400) if 2 * (draws + 30) * values_per_draw <= max_values]
    assert [extended.draws for extended in list_extended_configs(config, (2, 4), values_per_draw)] == expected
