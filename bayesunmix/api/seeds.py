"""Conversion of `random_seed` to an integer that is stored with the result."""

import secrets

import numpy as np

from bayesunmix.core.validation import validate_integer

MAX_SEED = 2**63 - 1  # it is stored as an int64 attribute


def resolve_seed(random_seed: int | np.random.Generator | None) -> int:
    """Return an integer seed with which the run can be reproduced. None yields a random one."""
    if random_seed is None:
        return secrets.randbits(32)
    if isinstance(random_seed, np.random.Generator):
        return int(random_seed.integers(2**32))
    return validate_integer("the random seed", random_seed, 0, MAX_SEED)
