"""Read the data, prior parameters and variable values that a step needs from its PyMC model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.pytensorf import constant_fold
from pytensor.tensor import TensorVariable
from scipy.special import softmax

from bayesunmix.core.types import FloatArray, Point

type ModelValues = dict[str, Any]  # a model's data and untransformed variables, by name
type PriorParameters = tuple[FloatArray, ...]  # in the order of the PyTensor random variable's inputs

MIN_LOG_ARGUMENT = 1e-300  # keeps the transform of a value on its bound finite


def get_model_data(model: pm.Model) -> ModelValues:
    """Return the values of the model's `pm.Data` containers by name, without copying them."""
    return {variable.name: variable.get_value(borrow=True) for variable in model.data_vars}


def get_prior_parameters(model: pm.Model, name: str) -> PriorParameters:
    """Return the constant parameters of the prior of the variable `name`, broadcast to one shape."""
    node = model[name].owner
    return tuple(np.broadcast_arrays(*constant_fold(node.op.dist_params(node))))


class PointCodec:
    """Convert between PyMC's transformed points and untransformed values, without compiling a graph.

    The log, simplex and half-open interval transforms are supported.

    Parameters
    ----------
    model : pymc.Model
        The model that defines the transforms.
    variables : sequence of TensorVariable
        The random variables, or their value variables, that `encode_point` writes.
    lower_bound : float
        The lower bound of the variables that have an interval transform.
    """

    def __init__(
        self, model: pm.Model, variables: Sequence[TensorVariable], lower_bound: float = 0.0
    ) -> None:
        random_variables = [model.values_to_rvs.get(variable, variable) for variable in variables]
        self.value_variables = [model.rvs_to_values[variable] for variable in random_variables]
        self.sampled_names = [variable.name for variable in random_variables]
        self.point_keys = {variable.name: model.rvs_to_values[variable].name for variable in model.free_RVs}
        self.lower_bounds = {"log": 0.0, "simplex": 0.0, "interval": lower_bound}

    def _get_transform_name(self, name: str) -> str:
        """Return the transform in the point key `{name}_{transform}__`, or "" if there is none."""
        return str(self.point_keys[name]).removeprefix(name).strip("_")

    def read_value(self, point: Point, name: str) -> Any:
        """Return the untransformed value of the free variable `name` at `point`."""
        value = point[self.point_keys[name]]
        transform = self._get_transform_name(name)
        if not transform:
            return value
        if transform == "simplex":
            return softmax(np.concatenate([value, -value.sum(-1, keepdims=True)], -1), axis=-1)
        return self.lower_bounds[transform] + np.exp(value)

    def read_values(self, point: Point, names: Sequence[str]) -> ModelValues:
        """Return the untransformed values of the free variables `names` at `point`."""
        return {name: self.read_value(point, name) for name in names}

    def encode_point(self, point: Point, values: ModelValues) -> Point:
        """Return a copy of `point`, in the same key order, with the sampled variables set from `values`."""
        point = dict(point)
        for name in self.sampled_names:
            value = np.array(values[name], float)
            transform = self._get_transform_name(name)
            if transform:
                value = np.log(np.maximum(value - self.lower_bounds[transform], MIN_LOG_ARGUMENT))
            if transform == "simplex":
                value = (value - value.mean(-1, keepdims=True))[..., :-1]
            point[self.point_keys[name]] = np.asarray(value)
        return point

    def has_changed(self, point: Point, previous_point: Point, names: Sequence[str]) -> bool:
        """Return whether any variable in `names` differs between the points, or `previous_point` is empty."""
        if not previous_point:
            return True
        keys = [self.point_keys[name] for name in names]
        return any(
            point[key] is not previous_point[key] and not np.array_equal(point[key], previous_point[key])
            for key in keys
        )
