"""The map `nonlinear`, which needs every block because it controls the false discovery rate of the scene."""

from collections.abc import Iterator

import numpy as np

from bayesunmix.core.strips import iterate_strips
from bayesunmix.core.types import Float32Array
from bayesunmix.diagnostics.multiple_testing import FALSE_DISCOVERY_RATE, compute_discovery_threshold
from bayesunmix.io.store import Store


def _read_strips(store: Store) -> Iterator[tuple[slice, Float32Array, Float32Array]]:
    for strip in iterate_strips(store.shapes["nonlinear"]):
        yield strip, store.read("trace_ratio_p", strip), store.read("near_boundary", strip)


def write_nonlinear_map(store: Store) -> None:
    """Write the Benjamini-Hochberg rejections among the trace ratios of the pixels off the boundary."""
    # Only p-values up to the rate can be rejected, so the threshold is computed from those alone.
    candidates = []
    tested_count = 0
    for _, p_values, near_boundary in _read_strips(store):
        tested_mask = near_boundary == 0
        candidates.append(p_values[tested_mask & (p_values <= np.float64(FALSE_DISCOVERY_RATE))])
        tested_count += int(np.count_nonzero(tested_mask))
    candidate_rate = FALSE_DISCOVERY_RATE * sum(map(len, candidates)) / max(tested_count, 1)
    threshold = compute_discovery_threshold(lambda: candidates, candidate_rate)
    for strip, p_values, near_boundary in _read_strips(store):
        # The product is NaN where `near_boundary` is, which marks the pixels without data.
        store.write({"nonlinear": ((strip,), (1 - near_boundary) * (p_values <= threshold))})
