"""The even and odd parts of grids under reflection, which halve the cost of a cosine transform.

Grids are (ratio, y * x). Their parts are (y parity, x parity, y, ratio, x), over the first quadrant.
"""

import numpy as np

from bayesunmix.core.types import Float32Array
from bayesunmix.inference.simd.compilation import jit_kernel


@jit_kernel
def split_parities(flat_grids: Float32Array, height: int, width: int) -> Float32Array:
    """Return the signed sums of each cell's four reflections. A middle row or column is counted twice."""
    parts = np.empty((2, 2, (height + 1) // 2, len(flat_grids), (width + 1) // 2), np.float32)
    for ratio in range(len(flat_grids)):
        for i in range(parts.shape[2]):
            top = flat_grids[ratio, i * width :]
            bottom = flat_grids[ratio, (height - 1 - i) * width :]
            even_even = parts[0, 0, i, ratio]
            even_odd = parts[0, 1, i, ratio]
            odd_even = parts[1, 0, i, ratio]
            odd_odd = parts[1, 1, i, ratio]
            for j in range(parts.shape[4]):
                reflected_j = np.uint64(width - 1 - j)  # the wraparound check of a signed index prevents SIMD
                left_sum = top[j] + bottom[j]
                right_sum = top[reflected_j] + bottom[reflected_j]
                left_difference = top[j] - bottom[j]
                right_difference = top[reflected_j] - bottom[reflected_j]
                even_even[j] = left_sum + right_sum
                even_odd[j] = left_sum - right_sum
                odd_even[j] = left_difference + right_difference
                odd_odd[j] = left_difference - right_difference
    return parts


@jit_kernel
def merge_parities(parts: Float32Array, height: int, width: int) -> Float32Array:
    """Return the flat grids that are the sums of `parts`, each reflected with the signs of its parity."""
    flat_grids = np.empty((parts.shape[3], height * width), np.float32)
    for ratio in range(len(flat_grids)):
        for i in range(parts.shape[2]):
            even_even = parts[0, 0, i, ratio]
            even_odd = parts[0, 1, i, ratio]
            odd_even = parts[1, 0, i, ratio]
            odd_odd = parts[1, 1, i, ratio]
            for row_index, sign in (i, np.float32(1)), (height - 1 - i, np.float32(-1)):
                row = flat_grids[ratio, row_index * width :]
                for j in range(parts.shape[4]):
                    row[j] = even_even[j] + even_odd[j] + sign * (odd_even[j] + odd_odd[j])
                for j in range(parts.shape[4]):
                    reflected_j = np.uint64(width - 1 - j)
                    row[reflected_j] = even_even[j] - even_odd[j] + sign * (odd_even[j] - odd_odd[j])
    return flat_grids
