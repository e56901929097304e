"""The arguments of one `unmix` call, as the pipeline receives them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesunmix.inference.applied_result import AppliedResult
from bayesunmix.inference.config import ResourceLimits
from bayesunmix.inference.spec import ModelSpec
from bayesunmix.inputs.library import LibraryLike, as_library
from bayesunmix.models.options import ModelOptions


@dataclass(frozen=True, kw_only=True)
class UnmixingRequest:
    """Fields that are named after a keyword of `unmix` have its meaning."""

    model: str
    sampler: str
    spec: ModelSpec[Any]
    options: ModelOptions
    library: LibraryLike | None
    n_endmembers: int | None
    applied_result: AppliedResult | None  # replaces `library`, `n_endmembers` and `options`
    adapt: bool
    shade: str | bool
    random_seed: int
    draws: int | None
    tune: int | None
    chains: int | None
    keep_draws: int | None
    tile_size: int | None
    limits: ResourceLimits

    @property
    def may_learn_endmembers(self) -> bool:
        """Whether any endmember may be learnt from the scene, whose sample must then hold its rare pixels."""
        if self.library is None:
            return self.applied_result is None
        _, spectrum_counts = np.unique(as_library(self.library)["endmember"].values, return_counts=True)
        return bool(spectrum_counts.min() == 1 or (self.n_endmembers or 0) > len(spectrum_counts))

    def to_settings(self) -> dict[str, str | int | bool]:
        """Return the entries that a result's `settings` record."""
        return {name: getattr(self, name) for name in ("model", "sampler", "random_seed", "adapt", "shade")}
