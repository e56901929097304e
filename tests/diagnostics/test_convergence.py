"""The convergence table against ArviZ's own rank-normalized diagnostics."""

import arviz_stats as azs
import numpy as np
import pytest
import xarray as xr

from bayesunmix.diagnostics import convergence


@pytest.mark.parametrize(("chain_count", "draw_count"), [(1, 50), (2, 4), (2, 5), (2, 100), (4, 101)])
def test_table_equals_arviz_defaults(chain_count, draw_count):
    rng = np.random.default_rng(0)
    random_walks = rng.standard_normal((chain_count, draw_count, 3)).cumsum(1)
    chain_scales = 3.0 ** np.arange(chain_count)[:, None, None]
    dims = "chain", "draw", "element"
    posterior = xr.Dataset(
        {
            "random_walk": (dims, random_walks),
            "tied": (dims, np.maximum(random_walks, np.median(random_walks))),
            "unequal_scales": (dims, rng.standard_normal(random_walks.shape) * chain_scales),
        }
    )
    table = convergence(posterior)
    for name, draws in posterior.items():
        varying_draws = draws[..., np.ptp(draws.values, axis=(0, 1)) > 0]
        with np.errstate(all="ignore"):
            expected = [azs.rhat(varying_draws).max(), azs.ess(varying_draws).min()]
        np.testing.assert_allclose(table.loc[name], expected)
