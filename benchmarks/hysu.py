"""Area estimates for the DLR HySU scene, which has square targets of 5 materials in 5 measured sizes."""

from typing import NamedTuple

import numpy as np

from bayesunmix.core.types import AnyArray, Matrix

TARGET_MATERIAL_COUNT = 5  # the first endmembers; the last one is the grass around the targets


class AreaScores(NamedTuple):
    """Errors and 90% intervals of the targets' areas. Arrays are (size, material), in pixels."""

    absolute_errors: Matrix
    interval_widths: Matrix
    covered_count: int


def score_target_areas(draws: AnyArray, size_labels: AnyArray, arrays: dict[str, AnyArray]) -> AreaScores:
    """Sum `draws` (draw, y, x, endmember) over each region of `size_labels` (y, x), and score the sums."""
    true_areas = (arrays["target_side_m"][:, None] / arrays["pixel_size_m"]) ** 2
    area_draws = np.stack(
        [
            draws[:, size_labels == label, :TARGET_MATERIAL_COUNT].sum(1)
            for label in range(1, len(true_areas) + 1)
        ],
        axis=1,
    )
    lower, upper = np.quantile(area_draws, [0.05, 0.95], axis=0)
    return AreaScores(
        absolute_errors=np.abs(area_draws.mean(0) - true_areas),
        interval_widths=upper - lower,
        covered_count=int(np.sum((lower <= true_areas) & (true_areas <= upper))),
    )
