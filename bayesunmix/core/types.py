"""Type aliases that several packages use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type AnyArray = NDArray[Any]
type FloatArray = NDArray[np.float64]
type Float32Array = NDArray[np.float32]
type IndexArray = NDArray[np.intp]
type BoolArray = NDArray[np.bool_]
type Vector = NDArray[np.float64]  # one axis
type Matrix = NDArray[np.float64]  # two axes
type Point = dict[str, Any]  # the values of a PyMC model's variables, by name
