"""Content hashes of the inputs that identify a run."""

import hashlib
import json
from typing import Any

import numpy as np
import xarray as xr


def _convert_to_json(value: Any) -> Any:
    """Return a JSON-serializable substitute for `value`. A numeric array is replaced by its digest."""
    if isinstance(value, xr.Dataset):
        return value.to_dict("array")
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OTU":
        return [value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def compute_hash(*values: Any) -> str:
    """Return the SHA-256 of arrays, Datasets and JSON values, independent of their memory layout."""
    return hashlib.sha256(json.dumps(values, default=_convert_to_json, sort_keys=True).encode()).hexdigest()
