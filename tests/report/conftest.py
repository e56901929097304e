"""Results for the tests of the HTML report and the Matplotlib figures."""

import numpy as np
import pytest
import xarray as xr

import bayesunmix as bu
from bayesunmix.simulation.scenes import mix_held_out_spectra
from bayesunmix.simulation.spectra import simulate_smooth_classes
from tests.support.options import SHORT_RUN_OPTIONS


@pytest.fixture(scope="session")
def markup_names():
    """Class names, of which all but the last need escaping in HTML or in Matplotlib."""
    return ["</script><img src=x onerror=alert(1)>", "_a $\\frac$ & b", "<!--<script>", "plain"]


@pytest.fixture(scope="session")
def table_result(markup_names):
    scene = mix_held_out_spectra(simulate_smooth_classes(4), 0, 12)
    coords = {
        "pixel": [f"<b>mix {row}" for row in range(12)],
        "wavenumber": ("band", np.linspace(1600, 200, 40)),
    }
    cube = xr.DataArray(scene.spectra, coords, ("pixel", "band"))
    return bu.unmix(cube, dict(zip(markup_names, scene.library.values(), strict=True)), **SHORT_RUN_OPTIONS)


@pytest.fixture
def minimal_result(result):
    """`result` with only the groups and maps that every stored result has."""
    minimal = result.drop_nodes(["checks", "inspected", "covariances"])
    abundance_names = [f"abundance_{statistic}" for statistic in ("mean", "sd", "lower", "upper")]
    minimal["maps"] = result["maps"].to_dataset()[
        [*abundance_names, "presence", "total_variance", "residual_rmse"]
    ]
    return minimal
