"""The partition of a scene into blocks."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bayesunmix.inference.tiling.blocks import partition_into_blocks


@given(
    st.lists(st.integers(1, 300), min_size=1, max_size=2),
    st.integers(3, 20_000),
    st.integers(9, 5000),
    st.booleans(),
)
def test_blocks_partition_the_scene(shape, band_count, block_size, halo):
    cover_counts = np.zeros(shape, int)
    for window in partition_into_blocks(tuple(shape), band_count, block_size, halo):
        cover_counts[window] += 1
        assert 0 < cover_counts[window].size <= block_size
    assert (cover_counts == 1).all()
