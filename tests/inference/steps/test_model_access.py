"""The conventions of PyMC on which `model_access` depends. A failure here means that PyMC changed one."""

import numpy as np
import pymc as pm
import pytest

from bayesunmix.inference.steps.model_access import PointCodec, get_model_data, get_prior_parameters

LOWER_BOUND = -0.5
VALUES = {
    "location": np.array([-1.0, 2.0]),
    "scale": np.array(0.7),
    "variance": np.array(1.3),
    "bounded": np.array(0.25),
    "fractions": np.array([0.2, 0.3, 0.5]),
}


@pytest.fixture
def model():
    with pm.Model() as model:
        pm.Data("scores", np.array([1.0, 2.0]))
        pm.Normal("location", np.array([1.0, 2.0]), 3.0)
        pm.LogNormal("scale", -1.0, 0.5)
        pm.InverseGamma("variance", 8.0, 0.25)
        pm.TruncatedNormal("bounded", 0.0, 1.0, lower=LOWER_BOUND)
        pm.Dirichlet("fractions", np.ones(3))
    return model


def test_model_data_is_returned_by_name(model):
    assert {name: value.tolist() for name, value in get_model_data(model).items()} == {"scores": [1.0, 2.0]}


@pytest.mark.parametrize(
    ("name", "expected"),
    [("location", [[1.0, 2.0], [3.0, 3.0]]), ("scale", [-1.0, 0.5]), ("variance", [8.0, 0.25])],
)
def test_prior_parameters_have_expected_order_and_parametrisation(model, name, expected):
    np.testing.assert_allclose(get_prior_parameters(model, name), expected)


@pytest.mark.parametrize("name", VALUES)
def test_codec_matches_pymc_transform(model, name, interpreted):
    variable = model[name]
    transform = model.rvs_to_transforms[variable]
    expected = VALUES[name]
    if transform is not None:
        expected = transform.forward(expected, *variable.owner.inputs).eval()
    codec = PointCodec(model, model.free_RVs, LOWER_BOUND)
    point = codec.encode_point({}, VALUES)
    np.testing.assert_allclose(point[model.rvs_to_values[variable].name], expected)
    np.testing.assert_allclose(codec.read_value(point, name), VALUES[name])
