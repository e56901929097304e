"""The assumptions that `inference/nuts.py` makes about nutpie's internals."""

from dataclasses import fields

import numpy as np
import pymc as pm
import pytest
from nutpie.compile_pymc import CompiledPyMCModel

from bayesunmix.inference.nuts import REPORTED_STATISTICS, run_nuts


def test_compiled_model_has_a_replaceable_initial_point_function():
    assert "initial_point_func" in {field.name for field in fields(CompiledPyMCModel)}


@pytest.mark.slow
@pytest.mark.executed
def test_each_chain_starts_at_its_initial_point():
    """The modes are 40 SDs apart in log space, so a chain stays in the one where it starts."""
    with pm.Model() as model:
        scale = pm.HalfFlat("scale")
        pm.Potential("modes", -0.5 * ((abs(pm.math.log(scale)) - 2) / 0.1) ** 2)
    log_modes = [2, -2, -2, 2, 2, -2]
    initial_points = [{"scale": np.exp(log_mode)} for log_mode in log_modes]
    rng = np.random.default_rng(0)
    posterior, statistics = run_nuts(rng, model, initial_points, 50, 50, lambda _: None, lambda _: None)
    np.testing.assert_allclose(np.log(posterior["scale"]).mean("draw"), log_modes, atol=0.4)
    assert set(statistics.data_vars) == set(REPORTED_STATISTICS)
