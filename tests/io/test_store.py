"""The directory store, against the store in memory."""

import numpy as np
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from bayesunmix.io.store import DirectoryStore, MemoryStore
from bayesunmix.result.groups import DRAWS_VARIABLE


@given(st.data())
def test_directory_store_returns_the_same_values_as_memory_store(data):
    shape = data.draw(st.tuples(*[st.integers(1, 5)] * 4))
    name, column_axis = data.draw(st.sampled_from([("map", 1), (DRAWS_VARIABLE, 2)]))
    column_starts = {0} | data.draw(st.sets(st.integers(0, shape[column_axis] - 1)))
    shapes = {"first": (3, 5), name: shape}
    stores = MemoryStore(shapes), DirectoryStore.create_temporary(shapes, sorted(column_starts))
    rng = np.random.default_rng(0)
    keys = [(slice(None),)]
    for axis_count in data.draw(st.lists(st.integers(1, 3), max_size=3)):
        starts = [data.draw(st.integers(0, size - 1)) for size in shape[:axis_count]]
        keys.append(tuple(slice(start, data.draw(st.integers(start + 1, 5))) for start in starts))
    for key in keys:
        values = rng.random(np.empty(shape)[key].shape, np.float32)
        for store in stores:
            store.write({name: (key, values.copy())})
    expected, actual = (xr.Variable(list("abcd"), store.get_array(name)) for store in stores)
    np.testing.assert_array_equal(actual[::2, -1, 1:], expected[::2, -1, 1:])
    np.testing.assert_array_equal(actual[:, 1::2, ::3], expected[:, 1::2, ::3])
    np.testing.assert_array_equal(actual, expected)
