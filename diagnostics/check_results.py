"""The records of the model checks, and the text that several checks share."""

import json
from dataclasses import dataclass
from typing import Self

import xarray as xr

from bayesunmix.diagnostics.outliers import OutlierRule
from bayesunmix.result.fit import DiagnosticWarning

MAX_LISTED_NAME_COUNT = 3

MISSING_MATERIAL_ADVICE = (
    "Inspect the outlier map, then add the material to the library or request one more endmember."
)
LIBRARY_ADVICE = "Give a library with several spectra of each material, measured under the cube's conditions."
NO_PURE_PIXEL_ADVICE = (
    'If no pixel is pure, as in laboratory mixtures, use model="nmf" (--model nmf); otherwise give a library.'
)


@dataclass(frozen=True)
class Check:
    """The outcome of one model check."""

    name: str  # a key of the stored attribute `checks.table`
    value: float
    limit: str  # as displayed, such as "at most 2"
    warning: DiagnosticWarning | None  # None if the check passed

    @classmethod
    def from_upper_limit(cls, name: str, value: float, limit: float, warning: DiagnosticWarning) -> Self:
        """Return a check that fails with `warning` if `value` exceeds `limit`."""
        return cls(name, value, f"at most {limit:g}", warning if value > limit else None)


@dataclass(frozen=True)
class CheckResults:
    """The model checks of a fit, with the outlier rule and the arrays that the report plots."""

    checks: list[Check]  # the noise check is first, and the separation check is last
    outlier_rule: OutlierRule
    details: xr.Dataset

    @property
    def warnings(self) -> list[DiagnosticWarning]:
        """The warnings of the failed checks.

        Pure noise also fails other checks, whose advice would mislead, so its warning suppresses theirs.
        """
        noise_warning = self.checks[0].warning
        if noise_warning:
            return [noise_warning]
        return [check.warning for check in self.checks if check.warning]

    def to_dataset(self) -> xr.Dataset:
        """Return the result's group `checks`."""
        table = {
            check.name: {"value": check.value, "limit": check.limit, "passed": check.warning is None}
            for check in self.checks
        }
        return self.details.assign_attrs(table=json.dumps(table))


def format_names(names: list[str], separator: str = ", ") -> str:
    """Join the first `MAX_LISTED_NAME_COUNT` of `names`, and append the number of those omitted."""
    text = separator.join(names[:MAX_LISTED_NAME_COUNT])
    omitted_count = len(names) - MAX_LISTED_NAME_COUNT
    return f"{text}, and {omitted_count} more" if omitted_count > 0 else text
